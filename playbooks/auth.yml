---
# Runs once, on a member, after root and the managed clients have been given their logins.
- name: Turn etcd's own authentication on or off
  tasks:
    - name: Turn authentication on or off, and test each login
      auth:
