//! Snapshots, and moving data aside. Nothing here deletes data.

use futures::TryStreamExt;

use crate::engine::Event;
use crate::engine::Run;
use crate::engine::target::Target;
use crate::engine::tasks::decommission;
use crate::engine::tasks::install::trial_start;
use crate::gate::CHANGE_TIMEOUT;
use crate::gate::PollError;
use crate::gate::StopReason;
use crate::gate::poll;
use crate::host::{DiskQuery, Host};
use crate::model::{DataFolder, EtcdInstance};
use crate::plan::{Blocker, MembershipBlocker, Retirement};
use crate::problem::{Problem, Result};

/// Saves the leader's database on the leader's own host.
pub async fn snapshot(run: &Run<'_>, target: &Target<'_>) -> Result<bool> {
    let (client, status) = poll(CHANGE_TIMEOUT, async || {
        let client = run.gate.live.leader(&run.gate.live.view().await)?;
        let status = client.status().await.map_err(PollError::not_yet)?;
        Ok((client, status))
    })
    .await?;
    let config_of_new_voter = run.inputs.cluster.host_of(status.member);
    let joined =
        run.targets.iter().find(|target| target.progress.member.id.get() == Some(status.member)).map(Target::host_name);
    let host =
        config_of_new_voter.or(joined).and_then(|name| run.inputs.connected.hosts.get(name)).unwrap_or(&target.host);
    let path = format!("{}/before-{}-{}.db", run.backups, target.operation.kind(), target.host_name());
    let saving = host.save_snapshot(&path, client.snapshot().await?.map_err(Problem::from)).await;
    saving.map_err(|problem| problem.remedy("Check the free space in /var/backups."))?;
    target.progress.member.snapshot_revision.set(Some(status.revision));
    run.first_snapshot.get_or_init(|| format!("{}:{path}", host.name));
    run.inputs.listener.on_event(&Event::Saved { host: &host.name, what: "snapshot", path: &path });
    Ok(true)
}

/// Stops and disables a non-member's etcd, and moves away data that is unused or left by its own failed join.
pub async fn set_aside(run: &Run<'_>, target: &Target<'_>) -> Result<bool> {
    let (host, progress) = (&target.host, &target.progress);
    let join = target.join().ok_or_else(|| Problem::new("scaleup never sets aside the data of a current member"))?;
    let has_run_as_member = progress.service.has_started.get() || join.has_own_data;
    if has_run_as_member && progress.member.owns_registration.get() {
        return Err(Problem::new("this host is still a member, so its data was not moved")
            .remedy("Put member_remove before this task."));
    }
    let basic_facts = host.basic_facts().await?;
    let with_log = basic_facts.instance.as_ref().and_then(data_and_log);
    let mut data_dirs = join.unused_data.clone();
    data_dirs.extend([target.config.host_data_dir()].into_iter().chain(with_log.clone().map(|(data, _)| data)));
    let disk_query = DiskQuery { data_dirs, ..DiskQuery::default() };
    let is_disposable = |folder: &DataFolder| {
        folder.is_unused
            || has_run_as_member
                && folder.owner.as_ref().is_none_or(|owner| {
                    owner.cluster == run.gate.live.id() && Some(owner.member) == progress.member.former_id.get()
                })
    };
    // Check the data again, since someone may have written to it after the plan was made, or while etcd was stopping.
    let disposable_data = async || {
        let data = host.inspect(&disk_query).await?.data;
        match data.iter().find(|folder| !is_disposable(folder)) {
            Some(folder) => {
                Err(Blocker::from(MembershipBlocker::OtherData { host: host.name.clone(), path: folder.path.clone() })
                    .explain())
            }
            None => Ok(data),
        }
    };

    let units = decommission::units_in_use(&basic_facts);
    if !units.is_empty() {
        disposable_data().await?;
    }
    run.gate.stop_and_disable(host, &units, None, StopReason::NotAMember).await?;
    if basic_facts.instance.as_ref().is_some_and(|found| found.is_trial()) {
        host.remove_scratch(&trial_start::folder(&target.config.host_data_dir())).await?;
    }
    let data = disposable_data().await?;
    let kind = if has_run_as_member { "failed-join" } else { "unused" };
    let has_moved = move_aside(run, host, with_log, data.iter().map(|folder| &folder.path), kind).await?;
    Ok(!units.is_empty() || has_moved)
}

pub async fn set_aside_retired(run: &Run<'_>, target: &Target<'_>, retirement: &Retirement) -> Result<bool> {
    if !target.progress.service.is_stopped_permanently.get() {
        return Err(Problem::new("etcd may be running on this host, so its data was not moved")
            .remedy("Put stop_for_good before this task."));
    }
    // Move the configured folder too: a unit in a restart loop may have written to it since the plan was made.
    let configured = target.config.host_data_dir();
    let with_log = target.facts.instance().and_then(data_and_log);
    move_aside(run, &target.host, with_log, retirement.data.iter().chain([&configured]), "retired").await
}

/// Returns the data folder and the log (WAL) folder, if this etcd keeps them apart.
fn data_and_log(instance: &EtcdInstance) -> Option<(String, String)> {
    let log = instance.separate_log().filter(|_| !instance.is_trial())?;
    Some((instance.host_data_dir(), log))
}

/// Moves data folders aside. Returns false if there was nothing to move.
///
/// The folder that has a separate log is moved first, since `others` may list it under another name. The log is moved
/// even if its data is gone, or etcd would start from it.
async fn move_aside(
    run: &Run<'_>,
    host: &Host,
    with_log: Option<(String, String)>,
    others: impl Iterator<Item = &String>,
    kind: &str,
) -> Result<bool> {
    let mut changed = false;
    let first = with_log.map(|(folder, log)| (folder, Some(log)));
    for (folder, log) in first.into_iter().chain(others.map(|folder| (folder.clone(), None))) {
        let moved = host.set_aside(&folder, log.as_deref(), &format!("{}/{kind}{folder}", run.backups)).await?;
        let log = log.unwrap_or_default();
        for (what, path) in [(format!("data from {folder}"), moved.data), (format!("log from {log}"), moved.log)] {
            if let Some(path) = path {
                run.inputs.listener.on_event(&Event::Saved { host: &host.name, what: &what, path: &path });
                changed = true;
            }
        }
    }
    Ok(changed)
}
