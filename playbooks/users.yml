---
# Runs once, on a member. Users that the inventory doesn't name are left alone.
- name: Give etcd the inventory's users
  tasks:
    - name: Set their passwords, roles and prefixes
      users:
