---
# Runs on one member at a time, the leader last.
- name: Defragment a member
  tasks:
    - name: Take a snapshot
      snapshot:
      when: operation.pauses_writes

    - name: Defragment its database
      defragment:
