//! Applies `--only` and `--skip`. Leaves operations out of a plan, and refuses the plan if a remaining operation needs
//! one of them.

use crate::model::Observation;
use crate::plan::{Blocker, Operation, OperationKind, Plan, Planned};
use crate::problem::Problem;
use crate::spec::{ClusterSpec, OperationFilter};
use crate::wording::joined;

impl Operation {
    /// Returns the value of `--only` and `--skip` that selects this operation. Returns `None` for one that this module
    /// never leaves out, such as a step of `recover`.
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

    /// Whether this operation is unsafe without `earlier`. A plan's order is what makes it safe, so an operation needs
    /// all the earlier ones, except where one of the two touches no member.
    fn needs_earlier(&self, earlier: &Self) -> bool {
        match earlier {
            Self::Retire(_) => earlier.subject() == self.subject(),
            Self::PlacePods(_) | Self::CopyCa(_) | Self::DeleteCa(_) => false,
            _ => self.subject() == earlier.subject() || !matches!(self, Self::Retire(_) | Self::CopyCa(_)),
        }
    }

    /// Whether this operation is unsafe without `later`. A healthy member that is being rebuilt is removed only if its
    /// host also joins again.
    fn needs_later(&self, later: &Self) -> bool {
        let is_intact = matches!(self, Self::Remove(removal) if removal.unhealthy_reason.is_none());
        is_intact && matches!(later, Self::Join(_)) && later.subject() == self.subject()
    }

    /// Returns how much the operation changes the number of voters.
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

pub fn apply(spec: &ClusterSpec, observation: &Observation, mut plan: Plan) -> Planned {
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
        let mut dependent = all[at..].iter().filter(|operation| operation.needs_earlier(needed)).chain(before);
        if let Some((operation, kind)) = dependent.find(|operation| !is_left_out(operation)).zip(needed.filter()) {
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
    plan.voters_after =
        plan.voters_after.saturating_add_signed(-skipped.iter().map(|operation| operation.gain()).sum::<isize>());
    plan.warnings.push(notice);
    plan.operations.retain(|operation| !is_left_out(operation));
    plan.predicted.iter_mut().for_each(|operations| operations.retain(|operation| !is_left_out(operation)));
    if plan.operations.is_empty() {
        // No operation is left, so a new observation would show nothing new. Drop the predicted operations too.
        let awaited = if observation.cluster.is_ok() { plan.awaited } else { Vec::new() };
        plan = Plan { voters_after: plan.voters_after, warnings: plan.warnings, awaited, ..Plan::default() };
    }
    if !plan.all_operations().any(|operation| operation.sets_up_member() || matches!(operation, Operation::Trust(_))) {
        plan.signers.clear();
    }
    Ok(Plan { is_partial: true, has_interim_size: true, ..plan })
}
