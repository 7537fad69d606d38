//! Compacts the history, and has one member rewrite its database.

use futures::future::try_join_all;

use crate::engine::live_cluster::{PollError, poll};
use crate::engine::quorum_gate::{CHANGE_TIMEOUT, SEE_STATUS, leader, send};
use crate::engine::target::Target;
use crate::engine::tasks::member_id;
use crate::engine::{Run, quorum_gate};
use crate::plan::quorum::Change;
use crate::problem::Result;

/// Compacts the history. The request goes to every voter, so that each has freed the space before it is defragmented.
pub async fn compact(run: &Run<'_>) -> Result<bool> {
    let compacting = poll(CHANGE_TIMEOUT, async || {
        let revision = leader(run, &run.live.view().await)?.status().await.map_err(PollError::not_yet)?.revision;
        let clients = run.live.voter_clients();
        send(run, async { try_join_all(clients.iter().map(|(_, client)| client.compact(revision))).await.map(drop) })
            .await
    });
    compacting.await.map(|()| true).map_err(|problem| problem.remedy(SEE_STATUS))
}

pub async fn defragment(run: &Run<'_>, target: &Target<'_>) -> Result<bool> {
    let id = member_id(target)?;
    let is_healthy = async || match run.live.view().await.is_healthy(id) {
        true => Ok(()),
        false => Err(PollError::not_yet("it is not healthy")),
    };
    let defragmenting = async {
        poll(CHANGE_TIMEOUT, async || {
            // Defragmenting a member that is catching up could corrupt its data.
            is_healthy().await?;
            quorum_gate::before_stop(run, target, |is_healthy| Change::RestartVoter { is_healthy }).await?;
            send(run, run.live.client(id)?.defragment()).await
        })
        .await?;
        poll(CHANGE_TIMEOUT, is_healthy).await
    };
    defragmenting.await.map_err(|problem| problem.remedy("Check its log, and the free space in its data folder."))?;
    target.progress.roll.is_done.set(true);
    Ok(true)
}
