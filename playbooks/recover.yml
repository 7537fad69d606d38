---
# Runs after stop.yml, on the survivor with the most recent log. The other members keep their data until it is healthy.
- name: Make the survivor a cluster of one
  tasks:
    - name: Back its data up, and drop the others from its log
      secede:

    - name: Start etcd
      service:
        state: started
        enabled: true

    - name: Wait for it to be healthy
      wait_healthy:
