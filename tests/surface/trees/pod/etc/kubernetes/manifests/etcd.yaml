apiVersion: v1
kind: Pod
metadata:
  name: etcd
  namespace: kube-system
  labels:
    component: etcd
spec:
  hostNetwork: true
  priorityClassName: system-node-critical
  containers:
  - name: etcd
    image: quay.io/coreos/etcd:v3.5.16
    imagePullPolicy: IfNotPresent
    command:
    - etcd
    - --advertise-client-urls=https://192.0.2.5:4001
    - --cert-file=/etc/etcd/server.crt
    - --client-cert-auth=true
    - --data-dir=/var/lib/etcd
    - --initial-advertise-peer-urls=https://192.0.2.5:7001
    - --initial-cluster=docker=https://192.0.2.3:2380,package=https://192.0.2.1:2380,pod=https://192.0.2.5:7001,podman=https://d.example.com:2380,two=https://192.0.2.2:2380
    - --initial-cluster-state=new
    - --initial-cluster-token=scaleup-0123456789abcdef
    - --key-file=/etc/etcd/server.key
    - --listen-client-urls=https://192.0.2.5:4001,https://127.0.0.1:4001
    - --listen-peer-urls=https://192.0.2.5:7001
    - --name=pod
    - --peer-cert-file=/etc/etcd/peer.crt
    - --peer-client-cert-auth=true
    - --peer-key-file=/etc/etcd/peer.key
    - --peer-trusted-ca-file=/etc/etcd/ca.crt
    - --snapshot-count=10000
    - --trusted-ca-file=/etc/etcd/ca.crt
    securityContext:
      runAsUser: 0
      seLinuxOptions:
        type: spc_t
    volumeMounts:
    - name: data
      mountPath: /var/lib/etcd
    - name: certificates
      mountPath: /etc/etcd
      readOnly: true
  volumes:
  - name: data
    hostPath:
      path: /var/lib/etcd
      type: DirectoryOrCreate
  - name: certificates
    hostPath:
      path: /etc/etcd
      type: DirectoryOrCreate
