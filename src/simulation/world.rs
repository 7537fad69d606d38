//! Everything that is simulated: the hosts, the time, and a client that writes to the cluster.

use std::collections::BTreeMap;
use std::time::Duration;

use super::etcd::state::{Command, State};
use super::host::machine::Machine;
use super::invariants::Checks;
use crate::etcd::{ClusterId, Url};

#[derive(Clone, Default)]
pub struct World {
    pub machines: Vec<Machine>,
    pub now: Duration,
    /// When an etcd will next do something by itself.
    pub next_timer: Option<Duration>,
    /// The number of each write that a cluster has acknowledged, and that cluster.
    pub acknowledged: Vec<(u32, ClusterId)>,
    /// The state in each snapshot that has been taken, by the snapshot's checksum.
    pub snapshots: BTreeMap<u32, State>,
    pub checks: Checks,
    /// The cluster tokens that etcd has been given, in order.
    cluster_tokens: Vec<String>,
    last_number: u32,
}

impl World {
    /// Returns hosts `h1`, `h2` and so on, which have no etcd.
    pub fn of_blank_hosts(count: u8) -> Self {
        Self { machines: (1..=count).map(Machine::blank).collect(), ..Self::default() }
    }

    pub fn host_named(&self, name: &str) -> usize {
        self.machines.iter().position(|machine| machine.name == name).unwrap()
    }

    /// Returns the host that `url` leads to from the host `from`, if that is powered on.
    pub fn host_at(&self, from: usize, url: &Url) -> Option<usize> {
        if url.address.is_loopback() {
            return Some(from);
        }
        self.machines
            .iter()
            .position(|machine| machine.is_on && machine.side == self.machines[from].side && machine.has_address(url))
    }

    /// Returns a token's number. Member IDs come from that, and not from the random token, so that a trial can be repeated.
    /// `SEED` gives other IDs, and with them another order of the members.
    pub fn number_of_token(&mut self, token: &str) -> String {
        let known = self.cluster_tokens.iter().position(|known| known == token);
        let number = known.unwrap_or_else(|| {
            self.cluster_tokens.push(token.to_owned());
            self.cluster_tokens.len() - 1
        });
        format!("{number} {}", std::env::var("SEED").unwrap_or_default())
    }

    /// Returns a number that has not been used, for a process ID or a write.
    pub fn next_number(&mut self) -> u32 {
        self.last_number += 1;
        self.last_number
    }

    pub fn advance_to(&mut self, time: Duration) {
        while let Some(timer) = self.next_timer.filter(|timer| *timer <= time) {
            self.now = timer;
            self.settle();
        }
        self.now = time;
    }

    pub fn wait(&mut self, seconds: u64) {
        self.advance_to(self.now + Duration::from_secs(seconds));
    }

    /// Writes a new key, if a cluster takes writes now.
    pub fn write(&mut self) {
        for leader in self.leaders() {
            if self.process(leader).state.no_space_alarm.is_none() {
                let number = self.next_number();
                self.commit(leader, Command::Put(number));
                self.acknowledged.push((number, self.process(leader).cluster));
            }
        }
    }

    pub fn power_off(&mut self, host: usize) {
        self.machines[host].lose_power();
        self.settle();
    }

    pub fn power_on(&mut self, host: usize) {
        self.machines[host].reload_client();
        if !std::mem::replace(&mut self.machines[host].is_on, true) && self.machines[host].is_enabled {
            self.start_etcd(host);
        }
    }
}
