---
# Runs before restore.yml and on the same host, if etcd_version asks for another series. etcd is stopped at that point.
- name: Put another version of etcd in place
  tasks:
    - name: Edit the config
      edit_config:

    - name: Install the package or the programs
      install_software:
