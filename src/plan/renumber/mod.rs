//! Plans moving members to new addresses, in place and with their data. With quorum they move one at a time.

mod certificates;
mod config;
pub mod copies;
pub mod moved;
pub mod operations;
pub mod without_quorum;

use self::config::choose_destinations;
use self::moved::{MovedHost, moved_members};
use self::operations::{operations_for, require_routes, warn_of_old_addresses};
use crate::model::{AtStoredAddress, Observation, ObservedMember};
use crate::plan::findings::Findings;
use crate::plan::inputs::Inputs;
use crate::plan::membership::classify::{classify, has_intact_data, is_to_be_rebuilt};
use crate::plan::preflight::cluster::expired_members;
use crate::plan::preflight::etcd_auth::refuse_authentication;
use crate::plan::quorum::quorum;
use crate::plan::recovery::blocker::RecoveryBlocker;
use crate::plan::resume::mark_for;
use crate::plan::tls::renew::signers_of;
use crate::plan::{Blocker, Plan, Planned, clients};
use crate::problem::Problem;
use crate::spec::{ClusterSpec, OperationFilter, Purpose};

/// Plans the moves that come before any other change. Returns `None` if there are none, or if they must wait for a
/// repair.
pub(super) fn plan_moves(spec: &ClusterSpec, observation: &Observation) -> Option<Planned> {
    let cluster = observation.cluster.as_ref().ok().filter(|_| !spec.run_options.goal.starts_over())?;
    let (inputs, mut findings) = (&Inputs { spec, observation, cluster }, Findings::default());
    let moved = due_moves(inputs);
    let is_urgent = moved.iter().any(|one| one.has_lost_address);
    let are_all_healthy = cluster.members.iter().all(|observed| observed.is_healthy() && !observed.member.is_pending());
    if moved.is_empty() || !is_urgent && !are_all_healthy && !is_only_waiting_for(inputs, &moved) {
        return None;
    }
    if !cluster.has_quorum() && cluster.voters().count() > 1 && is_urgent {
        return (!classify(inputs).gains_by_starting(cluster)).then(|| Err(vec![no_quorum_blocker(inputs, &moved)]));
    }
    let expired = expired_members(inputs);
    if !expired.is_empty() {
        return Some(Err(expired));
    }
    refuse_authentication(inputs, &mut findings);
    let plan = choose_destinations(inputs, &mut findings, moved).map(|moves| {
        require_routes(inputs, &mut findings, &moves);
        warn_of_old_addresses(inputs, &mut findings, &moves);
        let operations = operations_for(inputs, &mut findings, &moves, are_all_healthy);
        let (signers, voters_after) = (signers_of(inputs, &operations), cluster.voters().count());
        let plan = Plan { operations, signers, voters_after, ..Plan::default() };
        Plan { mark: mark_for(inputs, &plan), ..plan }
    });
    // The clients are updated in the same plan, so that a paused Patroni is not resumed without an endpoint.
    let planned = findings.finish(plan).and_then(|plan| clients::schedule_clients(spec, observation, plan));
    Some(planned.map(|plan| Plan { predicted: Some(plan.predicted.clone().unwrap_or_default()), ..plan }))
}

fn no_quorum_blocker(inputs: &Inputs<'_>, moved: &[MovedHost<'_>]) -> Blocker {
    let line = |one: &MovedHost<'_>| format!("{} was at {}", one.host.name, one.stored.address);
    let hosts: Vec<String> = moved.iter().filter(|one| one.has_lost_address).map(line).collect();
    let voters = inputs.cluster.voters().count();
    let would_have_quorum = voters.saturating_sub(hosts.len()) >= quorum(voters);
    let unreachable = inputs.cluster.voters().filter(|observed| inputs.host_of(observed).is_none());
    let awaited = unreachable.filter(|_| would_have_quorum).map(ObservedMember::name).collect();
    RecoveryBlocker::AddressesChanged { hosts, awaited }.into()
}

/// Makes the run plan again after `repair`, if moves are waiting for it. Warns of the moves that this run leaves out.
pub(super) fn postpone_moves(spec: &ClusterSpec, observation: &Observation, mut repair: Plan) -> Plan {
    let Some(cluster) = observation.cluster.as_ref().ok().filter(|_| !spec.run_options.goal.starts_over()) else {
        return repair;
    };
    let inputs = &Inputs { spec, observation, cluster };
    if !repair.is_empty() && !due_moves(inputs).is_empty() {
        repair.predicted.get_or_insert_default();
    }
    for moved in moved_members(inputs).into_iter().filter(|one| is_left_out(inputs, one)) {
        let cause = "left out by --limit, --only or --skip: moving this member to its new address";
        repair.warnings.push(Problem::new(cause).at(moved.host.name));
    }
    repair
}

/// Returns a warning for each member whose address differs from the inventory's, for `status`.
pub(super) fn diagnose(inputs: &Inputs<'_>) -> Vec<Problem> {
    let cluster = inputs.cluster;
    let warning = |moved: &MovedHost<'_>| {
        let old = &moved.stored.address;
        let cause = match cluster.stored_addresses.get(&moved.observed.member.id) {
            Some(AtStoredAddress::Original) => format!("this host is a copy, and its original still runs at {old}"),
            _ if moved.keeps_stored_url => "its config has an old address".to_owned(),
            _ if moved.has_lost_address => format!("the cluster knows it at {old}, which its host no longer has"),
            _ => format!("the cluster knows it at {old}, but the inventory gives another address"),
        };
        let needs_recovery = cluster.has_copies() || !cluster.has_quorum() && cluster.voters().count() > 1;
        let command = if needs_recovery && moved.has_lost_address { "scaleup recover" } else { "scaleup" };
        Problem::new(cause).at(moved.host.name).remedy(format!("To move it to its new address, run `{command}`."))
    };
    moved_members(inputs).iter().map(warning).collect()
}

fn is_left_out(inputs: &Inputs<'_>, moved: &MovedHost<'_>) -> bool {
    let run_options = &inputs.spec.run_options;
    run_options.left_out.contains(&OperationFilter::Roll) || run_options.outside_limit.contains(moved.host.name)
}

/// Returns the moved members that this run may move, and has not yet.
fn due_moves<'a>(inputs: &Inputs<'a>) -> Vec<MovedHost<'a>> {
    let is_due = |moved: &MovedHost<'a>| {
        let has_data = moved.observed.status().is_some() || has_intact_data(inputs, moved.host, &moved.observed);
        has_data
            && !is_left_out(inputs, moved)
            && !is_to_be_rebuilt(inputs, moved.host)
            && !inputs.spec.run_state.rolled.contains(&(moved.host.name.to_owned(), Purpose::Renumber))
    };
    moved_members(inputs).into_iter().filter(is_due).collect()
}

/// Whether the cluster has quorum, and every member that is unhealthy is running and is among `moved`. Such a member
/// may be unhealthy only because it has moved half-way.
fn is_only_waiting_for(inputs: &Inputs<'_>, moved: &[MovedHost<'_>]) -> bool {
    let is_moving = |observed: &ObservedMember| {
        moved.iter().any(|one| one.observed.member.id == observed.member.id && one.host.facts.runs_etcd())
    };
    inputs.cluster.has_quorum() && inputs.cluster.members.iter().all(|one| one.is_healthy() || is_moving(one))
}
