---
# Runs on all old members at once, before a recovery or a restore, so that they can't form a second cluster.
- name: Stop the old members
  tasks:
    - name: Stop and disable etcd
      stop_for_good:
