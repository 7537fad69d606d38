//! Bounds the work of one expansion, with all the variables that it draws in.
//!
//! minijinja's fuel covers a single template. A variable is a template of its own, reached through a callback that is
//! given no state, so the sum is kept for the thread. An expansion never awaits, so two can't mix.

use std::cell::Cell;

use minijinja::value::ValueKind;
use minijinja::{Error, ErrorKind, Value};

use super::jinja::error;
use super::value::text_size;
use super::yaml::MAX_DEPTH;

/// A step is minijinja's unit of fuel: one instruction, or 64 bytes.
pub const MAX_STEPS: usize = 2_000_000;

thread_local! {
    static SPENT: Cell<Option<usize>> = const { Cell::new(None) };
}

/// Runs `work` on a new budget, or on the one that is open, and gives the steps spent from that.
pub fn measure<T>(work: impl FnOnce() -> T) -> (T, usize) {
    let outer = SPENT.get();
    SPENT.set(outer.or(Some(0)));
    let result = work();
    let spent = SPENT.get();
    SPENT.set(outer.and(spent));
    (result, spent.unwrap_or(0))
}

/// Fails if `work` overspends, even where it could not say so itself.
pub fn within<T>(work: impl FnOnce() -> Result<T, Error>) -> Result<T, Error> {
    measure(|| work().and_then(|value| spend(0).map(|()| value))).0
}

pub fn spend(steps: usize) -> Result<(), Error> {
    let spent = SPENT.get().map(|spent| spent.saturating_add(steps));
    SPENT.set(spent);
    if spent > Some(MAX_STEPS) { Err(ErrorKind::OutOfFuel.into()) } else { Ok(()) }
}

/// Pays for walking a value, which may be cheap to make and still vast: `[a, a]` shares its halves, and `hostvars` can
/// contain itself.
pub fn spend_on(value: &Value) -> Result<(), Error> {
    walk(value, 0)
}

fn walk(value: &Value, depth: usize) -> Result<(), Error> {
    spend(value.as_str().map_or(1, text_size))?;
    let kind = value.kind();
    if !matches!(kind, ValueKind::Seq | ValueKind::Iterable | ValueKind::Map) {
        return Ok(());
    }
    if depth >= MAX_DEPTH {
        return Err(error("the result is nested more than 64 levels deep"));
    }
    value.try_iter().into_iter().flatten().try_for_each(|item| {
        walk(&item, depth + 1)?;
        if kind == ValueKind::Map { walk(&value.get_item(&item)?, depth + 1) } else { Ok(()) }
    })
}
