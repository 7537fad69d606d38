//! Helpers for tests in which a real kubelet runs static pods.

use super::{ETCD, eventually};
use super::{Lab, ip};

pub const KUBEADM: &str = "/lab/kubernetes/kubeadm";
pub const MANIFESTS: &str = "/etc/kubernetes/manifests";

pub fn has_kubelet() -> bool {
    super::has_in_share("kubernetes", "kubelet")
}

impl Lab {
    /// Starts a kubelet on each host. tests/lab/files/start-kubelet.sh describes the `arguments`.
    pub fn start_kubelet(&self, hosts: &str, arguments: &str) {
        self.on_each(hosts, &format!("set -- {arguments}\n{}", include_str!("../../lab/files/start-kubelet.sh")));
    }

    /// Starts a member whose files are all written by the real kubeadm. If `address` is `localhost`, the member listens
    /// only on loopback.
    pub fn seed_kubeadm(&self, host: &str, address: &str, version: &str) {
        let urls = [
            ("listen-client", 2379),
            ("advertise-client", 2379),
            ("listen-peer", 2380),
            ("initial-advertise-peer", 2380),
        ];
        let mut flags: Vec<String> =
            urls.map(|(flag, port)| format!("{{name: {flag}-urls, value: 'https://127.0.0.1:{port}'}}")).into();
        flags.push(format!("{{name: initial-cluster, value: '{host}=https://127.0.0.1:2380'}}"));
        let flags = if address == "localhost" { flags.join(", ") } else { String::new() };
        let config = format!(
            "apiVersion: kubeadm.k8s.io/v1beta4\nkind: InitConfiguration\nlocalAPIEndpoint: {{advertiseAddress: {}}}\n---\n\
             apiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\nkubernetesVersion: v1.34.3\n\
             etcd: {{local: {{imageRepository: registry.example.com, imageTag: v{version}, extraArgs: [{flags}]}}}}\n",
            ip(host)
        );
        self.put(host, "/root/kubeadm.yml", &config);
        self.on(
            host,
            "for phase in 'certs etcd-'{ca,server,peer,healthcheck-client} 'etcd local'; do
               /lab/kubernetes/kubeadm init phase $phase --config /root/kubeadm.yml
             done",
        );
        for name in ["ca.crt", "ca.key"] {
            self.write(&format!("pki/{name}"), &self.on(host, &format!("cat /etc/kubernetes/pki/etcd/{name}")));
        }
        self.sh("mkdir pki/issued; touch pki/index").exits(0);
        self.issue("ca", "pki/app", "", "clientAuth", "");
        self.await_serving(host, "https://127.0.0.1:2379");
    }

    /// Starts a control plane on h1, with stacked etcd, and stores its configuration as `kubeadm init` does.
    pub fn start_kubeadm_control_plane(&self) {
        self.start_kubelet("h1", &format!("{MANIFESTS} {ETCD},kube-apiserver"));
        self.seed_kubeadm("h1", "h1", ETCD);
        self.start_api_server_with_kubeadm();
    }

    /// Starts the API server that /root/kubeadm.yml on h1 describes, and stores that configuration.
    pub fn start_api_server_with_kubeadm(&self) {
        self.on(
        "h1",
        &format!(
            "printf 'imageRepository: registry.example.com\\ncontrolPlaneEndpoint: {}:6443\\n' >>/root/kubeadm.yml
             for phase in 'certs all' 'kubeconfig all' 'control-plane apiserver'; do {KUBEADM} init phase $phase --config /root/kubeadm.yml; done",
            ip("h1")
        ),
    );
        self.await_api_server();
        for phase in ["upload-config kubeadm", "upload-config kubelet", "bootstrap-token"] {
            self.on("h1", &format!("{KUBEADM} init phase {phase} --config /root/kubeadm.yml"));
        }
    }

    pub fn await_api_server(&self) {
        eventually("the API server is ready", || self.sh("curl -fsk https://h1:6443/readyz").succeeded());
    }

    /// Starts recording the name of every file that appears in `folder`, for `assert_only_the_manifest_appeared` to
    /// check.
    pub fn watch_manifests(&self, hosts: &str, folder: &str) {
        let watcher = "import ctypes, os, sys\nlibc = ctypes.CDLL(None)\nevents = libc.inotify_init()\n\
                       libc.inotify_add_watch(events, sys.argv[1].encode(), 0x100 | 0x80)\nlog = open('/root/appeared', 'wb', 0)\n\
                       while True:\n  data = os.read(events, 65536)\n  while data:\n    \
                       end = 16 + int.from_bytes(data[12:16], sys.byteorder)\n    \
                       log.write(data[16:end].rstrip(b'\\0') + b'\\n')\n    data = data[end:]\n";
        for host in hosts.split(' ') {
            self.put(host, "/root/watch.py", watcher);
            self.on(host, &format!("systemd-run -q python3 /root/watch.py {folder}"));
            super::eventually("the watcher starts", || self.try_on(host, "ls /root/appeared").succeeded());
        }
    }

    #[track_caller]
    pub fn assert_only_the_manifest_appeared(&self, host: &str) {
        assert_eq!(self.on(host, "sort -u /root/appeared"), "etcd.yaml");
    }
}
