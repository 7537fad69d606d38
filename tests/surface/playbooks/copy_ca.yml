---
# Runs on a member that stays, when the only host with the CA's key is leaving.
- name: Keep the CA's key
  tasks:
    - name: Copy the key
      ca_key:
