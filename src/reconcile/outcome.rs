//! The ways in which a run can end.

use std::time::Duration;

use crate::plan::Blocker;
use crate::problem::Problem;

/// How a run ended that met no problem.
#[derive(Clone, Copy, Debug)]
pub enum Ending {
    Unchanged,
    UnchangedWithinLimit,
    UnchangedAsChosen,
    NoMaintenanceDue,
    DryRun,
    Unmanaged,
    Changed { voters: usize, took: Duration },
}

impl Ending {
    pub fn leaves_changes_pending(self) -> bool {
        matches!(self, Self::DryRun | Self::Unmanaged)
    }
}

/// How a run ended that did not reach its goal.
#[derive(Debug)]
pub struct Failure {
    pub kind: FailureKind,
    pub problems: Vec<Problem>,
    /// Text to show after the problems, to say what state things are in.
    pub epilogue: Option<String>,
    /// The hosts that must come up before the run can go on.
    pub awaited: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FailureKind {
    /// The operator's input has a mistake, and nothing was changed.
    BadInput,
    /// The cluster is untouched.
    Refused,
    /// The cluster may have been changed.
    Failed,
}

impl Failure {
    pub fn new(kind: FailureKind, problems: Vec<Problem>) -> Self {
        Self { kind, problems, epilogue: None, awaited: Vec::new() }
    }

    pub fn with_epilogue(self, epilogue: impl Into<String>) -> Self {
        Self { epilogue: Some(epilogue.into()), ..self }
    }

    pub fn bad_input(problem: Problem) -> Self {
        Self::new(FailureKind::BadInput, vec![problem])
    }

    pub fn refused(problem: Problem) -> Self {
        Self::new(FailureKind::Refused, vec![problem])
    }

    pub fn untouched(problems: Vec<Problem>) -> Self {
        Self::new(FailureKind::Refused, problems).with_epilogue("Nothing was changed.")
    }

    pub fn blocked(blockers: Vec<Blocker>) -> Self {
        Self::untouched(blockers.iter().map(Blocker::explain).collect())
    }
}
