//! Elections and replication. Messages take no time, but a start, an election and a new member's catching up do.

use std::time::Duration;

use super::process::Process;
use super::state::{Command, Entry};
use crate::etcd::{Role, Url};
use crate::simulation::world::World;

const START_TIME: Duration = Duration::from_millis(150);
const ELECTION_TIME: Duration = Duration::from_millis(400);
const CATCH_UP_TIME: Duration = Duration::from_millis(250);

impl World {
    pub fn process(&self, host: usize) -> &Process {
        self.machines[host].process.as_ref().unwrap()
    }

    fn process_mut(&mut self, host: usize) -> &mut Process {
        self.machines[host].process.as_mut().unwrap()
    }

    /// Whether a host's etcd runs and has opened its ports.
    pub fn is_up(&self, host: usize) -> bool {
        self.machines[host].process.as_ref().is_some_and(|process| self.now >= process.started + START_TIME)
    }

    fn running(&self) -> Vec<usize> {
        (0..self.machines.len()).filter(|host| self.is_up(*host)).collect()
    }

    pub fn leaders(&self) -> Vec<usize> {
        self.running().into_iter().filter(|host| self.process(*host).leader == Some(*host)).collect()
    }

    /// Whether some cluster could commit a write, at the latest after an election.
    pub fn has_quorum(&self) -> bool {
        self.running().into_iter().any(|host| self.has_majority(host, |_| true))
    }

    /// Whether `host` is a voter, and makes a majority with the connected voters that `agrees` accepts.
    pub fn has_majority(&self, host: usize, agrees: impl Fn(usize) -> bool) -> bool {
        let process = self.process(host);
        let votes = |other: &&usize| process.state.voters().any(|voter| voter.id == self.process(**other).id);
        let support = process.connected.keys().filter(votes).filter(|other| agrees(**other)).count() + 1;
        process.is_voter() && 2 * support > process.state.voters().count()
    }

    /// Brings every member up to date with what has happened, and notes when more is due to happen.
    pub fn settle(&mut self) {
        loop {
            self.connect_peers();
            if !self.drop_removed_member() && !self.elect() && !self.replicate() && !self.do_housekeeping() {
                break;
            }
        }
        let timers = self.machines.iter().flat_map(|machine| &machine.process).flat_map(|process| {
            let caught_up = process.connected.values().map(|since| *since + CATCH_UP_TIME);
            [process.started + START_TIME, process.election_at].into_iter().chain(caught_up)
        });
        self.next_timer = timers.filter(|time| *time > self.now).min();
        self.check_single_leader();
    }

    fn can_dial(&self, from: usize, to: usize) -> bool {
        let (dialler, listener) = (self.process(from), self.process(to));
        let leads_there = |url: Url| {
            let files = || self.machines[from].tls_files(Role::Peer).zip(self.machines[to].tls_files(Role::Peer));
            self.host_at(from, &url) == Some(to)
                && listener.role_at(&url) == Some(Role::Peer)
                && (!url.tls
                    || files().is_some_and(|(own, theirs)| theirs.accepts_peer(&own, &url.address.to_string())))
        };
        let urls = dialler.peers().get(&listener.id).into_iter().flat_map(|member| &member.peer_urls);
        dialler.cluster == listener.cluster && urls.filter_map(|url| url.parse().ok()).any(leads_there)
    }

    /// Two members can exchange messages if either can dial the other.
    fn connect_peers(&mut self) {
        let (running, now) = (self.running(), self.now);
        for &host in &running {
            self.process_mut(host).connected.retain(|other, _| running.contains(other));
            for &other in running.iter().filter(|other| **other > host) {
                let is_connected = self.can_dial(host, other) || self.can_dial(other, host);
                for (one, peer) in [(host, other), (other, host)] {
                    if is_connected {
                        self.process_mut(one).connected.entry(peer).or_insert(now);
                    } else {
                        self.process_mut(one).connected.remove(&peer);
                    }
                }
            }
        }
    }

    /// A member exits when it learns of its own removal, from its log or from a peer. Returns true if one did.
    fn drop_removed_member(&mut self) -> bool {
        let is_removed = |host: &usize| {
            let process = self.process(*host);
            process.connected.keys().chain([host]).any(|other| self.process(*other).state.removed.contains(&process.id))
        };
        let Some(host) = self.running().into_iter().find(is_removed) else { return false };
        self.machines[host].journal.push("the member has been permanently removed from the cluster".into());
        self.stop_etcd(host);
        true
    }

    /// Drops the leaders that have lost their majority, and elects a new one if that is due. Returns true if it did.
    fn elect(&mut self) -> bool {
        for host in self.running() {
            let Some(leader) = self.process(host).leader else { continue };
            let is_reached = leader == host || self.process(host).connected.contains_key(&leader);
            if !(is_reached && self.process(leader).leader == Some(leader) && self.has_majority(leader, |_| true)) {
                let election_at = self.now + ELECTION_TIME;
                let process = self.process_mut(host);
                (process.leader, process.election_at) = (None, election_at);
            }
        }
        let position = |host: usize| self.machines[host].member_data().position();
        let wins = |host: &usize| {
            let is_free = |voter: usize| self.process(voter).leader.is_none();
            is_free(*host)
                && self.now >= self.process(*host).election_at
                && self.has_majority(*host, |voter| is_free(voter) && position(voter) <= position(*host))
        };
        let Some(winner) = self.running().into_iter().find(wins) else { return false };
        self.make_leader(winner);
        true
    }

    pub fn make_leader(&mut self, host: usize) {
        let group: Vec<usize> = self.process(host).connected.keys().copied().chain([host]).collect();
        let term = group.iter().map(|member| self.machines[*member].member_data().term).max().unwrap() + 1;
        for member in group {
            self.machines[member].member_data_mut().term = term;
            let process = self.process_mut(member);
            (process.leader, process.leader_changes) = (Some(host), process.leader_changes + 1);
        }
        self.commit(host, Command::Nothing);
    }

    /// Has `leader` commit a command. It has a majority, or it would not be the leader.
    pub fn commit(&mut self, leader: usize, command: Command) {
        let data = self.machines[leader].member_data_mut();
        data.log.push(Entry { term: data.term, command });
        self.send_log(leader);
    }

    fn replicate(&mut self) -> bool {
        self.leaders().into_iter().any(|leader| self.send_log(leader))
    }

    /// Gives the leader's log to each member that it reaches, and has them apply it. Returns true if any had to.
    fn send_log(&mut self, leader: usize) -> bool {
        let source = self.machines[leader].member_data();
        let receives = |(host, since): &(&usize, &Duration)| {
            let (data, process) = (self.machines[**host].member_data(), self.process(**host));
            let is_behind = data.position() != source.position() || process.state.applied < source.log.len();
            (is_behind || process.leader != Some(leader))
                && (!data.log.is_empty() || self.now >= **since + CATCH_UP_TIME)
        };
        let everyone = self.process(leader).connected.iter().chain([(&leader, &Duration::ZERO)]);
        let receivers: Vec<usize> = everyone.filter(receives).map(|(host, _)| *host).collect();
        let term = source.term;
        for &host in &receivers {
            let (own, log) = (&self.machines[host].member_data().log, &self.machines[leader].member_data().log);
            // In raft, two logs that have the same term at an index are the same up to there.
            let shared = (1..=own.len().min(log.len())).rev().find(|at| own[at - 1].term == log[at - 1].term);
            let (shared, missing) = (shared.unwrap_or(0), log[shared.unwrap_or(0)..].to_vec());
            let machine = &mut self.machines[host];
            let process = machine.process.as_mut().unwrap();
            assert!(shared >= process.state.applied, "{} has applied entries that the leader lacks", machine.name);
            let data = machine.data.get_mut(&process.data_dir).unwrap();
            data.log.truncate(shared);
            data.log.extend(missing);
            (data.term, data.committed) = (term, process.state.applied.max(data.log.len() - 1));
            process.state.catch_up(&data.log);
            process.leader_changes += u64::from(process.leader.replace(leader) != Some(leader));
        }
        !receivers.is_empty()
    }

    /// Commits one of the requests that etcd makes by itself. Returns false if none is due.
    fn do_housekeeping(&mut self) -> bool {
        for host in self.running() {
            let process = self.process(host);
            let Some(leader) = process.leader else { continue };
            let command = if !process.is_ready {
                let client_urls = process.settings.advertise_text(Role::Client).split(',').map(str::to_owned).collect();
                Command::Publish { id: process.id, name: process.settings.name().to_owned(), client_urls }
            } else if let Some(command) = self.version_change(host) {
                command
            } else {
                continue;
            };
            self.process_mut(host).is_ready = true;
            self.commit(leader, command);
            return true;
        }
        false
    }

    /// The leader raises the cluster's version once every member runs a later one, and ends a finished downgrade.
    fn version_change(&self, host: usize) -> Option<Command> {
        let process = self.process(host);
        let seen = process.connected.keys().chain([&host]).map(|member| self.process(*member).version.without_patch());
        let (lowest, highest) = (seen.clone().min()?, seen.clone().max()?);
        match (process.state.version, process.state.downgrade) {
            _ if process.leader != Some(host) => None,
            (Some(version), Some(target)) if version > target => Some(Command::SetVersion(target)),
            _ if seen.count() < process.state.members.len() => None,
            (_, Some(target)) => (highest == target).then_some(Command::SetDowngrade(None)),
            (version, None) => (version < Some(lowest)).then_some(Command::SetVersion(lowest)),
        }
    }
}
