//! Checks the state of a cluster with etcdctl, systemd and the hosts' files, without relying on what scaleup reports.

use serde_json::Value;

use super::run::CommandOutput;
use super::{Kind, Lab, eventually, ip};

impl Lab {
    pub fn etcdctl_line(endpoint: &str) -> String {
        let tls =
            if endpoint.starts_with("https") { "--cacert pki/ca.crt --cert pki/app.crt --key pki/app.key" } else { "" };
        format!("etcdctl --endpoints {endpoint} {tls}")
    }

    /// Runs etcdctl in the network namespace of `host`, so that it can reach an etcd that listens on localhost there.
    pub fn etcdctl_near(&self, host: &str, endpoint: &str, arguments: &str) -> CommandOutput {
        self.call(&["near", host, "bash", "-c", &format!("{} {arguments}", Self::etcdctl_line(endpoint))])
    }

    pub fn etcdctl(&self, host: &str, arguments: &str) -> CommandOutput {
        self.sh(&format!("{} {arguments}", Self::etcdctl_line(&Self::endpoint(host))))
    }

    pub fn endpoint(host: &str) -> String {
        format!("https://{}:2379", ip(host))
    }

    /// Returns one line for each member, sorted. A line is `NAME PEER-URL`, followed by `learner` for a learner.
    #[track_caller]
    pub fn members_at(&self, host: &str, endpoint: &str) -> Vec<String> {
        let listing = self.etcdctl_near(host, endpoint, "member list -w json").exits(0).json_lines().remove(0);
        let line = |member: &Value| {
            let learner = if member["isLearner"] == true { " learner" } else { "" };
            format!(
                "{} {}{learner}",
                member["name"].as_str().unwrap_or("unstarted"),
                member["peerURLs"][0].as_str().unwrap()
            )
        };
        let mut lines: Vec<String> = listing["members"].as_array().unwrap().iter().map(line).collect();
        lines.sort();
        lines
    }

    #[track_caller]
    pub fn members(&self, host: &str) -> Vec<String> {
        self.members_at(host, &Self::endpoint(host))
    }

    /// Asserts that each of these hosts serves a linearizable read, and lists exactly these hosts as members, all of
    /// them voters. Write `h1=default` for a member whose name differs from its host's.
    #[track_caller]
    pub fn assert_voters(&self, voters: &str) {
        let pairs: Vec<(&str, &str)> =
            voters.split(' ').map(|voter| voter.split_once('=').unwrap_or((voter, voter))).collect();
        let mut expected: Vec<String> =
            pairs.iter().map(|(host, name)| format!("{name} https://{}:2380", ip(host))).collect();
        expected.sort();
        for (host, _) in pairs {
            self.etcdctl(host, "get anything").exits(0);
            assert_eq!(self.members(host), expected, "as {host} sees it");
        }
    }

    #[track_caller]
    pub fn status(&self, host: &str) -> Value {
        self.etcdctl(host, "endpoint status -w json").exits(0).json_lines()[0][0]["Status"].clone()
    }

    pub fn member_id(&self, host: &str) -> String {
        format!("{:x}", self.status(host)["header"]["member_id"].as_u64().unwrap())
    }

    pub fn term(&self, host: &str) -> u64 {
        self.status(host)["raftTerm"].as_u64().unwrap()
    }

    /// Asserts that etcd on `host` is stopped and disabled, and that its data was set aside.
    #[track_caller]
    pub fn assert_retired(&self, host: &str, kind: Kind) {
        assert!(!self.runs_etcd(host));
        assert_eq!(self.try_on(host, &format!("systemctl is-enabled {}", kind.unit())).stdout, "disabled\n");
        self.on(host, "ls /var/backups/scaleup/*/retired/var/lib/etcd/member/snap/db; test ! -e /var/lib/etcd/member");
    }

    /// Returns the PID and start time of etcd on each host. Compare two results to see whether any etcd restarted.
    pub fn processes(&self, hosts: &str) -> Vec<String> {
        hosts.split(' ').map(|host| self.on(host, "ps -o pid=,lstart= -C etcd")).collect()
    }

    /// Lists the files on each host, with their change times and sizes. Compare two results to see whether anything was
    /// written. System logs and the files that a running etcd writes are left out.
    pub fn disks(&self, hosts: &str) -> Vec<String> {
        let script = r"find /etc /usr/bin /usr/local /var/lib /var/backups /var/cache /var/tmp /tmp /root /home /run/systemd/system \
            \( -path '/var/lib/etcd/*member' -o -path /var/lib/sudo -o -path /var/lib/docker -o -path /var/lib/systemd \
               -o -name .rpmdb -o -name '.sudo_*' -o -name 'systemd-private-*' -o -path /var/lib/private \) -prune -o ! -type d -printf '%p %C@ %s\n' -o -print | sort";
        hosts.split(' ').map(|host| self.on(host, script)).collect()
    }

    /// Returns the value of an environment variable of the running etcd process.
    #[track_caller]
    pub fn received(&self, host: &str, variable: &str) -> String {
        self.on(host, &format!(r"tr '\0' '\n' </proc/$(pgrep -x etcd)/environ | sed -n 's/^{variable}=//p'"))
    }

    pub fn runs_etcd(&self, host: &str) -> bool {
        self.try_on(host, "pgrep -x etcd").succeeded()
    }

    /// Cuts the host's power, boots it again, and waits for its member to serve without any help.
    #[track_caller]
    pub fn assert_survives_reboot(&self, host: &str) {
        self.cut_power(host);
        self.power_on(host);
        eventually(&format!("{host} serves after a reboot"), || self.etcdctl(host, "get anything").succeeded());
    }

    /// Runs scaleup with `--yes`, and asserts that it refuses (exit status 3), changes no membership, and restarts no
    /// etcd on `hosts`.
    #[track_caller]
    pub fn assert_refused(&self, hosts: &str, arguments: &str) -> CommandOutput {
        let state = || (self.members(&hosts[..2]), self.processes(hosts));
        let before = state();
        let ran = self.scaleup(&format!("--yes {arguments}")).exits(3);
        assert_eq!(state(), before);
        ran
    }
}
