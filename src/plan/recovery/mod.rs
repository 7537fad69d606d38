//! What a recovery and a restore share: no old member may be left to form a second cluster, and the first one regrows.

pub mod from_database;
pub mod from_snapshot;
pub mod from_survivor;
mod reinstall;
mod saved_settings;
mod snapshot_checks;
mod stored_data;

use super::membership::classify::Candidate;
use super::quorum::quorum;
use super::{Blocker, Errand, Job, MemberConfig, Plan, Planner};
use crate::etcd::{Alarm, Answer, Member, Status, Version};
use crate::model::{Cluster, Observed, Seat};
use crate::problem::Problem;
use crate::spec::Wish;
use crate::wording::joined;

pub fn restart_notice(wish: &Wish) -> Problem {
    let hosts =
        if wish.clients.is_empty() { String::new() } else { format!(", on {}", joined(wish.clients.keys(), ", ")) };
    Problem::new("revisions may go backwards, and a client that watches or caches won't notice").remedy(format!(
        "Afterwards restart every such client: API servers, their controllers and schedulers, Patroni and the like{hosts}."
    ))
}

fn is_named(seat: &Seat, name: &String) -> bool {
    [seat.name(), seat.member.id.to_string()].contains(name)
}

impl<'a> Planner<'a> {
    /// Unknown is unsafe: the unseen may be running on behind a partition, and only the operator can say otherwise.
    pub(super) fn require_unseen_minority(&mut self) {
        let (cluster, orders) = (self.cluster, &self.wish.orders);
        for name in &orders.assume_dead {
            let seat = cluster.seats.iter().find(|seat| is_named(seat, name));
            if self.observation.host(name).is_some() {
                self.warn(Problem::new("--assume-dead is ignored, as this host can be reached").at(name));
            } else if seat.is_some_and(|seat| seat.status().is_some()) {
                self.refuse(Blocker::NotDead { host: name.clone() });
            } else if seat.is_none() && self.wish.host(name).is_none() {
                self.refuse(Blocker::UnknownDead { name: name.clone() });
            }
        }
        for seat in cluster.seats.iter().filter(|seat| seat.host.is_none() && seat.status().is_some() && !orders.prune)
        {
            self.refuse(Blocker::Unlisted(seat.member.clone()));
        }
        let unseen = self.unseen_voters();
        if unseen.len() >= quorum(cluster.voters().count()) {
            let why = |name: &String| Some(self.observation.hosts.get(name)?.why_unknown()?.to_string());
            self.refuse(Blocker::UnseenMajority { reasons: unseen.iter().filter_map(why).collect(), unseen });
        }
    }

    /// Those that may be voting out of sight, and that nobody has vouched for as dead.
    pub(super) fn unseen_voters(&self) -> Vec<String> {
        let (cluster, orders) = (self.cluster, &self.wish.orders);
        let voters = cluster.voters().filter(|seat| self.host_of(seat).is_none());
        let voters = voters.filter(|seat| !orders.assume_dead.iter().any(|name| is_named(seat, name))).map(Seat::name);
        // A listed host may have become a voter since the survivors last heard.
        let others = self.observation.hosts.keys().filter(|name| self.is_unaccounted_for(name));
        let others = others
            .filter(|name| !cluster.has_quorum() && cluster.seat_of(name).is_none_or(|seat| seat.member.is_learner));
        let mut unseen: Vec<String> = voters.chain(others.cloned()).collect();
        unseen.sort();
        unseen
    }

    /// Neither seen nor vouched for as dead.
    pub(super) fn is_unaccounted_for(&self, host: &str) -> bool {
        self.observation.host(host).is_none() && !self.wish.orders.assume_dead.contains(host)
    }

    pub(super) fn stops(&mut self, hosts: impl IntoIterator<Item = Candidate<'a>>) -> Vec<Job> {
        let stop = |host: Candidate<'a>| {
            self.require_stoppable(host);
            Job::Stop(Errand { config: MemberConfig::as_found(host) })
        };
        hosts.into_iter().filter(|host| host.facts.installation().is_some()).map(stop).collect()
    }

    /// The plan that would be made once `member` is a healthy cluster of one on `host`.
    pub(super) fn regrowth(
        &self,
        host: Candidate<'_>,
        member: Member,
        version: Version,
        is_corrupt: bool,
    ) -> Result<Plan, Vec<Blocker>> {
        let status = Status {
            cluster: self.cluster.id,
            member: member.id,
            leader: Some(member.id),
            version,
            ..Status::default()
        };
        let answer = Observed::Known(Answer { status, members: vec![member.clone()], ailment: None, is_denied: false });
        let cluster = Cluster {
            id: self.cluster.id,
            seats: vec![Seat {
                member,
                host: Some(host.name.to_owned()),
                answer,
                fingerprint: None,
                may_be_well: false,
                has_confirmed_record: false,
            }],
            alarms: Some(Observed::Known(is_corrupt.then_some(Alarm::Corrupt).into_iter().collect())),
            ..Cluster::default()
        };
        let mut later = Planner::new(self.wish, self.observation, &cluster);
        let plan = later.converge();
        later.finish(plan)
    }
}
