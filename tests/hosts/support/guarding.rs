//! Helpers for tests of `scaleup guard`: they run commands in the background, and wait for files and for shutdowns.

use std::process::{Child, Stdio};

use super::{CommandOutput, Lab, eventually};

/// These are etcd's default timeouts. They are shorter than the lab's, which speeds up tests with many elections.
const QUICK: &str = "ETCD_HEARTBEAT_INTERVAL=100\nETCD_ELECTION_TIMEOUT=1000\n";

pub struct Background(String, Child);

impl Background {
    pub fn end(self) -> CommandOutput {
        CommandOutput::from(self.0, self.1.wait_with_output().unwrap())
    }
}

impl Lab {
    /// Boots the hosts and starts a cluster on all of them from the rpm package. scaleup logs in as root. The files
    /// that `guard` writes on the operator's machine stay in the lab's folder.
    pub fn for_guards(hosts: &str, version: &str, more_settings: &str) -> Self {
        let lab = Self::boot(&hosts.split(' ').map(|host| format!("{host}:rpm")).collect::<Vec<_>>().join(" "));
        lab.seed_cluster(hosts, super::Rpm, version, &format!("{QUICK}{more_settings}"));
        lab.inventory(&hosts.replace(' ', ", "), "");
        lab.add_group("all:vars", "ansible_user=root, ansible_become=false");
        lab
    }

    /// Starts a script in the background on the operator's machine. The script can control the lab with `$LAB_INSIDE`.
    pub fn in_background(&self, script: &str) -> Background {
        let inside = format!("LAB_INSIDE={}/tests/lab/inside.sh", env!("CARGO_MANIFEST_DIR"));
        let temporary = format!("TMPDIR={}", self.dir.path().display());
        let mut command = self.command(&["run", "env", &inside, &temporary, "bash", "-ec", script]);
        Background(script.to_owned(), command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap())
    }

    pub fn guard(&self, arguments: &str) -> CommandOutput {
        self.in_background(&Self::scaleup_line(&format!("guard {arguments}"))).end()
    }

    pub fn has_file(&self, name: &str) -> bool {
        self.dir.path().join(name).exists()
    }

    #[track_caller]
    pub fn await_file(&self, name: &str) {
        eventually(&format!("{name} appears"), || self.has_file(name));
    }

    /// Waits for `host` to shut down. A lab host that reboots stays off, because nothing restarts its container.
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

/// Returns a script that waits up to three minutes for a file to appear.
pub fn until_file(name: &str) -> String {
    format!("for _ in $(seq 1800); do [ ! -e {name} ] || break; sleep 0.1; done")
}
