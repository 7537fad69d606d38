//! `--only` and `--skip`: leaves jobs out of a plan, and refuses if one that is left in needs them.

use crate::model::Observation;
use crate::plan::create::bootstrap_host;
use crate::plan::quorum::Tally;
use crate::plan::{Blocker, Job, Operation, Plan};
use crate::problem::Problem;
use crate::spec::{Kind, Wish};
use crate::wording::joined;

impl Job {
    /// Nothing for the steps of `recover`, which can't be chosen among.
    fn kind(&self) -> Option<Kind> {
        use Operation::*;
        match self.operation() {
            Create | PlacePods => Some(Kind::Create),
            Start => Some(Kind::Start),
            Convert => Some(Kind::Convert),
            Join => Some(Kind::Join),
            Remove | Retire | CopyCa | DeleteCa => Some(Kind::Remove),
            Trust => Some(Kind::Trust),
            Disarm => Some(Kind::Disarm),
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
        let is_sound = matches!(self, Self::Remove(removal) if removal.ailment.is_none());
        is_sound && matches!(later, Self::Join(_)) && later.subject() == self.subject()
    }

    /// What it adds to the number of voters.
    fn gain(&self) -> isize {
        match self {
            Self::Create(founder) => isize::from(!founder.join.is_registered),
            Self::Join(join) => isize::from(join.as_learner || !join.is_registered),
            Self::Remove(removal) => -isize::from(!removal.is_learner),
            _ => 0,
        }
    }

    fn label(&self) -> String {
        format!("{} {}", self.operation(), self.subject())
    }
}

pub fn plan(wish: &Wish, observation: &Observation) -> Result<Plan, Vec<Blocker>> {
    let (mut plan, left_out) = (bootstrap_host::plan(wish, observation)?, &wish.orders.left_out);
    let is_left_out = |job: &Job| job.kind().is_some_and(|kind| left_out.contains(&kind));
    if left_out.contains(&Kind::Join) {
        plan.awaited.clear();
    }
    let all: Vec<&Job> = plan.all_jobs().collect();
    let skipped: Vec<&Job> = all.iter().copied().filter(|job| is_left_out(job)).collect();
    if skipped.is_empty() {
        return Ok(plan);
    }

    let mut blockers = Vec::new();
    for (at, needed) in all.iter().enumerate().filter(|(_, job)| is_left_out(job)) {
        let before = all[..at].iter().filter(|job| job.needs_later(needed));
        let mut needy = all[at..].iter().filter(|job| job.needs_earlier(needed)).chain(before);
        if let Some((job, kind)) = needy.find(|job| !is_left_out(job)).zip(needed.kind()) {
            let problem = Problem::new(format!("`{}` is not safe without `{}`", job.label(), needed.label()));
            blockers.push(Blocker::Limited(problem.remedy(format!("Add {kind} to --only, or take it out of --skip."))));
        }
    }
    if !blockers.is_empty() {
        return Err(blockers);
    }

    let notice =
        Problem::new(format!("left out by --only or --skip: {}", joined(skipped.iter().map(|job| job.label()), ", ")));
    let evenness = Tally::all_healthy(plan.voters_after).evenness_warning();
    plan.voters_after = plan.voters_after.saturating_add_signed(-skipped.iter().map(|job| job.gain()).sum::<isize>());
    plan.warnings.retain(|warning| Some(warning) != evenness.as_ref());
    plan.warnings.push(notice);
    plan.jobs.retain(|job| !is_left_out(job));
    plan.sequel.iter_mut().for_each(|jobs| jobs.retain(|job| !is_left_out(job)));
    if plan.jobs.is_empty() {
        // Another look would show nothing new.
        let awaited = if observation.cluster.is_ok() { plan.awaited } else { Vec::new() };
        plan = Plan { voters_after: plan.voters_after, warnings: plan.warnings, awaited, ..Plan::default() };
    }
    if !plan.all_jobs().any(|job| job.sets_up_member() || matches!(job, Job::Trust(_))) {
        plan.signers.clear();
    }
    Ok(Plan { is_partial: true, ..plan })
}
