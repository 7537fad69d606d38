//! `recover --from-backup --prefix`: puts some keys back into the running cluster.
//!
//! Only keys that are missing or have another value are written. Keys that the backup doesn't have stay as they are.

use std::collections::{BTreeMap, BTreeSet};

use aws_lc_rs::digest::{Digest, SHA256, digest};

use super::restore::rebuild_point;
use super::save::{Saver, choose_source};
use super::{backup_spec, failed};
use crate::backup::{Point, Reason, Store};
use crate::cli::{Options, Sources};
use crate::commands::apply::terminal::approve;
use crate::commands::clusters::Selection;
use crate::commands::{Exit, Stop, ask_pass, dry_exit};
use crate::etcd::database::{CurrentValues, Database, ttl_to_grant};
use crate::etcd::spool::{Spool, in_background};
use crate::etcd::{Client, StoredValue};
use crate::gate::{KeyWrite, KeyWriter};
use crate::host::Lock;
use crate::observe::{RaftWrites, observe};
use crate::problem::{Problem, Result};
use crate::report::{KeyChanges, Report};

/// etcd takes 128 operations and 1.5 MiB in a transaction by default.
const KEYS_A_BATCH: usize = 64;
const BYTES_A_BATCH: usize = 512 << 10;

/// The keys to write, each with the revision at which the cluster last changed it, or zero if it is missing.
type Pending = BTreeMap<Vec<u8>, i64>;

pub async fn run(
    sources: &Sources,
    options: &Options,
    (point, prefixes): (Point, &[String]),
    report: &Report,
) -> Result<Exit, Stop> {
    let spec = Selection::load(sources, report)?.only("`recover`")?;
    let rebuilt = rebuild_point(&spec, point, report).await?;
    let connections = &ask_pass::connections(options, report).await?;
    let observing = Box::pin(observe(&spec, connections, report, RaftWrites::Forbidden));
    let connected = report.looking(spec.hosts().count(), observing).await.map_err(Stop::refused)?;
    let untouched = |problem: Problem| Stop::untouched(vec![problem]);
    let (cluster, source) = choose_source(&spec, &connected).map_err(untouched)?;
    let client = source.client().map_err(untouched)?;

    let (pending, changes) = compare(&rebuilt.database, &client, prefixes).await.map_err(untouched)?;
    report.key_changes(&changes);
    if pending.is_empty() || options.dry_run || spec.is_unmanaged {
        report.keys_restored(0, !pending.is_empty(), dry_exit(options, !pending.is_empty()).status());
        return Ok(dry_exit(options, !pending.is_empty()));
    }
    if !options.yes {
        approve(report).await?;
    }
    let lock = Lock::take(connections, connected.hosts.values().cloned().collect(), |host| report.waiting(host));
    let lock = &lock.await.map_err(untouched)?;
    // Keys that are only missing replace nothing. Values that are overwritten can be had back from this backup.
    if !changes.changed.is_empty() {
        let store = &Store::open_for_saving(backup_spec(&spec)?).map_err(untouched)?;
        Saver { spec: &spec, connections, store, report, takes_over: false }
            .save(&connected, Reason::BeforeRestore, None)
            .await
            .map_err(untouched)?;
    }
    let _permit = connections.approval.allow_changes();
    let writer = KeyWriter::new(client, cluster, lock, &connections.approval);
    let written = lock.while_held(write(&writer, &rebuilt.database, &pending)).await.and_then(|written| written);
    written.map_err(|problem| Stop {
        epilogue: Some("Some keys may have been put back. Run the same command again to put back the rest.".into()),
        ..failed(problem)
    })?;
    report.keys_restored(pending.len(), false, Exit::Done.status());
    Ok(Exit::Done)
}

async fn compare(backup: &Database, client: &Client, prefixes: &[String]) -> Result<(Pending, KeyChanges)> {
    let (backup, wanted) = (backup.clone(), prefixes.to_vec());
    let reading = in_background(move || {
        let mut values: BTreeMap<Vec<u8>, Digest> = BTreeMap::new();
        for change in CurrentValues::of(backup)?.read()? {
            let change = change?;
            if wanted.iter().any(|prefix| change.key.starts_with(prefix.as_bytes())) {
                values.insert(change.key, digest(&SHA256, &change.value));
            }
        }
        Ok(values)
    });
    let saved = reading.await.map_err(Spool::problem)?;
    if saved.is_empty() {
        return Err(Problem::new(format!("at that point, the backup has no key under {}", prefixes.join(" or ")))
            .remedy(
                "Check the prefix. If the keys were deleted before that point, choose an earlier one with --at-time or --at-revision.",
            ));
    }
    let (mut pending, mut others): (Pending, _) = (saved.keys().map(|key| (key.clone(), 0)).collect(), BTreeSet::new());
    for prefix in prefixes {
        let take = |live: StoredValue| match saved.get(&live.key) {
            Some(value) if value.as_ref() == digest(&SHA256, &live.value).as_ref() => drop(pending.remove(&live.key)),
            Some(_) => drop(pending.insert(live.key, live.revision)),
            None => drop(others.insert(live.key)),
        };
        client.read_prefix(prefix, take).await?;
    }
    let keys = |is_missing: bool| {
        let chosen = pending.iter().filter(|(_, revision)| (**revision == 0) == is_missing);
        chosen.map(|(key, _)| String::from_utf8_lossy(key).into_owned()).collect()
    };
    let (same, not_in_backup) = (saved.len() - pending.len(), others.len());
    let changes = KeyChanges { missing: keys(true), changed: keys(false), same, not_in_backup };
    Ok((pending, changes))
}

/// Writes the keys in the order in which they were last written, so that what others depend on tends to come first.
async fn write(writer: &KeyWriter<'_>, backup: &Database, pending: &Pending) -> Result<()> {
    let reader = backup.clone();
    let opening = in_background(move || Ok((reader.lease_ttls()?, CurrentValues::of(reader)?)));
    let (mut ttls, values) = opening.await.map_err(Spool::problem)?;
    let (mut batch, mut bytes) = (Vec::new(), 0);
    for (number, change) in values.read().map_err(Spool::problem)?.enumerate() {
        // Reading the file must not hold up the heartbeats that keep the lock.
        if number % 1000 == 0 {
            tokio::task::yield_now().await;
        }
        let change = change.map_err(Spool::problem)?;
        let Some(revision) = pending.get(&change.key) else { continue };
        if let Some(ttl) = ttls.remove(&change.lease) {
            writer.ensure_lease(change.lease, ttl_to_grant(ttl)).await?;
        }
        bytes += change.key.len() + change.value.len();
        if batch.len() == KEYS_A_BATCH || bytes > BYTES_A_BATCH && !batch.is_empty() {
            writer.put(std::mem::take(&mut batch)).await?;
            bytes = change.key.len() + change.value.len();
        }
        batch.push(KeyWrite { key: change.key, value: change.value, lease: change.lease, live_revision: *revision });
    }
    writer.put(batch).await
}
