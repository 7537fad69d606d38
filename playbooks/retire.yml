---
# Runs on a host that is no longer a member, if it can be reached.
- name: Put a host's etcd out of service
  tasks:
    - name: Stop and disable etcd
      stop_for_good:

    - name: Set its data aside
      set_aside_data:
