//! Removes a new member again after its join has failed.

use std::time::Duration;

use tokio::time::timeout;

use crate::engine::live_cluster::{PollError, poll};
use crate::engine::quorum_gate::{CHANGE_TIMEOUT, hand_over, leader, permit, send};
use crate::engine::target::Target;
use crate::engine::{Event, Run};
use crate::etcd::{Client, MemberId};
use crate::host::{Host, Step, log_place};
use crate::model::{EtcdInstance, is_pod};
use crate::plan::quorum::Change;
use crate::problem::{Problem, Result};

/// Writes are blocked meanwhile, so the new member's host gets little time to stop or start its etcd.
const STOP_DEADLINE: Duration = Duration::from_secs(5);
const RECOVERY_TIMEOUT: Duration = Duration::from_secs(120);

pub async fn remove(run: &Run<'_>, target: &Target<'_>) -> Result<bool> {
    if !target.progress.owns_registration.get() {
        return Ok(false);
    }
    let mut changed = false;
    let removing = poll(CHANGE_TIMEOUT, async || {
        if let Some(survivor) = stranded_member(run, target).await {
            let unit = &target.config.unit;
            let stopping = timeout(STOP_DEADLINE, target.host.service(unit, &[Step::Stop])).await;
            // If only SSH is failing, the new member could still become the leader while the survivor stops.
            if !matches!(stopping, Ok(Ok(_))) && run.live.reaches(survivor, &target.config.peer.url).await {
                return Err(PollError::not_yet("its etcd is running, and can't be stopped"));
            }
            if stranded_member(run, target).await.is_some() {
                changed = true;
                return Ok(force_single(run, target, survivor).await?);
            }
            // The new member came up, or became the leader, at the last moment. So it must vote on its own removal.
            timeout(STOP_DEADLINE, target.host.service(unit, &[Step::Start])).await.ok();
        }
        let view = run.live.view().await;
        let leader = leader(run, &view)?;
        let Some(member) = view.members.iter().find(|member| member.is_at(&target.config.peer.url)) else {
            return Ok(());
        };
        if !member.is_learner {
            if member.has_started() && !view.answers.contains_key(&member.id) && run.live.count_as_voter(member.id) {
                return Err(PollError::not_yet("its health is not known"));
            }
            permit(&view, Change::RemoveVoter { is_healthy: view.is_healthy(member.id) }, target)?;
            hand_over(run, &view, member.id).await?;
        }
        changed = true;
        send(run, leader.remove(member.id)).await?;
        run.live.forget(member.id);
        Err(PollError::not_yet("it is still listed"))
    });
    removing.await.map_err(|problem| {
        problem.remedy(format!(
            "Get etcd running on {}, whose data is left in place. If it is gone for good and quorum with it, run \
             `scaleup recover`.",
            target.host_name()
        ))
    })?;
    if let Some(id) = target.progress.member_id.take() {
        run.live.forget(id);
        target.progress.former_id.set(Some(id));
    }
    target.progress.owns_registration.set(false);
    Ok(changed)
}

fn first_member(run: &Run<'_>, target: &Target<'_>) -> Option<(MemberId, Client)> {
    target.join().filter(|join| join.may_force_first_member)?;
    run.live.voter_clients().into_iter().find(|(id, _)| Some(*id) != target.progress.member_id.get())
}

/// Records the first member's leadership epoch if it is the healthy leader, and so knows of every acknowledged write.
pub async fn note_epoch(run: &Run<'_>, target: &Target<'_>) {
    let Some((id, client)) = first_member(run, target) else { return };
    let leadership_epoch = run.live.leadership_epoch(id).await;
    if client.status().await.is_ok_and(|status| status.is_leader())
        && client.ask().await.is_ok_and(|answer| answer.unhealthy_reason.is_none())
    {
        target.progress.sole_members_epoch.replace(leadership_epoch);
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
    let leadership_epoch = run.live.leadership_epoch(survivor).await?;
    (Some(leadership_epoch) == *target.progress.sole_members_epoch.borrow()).then_some(survivor)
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

    target.progress.member_id.get().into_iter().for_each(|id| run.live.forget(id));
    run.live.hang_up(survivor);
    run.touched.set(true);
    let backup = format!("{}/before-force", run.backups);
    // This check runs if the script must be sent again. A survivor that is down or alone has been forced already, and
    // only the script's answer was lost.
    let is_still_safe = async || {
        let is_one_of_two = run.live.client(survivor)?.members().await.is_ok_and(|members| members.len() == 2);
        let has_recovered = is_one_of_two && stranded_member(run, target).await.is_none();
        run.live.hang_up(survivor);
        if has_recovered { Err(Problem::new("its second member has come up meanwhile")) } else { Ok(()) }
    };
    let env_file = unit.config_file.as_ref().filter(|_| unit.config_format.is_env_file() && !is_pod(&unit.name));
    let is_copied = match env_file {
        Some(file) => host.force_single_member(&unit.name, file, &backup, &instance.stores(), is_still_safe).await?,
        None => {
            let was_forced_single = match host.service_checked(&unit.name, &[Step::Stop], is_still_safe).await {
                Ok(_) => force_single_member(host, instance, &backup).await,
                Err(problem) => Err(problem),
            };
            host.service(&unit.name, &[Step::Start]).await?;
            was_forced_single?
        }
    };
    if is_copied {
        let what = "data from before the forced restart";
        run.inputs.listener.hear(&Event::Saved { host: &host.name, what, path: &backup });
    } else {
        let warning = Problem::new(format!("its data could not be copied to {backup}; quorum was put first"));
        run.inputs.listener.hear(&Event::Warning(&warning.at(&host.name)));
    }
    let recovered = poll(RECOVERY_TIMEOUT, async || {
        let view = run.live.view().await;
        if view.members.len() == 1 && view.is_healthy(survivor) {
            Ok(())
        } else {
            Err(PollError::not_yet("it has not come back as a cluster of one"))
        }
    });
    recovered.await.map_err(|problem| problem.at(&host.name).remedy(format!("See {} there.", log_place(&unit.name))))
}

/// Forces a cluster of one by appending to the log, as `recover` does. This is for a member with no env file that could
/// hold `force-new-cluster` for a single start. Returns true if its data could be copied first.
async fn force_single_member(host: &Host, instance: &EtcdInstance, backup: &str) -> Result<bool> {
    let log = crate::engine::tasks::data::recovery::log_of(host, Some(instance)).await?;
    if !log.can_force_single_member() {
        return Err(Problem::new("its log does not show it as a voter").at(&host.name));
    }
    let is_copied = host.append_to_log(&log.force_single(), &instance.stores(), backup, None).await.is_ok();
    if !is_copied {
        host.append_to_log(&log.force_single(), &[], backup, None).await?;
    }
    Ok(is_copied)
}
