//! Ending holds. It takes no lock and needs no quorum, so nothing can stand in the way out.

use super::acquire::Taken;
use super::owner_liveness::Witness;
use super::{Post, note, require_listed};
use crate::commands::{Exit, Stop};
use crate::host::{Fleet, HoldStep};
use crate::model::{HoldId, HoldStage};
use crate::observe::Sighting;
use crate::plan::{Blocker, Holds, awaited, release_command};
use crate::problem::{Problem, Result};
use crate::report::GuardStep;

/// A lapse is only inferred from what is seen, so the hold would stand again if its host died or left the inventory.
pub async fn clear_lapsed(fleet: &Fleet, sighting: &Sighting) {
    for id in &Holds::of(&sighting.observation).lapsed {
        fleet.allow_changes();
        note(fleet, sighting, id, HoldStep::Release).await;
        Witness::dismiss(id);
    }
}

impl Post<'_> {
    pub(super) async fn give_back(&self, taken: &Taken) -> Result<()> {
        self.release(&taken.sighting, &taken.id).await
    }

    /// A dead guard's hold ends with this one, unless it awaits a reboot that has not come.
    pub(super) async fn settle_inheritance(&self, taken: &Taken) {
        let observation = &taken.sighting.observation;
        let Holds { standing, lapsed, .. } = Holds::of(observation);
        let mut over: Vec<&HoldId> = lapsed.iter().filter(|id| taken.inherited.contains(id)).collect();
        for hold in standing.iter().filter(|hold| taken.inherited.contains(&hold.id)) {
            match awaited(&hold.record, HoldStage::Ended, observation) {
                Some(_) => self.report.warnings(&[hold.explain()]),
                None => over.push(&hold.id),
            }
        }
        for id in over {
            self.report.warnings(self.release(&taken.sighting, id).await.err().as_slice());
        }
    }

    /// `--release`.
    pub(super) async fn release_by_hand(&self) -> Result<Exit, Stop> {
        let sighting = self.look().await.map_err(Stop::refused)?;
        let mut holds = Holds::of(&sighting.observation).standing;
        holds.retain(|hold| hold.host == self.host);
        if holds.is_empty() {
            require_listed(self.wish, self.host)?;
        }
        let unseen: Vec<Problem> = Blocker::for_unseen(&sighting.observation).map(|one| one.explain()).collect();
        if sighting.hosts.is_empty() {
            return Err(Stop::untouched(unseen));
        }
        self.report.warnings(&unseen);
        self.report.holds(&holds);
        if holds.iter().any(|hold| Witness::is_alive(&hold.id) == Some(true)) {
            let cause = "its guard, or something that the guard started, is still running on this machine";
            self.report.warnings(&[Problem::new(cause).at(self.host).remedy("End that, or it goes on unguarded.")]);
        }
        if !holds.is_empty() && !self.may_change() {
            return Ok(self.held_back(&[format!("release {}", self.host)]));
        }
        for hold in &holds {
            self.interruption.defer();
            self.fleet.allow_changes();
            self.release(&sighting, &hold.id).await.map_err(|problem| Stop::new(Exit::Failed, problem))?;
        }
        self.report.guard_finished(!holds.is_empty(), 0);
        Ok(Exit::Done)
    }

    /// One host's word is enough, as it outranks the other copies.
    async fn release(&self, sighting: &Sighting, id: &HoldId) -> Result<()> {
        let (told, problems) = note(self.fleet, sighting, id, HoldStep::Release).await;
        if told.is_empty() {
            return Err(Problem::new("no host could be told to release the hold")
                .at(self.host)
                .evidence(problems.iter().map(Problem::to_string))
                .remedy(format!("If `scaleup status` still shows it, run {}.", release_command(self.host))));
        }
        Witness::dismiss(id);
        self.report.guard_step(self.host, &GuardStep::Released { hold: id });
        Ok(())
    }
}
