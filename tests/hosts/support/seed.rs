//! Sets up the clusters that exist before scaleup first runs, in the layout that openshift-ansible uses.

use super::{Lab, eventually, ip};

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Rpm,
    Deb,
    Docker,
    Podman,
}

pub fn image(version: &str) -> String {
    format!("registry.example.com/etcd:v{version}")
}

impl Kind {
    fn engine(self) -> Option<&'static str> {
        match self {
            Self::Docker => Some("docker"),
            Self::Podman => Some("podman"),
            _ => None,
        }
    }

    pub fn unit(self) -> &'static str {
        if self.engine().is_some() { "etcd_container" } else { "etcd" }
    }

    pub fn config_file(self) -> &'static str {
        if self == Self::Deb { "/etc/default/etcd" } else { "/etc/etcd/etcd.conf" }
    }
}

const CLIENT_TLS: &str = "ETCD_CERT_FILE=/etc/etcd/server.crt\nETCD_KEY_FILE=/etc/etcd/server.key\n\
                          ETCD_TRUSTED_CA_FILE=/etc/etcd/ca.crt\nETCD_CLIENT_CERT_AUTH=true\n";
const COMMON: &str = "ETCD_DATA_DIR=/var/lib/etcd/\nETCD_HEARTBEAT_INTERVAL=500\nETCD_ELECTION_TIMEOUT=2500\n";

impl Lab {
    /// Installs the package with its default config, or loads the container image. Debian's package starts etcd at
    /// once.
    pub fn install(&self, hosts: &str, kind: Kind, version: &str) {
        let script = match kind {
            Kind::Rpm => format!("dnf install -y -q etcd-{version}"),
            Kind::Deb => format!("apt-get update -qq; apt-get install -y -qq 'etcd-server={version}*'"),
            Kind::Docker => {
                format!("systemctl start docker; docker import /lab/images/{version}.tar {}", image(version))
            }
            Kind::Podman => format!("podman import -q /lab/images/{version}.tar {}", image(version)),
        };
        self.on_each(hosts, &script);
    }

    /// Starts a TLS cluster that listens on the hosts' network addresses. The last host gets the CA's key.
    pub fn seed_cluster(&self, hosts: &str, kind: Kind, version: &str, more_settings: &str) {
        self.seed_cluster_at(hosts, kind, version, more_settings, ip);
    }

    pub fn seed_cluster_at(
        &self,
        hosts: &str,
        kind: Kind,
        version: &str,
        more_settings: &str,
        address: fn(&str) -> String,
    ) {
        self.make_cluster_ca();
        self.seed_under_same_ca(hosts, kind, version, more_settings, address);
    }

    /// Starts a cluster under the CA that the lab already has. With a second cluster, one client certificate then works
    /// for both.
    pub fn seed_under_same_ca(
        &self,
        hosts: &str,
        kind: Kind,
        version: &str,
        more_settings: &str,
        address: fn(&str) -> String,
    ) {
        self.install(hosts, kind, version);
        for host in hosts.split(' ') {
            let (at, config) = (address(host), Self::member_config(host, hosts, address) + more_settings);
            self.set_up(host, kind, version, &config, &format!("IP:{},DNS:{host}", at.trim_matches(['[', ']'])));
        }
        self.give_ca_key(hosts.rsplit(' ').next().unwrap());
        for host in hosts.split(' ') {
            self.await_serving(host, &format!("https://{}:2379", address(host)));
        }
    }

    pub fn member_config(host: &str, members: &str, address: fn(&str) -> String) -> String {
        let peers: Vec<String> = members.split(' ').map(|one| format!("{one}=https://{}:2380", address(one))).collect();
        let at = address(host);
        format!(
            "ETCD_NAME={host}\nETCD_LISTEN_CLIENT_URLS=https://{at}:2379\nETCD_ADVERTISE_CLIENT_URLS=https://{at}:2379\n\
             ETCD_LISTEN_PEER_URLS=https://{at}:2380\nETCD_INITIAL_ADVERTISE_PEER_URLS=https://{at}:2380\n\
             ETCD_INITIAL_CLUSTER={}\nETCD_INITIAL_CLUSTER_TOKEN=etcd-cluster-1\n{COMMON}{CLIENT_TLS}{}",
            peers.join(","),
            Self::peer_tls(),
        )
    }

    /// Starts one member named `default`, which serves clients over TLS on localhost. It has no peer settings other
    /// than those in `more_settings`.
    pub fn seed_localhost(&self, host: &str, kind: Kind, version: &str, more_settings: &str) {
        self.make_cluster_ca();
        self.install(host, kind, version);
        let config = format!(
            "ETCD_NAME=default\nETCD_LISTEN_CLIENT_URLS=https://localhost:2379\n\
             ETCD_ADVERTISE_CLIENT_URLS=https://localhost:2379\n{COMMON}{CLIENT_TLS}{more_settings}"
        );
        self.set_up(host, kind, version, &config, "DNS:localhost,IP:127.0.0.1,DNS:etcd.example.com");
        self.give_ca_key(host);
        self.await_serving(host, "https://localhost:2379");
    }

    /// Installs the package and starts etcd with its default config, which serves plain text on localhost.
    pub fn seed_out_of_the_box(&self, host: &str, kind: Kind, version: &str) {
        self.install(host, kind, version);
        self.on(host, "systemctl start etcd");
        self.await_serving(host, "http://localhost:2379");
    }

    pub fn peer_tls() -> String {
        CLIENT_TLS.replace("ETCD_", "ETCD_PEER_").replace("server.", "peer.")
    }

    fn set_up(&self, host: &str, kind: Kind, version: &str, config: &str, names: &str) {
        if kind == Kind::Deb {
            self.on(host, "systemctl stop etcd; rm -r /var/lib/etcd/default");
        }
        self.place_certificates(host, names);
        self.put(host, kind.config_file(), config);
        if let Some(engine) = kind.engine() {
            let unit = format!(
                "[Unit]\n{}\n[Service]\nEnvironmentFile=/etc/etcd/etcd.conf\nExecStartPre=-/usr/bin/{engine} rm -f etcd_container\n\
                 ExecStart=/usr/bin/{engine} run --name etcd_container --rm -v /var/lib/etcd/:/var/lib/etcd/:z -v /etc/etcd:/etc/etcd:ro \
                 --env-file=/etc/etcd/etcd.conf --net=host --entrypoint=/usr/local/bin/etcd {}\n\
                 ExecStop=/usr/bin/{engine} stop etcd_container\nRestart=always\nRestartSec=5s\n[Install]\nWantedBy=multi-user.target\n",
                if kind == Kind::Docker { "Requires=docker.service\nAfter=docker.service" } else { "" },
                image(version)
            );
            self.put(host, "/etc/systemd/system/etcd_container.service", &unit);
            self.on(host, "mkdir -p /var/lib/etcd; systemctl mask etcd");
        }
        self.on(host, &format!("systemctl enable {0}; systemctl start --no-block {0}", kind.unit()));
    }

    pub fn place_certificates(&self, host: &str, names: &str) {
        self.issue("ca", &format!("pki/{host}"), names, "serverAuth,clientAuth", "");
        let [ca, certificate, key] = ["ca.crt".to_owned(), format!("{host}.crt"), format!("{host}.key")]
            .map(|name| self.read(&format!("pki/{name}")));
        self.on(
            host,
            &format!(
                "mkdir -p /etc/etcd/ca; cd /etc/etcd; echo '{ca}' >ca.crt
                 echo '{certificate}' | tee server.crt >peer.crt; echo '{key}' | tee server.key >peer.key
                 chmod 600 *.crt *.key; chmod 700 . ca; if id etcd; then chown etcd: . *.crt *.key; fi"
            ),
        );
    }

    pub fn give_ca_key(&self, host: &str) {
        for name in ["ca.crt", "ca.key"] {
            self.put(host, &format!("/etc/etcd/ca/{name}"), &self.read(&format!("pki/{name}")));
        }
    }

    #[track_caller]
    pub fn await_serving(&self, host: &str, endpoint: &str) {
        eventually(&format!("{host} serves {endpoint}"), || {
            self.etcdctl_near(host, endpoint, "get seeded").succeeded()
        });
    }
}
