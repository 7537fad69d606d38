//! Provides `Lab`: a set of hosts on a private network, which one test boots and which is destroyed when the test ends.

use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use super::run::CommandOutput;

const LAB: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/lab/lab");

pub struct Lab {
    /// The operator's working folder. Commands run in it, and it holds the inventory and the operator's other files.
    pub dir: tempfile::TempDir,
    holder: Child,
    hosts: Vec<String>,
}

pub fn cache() -> PathBuf {
    let cache = PathBuf::from(std::env::var("SCALEUP_LAB_CACHE").unwrap_or("/var/cache/scaleup-lab".into()));
    assert!(cache.join("image").is_dir(), "the lab is not built; run `make lab`");
    cache
}

pub fn ip(host: &str) -> String {
    format!("10.77.0.1{}", &host[1..])
}

impl Lab {
    /// Starts a lab and boots `hosts`, a list such as `h1 h2:rpm`. A host uses Debian packages unless it has `:rpm`.
    pub fn boot(hosts: &str) -> Self {
        cache();
        let dir = tempfile::Builder::new().prefix("scaleup-lab-").tempdir().unwrap();
        let mut serve = Command::new(LAB);
        let mut holder = serve
            .arg("serve")
            .env("SCALEUP_LAB", dir.path())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut greeting = String::new();
        BufReader::new(holder.stdout.take().unwrap()).read_line(&mut greeting).unwrap();
        let lab = Self { dir, holder, hosts: hosts.split(' ').map(|host| host[..2].to_owned()).collect() };
        assert_eq!(greeting, "ready\n", "the lab did not start");
        lab.power_on(hosts);
        lab
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(LAB);
        command
            .args(arguments)
            .env("SCALEUP_LAB", self.dir.path())
            .env("LAB", LAB)
            .current_dir(self.dir.path())
            .stdin(Stdio::null());
        command
    }

    pub fn call(&self, arguments: &[&str]) -> CommandOutput {
        CommandOutput::from(arguments.join(" "), self.command(arguments).output().unwrap())
    }

    #[track_caller]
    pub fn power_on(&self, hosts: &str) {
        self.call(&[vec!["up"], hosts.split(' ').collect()].concat()).exits(0);
    }

    pub fn cut_power(&self, host: &str) {
        self.call(&["cut", host]).exits(0);
    }

    pub fn try_on(&self, host: &str, script: &str) -> CommandOutput {
        self.call(&["on", host, "bash", "-ec", script])
    }

    /// Runs a script as root on a host, asserts that it succeeds, and returns its trimmed output.
    #[track_caller]
    pub fn on(&self, host: &str, script: &str) -> String {
        self.try_on(host, script).exits(0).stdout.trim().to_owned()
    }

    pub fn on_each(&self, hosts: &str, script: &str) {
        std::thread::scope(|scope| hosts.split(' ').for_each(|host| drop(scope.spawn(move || self.on(host, script)))));
    }

    /// Runs a script on the operator's machine, inside the lab's network.
    pub fn sh(&self, script: &str) -> CommandOutput {
        self.call(&["run", "bash", "-ec", script])
    }

    pub fn put(&self, host: &str, path: &str, content: &str) {
        self.call(&["on", host, "bash", "-ec", r#"mkdir -p "${1%/*}"; printf %s "$2" >"$1""#, "-", path, content])
            .exits(0);
    }

    pub fn write(&self, name: &str, content: &str) {
        let path = self.dir.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, content).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.dir.path().join(name)).unwrap_or_default()
    }

    /// Writes an inventory with the groups `[etcd]` and `[new_etcd]`. Each argument is a list of host lines, separated
    /// by a comma and a space.
    pub fn inventory(&self, etcd: &str, new_etcd: &str) {
        let [etcd, new_etcd] = [etcd, new_etcd].map(|list| list.replace(", ", "\n"));
        self.write(
            "hosts",
            &format!("[etcd]\n{etcd}\n[new_etcd]\n{new_etcd}\n[all:vars]\nansible_user=admin\nansible_become=true\n"),
        );
    }

    pub fn add_group(&self, group: &str, hosts: &str) {
        self.write("hosts", &format!("{}[{group}]\n{}\n", self.read("hosts"), hosts.replace(", ", "\n")));
    }

    /// Returns a shell command line that runs scaleup on the lab's inventory.
    pub fn scaleup_line(arguments: &str) -> String {
        format!("{} --inventory hosts {arguments}", env!("CARGO_BIN_EXE_scaleup"))
    }

    pub fn scaleup(&self, arguments: &str) -> CommandOutput {
        self.sh(&Self::scaleup_line(arguments))
    }

    /// Runs scaleup on a terminal, and types the line `typed` into it.
    pub fn on_terminal(&self, arguments: &str, typed: &str) -> CommandOutput {
        self.write("terminal.sh", &format!("stty cols 80 rows 40; {}", Self::scaleup_line(arguments)));
        self.sh(&format!("echo {typed} | TERM=xterm script -qec 'bash terminal.sh' /dev/null"))
    }

    /// Copies a built-in playbook to `playbooks/`, and inserts `task` in front of the task named `before`.
    pub fn insert_task(&self, playbook: &str, before: &str, task: &str) {
        let original = std::fs::read_to_string(format!("{}/playbooks/{playbook}", env!("CARGO_MANIFEST_DIR"))).unwrap();
        let line = original.lines().find(|line| line.trim() == format!("- name: {before}")).unwrap();
        let indent = &line[..line.find('-').unwrap()];
        let inserted: String = task.lines().map(|line| format!("{indent}{line}\n")).collect();
        self.write(
            &format!("playbooks/{playbook}"),
            &original.replacen(&format!("{line}\n"), &format!("{inserted}{line}\n"), 1),
        );
    }

    pub fn show_journals(&self) {
        for host in &self.hosts {
            let chatter = "rejected connection|gRPC-gateway|health check for peer";
            let journal = format!("journalctl -q -o short-precise -u 'etcd*' -u kubelet | grep -vE '{chatter}'");
            let journal = self.try_on(
                host,
                &format!("{{ {journal} | tail -n 200; tail -n 9 /var/log/pods/*/*/*.log; }} | cut -c 8-300"),
            );
            eprintln!("--- {host}\n{}", journal.stdout);
        }
    }

    /// Returns a playbook task that runs a script on the operator's machine. The script can control the lab with
    /// `$LAB_INSIDE`.
    pub fn operator_task(&self, script: &str) -> String {
        self.write("hook.sh", &format!("LAB_INSIDE={}/tests/lab/inside.sh\n{script}\n", env!("CARGO_MANIFEST_DIR")));
        "- command: bash -e hook.sh\n  delegate_to: localhost".to_owned()
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.show_journals();
        }
        drop(self.holder.stdin.take());
        self.holder.wait().ok();
    }
}
