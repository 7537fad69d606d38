---
# Runs on all stopped members at once, because none of them serves until a majority is up.
- name: Start the stopped members
  tasks:
    - name: Start etcd
      service:
        state: started
        enabled: true

    - name: Wait for it to be healthy
      wait_healthy:
