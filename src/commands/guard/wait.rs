//! Asking until the host may go down, or the wait is over.

use std::time::{Duration, Instant};

use futures::future::join_all;

use super::owner_liveness::{Witness, own_holds};
use super::{POLL_INTERVAL, Post};
use crate::commands::Stop;
use crate::model::HoldId;
use crate::observe::Sighting;
use crate::plan;
use crate::plan::{Blocker, Holds, Request, Ruling};
use crate::problem::Problem;
use crate::report::GuardStep;

/// Another guard has the run lock only while it takes its hold, so that much is waited out even without `--wait`.
const LOCK_PATIENCE: Duration = Duration::from_secs(30);

pub(super) enum Setback {
    Ruled(Box<Ruling>),
    /// Too little can be seen.
    Blind(Vec<Problem>),
    Locked(Problem),
    Fatal(Stop),
}

impl Post<'_> {
    /// It looks without the lock, so that a queue keeps no repair out. `proceed` follows each yes.
    pub(super) async fn queue<T>(
        &self,
        proceed: impl AsyncFn(Sighting, Ruling) -> Result<T, Setback>,
    ) -> Result<T, Stop> {
        let (began, wait) = (Instant::now(), self.guard.wait.unwrap_or_default());
        let mut last_reason = String::new();
        loop {
            let attempt = async {
                let (sighting, ruling) = self.ask_between_runs().await?;
                proceed(sighting, ruling).await
            };
            let (problems, patience, ruling) = match attempt.await {
                Ok(value) => return Ok(value),
                Err(Setback::Fatal(stop)) => return Err(stop),
                Err(Setback::Blind(problems)) => (problems, wait, None),
                Err(Setback::Locked(problem)) => (vec![problem], wait.max(LOCK_PATIENCE), None),
                Err(Setback::Ruled(ruling)) if ruling.is_final => {
                    (ruling.objections.clone(), Duration::ZERO, Some(ruling))
                }
                Err(Setback::Ruled(ruling)) => (ruling.objections.clone(), wait, Some(ruling)),
            };
            if began.elapsed() >= patience {
                ruling.inspect(|ruling| self.report.ruling(ruling, true));
                return Err(self.refusal(problems, patience));
            }
            let reason = problems.first().map(|problem| problem.cause.clone()).unwrap_or_default();
            if reason != last_reason {
                self.report.guard_step(self.host, &GuardStep::Queued { reason: &reason });
                last_reason = reason;
            }
            let pause = self.interruption.cuts_short(tokio::time::sleep(POLL_INTERVAL));
            pause.await.map_err(|problem| self.refusal(vec![problem], Duration::ZERO))?;
            self.fleet.start_afresh();
        }
    }

    /// A changing run may be about to stop another member, or be short of a voter only while it replaces one.
    async fn ask_between_runs(&self) -> Result<(Sighting, Ruling), Setback> {
        let (mut sighting, mut ruling) = self.rule().await?;
        if ruling.is_final {
            require_no_run(&sighting).await?;
            // One may have ended since the look.
            (sighting, ruling) = self.rule().await?;
        }
        let ruling = require_yes(ruling)?;
        require_no_run(&sighting).await?;
        Ok((sighting, ruling))
    }

    /// One look, and what follows from it.
    pub(super) async fn rule(&self) -> Result<(Sighting, Ruling), Setback> {
        let sighting = self.look().await.map_err(|problem| Setback::Blind(vec![problem]))?;
        let request = Request {
            host: self.host,
            takes_hold: self.takes_hold(),
            reboots: self.guard.reboot,
            own: &own_holds(),
            abandoned: &self.abandoned(&sighting),
        };
        let ruling = plan::rule(request, &sighting.observation)
            .map_err(|blockers| Setback::Blind(blockers.iter().map(Blocker::explain).collect()))?;
        Ok((sighting, ruling))
    }

    /// The holds on this host that a dead guard on this machine has left.
    pub(super) fn abandoned(&self, sighting: &Sighting) -> Vec<HoldId> {
        let standing = Holds::of(&sighting.observation).standing.into_iter();
        let on_host = standing.filter(|hold| hold.host == self.host).map(|hold| hold.id);
        on_host.filter(|id| Witness::is_alive(id) == Some(false)).collect()
    }

    pub(super) fn refusal(&self, problems: Vec<Problem>, waited: Duration) -> Stop {
        let waited = (!waited.is_zero()).then(|| format!("Gave up after {}.", humantime::format_duration(waited)));
        let outcome = self.takes_hold().then(|| "Nothing was run.".to_owned());
        let epilogue = [waited, outcome].into_iter().flatten().reduce(|first, second| format!("{first} {second}"));
        Stop { epilogue, ..Stop::untouched(problems) }
    }
}

pub(super) fn require_yes(ruling: Ruling) -> Result<Ruling, Setback> {
    if ruling.may_go_down { Ok(ruling) } else { Err(Setback::Ruled(ruling.into())) }
}

async fn require_no_run(sighting: &Sighting) -> Result<(), Setback> {
    let holders = join_all(sighting.hosts.values().map(|host| host.lock_holder())).await;
    match holders.into_iter().flatten().flatten().next() {
        Some(holder) => Err(Setback::Locked(
            Problem::new(format!("another run holds the lock: {holder}")).remedy("Wait for it to end, or add --wait."),
        )),
        None => Ok(()),
    }
}
