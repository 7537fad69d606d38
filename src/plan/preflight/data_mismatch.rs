//! Finds members that serve reads, but hold different data or take no writes.

use crate::etcd::Alarm;
use crate::model::{Cluster, Observation, Observed, ObservedMember};
use crate::plan::findings::Findings;
use crate::plan::inputs::Inputs;
use crate::plan::membership::classify::MembershipDiff;
use crate::plan::quorum::VoterCount;
use crate::plan::recovery::from_database::restore_from;
use crate::plan::{Operation, Plan, PreflightBlocker};
use crate::problem::Problem;
use crate::wording::{enumerated, joined};

fn names<'s>(members: impl Iterator<Item = &'s ObservedMember>) -> Vec<String> {
    let mut names: Vec<String> = members.map(ObservedMember::name).collect();
    names.sort();
    names
}

/// Returns `None` if the members have the same data, or were not compared.
pub fn different_data(cluster: &Cluster) -> Option<Problem> {
    let compared = || cluster.members.iter().filter_map(|observed| Some((observed, observed.kv_hash?)));
    let (richest, most) =
        compared().max_by_key(|(observed, one)| (one.revision, std::cmp::Reverse(observed.name())))?;
    let least = compared().map(|(_, one)| one.revision).min().filter(|_| cluster.has_different_data())?;
    let outvoted = names(cluster.members.iter().filter(|observed| cluster.is_outvoted(observed)));
    let others = names(compared().filter(|(_, one)| *one != most).map(|(observed, _)| observed));
    let alike = names(compared().filter(|(_, one)| *one == most).map(|(observed, _)| observed));
    let (name, replace) = (richest.name(), |hosts: &[String]| format!("`scaleup --replace {}`", joined(hosts, ",")));
    let remedy = if most.revision > least && cluster.is_odd_one_out(richest) {
        format!(
            "{name} has revisions that the other members don't have. To keep its data, {}. That gives up any data that \
             only the others have. To give up its data instead, run {}.",
            restore_from(&name),
            replace(&alike)
        )
    } else if !outvoted.is_empty() {
        format!("Rebuild the members that differ from the majority: {}.", replace(&outvoted))
    } else {
        format!(
            "No majority agrees, so decide which member's data is right. To keep the data of {name}, run {}. To give \
             it up, run {}.",
            replace(&others),
            replace(&alike)
        )
    };
    let mut lines: Vec<String> = compared()
        .map(|(observed, one)| format!("{}: {} at revision {}", observed.name(), one.hash, one.revision))
        .collect();
    lines.sort();
    lines.extend(cluster.comparison.iter().filter_map(Observed::known).flat_map(|one| one.evidence.clone()));
    Some(Problem::new(format!("the members' data differs at revision {least}")).evidence(lines).remedy(remedy))
}

/// Returns `None` if the members were compared, or if no comparison was due.
pub fn failed_comparison(observation: &Observation, cluster: &Cluster) -> Option<Problem> {
    let problem = cluster.comparison.as_ref()?.why_unknown()?.clone();
    if cluster.members.iter().all(|observed| observation.is_admitted(observed)) {
        return Some(problem);
    }
    let problem = Problem::new("the members' data can't be compared without a login to etcd");
    Some(problem.remedy("Give etcd_root_password, or etcd_root_cert_file with etcd_root_key_file."))
}

pub fn no_writes(cluster: &Cluster) -> Option<Problem> {
    let stuck = || cluster.members.iter().filter(|observed| cluster.unwritable.contains(&observed.member.id));
    let richest = stuck().max_by_key(|observed| observed.status().map(|status| status.revision))?;
    let mending = if VoterCount::of(cluster).healthy > 2 * stuck().count() {
        format!("run `scaleup --replace {}`", joined(names(stuck()), ","))
    } else {
        restore_from(&richest.name())
    };
    let remedy = if cluster.has_different_data() {
        "Fix the difference in the members' data first.".to_owned()
    } else {
        format!("Check whether the member's disk is stalled. If it isn't, the end of its raft log is lost: {mending}.")
    };
    Some(
        Problem::new(format!("a write would time out on {}, though reads work", enumerated(names(stuck()))))
            .remedy(remedy),
    )
}

/// Refuses the plan if a member that stays has disputed data, or takes no writes. Only `--replace` settles a tie,
/// because a group in the inventory says where a host should be, and not whose data is right.
pub fn check_data_of_members(
    inputs: &Inputs<'_>,
    findings: &mut Findings,
    diff: &MembershipDiff<'_>,
    is_converging: bool,
) {
    let cluster = inputs.cluster;
    let is_given_up = |observed: &ObservedMember| inputs.spec.run_options.replace.contains(&observed.name());
    let odd: Vec<&ObservedMember> =
        cluster.members.iter().filter(|observed| cluster.is_odd_one_out(observed) && !is_given_up(observed)).collect();
    let is_disputed = diff.staying().any(|member| {
        cluster.is_odd_one_out(member.observed) && odd.iter().any(|other| other.kv_hash != member.observed.kv_hash)
    });
    let is_uncompared = cluster.members.len() == 1 && diff.new_members.is_empty() && is_converging;
    let is_outvoted = diff.staying().any(|member| cluster.is_outvoted(member.observed));
    if cluster.has_alarm(Alarm::Corrupt) && (is_disputed || is_outvoted || is_uncompared) {
        findings.refuse(PreflightBlocker::Corrupt { is_outvoted, suspects: names(odd.into_iter()) });
    } else if let Some(problem) = different_data(cluster).filter(|_| is_disputed || is_outvoted) {
        findings.refuse(PreflightBlocker::UnsafeData(problem));
    } else if diff.staying().any(|member| cluster.unwritable.contains(&member.observed.member.id)) {
        no_writes(cluster).into_iter().for_each(|problem| findings.refuse(PreflightBlocker::UnsafeData(problem)));
    }
}

/// If the members could not be compared, refuses a join, the removal of a healthy voter, and an empty plan while a
/// comparison is owed. Other repairs go ahead, with a warning.
pub fn require_comparison(inputs: &Inputs<'_>, findings: &mut Findings, plan: &Plan) {
    let is_owed = inputs
        .cluster
        .members
        .iter()
        .any(|observed| inputs.host_of(observed).is_some_and(|host| host.facts.owes_comparison));
    let Some(problem) = failed_comparison(inputs.observation, inputs.cluster) else { return };
    let relies_on_it = |operation: &Operation| match operation {
        Operation::Remove(removal) => removal.unhealthy_reason.is_none() && !removal.is_learner,
        operation => matches!(operation, Operation::Join(_)),
    };
    // Where etcd's authentication is the cause, the blocker for that says more.
    if plan.operations.iter().any(relies_on_it) && findings.blockers.is_empty() {
        findings.refuse(PreflightBlocker::UnsafeData(problem));
    } else if is_owed && plan.is_empty() {
        findings.refuse(PreflightBlocker::UnsafeData(
            problem.context("a member has joined or started, and its data has not been checked yet"),
        ));
    } else {
        findings.warn(problem);
    }
}
