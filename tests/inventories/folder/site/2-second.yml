etcd:
  hosts:
    e1: {from: second}
