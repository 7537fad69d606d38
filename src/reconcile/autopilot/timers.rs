//! Keeps track of how long each fault has lasted.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

use super::log::{Entry, Log};
use crate::plan::autopilot::{Fault, Subject};

/// The faults of the last look.
#[derive(Default)]
pub struct Timers(BTreeMap<Subject, Timer>);

struct Timer {
    fault: Fault,
    /// When its grace period began.
    since: Instant,
    /// When a look last found a cure for it.
    last_curable: Option<Instant>,
    has_begun_again: bool,
}

impl Timers {
    pub fn update(&mut self, faults: &[Fault], grace: Duration, log: &impl Log) {
        let (mut earlier, now) = (std::mem::take(&mut self.0), Instant::now());
        for fault in faults {
            let known = earlier.remove(&fault.subject);
            let last_curable = known.as_ref().and_then(|timer| timer.last_curable);
            // A fault that was left to a person, and can now be cured, may be one that the person is working on. A member that
            // keeps crashing shows a cure at only some looks, and must not begin again each time.
            let is_newly_curable = fault.cure.is_some()
                && known.as_ref().is_some_and(|timer| timer.fault.cure.is_none())
                && last_curable.is_none_or(|at| at + grace < now);
            let since = known.as_ref().filter(|_| !is_newly_curable).map(|timer| timer.since).unwrap_or_else(|| {
                log.note(&Entry::Waiting { problem: &fault.problem, seconds: grace.as_secs() });
                now
            });
            let timer = Timer {
                fault: fault.clone(),
                since,
                last_curable: if fault.cure.is_some() { Some(now) } else { last_curable },
                has_begun_again: is_newly_curable || known.is_some_and(|timer| timer.has_begun_again),
            };
            self.0.insert(fault.subject.clone(), timer);
        }
        earlier.values().for_each(|timer| log.note(&Entry::Cleared { problem: &timer.fault.problem }));
    }

    /// Returns the faults that had lasted for `period` at `time`. A look counts only for what was due when it began, since that
    /// decides how closely it looks.
    pub fn due_at(&self, time: Instant, period: Duration) -> impl Iterator<Item = &Fault> {
        self.0.values().filter(move |timer| timer.since + period <= time).map(|timer| &timer.fault)
    }

    /// Reading a database copies it to this machine, so that waits until a grace period has ended. It goes on if the grace
    /// period has begun again, since the cure may have come from the database.
    pub fn needs_databases(&self, grace: Duration) -> bool {
        self.0
            .values()
            .any(|timer| timer.fault.needs_database && (timer.has_begun_again || timer.since.elapsed() >= grace))
    }

    /// Returns the time until the next grace period ends, of those that had not ended at `time`.
    pub fn until_next_is_due(&self, time: Instant, grace: Duration) -> Option<Duration> {
        let ends = self.0.values().map(|timer| timer.since + grace).filter(|end| *end > time);
        ends.min().map(|end| end.saturating_duration_since(Instant::now()))
    }

    /// If a fault is still there after a repair, or is there again, it gets a new grace period.
    pub fn forget_cured(&mut self) {
        self.0.retain(|_, timer| timer.fault.cure.is_none());
    }
}
