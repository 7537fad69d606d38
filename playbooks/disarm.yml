---
# Runs last. It clears CORRUPT if the members' hashes all agree, and NOSPACE if every database is below its quota.
- name: Clear an alarm
  tasks:
    - name: Check the members, and clear the alarm
      alarm_disarm:
