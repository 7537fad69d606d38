---
# Runs at once on all members whose certificates have expired. Nothing is put back: the old ones are of no use.
- name: Revive the members
  tasks:
    - name: Replace certificates and CAs
      renew_certificates:

    - name: Restart etcd
      restart_member:
      when: operation.restarts

    - name: Wait for it to be healthy
      wait_healthy:
