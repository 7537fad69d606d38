---
# Runs on the bootstrap host once its etcd is serving. retire.yml removes these pods later.
- name: Start the bootstrap host's other pods
  tasks:
    - name: Place the bootstrap configs and manifests
      place_pods:
