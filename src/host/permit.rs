//! Keeps a run read-only until its plan is approved, which is what makes a dry run safe.

use std::cell::Cell;
use std::rc::Rc;

use crate::problem::{Problem, Result};

/// Whether hosts and etcd may be changed now. All the hosts of a run share one, and so does the gate.
#[derive(Clone, Default)]
pub struct Approval {
    permits: Rc<Cell<usize>>,
}

/// Changes are allowed for as long as one of these exists.
#[must_use]
pub struct ChangePermit(Approval);

impl Approval {
    pub fn allow_changes(&self) -> ChangePermit {
        self.permits.update(|permits| permits + 1);
        ChangePermit(self.clone())
    }

    pub fn require(&self) -> Result<()> {
        if self.permits.get() == 0 {
            return Err(Problem::new("a change was attempted before the plan was approved"));
        }
        Ok(())
    }
}

impl Drop for ChangePermit {
    fn drop(&mut self) {
        self.0.permits.update(|permits| permits - 1);
    }
}
