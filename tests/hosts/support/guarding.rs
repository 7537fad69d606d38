//! Guards in the background, and hosts that reboot.

use std::process::{Child, Stdio};

use super::{Lab, Ran, eventually};

/// etcd's own timing, for the many elections.
const QUICK: &str = "ETCD_HEARTBEAT_INTERVAL=100\nETCD_ELECTION_TIMEOUT=1000\n";

pub struct Background(String, Child);

impl Background {
    pub fn end(self) -> Ran {
        Ran::from(self.0, self.1.wait_with_output().unwrap())
    }
}

impl Lab {
    /// An rpm cluster of all the hosts, reached as root. The guards' files on this machine stay in the lab's folder.
    pub fn for_guards(hosts: &str, version: &str, more_settings: &str) -> Self {
        let lab = Self::boot(&hosts.split(' ').map(|host| format!("{host}:rpm")).collect::<Vec<_>>().join(" "));
        lab.seed_cluster(hosts, super::Rpm, version, &format!("{QUICK}{more_settings}"));
        lab.inventory(&hosts.replace(' ', ", "), "");
        lab.add_group("all:vars", "ansible_user=root, ansible_become=false");
        lab
    }

    /// Runs a script on the operator's machine, where `$LAB_INSIDE` works the lab.
    pub fn in_background(&self, script: &str) -> Background {
        let inside = format!("LAB_INSIDE={}/tests/lab/inside.sh", env!("CARGO_MANIFEST_DIR"));
        let temporary = format!("TMPDIR={}", self.dir.path().display());
        let mut command = self.command(&["run", "env", &inside, &temporary, "bash", "-ec", script]);
        Background(script.to_owned(), command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap())
    }

    pub fn guard(&self, arguments: &str) -> Ran {
        self.in_background(&Self::scaleup_line(&format!("guard {arguments}"))).end()
    }

    pub fn has_file(&self, name: &str) -> bool {
        self.dir.path().join(name).exists()
    }

    #[track_caller]
    pub fn await_file(&self, name: &str) {
        eventually(&format!("{name} appears"), || self.has_file(name));
    }

    /// A host that reboots stays off, as its container has no one to start it again.
    #[track_caller]
    pub fn await_shutdown(&self, host: &str) {
        eventually(&format!("{host} shuts down"), || self.try_on(host, "true").stderr.contains("is off"));
        self.cut_power(host);
    }

    pub fn leads(&self, host: &str) -> bool {
        let status = self.status(host);
        status["leader"] == status["header"]["member_id"]
    }
}

/// A script that waits for a file, for up to three minutes.
pub fn until_file(name: &str) -> String {
    format!("for _ in $(seq 1800); do [ ! -e {name} ] || break; sleep 0.1; done")
}
