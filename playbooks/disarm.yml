---
# Runs last, on a member that stays, if the CORRUPT alarm is active.
- name: Clear the CORRUPT alarm
  tasks:
    - name: Compare all hashes, and clear the alarm
      alarm_disarm:
