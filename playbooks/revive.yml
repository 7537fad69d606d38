---
# Runs on all members whose certificates have expired, at once. There is no rollback, as expired certificates are
# useless.
- name: Renew the members' expired certificates
  tasks:
    - name: Replace certificates and CAs
      renew_certificates:

    - name: Restart etcd
      restart_member:
      when: operation.restarts

    - name: Wait for it to be healthy
      wait_healthy:
