//! Injects faults while scaleup is running.

use super::{CommandOutput, Lab};

#[derive(Clone, Copy, Debug)]
pub enum Moment<'a> {
    /// The fault comes after the event with this number in scaleup's JSON output. The first event is number 1.
    Event(usize),
    /// The fault comes after the first event that contains this text.
    Text(&'a str),
    Seconds(f64),
}

/// Returns a script that drops every SSH connection to the hosts by killing its sshd process. The commands that were
/// started over those connections keep running.
pub fn drop_ssh(hosts: &str) -> String {
    format!("for host in {hosts}; do $LAB_INSIDE on $host pkill -KILL -f '^sshd: (admin|root)' || true; done")
}

/// Returns a script that makes `host` drop the incoming packets that match `rule`. `nft flush ruleset` undoes it.
pub fn drop_packets(host: &str, rule: &str) -> String {
    let chain = "add table inet wall; add chain inet wall in { type filter hook input priority 0; }";
    format!("$LAB_INSIDE near {host} nft '{chain}; add rule inet wall in {rule} drop'")
}

impl Lab {
    /// Runs scaleup with JSON output, and runs the script `fault` at `moment`. In that script, `$pid` is scaleup's
    /// process ID, and `$LAB_INSIDE` controls the lab.
    pub fn run_with_fault(&self, moment: Moment<'_>, fault: &str, arguments: &str) -> CommandOutput {
        let moment = match moment {
            Moment::Event(number) => format!("event={number}"),
            Moment::Text(text) => format!("text={text}"),
            Moment::Seconds(seconds) => format!("seconds={seconds:.3}"),
        };
        let lab = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/lab");
        let (inside, line) = (format!("LAB_INSIDE={lab}/inside.sh"), Self::scaleup_line(arguments));
        let scaleup = format!("exec {line} --yes --output json");
        self.call(&["run", "env", &inside, &format!("{lab}/strike.sh"), &moment, fault, "bash", "-c", &scaleup])
    }
}
