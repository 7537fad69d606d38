//! Moves hosts to their new addresses in the course of a recovery or a restore. Their files are changed while they are
//! stopped, and the rest is planned as if that had already been done.

use super::config::choose_destinations;
use super::moved::{moved_hosts, moved_members};
use super::operations::{Renumbering, renumbering_of};
use crate::etcd::{ClusterId, Url};
use crate::model::{Observation, Observed, ObservedMember};
use crate::plan::findings::Findings;
use crate::plan::inputs::Inputs;
use crate::plan::membership::classify::ReachableHost;
use crate::plan::preflight::restartable::USE_A_UNIT;
use crate::plan::recovery::plan_stops;
use crate::plan::rolling::step::require_editable_settings;
use crate::plan::tls::renew::signers_of;
use crate::plan::{MemberConfig, Operation, OperationKind, Plan, PreflightBlocker, Roll, restore_from};
use crate::problem::Problem;

/// The peer URL and the cluster ID that a recovery gives to a survivor that has moved.
#[derive(Clone, Debug)]
pub struct NewIdentity {
    pub peer_url: Url,
    /// The old addresses may belong to an original that still runs, or that comes back. With another cluster ID, the
    /// two can't talk to each other.
    pub cluster: ClusterId,
    /// The other hosts that hold data with the old cluster ID, which is given up once the survivor has the new one.
    pub former_peers: Vec<String>,
}

/// Returns what the survivor needs if its stored address is gone. `config` already has the new one.
pub fn new_identity(
    inputs: &Inputs<'_>,
    findings: &mut Findings,
    survivor: &ObservedMember,
    config: &MemberConfig,
    old_members: &[ReachableHost<'_>],
) -> Option<NewIdentity> {
    let (old, peer_url) = (inputs.cluster.id, config.peer.url.clone());
    let is_moved = moved_members(inputs).iter().any(|one| one.host.name == config.host);
    if !is_moved || survivor.member.is_at(&peer_url) {
        return None;
    }
    // An interrupted run may have put its new ID into some of the log's files already.
    let marks = inputs.observation.host(&config.host).and_then(|facts| facts.unfinished.as_ref()?.renumbered.as_ref());
    let begun = marks.filter(|one| one.old_cluster_id == old).map(|one| one.new_cluster_id);
    let Some(cluster) = begun.or_else(|| old.replacement(&format!("{old} {peer_url}"))) else {
        let problem = Problem::new(format!("the cluster's ID {old} is too short to be replaced in its log"));
        let remedy = format!("Instead, {}.", restore_from(&config.host));
        return findings.block(PreflightBlocker::UnsafeData(problem.remedy(remedy)));
    };
    let has_old_id = |host: &&ReachableHost<'_>| host.facts.local_view().is_none_or(|own| own.cluster == old);
    let others = old_members.iter().filter(|host| host.name != config.host && inputs.is_wanted(host.name));
    let former_peers = others.filter(has_old_id).map(|host| host.name.to_owned()).collect();
    Some(NewIdentity { peer_url, cluster, former_peers })
}

/// Plans a recovery or a restore with `plan`, and adds the moves to it.
pub fn with_moves(
    inputs: &Inputs<'_>,
    findings: &mut Findings,
    plan: impl FnOnce(&Inputs<'_>, &mut Findings) -> Option<Plan>,
) -> Option<Plan> {
    let moved = moved_hosts(inputs);
    // Members that still have their old addresses can move one at a time, once the cluster is back.
    if !moved.iter().any(|one| one.has_lost_address) {
        return plan(inputs, findings);
    }
    let moves = choose_destinations(inputs, findings, moved)?;
    let mut renumberings = Vec::new();
    for one in &moves {
        // A host whose etcd is gone is set up afresh, so its old files don't matter.
        if one.moved.host.facts.version().is_none() {
            continue;
        }
        let (member, renumbering) = renumbering_of(inputs, findings, one, &moves)?;
        if member.instance.unit.iter().all(|unit| unit.config_file.is_none()) && !renumbering.roll.settings.is_empty() {
            let cause = "it has a new address, but is not run by a unit or manifest whose settings scaleup can edit";
            findings.refuse_update(member.host.name, cause, USE_A_UNIT);
        }
        require_editable_settings(findings, &member, &renumbering.roll);
        let roll = Roll { restarts: false, new_peer_url: None, ..renumbering.roll };
        renumberings.push(Renumbering { roll, can_be_undone: false, is_offline: true, ..renumbering });
    }
    let observation = &as_if_moved(inputs.observation, &renumberings);
    let mut plan = plan(&Inputs { observation, ..*inputs }, findings)?;
    insert_moves(inputs, findings, &mut plan, renumberings);
    if inputs.observation.has_copies() {
        let cause = "these hosts are copies of a cluster that still runs, and they become a cluster of their own";
        findings.warn(Problem::new(cause).remedy(
            "The original and its clients are left alone. To point a listed client at the copy, add --move-clients.",
        ));
    }
    Some(plan)
}

/// Returns what would be observed once the hosts' configs have been edited.
fn as_if_moved(observation: &Observation, renumberings: &[Renumbering]) -> Observation {
    let mut observation = observation.clone();
    for Renumbering { roll, .. } in renumberings {
        let Some(Observed::Known(facts)) = observation.hosts.get_mut(&roll.config.host) else { continue };
        let Some(instance) = &mut facts.basic_facts.instance else { continue };
        let Some(unit) = &mut instance.unit else { continue };
        unit.settings = unit.settings.clone().overlaid_with(&roll.changed_settings());
        let addresses = unit.settings.filtered(|key, _| super::config::is_address_setting(key));
        instance.process.iter_mut().for_each(|one| one.settings = one.settings.clone().overlaid_with(&addresses));
    }
    observation
}

/// Puts the moves after the stops. Every moved host is stopped, even one with no data: with a config that works again,
/// its etcd could start an empty cluster.
fn insert_moves(inputs: &Inputs<'_>, findings: &mut Findings, plan: &mut Plan, mut renumberings: Vec<Renumbering>) {
    let has = |plan: &Plan, kind: OperationKind, host: &str| {
        plan.operations.iter().any(|operation| operation.kind() == kind && operation.subject() == host)
    };
    renumberings.retain(|one| !has(plan, OperationKind::Prepare, &one.roll.config.host));
    let hosts = renumberings.iter().map(|one| &one.roll.config.host);
    let unstopped = hosts.filter(|host| !has(plan, OperationKind::Stop, host));
    let stops = plan_stops(findings, unstopped.filter_map(|host| inputs.reachable_host(host)));
    // Both operations write the config from the text that was observed, so the later one must make both edits.
    for operation in &mut plan.operations {
        let Operation::Reinstall(roll) = operation else { continue };
        let own = renumberings.iter().filter(|one| one.roll.config.host == roll.config.host);
        roll.settings.extend(own.flat_map(|one| one.roll.settings.clone()));
    }
    let moves: Vec<Operation> = renumberings.into_iter().map(Operation::Renumber).collect();
    for signer in signers_of(inputs, &moves) {
        if plan.signers.iter().all(|other| other.certificate != signer.certificate) {
            plan.signers.push(signer);
        }
    }
    let starts_over = |operation: &Operation| {
        matches!(operation, Operation::Recover(_) | Operation::Reinstall(_) | Operation::Restore(_))
    };
    let at = plan.operations.iter().position(starts_over).unwrap_or(plan.operations.len());
    plan.operations.splice(at..at, stops.into_iter().chain(moves));
}
