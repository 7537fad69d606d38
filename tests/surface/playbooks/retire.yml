---
# Runs on a host that is no longer a member, if it can be reached.
- name: Put a host's etcd out of service
  tasks:
    - name: Withdraw the bootstrap pods
      withdraw_pods:
      when: operation.bootstrap_files | length > 0

    - name: Stop and disable etcd
      stop_for_good:

    - name: Set its data aside
      set_aside_data:
