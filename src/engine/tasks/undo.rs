//! Takes a newcomer out again after a failed join.

use std::time::Duration;

use super::guard::{PATIENCE, hand_over, leader, permit, send};
use crate::engine::live::{Setback, poll};
use crate::engine::target::Target;
use crate::engine::{Event, Run};
use crate::etcd::MemberId;
use crate::host::Step;
use crate::plan::quorum::Change;
use crate::problem::{Problem, Result};

/// Writes are waiting, so a newcomer that has died gets little time.
const STOP_DEADLINE: Duration = Duration::from_secs(5);
const RECOVERY_PATIENCE: Duration = Duration::from_secs(120);

pub async fn remove(run: &Run<'_>, target: &Target<'_>) -> Result<bool> {
    if !target.progress.owns_registration.get() {
        return Ok(false);
    }
    let mut changed = false;
    let removing = poll(PATIENCE, async || {
        if let Some(survivor) = stranded_member(run, target).await {
            changed = true;
            return Ok(force_single(run, target, survivor).await?);
        }
        let view = run.live.view().await;
        let leader = leader(run, &view)?;
        let Some(member) = view.members.iter().find(|member| member.is_at(&target.config.peer.url)) else {
            return Ok(());
        };
        if !member.is_learner {
            if member.has_started() && !view.answers.contains_key(&member.id) && run.live.count_as_voter(member.id) {
                return Err(Setback::not_yet("its health is not known"));
            }
            permit(&view, Change::RemoveVoter { is_healthy: view.is_healthy(member.id) }, target)?;
            hand_over(run, &view, member.id).await?;
        }
        changed = true;
        send(run, leader.remove(member.id)).await?;
        run.live.forget(member.id);
        Err(Setback::not_yet("it is still listed"))
    });
    removing.await.map_err(|problem| {
        problem.remedy(format!(
            "Get etcd running on {}, or the other members well. Its data is left in place.",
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

/// The sole member, if it lost quorum to a newcomer that never started.
///
/// One that has started may have led, and acknowledged writes that forcing the survivor would drop.
async fn stranded_member(run: &Run<'_>, target: &Target<'_>) -> Option<MemberId> {
    let (survivor, client) =
        run.live.voter_clients().into_iter().find(|(id, _)| Some(*id) != target.progress.member_id.get())?;
    let members = client.members().await.ok()?;
    let never_started = members
        .iter()
        .any(|member| member.is_at(&target.config.peer.url) && !member.is_learner && !member.has_started());
    (members.len() == 2 && never_started).then_some(survivor)
}

async fn force_single(run: &Run<'_>, target: &Target<'_>, survivor: MemberId) -> Result<()> {
    let sighting = run.inputs.sighting;
    let found = run.inputs.cluster.seats.iter().find(|seat| seat.member.id == survivor).and_then(|seat| {
        let name = seat.host.as_ref()?;
        let installation = sighting.observation.host(name)?.installation()?;
        let unit = installation.unit.as_ref()?;
        Some((sighting.hosts.get(name)?, unit, unit.config_file.as_ref()?, installation.host_data_dir()))
    });
    let (host, unit, config_file, data_dir) =
        found.ok_or_else(|| Problem::new("the remaining member has no unit to restart"))?;

    // Should this fail, the survivor still refuses the newcomer as a removed member.
    tokio::time::timeout(STOP_DEADLINE, target.host.service(&target.config.unit, &[Step::Stop])).await.ok();
    target.progress.member_id.get().into_iter().for_each(|id| run.live.forget(id));
    run.live.hang_up(survivor);
    run.touched.set(true);
    let backup = format!("{}/before-force", run.backups);
    host.force_single_member(&unit.name, config_file, &data_dir, &backup).await?;
    run.inputs.listener.hear(&Event::Saved {
        host: &host.name,
        what: "data from before the forced restart",
        path: &backup,
    });
    let recovered = poll(RECOVERY_PATIENCE, async || {
        let view = run.live.view().await;
        if view.members.len() == 1 && view.is_healthy(survivor) {
            Ok(())
        } else {
            Err(Setback::not_yet("it has not come back as a cluster of one"))
        }
    });
    recovered
        .await
        .map_err(|problem| problem.at(&host.name).remedy(format!("See `journalctl -u {}` there.", unit.name)))
}
