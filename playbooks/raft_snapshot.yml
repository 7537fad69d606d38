---
# Runs once, before the first member is upgraded to 3.6 or 3.7. It restarts nothing.
- name: Keep old v2 log entries from being replayed
  tasks:
    - name: Have each member take a raft snapshot, if its log needs one
      raft_snapshot:
