//! The v2 keys that a restore keeps because none were saved with its snapshot.
//!
//! They are copied to a file of their own before any data is set aside, so that a killed run doesn't lose them.

use futures::future::try_join_all;

use crate::engine::Event;
use crate::engine::Run;
use crate::etcd::wal::V2Keys;
use crate::plan::{Operation, Restoration};
use crate::problem::{Problem, Result};

pub async fn save(run: &Run<'_>) -> Result<()> {
    let Some(Operation::Restore(restoration)) = run.inputs.plan.operations.last() else { return Ok(()) };
    let Some(name) = &restoration.keeps_v2_keys_of else { return Ok(()) };
    let connected = run.inputs.connected;
    let instance = connected.observation.host(name).and_then(|facts| facts.instance());
    let Some((host, instance)) = connected.hosts.get(name).zip(instance) else { return Ok(()) };
    let (keys, damage) = host.read_v2_keys(instance).await?;
    if let Some(damage) = damage {
        let warning =
            Problem::new(format!("the latest changes to this member's v2 keys may be lost, because {damage}")).at(name);
        run.inputs.listener.on_event(&Event::Warning(&warning));
    }
    let saving = host.keep_v2_keys(&restoration.snapshot_sha256, keys, &run.backups).await;
    saving.map_err(|problem| problem.remedy("Check the free space in /var/lib."))
}

/// Returns the v2 keys that were saved with the snapshot. If there are none, returns the latest that this run or an
/// earlier one has kept.
pub async fn to_restore(run: &Run<'_>, restoration: &Restoration) -> Result<Option<V2Keys>> {
    if let Some(saved) = restoration.cluster_file.as_ref().and_then(|file| file.v2_keys.clone()) {
        return Ok(Some(saved));
    }
    let kept = run.inputs.connected.hosts.values().map(|host| host.kept_v2_keys(&restoration.snapshot_sha256));
    Ok(try_join_all(kept).await?.into_iter().flatten().max_by_key(V2Keys::index))
}
