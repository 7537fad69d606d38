---
# Runs on the bootstrap host once its etcd serves. retire.yml takes the pods away again.
- name: Start the bootstrap host's other pods
  tasks:
    - name: Place the bootstrap configs and manifests
      place_pods:
