//! The steps that a recovery and a restore share. No old member may be left running to form a second cluster, and the
//! cluster then grows back from one member.

pub mod blocker;
pub mod from_database;
pub mod from_snapshot;
pub mod from_survivor;
pub mod reinstall;
pub mod saved_settings;
pub mod snapshot_checks;
pub mod stored_data;

use super::membership::classify::ReachableHost;
use super::quorum::quorum;
use super::{HostOnly, MemberConfig, Operation};
use crate::etcd::{Alarm, Answer, Member, Status, Version};
use crate::model::{Cluster, Observed, ObservedMember};
use crate::plan::findings::Findings;
use crate::plan::inputs::Inputs;
use crate::plan::membership::plan_convergence;
use crate::plan::membership::remove::require_stoppable;
use crate::plan::recovery::blocker::RecoveryBlocker;
use crate::plan::{Planned, PreflightBlocker};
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

/// Refuses if the voters that can't be reached could form a majority, and checks `--assume-dead`. Those voters may
/// still be running behind a partition, and only the operator can say that they are not.
pub fn require_unseen_minority(inputs: &Inputs<'_>, findings: &mut Findings) {
    let (cluster, run_options) = (inputs.cluster, &inputs.spec.run_options);
    // A copy gets a cluster ID of its own, and the original is meant to keep running.
    if cluster.has_copies() {
        return;
    }
    for name in &run_options.assume_dead {
        let observed = cluster.members.iter().find(|observed| is_named(observed, name));
        if inputs.observation.host(name).is_some() {
            findings.warn(Problem::new("--assume-dead is ignored, as this host can be reached").at(name));
        } else if observed.is_some_and(|observed| observed.status().is_some()) {
            findings.refuse(RecoveryBlocker::NotDead { host: name.clone() });
        } else if observed.is_none() && inputs.spec.host(name).is_none() {
            findings.refuse(RecoveryBlocker::UnknownDead { name: name.clone() });
        }
    }
    for observed in cluster
        .members
        .iter()
        .filter(|observed| observed.host.is_none() && observed.status().is_some() && !run_options.prune)
    {
        findings.refuse(PreflightBlocker::UnlistedMember(observed.member.clone()));
    }
    let unseen = unseen_voters(inputs);
    if unseen.len() >= quorum(cluster.voters().count()) {
        let why = |name: &String| Some(inputs.observation.hosts.get(name)?.why_unknown()?.to_string());
        findings.refuse(RecoveryBlocker::MajorityUnknown { reasons: unseen.iter().filter_map(why).collect(), unseen });
    }
}

/// Returns the unreachable members and hosts that may be voting, and that `--assume-dead` doesn't name.
pub fn unseen_voters(inputs: &Inputs<'_>) -> Vec<String> {
    let (cluster, run_options) = (inputs.cluster, &inputs.spec.run_options);
    let voters = cluster.voters().filter(|observed| inputs.host_of(observed).is_none());
    let voters = voters
        .filter(|observed| !run_options.assume_dead.iter().any(|name| is_named(observed, name)))
        .map(ObservedMember::name);
    // A listed host may have become a voter after the survivors lost contact with the cluster.
    let others = inputs.observation.hosts.keys().filter(|name| is_unaccounted_for(inputs, name));
    let others = others.filter(|name| {
        !cluster.has_quorum() && cluster.member_on(name).is_none_or(|observed| observed.member.is_learner)
    });
    let mut unseen: Vec<String> = voters.chain(others.cloned()).collect();
    unseen.sort();
    unseen
}

/// Whether the host can't be reached, and `--assume-dead` doesn't name it.
pub fn is_unaccounted_for(inputs: &Inputs<'_>, host: &str) -> bool {
    inputs.observation.host(host).is_none() && !inputs.spec.run_options.assume_dead.contains(host)
}

pub fn plan_stops<'a>(findings: &mut Findings, hosts: impl IntoIterator<Item = ReachableHost<'a>>) -> Vec<Operation> {
    let stop = |host: ReachableHost<'a>| {
        require_stoppable(findings, host);
        Operation::Stop(HostOnly { config: MemberConfig::as_found(host) })
    };
    hosts.into_iter().filter(|host| host.facts.instance().is_some()).map(stop).collect()
}

/// The plan that would be made once `member` is a healthy cluster of one on `host`.
pub fn predict_regrowth(
    inputs: &Inputs<'_>,
    host: ReachableHost<'_>,
    member: Member,
    version: Version,
    is_corrupt: bool,
) -> Planned {
    let status =
        Status { cluster: inputs.cluster.id, member: member.id, leader: Some(member.id), version, ..Status::default() };
    let answer =
        Observed::Known(Answer { status, members: vec![member.clone()], unhealthy_reason: None, is_denied: false });
    let cluster = Cluster {
        id: inputs.cluster.id,
        members: vec![ObservedMember {
            member,
            host: Some(host.name.to_owned()),
            answer,
            kv_hash: None,
            may_be_healthy: false,
            has_confirmed_record: false,
        }],
        alarms: Some(Observed::Known(is_corrupt.then_some(Alarm::Corrupt).into_iter().collect())),
        ..Cluster::default()
    };
    let mut later = Findings::default();
    let plan = plan_convergence(&Inputs { cluster: &cluster, ..*inputs }, &mut later);
    later.finish(plan)
}
