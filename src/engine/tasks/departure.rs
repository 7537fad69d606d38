//! Removing an established member, and putting a host's etcd out of service.

use futures::future::join_all;

use super::guard::{PATIENCE, hand_over, leader, permit, send};
use crate::engine::live::{Setback, View, poll};
use crate::engine::target::Target;
use crate::engine::{Event, Run};
use crate::etcd::{Member, Role};
use crate::host::{Host, Step, Survey, Unit};
use crate::plan::quorum::Change;
use crate::plan::{Job, Operation, Removal, Retirement};
use crate::problem::{Problem, Result};

pub async fn remove(run: &Run<'_>, target: &Target<'_>, removal: &Removal) -> Result<bool> {
    let (id, mut changed) = (removal.member_id, false);
    let removing = poll(PATIENCE, async || {
        let view = run.live.view().await;
        let mut receiver = leader(run, &view)?;
        let Some(member) = view.member(id) else { return Ok(()) };
        if removal.is_bootstrap && view.healthy_others(id).count() + 1 < view.members.len() {
            return Err(Setback::not_yet("the bootstrap member stays until every other member is a healthy voter"));
        }
        if !member.is_learner {
            permit(&view, Change::RemoveVoter { is_healthy: view.is_healthy(id) }, target)?;
            hand_over(run, &view, id).await?;
        }
        // A leader that can't hand over might stop before it replies.
        if let Some(other) = view.healthy_others(id).next().filter(|_| view.leader() == Some(id)) {
            receiver = run.live.client(other)?;
        }
        if !view.answers.contains_key(&id) {
            hang_up_on(run, &view, member).await;
        }
        changed = true;
        send(run, receiver.remove(id)).await?;
        run.live.forget(id);
        Err(Setback::not_yet("it is still listed"))
    });
    removing.await.map_err(|problem| problem.remedy("`scaleup status` shows which members are unwell."))?;
    run.live.forget(id);
    await_durable(run, removal).await.map(|()| changed)
}

/// A leader can get stuck in a write to a dead member. Removing that member then holds up its heartbeats to all.
async fn hang_up_on(run: &Run<'_>, view: &View, silent: &Member) -> Option<()> {
    let (sighting, leader) = (run.inputs.sighting, run.inputs.cluster.host_of(view.leader()?)?);
    let port = sighting.observation.host(leader)?.installation()?.settings().local_url(Role::Peer)?.port;
    sighting.hosts.get(leader)?.hang_up_on(&silent.routable_peer_url()?.address, port).await;
    Some(())
}

/// That an entry is committed reaches the disk only with the next one. A member that crashed before then would come
/// back still counting on the removed one, so each is sent a request that goes through the log and stores nothing.
async fn await_durable(run: &Run<'_>, removal: &Removal) -> Result<()> {
    poll(PATIENCE, async || {
        let view = run.live.view().await;
        leader(run, &view)?;
        let confirmations = view.healthy_others(removal.member_id).map(async |id| {
            let client = run.live.client(id)?;
            client.list_alarms().await.map_err(Setback::not_yet)?;
            let is_listed =
                client.members().await.map_err(Setback::not_yet)?.iter().any(|one| one.id == removal.member_id);
            if is_listed { Err(Setback::not_yet(format!("member {id} still lists it"))) } else { Ok(()) }
        });
        join_all(confirmations).await.into_iter().collect()
    })
    .await
}

pub async fn stop_for_good(run: &Run<'_>, target: &Target<'_>) -> Result<bool> {
    permit_stop(run, target).await?;
    if let Some(id) = target.progress.member_id.get() {
        run.live.forget(id);
        run.touched.set(true);
    }
    let changed = stop_units(&target.host, &units_in_use(&target.host.survey().await?)).await?;
    if target.host.survey().await?.installation.is_some_and(|found| found.process.is_some()) {
        return Err(
            Problem::new("an etcd is still running there").remedy("Stop it yourself, so that it stays stopped.")
        );
    }
    target.progress.is_stopped_for_good.set(true);
    Ok(changed)
}

/// A member stops only once it has been removed, its cluster has lost quorum, or what replaces its data is ready.
async fn permit_stop(run: &Run<'_>, target: &Target<'_>) -> Result<()> {
    let (plan, Some(id)) = (run.inputs.plan, target.progress.member_id.get()) else { return Ok(()) };
    if plan.has(Operation::Restore) {
        let is_set_up_anew =
            plan.jobs.iter().any(|job| matches!(job, Job::Prepare(_)) && job.subject() == target.host_name());
        let problem = Problem::new("the snapshot is not unpacked").remedy("Put snapshot_unpack back in unpack.yml.");
        return (run.has_unpacked.get() || is_set_up_anew).then_some(()).ok_or(problem);
    }
    let view = run.live.view().await;
    if plan.has(Operation::Recover) {
        let problem =
            Problem::new("quorum has come back since the plan was made").remedy("Run scaleup without `recover`.");
        return (!view.answers.keys().any(|id| view.is_healthy(*id))).then_some(()).ok_or(problem);
    }
    view.member(id).is_none().then_some(()).ok_or_else(|| Problem::new("it is still a member"))
}

pub fn units_in_use(survey: &Survey) -> Vec<&Unit> {
    let own = survey.installation.as_ref().and_then(|found| found.unit.as_ref()).map(|unit| &unit.name);
    let in_use = survey.units.iter().filter(|unit| unit.is_active || unit.is_enabled);
    in_use.filter(|unit| unit.is_usual() || Some(&unit.name) == own).collect()
}

pub async fn stop_units(host: &Host, units: &[&Unit]) -> Result<bool> {
    for unit in units {
        host.service(&unit.name, &[Step::Disable, Step::Stop]).await?;
    }
    Ok(!units.is_empty())
}

pub async fn set_aside(run: &Run<'_>, target: &Target<'_>, retirement: &Retirement) -> Result<bool> {
    if !target.progress.is_stopped_for_good.get() {
        return Err(
            Problem::new("its etcd may be running, so its data stays").remedy("Put stop_for_good before this task.")
        );
    }
    // A unit that was starting over and over may have left something since the plan was made.
    let configured = target.config.host_data_dir();
    let mut changed = false;
    for folder in retirement.data.iter().chain([&configured]) {
        changed |= move_aside(run, &target.host, folder, "retired").await?;
    }
    Ok(changed)
}

/// False if the folder holds no data.
pub async fn move_aside(run: &Run<'_>, host: &Host, folder: &str, kind: &str) -> Result<bool> {
    let Some(path) = host.set_aside(folder, &format!("{}/{kind}{folder}", run.backups)).await? else {
        return Ok(false);
    };
    run.inputs.listener.hear(&Event::Saved { host: &host.name, what: &format!("data from {folder}"), path: &path });
    Ok(true)
}
