//! Sets up clients of the cluster, chiefly a stand-in for an OpenShift master.

use serde_json::Value;

use super::{Lab, eventually};

pub const MASTER_CONFIG: &str = "/etc/origin/master/master-config.yaml";

/// Returns a master's config that lists `urls`. It has comments and odd formatting, which would be lost if scaleup
/// rewrote the whole file.
pub fn master_config(urls: &[String]) -> String {
    let items: String = urls.iter().map(|url| format!("    - {url}\n")).collect();
    format!(
        "# Café: kept by hand\napiLevels: [ v1 ]\netcdClientInfo:\n  ca: master.etcd-ca.crt\n  certFile: master.etcd-client.crt\n  \
         keyFile: master.etcd-client.key\n  urls:   # the store\n{items}\nservingInfo: {{bindAddress: '0.0.0.0:8443'}}\nurls: [no]"
    )
}

impl Lab {
    /// Returns the exact content of a file on `host`. Unlike `Lab::on`, this doesn't trim whitespace.
    #[track_caller]
    pub fn file_on(&self, host: &str, path: &str) -> String {
        self.try_on(host, &format!("cat {path}")).exits(0).stdout
    }

    /// Copies the cluster's CA certificate, and an application's certificate and key, to `paths` in that order.
    pub fn give_credentials(&self, host: &str, paths: [&str; 3]) {
        for (path, name) in paths.into_iter().zip(["ca.crt", "app.crt", "app.key"]) {
            self.put(host, path, &self.read(&format!("pki/{name}")));
        }
    }

    /// Starts a stand-in for an OpenShift master. It gets a client certificate if the lab has a CA.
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

    /// Returns the entries of the master's log for one `event`, which is `starting` or `started`.
    pub fn master_log(&self, host: &str, event: &str) -> Vec<Value> {
        let events = self.try_on(host, "cat /root/master.log").exits(0).json_lines();
        events.into_iter().filter(|one| one["event"] == event).collect()
    }

    /// Asserts that the master's config lists `urls` and is otherwise unchanged, that the master runs with that list,
    /// and that each endpoint answered it. Returns the log entry of its last start.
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
