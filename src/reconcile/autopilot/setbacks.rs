//! Remembers the repairs that did not succeed, so that none is tried again too soon.

use std::time::Duration;

use tokio::time::Instant;

use crate::model::Repair;
use crate::problem::Problem;

/// The pause after a refusal doubles each time, up to this.
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub struct Setbacks {
    refusals: Vec<Refusal>,
    /// After a failure every repair waits until then, since it is likely to be the rest of the same one.
    failure_ends: Option<Instant>,
    /// Why the lock can't be had, and since when.
    locked: Option<(Problem, Instant)>,
}

struct Refusal {
    repair: Repair,
    problems: Vec<Problem>,
    pause: Duration,
    until: Instant,
}

impl Setbacks {
    /// Returns the repairs that are pausing after a refusal.
    pub fn refused(&self) -> Vec<Repair> {
        self.refusals.iter().filter(|one| Instant::now() < one.until).map(|one| one.repair.clone()).collect()
    }

    pub fn has_been_refused(&self, repair: &Repair) -> bool {
        self.refusals.iter().any(|one| one.repair == *repair)
    }

    /// Whether a repair has failed, or has met another run, since the faults began.
    pub fn has_failure(&self) -> bool {
        self.failure_ends.is_some() || self.locked.is_some()
    }

    pub fn holds_back(&self, repair: &Repair) -> bool {
        self.refused().contains(repair) || self.failure_ends.is_some_and(|end| Instant::now() < end)
    }

    /// Returns what a person should hear of. Another run may hold the lock for a grace period before that is one of them.
    pub fn alarms(&self, grace: Duration) -> impl Iterator<Item = &Problem> {
        let locked = self.locked.iter().filter(move |(_, since)| since.elapsed() >= grace).map(|(problem, _)| problem);
        self.refusals.iter().flat_map(|one| &one.problems).chain(locked)
    }

    pub fn note_lock(&mut self, problem: Option<Problem>) {
        let since = self.locked.take().map_or_else(Instant::now, |(_, since)| since);
        self.locked = problem.map(|problem| (problem, since));
    }

    pub fn note_refusal(&mut self, repair: Repair, problems: Vec<Problem>, grace: Duration) {
        let pause = self.forget(&repair).map_or(grace, |earlier| (2 * earlier).min(LONGEST_PAUSE).max(grace));
        self.refusals.push(Refusal { repair, problems, pause, until: Instant::now() + pause });
    }

    pub fn note_failure(&mut self, repair: &Repair, grace: Duration) {
        self.forget(repair);
        self.failure_ends = Some(Instant::now() + grace);
    }

    /// Forgets a refusal of this kind of repair, and returns its pause.
    pub fn forget(&mut self, repair: &Repair) -> Option<Duration> {
        let is_alike = |one: &mut Refusal| std::mem::discriminant(&one.repair) == std::mem::discriminant(repair);
        self.refusals.extract_if(.., is_alike).map(|one| one.pause).last()
    }
}
