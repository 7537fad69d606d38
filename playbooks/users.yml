---
# Runs once, on a member. Users that the inventory doesn't name are left alone.
- name: Create or update the inventory's etcd users
  tasks:
    - name: Set their passwords, roles and prefixes
      users:
