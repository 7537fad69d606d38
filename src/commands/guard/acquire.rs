//! Taking a hold. The run lock makes the look, the record and the move of leadership one step.

use std::time::{Duration, Instant};

use futures::future::join_all;

use super::owner_liveness::Witness;
use super::wait::{Setback, require_yes};
use super::{Post, clear_lapsed, note};
use crate::commands::Stop;
use crate::etcd::{Client, Feature};
use crate::host::{HoldStep, Lock};
use crate::model::{Cluster, HoldId, HoldRecord, Seat};
use crate::observe::Sighting;
use crate::plan::{Holds, Ruling, is_majority};
use crate::problem::{Problem, Result};
use crate::report::GuardStep;

/// Covers an election, and a call that times out.
const HANDOVER_PATIENCE: Duration = Duration::from_secs(20);
const HANDOVER_POLL: Duration = Duration::from_millis(100);

pub(super) struct Taken {
    pub id: HoldId,
    pub record: HoldRecord,
    pub witness: Witness,
    /// The holds of dead guards whose job this one finishes.
    pub inherited: Vec<HoldId>,
    /// The latest look.
    pub sighting: Sighting,
}

impl Post<'_> {
    pub(super) async fn take(&self) -> Result<Taken, Setback> {
        let connecting = self.wish.hosts().map(|(name, host)| self.fleet.connect(name, &host.access, self.report));
        let hosts = join_all(connecting).await.into_iter().flatten().collect();
        let lock = Lock::take(self.fleet, hosts, |host| self.report.waiting(host)).await.map_err(Setback::Locked)?;
        let mut taken = None;
        let recording = async {
            let (sighting, ruling) = self.rule().await?;
            let ruling = require_yes(ruling)?;
            let draft = self.draft(sighting).map_err(|problem| Setback::Fatal(Stop::mistaken(problem)))?;
            Ok(self.record(taken.insert(draft), &ruling).await)
        };
        let recorded = lock.while_held(recording).await;
        self.fleet.start_afresh();
        let outcome = recorded.unwrap_or_else(|problem| Ok(Err(problem)))?.and_then(|()| self.interruption.check());
        match (taken, outcome) {
            (Some(taken), Ok(())) => Ok(taken),
            (None, outcome) => Err(Setback::Blind(outcome.err().into_iter().collect())),
            (Some(taken), Err(problem)) => {
                let problems = [problem].into_iter().chain(self.give_back(&taken).await.err()).collect();
                Err(Setback::Fatal(self.refusal(problems, Duration::ZERO)))
            }
        }
    }

    fn draft(&self, sighting: Sighting) -> Result<Taken> {
        let observation = &sighting.observation;
        let seat = observation.cluster.as_ref().ok().and_then(|cluster| cluster.seat_of(self.host));
        let boot = observation.host(self.host).map(|facts| facts.survey.system.boot.clone());
        let record = HoldRecord::new(self.host, seat.map(|seat| &seat.member), boot, self.guard.reboot);
        let id = HoldId::random()?;
        Ok(Taken { witness: Witness::new(&id)?, inherited: self.abandoned(&sighting), id, record, sighting })
    }

    async fn record(&self, taken: &Taken, ruling: &Ruling) -> Result<()> {
        let Taken { id, record, sighting, .. } = taken;
        self.report.ruling(ruling, false);
        self.interruption.defer();
        self.fleet.allow_changes();
        self.tidy(sighting).await;

        let (keepers, problems) = note(self.fleet, sighting, id, HoldStep::Put(record)).await;
        let is_kept = |cluster| is_majority(cluster, |host| keepers.contains(host));
        let is_rebooter = self.guard.command.is_empty();
        if !sighting.observation.cluster.as_ref().is_ok_and(is_kept) || is_rebooter && !keepers.contains(self.host) {
            let lines = problems.into_iter().flat_map(|problem| [vec![problem.to_string()], problem.evidence].concat());
            let problem = Problem::new("too few hosts could record the hold").evidence(lines);
            return Err(problem.remedy("Check that they have room in /var/lib/scaleup."));
        }
        self.report.guard_step(self.host, &GuardStep::Held { hold: id });
        self.hand_over(sighting, ruling).await
    }

    /// Clears away what is left of earlier holds. Whatever this misses does no harm.
    async fn tidy(&self, sighting: &Sighting) {
        clear_lapsed(self.fleet, sighting).await;
        for id in &Holds::of(&sighting.observation).forgettable {
            note(self.fleet, sighting, id, HoldStep::Forget).await;
        }
    }

    /// The host's seat and its heir's, if it leads and can hand over. If it can't, that is said.
    pub(super) fn succession<'s>(
        &self,
        sighting: &'s Sighting,
        ruling: &Ruling,
    ) -> Option<(&'s Cluster, &'s Seat, &'s Seat)> {
        let cluster = sighting.observation.cluster.as_ref().ok()?;
        let seat = cluster.seat_of(self.host)?;
        if !seat.status().filter(|status| status.is_leader())?.version.has(Feature::MoveLeader) {
            let cause = "it leads, and before 3.3 can't hand over: writes pause for an election when it goes down";
            self.report.warnings(&[Problem::new(cause).at(self.host)]);
            return None;
        }
        Some((cluster, seat, cluster.seats.iter().find(|other| Some(other.member.id) == ruling.heir)?))
    }

    async fn hand_over(&self, sighting: &Sighting, ruling: &Ruling) -> Result<()> {
        let Some((cluster, seat, heir)) = self.succession(sighting, ruling) else { return Ok(()) };
        let (client, began) = (Client::new(sighting.route_to(cluster, seat)?), Instant::now());
        loop {
            let setback = match client.status().await.map(|status| status.leader) {
                Ok(Some(leader)) if leader != seat.member.id => {
                    let to = cluster.host_of(leader).map_or_else(|| leader.to_string(), str::to_owned);
                    self.report.guard_step(self.host, &GuardStep::LeaderMoved { to: &to });
                    return Ok(());
                }
                Ok(_) => client.move_leader(heir.member.id).await.err().map(Problem::from),
                Err(error) => Some(error.into()),
            };
            if began.elapsed() > HANDOVER_PATIENCE {
                let problem = setback.unwrap_or_else(|| Problem::new("it is still the leader")).at(self.host);
                return Err(problem.context("leadership did not move").remedy("`scaleup status` shows every member."));
            }
            self.interruption.cuts_short(tokio::time::sleep(HANDOVER_POLL)).await?;
        }
    }
}
