//! `defrag`: gives back the space that compaction has freed, and ends a NOSPACE alarm.

use crate::etcd::Alarm;
use crate::model::{HostFacts, Observed};
use crate::plan::findings::Findings;
use crate::plan::inputs::Inputs;
use crate::plan::membership::classify::CurrentMember;
use crate::plan::preflight::disk_space::require_space;
use crate::plan::rolling::step::{require_room_for_snapshots, restart_pauses_writes};
use crate::plan::rolling::{require_all_healthy, wanted_members};
use crate::plan::{HostOnly, MemberConfig, Operation, Plan, PreflightBlocker};
use crate::problem::Problem;
use crate::wording::bytes;

/// A member is out of service while it is defragmented. That is worth it only to gain at least this much, and at least
/// a tenth of its file.
const LEAST_GAIN_BYTES: u64 = 4 << 20;

/// The defragmentation of one member. Playbooks see the field names, so they are public.
#[derive(Clone, Debug)]
pub struct Defragmentation {
    pub config: MemberConfig,
    pub db_bytes: u64,
    /// The expected gain. It is `None` if etcd doesn't report it, or if a compaction comes first.
    pub reclaimable_bytes: Option<u64>,
    pub pauses_writes: bool,
}

#[derive(Clone, Debug)]
pub struct Disarming {
    pub config: MemberConfig,
    pub alarm: Alarm,
}

/// How much a member's file would shrink by, and whether that is worth it.
pub fn reclaimable(facts: &HostFacts) -> Option<(u64, bool)> {
    let size = facts.answer()?.status.db_bytes;
    let gain = size.saturating_sub(facts.db_used_bytes()?);
    Some((gain, gain >= LEAST_GAIN_BYTES.max(size / 10)))
}

pub fn plan_defrag(inputs: &Inputs<'_>, findings: &mut Findings, compacts: bool) -> Option<Plan> {
    require_all_healthy(inputs, findings);
    match &inputs.cluster.alarms {
        None => findings.warn(
            Problem::new(
                "a dry run can't see a NOSPACE alarm before etcd 3.4, so the plan may be missing the steps that \
                 clear it",
            )
            .remedy("A real run checks for alarms, and so does `scaleup status`."),
        ),
        Some(Observed::Unknown(problem)) if findings.blockers.is_empty() => {
            findings.refuse(PreflightBlocker::HostUnknown(
                problem.clone().context("can't list the alarms").remedy("Run this again."),
            ));
        }
        Some(_) => {}
    }
    let (is_full, mut members) = (inputs.cluster.has_alarm(Alarm::NoSpace), wanted_members(inputs));
    let compacts = compacts || is_full;
    members.retain(|member| !inputs.spec.run_options.outside_limit.contains(member.host.name));
    let mut operations: Vec<Operation> =
        members.iter().filter_map(|member| plan_member_defrag(inputs, findings, member, compacts)).collect();
    if restart_pauses_writes(inputs) && !operations.is_empty() {
        require_room_for_snapshots(inputs, findings, operations.len());
    }
    if let Some(config) = operations.first().filter(|_| compacts).map(|operation| operation.config().clone()) {
        operations.insert(0, Operation::Compact(HostOnly { config: config.clone() }));
        operations.extend(is_full.then_some(Operation::Disarm(Disarming { config, alarm: Alarm::NoSpace })));
    }
    Some(Plan { operations, ..Plan::default() })
}

fn plan_member_defrag(
    inputs: &Inputs<'_>,
    findings: &mut Findings,
    member: &CurrentMember<'_>,
    compacts: bool,
) -> Option<Operation> {
    let (facts, db_bytes) = (member.host.facts, member.observed.status()?.db_bytes);
    let gain = reclaimable(facts).filter(|_| !compacts);
    if let Some((gain, false)) = gain {
        findings.warn(
            Problem::new(format!("skipped: defragmenting would free only {} of {}", bytes(gain), bytes(db_bytes)))
                .at(member.host.name),
        );
        return None;
    }
    // Defragmenting writes a second copy of the database beside the first.
    require_space(findings, member.host, &member.instance.host_data_dir(), facts.db_used_bytes().unwrap_or(db_bytes));
    Some(Operation::Defrag(Defragmentation {
        config: MemberConfig::as_found(member.host),
        db_bytes,
        reclaimable_bytes: gain.map(|(gain, _)| gain),
        pauses_writes: restart_pauses_writes(inputs),
    }))
}
