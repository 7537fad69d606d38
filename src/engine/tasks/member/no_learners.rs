//! Undoes a failed join of the second member on etcd 3.2 and 3.3, which have no learners.
//!
//! There the new member is a voter from the moment that it is added. If it fails, the first member has no quorum with
//! which to remove it, and must be forced back into a cluster of one.

use crate::engine::Event;
use crate::engine::Run;
use crate::engine::target::Target;
use crate::engine::tasks::data::recovery::log_of;
use crate::etcd::{Client, MemberId};
use crate::gate::PollError;
use crate::gate::poll;
use crate::host::{Host, Step, log_place};
use crate::model::EtcdInstance;
use crate::problem::{Problem, Result};
use std::time::Duration;
use tokio::time::timeout;

/// Writes are blocked meanwhile, so the new member's host gets little time to stop or start its etcd.
const STOP_DEADLINE: Duration = Duration::from_secs(5);
const RECOVERY_TIMEOUT: Duration = Duration::from_secs(120);

/// Forces the first member into a cluster of one, if the target's failed join has cost it quorum. Returns true if it
/// did. Otherwise the new member can be removed like any member.
pub async fn regain_quorum(run: &Run<'_>, target: &Target<'_>) -> Result<bool, PollError> {
    let Some(survivor) = stranded_member(run, target).await else { return Ok(false) };
    let unit = &target.config.unit;
    let stopping = timeout(STOP_DEADLINE, run.gate.stop_after_failed_join(&target.host, unit, async || Ok(()))).await;
    // If only SSH is failing, the new member could still become the leader while the survivor stops.
    if !matches!(stopping, Ok(Ok(()))) && run.gate.live.reaches(survivor, &target.config.peer.url).await {
        return Err(PollError::not_yet("etcd is running on this host, and can't be stopped"));
    }
    if stranded_member(run, target).await.is_some() {
        force_single(run, target, survivor).await?;
        return Ok(true);
    }
    // The new member came up, or became the leader, at the last moment. So it must vote on its own removal.
    timeout(STOP_DEADLINE, target.host.service(unit, &[Step::Start])).await.ok();
    Ok(false)
}

fn first_member(run: &Run<'_>, target: &Target<'_>) -> Option<(MemberId, Client)> {
    target.join().filter(|join| join.may_force_first_member)?;
    run.gate.live.voter_clients().into_iter().find(|(id, _)| Some(*id) != target.progress.member.id.get())
}

/// Records the first member's leadership epoch if it is the healthy leader, and so knows of every acknowledged write.
pub async fn note_epoch(run: &Run<'_>, target: &Target<'_>) {
    let Some((id, client)) = first_member(run, target) else { return };
    let leadership_epoch = run.gate.live.leadership_epoch(id).await;
    if client.status().await.is_ok_and(|status| status.is_leader())
        && client.ask().await.is_ok_and(|answer| answer.unhealthy_reason.is_none())
    {
        target.progress.member.sole_members_epoch.replace(leadership_epoch);
    }
}

/// Returns the first member if it has lost quorum to the new one, and can be forced into a cluster of one without
/// losing a write.
///
/// If the new member has been the leader, it may have acknowledged writes that the first doesn't know are committed.
async fn stranded_member(run: &Run<'_>, target: &Target<'_>) -> Option<MemberId> {
    let (survivor, client) = first_member(run, target)?;
    let members = client.members().await.ok().filter(|members| members.len() == 2)?;
    if !members.iter().find(|member| member.is_at(&target.config.peer.url))?.has_started() {
        return Some(survivor);
    }
    client.ask().await.ok()?.unhealthy_reason?;
    let leadership_epoch = run.gate.live.leadership_epoch(survivor).await?;
    (Some(leadership_epoch) == *target.progress.member.sole_members_epoch.borrow()).then_some(survivor)
}

/// Restarts `survivor` as a cluster of one, and waits until it is healthy.
async fn force_single(run: &Run<'_>, target: &Target<'_>, survivor: MemberId) -> Result<()> {
    let connected = run.inputs.connected;
    let found = run.inputs.cluster.host_of(survivor).and_then(|name| {
        let instance = connected.observation.host(name)?.instance()?;
        let unit = instance.unit.as_ref()?;
        Some((connected.hosts.get(name)?, unit, instance))
    });
    let (host, unit, instance) = found.ok_or_else(|| Problem::new("the remaining member has no unit to restart"))?;

    target.progress.member.id.get().into_iter().for_each(|id| run.gate.live.forget(id));
    run.gate.live.hang_up(survivor);
    let backup = format!("{}/before-force", run.backups);
    // This check runs if the stop must be sent again. A survivor that is down has been stopped already, and only the
    // script's answer was lost.
    let is_still_safe = async || {
        let is_one_of_two = run.gate.live.client(survivor)?.members().await.is_ok_and(|members| members.len() == 2);
        let has_recovered = is_one_of_two && stranded_member(run, target).await.is_none();
        run.gate.live.hang_up(survivor);
        if has_recovered { Err(Problem::new("the second member has started in the meantime")) } else { Ok(()) }
    };
    let forced = match run.gate.stop_after_failed_join(host, &unit.name, is_still_safe).await {
        Ok(()) => force_single_member(host, instance, &backup).await,
        Err(problem) => Err(problem),
    };
    host.service(&unit.name, &[Step::Start]).await?;
    let is_copied = forced?;
    if is_copied {
        let what = "data from before the forced restart";
        run.inputs.listener.on_event(&Event::Saved { host: &host.name, what, path: &backup });
    } else {
        let warning = Problem::new(format!(
            "this member's data could not be copied to {backup}; scaleup continued without the copy, to restore quorum"
        ));
        run.inputs.listener.on_event(&Event::Warning(&warning.at(&host.name)));
    }
    let recovered = poll(RECOVERY_TIMEOUT, async || {
        let view = run.gate.live.view().await;
        if view.members.len() == 1 && view.is_healthy(survivor) {
            Ok(())
        } else {
            Err(PollError::not_yet("this member has not restarted as a single-member cluster"))
        }
    });
    recovered
        .await
        .map_err(|problem| problem.at(&host.name).remedy(format!("See {} on the host.", log_place(&unit.name))))
}

/// Forces a cluster of one by appending to the log, as `recover` does. Returns true if its data could be copied first.
async fn force_single_member(host: &Host, instance: &EtcdInstance, backup: &str) -> Result<bool> {
    let log = log_of(host, Some(instance)).await?;
    if !log.can_force_single_member() {
        return Err(Problem::new("this member's log does not list it as a voter").at(&host.name));
    }
    let is_copied = host.append_to_log(&log.force_single(None), &instance.stores(), backup, None).await.is_ok();
    if !is_copied {
        host.append_to_log(&log.force_single(None), &[], backup, None).await?;
    }
    Ok(is_copied)
}
