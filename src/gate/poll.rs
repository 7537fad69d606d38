//! Repeats an attempt until it succeeds, within a time limit.

use std::time::Duration;

use tokio::time::Instant;

use crate::problem::{Problem, Result};

/// This timeout covers etcd's 5 s wait after a join, an election, and one call that times out.
pub const CHANGE_TIMEOUT: Duration = Duration::from_secs(30);
const POLL_INTERVAL: Duration = Duration::from_millis(50);

pub enum PollError {
    NotYet(Problem),
    Fatal(Problem),
}

impl PollError {
    pub fn not_yet(cause: impl std::fmt::Display) -> Self {
        Self::NotYet(Problem::new(cause))
    }
}

impl From<Problem> for PollError {
    fn from(problem: Problem) -> Self {
        Self::Fatal(problem)
    }
}

/// Repeats `attempt` until it succeeds, fails fatally or times out. On a timeout, returns the last attempt's error.
pub async fn poll<T>(time_limit: Duration, mut attempt: impl AsyncFnMut() -> Result<T, PollError>) -> Result<T> {
    let deadline = Instant::now() + time_limit;
    loop {
        match attempt().await {
            Ok(value) => return Ok(value),
            Err(PollError::Fatal(problem)) => return Err(problem),
            Err(PollError::NotYet(problem)) if Instant::now() >= deadline => {
                return Err(problem.context(format!("gave up after {} s", time_limit.as_secs())));
            }
            Err(PollError::NotYet(_)) => tokio::time::sleep(POLL_INTERVAL).await,
        }
    }
}
