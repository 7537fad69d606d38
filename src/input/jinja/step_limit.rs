//! Adds up minijinja's fuel over one evaluation, in which each variable is a template with fuel of its own.
//!
//! This is not what keeps a run safe: the worker's limits do that. It stops the common mistakes sooner, at the same
//! point on every machine, and while the line is still known.

use std::cell::Cell;

use minijinja::{Error, ErrorKind};

/// A step is minijinja's unit of fuel: one instruction, or 64 bytes.
pub const MAX_STEPS: usize = 2_000_000;

thread_local! {
    static SPENT: Cell<usize> = const { Cell::new(0) };
}

pub fn spend(steps: usize) -> Result<(), Error> {
    SPENT.set(SPENT.get().saturating_add(steps));
    if SPENT.get() > MAX_STEPS { Err(ErrorKind::OutOfFuel.into()) } else { Ok(()) }
}

/// Returns the steps spent, and resets the count for the next evaluation.
pub fn take() -> usize {
    SPENT.take()
}
