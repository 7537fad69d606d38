//! What scaleup would see of a model's hosts. The real code then works out the cluster.

use super::model::{Disk, Listing, Machine, Model, Seating};
use super::*;
use crate::etcd::wal::{Log, Position, Summary};
use crate::host::{DataFolder, Process};
use crate::observe::identify_offline;

const OURS: ClusterId = ClusterId(1);
/// Added to a host's number, for the ID of a member that has been removed.
const FORMER: usize = 100;

fn member(n: usize, id: usize) -> Member {
    let [client_urls, peer_urls] = [2379, 2380].map(|port| vec![format!("http://{}:{port}", ip(n))]);
    Member { id: MemberId(id as u64), name: format!("h{n}"), peer_urls, client_urls, is_learner: false }
}

impl Model {
    fn numbered(&self) -> impl Iterator<Item = (usize, &Machine)> {
        (1..).zip(&self.machines)
    }

    /// For a recovery, the operator vouches for every host that is down.
    pub fn wish(&self, goal: Goal) -> Wish {
        let mut wish = Wish::default();
        for (n, machine) in self.numbered() {
            let (name, host) = (format!("h{n}"), MemberWish { ip: Some(ip(n)), ..MemberWish::default() });
            wish.orders.replace.extend((machine.listing == Listing::Replaced).then(|| name.clone()));
            let is_known = machine.listing != Listing::Pruned || machine.seating != Seating::Outside;
            let vouched = if machine.listing == Listing::Pruned { format!("{n:x}") } else { name.clone() };
            wish.orders.assume_dead.extend((is_known && !machine.is_reachable).then_some(vouched));
            match machine.listing {
                Listing::Wanted | Listing::Replaced => drop(wish.members.insert(name, host)),
                Listing::Leaving => drop(wish.leaving.insert(name, host)),
                Listing::Pruned => wish.orders.prune = true,
            }
        }
        wish.orders.goal = goal;
        wish
    }

    pub fn observe(&self, wish: &Wish) -> Observation {
        let listed = self.numbered().filter(|(_, machine)| machine.listing != Listing::Pruned);
        let see = |(n, machine): (usize, &Machine)| {
            let unreachable = || Problem::new("unreachable").at(format!("h{n}")).remedy("Bring it up.");
            (format!("h{n}"), machine.is_reachable.then(|| self.facts(n, machine)).ok_or_else(unreachable).into())
        };
        let hosts = listed.map(see).collect();
        let mut cluster = identify_offline(wish, &hosts);
        if let Ok(cluster) = &mut cluster {
            cluster.alarms = Some(Observed::Known(BTreeSet::new()));
            // A member that is no listed host is asked from another's.
            let has_witness = cluster.seats.iter().any(|seat| seat.status().is_some());
            for seat in cluster.seats.iter_mut().filter(|seat| has_witness && seat.host.is_none()) {
                let answer =
                    self.numbered().find(|(n, _)| *n as u64 == seat.member.id.0).and_then(|(n, _)| self.answer(n));
                seat.answer = answer.map_or(seat.answer.clone(), Observed::Known);
            }
        }
        Observation { hosts, cluster, authorities: Vec::new() }
    }

    fn version(&self) -> crate::etcd::Version {
        if self.has_learners { "3.5.16" } else { "3.2.21" }.parse().unwrap()
    }

    fn members(&self) -> Vec<Member> {
        let record = |(n, machine): (usize, &Machine)| Member {
            name: if machine.seating == Seating::Unstarted { String::new() } else { format!("h{n}") },
            is_learner: !self.votes(machine),
            ..member(n, n)
        };
        self.numbered().filter(|(_, machine)| machine.seating != Seating::Outside).map(record).collect()
    }

    fn answer(&self, n: usize) -> Option<Answer> {
        let is_learner = Some(self.machines[n - 1]).filter(|machine| machine.is_running)?.seating == Seating::Learner;
        let leader = self.numbered().find(|(_, machine)| machine.is_serving_voter() && self.has_quorum());
        let leader = leader.map(|(n, _)| MemberId(n as u64));
        let status = Status {
            cluster: OURS,
            member: MemberId(n as u64),
            version: self.version(),
            leader,
            is_learner,
            ..Status::default()
        };
        let members = if is_learner { Vec::new() } else { self.members() };
        Some(Answer { status, members, ailment: leader.is_none().then(|| "it has no leader".into()), is_denied: false })
    }

    fn log(&self, n: usize, disk: Disk) -> Option<Log> {
        let (cluster, own, index, mut members) = match disk {
            Disk::Blank => return None,
            Disk::Own => (OURS, member(n, n), 9, self.members()),
            Disk::Stale => (OURS, member(n, FORMER + n), 5, self.members()),
            Disk::Foreign => (
                ClusterId(2),
                Member { peer_urls: vec!["http://localhost:2380".into()], ..member(n, FORMER) },
                1,
                Vec::new(),
            ),
        };
        members.extend((disk != Disk::Own).then(|| own.clone()));
        Some(Log::of_members(cluster, own.id, Position { term: 1, index }, members))
    }

    fn facts(&self, n: usize, machine: &Machine) -> HostFacts {
        let (mut facts, log) = (blank_host(n, self.machines.len()), self.log(n, machine.disk));
        let Some(log) = log else { return facts };
        let mut unit = member_unit(n);
        if machine.disk == Disk::Foreign {
            unit.settings = unit.settings.filtered(|key, _| key == "data-dir");
        }
        let process = machine.is_running.then(|| Process { settings: unit.settings.clone(), ..Process::default() });
        facts.survey.installation = Some(Installation { unit: Some(unit), process });
        let inspection = facts.inspection.as_mut().unwrap();
        let owner = Some(Summary { cluster: log.cluster, member: log.member, is_idle: false });
        inspection.data.push(DataFolder { path: "/data".into(), owner, ..DataFolder::default() });
        inspection.package_version = Some(self.version());
        facts.answer = self.answer(n).map(Observed::Known);
        facts.log = (!facts.serves()).then_some(Ok(log));
        facts
    }
}
