//! Enables and cancels a downgrade of the cluster's version.

use crate::engine::Run;
use crate::engine::target::Target;
use crate::gate::CHANGE_TIMEOUT;
use crate::gate::PollError;
use crate::gate::Request;
use crate::gate::SEE_STATUS;
use crate::gate::poll;
use crate::plan::Downgrade;
use crate::problem::Result;

/// Enables the downgrade, and waits until every member has removed from its database what the older series doesn't
/// know.
pub async fn enable(run: &Run<'_>, target: &Target<'_>, downgrade: &Downgrade) -> Result<bool> {
    let (series, mut changed) = (Some(downgrade.target), false);
    let enabling = poll(CHANGE_TIMEOUT, async || {
        let view = run.gate.live.view().await;
        view.require_leader()?;
        if view.answers.values().all(|answer| answer.status.downgrade_target != series) {
            changed = true;
            // After an upgrade or a cancelled downgrade, etcd refuses until the cluster's version has risen.
            let sent = run.gate.send(&view, Request::EnableDowngrade(downgrade.target)).await;
            sent.map_err(|(PollError::Fatal(problem) | PollError::NotYet(problem))| PollError::NotYet(problem))?;
        }
        for member in &view.members {
            let status = view.answers.get(&member.id).map(|answer| &answer.status);
            if !status.is_some_and(|status| status.downgrade_target == series && status.storage_version == series) {
                let cause =
                    format!("the database of {} is not ready for etcd {}", member.label(), downgrade.target.series());
                return Err(PollError::not_yet(cause));
            }
        }
        Ok(())
    });
    enabling.await.map_err(|problem| problem.remedy(SEE_STATUS))?;
    target.progress.is_done.set(true);
    Ok(changed)
}

pub async fn cancel(run: &Run<'_>, target: &Target<'_>) -> Result<bool> {
    let cancelling = poll(CHANGE_TIMEOUT, async || {
        run.gate.send(&run.gate.live.view().await, Request::CancelDowngrade).await?;
        // etcd reports success even if the request has failed, so check the members' status.
        if run.gate.live.view().await.answers.values().any(|answer| answer.status.downgrade_target.is_some()) {
            return Err(PollError::not_yet("the downgrade is still enabled"));
        }
        Ok(())
    });
    cancelling.await.map_err(|problem| problem.remedy(SEE_STATUS))?;
    target.progress.is_done.set(true);
    Ok(true)
}
