//! Defines the faults that a trial can inject, and how each is cleared before scaleup is run again.

use super::scenarios::Scenario;
use crate::support::*;

#[derive(Clone, Debug)]
pub enum Fault {
    Kill,
    Interrupt,
    DropSsh,
    CutPower(&'static str),
    KillLeader,
    /// Cuts this host off from the other hosts for several election timeouts.
    Partition(&'static str),
    FillDisk(&'static str),
}

impl Fault {
    pub fn others(scenario: &Scenario, random: &mut fastrand::Rng) -> Vec<Self> {
        let mut any_host = || random.choice(scenario.hosts().collect::<Vec<_>>()).unwrap();
        let on_a_host = [Self::CutPower(any_host()), Self::Partition(any_host()), Self::FillDisk(any_host())];
        [Self::Interrupt, Self::DropSsh, Self::KillLeader].into_iter().chain(on_a_host).collect()
    }

    pub fn script(&self, scenario: &Scenario) -> String {
        let hosts = scenario.hosts().collect::<Vec<_>>().join(" ");
        match self {
            Self::Kill => "kill -KILL $pid 2>/dev/null || touch missed".into(),
            Self::Interrupt => "kill -INT $pid 2>/dev/null || touch missed".into(),
            Self::DropSsh => drop_ssh(&hosts),
            Self::CutPower(host) => format!("$LAB_INSIDE cut {host}"),
            // Find the leader in the journals. Unlike etcdctl, that works whichever CA the members use by now.
            Self::KillLeader => format!(
                "for host in {hosts}; do
                   $LAB_INSIDE on $host sh -c \"{{ journalctl -q -o cat; sort /var/log/pods/*/etcd/*.log 2>/dev/null; }} |
                     grep -oE 'became (leader|follower|candidate)' |
                     tail -n 1 | grep -q leader && pkill -KILL -x etcd\" && killed=true
                 done
                 [ -n \"$killed\" ] || touch missed"
            ),
            Self::Partition(host) => format!(
                "{}; sleep 8; $LAB_INSIDE near {host} nft flush ruleset",
                drop_packets(host, &format!("ip saddr 10.77.0.11-10.77.0.19 ip saddr != {}", ip(host)))
            ),
            Self::FillDisk(host) => format!(
                "$LAB_INSIDE on {host} sh -c 'cat /dev/zero >/mnt/filler' 2>&1 | grep -q 'No space' && kill -0 $pid || touch missed"
            ),
        }
    }

    /// Returns the exit statuses that scaleup may have when this fault hits it.
    pub fn statuses(&self) -> &'static [i32] {
        match self {
            Self::Kill => &[137, 0],
            Self::DropSsh => &[0],
            _ => &[0, 1, 3],
        }
    }

    pub fn heal(&self, lab: &Lab) {
        match self {
            Self::CutPower(host) => lab.power_on(host),
            Self::FillDisk(host) => drop(lab.on(host, "rm -f /mnt/filler")),
            _ => {}
        }
    }
}
