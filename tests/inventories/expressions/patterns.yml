# Each pattern, and the hosts that it chooses, in scaleup and in Ansible.
patterns:
  "etcd": e1 e2 e3
  "new_etcd,web-1": e3 web-1
  "new_etcd:web-1": e3 web-1
  "etcd:&site_a": e2
  "!new_etcd:etcd": e1 e2
  "!etcd": web-1 web-2
  "all:!site_*": e1 e3
  "*.example.com, !e1*": e2 e3
  "web-?": web-1 web-2
  "e[!2].example.com": e1 e3
  "e[1-2]*": e1 e2
  "~(web|e)-?[13]": e1 e3 web-1
  "etcd[0]": e2
  "etcd[-1]": e3
  "etcd[0:1]": e1 e2
  "etcd[1:]:site_a[2]": e1 e3 web-2
