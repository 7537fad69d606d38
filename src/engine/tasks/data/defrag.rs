//! Compacts the history, and has one member rewrite its database.

use futures::future::try_join_all;

use crate::engine::Run;
use crate::engine::target::Target;
use crate::gate::CHANGE_TIMEOUT;
use crate::gate::PollError;
use crate::gate::Request;
use crate::gate::SEE_STATUS;
use crate::gate::StopReason;
use crate::gate::poll;
use crate::problem::Result;

/// Compacts the history. The request goes to every voter, so that each has freed the space before it is defragmented.
pub async fn compact(run: &Run<'_>) -> Result<bool> {
    let compacting = poll(CHANGE_TIMEOUT, async || {
        let view = run.gate.live.view().await;
        let revision = run.gate.live.leader(&view)?.status().await.map_err(PollError::not_yet)?.revision;
        let voters = run.gate.live.voter_clients().into_iter();
        try_join_all(voters.map(|(id, _)| run.gate.send_to(id, &view, Request::Compact(revision)))).await.map(drop)
    });
    compacting.await.map(|()| true).map_err(|problem| problem.remedy(SEE_STATUS))
}

pub async fn defragment(run: &Run<'_>, target: &Target<'_>) -> Result<bool> {
    let id = target.member_id()?;
    let has_snapshot = target.has_snapshot();
    let view_if_healthy = async || {
        let view = run.gate.live.view().await;
        if view.is_healthy(id) { Ok(view) } else { Err(PollError::not_yet("the member is not healthy")) }
    };
    let defragmenting = async {
        poll(CHANGE_TIMEOUT, async || {
            // A member serves nothing while it is defragmented, so it is treated as if it restarted.
            run.gate.prepare_stop(StopReason::Restart { member: id, has_snapshot }).await?;
            // Defragmenting a member that is catching up could corrupt its data.
            let view = view_if_healthy().await?;
            run.gate.send_to(id, &view, Request::Defragment { member: id, has_snapshot }).await
        })
        .await?;
        poll(CHANGE_TIMEOUT, view_if_healthy).await
    };
    defragmenting
        .await
        .map_err(|problem| problem.remedy("Check the member's log, and the free space in its data folder."))?;
    target.progress.is_done.set(true);
    Ok(true)
}
