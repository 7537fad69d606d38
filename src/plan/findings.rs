//! The blockers and warnings that the planner has found so far. It goes on after a blocker wherever it can, so that the
//! operator can fix everything at once.

use crate::plan::rolling::blocker::RollBlocker;
use crate::plan::{Blocker, Operation, Plan, Planned};
use crate::problem::Problem;

#[derive(Clone, Default)]
pub struct Findings {
    pub blockers: Vec<Blocker>,
    pub warnings: Vec<Problem>,
}

impl Findings {
    pub fn refuse(&mut self, blocker: impl Into<Blocker>) {
        let blocker = blocker.into();
        if !self.blockers.contains(&blocker) {
            self.blockers.push(blocker);
        }
    }

    /// Records the blocker and returns `None`, so that the caller can stop planning with `return findings.block(…)`.
    pub fn block<T>(&mut self, blocker: impl Into<Blocker>) -> Option<T> {
        self.refuse(blocker);
        None
    }

    /// Refuses to restart or reconfigure the member on `host`.
    pub fn refuse_update(&mut self, host: &str, cause: impl std::fmt::Display, remedy: &str) {
        self.refuse(RollBlocker::CannotUpdateMember(Problem::new(cause).at(host).remedy(remedy)));
    }

    pub fn warn(&mut self, warning: Problem) {
        if !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }

    /// Returns the plan with its warnings, or the blockers if there are any. `plan` is `None` only if a blocker stopped
    /// the planning.
    pub fn finish(self, plan: Option<Plan>) -> Planned {
        match plan {
            Some(plan) if self.blockers.is_empty() => Ok(Plan { warnings: self.warnings, ..plan }),
            _ => Err(self.blockers),
        }
    }
}

/// Returns a plan that runs `operations` now, and has `rest` as its predicted operations. Bringing members back is
/// urgent, so the blockers of `rest` are only warnings for now.
pub fn followed_by(findings: &mut Findings, operations: Vec<Operation>, voters: usize, rest: Planned) -> Plan {
    let rest = rest.unwrap_or_else(|blockers| Plan {
        warnings: blockers.iter().map(|blocker| blocker.explain().context("the run will stop early")).collect(),
        voters_after: voters,
        stops_short: true,
        ..Plan::default()
    });
    rest.warnings.iter().for_each(|warning| findings.warn(warning.clone()));
    Plan { operations, predicted: Some(rest.all_operations().cloned().collect()), client_bundle: None, ..rest }
}
