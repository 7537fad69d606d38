---
# Runs before the members are defragmented, with --compact or if the NOSPACE alarm is active.
- name: Compact the history
  tasks:
    - name: Discard all but the latest revision
      compact:
