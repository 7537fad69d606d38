//! Polls the cluster until the host may go down, or the wait times out.

use std::time::{Duration, Instant};

use futures::future::join_all;

use super::clusters::{ObservedCluster, ObservedClusters};
use super::owner_liveness::{OwnerLock, own_holds};
use super::{GuardContext, POLL_INTERVAL};
use crate::commands::Stop;
use crate::model::HoldId;
use crate::plan;
use crate::plan::{Blocker, GuardVerdict, Holds, Request};
use crate::problem::Problem;
use crate::report::GuardStep;

/// How long to wait for the run lock even without `--wait`. Another guard has that lock only while it takes its hold.
const LOCK_TIMEOUT: Duration = Duration::from_secs(30);

const UNLISTED_REMEDY: &str = "The inventory doesn't name this etcd. Bring its other members back, and list their hosts if \
                               they are missing. If it may go down, stop it first.";

pub(super) enum NotCleared {
    Decided(Box<GuardVerdict>),
    /// Too little of the cluster could be observed to reach a verdict.
    Blind(Vec<Problem>),
    Locked(Problem),
    Fatal(Stop),
}

impl GuardContext<'_> {
    /// Polls until the host may go down, and then calls `proceed`. If that fails with an error that isn't fatal,
    /// polling goes on. Polling takes no lock, so that waiting guards never block a repair.
    pub(super) async fn queue<T>(
        &self,
        proceed: impl AsyncFn(ObservedClusters, GuardVerdict) -> Result<T, NotCleared>,
    ) -> Result<T, Stop> {
        let (began, wait) = (Instant::now(), self.guard.wait.unwrap_or_default());
        let mut last_reason = String::new();
        loop {
            let attempt = async {
                let (observed, verdict) = self.ask_between_runs().await?;
                proceed(observed, verdict).await
            };
            let (problems, time_limit, verdict) = match attempt.await {
                Ok(value) => return Ok(value),
                Err(NotCleared::Fatal(stop)) => return Err(stop),
                Err(NotCleared::Blind(problems)) => (problems, wait, None),
                Err(NotCleared::Locked(problem)) => (vec![problem], wait.max(LOCK_TIMEOUT), None),
                Err(NotCleared::Decided(verdict)) if verdict.is_final => {
                    (verdict.objections.clone(), Duration::ZERO, Some(verdict))
                }
                Err(NotCleared::Decided(verdict)) => (verdict.objections.clone(), wait, Some(verdict)),
            };
            if began.elapsed() >= time_limit {
                verdict.inspect(|verdict| self.report.verdict(verdict, true));
                return Err(self.refusal(problems, time_limit));
            }
            let reason = problems.first().map(|problem| problem.cause.clone()).unwrap_or_default();
            if reason != last_reason {
                self.report.guard_step(self.host, &GuardStep::Queued { reason: &reason });
                last_reason = reason;
            }
            let pause = self.interruption.cuts_short(tokio::time::sleep(POLL_INTERVAL));
            pause.await.map_err(|problem| self.refusal(vec![problem], Duration::ZERO))?;
            self.start_afresh();
        }
    }

    /// Gets a verdict while no other run holds the lock. Such a run could make a yes wrong, by stopping another member,
    /// or a final no wrong, by being a voter short only while it replaces one.
    async fn ask_between_runs(&self) -> Result<(ObservedClusters, GuardVerdict), NotCleared> {
        let (mut observed, mut verdict) = self.decide().await?;
        if verdict.is_final {
            require_no_run(&observed).await?;
            // A run may have ended since the observation, so observe again.
            (observed, verdict) = self.decide().await?;
        }
        let verdict = require_yes(verdict)?;
        require_no_run(&observed).await?;
        Ok((observed, verdict))
    }

    /// Observes the host's clusters once, and decides whether the host may go down.
    pub(super) async fn decide(&self) -> Result<(ObservedClusters, GuardVerdict), NotCleared> {
        let observed = self.observe_clusters().await.map_err(|problem| NotCleared::Blind(vec![problem]))?;
        let mut verdict = self.decide_for(&observed.main).map_err(NotCleared::Blind)?;
        for other in &observed.others {
            let label = &other.cluster.label;
            let own = self.decide_for(other).map_err(|problems| {
                let in_context = |problem: Problem| problem.context(format!("{label} can't be judged"));
                NotCleared::Blind(problems.into_iter().map(in_context).collect())
            })?;
            verdict.include(label, own);
        }
        Ok((observed, verdict))
    }

    fn decide_for(&self, observed: &ObservedCluster) -> Result<GuardVerdict, Vec<Problem>> {
        let request = Request {
            host: &observed.cluster.host,
            takes_hold: self.takes_hold(),
            reboots: self.guard.reboot,
            own: &own_holds(),
            abandoned: &abandoned_holds(observed),
        };
        let advise = |problem: &mut Problem| {
            if !observed.cluster.is_listed {
                problem.remedy = Some(UNLISTED_REMEDY.into());
            }
        };
        let mut verdict = plan::decide(request, &observed.connected.observation)
            .map_err(|blockers| blockers.iter().map(Blocker::explain).collect::<Vec<_>>());
        match &mut verdict {
            Ok(verdict) => verdict.objections.iter_mut().for_each(advise),
            Err(problems) => problems.iter_mut().for_each(advise),
        }
        verdict
    }

    pub(super) fn refusal(&self, problems: Vec<Problem>, waited: Duration) -> Stop {
        let waited = (!waited.is_zero()).then(|| format!("Gave up after {}.", humantime::format_duration(waited)));
        let outcome = self.takes_hold().then(|| "Nothing was run.".to_owned());
        let epilogue = [waited, outcome].into_iter().flatten().reduce(|first, second| format!("{first} {second}"));
        Stop { epilogue, ..Stop::untouched(problems) }
    }
}

/// The holds on the guarded host that a dead guard on this machine has left.
pub(super) fn abandoned_holds(observed: &ObservedCluster) -> Vec<HoldId> {
    let active = Holds::of(&observed.connected.observation).active.into_iter();
    let on_host = active.filter(|hold| hold.host == observed.cluster.host).map(|hold| hold.id);
    on_host.filter(|id| OwnerLock::is_alive(id) == Some(false)).collect()
}

pub(super) fn require_yes(verdict: GuardVerdict) -> Result<GuardVerdict, NotCleared> {
    if verdict.may_go_down { Ok(verdict) } else { Err(NotCleared::Decided(verdict.into())) }
}

async fn require_no_run(observed: &ObservedClusters) -> Result<(), NotCleared> {
    let holders =
        join_all(observed.all().flat_map(|one| one.connected.hosts.values()).map(|host| host.lock_holder())).await;
    match holders.into_iter().flatten().flatten().next() {
        Some(holder) => Err(NotCleared::Locked(
            Problem::new(format!("another run holds the lock: {holder}"))
                .remedy("Wait for that run to end, or add --wait."),
        )),
        None => Ok(()),
    }
}
