//! etcd's downgrade procedure: the cluster lowers its version first, and only then can an older etcd start.

use super::Roll;
use crate::etcd::Version;
use crate::model::{Observation, ObservedMember};
use crate::plan::findings::Findings;
use crate::plan::inputs::Inputs;
use crate::plan::membership::classify::CurrentMember;
use crate::plan::rolling::blocker::RollBlocker;
use crate::plan::{MemberConfig, Operation, Plan, Planned};
use crate::problem::Problem;

/// Enables or ends a downgrade. Playbooks see the field names, so they are public.
#[derive(Clone, Debug)]
pub struct Downgrade {
    /// The config of any one member.
    pub config: MemberConfig,
    /// The older series, as a version whose patch number is zero.
    pub target: Version,
    /// True to enable the downgrade, and false to end it.
    pub enables: bool,
}

fn operation(config: &MemberConfig, target: Version, enables: bool) -> Operation {
    Operation::Downgrade(Downgrade { config: config.clone(), target: target.without_patch(), enables })
}

/// Cancels an enabled downgrade before the plan's joins, because no member can join during one. If the downgrade is
/// still wanted afterwards, it is enabled again.
pub fn allow_joins_during_downgrade(mut plan: Plan, observation: &Observation) -> Planned {
    let Ok(cluster) = &observation.cluster else { return Ok(plan) };
    let joiner =
        plan.operations.iter().find(|operation| matches!(operation, Operation::Join(_))).map(Operation::config);
    let Some((joiner, newest)) = joiner.zip(cluster.versions().max()) else { return Ok(plan) };

    // The cluster's version rises as soon as its last older member has gone.
    let is_removed = |observed: &ObservedMember| {
        plan.operations
            .iter()
            .any(|operation| matches!(operation, Operation::Remove(one) if one.member_id == observed.member.id))
    };
    let is_older = |observed: &&ObservedMember| {
        observed.status().is_some_and(|status| status.version.is_same_series(joiner.version))
    };
    let mut older = cluster.members.iter().filter(is_older).peekable();
    if joiner.version < newest.without_patch() && older.peek().is_some() && older.all(is_removed) {
        let cause = format!("no member on etcd {} would be left for this host to join", joiner.version.series());
        let remedy =
            "First bring every member to one etcd_version, without --replace and with no host added or removed.";
        return Err(vec![RollBlocker::CannotUpdateMember(Problem::new(cause).at(&joiner.host).remedy(remedy)).into()]);
    }
    if let Some(cancel) = cluster.downgrade_target().map(|target| operation(joiner, target, false)) {
        plan.operations.insert(0, cancel);
    }
    Ok(plan)
}

/// Whether a downgrade must be enabled before this roll. That isn't needed while any member runs the older series,
/// because the cluster's version can't then be above it.
pub fn needs_downgrade(inputs: &Inputs<'_>, roll: &Roll) -> bool {
    inputs.cluster.versions().all(|version| version.without_patch() > roll.config.version)
        && roll.before.etcd_version.without_patch() > roll.config.version
}

/// Returns the preparations in `operations` followed by `rolls`, and adds the start and the end of a downgrade
/// where they are needed.
pub fn with_downgrade(
    inputs: &Inputs<'_>,
    findings: &mut Findings,
    members: &[CurrentMember<'_>],
    mut operations: Vec<Operation>,
    rolls: Vec<Operation>,
) -> Vec<Operation> {
    let first = rolls.iter().filter_map(Operation::roll).find(|roll| needs_downgrade(inputs, roll));
    let enabled = first.map(|roll| roll.config.version);
    let anchor = members.first().map(|member| MemberConfig::as_found(member.host));
    let Some((anchor, target)) = anchor.zip(enabled.or(inputs.cluster.downgrade_target())) else {
        return [operations, rolls].concat();
    };
    if enabled.is_some() {
        for member in members.iter().filter(|member| !member.requested_version().is_same_series(target)) {
            let cause = format!(
                "this member is set to run {}, but a downgrade must include the whole cluster",
                member.requested_version()
            );
            findings.refuse_update(member.host.name, cause, "Give every member the same etcd_version.");
        }
        operations.push(operation(&anchor, target, true));
    }

    let will_be_back = |member: &CurrentMember<'_>| {
        let roll = rolls.iter().find(|roll| roll.subject() == member.host.name);
        roll.map_or(member.version, |roll| roll.config().version).is_same_series(target)
    };
    let is_to_stay_ahead = |member: &CurrentMember<'_>| {
        member.host.spec.stated_version().is_some() && member.requested_version().without_patch() > target
    };
    let end = || vec![operation(&anchor, target, false)];
    if members.iter().all(will_be_back) {
        [operations, rolls, end()].concat()
    } else if members.iter().all(is_to_stay_ahead) {
        [end(), operations, rolls].concat()
    } else {
        [operations, rolls].concat()
    }
}
