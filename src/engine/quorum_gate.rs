//! The quorum check. Every built-in task that could cost quorum calls it, and asks the members afresh each time.

use std::time::Duration;

use super::Run;
use super::live_cluster::{PollError, View, poll};
use super::target::Target;
use crate::etcd::{CallError, Client, Feature, MemberId};
use crate::plan::Operation;
use crate::plan::quorum::{Change, QuorumViolation};
use crate::problem::{Problem, Result};

/// This timeout covers etcd's 5 s wait after a join, an election, and one call that times out.
pub const CHANGE_TIMEOUT: Duration = Duration::from_secs(30);
/// The timeout for the check before a stop. etcd imposes no wait on a stop, so this only has to outlast an election.
const SHORT_TIMEOUT: Duration = Duration::from_secs(8);
pub const SEE_STATUS: &str = "`scaleup status` shows which members are unwell.";

pub fn permit(view: &View, change: Change, target: &Target<'_>) -> Result<(), PollError> {
    let voters = view.voter_count();
    let verdict = voters.permit(change, target.has_snapshot());
    tracing::debug!(host = %target.operation.subject(), ?change, ?voters, ?verdict, "quorum check");
    verdict.map_err(|violation| {
        let problem = Problem::new(format!("refused as unsafe: {violation}"));
        match violation {
            QuorumViolation::NoSnapshot => PollError::Fatal(problem.remedy("Put a snapshot task before this one.")),
            _ => PollError::NotYet(problem.remedy(SEE_STATUS)),
        }
    })
}

pub fn leader(run: &Run<'_>, view: &View) -> Result<Client, PollError> {
    Ok(run.live.client(view.leader().ok_or_else(|| PollError::not_yet("there is no healthy leader"))?)?)
}

/// Sends a change to etcd, once the hosts confirm that this run holds the lock. If the outcome is unknown, the caller's
/// next attempt finds it out by reading the cluster's state.
pub async fn send(run: &Run<'_>, call: impl Future<Output = Result<(), CallError>>) -> Result<(), PollError> {
    let voters = run.inputs.cluster.voters().filter(|observed| observed.member.has_started());
    if !run.inputs.lock.is_confirmed(&voters.filter_map(|observed| observed.host.as_deref()).collect::<Vec<_>>()).await
    {
        return Err(PollError::not_yet("too few hosts confirm that this run holds the lock"));
    }
    let result = call.await;
    run.touched.set(run.touched.get() || !matches!(result, Err(CallError::Refused(_))));
    result.map_err(|error| if error.is_passing() { PollError::not_yet(error) } else { PollError::Fatal(error.into()) })
}

/// Prepares to stop a host's etcd: checks that quorum survives the stop, and moves leadership to another member.
pub async fn before_stop(run: &Run<'_>, target: &Target<'_>, change: fn(bool) -> Change) -> Result<()> {
    let Some(id) = target.progress.member_id.get() else { return Ok(()) };
    poll(SHORT_TIMEOUT, async || {
        let view = run.live.view().await;
        if view.member(id).is_some_and(|member| member.is_pending()) {
            return Ok(());
        }
        permit(&view, change(view.is_healthy(id)), target)?;
        hand_over(run, &view, id).await
    })
    .await?;
    run.live.hang_up(id);
    Ok(())
}

/// Whether the plan removes that member.
pub fn is_leaving(run: &Run<'_>, id: MemberId) -> bool {
    run.inputs
        .plan
        .all_operations()
        .any(|operation| matches!(operation, Operation::Remove(removal) if removal.member_id == id))
}

/// Moves leadership away from `id`. Succeeds once `id` is not the leader, or if leadership can't be transferred.
pub async fn hand_over(run: &Run<'_>, view: &View, id: MemberId) -> Result<(), PollError> {
    let others = view.healthy_others(id).filter_map(|other| view.answers.get_key_value(&other));
    let transferee = others
        .filter(|(_, answer)| answer.status.version.has(Feature::MoveLeader))
        .max_by_key(|(other, answer)| (!is_leaving(run, **other), answer.status.applied_index));
    let can_hand_over = view.answers.get(&id).is_some_and(|own| own.status.version.has(Feature::MoveLeader));
    match transferee.filter(|_| view.leader() == Some(id) && can_hand_over) {
        Some((transferee, _)) => send(run, run.live.client(id)?.move_leader(*transferee))
            .await
            .and(Err(PollError::not_yet("it is still the leader"))),
        None => Ok(()),
    }
}
