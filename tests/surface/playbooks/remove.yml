---
# Runs on a member that stays, since the one that leaves may be dead.
- name: Remove a member
  tasks:
    # Moves leadership away first, and ends once those that stay have the removal on disk.
    - name: Remove the member
      member_remove:
