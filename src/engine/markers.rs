//! Writes the marker files that let a later run resume this one, and removes them afterwards.

use futures::future::join_all;

use super::target::Target;
use super::{Event, Preview, Run};
use crate::host::Host;
use crate::model::{CaRotation, Creating, KeptV2Keys, ObservedMember, OwedComparison, Rolling, Unfinished};
use crate::plan::{Operation, OperationKind};
use crate::problem::{Problem, Result, all_or_problems};
use crate::spec::Goal;

impl Run<'_> {
    pub(super) async fn mark_hosts(&self, mark: &Unfinished) {
        self.warn_if_unmarked(join_all(self.inputs.connected.hosts.values().map(|host| host.mark(mark))).await);
    }

    /// Warns of each marker that could not be written. This is not an error, since a full disk must not stop a repair.
    fn warn_if_unmarked(&self, results: Vec<Result<()>>) {
        for problem in results.into_iter().filter_map(Result::err) {
            self.inputs.listener.hear(&Event::Warning(&problem.context("the run can't be noted there")));
        }
    }

    /// Runs a playbook, writing the markers that it needs beforehand and removing them afterwards.
    ///
    /// An initial member is marked from before its first file is written until it is healthy. Otherwise a later run
    /// would take it for a member that has lost its data.
    pub(super) async fn play_marked(
        &self,
        operation_kind: OperationKind,
        targets: &[&Target<'_>],
        previews: &[Preview],
    ) -> Result<(), Vec<Problem>> {
        let initial_members = |during| {
            targets.iter().filter(move |one| operation_kind == during && matches!(one.operation, Operation::Create(_)))
        };
        let mark = async |target: &&Target<'_>| {
            let marking = target.host.mark_creating(&target.config.host_data_dir()).await;
            marking.map_err(|problem| problem.remedy("Check that its data folder can be written to."))
        };
        all_or_problems(join_all(initial_members(OperationKind::Prepare).map(mark)).await)?;
        if matches!(operation_kind, OperationKind::Join | OperationKind::Start) {
            self.warn_if_unmarked(join_all(targets.iter().map(|target| target.host.mark_owed_comparison())).await);
        }
        self.play(operation_kind, targets, previews).await?;
        // A join has compared the member's data by the time it ends. After a start, the next observation does that.
        if operation_kind == OperationKind::Join {
            join_all(targets.iter().map(|target| target.host.unmark(OwedComparison::PATH))).await;
        }
        for target in
            targets.iter().filter(|target| matches!(target.operation, Operation::Roll(_) | Operation::Settle(_)))
        {
            target.host.unmark(Rolling::PATH).await.map_err(|problem| vec![problem])?;
        }
        let unmark =
            async |target: &&Target<'_>| target.host.unmark(&Creating::path(&target.config.host_data_dir())).await;
        all_or_problems(join_all(initial_members(OperationKind::Create).map(unmark)).await).map(drop)
    }

    /// Removes the markers that a successful run no longer needs. Failures are ignored: a leftover marker makes a later
    /// run do less, never more, and that run says so.
    pub async fn unmark_hosts(&self) {
        let (plan, connected) = (self.inputs.plan, self.inputs.connected);
        let unmark = async |name: &String, host: &Host| {
            let facts = connected.observation.host(name)?;
            let unfinished = (plan.mark.is_some() || facts.unfinished.is_some()).then_some(Unfinished::PATH);
            let v2_keys = facts.unfinished.iter().any(|mark| mark.restored.is_some()).then_some(KeptV2Keys::PATH);
            for path in v2_keys.into_iter().chain(unfinished).chain(facts.create_facts.creation_mark.as_deref()) {
                host.unmark(path).await.ok();
            }
            Some(())
        };
        let cluster = self.inputs.cluster;
        let is_settled = |name: &str| {
            // If the members' data differed, a complete plan has rebuilt those members, or it would have been refused.
            let is_compared = |observed: &ObservedMember| {
                observed.kv_hash.is_some() && !(plan.is_partial && cluster.has_different_data())
            };
            cluster.member_on(name).is_none_or(|observed| is_compared(observed) || cluster.members.len() == 1)
        };
        let owing =
            connected.observation.known_hosts().filter(|(name, facts)| facts.owes_comparison && is_settled(name));
        join_all(owing.filter_map(|(name, _)| connected.hosts.get(name)).map(|host| host.unmark(OwedComparison::PATH)))
            .await;
        if plan.ends_rotation {
            join_all(connected.hosts.values().map(|host| host.unmark(CaRotation::PATH))).await;
        }
        // Keep the remaining markers if `--only` or `--skip` left operations for a later run, or if client updates are
        // waiting for a recovered cluster to grow back.
        let is_held = matches!(self.inputs.spec.run_options.goal, Goal::Regrow(_)) && !plan.held_clients.is_empty();
        let hosts = connected.hosts.iter().filter(|_| !plan.is_partial && !is_held);
        join_all(hosts.map(|(name, host)| unmark(name, host))).await;
    }
}
