//! Leaves a plan's mark on the hosts, and takes it off again.

use futures::future::join_all;

use super::target::Target;
use super::{Event, Preview, Run};
use crate::host::Host;
use crate::model::{CaRotation, Creating, KeptV2Keys, OwedComparison, Rolling, Seat, Unfinished};
use crate::plan::{Job, Operation};
use crate::problem::{Problem, Result, all_or_problems};
use crate::spec::Goal;

impl Run<'_> {
    pub(super) async fn mark_hosts(&self, mark: &Unfinished) {
        self.warn_if_unmarked(join_all(self.inputs.sighting.hosts.values().map(|host| host.mark(mark))).await);
    }

    /// A full disk must not stop a repair, so a failure only warns.
    fn warn_if_unmarked(&self, results: Vec<Result<()>>) {
        for problem in results.into_iter().filter_map(Result::err) {
            self.inputs.listener.hear(&Event::Warning(&problem.context("the run can't be noted there")));
        }
    }

    /// A founder is marked from before its first file until it is healthy, or it would pass for a member without data.
    pub(super) async fn play_marked(
        &self,
        operation: Operation,
        targets: &[&Target<'_>],
        previews: &[Preview],
    ) -> Result<(), Vec<Problem>> {
        let founders =
            |during| targets.iter().filter(move |one| operation == during && matches!(one.job, Job::Create(_)));
        let mark = async |target: &&Target<'_>| {
            let marking = target.host.mark_creating(&target.config.host_data_dir()).await;
            marking.map_err(|problem| problem.remedy("Check that its data folder can be written to."))
        };
        all_or_problems(join_all(founders(Operation::Prepare).map(mark)).await)?;
        if matches!(operation, Operation::Join | Operation::Start) {
            self.warn_if_unmarked(join_all(targets.iter().map(|target| target.host.mark_owed_comparison())).await);
        }
        self.play(operation, targets, previews).await?;
        // A join ends with its comparison. After a start, the next look makes it.
        if operation == Operation::Join {
            join_all(targets.iter().map(|target| target.host.unmark(OwedComparison::PATH))).await;
        }
        for target in targets.iter().filter(|target| matches!(target.job, Job::Roll(_) | Job::Settle(_))) {
            target.host.unmark(Rolling::PATH).await.map_err(|problem| vec![problem])?;
        }
        let unmark =
            async |target: &&Target<'_>| target.host.unmark(&Creating::path(&target.config.host_data_dir())).await;
        all_or_problems(join_all(founders(Operation::Create).map(unmark)).await).map(drop)
    }

    /// One that stays makes a later run do less, never more, and that run says so.
    pub async fn unmark_hosts(&self) {
        let (plan, sighting) = (self.inputs.plan, self.inputs.sighting);
        let unmark = async |name: &String, host: &Host| {
            let facts = sighting.observation.host(name)?;
            let unfinished = (plan.mark.is_some() || facts.unfinished.is_some()).then_some(Unfinished::PATH);
            let v2_keys = facts.unfinished.iter().any(|mark| mark.restored.is_some()).then_some(KeptV2Keys::PATH);
            for path in v2_keys.into_iter().chain(unfinished).chain(facts.beginnings.creation_mark.as_deref()) {
                host.unmark(path).await.ok();
            }
            Some(())
        };
        let cluster = self.inputs.cluster;
        let is_settled = |name: &str| {
            // A whole plan has rebuilt the members that differed, or it would have been refused.
            let is_compared =
                |seat: &Seat| seat.fingerprint.is_some() && !(plan.is_partial && cluster.has_different_data());
            cluster.seat_of(name).is_none_or(|seat| is_compared(seat) || cluster.seats.len() == 1)
        };
        let owing =
            sighting.observation.known_hosts().filter(|(name, facts)| facts.owes_comparison && is_settled(name));
        join_all(owing.filter_map(|(name, _)| sighting.hosts.get(name)).map(|host| host.unmark(OwedComparison::PATH)))
            .await;
        if plan.ends_rotation {
            join_all(sighting.hosts.values().map(|host| host.unmark(CaRotation::PATH))).await;
        }
        // What was left out still needs them, and so does a rollout that waits for a recovery to be whole.
        let is_held = matches!(self.inputs.wish.orders.goal, Goal::Regrow(_)) && !plan.held_clients.is_empty();
        let hosts = sighting.hosts.iter().filter(|_| !plan.is_partial && !is_held);
        join_all(hosts.map(|(name, host)| unmark(name, host))).await;
    }
}
