---
# Runs once, on a member. By then root and the managed clients have their logins.
- name: Turn etcd's own authentication on or off
  tasks:
    - name: Switch it, and try each login
      auth:
