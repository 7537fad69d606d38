---
# Runs once, before the first member is upgraded to 3.6 or 3.7. It restarts nothing.
- name: Leave the v2 entries behind
  tasks:
    - name: Have each member take a raft snapshot, if its log needs one
      raft_snapshot:
