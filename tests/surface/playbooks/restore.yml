---
# Runs on the same host as unpack.yml, once every old member has stopped and its data is set aside.
- name: Start a cluster of one from the snapshot
  tasks:
    - name: Copy the CA, if scaleup made it
      ca_key:

    - name: Move the unpacked data into place
      snapshot_restore:

    - name: Start etcd
      service:
        state: started
        enabled: true

    - name: Wait for it to be healthy
      wait_healthy:
