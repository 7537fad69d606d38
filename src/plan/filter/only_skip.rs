//! `--only` and `--skip`: leaves jobs out of a plan, and refuses if one that is left in needs them.

use crate::model::Observation;
use crate::plan::quorum::VoterCount;
use crate::plan::{Blocker, Operation, OperationKind, Plan};
use crate::problem::Problem;
use crate::spec::{ClusterSpec, OperationFilter};
use crate::wording::joined;

impl Operation {
    /// Nothing for the steps of `recover`, which can't be chosen among.
    fn filter(&self) -> Option<OperationFilter> {
        use OperationKind::*;
        match self.kind() {
            Create | PlacePods => Some(OperationFilter::Create),
            Start => Some(OperationFilter::Start),
            Convert => Some(OperationFilter::Convert),
            Join => Some(OperationFilter::Join),
            Remove | Retire | CopyCa | DeleteCa => Some(OperationFilter::Remove),
            Trust => Some(OperationFilter::Trust),
            Disarm => Some(OperationFilter::Disarm),
            _ => None,
        }
    }

    /// A plan's order is what makes it safe, so a job needs all before it but those that touch no member.
    fn needs_earlier(&self, earlier: &Self) -> bool {
        match earlier {
            Self::Retire(_) => earlier.subject() == self.subject(),
            Self::PlacePods(_) | Self::CopyCa(_) | Self::DeleteCa(_) => false,
            _ => self.subject() == earlier.subject() || !matches!(self, Self::Retire(_) | Self::CopyCa(_)),
        }
    }

    /// A healthy member is given up only for its own successor.
    fn needs_later(&self, later: &Self) -> bool {
        let is_sound = matches!(self, Self::Remove(removal) if removal.unhealthy_reason.is_none());
        is_sound && matches!(later, Self::Join(_)) && later.subject() == self.subject()
    }

    /// What it adds to the number of voters.
    fn gain(&self) -> isize {
        match self {
            Self::Create(initial_member) => isize::from(!initial_member.join.is_registered),
            Self::Join(join) => isize::from(join.as_learner || !join.is_registered),
            Self::Remove(removal) => -isize::from(!removal.is_learner),
            _ => 0,
        }
    }

    fn label(&self) -> String {
        format!("{} {}", self.kind(), self.subject())
    }
}

pub fn apply(spec: &ClusterSpec, observation: &Observation, mut plan: Plan) -> Result<Plan, Vec<Blocker>> {
    let left_out = &spec.run_options.left_out;
    let is_left_out = |operation: &Operation| operation.filter().is_some_and(|kind| left_out.contains(&kind));
    if left_out.contains(&OperationFilter::Join) {
        plan.awaited.clear();
    }
    let all: Vec<&Operation> = plan.all_operations().collect();
    let skipped: Vec<&Operation> = all.iter().copied().filter(|operation| is_left_out(operation)).collect();
    if skipped.is_empty() {
        return Ok(plan);
    }

    let mut blockers = Vec::new();
    for (at, needed) in all.iter().enumerate().filter(|(_, operation)| is_left_out(operation)) {
        let before = all[..at].iter().filter(|operation| operation.needs_later(needed));
        let mut needy = all[at..].iter().filter(|operation| operation.needs_earlier(needed)).chain(before);
        if let Some((operation, kind)) = needy.find(|operation| !is_left_out(operation)).zip(needed.filter()) {
            let problem = Problem::new(format!("`{}` is not safe without `{}`", operation.label(), needed.label()));
            blockers.push(Blocker::UnsafeToNarrow(
                problem.remedy(format!("Add {kind} to --only, or take it out of --skip.")),
            ));
        }
    }
    if !blockers.is_empty() {
        return Err(blockers);
    }

    let notice = Problem::new(format!(
        "left out by --only or --skip: {}",
        joined(skipped.iter().map(|operation| operation.label()), ", ")
    ));
    let evenness = VoterCount::all_healthy(plan.voters_after).evenness_warning();
    plan.voters_after =
        plan.voters_after.saturating_add_signed(-skipped.iter().map(|operation| operation.gain()).sum::<isize>());
    plan.warnings.retain(|warning| Some(warning) != evenness.as_ref());
    plan.warnings.push(notice);
    plan.operations.retain(|operation| !is_left_out(operation));
    plan.predicted.iter_mut().for_each(|operations| operations.retain(|operation| !is_left_out(operation)));
    if plan.operations.is_empty() {
        // Another look would show nothing new.
        let awaited = if observation.cluster.is_ok() { plan.awaited } else { Vec::new() };
        plan = Plan { voters_after: plan.voters_after, warnings: plan.warnings, awaited, ..Plan::default() };
    }
    if !plan.all_operations().any(|operation| operation.sets_up_member() || matches!(operation, Operation::Trust(_))) {
        plan.signers.clear();
    }
    Ok(Plan { is_partial: true, ..plan })
}
