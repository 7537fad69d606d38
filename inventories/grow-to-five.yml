# Three members and two new members, with a dedicated network for etcd.
all:
  vars:
    ansible_user: admin
    ansible_become: true
    ansible_ssh_private_key_file: ~/.ssh/etcd_ed25519
  children:
    etcd:
      hosts:
        etcd-[1:3].example.com:
    new_etcd:
      hosts:
        etcd-4.example.com:
          etcd_ip: 192.0.2.14
        etcd-5.example.com:
          etcd_ip: 192.0.2.15
      vars:
        # New members get these settings in addition to those that they inherit from the members.
        etcd_settings:
          snapshot-count: 10000
