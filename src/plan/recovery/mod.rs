//! The steps that a recovery and a restore share. No old member may be left running to form a second cluster, and the
//! cluster then grows back from one member.

pub mod from_database;
pub mod from_snapshot;
pub mod from_survivor;
mod reinstall;
mod saved_settings;
mod snapshot_checks;
mod stored_data;

use super::membership::classify::ReachableHost;
use super::quorum::quorum;
use super::{Blocker, HostOnly, MemberConfig, Operation, Plan, Planner};
use crate::etcd::{Alarm, Answer, Member, Status, Version};
use crate::model::{Cluster, Observed, ObservedMember};
use crate::problem::Problem;
use crate::spec::ClusterSpec;
use crate::wording::joined;

pub fn restart_notice(spec: &ClusterSpec) -> Problem {
    let hosts =
        if spec.clients.is_empty() { String::new() } else { format!(", on {}", joined(spec.clients.keys(), ", ")) };
    Problem::new("revisions may go backwards, and a client that watches or caches won't notice").remedy(format!(
        "Afterwards restart every such client: API servers, their controllers and schedulers, Patroni and the like{hosts}."
    ))
}

fn is_named(observed: &ObservedMember, name: &String) -> bool {
    [observed.name(), observed.member.id.to_string()].contains(name)
}

impl<'a> Planner<'a> {
    /// Refuses if the voters that can't be reached could form a majority, and checks `--assume-dead`. Those voters may
    /// still be running behind a partition, and only the operator can say that they are not.
    pub(super) fn require_unseen_minority(&mut self) {
        let (cluster, run_options) = (self.cluster, &self.spec.run_options);
        for name in &run_options.assume_dead {
            let observed = cluster.members.iter().find(|observed| is_named(observed, name));
            if self.observation.host(name).is_some() {
                self.warn(Problem::new("--assume-dead is ignored, as this host can be reached").at(name));
            } else if observed.is_some_and(|observed| observed.status().is_some()) {
                self.refuse(Blocker::NotDead { host: name.clone() });
            } else if observed.is_none() && self.spec.host(name).is_none() {
                self.refuse(Blocker::UnknownDead { name: name.clone() });
            }
        }
        for observed in cluster
            .members
            .iter()
            .filter(|observed| observed.host.is_none() && observed.status().is_some() && !run_options.prune)
        {
            self.refuse(Blocker::UnlistedMember(observed.member.clone()));
        }
        let unseen = self.unseen_voters();
        if unseen.len() >= quorum(cluster.voters().count()) {
            let why = |name: &String| Some(self.observation.hosts.get(name)?.why_unknown()?.to_string());
            self.refuse(Blocker::MajorityUnknown { reasons: unseen.iter().filter_map(why).collect(), unseen });
        }
    }

    /// Returns the unreachable members and hosts that may be voting, and that `--assume-dead` doesn't name.
    pub(super) fn unseen_voters(&self) -> Vec<String> {
        let (cluster, run_options) = (self.cluster, &self.spec.run_options);
        let voters = cluster.voters().filter(|observed| self.host_of(observed).is_none());
        let voters = voters
            .filter(|observed| !run_options.assume_dead.iter().any(|name| is_named(observed, name)))
            .map(ObservedMember::name);
        // A listed host may have become a voter after the survivors lost contact with the cluster.
        let others = self.observation.hosts.keys().filter(|name| self.is_unaccounted_for(name));
        let others = others.filter(|name| {
            !cluster.has_quorum() && cluster.member_on(name).is_none_or(|observed| observed.member.is_learner)
        });
        let mut unseen: Vec<String> = voters.chain(others.cloned()).collect();
        unseen.sort();
        unseen
    }

    /// Whether the host can't be reached, and `--assume-dead` doesn't name it.
    pub(super) fn is_unaccounted_for(&self, host: &str) -> bool {
        self.observation.host(host).is_none() && !self.spec.run_options.assume_dead.contains(host)
    }

    pub(super) fn stops(&mut self, hosts: impl IntoIterator<Item = ReachableHost<'a>>) -> Vec<Operation> {
        let stop = |host: ReachableHost<'a>| {
            self.require_stoppable(host);
            Operation::Stop(HostOnly { config: MemberConfig::as_found(host) })
        };
        hosts.into_iter().filter(|host| host.facts.instance().is_some()).map(stop).collect()
    }

    /// The plan that would be made once `member` is a healthy cluster of one on `host`.
    pub(super) fn regrowth(
        &self,
        host: ReachableHost<'_>,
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
        let answer =
            Observed::Known(Answer { status, members: vec![member.clone()], unhealthy_reason: None, is_denied: false });
        let cluster = Cluster {
            id: self.cluster.id,
            members: vec![ObservedMember {
                member,
                host: Some(host.name.to_owned()),
                answer,
                kv_hash: None,
                may_be_well: false,
                has_confirmed_record: false,
            }],
            alarms: Some(Observed::Known(is_corrupt.then_some(Alarm::Corrupt).into_iter().collect())),
            ..Cluster::default()
        };
        let mut later = Planner::new(self.spec, self.observation, &cluster);
        let plan = later.converge();
        later.finish(plan)
    }
}
