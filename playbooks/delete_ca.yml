---
# Runs on a host that has left. Nothing is deleted until a member that stays is seen to have the key.
- name: Take the CA's key off a former member
  tasks:
    - name: Delete the key
      delete_ca_key:
