all:
  vars:
    etcd_version: 3.5.16
    etcd_settings: {snapshot-count: 10000, auto-compaction-retention: ''}
    colour: red
etcd:
  hosts:
    package: {etcd_ip: 192.0.2.1}
    binary: {etcd_ip: 192.0.2.2, etcd_runtime: binary, etcd_archive: site/archive.txt, etcd_hostname: two}
    docker: {etcd_ip: 192.0.2.3, etcd_runtime: docker, etcd_data_dir: /srv/data, etcd_conf_dir: /srv/conf}
    podman: {etcd_ip: 192.0.2.4, etcd_runtime: podman, etcd_access_address: d.example.com, etcd_image: example.com/etcd}
    pod: {etcd_ip: 192.0.2.5, etcd_runtime: static_pod, etcd_client_port: 4001, etcd_peer_port: 7001}
