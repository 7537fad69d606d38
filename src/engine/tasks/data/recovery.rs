//! Making a cluster of one: from a survivor's own log, or from a snapshot.

use futures::stream;

use super::kept_v2_keys;
use crate::engine::Event;
use crate::engine::Run;
use crate::engine::markers::mark_hosts;
use crate::engine::target::Target;
use crate::etcd::Feature;
use crate::etcd::wal::Log;
use crate::host::{Extent, Host, Unpacking, unpacked_data};
use crate::model::{EtcdInstance, Restored};
use crate::plan::{ForceSingleMember, Operation, Restoration, restart_notice};
use crate::problem::{Problem, Result};
use crate::spec::SnapshotFile;

pub async fn log_of(host: &Host, instance: Option<&EtcdInstance>) -> Result<Log> {
    let missing = || Problem::new("this member's write-ahead log is missing").at(&host.name);
    let read = host.read_log(instance.ok_or_else(missing)?).await?.ok_or_else(missing)?;
    read.map_err(|damage| Problem::new(format!("this member's data is damaged: {damage}")).at(&host.name))
}

/// Reads as much of the log as can be read. The planner has already judged any damage beyond that point.
async fn readable_log(target: &Target<'_>) -> Result<Log> {
    let changed = || Problem::new("this member's write-ahead log can no longer be read").at(target.host_name());
    let stored = target.host.read_storage(target.facts.instance().ok_or_else(changed)?, Extent::Log).await?;
    stored.and_then(|stored| stored.log?.ok()).ok_or_else(changed)
}

pub async fn force_single_member(run: &Run<'_>, target: &Target<'_>, force_single: &ForceSingleMember) -> Result<bool> {
    let log = readable_log(target).await?;
    // The other survivors kept running between the plan and their stop, so one of them may now have a longer log.
    let is_survivor = |name: &str| force_single.members.iter().any(|one| one.host == name && one.drawback.is_none());
    for other in run
        .targets
        .iter()
        .filter(|other| matches!(other.operation, Operation::Stop(_)) && is_survivor(other.host_name()))
    {
        if other.host_name() != target.host_name() && readable_log(other).await?.position > log.position {
            return Err(Problem::new(format!(
                "the log of {} has moved ahead of this member's log since the plan was made",
                other.host_name()
            )));
        }
    }
    let has_shrunk = target.facts.log().is_some_and(|planned| log.position < planned.position);
    if Some(log.member) != target.progress.member.id.get() || !log.can_force_single_member() || has_shrunk {
        return Err(Problem::new("this member's log has changed since the plan was made"));
    }
    if target.host.basic_facts().await?.instance.is_some_and(|found| found.process.is_some()) {
        return Err(
            Problem::new("etcd is running on this host").remedy("Put this task before any task that starts etcd.")
        );
    }
    // Without the marker, a later run would take the old and the new cluster ID for two clusters.
    if let Some(mark) = run.inputs.plan.mark.as_ref().filter(|_| force_single.new_identity.is_some()) {
        target.host.mark(mark).await.map_err(|problem| problem.remedy("Check the free space in /var/lib."))?;
    }
    let backup = format!("{}/before-recover", run.backups);
    let stores = target.facts.instance().map(EtcdInstance::stores).unwrap_or_default();
    run.gate.note_change();
    let snap_folder = target.facts.instance().filter(|_| force_single.replays_log).map(EtcdInstance::snap_folder);
    let mut records = log.force_single(force_single.new_identity.as_ref().map(|new| (&new.peer_url, new.cluster)));
    if force_single.replays_log && target.config.version.has(Feature::SnapshotsFromLog) {
        records.record_empty_snapshot();
    }
    let appending = target.host.append_to_log(&records, &stores, &backup, snap_folder.as_deref()).await;
    appending.map_err(|problem| {
        problem.remedy("Check the free space in /var/backups, and on the disk that holds the data folder.")
    })?;
    if let Some(new) = &force_single.new_identity {
        run.gate.live.start_over(new.cluster);
    }
    run.inputs.listener.on_event(&Event::Saved {
        host: target.host_name(),
        what: "data from before the recovery",
        path: &backup,
    });
    Ok(true)
}

pub async fn unpack(run: &Run<'_>, target: &Target<'_>, restoration: &Restoration) -> Result<bool> {
    let config = target.config;
    let how = Unpacking {
        data_dir: &config.host_data_dir(),
        engine: config.engine.as_deref(),
        image: config.image.as_deref(),
        program: config.program.as_deref(),
        name: &config.name,
        peer_url: &config.peer.url.to_string(),
        // The IDs are derived from the token. With the old IDs, an old member could talk to the new cluster.
        token: &format!("scaleup-{}", run.stamp),
        series: &config.version.series(),
        revision_bump: restoration.revision_bump,
    };
    let chunks = SnapshotFile::chunks(&restoration.file).map_err(|problem| problem.at(&restoration.file_name))?;
    let is_bumped = target.host.unpack(&how, stream::iter(chunks)).await.map_err(|problem| {
        problem.remedy(format!(
            "Check the free space in the data folder. If etcd was installed without etcdutl, put the etcdutl of etcd \
             {} in /usr/local/bin.",
            how.series
        ))
    })?;
    if restoration.bumps_revision && !is_bumped {
        run.inputs.listener.on_event(&Event::Warning(
            &restart_notice(run.inputs.spec).context("the restore tool on this host can't bump the revision"),
        ));
    }
    if let Some(keys) = kept_v2_keys::to_restore(run, restoration).await?.filter(|keys| keys.count() > 0) {
        if config.version.has(Feature::NoV2Keys) {
            let problem = Problem::new(format!("the cluster has v2 keys, which etcd {} can't hold", config.version));
            return Err(problem.remedy("Restore into etcd 3.5, and upgrade afterwards."));
        }
        target.host.add_v2_keys(how.data_dir, &keys).await?;
    }
    run.has_unpacked.set(true);
    Ok(true)
}

pub async fn restore(run: &Run<'_>, target: &Target<'_>, restoration: &Restoration) -> Result<bool> {
    let instance = EtcdInstance { unit: target.installed_unit().await?, process: None };
    let user = instance.unit.as_ref().and_then(|unit| unit.user.as_deref());
    let data_dir = target.config.host_data_dir();
    let log = log_of(&target.host, Some(&unpacked_data(&data_dir))).await?;
    // Without this marker, the same command would restore again, over whatever is written from now on. This host must
    // have the marker. The others get it in case this one dies.
    let mut mark = run.inputs.plan.mark.clone().unwrap_or_default();
    mark.restored =
        Some(Restored { snapshot_sha256: restoration.snapshot_sha256.clone(), cluster_id: log.cluster.to_string() });
    target.host.mark(&mark).await.map_err(|problem| problem.remedy("Check the free space in /var/lib."))?;
    mark_hosts(run, &mark).await;
    run.gate.note_change();
    target.host.adopt_unpacked(&data_dir, user).await?;
    target.host.adopt_log(&instance).await?;
    run.gate.live.start_over(log.cluster);
    target.progress.member.id.set(Some(log.member));
    Ok(true)
}
