//! Checks that each operation had its intended effect, however its playbook was edited.

use super::target::Target;
use crate::engine::Run;
use crate::engine::tasks::member::wait::same_data;
use crate::gate::CHANGE_TIMEOUT;
use crate::gate::PollError;
use crate::gate::SEE_STATUS;
use crate::gate::View;
use crate::gate::poll;
use crate::plan::quorum::VoterCount;
use crate::plan::{Operation, OperationKind};
use crate::problem::{Problem, Result};

pub async fn check_postconditions(run: &Run<'_>, operation_kind: OperationKind, target: &Target<'_>) -> Result<()> {
    let unfinished = |what: String| {
        Problem::new(format!("{operation_kind}.yml ended, but {what}"))
            .remedy("Compare the playbook with the one that `scaleup init` writes.")
    };
    let confirmed = match (operation_kind, target.operation) {
        (OperationKind::Convert | OperationKind::Join, _) => {
            let voting = await_view(run, |view| votes(run, view, target, &unfinished)).await;
            let is_compared = target.progress.member.id.get().is_some_and(|id| run.compared.borrow().contains(&id));
            if voting.is_ok() && operation_kind == OperationKind::Join && !is_compared {
                same_data(run, target).await
            } else {
                voting
            }
        }
        (_, Operation::Remove(removal)) => {
            let is_gone = |view: &View| match (view.leader(), view.member(removal.member_id)) {
                (None, _) => Err(PollError::not_yet("there is no healthy leader")),
                (_, Some(_)) => Err(unfinished("the host is still a member".into()).into()),
                (_, None) => Ok(()),
            };
            await_view(run, is_gone).await
        }
        (_, Operation::Trust(_)) if !target.progress.service.has_restarted.get() => {
            Err(unfinished("etcd has not restarted".into()))
        }
        (_, Operation::Repoint(_)) if !target.progress.client.borrow().is_finished => {
            Err(unfinished("the member was not confirmed healthy with its new files".into()))
        }
        (
            _,
            Operation::Roll(_)
            | Operation::Renumber(_)
            | Operation::Defrag(_)
            | Operation::RaftSnapshot(_)
            | Operation::Downgrade(_)
            | Operation::Reinstall(_),
        ) if !target.progress.is_done.get() => {
            Err(unfinished("no task has confirmed that the operation is complete".into()))
        }
        (OperationKind::Kubeadm | OperationKind::Users | OperationKind::Auth | OperationKind::DeleteCa, _)
            if !target.progress.is_done.get() =>
        {
            Err(unfinished("no task has confirmed that the operation is complete".into()))
        }
        (_, Operation::Settle(resumed_roll))
            if resumed_roll.puts_back && !target.progress.files.are_rolled_back.get() =>
        {
            Err(unfinished("the member has not been rolled back".into()))
        }
        (_, Operation::Stop(_) | Operation::Retire(_)) if !target.progress.service.is_stopped_permanently.get() => {
            Err(unfinished("etcd has not been stopped".into()))
        }
        (_, Operation::Start(start)) if start.awaits_join => Ok(()),
        (_, Operation::Renumber(renumbering)) if renumbering.is_offline => Ok(()),
        (_, Operation::Renumber(_)) => await_view(run, |view| is_at_new_address(view, target, &unfinished)).await,
        (OperationKind::Create, _)
        | (
            _,
            Operation::Start(_)
            | Operation::Trust(_)
            | Operation::Roll(_)
            | Operation::Revive(_)
            | Operation::Recover(_)
            | Operation::Restore(_),
        ) => {
            let serves = |view: &View| {
                if target.progress.member.id.get().is_some_and(|id| view.is_healthy(id)) {
                    Ok(())
                } else {
                    Err(PollError::NotYet(unfinished("the member is not healthy".into())))
                }
            };
            let serving = await_view(run, serves).await;
            if serving.is_ok() && operation_kind == OperationKind::Recover {
                applies_requests(run, target).await
            } else {
                serving
            }
        }
        _ => Ok(()),
    };
    confirmed.map_err(|problem| problem.at(target.operation.subject()))
}

/// Checks that the member applies a new request. A member whose log has lost entries that its database holds still
/// serves reads, but silently skips writes.
async fn applies_requests(run: &Run<'_>, target: &Target<'_>) -> Result<()> {
    let client = run.gate.live.client(target.progress.member.id.get().unwrap_or_default())?;
    let applied = poll(CHANGE_TIMEOUT, async || client.list_alarms().await.map(drop).map_err(PollError::not_yet)).await;
    applied.map_err(|problem| {
        problem
            .context("the member does not apply new requests, so the end of its log may be missing")
            .remedy("Save its database with `scaleup snapshot FILE`, and run `scaleup recover --from-snapshot FILE`.")
    })
}

async fn await_view(run: &Run<'_>, holds: impl Fn(&View) -> Result<(), PollError>) -> Result<()> {
    poll(CHANGE_TIMEOUT, async || holds(&run.gate.live.view().await)).await
}

fn is_at_new_address(
    view: &View,
    target: &Target<'_>,
    unfinished: &dyn Fn(String) -> Problem,
) -> Result<(), PollError> {
    let (id, url) = (target.member_id()?, target.operation.roll().and_then(|roll| roll.new_peer_url.as_ref()));
    let is_stored = view.member(id).is_some_and(|member| url.is_none_or(|url| member.is_at(url)));
    let problem = unfinished("the member is not healthy at its new address".into());
    if is_stored && view.is_healthy(id) { Ok(()) } else { Err(PollError::NotYet(problem)) }
}

/// Succeeds if the target's member is a voter and every voter is healthy.
fn votes(
    run: &Run<'_>,
    view: &View,
    target: &Target<'_>,
    unfinished: &dyn Fn(String) -> Problem,
) -> Result<(), PollError> {
    let url = &target.config.peer.url;
    let member = view.members.iter().find(|member| member.is_at(url) && !member.is_pending());
    if member.is_none() && view.leader().is_some() {
        return Err(unfinished(format!("there is no voter at {url}")).into());
    }
    let VoterCount { voters, healthy } = view.voter_count();
    if let Some(member) = member {
        run.gate.live.count_as_voter(member.id);
    }
    if member.is_some() && healthy == voters {
        return Ok(());
    }
    let problem = Problem::new(format!("only {healthy} of {voters} voters are healthy"));
    Err(PollError::NotYet(problem.remedy(SEE_STATUS)))
}
