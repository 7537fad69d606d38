//! Keeps track of how long each fault has lasted.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

use super::log::{Entry, Log};
use crate::plan::autopilot::{Fault, Subject};

/// The faults of the last look, each with the time since which every look has found it.
#[derive(Default)]
pub struct Timers(BTreeMap<Subject, (Fault, Instant)>);

impl Timers {
    pub fn update(&mut self, faults: &[Fault], grace: Duration, log: &impl Log) {
        let mut earlier = std::mem::take(&mut self.0);
        for fault in faults {
            let since = earlier.remove(&fault.subject).map(|(_, since)| since).unwrap_or_else(|| {
                log.note(&Entry::Waiting { problem: &fault.problem, seconds: grace.as_secs() });
                Instant::now()
            });
            self.0.insert(fault.subject.clone(), (fault.clone(), since));
        }
        earlier.values().for_each(|(fault, _)| log.note(&Entry::Cleared { problem: &fault.problem }));
    }

    pub fn due(&self, grace: Duration) -> impl Iterator<Item = &Fault> {
        self.due_at(Instant::now(), grace)
    }

    /// Returns the faults whose grace periods had ended at `time`. A look counts only for what was due when it began, since
    /// that decides how closely it looks.
    pub fn due_at(&self, time: Instant, grace: Duration) -> impl Iterator<Item = &Fault> {
        self.0.values().filter(move |(_, since)| *since + grace <= time).map(|(fault, _)| fault)
    }

    /// Returns the time until the next grace period ends, of those that had not ended at `time`.
    pub fn until_next_is_due(&self, time: Instant, grace: Duration) -> Option<Duration> {
        let ends = self.0.values().map(|(_, since)| *since + grace).filter(|end| *end > time);
        ends.min().map(|end| end.saturating_duration_since(Instant::now()))
    }

    /// If a fault is still there after a repair, or is there again, it gets a new grace period.
    pub fn forget_cured(&mut self) {
        self.0.retain(|_, (fault, _)| fault.cure.is_none());
    }
}
