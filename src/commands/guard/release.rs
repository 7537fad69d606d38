//! Releases holds. This takes no lock and needs no quorum, so that neither can block a release.

use super::GuardContext;
use super::acquire::Taken;
use super::clusters::{ObservedClusters, not_listed};
use super::owner_liveness::OwnerLock;
use crate::commands::{Exit, Stop};
use crate::host::HoldStep;
use crate::model::{HoldId, HoldStage};
use crate::plan::{Blocker, Holds, awaited, release_command};
use crate::problem::{Problem, Result};
use crate::report::GuardStep;

impl GuardContext<'_> {
    pub(super) async fn give_back(&self, taken: &Taken) -> Result<()> {
        self.release(&taken.observed, &taken.id).await
    }

    /// Releases the holds that were taken over from dead guards. A hold that still waits for something, such as a
    /// reboot, stays and gets a warning.
    pub(super) async fn settle_inheritance(&self, taken: &Taken) {
        let observation = &taken.observed.main.connected.observation;
        let Holds { active, lapsed, .. } = Holds::of(observation);
        let mut over: Vec<&HoldId> = lapsed.iter().filter(|id| taken.inherited.contains(id)).collect();
        for hold in active.iter().filter(|hold| taken.inherited.contains(&hold.id)) {
            match awaited(&hold.record, HoldStage::Ended, observation) {
                Some(_) => self.report.warnings(&[hold.explain()]),
                None => over.push(&hold.id),
            }
        }
        for id in over {
            self.report.warnings(self.release(&taken.observed, id).await.err().as_slice());
        }
    }

    /// Runs `guard --release`.
    pub(super) async fn release_by_hand(&self) -> Result<Exit, Stop> {
        let observed = self.observe_clusters().await.map_err(Stop::refused)?;
        let connected = &observed.main.connected;
        let mut holds = Holds::of(&connected.observation).active;
        holds.retain(|hold| hold.host == self.host);
        if holds.is_empty() && self.main.spec.host(self.host).is_none() {
            return Err(not_listed(self.host, [&self.main.spec].into_iter()));
        }
        let unseen: Vec<Problem> = Blocker::for_unseen(&connected.observation).map(|one| one.explain()).collect();
        if connected.hosts.is_empty() {
            return Err(Stop::untouched(unseen));
        }
        self.report.warnings(&unseen);
        self.report.holds(&holds);
        if holds.iter().any(|hold| OwnerLock::is_alive(&hold.id) == Some(true)) {
            let cause = "the guard that holds this host, or something that the guard started, is still running on \
                         this machine";
            self.report.warnings(&[Problem::new(cause)
                .at(self.host)
                .remedy("Stop that process, or it will continue without the protection of the hold.")]);
        }
        if !holds.is_empty() && !self.may_change() {
            return Ok(self.held_back(&[format!("release {}", self.host)]));
        }
        for hold in &holds {
            self.allow_changes();
            self.release(&observed, &hold.id).await.map_err(|problem| Stop::new(Exit::Failed, problem))?;
        }
        self.report.guard_finished(!holds.is_empty(), 0);
        Ok(Exit::Done)
    }

    /// Succeeds if at least one host records the release, since the latest stage wins when hosts disagree.
    async fn release(&self, observed: &ObservedClusters, id: &HoldId) -> Result<()> {
        for other in &observed.others {
            other.record(id, HoldStep::Release).await;
        }
        let (told, problems) = observed.main.record(id, HoldStep::Release).await;
        if told.is_empty() {
            return Err(Problem::new("no host could be told to release the hold")
                .at(self.host)
                .evidence(problems.iter().map(Problem::to_string))
                .remedy(format!("If `scaleup status` still shows the hold, run {}.", release_command(self.host))));
        }
        OwnerLock::dismiss(id);
        self.report.guard_step(self.host, &GuardStep::Released { hold: id });
        Ok(())
    }
}
