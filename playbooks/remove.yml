---
# Runs on a member that stays, because the member that is leaving may be dead.
- name: Remove a member
  tasks:
    # If the leaving member is the leader, this task moves leadership first. It ends once the remaining members have
    # written the removal to disk.
    - name: Remove the member
      member_remove:
