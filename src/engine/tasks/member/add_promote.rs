//! Adding, promoting and updating a member: one change at a time, sent to the leader, and read back.

use futures::future::join_all;

use super::undo_join;
use crate::engine::Run;
use crate::engine::live_cluster::{PollError, View, poll};
use crate::engine::quorum_gate::{CHANGE_TIMEOUT, leader, permit, send};
use crate::engine::target::{Target, initial_cluster};
use crate::engine::tasks::member_id;
use crate::engine::tasks::tls::certificates;
use crate::etcd::{CallError, Feature, Member};
use crate::plan::Join;
use crate::plan::quorum::Change;
use crate::problem::{Problem, Result};

pub async fn add(run: &Run<'_>, target: &Target<'_>) -> Result<bool> {
    let Some(join) = target.join() else { return Ok(false) };
    if target.progress.is_on_trial.get() {
        return Err(Problem::new("its trial is still running").remedy("Put trial_stop back in prepare.yml."));
    }
    // Prepare the route first. Once a voter is added to a cluster of one, writes wait until that voter is up.
    let route = certificates::admin_route(run, target, target.config.client.local_url.clone()).await?;

    let (changed, (member, members)) = match listing_while_silent(run, target) {
        Some(listing) => (false, listing),
        None => {
            undo_join::note_epoch(run, target).await;
            let changed =
                poll(CHANGE_TIMEOUT, async || register(run, target, join, &run.live.view().await).await).await?;
            (changed, await_listing(run, target).await?)
        }
    };
    target.progress.member_id.set(Some(member.id));
    target.progress.initial_cluster.replace(initial_cluster(&members, member.id, &target.config.name));
    run.live.enrol(member.id, route, !member.is_pending());
    Ok(changed)
}

/// Returns the registered member and the observed member list, if no member answers. A sole member that restarts after
/// adding a voter answers nobody until that voter is up. Its list can't change meanwhile.
fn listing_while_silent(run: &Run<'_>, target: &Target<'_>) -> Option<(Member, Vec<Member>)> {
    let cluster = run.inputs.cluster;
    let own = cluster
        .member_on(target.host_name())
        .filter(|observed| !observed.member.has_started() && cluster.is_silent())?;
    Some((own.member.clone(), cluster.members.iter().map(|observed| observed.member.clone()).collect()))
}

async fn register(run: &Run<'_>, target: &Target<'_>, join: &Join, view: &View) -> Result<bool, PollError> {
    let (url, owned) = (&target.config.peer.url, &target.progress.owns_registration);
    let is_ours = |member: &&Member| member.is_at(url) && owned.get();
    if let Some(other) =
        view.members.iter().find(|member| !is_ours(member) && (member.is_pending() || member.is_at(url)))
    {
        let cause = format!("someone else has added a member at {} since the plan was made", other.peer_urls.join(","));
        return Err(Problem::new(cause).remedy("Let that join finish.").into());
    }
    if let Some(member) = view.members.iter().find(is_ours) {
        if !member.has_started() || join.has_own_data {
            return Ok(false);
        }
        // The member has lost the log that it once acknowledged, and would panic under its old ID. It must be added
        // anew.
        if !member.is_learner {
            return Err(Problem::new("it has become a voter since the plan was made").into());
        }
        send(run, leader(run, view)?.remove(member.id)).await?;
        return Err(PollError::not_yet("its earlier registration is still listed"));
    }
    permit(view, if join.as_learner { Change::AddLearner } else { Change::AddVoter }, target)?;
    if join.as_learner && !view.answers.values().all(|answer| answer.status.version.has(Feature::Learners)) {
        return Err(Problem::new("a member has gone back to a version without learners").into());
    }
    let mut alarms = view.answers.values().flat_map(|answer| &answer.status.alarms);
    if let Some(alarm) = alarms.find(|alarm| !run.inputs.cluster.has_alarm(**alarm)) {
        return Err(Problem::new(format!("the {alarm} alarm has been raised since the plan was made")).into());
    }
    let leader = leader(run, view)?;
    let call = async {
        let result = leader.add(url, join.as_learner).await;
        owned.set(owned.get() || !matches!(result, Err(CallError::Refused(_))));
        result
    };
    send(run, call).await.map(|()| true)
}

/// Waits until every voter lists the new member. A new member believes the first peer that answers it, so all of them
/// must know of it.
async fn await_listing(run: &Run<'_>, target: &Target<'_>) -> Result<(Member, Vec<Member>)> {
    poll(CHANGE_TIMEOUT, async || {
        let lists =
            join_all(run.live.voter_clients().into_iter().map(async |(_, client)| client.members().await)).await;
        let mut agreed: Option<(Member, Vec<Member>)> = None;
        for list in lists {
            let list = list.map_err(PollError::not_yet)?;
            let found = list.iter().find(|member| member.is_at(&target.config.peer.url)).cloned();
            let member = found.filter(|member| agreed.as_ref().is_none_or(|(first, _)| first.id == member.id));
            agreed = Some((member.ok_or_else(|| PollError::not_yet("a member has not heard of the newcomer"))?, list));
        }
        agreed.ok_or_else(|| PollError::not_yet("no member answers"))
    })
    .await
}

pub async fn promote(run: &Run<'_>, target: &Target<'_>) -> Result<bool> {
    let id = member_id(target)?;
    let mut changed = false;
    poll(CHANGE_TIMEOUT, async || {
        let view = run.live.view().await;
        let leader = leader(run, &view)?;
        if !view.member(id).ok_or_else(|| Problem::new("it is no longer a member"))?.is_learner {
            return Ok(());
        }
        permit(&view, Change::Promote, target)?;
        // Wait for the learner to catch up, since etcd's own check passes a learner that is 10% behind, or dead.
        let committed = view.answers.values().map(|answer| answer.status.committed_index).max().unwrap_or(0);
        super::wait::has_applied(run, id, committed).await?;
        changed = true;
        send(run, leader.promote(id)).await
    })
    .await?;
    run.live.count_as_voter(id);
    Ok(changed)
}

pub async fn update(run: &Run<'_>, target: &Target<'_>) -> Result<bool> {
    let (id, url) = (member_id(target)?, &target.config.peer.url);
    let mut changed = false;
    poll(CHANGE_TIMEOUT, async || {
        let view = run.live.view().await;
        let leader = leader(run, &view)?;
        match &view.members[..] {
            [sole] if sole.peer_urls == [url.to_string()] => Ok(()),
            [_] => {
                changed = true;
                send(run, leader.update(id, vec![url.to_string()])).await?;
                Err(PollError::not_yet("the old peer URL is still listed"))
            }
            _ => Err(Problem::new("it is no longer the only member").into()),
        }
    })
    .await?;
    Ok(changed)
}
