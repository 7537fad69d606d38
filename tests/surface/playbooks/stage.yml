---
# Runs on all members at once, before the first of them gets other software. No running etcd is touched.
- name: Stage the software
  tasks:
    - name: Fetch the package, programs or image
      stage_software:
