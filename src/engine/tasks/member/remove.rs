//! Removes a member from the cluster.

use futures::future::join_all;

use crate::engine::Run;
use crate::etcd::{Member, MemberId, Role};
use crate::gate::CHANGE_TIMEOUT;
use crate::gate::PollError;
use crate::gate::Request;
use crate::gate::SEE_STATUS;
use crate::gate::View;
use crate::gate::poll;
use crate::plan::Removal;
use crate::problem::Result;

pub async fn remove(run: &Run<'_>, removal: &Removal) -> Result<bool> {
    let (id, mut changed) = (removal.member_id, false);
    let removing = poll(CHANGE_TIMEOUT, async || {
        let view = run.gate.live.view().await;
        let leader = view.require_leader()?;
        let Some(member) = view.member(id) else { return Ok(()) };
        if removal.is_bootstrap && view.healthy_others(id).count() + 1 < view.members.len() {
            return Err(PollError::not_yet("the bootstrap member stays until every other member is a healthy voter"));
        }
        // A leader with a wrong URL for a member thinks that this member is down, and may then refuse any removal.
        if leaves_with_wrong_list(run, leader) {
            run.gate.hand_over(&view, leader, None).await?;
        }
        changed = true;
        request_removal(run, &view, member).await
    });
    removing.await.map_err(|problem| problem.remedy(SEE_STATUS))?;
    await_durable(run, id).await.map(|()| changed)
}

/// Asks etcd to remove a member, after moving leadership away from it. This never succeeds: the caller's next attempt
/// finds out whether the member has gone.
pub async fn request_removal(run: &Run<'_>, view: &View, member: &Member) -> Result<(), PollError> {
    let (id, leader) = (member.id, view.require_leader()?);
    run.gate.check(view, Request::Remove(id))?;
    run.gate.hand_over(view, id, None).await?;
    // A leader that removes itself might stop before it replies, so the request goes to another member.
    let receiver = if leader == id { view.healthy_others(id).next().unwrap_or(leader) } else { leader };
    if !view.answers.contains_key(&id) {
        hang_up_on(run, view, member).await;
    }
    run.gate.send_to(receiver, view, Request::Remove(id)).await?;
    run.gate.live.forget(id);
    Err(PollError::not_yet("the removed member is still in the member list"))
}

/// Whether the plan removes `id` and its member list lacks a majority. In a tie, no list has a majority, and the member
/// that stays is the one that the operator chose as right.
fn leaves_with_wrong_list(run: &Run<'_>, id: MemberId) -> bool {
    let cluster = run.inputs.cluster;
    run.gate.is_leaving(id)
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
pub async fn await_durable(run: &Run<'_>, removed: MemberId) -> Result<()> {
    run.gate.live.forget(removed);
    poll(CHANGE_TIMEOUT, async || {
        let view = run.gate.live.view().await;
        view.require_leader()?;
        let confirmations = view.healthy_others(removed).map(async |id| {
            let client = run.gate.live.client(id)?;
            client.list_alarms().await.map_err(PollError::not_yet)?;
            let is_listed = client.members().await.map_err(PollError::not_yet)?.iter().any(|one| one.id == removed);
            if is_listed {
                Err(PollError::not_yet(format!("member {id} still lists the removed member")))
            } else {
                Ok(())
            }
        });
        join_all(confirmations).await.into_iter().collect()
    })
    .await
}
