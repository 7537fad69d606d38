//! Runs a plan's playbooks in order, and says what state a failure has left the cluster in.

use crate::engine::Preview;
use crate::engine::Run;
use crate::engine::markers::mark_hosts;
use crate::engine::markers::warn_if_unmarked;
use crate::engine::playbook::play::play;
use crate::engine::target::Target;
use crate::engine::tasks::clients::patroni::pause_patronis;
use crate::engine::tasks::clients::patroni::resume_patronis;
use crate::engine::tasks::data::kept_v2_keys;
use crate::engine::tasks::tls::certificates::issue_ahead;
use crate::model::{Creating, OwedComparison, Rolling};
use crate::plan::Operation;
use crate::plan::OperationKind;
use crate::problem::all_or_problems;
use crate::problem::{Problem, Result};
use futures::future::join_all;

pub struct ExecutionFailure {
    pub problems: Vec<Problem>,
    pub touched_cluster: bool,
    /// A description of the cluster's state after the failure, for the operator.
    pub state: String,
}

pub async fn execute(run: &Run<'_>, previews: &[Preview]) -> Result<(), ExecutionFailure> {
    run.targets.iter().filter(|target| target.join().is_some()).for_each(|target| issue_ahead(run, target));
    if let Some(mark) = &run.inputs.plan.mark {
        mark_hosts(run, mark).await;
    }
    if let Err(problem) = kept_v2_keys::save(run).await {
        return Err(ExecutionFailure {
            problems: vec![problem],
            touched_cluster: false,
            state: describe_state(run).await,
        });
    }
    let mut problems = Box::pin(play_all(run, previews)).await.err().unwrap_or_default();
    if let Err(still_paused) = Box::pin(resume_patronis(run)).await {
        run.gate.note_change();
        problems.extend(still_paused);
    }
    if problems.is_empty() {
        return Ok(());
    }
    Err(ExecutionFailure { problems, touched_cluster: run.gate.changes() > 0, state: describe_state(run).await })
}

async fn play_all(run: &Run<'_>, previews: &[Preview]) -> Result<(), Vec<Problem>> {
    for (operation_kind, targets) in run.schedule() {
        // These operations complete what the one before them began, so an interruption must not stop the run here.
        let completes_previous = matches!(
            operation_kind,
            OperationKind::Retire | OperationKind::Recover | OperationKind::Reinstall | OperationKind::Restore
        );
        if !completes_previous {
            run.inputs.interruption.check().map_err(|problem| vec![problem])?;
        }
        // These operations may take hours, which is too long to leave Patroni paused, with no failover.
        let is_long = matches!(
            operation_kind,
            OperationKind::Fetch | OperationKind::Prepare | OperationKind::Stage | OperationKind::Join
        );
        if targets
            .iter()
            .any(|target| target.operation.kind() == operation_kind && target.operation.needs_patroni_paused())
        {
            pause_patronis(run).await;
        } else if is_long && run.pauses.is_any_held() {
            resume_patronis(run).await?;
        }
        play_marked(run, operation_kind, &targets, previews).await?;
    }
    Ok(())
}

/// Runs a playbook, writing the markers that it needs beforehand and removing them afterwards.
///
/// An initial member is marked from before its first file is written until it is healthy. Otherwise a later run
/// would take it for a member that has lost its data.
async fn play_marked(
    run: &Run<'_>,
    operation_kind: OperationKind,
    targets: &[&Target<'_>],
    previews: &[Preview],
) -> Result<(), Vec<Problem>> {
    let initial_members = |during| {
        targets.iter().filter(move |one| operation_kind == during && matches!(one.operation, Operation::Create(_)))
    };
    let mark = async |target: &&Target<'_>| {
        let marking = target.host.mark_creating(&target.config.host_data_dir()).await;
        marking.map_err(|problem| problem.remedy("Check that the member's data folder is writable."))
    };
    all_or_problems(join_all(initial_members(OperationKind::Prepare).map(mark)).await)?;
    if matches!(operation_kind, OperationKind::Join | OperationKind::Start) {
        warn_if_unmarked(run, join_all(targets.iter().map(|target| target.host.mark_owed_comparison())).await);
    }
    play(run, operation_kind, targets, previews).await?;
    // A join has compared the member's data by the time it ends. After a start, the next observation does that.
    if operation_kind == OperationKind::Join {
        join_all(targets.iter().map(|target| target.host.unmark(OwedComparison::PATH))).await;
    }
    for target in targets
        .iter()
        .filter(|target| target.operation.marked_roll().is_some() || matches!(target.operation, Operation::Settle(_)))
    {
        target.host.unmark(Rolling::PATH).await.map_err(|problem| vec![problem])?;
    }
    let unmark = async |target: &&Target<'_>| target.host.unmark(&Creating::path(&target.config.host_data_dir())).await;
    all_or_problems(join_all(initial_members(OperationKind::Create).map(unmark)).await).map(drop)
}

async fn describe_state(run: &Run<'_>) -> String {
    if run.gate.changes() == 0 && run.inputs.cluster.members.is_empty() && run.inputs.plan.has(OperationKind::Create) {
        return "No member has been started.".into();
    }
    if run.gate.changes() == 0 && (run.inputs.cluster.has_quorum() || run.inputs.plan.has(OperationKind::Restore)) {
        return "The membership and the running members are untouched.".into();
    }
    let view = run.gate.live.view().await;
    let voter_count = view.voter_count();
    if view.members.is_empty() {
        return "No member is answering now.".into();
    }
    let unfinished = view
        .members
        .iter()
        .filter(|member| member.is_pending())
        .map(|member| format!(" {} has not finished joining.", member.peer_urls.join(",")));
    format!("{voter_count}.{}", unfinished.collect::<String>())
}
