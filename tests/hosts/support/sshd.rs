//! Changes the hosts' sshd and sudo settings, counts SSH connections, and types answers at scaleup's prompts.

use std::collections::BTreeSet;

use super::{CommandOutput, Lab};

impl Lab {
    /// Restarts sshd on `host` with `settings`, which replace those of any earlier call.
    pub fn sshd(&self, host: &str, settings: &str) {
        self.put(host, "/etc/ssh/sshd_config.d/site.conf", &format!("{settings}\n"));
        self.on(host, "sshd -t; systemctl reset-failed ssh; systemctl restart ssh");
    }

    pub fn sudoers(&self, host: &str, rules: &str) {
        self.put(host, "/etc/sudoers.d/admin", &format!("{rules}\n"));
    }

    pub fn set_password(&self, host: &str, password: &str) {
        self.on(host, &format!("echo 'admin:{password}' | chpasswd -c SHA256"));
    }

    /// Counts the lines in the hosts' journals that match `pattern`.
    pub fn logged(&self, hosts: &str, pattern: &str) -> usize {
        let count = format!("journalctl --sync; journalctl -q -o cat | grep -cE '{pattern}' || true");
        hosts.split(' ').map(|host| self.on(host, &count).parse::<usize>().unwrap()).sum()
    }

    /// Runs a script, and returns the largest number of SSH connections to `hosts` that were seen open at once.
    pub fn most_connections(&self, script: &str, hosts: &str) -> usize {
        let filter: Vec<String> = hosts.split(' ').map(|host| format!("dst {}:22", super::ip(host))).collect();
        let watch = format!(
            "{script} >&2 &
             for _ in $(seq 30000); do ss -Htn state established '( {} )'; echo ---; kill -0 $! 2>/dev/null || break; done
             wait $!",
            filter.join(" or ")
        );
        let seen = self.sh(&watch).exits(0).stdout;
        let listings: Vec<BTreeSet<&str>> = seen
            .split("---")
            .map(|listing| listing.lines().filter_map(|line| line.split_whitespace().nth(2)).collect())
            .collect();
        // A listing takes time, so only connections that are in two consecutive listings were surely open together.
        listings.windows(2).map(|pair| pair[0].intersection(&pair[1]).count()).max().unwrap()
    }

    /// Runs scaleup on a terminal, and types each answer once its question appears.
    pub fn answering(&self, arguments: &str, dialogue: &[(&str, &str)]) -> CommandOutput {
        self.write("terminal.sh", &format!("stty cols 200 rows 40; {}", Self::scaleup_line(arguments)));
        let typing = |(question, answer): &(&str, &str)| {
            format!(
                "for _ in $(seq 1200); do grep -qE '{question}|Script done' screen && break; sleep 0.05; done; echo '{answer}';"
            )
        };
        let typing: String = dialogue.iter().map(typing).collect();
        self.sh(&format!(": >screen; {{ {typing} }} | TERM=dumb script -qefc 'bash terminal.sh' screen"))
    }
}
