//! The operator's wish to stop, which waits while there is a step in hand.

use std::cell::Cell;

use tokio::sync::watch;

use crate::problem::{Problem, Result};

const INTERRUPTED: &str = "interrupted";

#[derive(Default)]
pub struct Interruption {
    requested: watch::Sender<bool>,
    must_wait: Cell<bool>,
}

impl Interruption {
    pub fn request(&self) {
        self.requested.send_replace(true);
    }

    /// From now on the run itself decides when to stop.
    pub fn defer(&self) {
        self.must_wait.set(true);
    }

    /// False while nothing has been changed, so that the run can just be dropped.
    pub fn is_deferred(&self) -> bool {
        self.must_wait.get()
    }

    pub fn check(&self) -> Result<()> {
        if *self.requested.borrow() { Err(Self::problem()) } else { Ok(()) }
    }

    /// For work that can be dropped at any point.
    pub async fn cuts_short<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        let mut requests = self.requested.subscribe();
        tokio::select! {
            value = work => Ok(value),
            _ = requests.wait_for(|is_requested| *is_requested) => Err(Self::problem()),
        }
    }

    pub fn problem() -> Problem {
        Problem::new("interrupted").with_code(INTERRUPTED)
    }

    pub fn is_cause_of(problem: &Problem) -> bool {
        problem.code == Some(INTERRUPTED)
    }
}
