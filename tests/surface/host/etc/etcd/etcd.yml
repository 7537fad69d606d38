# Written by scaleup (6c6e163f). Earlier versions are under /var/backups/scaleup.
data-dir: /var/lib/etcd
name: h1
