//! Things that happen while scaleup runs.

use super::{Lab, Ran};

#[derive(Clone, Copy, Debug)]
pub enum Moment<'a> {
    /// Of the JSON stream, counted from 1.
    Event(usize),
    /// The first event that holds this text.
    Text(&'a str),
    Seconds(f64),
}

/// A script that ends sshd's side of every connection to the hosts, and none of the commands.
pub fn drop_ssh(hosts: &str) -> String {
    format!("for host in {hosts}; do $LAB_INSIDE on $host pkill -KILL -f '^sshd: (admin|root)' || true; done")
}

/// A script that has a host drop the packets that come in and match. `nft flush ruleset` ends it.
pub fn wall(host: &str, rule: &str) -> String {
    let chain = "add table inet wall; add chain inet wall in { type filter hook input priority 0; }";
    format!("$LAB_INSIDE near {host} nft '{chain}; add rule inet wall in {rule} drop'")
}

impl Lab {
    /// Runs scaleup with JSON output, and `fault` at that moment. In it, `$pid` is scaleup and `$LAB_INSIDE` works the lab.
    pub fn strike(&self, moment: Moment<'_>, fault: &str, arguments: &str) -> Ran {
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
