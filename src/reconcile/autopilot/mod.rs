//! Autopilot for one cluster: look, wait out the grace period, decide, and make one repair through an ordinary run.
//!
//! It keeps only timers in memory. A restart begins every grace period again, and the tries are counted on the hosts.

mod log;
mod repair;
mod timers;
mod tries;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tokio::time::Instant;

pub use self::log::{Entry, Log};
use self::repair::Outcome;
use self::timers::Timers;
pub(super) use self::tries::begin_try;
use super::{Context, Operator};
use crate::etcd::MemberId;
use crate::model::{Observation, Repair, Tries};
use crate::observe::{ConnectedCluster, RaftWrites, observe_with_clients};
use crate::plan::autopilot::{Decision, Evidence, Fault, decide, find_faults};
use crate::problem::{Problem, Result};
use crate::spec::{ClusterSpec, DataCheck};

/// The pause between looks is a fifth of the grace period, and at most this.
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// A login to a dead host takes about this long to fail. If a grace period ends sooner, the host is not tried again first.
const LOGIN_TIME: Duration = Duration::from_secs(12);
const FULL_COMPARISON_INTERVAL: Duration = Duration::from_secs(24 * 3600);
/// The longest that a repair waits after the planner has refused it again and again.
const LONGEST_RETRY_PAUSE: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub struct Autopilot {
    timers: Timers,
    /// The alarms that have been reported and still hold, by what they are about.
    alarms: BTreeMap<String, Problem>,
    /// Why the last repair was refused or has failed, and when it may be tried again.
    setback: Option<Setback>,
    has_different_data: bool,
    last_quick_comparison: Option<Instant>,
    last_full_comparison: Option<Instant>,
    /// When the hosts that were down were last tried.
    last_login: Option<Instant>,
    /// Whether this look was timed for the end of a grace period.
    is_grace_ending: bool,
}

struct Setback {
    repair: Repair,
    problems: Vec<Problem>,
    is_refusal: bool,
    pause: Duration,
    until: Instant,
}

/// What one look has found.
struct Look {
    connected: ConnectedCluster,
    cut_off: BTreeSet<MemberId>,
    tries: Tries,
    faults: Vec<Fault>,
}

/// The result of one round.
pub struct Round {
    /// What was seen at the start of the round.
    pub observation: Option<Observation>,
    /// How long to wait before the next round.
    pub pause: Duration,
}

impl Autopilot {
    /// Whether the next round may act on a fault. The caller should then read the inventory again.
    pub fn has_due_fault(&self, spec: &ClusterSpec) -> bool {
        self.timers.due(spec.autopilot.grace).next().is_some()
    }

    pub fn alarm_count(&self) -> usize {
        self.alarms.len()
    }

    /// Looks at the cluster once, and makes a repair if one is due. With a policy of `is_dry_run`, it only reports that.
    pub async fn round<O: Operator + Log>(&mut self, spec: &ClusterSpec, context: &Context<'_, O>) -> Round {
        let (log, grace) = (context.operator, spec.autopilot.grace);
        if !self.is_grace_ending || self.last_login.is_none_or(|at| at.elapsed() > LONGEST_PAUSE + 2 * LOGIN_TIME) {
            context.connections.start_afresh();
            self.last_login = Some(Instant::now());
        }
        let began = Instant::now();
        let look = match context.interruption.cuts_short(Box::pin(self.look(spec, context))).await {
            Ok(Ok(look)) => look,
            Ok(Err(problem)) => {
                self.timers = Timers::default();
                self.raise([("look".to_owned(), problem.context("the cluster can't be inspected"))].into(), log);
                return Round { observation: None, pause: LONGEST_PAUSE.min(grace / 5) };
            }
            Err(_) => return Round { observation: None, pause: Duration::ZERO },
        };
        self.timers.update(&look.faults, grace, log);
        let due: Vec<&Fault> = self.timers.due_at(began, grace).collect();
        let mut alarms: BTreeMap<String, Problem> = due
            .iter()
            .filter(|fault| fault.cure.is_none())
            .map(|fault| (format!("{:?}", fault.subject), fault.problem.clone()))
            .collect();
        let reasons: Vec<Problem> =
            due.iter().filter(|fault| fault.cure.is_some()).map(|fault| fault.problem.clone()).collect();
        let mut has_changed = false;
        match decide(&look.evidence(spec, log.now_ms()), &look.faults, &due) {
            Decision::Wait if reasons.is_empty() => self.setback = None,
            Decision::Wait => {}
            Decision::Refuse(problem) => {
                alarms.extend([keyed(problem.evidence(reasons.iter().map(Problem::to_string)))])
            }
            Decision::Repair(repair) if context.policy.is_dry_run => {
                let problem = Problem::new(format!("with --yes, autopilot would now {repair}"));
                let remedy = reasons.first().and_then(|reason| reason.remedy.clone());
                let problem = Problem { remedy, ..problem.evidence(reasons.iter().map(Problem::to_string)) };
                alarms.insert(repair.to_string(), problem.with_code("would_repair"));
            }
            Decision::Repair(repair) => has_changed = Box::pin(self.attempt(repair, &reasons, spec, context)).await,
        }
        alarms.extend(self.setback.iter().flat_map(|setback| setback.problems.clone()).map(keyed));
        self.raise(alarms, log);

        let usual = LONGEST_PAUSE.min(grace / 5);
        let until_due = self.timers.until_next_is_due(began, grace).filter(|left| *left <= usual + LOGIN_TIME);
        // Only a host that is down makes a look slow, and only then are looks left out before the grace period ends.
        let until_due = until_due.filter(|left| *left <= usual || !look.cut_off.is_empty());
        self.is_grace_ending = until_due.is_some();
        let pause = if has_changed { Duration::ZERO } else { until_due.unwrap_or(usual) };
        Round { observation: Some(look.connected.observation), pause }
    }

    /// Makes the repair, unless it is too soon after a setback. Returns true if it has succeeded.
    async fn attempt<O: Operator + Log>(
        &mut self,
        repair: Repair,
        reasons: &[Problem],
        spec: &ClusterSpec,
        context: &Context<'_, O>,
    ) -> bool {
        let grace = spec.autopilot.grace;
        // After a failure any repair waits, since it is likely to be the rest of the same one.
        let holds_back = |setback: &&Setback| !setback.is_refusal || setback.repair == repair;
        let earlier = self.setback.as_ref().filter(holds_back).map(|setback| (setback.pause, setback.until));
        if earlier.is_some_and(|(_, until)| Instant::now() < until) {
            return false;
        }
        let (problems, is_refusal, pause) = match repair::make(self, &repair, reasons, spec, context).await {
            Outcome::Repaired => {
                self.setback = None;
                self.timers.forget_cured();
                return true;
            }
            Outcome::NoLongerDue => return false,
            Outcome::Locked(problem) => (vec![problem], false, Duration::ZERO),
            Outcome::Refused(problems) => {
                let doubled = earlier.map_or(grace, |(pause, _)| 2 * pause);
                (problems, true, doubled.min(LONGEST_RETRY_PAUSE).max(grace))
            }
            // The failure has been reported, and the limit on tries raises an alarm if it keeps happening.
            Outcome::Failed(_) => (Vec::new(), false, grace),
        };
        self.setback = Some(Setback { repair, problems, is_refusal, pause, until: Instant::now() + pause });
        false
    }

    async fn look<O: Operator + Log>(&mut self, spec: &ClusterSpec, context: &Context<'_, O>) -> Result<Look> {
        let grace = spec.autopilot.grace;
        let is_due = |last: Option<Instant>, interval: Duration| last.is_none_or(|at| at.elapsed() >= interval);
        let is_full_due = is_due(self.last_full_comparison, FULL_COMPARISON_INTERVAL);
        let mut looking = spec.clone();
        looking.observe_options.reads_metrics = true;
        // Reading a database copies it to this machine, so that waits until the answer is needed.
        looking.observe_options.reads_databases = self.timers.due(grace).any(|fault| fault.needs_database);
        looking.observe_options.data_check = if is_full_due || self.has_different_data {
            DataCheck::Always
        } else if is_due(self.last_quick_comparison, grace) {
            self.last_quick_comparison = Some(Instant::now());
            DataCheck::IfQuick
        } else {
            DataCheck::OnSuspicion
        };
        let is_read_only = context.policy.is_dry_run || spec.is_unmanaged;
        let raft_writes = if is_read_only { RaftWrites::Forbidden } else { RaftWrites::Allowed };
        let connected =
            Box::pin(observe_with_clients(&looking, context.connections, context.operator, raft_writes)).await?;
        if let Ok(cluster) = &connected.observation.cluster {
            self.has_different_data = cluster.has_different_data();
            if is_full_due && cluster.members.iter().any(|observed| observed.is_healthy()) {
                self.last_full_comparison = Some(Instant::now());
            }
        }
        let (cut_off, tries) = tokio::join!(connected.cut_off_members(), tries::read(spec, &connected));
        let mut look = Look { connected, cut_off, tries: tries?, faults: Vec::new() };
        look.faults = find_faults(&look.evidence(spec, context.operator.now_ms()));
        Ok(look)
    }

    /// Reports the alarms that are new, and forgets those that no longer hold.
    fn raise(&mut self, alarms: BTreeMap<String, Problem>, log: &impl Log) {
        let new = alarms.iter().filter(|(key, _)| !self.alarms.contains_key(*key));
        new.for_each(|(_, problem)| log.note(&Entry::Alarm { problem }));
        self.alarms = alarms;
    }
}

impl Look {
    fn evidence<'a>(&'a self, spec: &'a ClusterSpec, now_ms: i64) -> Evidence<'a> {
        Evidence { spec, observation: &self.connected.observation, cut_off: &self.cut_off, tries: &self.tries, now_ms }
    }
}

/// Pairs a problem with what it is about. Its wording may have sizes and times that change from one look to the next.
fn keyed(problem: Problem) -> (String, Problem) {
    (format!("{:?} {:?} {:?}", problem.place, problem.code, problem.task), problem)
}
