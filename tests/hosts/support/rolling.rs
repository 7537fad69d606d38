//! Helpers for tests of rolls. They check the outcome in the members' journals and on their ports.

use super::{CommandOutput, Lab, cache, eventually, ip};

impl Lab {
    /// Boots the hosts, starts a TLS cluster on all of them from the rpm package, and lists them in the inventory.
    pub fn for_rolls(hosts: &str, version: &str, more_settings: &str) -> Self {
        let lab = Self::boot(&hosts.split(' ').map(|host| format!("{host}:rpm")).collect::<Vec<_>>().join(" "));
        lab.seed_cluster(hosts, super::Rpm, version, more_settings);
        lab.list_as_root(&hosts.replace(' ', ", "));
        lab
    }

    /// Writes an inventory that logs in to `hosts` as root, because sudo makes each script slower.
    pub fn list_as_root(&self, hosts: &str) {
        self.write("hosts", &format!("[etcd]\n{}\n[all:vars]\nansible_user=root\n", hosts.replace(", ", "\n")));
    }

    /// Counts the elections that a member won without a leadership transfer. Clients have to wait during each of those.
    pub fn elections(&self, hosts: &str) -> i64 {
        let count = |host: &str, text: &str| -> i64 {
            self.on(host, &format!("journalctl -q -o cat | grep -c '{text}' || true")).parse().unwrap()
        };
        hosts.split(' ').map(|host| count(host, "became leader at term") - count(host, "received MsgTimeoutNow")).sum()
    }

    #[track_caller]
    pub fn assert_elections(&self, hosts: &str, count: i64) {
        let search =
            "journalctl -q -o short-precise | grep -E 'became|election|higher term|Started etcd|Stopping etcd'";
        let scenario = || hosts.split(' ').map(|host| self.on(host, search)).collect::<Vec<_>>().join("\n");
        assert_eq!(self.elections(hosts), count, "{}", scenario());
    }

    /// Returns the certificate that a port presents to a new connection, as `openssl x509` prints it with `options`.
    #[track_caller]
    pub fn shown(&self, host: &str, port: u16, options: &str) -> String {
        let connect = format!("openssl s_client -connect {}:{port} </dev/null 2>/dev/null", ip(host));
        self.sh(&format!("({connect} || true) | openssl x509 -noout {options}")).exits(0).stdout
    }

    /// Requests `/version` from `host` with the client certificate `STEM.crt` and the key `STEM.key`, trusting `ca`.
    pub fn ask_as(&self, host: &str, stem: &str, ca: &str) -> CommandOutput {
        self.sh(&format!(
            "curl -fsS -m 5 --cacert {ca} --cert {stem}.crt --key {stem}.key {}/version",
            Self::endpoint(host)
        ))
    }

    /// Requests `/health` from `host`. If `enable-v2` is on, this request puts a v2 entry into the log.
    pub fn ask_health(&self, host: &str) -> CommandOutput {
        self.sh(&format!(
            "curl -fsS -m 5 --cacert pki/ca.crt --cert pki/app.crt --key pki/app.key {}/health",
            Self::endpoint(host)
        ))
    }

    /// Asserts that each member runs `version`, and waits for the cluster version to reach the same series.
    #[track_caller]
    pub fn assert_version(&self, hosts: &str, version: &str) {
        for host in hosts.split(' ') {
            assert_eq!(self.status(host)["version"], version, "on {host}");
            let cluster = format!(r#""etcdcluster":"{}.0""#, &version[..3]);
            eventually(&cluster, || self.ask_as(host, "pki/app", "pki/ca.crt").stdout.contains(&cluster));
        }
    }

    /// Writes the release archive `etcd-vVERSION.tar` to the operator's folder.
    pub fn write_archive(&self, version: &str) {
        self.sh(&format!("tar -C {}/share/bin -cf etcd-v{version}.tar {version}", cache().display())).exits(0);
    }

    /// Runs the rollback command that `upgrade` printed, exactly as printed but with `--yes`.
    #[track_caller]
    pub fn undo(&self, upgrade: &CommandOutput) -> CommandOutput {
        let line = upgrade.stdout.lines().rfind(|line| line.starts_with("  scaleup "));
        self.sh(&format!("{} --yes", line.unwrap_or_else(|| panic!("{}", upgrade.transcript()))))
    }

    /// Overwrites one key until its history takes up `megabytes`, and then gives it a small value.
    pub fn churn(&self, host: &str, megabytes: usize) -> CommandOutput {
        let etcdctl = Self::etcdctl_line(&Self::endpoint(host));
        self.sh(&format!(
            "for _ in $(seq {megabytes}); do head -c 750000 /dev/urandom | base64 -w 0 | {etcdctl} put churn; done
             {etcdctl} put churn small"
        ))
    }

    #[track_caller]
    pub fn compact(&self, host: &str) {
        self.etcdctl(host, &format!("compact --physical {}", self.status(host)["header"]["revision"])).exits(0);
    }

    pub fn db_bytes(&self, host: &str) -> u64 {
        self.status(host)["dbSize"].as_u64().unwrap()
    }
}

impl CommandOutput {
    /// Returns the hosts on which `operation` started, in order. scaleup must have been run with `--output json`.
    pub fn hosts_in_order(&self, operation: &str) -> Vec<String> {
        let begun = self.json_lines().into_iter().filter(|line| line["event"] == "operation_started");
        begun.filter(|line| line["operation"] == operation).map(|line| line["host"].as_str().unwrap().into()).collect()
    }
}
