//! Plans changes to the members that stay. They are changed one at a time, and the leader last.

pub mod blocker;
pub mod change_runtime;
pub mod defrag;
pub mod downgrade;
pub mod resume;
pub mod step;
pub mod upgrade;
pub mod v2;
pub mod versions;

use std::borrow::Cow;

pub use self::defrag::{Defragmentation, Disarming, reclaimable};
pub use self::downgrade::Downgrade;
pub(super) use self::downgrade::allow_joins_during_downgrade;
pub use self::resume::ResumedRoll;
pub use self::step::{Roll, SettingChange};
use super::member_config::runtime::names_a_build;
use super::membership::classify::CurrentMember;
pub use super::tls::renew::{Renewal, Source};
use super::{Blocker, Operation, OperationKind, Plan};
use crate::etcd::{Alarm, Role};
use crate::model::{Observation, ObservedMember};
use crate::plan::findings::Findings;
use crate::plan::inputs::Inputs;
use crate::plan::preflight::etcd_auth::refuse_authentication;
use crate::plan::rolling::blocker::RollBlocker;
use crate::plan::rolling::defrag::plan_defrag;
use crate::plan::rolling::resume::unfinished_rolls;
use crate::plan::rolling::step::checked_roll;
use crate::plan::rolling::upgrade::plan_reconfiguration;
use crate::plan::tls::alt_names::rolls_for_alt_names;
use crate::plan::tls::enable::{closing_after_conversion, plan_move_to_tls};
use crate::plan::tls::renew::{plan_renewal, signers_of};
use crate::plan::tls::rotate_ca::plan_ca_rotation;
use crate::plan::{Planned, PreflightBlocker};
use crate::problem::Problem;
use crate::spec::{ClusterSpec, Goal, Maintenance, OperationFilter, Purpose};

/// Plans the end of an unfinished roll, which comes before anything else, or else a maintenance command. Returns `None`
/// if there is neither.
pub(super) fn plan_unfinished_roll_or_maintenance(spec: &ClusterSpec, observation: &Observation) -> Option<Planned> {
    let Ok(cluster) = &observation.cluster else {
        return spec.run_options.maintenance.map(|_| Err(Blocker::for_no_cluster(observation)));
    };
    let inputs = &Inputs { spec, observation, cluster };
    let mut findings = Findings::default();
    let plan = match (unfinished_rolls(inputs, &mut findings), spec.run_options.maintenance) {
        (Some(plan), _) => Some(plan),
        (None, None) if findings.blockers.is_empty() => return None,
        (None, None) => None,
        (None, Some(Maintenance::Restart)) => plan_restarts(inputs, &mut findings),
        (None, Some(Maintenance::Defrag { compacts })) => plan_defrag(inputs, &mut findings, compacts),
        (None, Some(Maintenance::Renew(within))) => plan_renewal(inputs, &mut findings, within),
        (None, Some(maintenance @ (Maintenance::RotateCa | Maintenance::DropOldCa))) => {
            plan_ca_rotation(inputs, &mut findings, maintenance == Maintenance::DropOldCa)
        }
    };
    // The plan is partial, so the marks of an unfinished repair stay on the hosts for a plain run to find.
    Some(findings.finish(plan.map(|plan| Plan { voters_after: cluster.voters().count(), is_partial: true, ..plan })))
}

/// Returns the spec that the joins are planned with. If the members have yet to get TLS, or all have yet to move to
/// another series, new members join as the members are now, and are rolled with them afterwards.
pub(super) fn spec_for_new_members<'w>(spec: &'w ClusterSpec, observation: &Observation) -> Cow<'w, ClusterSpec> {
    let (Ok(cluster), Goal::Converge) = (&observation.cluster, &spec.run_options.goal) else {
        return Cow::Borrowed(spec);
    };
    let members = wanted_members(&Inputs { spec, observation, cluster });
    let mut spec = Cow::Borrowed(spec);
    // An etcd that listens only on loopback gets TLS as it is converted.
    let is_on_network = |member: &&CurrentMember<'_>| {
        Role::BOTH.iter().flat_map(|role| member.settings.listeners(*role)).any(|url| !url.address.is_loopback())
    };
    if spec.tls == Some(true) && members.iter().filter(is_on_network).any(CurrentMember::lacks_tls) {
        spec.to_mut().tls = None;
    }
    let is_to_change = |member: &CurrentMember<'_>| !member.requested_version().is_same_series(member.version);
    if !members.is_empty() && members.iter().all(is_to_change) {
        for host in spec.to_mut().members.values_mut() {
            (host.version, host.archive) = (None, None);
            host.image.take_if(|image| names_a_build(image));
        }
    }
    spec
}

/// Puts the certificates that `etcd_cert_alt_names` asks for in front of the rest of a plan.
pub(super) fn prepend_alt_name_renewals(spec: &ClusterSpec, observation: &Observation, rest: Plan) -> Planned {
    let (Ok(cluster), Goal::Converge, false) = (&observation.cluster, &spec.run_options.goal, rest.starts_afresh())
    else {
        return Ok(rest);
    };
    let inputs = &Inputs { spec, observation, cluster };
    let mut findings = Findings::default();
    let operations = rolls_for_alt_names(inputs, &mut findings, |host| {
        rest.all_operations().any(|operation| operation.sets_up_member() && operation.subject() == host)
    });
    let signers = signers_of(inputs, &operations);
    let first = findings.finish(Some(Plan { operations, signers, ..Plan::default() }))?;
    Ok(first.before(rest))
}

/// Adds the rolls that the inventory asks for to a plan of membership changes.
pub(super) fn add_rolls(spec: &ClusterSpec, observation: &Observation, mut plan: Plan) -> Planned {
    let is_young = plan.has(OperationKind::Create) || !plan.awaited.is_empty() || plan.stops_short;
    let (Ok(cluster), Goal::Converge, false) = (&observation.cluster, &spec.run_options.goal, is_young) else {
        return Ok(plan);
    };
    let inputs = &Inputs { spec, observation, cluster };
    let mut findings = Findings::default();
    let rolls = requested_rolls(inputs, &mut findings, &plan);
    let closes =
        rolls.operations.iter().filter_map(Operation::roll).any(|roll| roll.purpose == Purpose::ClosePlaintext);
    let is_due = !rolls.is_empty() || !findings.blockers.is_empty();
    if is_due
        && spec.run_options.left_out.contains(if closes {
            &OperationFilter::ClosePlaintext
        } else {
            &OperationFilter::Roll
        })
    {
        let what = if closes { "closing the plaintext ports" } else { "what the inventory changes on the members" };
        plan.warnings.push(Problem::new(format!("left out by --only or --skip: {what}")));
        return Ok(plan);
    }
    if is_due && plan.is_empty() {
        require_all_healthy(inputs, &mut findings);
    }
    let Findings { blockers, warnings } = findings;
    if !blockers.is_empty() {
        if cluster.members.iter().all(|observed| observed.is_healthy() && !observed.member.is_pending())
            || plan.is_empty()
        {
            return Err(blockers);
        }
        plan.warnings
            .extend(blockers.iter().map(|blocker| blocker.explain().context("postponed until after the repair")));
        return Ok(plan);
    }
    plan.warnings.extend(warnings);
    if rolls.is_empty() {
        return Ok(plan);
    }
    if !plan.is_empty() {
        plan.predicted.get_or_insert_default().extend(rolls.all_operations().cloned());
        return Ok(plan);
    }
    Ok(Plan { operations: rolls.operations, predicted: rolls.predicted, signers: rolls.signers, ..plan })
}

/// Returns the voters that are wanted and can be reached, in the order in which they are rolled: by name, with the
/// leader last.
pub fn wanted_members<'a>(inputs: &Inputs<'a>) -> Vec<CurrentMember<'a>> {
    let as_current_member = |observed: &'a ObservedMember| {
        inputs
            .host_of(observed)
            .filter(|host| inputs.is_wanted(host.name) && !observed.member.is_pending())?
            .as_current_member(observed)
    };
    let mut members: Vec<CurrentMember<'a>> = inputs.cluster.members.iter().filter_map(as_current_member).collect();
    members.retain(|member| member.host.facts.holds_used_data() || member.observed.status().is_some());
    members.sort_by_key(|member| (member.observed.status().is_some_and(|one| one.is_leader()), member.host.name));
    members
}

/// Whether the member may be rolled for `purpose`: it is within `--limit`, and this run has not yet rolled it for
/// that.
pub fn may_be_rolled(inputs: &Inputs<'_>, member: &CurrentMember<'_>, purpose: Purpose) -> bool {
    let run_options = &inputs.spec.run_options;
    !run_options.outside_limit.contains(member.host.name)
        && !inputs.spec.run_state.rolled.contains(&(member.host.name.to_owned(), purpose))
}

/// Plans the rolls that the inventory asks for. A member that the `membership` plan sets up again is skipped,
/// because it gets what the inventory asks for in that plan.
fn requested_rolls(inputs: &Inputs<'_>, findings: &mut Findings, membership: &Plan) -> Plan {
    let mut members = wanted_members(inputs);
    let closing = closing_after_conversion(inputs, &members, membership);
    members.retain(|member| {
        !membership
            .all_operations()
            .any(|operation| operation.sets_up_member() && operation.subject() == member.host.name)
    });
    let (changes, mut encryption) =
        (plan_reconfiguration(inputs, findings, &members), plan_move_to_tls(inputs, findings, &members));
    encryption.operations.extend(closing);
    match (changes.is_empty(), encryption.is_empty()) {
        (true, _) => encryption,
        (false, true) => changes,
        (false, false) => {
            let predicted = changes.predicted.iter().flatten().chain(encryption.all_operations()).cloned().collect();
            Plan { operations: changes.operations, predicted: Some(predicted), ..encryption }
        }
    }
}

fn plan_restarts(inputs: &Inputs<'_>, findings: &mut Findings) -> Option<Plan> {
    require_all_healthy(inputs, findings);
    let mut members = wanted_members(inputs);
    members.retain(|member| may_be_rolled(inputs, member, Purpose::Restart));
    let operations = members
        .iter()
        .map(|member| checked_roll(inputs, findings, member, Roll::new(member, Purpose::Restart)))
        .collect();
    Some(Plan { operations, ..Plan::default() })
}

/// Requires every member to be healthy. A roll takes one member down at a time, so no other may be down.
pub fn require_all_healthy(inputs: &Inputs<'_>, findings: &mut Findings) {
    let first = "Run scaleup with no command first. That starts or rebuilds this member, or says what it needs.";
    for observed in &inputs.cluster.members {
        let unseen = observed.host.as_ref().and_then(|host| inputs.observation.hosts.get(host)?.why_unknown());
        let is_excluded = observed.host.iter().any(|host| inputs.spec.run_options.outside_limit.contains(host));
        let cause = match (&observed.host, observed.unhealthy_reason()) {
            _ if let Some(problem) = unseen.filter(|_| !is_excluded) => {
                findings.refuse(PreflightBlocker::HostUnknown(problem.clone()));
                continue;
            }
            _ if observed.member.is_pending() => "this member has not finished joining".to_owned(),
            (_, Some(unhealthy_reason)) => format!("this member is unhealthy: {unhealthy_reason}"),
            (Some(host), _) if inputs.is_wanted(host) || is_excluded => continue,
            // A plain run may have been told to keep this leaving member for now.
            (Some(_), _) if inputs.spec.run_options.maintenance.is_none() => continue,
            _ => "this member is not among the wanted hosts".to_owned(),
        };
        findings.refuse_update(&observed.label(), cause, first);
    }
    if inputs.cluster.has_alarm(Alarm::Corrupt) {
        findings.refuse(RollBlocker::CannotUpdateMember(Problem::new("the CORRUPT alarm is active").remedy(first)));
    }
    refuse_authentication(inputs, findings);
}
