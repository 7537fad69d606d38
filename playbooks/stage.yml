---
# Runs on all members at once, before the first of them switches to new software. It doesn't touch the running etcd.
- name: Stage the software
  tasks:
    - name: Fetch the package, programs or image
      stage_software:
