//! Sets up members the way that other installers do, such as kubespray and etcdadm.
//!
//! In paths and file contents, `@host`, `@ip` and `@name` stand for each member's host name, address and member name.

use super::{Lab, image, ip};

pub struct Installer {
    /// The pattern for member names, in which `@n` stands for the host's number.
    pub name: &'static str,
    pub ca: &'static str,
    pub ca_key: &'static str,
    pub has_ca_key_everywhere: bool,
    /// The paths of each certificate and its key. The first pair is for the client port, and the second for the peer
    /// port.
    pub certificates: &'static [(&'static str, &'static str)],
    /// The path and content of each file to write. `@settings` stands for the member's settings, each formatted by
    /// `setting`.
    pub files: &'static [(&'static str, &'static str)],
    pub setting: fn(&str, &str) -> String,
    pub start: &'static str,
}

fn variable(key: &str) -> String {
    format!("ETCD_{}", key.to_uppercase().replace('-', "_"))
}

fn bare(key: &str, value: &str) -> String {
    format!("{}={value}\n", variable(key))
}

const UNIT: &str = "/etc/systemd/system/etcd.service";
const START: &str = "systemctl enable -q etcd; systemctl start --no-block etcd";

pub const KUBESPRAY_HOST: Installer = Installer {
    name: "etcd@n",
    ca: "/etc/ssl/etcd/ssl/ca.pem",
    ca_key: "/etc/ssl/etcd/ssl/ca-key.pem",
    has_ca_key_everywhere: true,
    certificates: &[
        ("/etc/ssl/etcd/ssl/member-@host.pem", "/etc/ssl/etcd/ssl/member-@host-key.pem"),
        ("/etc/ssl/etcd/ssl/member-@host.pem", "/etc/ssl/etcd/ssl/member-@host-key.pem"),
        ("/etc/ssl/etcd/ssl/admin-@host.pem", "/etc/ssl/etcd/ssl/admin-@host-key.pem"),
        ("/etc/ssl/etcd/ssl/node-worker.pem", "/etc/ssl/etcd/ssl/node-worker-key.pem"),
    ],
    files: &[
        ("/etc/etcd.env", KUBESPRAY_ENV),
        (
            UNIT,
            "[Service]\nType=notify\nUser=root\nEnvironmentFile=/etc/etcd.env\nExecStart=/usr/local/bin/etcd\nRestart=always\n\
             RestartSec=10s\n[Install]\nWantedBy=multi-user.target\n",
        ),
    ],
    setting: bare,
    start: "cp /lab/bin/@version/* /usr/local/bin/; @start",
};

const KUBESPRAY_ENV: &str = "@settingsETCDCTL_ENDPOINTS=https://@ip:2379\nETCDCTL_CACERT=/etc/ssl/etcd/ssl/ca.pem\n\
                             ETCDCTL_CERT=/etc/ssl/etcd/ssl/admin-@host.pem\nETCDCTL_KEY=/etc/ssl/etcd/ssl/admin-@host-key.pem\n";

pub const KUBESPRAY_DOCKER: Installer = Installer {
    files: &[
        ("/etc/etcd.env", KUBESPRAY_ENV),
        (
            UNIT,
            "[Unit]\nWants=docker.service\nAfter=docker.service\n[Service]\nEnvironmentFile=-/etc/etcd.env\n\
             ExecStartPre=-/usr/bin/docker rm -f @name\nExecStart=/usr/local/bin/etcd\nExecStop=/usr/bin/docker stop @name\n\
             Restart=always\nRestartSec=15s\n[Install]\nWantedBy=multi-user.target\n",
        ),
        (
            "/usr/local/bin/etcd",
            "#!/bin/bash\necho \"$*\" >>/root/wrapper-calls\n/usr/bin/docker run \\\n  --restart=on-failure:5 \\\n  \
             --env-file=/etc/etcd.env \\\n  --net=host \\\n  -v /etc/ssl/etcd/ssl:/etc/ssl/etcd/ssl:ro \\\n  \
             -v /var/lib/etcd:/var/lib/etcd:rw \\\n  --name=@name \\\n  @image \\\n  /usr/local/bin/etcd \\\n  \"$@\"\n",
        ),
    ],
    start: "chmod 750 /usr/local/bin/etcd; @start",
    ..KUBESPRAY_HOST
};

pub const ETCDADM: Installer = Installer {
    name: "@host",
    ca: "/etc/etcd/pki/ca.crt",
    ca_key: "/etc/etcd/pki/ca.key",
    has_ca_key_everywhere: true,
    certificates: &[
        ("/etc/etcd/pki/server.crt", "/etc/etcd/pki/server.key"),
        ("/etc/etcd/pki/peer.crt", "/etc/etcd/pki/peer.key"),
        ("/etc/etcd/pki/etcdctl-etcd-client.crt", "/etc/etcd/pki/etcdctl-etcd-client.key"),
    ],
    files: &[
        ("/etc/etcd/etcd.env", "@settings"),
        (
            "/etc/etcd/etcdctl.env",
            "export ETCDCTL_CACERT=/etc/etcd/pki/ca.crt ETCDCTL_CERT=/etc/etcd/pki/etcdctl-etcd-client.crt\n\
             export ETCDCTL_KEY=/etc/etcd/pki/etcdctl-etcd-client.key ETCDCTL_ENDPOINTS=https://@ip:2379\n",
        ),
        ("/opt/bin/etcdctl.sh", "#!/bin/sh\n. /etc/etcd/etcdctl.env\nexec /opt/bin/etcdctl \"$@\"\n"),
        (
            UNIT,
            "[Service]\nType=notify\nEnvironmentFile=/etc/etcd/etcd.env\nExecStart=/opt/bin/etcd\nTimeoutStartSec=0\n\
             Restart=on-failure\n[Install]\nWantedBy=multi-user.target\n",
        ),
    ],
    setting: bare,
    start: "cp /lab/bin/@version/* /opt/bin/; chmod +x /opt/bin/*; @start",
};

pub const AUTOBASE: Installer = Installer {
    name: "@host",
    ca: "/etc/etcd/tls/ca.crt",
    ca_key: "/etc/etcd/tls/ca.key",
    has_ca_key_everywhere: false,
    certificates: &[("/etc/etcd/tls/server.crt", "/etc/etcd/tls/server.key"); 2],
    files: &[
        ("/etc/etcd/etcd.conf", "@settings"),
        (
            UNIT,
            "[Service]\nType=notify\nUser=etcd\nWorkingDirectory=/var/lib/etcd\nEnvironmentFile=-/etc/etcd/etcd.conf\n\
             ExecStart=/bin/bash -c \"GOMAXPROCS=$(nproc) /usr/local/bin/etcd\"\nRestart=on-failure\n[Install]\nWantedBy=multi-user.target\n",
        ),
    ],
    setting: |key, value| format!("{}=\"{value}\"\n", variable(key)),
    start: "cp /lab/bin/@version/* /usr/local/bin/; useradd -r etcd; mkdir /var/lib/etcd; chown -R etcd: /var/lib/etcd /etc/etcd; @start",
};

pub const UNIT_WITH_FLAGS: Installer = Installer {
    name: "@host",
    ca: "/srv/etcd/tls/ca.pem",
    ca_key: "/srv/etcd/tls/ca-key.pem",
    has_ca_key_everywhere: false,
    certificates: &[("/srv/etcd/tls/@ip.pem", "/srv/etcd/tls/@ip-key.pem"); 2],
    files: &[(
        "/etc/systemd/system/keystore.service",
        "# Ours.\n[Service]\nType=notify\nEnvironment=ETCD_MAX_WALS=7\nExecStart=/usr/local/sbin/etcd@settings\nNice=1\n\
         [Install]\nWantedBy=multi-user.target\n",
    )],
    setting: |key, value| if value == "true" { format!(" \\\n  --{key}") } else { format!(" \\\n  --{key} {value}") },
    start: "cp /lab/bin/@version/* /usr/local/sbin/; systemctl enable -q keystore; systemctl start --no-block keystore",
};

pub const UNIT_WITH_YAML: Installer = Installer {
    certificates: &[
        ("/srv/etcd/tls/server.pem", "/srv/etcd/tls/server-key.pem"),
        ("/srv/etcd/tls/peer.pem", "/srv/etcd/tls/peer-key.pem"),
    ],
    files: &[
        (
            "/etc/etcd.yml",
            "wal-dir:\nproxy: 'off'\nmax-wals: 7\nlog-outputs: [stderr]\nforce-new-cluster: false\n@settings",
        ),
        (
            UNIT,
            "[Service]\nType=notify\nExecStart=/usr/local/bin/etcd --config-file /etc/etcd.yml\n[Install]\nWantedBy=multi-user.target\n",
        ),
    ],
    setting: |key, value| match key {
        "cert-file" => format!("client-transport-security:\n  {key}: {value}\n"),
        "peer-cert-file" => format!("peer-transport-security:\n  cert-file: {value}\n"),
        _ if key.ends_with("-file") || key.ends_with("-auth") => {
            format!("  {}: {value}\n", key.trim_start_matches("peer-"))
        }
        _ => format!("{key}: {value}\n"),
    },
    start: KUBESPRAY_HOST.start,
    ..UNIT_WITH_FLAGS
};

pub const OPENSHIFT_PODS: &str = "/etc/origin/node/pods";

pub const OPENSHIFT_3_11: Installer = Installer {
    name: "@host",
    ca: "/etc/etcd/ca.crt",
    ca_key: "/etc/etcd/ca/ca.key",
    has_ca_key_everywhere: false,
    certificates: &[("/etc/etcd/server.crt", "/etc/etcd/server.key"), ("/etc/etcd/peer.crt", "/etc/etcd/peer.key")],
    files: &[
        ("/etc/etcd/etcd.conf", "@settings"),
        (
            "/root/etcd.yaml",
            "apiVersion: v1\nkind: Pod\nmetadata: {name: master-etcd, namespace: kube-system}\nspec:\n  hostNetwork: true\n  containers:\n  \
             - name: etcd\n    image: @image\n    command: [/bin/sh, -c]\n    workingDir: /var/lib/etcd\n    \
             args: [\"#!/bin/sh\\nset -o allexport\\n. /etc/etcd/etcd.conf\\nexec etcd\\n\"]\n    \
             livenessProbe: {tcpSocket: {host: @ip, port: 2379}, initialDelaySeconds: 45}\n    volumeMounts:\n    \
             - {name: config, mountPath: /etc/etcd/, readOnly: true}\n    - {name: data, mountPath: /var/lib/etcd/}\n  volumes:\n  \
             - {name: config, hostPath: {path: /etc/etcd/}}\n  - {name: data, hostPath: {path: /var/lib/etcd}}\n",
        ),
    ],
    setting: bare,
    start: "cp /etc/etcd/ca.crt /etc/etcd/ca/ || true; mkdir /var/lib/etcd; systemctl mask -q etcd; mv /root/etcd.yaml /etc/origin/node/pods/",
};

impl Installer {
    pub fn fill(&self, text: &str, host: &str) -> String {
        text.replace("@name", self.name).replace("@n", &host[1..]).replace("@host", host).replace("@ip", &ip(host))
    }

    /// Returns the text that replaces `@settings`. A member on localhost has no TLS, and no settings but its name, its
    /// data folder and its Raft timeouts.
    fn settings(&self, hosts: &str, is_on_localhost: bool) -> String {
        let peers: Vec<String> = hosts.split(' ').map(|host| self.fill("@name=https://@ip:2380", host)).collect();
        let peers = peers.join(",");
        let mut settings: Vec<(String, &str)> = [
            ("name", "@name"),
            ("data-dir", "/var/lib/etcd"),
            ("heartbeat-interval", "250"),
            ("election-timeout", "2500"),
            ("listen-client-urls", "https://@ip:2379,https://127.0.0.1:2379"),
            ("advertise-client-urls", "https://@ip:2379"),
            ("listen-peer-urls", "https://@ip:2380"),
            ("initial-advertise-peer-urls", "https://@ip:2380"),
            ("initial-cluster", &peers),
        ]
        .map(|(key, value)| (key.to_owned(), value))
        .into();
        for (prefix, (certificate, key)) in ["", "peer-"].into_iter().zip(self.certificates) {
            let files = [
                ("cert-file", *certificate),
                ("key-file", key),
                ("trusted-ca-file", self.ca),
                ("client-cert-auth", "true"),
            ];
            settings.extend(files.map(|(name, value)| (format!("{prefix}{name}"), value)));
        }
        settings.truncate(if is_on_localhost { 4 } else { usize::MAX });
        settings.iter().map(|(key, value)| (self.setting)(key, value)).collect()
    }

    fn put_files(&self, lab: &Lab, host: &str, settings: &str, version: &str) {
        for (path, text) in self.files {
            lab.put(
                host,
                path,
                &self.fill(&text.replace("@settings", settings).replace("@image", &image(version)), host),
            );
        }
        lab.on(host, &self.start.replace("@version", version).replace("@start", START));
    }
}

impl Lab {
    /// Starts a cluster in the layout of `installer`. If that keeps the CA's key on only one host, the last host gets
    /// it.
    pub fn seed_with(&self, installer: &Installer, hosts: &str, version: &str) {
        self.make_cluster_ca();
        for host in hosts.split(' ') {
            self.issue(
                "ca",
                "pki/own",
                &format!("IP:{},IP:127.0.0.1,DNS:{host}", ip(host)),
                "serverAuth,clientAuth",
                "",
            );
            let mut files = vec![(installer.ca, "ca.crt")];
            files.extend(
                (installer.has_ca_key_everywhere || hosts.ends_with(host)).then_some((installer.ca_key, "ca.key")),
            );
            for (number, (certificate, key)) in installer.certificates.iter().enumerate() {
                files.extend([*certificate, *key].into_iter().zip(if number < 2 {
                    ["own.crt", "own.key"]
                } else {
                    ["app.crt", "app.key"]
                }));
            }
            files.iter().for_each(|(path, name)| {
                self.put(host, &installer.fill(path, host), &self.read(&format!("pki/{name}")))
            });
            installer.put_files(self, host, &installer.settings(hosts, false), version);
        }
        hosts.split(' ').for_each(|host| self.await_serving(host, &Self::endpoint(host)));
    }

    pub fn seed_localhost_with(&self, installer: &Installer, host: &str, version: &str) {
        installer.put_files(self, host, &installer.settings(host, true), version);
        self.await_serving(host, super::PLAIN_LOCALHOST);
    }

    /// Starts a second etcd on `host`: a cluster of one on other ports, in a unit like the one that kubespray uses for
    /// Kubernetes events.
    pub fn seed_events_etcd(&self, host: &str, version: &str) {
        let (client, peer) = (format!("http://{}:2383", ip(host)), format!("http://{}:2382", ip(host)));
        let unit = format!(
            "[Service]\nType=notify\nExecStart=/lab/bin/{version}/etcd --name events --data-dir /var/lib/etcd-events \
             --listen-client-urls {client} --advertise-client-urls {client} --listen-peer-urls {peer} \
             --initial-advertise-peer-urls {peer} --initial-cluster events={peer}\n[Install]\nWantedBy=multi-user.target\n"
        );
        self.put(host, "/etc/systemd/system/etcd-events.service", &unit);
        self.on(host, "systemctl enable -q --now etcd-events");
        self.etcdctl_near(host, &client, "put event yes").exits(0);
    }
}
