//! The operator's request to stop (Ctrl-C or SIGTERM). Once changes have begun, the run stops only at a safe point.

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

    /// Declares that changes are about to begin. From now on the run itself decides when to stop.
    pub fn defer(&self) {
        self.must_wait.set(true);
    }

    /// Returns false until changes begin. Until then, a signal can simply drop the run.
    pub fn is_deferred(&self) -> bool {
        self.must_wait.get()
    }

    pub fn check(&self) -> Result<()> {
        if *self.requested.borrow() { Err(Self::problem()) } else { Ok(()) }
    }

    /// Runs `work`, but fails as soon as a stop is requested. Use it only for work that can be dropped at any point.
    pub async fn cuts_short<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        let mut requests = self.requested.subscribe();
        tokio::select! {
            biased;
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
