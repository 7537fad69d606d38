---
# Runs on all hosts that are to be rebuilt, at once, before any member is removed or any data is set aside.
- name: Fetch the software for a rebuild
  tasks:
    - name: Fetch the package, programs or image
      stage_software:
