---
# Runs before restore.yml on the host that is restored onto, if etcd_version asks for another series. Its etcd is stopped.
- name: Put another version of etcd in place
  tasks:
    - name: Edit the config
      edit_config:

    - name: Install the package or the programs
      install_software:
