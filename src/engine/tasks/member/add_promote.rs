//! Adds a member and promotes it. Each change is sent to the leader, and then read back.

use futures::future::join_all;

use super::no_learners;
use crate::engine::Run;
use crate::engine::operation_state::initial_cluster;
use crate::engine::target::Target;
use crate::engine::tasks::tls::certificates;
use crate::etcd::{Feature, Member};
use crate::gate::CHANGE_TIMEOUT;
use crate::gate::PollError;
use crate::gate::Request;
use crate::gate::View;
use crate::gate::poll;
use crate::plan::Join;
use crate::problem::{Problem, Result};

pub async fn add(run: &Run<'_>, target: &Target<'_>) -> Result<bool> {
    let Some(join) = target.join() else { return Ok(false) };
    if target.progress.service.is_on_trial.get() {
        return Err(Problem::new("the etcd from the trial start is still running")
            .remedy("Put trial_stop back in prepare.yml."));
    }
    // Prepare the route first. Once a voter is added to a cluster of one, writes wait until that voter is up.
    let route = certificates::admin_route(run, target, target.config.client.local_url.clone()).await?;

    let (changed, (member, members)) = match listing_while_silent(run, target) {
        Some(listing) => (false, listing),
        None => {
            no_learners::note_epoch(run, target).await;
            let changed =
                poll(CHANGE_TIMEOUT, async || register(run, target, join, &run.gate.live.view().await).await).await?;
            (changed, await_listing(run, target).await?)
        }
    };
    target.progress.member.id.set(Some(member.id));
    target.progress.member.initial_cluster.replace(initial_cluster(&members, member.id, &target.config.name));
    run.gate.live.add_route(member.id, route, !member.is_pending());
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
    let (url, owned) = (&target.config.peer.url, &target.progress.member.owns_registration);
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
        // again.
        if !member.is_learner {
            return Err(Problem::new("this member has become a voter since the plan was made").into());
        }
        run.gate.send(view, Request::Remove(member.id)).await?;
        return Err(PollError::not_yet("this host's earlier entry is still in the member list"));
    }
    let request = if join.as_learner {
        Request::AddLearner(url)
    } else {
        Request::AddVoter { peer_url: url, has_snapshot: target.has_snapshot() }
    };
    run.gate.check(view, request)?;
    if join.as_learner && !view.answers.values().all(|answer| answer.status.version.has(Feature::Learners)) {
        return Err(Problem::new("a member has gone back to a version without learners").into());
    }
    let mut alarms = view.answers.values().flat_map(|answer| &answer.status.alarms);
    if let Some(alarm) = alarms.find(|alarm| !run.inputs.cluster.has_alarm(**alarm)) {
        return Err(Problem::new(format!("the {alarm} alarm has been raised since the plan was made")).into());
    }
    let changes_before = run.gate.changes();
    let sent = run.gate.send(view, request).await;
    // Unless etcd refused, the member may have been added, even if no reply came.
    owned.set(owned.get() || run.gate.changes() > changes_before);
    sent.map(|()| true)
}

/// Waits until every voter lists the new member. A new member believes the first peer that answers it, so all of them
/// must know of it.
async fn await_listing(run: &Run<'_>, target: &Target<'_>) -> Result<(Member, Vec<Member>)> {
    poll(CHANGE_TIMEOUT, async || {
        let lists =
            join_all(run.gate.live.voter_clients().into_iter().map(async |(_, client)| client.members().await)).await;
        let mut agreed: Option<(Member, Vec<Member>)> = None;
        for list in lists {
            let list = list.map_err(PollError::not_yet)?;
            let found = list.iter().find(|member| member.is_at(&target.config.peer.url)).cloned();
            let member = found.filter(|member| agreed.as_ref().is_none_or(|(first, _)| first.id == member.id));
            agreed =
                Some((member.ok_or_else(|| PollError::not_yet("a member does not list the new member yet"))?, list));
        }
        agreed.ok_or_else(|| PollError::not_yet("no member answers"))
    })
    .await
}

pub async fn promote(run: &Run<'_>, target: &Target<'_>) -> Result<bool> {
    let id = target.member_id()?;
    let mut changed = false;
    poll(CHANGE_TIMEOUT, async || {
        let view = run.gate.live.view().await;
        view.require_leader()?;
        if !view.member(id).ok_or_else(|| Problem::new("this host is no longer a member"))?.is_learner {
            return Ok(());
        }
        run.gate.check(&view, Request::Promote(id))?;
        // Wait for the learner to catch up, since etcd's own check passes a learner that is 10% behind, or dead.
        let committed = view.answers.values().map(|answer| answer.status.committed_index).max().unwrap_or(0);
        super::wait::has_applied(run, id, committed).await?;
        changed = true;
        run.gate.send(&view, Request::Promote(id)).await
    })
    .await?;
    run.gate.live.count_as_voter(id);
    Ok(changed)
}
