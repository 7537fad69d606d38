//! Ends a roll that a run has left half done on a host. The change is kept if the member is healthy with it, and is
//! otherwise undone.

use super::Roll;
use crate::model::{ObservedMember, Rolling};
use crate::plan::findings::Findings;
use crate::plan::inputs::Inputs;
use crate::plan::membership::classify::{ReachableHost, classify, is_to_be_rebuilt};
use crate::plan::rolling::step::{checked_roll, restart_pauses_writes};
use crate::plan::rolling::upgrade::plan_member_reconfiguration;
use crate::plan::{MemberConfig, Operation, Plan};
use crate::spec::{Goal, OperationFilter, Purpose};

/// The end of an interrupted roll. Playbooks see the field names, so they are public.
#[derive(Clone, Debug)]
pub struct ResumedRoll {
    pub config: MemberConfig,
    pub mark: Rolling,
    pub puts_back: bool,
    pub restarts: bool,
    pub pauses_writes: bool,
    /// True if the member restarts and every other voter answers, so that it will have quorum and can become healthy.
    pub awaits_health: bool,
}

/// Plans the end of each unfinished roll. Returns `None` if there is none. A host is skipped if it is leaving, is
/// to be rebuilt, or is outside `--limit`.
pub fn unfinished_rolls(inputs: &Inputs<'_>, findings: &mut Findings) -> Option<Plan> {
    let run_options = &inputs.spec.run_options;
    if !matches!(run_options.goal, Goal::Converge) || run_options.left_out.contains(&OperationFilter::Roll) {
        return None;
    }
    let mut operations = Vec::new();
    for observed in &inputs.cluster.members {
        let is_meant = |host: &ReachableHost<'_>| {
            inputs.is_wanted(host.name)
                && !run_options.outside_limit.contains(host.name)
                && !is_to_be_rebuilt(inputs, *host)
                && host.facts.holds_used_data()
        };
        let Some(host) = inputs.host_of(observed).filter(is_meant) else { continue };
        match host.facts.rolling.as_ref().filter(|mark| mark.member_id == observed.member.id) {
            // The other members are started first, because this one can't become healthy without them.
            Some(mark) if mark.is_forward_only && !observed.is_healthy() && has_other_stopped(inputs, observed) => {}
            Some(mark) if mark.is_forward_only && !observed.is_healthy() => {
                operations.extend(plan_forward(inputs, findings, host, observed))
            }
            Some(mark) => operations.extend(resumed_roll(inputs, host, observed, mark)),
            None => {}
        }
    }
    (!operations.is_empty()).then(|| Plan { operations, predicted: Some(Vec::new()), ..Plan::default() })
}

fn has_other_stopped(inputs: &Inputs<'_>, observed: &ObservedMember) -> bool {
    !inputs.cluster.has_quorum()
        && classify(inputs).stopped().any(|other| other.observed.member.id != observed.member.id)
}

/// Returns the operation that keeps or undoes the roll. Returns `None` if that would restart a healthy member while
/// another voter is unhealthy, since the cluster must be repaired first.
fn resumed_roll(
    inputs: &Inputs<'_>,
    host: ReachableHost<'_>,
    observed: &ObservedMember,
    mark: &Rolling,
) -> Option<Operation> {
    let Rolling { before, after, .. } = mark;
    let is_untouched = mark.has_same_process(&host.facts.basic_facts);
    // After a power cut the old program may run with the new settings, which mean something else to it.
    let has_arrived = observed.is_healthy()
        && host.facts.instance().and_then(|found| found.runtime()) == Some(after.runtime)
        && (before.etcd_version == after.etcd_version || host.facts.version() != Some(before.etcd_version));
    let puts_back = !mark.is_forward_only && (is_untouched || !has_arrived);
    let others = || inputs.cluster.voters().filter(|other| other.member.id != observed.member.id);
    let (restarts, config) = (puts_back && !is_untouched, MemberConfig::as_found(host));
    let takes_one_out = restarts && observed.is_healthy();
    (!takes_one_out || others().all(ObservedMember::is_healthy)).then(|| {
        Operation::Settle(ResumedRoll {
            config: MemberConfig { unit: before.unit.clone(), ..config },
            mark: mark.clone(),
            puts_back,
            restarts,
            pauses_writes: takes_one_out && restart_pauses_writes(inputs),
            awaits_health: restarts && others().all(|other| other.status().is_some()),
        })
    })
}

/// Plans a roll that can't be undone to its end: the member gets what the inventory asks for now, and is started
/// again.
fn plan_forward<'a>(
    inputs: &Inputs<'a>,
    findings: &mut Findings,
    host: ReachableHost<'a>,
    observed: &'a ObservedMember,
) -> Vec<Operation> {
    let Some(member) = host.as_current_member(observed) else { return Vec::new() };
    let roll = plan_member_reconfiguration(inputs, findings, &member, &[])
        .unwrap_or_else(|| Roll::new(&member, Purpose::Reconfigure));
    let roll = Roll { is_forward_only: true, ..roll };
    let stage = roll.changes_software.then(|| Operation::Stage(roll.clone()));
    stage.into_iter().chain([checked_roll(inputs, findings, &member, roll)]).collect()
}
