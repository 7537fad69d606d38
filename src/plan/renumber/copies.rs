//! Keeps copied hosts away from the cluster that they were copied from. A copy has the original's IDs and certificates,
//! so the original would take it for a member, and would obey whatever is sent through it.

use crate::model::{AtStoredAddress, Observation, ObservedMember};
use crate::plan::findings::Findings;
use crate::plan::inputs::Inputs;
use crate::plan::recovery::blocker::RecoveryBlocker;
use crate::plan::recovery::plan_stops;
use crate::plan::{Blocker, OperationKind, Plan, Planned};
use crate::spec::ClusterSpec;

/// Refuses to work on copies, except to recover them as a cluster of their own. Copies that are running are stopped
/// first, since their data can be judged only then. Returns `None` if the run may go on.
pub fn check(spec: &ClusterSpec, observation: &Observation) -> Option<Planned> {
    let cluster = observation.cluster.as_ref().ok().filter(|cluster| cluster.has_copies())?;
    let inputs = &Inputs { spec, observation, cluster };
    let is_copy = |observed: &&ObservedMember| {
        cluster.stored_addresses.get(&observed.member.id) == Some(&AtStoredAddress::Original)
    };
    let is_original = |observed: &&ObservedMember| {
        let host = inputs.host_of(observed).filter(|host| host.facts.holds_used_data() && !is_copy(observed));
        host.zip(observed.member.routable_peer_url()).is_some_and(|(host, url)| {
            host.facts.answers_to(&url.address)
                || host.spec.access_address.as_ref() == Some(&url.address)
                || matches!(
                    cluster.stored_addresses.get(&observed.member.id),
                    Some(AtStoredAddress::Itself | AtStoredAddress::Unknown)
                )
        })
    };
    let has_originals = cluster.members.iter().any(|observed| is_original(&observed));
    let line = |one: &ObservedMember| Some((one.host.clone()?, one.member.routable_peer_url()?.address));
    let mut copies: Vec<_> = cluster.members.iter().filter(is_copy).filter_map(line).collect();
    copies.sort();
    let states_old_address =
        copies.iter().any(|(host, old)| spec.host(host).is_some_and(|host| host.access_address.as_ref() == Some(old)));
    if has_originals || states_old_address || !spec.run_options.goal.starts_over() {
        return Some(Err(vec![
            RecoveryBlocker::OriginalStillRuns { copies, has_originals, states_old_address }.into(),
        ]));
    }
    let mut findings = Findings::default();
    let hosts = cluster.members.iter().filter_map(|observed| inputs.host_of(observed));
    let operations = plan_stops(&mut findings, hosts.filter(|host| host.facts.runs_etcd()));
    let plan = Plan { operations, predicted: Some(Vec::new()), has_interim_size: true, ..Plan::default() };
    (!plan.is_empty()).then(|| findings.finish(Some(plan)))
}

/// Refuses a plan that changes the member list while any host may be a copy. The change could reach the original.
pub fn refuse_changes_through_a_copy(observation: &Observation, plan: Plan) -> Planned {
    use OperationKind::{Join, Remove, Renumber};
    let changes_members = [Join, Remove, Renumber].into_iter().any(|kind| plan.has(kind));
    let Some(cluster) = observation.cluster.as_ref().ok().filter(|_| changes_members) else { return Ok(plan) };
    let blocker = |observed: &ObservedMember| {
        cluster.stored_addresses.get(&observed.member.id).filter(|found| **found == AtStoredAddress::Unknown)?;
        let (host, address) = (observed.host.clone()?, observed.member.routable_peer_url()?.address);
        Some(RecoveryBlocker::MayBeCopy { host, address }.into())
    };
    let blockers: Vec<Blocker> = cluster.members.iter().filter_map(blocker).collect();
    if blockers.is_empty() { Ok(plan) } else { Err(blockers) }
}
