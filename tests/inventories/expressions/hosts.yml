etcd:
  hosts:
    e2.example.com: {ip: 192.0.2.2}
    e1.example.com: {ip: 192.0.2.1, own: "{{ inventory_hostname_short }}"}
  children:
    new_etcd:
      hosts:
        e3.example.com: {ip: 192.0.2.3}
site_a:
  hosts:
    e2.example.com:
    web-1:
    web-2:
