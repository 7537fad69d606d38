//! Removing an established member.

use futures::future::join_all;

use crate::engine::Run;
use crate::engine::live_cluster::{PollError, View, poll};
use crate::engine::quorum_gate::{CHANGE_TIMEOUT, SEE_STATUS, hand_over, is_leaving, leader, permit, send};
use crate::engine::target::Target;
use crate::etcd::{Member, MemberId, Role};
use crate::plan::Removal;
use crate::plan::quorum::Change;
use crate::problem::Result;

pub async fn remove(run: &Run<'_>, target: &Target<'_>, removal: &Removal) -> Result<bool> {
    let (id, mut changed) = (removal.member_id, false);
    let removing = poll(CHANGE_TIMEOUT, async || {
        let view = run.live.view().await;
        let mut receiver = leader(run, &view)?;
        let Some(member) = view.member(id) else { return Ok(()) };
        if removal.is_bootstrap && view.healthy_others(id).count() + 1 < view.members.len() {
            return Err(PollError::not_yet("the bootstrap member stays until every other member is a healthy voter"));
        }
        // A leader with a wrong URL for a member thinks that this member is down, and may then refuse any removal.
        if let Some(leader) = view.leader().filter(|leader| leaves_with_wrong_list(run, *leader)) {
            hand_over(run, &view, leader).await?;
        }
        if !member.is_learner {
            permit(&view, Change::RemoveVoter { is_healthy: view.is_healthy(id) }, target)?;
            hand_over(run, &view, id).await?;
        }
        // A leader that removes itself might stop before it replies, so the request goes to another member.
        if let Some(other) = view.healthy_others(id).next().filter(|_| view.leader() == Some(id)) {
            receiver = run.live.client(other)?;
        }
        if !view.answers.contains_key(&id) {
            hang_up_on(run, &view, member).await;
        }
        changed = true;
        send(run, receiver.remove(id)).await?;
        run.live.forget(id);
        Err(PollError::not_yet("it is still listed"))
    });
    removing.await.map_err(|problem| problem.remedy(SEE_STATUS))?;
    run.live.forget(id);
    await_durable(run, removal).await.map(|()| changed)
}

/// Whether the plan removes `id` and its member list lacks a majority. In a tie, no list has a majority, and the member
/// that stays is the one that the operator chose as right.
fn leaves_with_wrong_list(run: &Run<'_>, id: MemberId) -> bool {
    let cluster = run.inputs.cluster;
    is_leaving(run, id)
        && cluster.members.iter().any(|observed| observed.member.id == id && cluster.has_odd_member_list(observed))
}

/// Closes the leader's peer connections to a member that doesn't answer. A leader can get stuck in a write to a dead
/// member, and removing that member then holds up its heartbeats to all the others.
async fn hang_up_on(run: &Run<'_>, view: &View, silent: &Member) -> Option<()> {
    let (connected, leader) = (run.inputs.connected, run.inputs.cluster.host_of(view.leader()?)?);
    let port = connected.observation.host(leader)?.instance()?.settings().local_url(Role::Peer)?.port;
    connected.hosts.get(leader)?.hang_up_on(&silent.routable_peer_url()?.address, port).await;
    Some(())
}

/// Waits until the removal is on the disk of every healthy member that remains.
///
/// etcd writes the commit index to disk only with the next entry. A member that crashed before then would come back
/// still counting the removed member. So each is sent a request that goes through the log and stores nothing.
async fn await_durable(run: &Run<'_>, removal: &Removal) -> Result<()> {
    poll(CHANGE_TIMEOUT, async || {
        let view = run.live.view().await;
        leader(run, &view)?;
        let confirmations = view.healthy_others(removal.member_id).map(async |id| {
            let client = run.live.client(id)?;
            client.list_alarms().await.map_err(PollError::not_yet)?;
            let is_listed =
                client.members().await.map_err(PollError::not_yet)?.iter().any(|one| one.id == removal.member_id);
            if is_listed { Err(PollError::not_yet(format!("member {id} still lists it"))) } else { Ok(()) }
        });
        join_all(confirmations).await.into_iter().collect()
    })
    .await
}
