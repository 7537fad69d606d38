//! Limits a series of evaluations as a whole, since thousands that each keep within their own limits can take hours.
//!
//! A series never spans two steps of a live run, since a playbook's `rescue` must not fail for what came before it.

use std::cell::Cell;
use std::time::Duration;

use crate::problem::{Problem, Result, all_or_problems};

const MAX_STEPS: usize = 10_000_000;
pub(super) const MAX_CPU_TIME: Duration = Duration::from_secs(10);
const MAX_RESULT_BYTES: usize = 128 << 20;

#[derive(Clone, Copy, Default)]
pub(super) struct Cost {
    pub steps: usize,
    pub cpu_time: Duration,
    pub result_bytes: usize,
}

thread_local! {
    /// What the current series has spent. A series never awaits, so two series can't interleave on one thread.
    static SPENT: Cell<Option<Cost>> = const { Cell::new(None) };
}

pub fn with_shared_limit<T>(series: impl FnOnce() -> T) -> T {
    let outer = SPENT.replace(Some(Cost::default()));
    let result = series();
    SPENT.set(outer);
    result
}

/// Runs `work` on each item, and returns every value or else every problem. It stops early once the limit is spent.
pub fn each_with_shared_limit<I, T>(
    items: impl IntoIterator<Item = I>,
    mut work: impl FnMut(I) -> Result<T>,
) -> Result<Vec<T>, Vec<Problem>> {
    with_shared_limit(|| {
        let mut results = Vec::new();
        for item in items {
            results.push(work(item));
            if is_shared_limit_spent() && results.iter().any(Result::is_err) {
                break;
            }
        }
        all_or_problems(results)
    })
}

pub fn is_shared_limit_spent() -> bool {
    check().is_err()
}

pub(super) fn spend(cost: Cost) {
    SPENT.set(SPENT.get().map(|spent| Cost {
        steps: spent.steps.saturating_add(cost.steps),
        cpu_time: spent.cpu_time.saturating_add(cost.cpu_time),
        result_bytes: spent.result_bytes.saturating_add(cost.result_bytes),
    }));
}

pub(super) fn check() -> Result<()> {
    let excess = match SPENT.get() {
        Some(spent) if spent.steps > MAX_STEPS => "take more than 10,000,000 steps to expand",
        Some(spent) if spent.cpu_time >= MAX_CPU_TIME => "take more than 10 seconds to expand",
        Some(spent) if spent.result_bytes > MAX_RESULT_BYTES => "expand to more than 128 MiB",
        _ => return Ok(()),
    };
    Err(Problem::new(format!("this and the expressions before it {excess}"))
        .remedy("Simplify the expressions that are expanded for many hosts or tasks, or give plain values."))
}
