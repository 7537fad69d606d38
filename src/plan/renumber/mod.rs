//! Plans moving members to new addresses, in place and with their data. With quorum they move one at a time.

mod certificates;
mod config;
pub mod copies;
pub mod moved;
pub mod without_quorum;

use std::collections::BTreeMap;

use self::certificates::renewals_for;
use self::config::{Move, choose_destinations, is_address_setting};
use self::moved::{MovedHost, moved_members};
use crate::address::Address;
use crate::model::{AtStoredAddress, Observation, ObservedMember};
use crate::plan::findings::Findings;
use crate::plan::inputs::Inputs;
use crate::plan::membership::classify::{CurrentMember, classify, has_intact_data, is_to_be_rebuilt};
use crate::plan::preflight::cluster::expired_members;
use crate::plan::preflight::etcd_auth::refuse_authentication;
use crate::plan::recovery::blocker::RecoveryBlocker;
use crate::plan::resume::mark_for;
use crate::plan::rolling::step::checked_roll;
use crate::plan::rolling::{may_be_rolled, wanted_members};
use crate::plan::tls::renew::signers_of;
use crate::plan::{Operation, Plan, Planned, Roll, clients};
use crate::problem::Problem;
use crate::spec::{ClusterSpec, OperationFilter, Purpose};

/// One member's move to a new address. Playbooks see the field names, and those of `roll`, so they are public.
#[derive(Clone, Debug)]
pub struct Renumbering {
    pub roll: Roll,
    /// The address in the peer URL that the cluster has stored.
    pub old_address: Address,
    /// Each address that the member gives up, with the address of its host that takes over.
    pub replacements: BTreeMap<Address, Address>,
    /// True if the member is healthy at its old address, and so goes back there if the move fails.
    pub can_be_undone: bool,
    /// True if the member is stopped for a recovery or a restore, so that only its files change.
    pub is_offline: bool,
}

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
        let hosts = moved.iter().filter(|one| one.has_lost_address).map(MovedHost::describe).collect();
        let refusal = Err(vec![RecoveryBlocker::AddressesChanged { hosts }.into()]);
        return (!classify(inputs).gains_by_starting(cluster)).then_some(refusal);
    }
    let expired = expired_members(inputs);
    if !expired.is_empty() {
        return Some(Err(expired));
    }
    refuse_authentication(inputs, &mut findings);
    let plan = choose_destinations(inputs, &mut findings, moved).map(|moves| {
        let operations = operations_for(inputs, &mut findings, &moves, are_all_healthy);
        let (signers, voters_after) = (signers_of(inputs, &operations), cluster.voters().count());
        let plan = Plan { operations, signers, voters_after, ..Plan::default() };
        Plan { mark: mark_for(inputs, &plan), ..plan }
    });
    // The clients are updated in the same plan, so that a paused Patroni is not resumed without an endpoint.
    let planned = findings.finish(plan).and_then(|plan| clients::schedule_clients(spec, observation, plan));
    Some(planned.map(|plan| Plan { predicted: Some(plan.predicted.clone().unwrap_or_default()), ..plan }))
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

/// Returns the operations in their order. The healthy members' certificates come first. Then come the members that
/// are down, and those that still work at their old addresses move only if `are_all_healthy`, the leader last.
fn operations_for(
    inputs: &Inputs<'_>,
    findings: &mut Findings,
    moves: &[Move<'_>],
    are_all_healthy: bool,
) -> Vec<Operation> {
    let mut operations = Vec::new();
    for member in wanted_members(inputs).iter().filter(|member| member.observed.is_healthy()) {
        let has_lost_address = moves.iter().any(|one| one.moved.host.name == member.host.name && !one.can_be_undone());
        if !has_lost_address && may_be_rolled(inputs, member, Purpose::Renew) {
            let roll = member.renewing(renewals_for(inputs, findings, member, moves));
            operations.extend(roll.map(|roll| checked_roll(inputs, findings, member, roll)));
        }
    }
    let mut due: Vec<&Move<'_>> = moves.iter().filter(|one| are_all_healthy || !one.can_be_undone()).collect();
    due.sort_by_key(|one| {
        (one.moved.observed.is_healthy(), one.can_be_undone(), one.moved.observed.status().map(|one| one.is_leader()))
    });
    for one in in_order_of_free_urls(inputs, findings, due) {
        let Some((member, mut renumbering)) = renumbering_of(inputs, findings, one, moves) else { continue };
        if renumbering.can_be_undone {
            renumbering.roll.renewals.clear();
        }
        if let Operation::Roll(roll) = checked_roll(inputs, findings, &member, renumbering.roll.clone()) {
            operations.push(Operation::Renumber(Renumbering { roll, ..renumbering }));
        }
    }
    operations
}

/// Puts a member that takes over another's peer URL after that one, since etcd stores no URL twice.
fn in_order_of_free_urls<'m, 'a>(
    inputs: &Inputs<'_>,
    findings: &mut Findings,
    mut waiting: Vec<&'m Move<'a>>,
) -> Vec<&'m Move<'a>> {
    let mut ordered: Vec<&Move<'_>> = Vec::new();
    let holder = |one: &Move<'_>, ordered: &[&Move<'_>]| {
        let url_of = |observed: &ObservedMember| {
            let moved = ordered.iter().find(|earlier| earlier.moved.observed.member.id == observed.member.id);
            moved.map(|moved| moved.peer_url()).or_else(|| observed.member.routable_peer_url())
        };
        let mut others = inputs.cluster.members.iter().filter(|other| other.member.id != one.moved.observed.member.id);
        others.find(|other| url_of(other) == Some(one.peer_url())).map(ObservedMember::label)
    };
    while let Some(at) = waiting.iter().position(|one| holder(one, &ordered).is_none()) {
        ordered.push(waiting.remove(at));
    }
    for one in waiting {
        let (host, other) = (one.moved.host.name, holder(one, &ordered).unwrap_or_default());
        let cause = format!("it can't move to {}, because that is the peer URL of {other}", one.peer_url());
        let remedy = "Correct the address in the inventory. If members have swapped addresses, move one of them to a \
                      free address first.";
        findings.refuse_update(host, cause, remedy);
    }
    ordered
}

/// Returns the move as an operation, and the member as its config now describes it. Someone may have edited the
/// addresses there without restarting etcd.
fn renumbering_of<'m>(
    inputs: &Inputs<'_>,
    findings: &mut Findings,
    one: &'m Move<'_>,
    moves: &[Move<'_>],
) -> Option<(CurrentMember<'m>, Renumbering)> {
    let (moved, url) = (&one.moved, one.peer_url());
    let Some(running) = moved.host.as_current_member(&moved.observed) else {
        let cause = "this member must move to a new address, but its version of etcd is unknown";
        findings.refuse_update(
            moved.host.name,
            cause,
            "Install etcd on this host again, or rebuild it with --replace.",
        );
        return None;
    };
    let edits = moved.configured().filtered(|key, _| is_address_setting(key));
    let is_edited =
        edits.iter().any(|(key, value)| key != "initial-cluster" && !running.settings.has_value(key, value))
            || running.instance.process.iter().any(|process| process.config_edit.is_some());
    let member = CurrentMember { settings: running.settings.clone().overlaid_with(&edits), ..running };
    let roll = Roll::with_settings(&member, Purpose::Renumber, &one.settings(moves));
    let has_changes = roll.settings.iter().any(|change| change.key != "initial-cluster");
    let roll = Roll {
        restarts: has_changes || is_edited || !moved.observed.is_healthy(),
        new_peer_url: (!moved.keeps_stored_url).then_some(url),
        renewals: renewals_for(inputs, findings, &member, moves),
        ..roll
    };
    // `initial-cluster` is not worth a restart, since etcd reads it only at its first start.
    let roll = if roll.restarts { roll } else { Roll { settings: Vec::new(), ..roll } };
    let (old_address, replacements) = (moved.stored.address.clone(), one.replacements());
    Some((
        member,
        Renumbering { roll, old_address, replacements, can_be_undone: one.can_be_undone(), is_offline: false },
    ))
}

impl Move<'_> {
    fn can_be_undone(&self) -> bool {
        self.moved.observed.is_healthy() && !self.moved.has_lost_address
    }
}

impl MovedHost<'_> {
    pub fn describe(&self) -> String {
        format!("{} was at {}", self.host.name, self.stored.address)
    }
}
