//! Turns the moves into operations, and puts those in a safe order.

use std::collections::BTreeMap;

use super::certificates::renewals_for;
use super::config::{Move, is_address_setting};
use crate::address::Address;
use crate::model::ObservedMember;
use crate::plan::findings::Findings;
use crate::plan::inputs::Inputs;
use crate::plan::membership::classify::CurrentMember;
use crate::plan::rolling::step::checked_roll;
use crate::plan::rolling::{may_be_rolled, wanted_members};
use crate::plan::{Operation, Roll};
use crate::problem::Problem;
use crate::spec::Purpose;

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

/// Refuses an address in the inventory that a healthy member can't resolve, or has no route to.
pub fn require_routes(inputs: &Inputs<'_>, findings: &mut Findings, moves: &[Move<'_>]) {
    let healthy = wanted_members(inputs).into_iter().filter(|member| member.observed.is_healthy());
    for member in healthy {
        let Some(routes) = member.host.facts.disk_facts.as_ref().map(|disk_facts| &disk_facts.sources) else {
            continue;
        };
        for one in moves.iter().filter(|one| one.moved.host.name != member.host.name) {
            let address = &one.to.advertised;
            if one.moved.host.spec.stated_address().as_ref() == Some(address) && !routes.contains_key(address) {
                let why = if address.ip().is_some() {
                    "has no route to it"
                } else {
                    "can't resolve it, or has no route to it"
                };
                let cause = format!("it can't move to {address}, because {} {why}", member.host.name);
                findings.refuse_update(one.moved.host.name, cause, "Correct that, or the address in the inventory.");
            }
        }
    }
}

/// A host that keeps its old address may go on connecting from it. If that address is removed, such connections hang for
/// minutes, so the hosts must not all lose theirs at once.
pub fn warn_of_old_addresses(inputs: &Inputs<'_>, findings: &mut Findings, moves: &[Move<'_>]) {
    let keeps_old_address =
        |one: &Move<'_>| !one.moved.keeps_stored_url && one.moved.host.facts.owns(&one.moved.stored.address);
    if inputs.cluster.members.len() > 1 && moves.iter().any(keeps_old_address) {
        findings.warn(Problem::new("after the move, etcd may still connect from the hosts' old addresses").remedy(
            "Remove those from one host at a time, with `scaleup guard HOST -- COMMAND`. Have COMMAND restart etcd too.",
        ));
    }
}

/// Returns the operations in their order. The healthy members' certificates come first. Then come the members that
/// are down, and those that still work at their old addresses move only if `are_all_healthy`, the leader last.
pub fn operations_for(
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
pub fn renumbering_of<'m>(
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
