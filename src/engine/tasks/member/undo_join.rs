//! Removes a new member again after its join has failed.

use super::no_learners;
use crate::engine::Run;
use crate::engine::target::Target;
use crate::engine::tasks::member::remove::await_durable;
use crate::engine::tasks::member::remove::request_removal;
use crate::gate::CHANGE_TIMEOUT;
use crate::gate::PollError;
use crate::gate::poll;
use crate::problem::Result;

pub async fn remove(run: &Run<'_>, target: &Target<'_>) -> Result<bool> {
    if !target.progress.member.owns_registration.get() {
        return Ok(false);
    }
    let (mut changed, mut removed) = (false, None);
    let removing = poll(CHANGE_TIMEOUT, async || {
        if no_learners::regain_quorum(run, target).await? {
            changed = true;
            return Ok(());
        }
        let view = run.gate.live.view().await;
        view.require_leader()?;
        let Some(member) = view.members.iter().find(|member| member.is_at(&target.config.peer.url)) else {
            return Ok(());
        };
        let has_no_answer = !member.is_pending() && !view.answers.contains_key(&member.id);
        if has_no_answer && run.gate.live.count_as_voter(member.id) {
            return Err(PollError::not_yet("the member's health is not known"));
        }
        (changed, removed) = (true, Some(member.id));
        request_removal(run, &view, member).await
    });
    removing.await.map_err(|problem| {
        problem.remedy(format!(
            "Get etcd running on {}, whose data is left in place. If that host is permanently lost and the cluster \
             has no quorum, run `scaleup recover`.",
            target.host_name()
        ))
    })?;
    if let Some(id) = target.progress.member.id.take() {
        run.gate.live.forget(id);
        target.progress.member.former_id.set(Some(id));
    }
    target.progress.member.owns_registration.set(false);
    if let Some(id) = removed {
        await_durable(run, id).await?;
    }
    Ok(changed)
}
