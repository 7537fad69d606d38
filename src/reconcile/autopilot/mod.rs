//! Autopilot for one cluster: look, wait out the grace period, decide, and make one repair through an ordinary run.
//!
//! It keeps only timers in memory. A restart begins every grace period again, and the tries are counted on the hosts.

mod log;
mod look;
mod repair;
mod setbacks;
mod timers;
mod tries;

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

pub use self::log::{Entry, Log};
use self::look::{Comparisons, Look};
use self::repair::Outcome;
use self::setbacks::Setbacks;
use self::timers::Timers;
pub(super) use self::tries::begin_try;
use super::{Context, Operator};
use crate::model::{Observation, Repair};
use crate::plan::autopilot::{Decision, Fault, decide};
use crate::problem::{Problem, Result};
use crate::spec::ClusterSpec;

const LONGEST_USUAL_PAUSE: Duration = Duration::from_secs(30);
/// The pause after a look that has hashed or copied a large database, for a fault that is left to a person.
const PAUSE_AFTER_COSTLY_LOOK: Duration = Duration::from_secs(600);
/// A login to a dead host takes about this long to fail. If a grace period ends sooner, the host is not tried again first.
const LOGIN_TIME: Duration = Duration::from_secs(12);
/// A repair that has been kept waiting for this many grace periods is reported.
const MOST_GRACE_PERIODS: u32 = 4;

/// Alarms, by what they are about.
type Alarms = BTreeMap<String, Problem>;

#[derive(Default)]
pub struct Autopilot {
    timers: Timers,
    setbacks: Setbacks,
    comparisons: Comparisons,
    /// The alarms that have been reported, and still hold.
    alarms: Alarms,
    /// Since when every look has failed.
    blind_since: Option<Instant>,
    /// When the hosts that were down were last tried.
    last_login: Option<Instant>,
    /// Whether the next look is timed for the end of a grace period.
    is_grace_ending: bool,
}

pub struct Round {
    /// What was seen at the start of the round.
    pub observation: Option<Observation>,
    /// How long to wait before the next round.
    pub pause: Duration,
}

fn usual_pause(grace: Duration) -> Duration {
    LONGEST_USUAL_PAUSE.min(grace / 5)
}

impl Autopilot {
    /// Whether the next round may act on a fault. The caller should then read the inventory again.
    pub fn has_due_fault(&self, spec: &ClusterSpec) -> bool {
        self.timers.due_at(Instant::now(), spec.autopilot.grace).next().is_some()
    }

    pub fn alarm_count(&self) -> usize {
        self.alarms.len()
    }

    /// Looks at the cluster once, and makes a repair if one is due. With a policy of `is_dry_run`, it only reports that.
    pub async fn round<O: Operator + Log>(&mut self, spec: &ClusterSpec, context: &Context<'_, O>) -> Round {
        let (log, grace, began) = (context.operator, spec.autopilot.grace, Instant::now());
        let has_recent_login = self.last_login.is_some_and(|at| at.elapsed() <= LONGEST_USUAL_PAUSE + 2 * LOGIN_TIME);
        if !(self.is_grace_ending && has_recent_login) {
            context.connections.start_afresh();
            self.last_login = Some(began);
        }
        let look = match self.look(spec, context).await {
            Ok(look) => look,
            Err(problem) => {
                self.note_failed_look(problem, grace, log);
                return Round { observation: None, pause: usual_pause(grace) };
            }
        };
        self.blind_since = None;
        self.timers.update(&look.faults, grace, log);
        let due: Vec<&Fault> = self.timers.due_at(began, grace).collect();
        let mut alarms: Alarms =
            due.iter().filter(|fault| fault.cure.is_none()).map(|fault| keyed(fault.problem.clone())).collect();
        let reasons: Vec<Problem> =
            due.iter().filter(|fault| fault.cure.is_some()).map(|fault| fault.problem.clone()).collect();
        let with_reasons = |problem: Problem| {
            let problem = problem.evidence(reasons.iter().map(Problem::to_string));
            keyed(Problem { remedy: problem.remedy.clone().or_else(|| reasons.first()?.remedy.clone()), ..problem })
        };
        let (mut has_repaired, left_to_a_person) = (false, alarms.len());
        match decide(&look.evidence(spec, log.now_ms()), &look.faults, &due, &self.setbacks.refused()) {
            Decision::Wait if reasons.is_empty() => self.setbacks = Setbacks::default(),
            Decision::Wait => {}
            Decision::Refuse(problem) => alarms.extend([with_reasons(problem)]),
            Decision::Repair(repair) if context.policy.is_dry_run => {
                let problem = Problem::new(format!("with --yes, autopilot would now {repair}"));
                alarms.extend([with_reasons(problem.with_code("would_repair"))]);
            }
            Decision::Repair(repair) => has_repaired = Box::pin(self.attempt(repair, &reasons, spec, context)).await,
        }
        alarms.extend(self.setbacks.alarms(grace).cloned().map(keyed));
        let is_overdue = self.timers.due_at(began, MOST_GRACE_PERIODS * grace).any(|fault| fault.cure.is_some());
        if is_overdue && alarms.len() == left_to_a_person && !self.setbacks.has_failure() {
            let problem = Problem::new("a repair is overdue, because the cluster's faults keep changing");
            alarms.extend([with_reasons(problem.with_code("unstable"))]);
        }
        self.raise(alarms, log);
        let pause = self.pause_after(&look, began, grace);
        Round {
            observation: Some(look.connected.observation),
            pause: if has_repaired { Duration::ZERO } else { pause },
        }
    }

    async fn look<O: Operator + Log>(&mut self, spec: &ClusterSpec, context: &Context<'_, O>) -> Result<Look> {
        let reads_databases = self.timers.needs_databases(spec.autopilot.grace);
        context
            .interruption
            .cuts_short(Box::pin(Look::take(spec, context, &mut self.comparisons, reads_databases)))
            .await?
    }

    /// Nothing is known to have lasted through a failed look, so every grace period begins again.
    fn note_failed_look(&mut self, problem: Problem, grace: Duration, log: &impl Log) {
        self.timers.forget_cured();
        if self.blind_since.get_or_insert_with(Instant::now).elapsed() >= grace {
            let mut alarms = self.alarms.clone();
            alarms.extend([keyed(problem.context("the cluster can't be inspected"))]);
            self.raise(alarms, log);
        }
    }

    fn pause_after(&mut self, look: &Look, began: Instant, grace: Duration) -> Duration {
        let (usual, until_due) = (usual_pause(grace), self.timers.until_next_is_due(began, grace));
        let look_time = if look.cut_off.is_empty() { Duration::ZERO } else { LOGIN_TIME };
        self.is_grace_ending = until_due.is_some_and(|left| left <= usual + look_time);
        match until_due {
            Some(left) if self.is_grace_ending => left,
            None if look.is_costly && !self.alarms.is_empty() => PAUSE_AFTER_COSTLY_LOOK,
            _ => usual,
        }
    }

    /// Makes the repair, unless it is too soon after a setback. Returns true if it has succeeded.
    async fn attempt<O: Operator + Log>(
        &mut self,
        repair: Repair,
        reasons: &[Problem],
        spec: &ClusterSpec,
        context: &Context<'_, O>,
    ) -> bool {
        if self.setbacks.holds_back(&repair) {
            return false;
        }
        let (outcome, grace) = (repair::make(self, &repair, reasons, spec, context).await, spec.autopilot.grace);
        self.setbacks.note_lock(if let Outcome::Locked(problem) = &outcome { Some(problem.clone()) } else { None });
        match outcome {
            Outcome::Repaired => {
                self.setbacks.forget(&repair);
                self.timers.forget_cured();
                return true;
            }
            Outcome::NoLongerDue | Outcome::Locked(_) => {}
            Outcome::Refused(problems) => self.setbacks.note_refusal(repair, problems, grace),
            Outcome::Failed(_) => self.setbacks.note_failure(&repair, grace),
        }
        false
    }

    /// Reports the alarms that are new, and forgets those that no longer hold.
    fn raise(&mut self, alarms: Alarms, log: &impl Log) {
        let new = alarms.iter().filter(|(key, _)| !self.alarms.contains_key(*key));
        new.for_each(|(_, problem)| log.note(&Entry::Alarm { problem }));
        self.alarms = alarms;
    }
}

/// Pairs a problem with what it is about. Its details, sizes and times are left out of that, since they may change from one
/// look to the next.
fn keyed(problem: Problem) -> (String, Problem) {
    let gist = problem.cause.split(':').next().unwrap_or_default().replace(|c: char| c.is_ascii_digit(), "");
    (format!("{:?} {:?} {gist}", problem.place, problem.code), problem)
}
