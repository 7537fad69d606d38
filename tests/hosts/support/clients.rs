//! Programs that use the cluster.

use serde_json::Value;

use super::{Lab, eventually};

pub const MASTER_CONFIG: &str = "/etc/origin/master/master-config.yaml";

/// With the oddities that a rewrite of the whole file would lose.
pub fn master_config(urls: &[String]) -> String {
    let items: String = urls.iter().map(|url| format!("    - {url}\n")).collect();
    format!(
        "# Café: kept by hand\napiLevels: [ v1 ]\netcdClientInfo:\n  ca: master.etcd-ca.crt\n  certFile: master.etcd-client.crt\n  \
         keyFile: master.etcd-client.key\n  urls:   # the store\n{items}\nservingInfo: {{bindAddress: '0.0.0.0:8443'}}\nurls: [no]"
    )
}

impl Lab {
    /// Byte for byte.
    #[track_caller]
    pub fn file_on(&self, host: &str, path: &str) -> String {
        self.try_on(host, &format!("cat {path}")).exits(0).stdout
    }

    /// The cluster's CA, and the certificate and key of an application.
    pub fn give_credentials(&self, host: &str, paths: [&str; 3]) {
        for (path, name) in paths.into_iter().zip(["ca.crt", "app.crt", "app.key"]) {
            self.put(host, path, &self.read(&format!("pki/{name}")));
        }
    }

    /// A stand-in, which has its certificates if the lab has a CA.
    pub fn start_master(&self, host: &str, urls: &[String]) {
        if self.has_file("pki/app.crt") {
            let paths =
                ["ca.crt", "client.crt", "client.key"].map(|name| format!("/etc/origin/master/master.etcd-{name}"));
            self.give_credentials(host, paths.each_ref().map(String::as_str));
        }
        self.put(host, MASTER_CONFIG, &master_config(urls));
        self.put(host, "/root/master.py", include_str!("../../lab/files/master.py"));
        let unit = "[Service]\nExecStart=/usr/bin/python3 /root/master.py\n[Install]\nWantedBy=multi-user.target\n";
        self.put(host, "/etc/systemd/system/origin-master-api.service", unit);
        self.on(
            host,
            &format!(
                "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=master -keyout - >/root/serving.pem
                 chown admin {MASTER_CONFIG}; chmod 640 {MASTER_CONFIG}; systemctl enable -q --now origin-master-api"
            ),
        );
        eventually("the master listens", || self.sh(&format!("curl -sk https://{host}:8443/healthz")).succeeded());
    }

    /// What it noted each time that it was `starting`, or had `started`.
    pub fn master_log(&self, host: &str, event: &str) -> Vec<Value> {
        let events = self.try_on(host, "cat /root/master.log").exits(0).json_lines();
        events.into_iter().filter(|one| one["event"] == event).collect()
    }

    /// Its config has this list and is otherwise as it was, it runs with that, and each endpoint answered it.
    #[track_caller]
    pub fn assert_master_lists(&self, host: &str, urls: &[String]) -> Value {
        assert_eq!(self.file_on(host, MASTER_CONFIG), master_config(urls));
        assert_eq!(self.on(host, &format!("stat -c '%U %a' {MASTER_CONFIG}")), "admin 640");
        self.sh(&format!("curl -fsk https://{host}:8443/healthz")).exits(0);
        let start = self.master_log(host, "started").pop().unwrap();
        assert_eq!((&start["urls"], &start["all_answer"]), (&urls.into(), &true.into()), "on {host}");
        start
    }

    pub fn endpoints(hosts: &str) -> Vec<String> {
        hosts.split(' ').map(Self::endpoint).collect()
    }
}
