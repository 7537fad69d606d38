---
# Runs on a host that has left the cluster. The key is deleted only after scaleup has read it on a remaining member.
- name: Take the CA's key off a former member
  tasks:
    - name: Delete the key
      delete_ca_key:
