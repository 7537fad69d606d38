//! Rebuilds the database as it was at a point in time: a snapshot, and the saved revisions after it.

use std::fs::File;

use futures::{StreamExt, stream};

use super::catalog::{Catalog, Changes, REQUESTS_AT_ONCE};
use super::encoding::is_damage;
use super::point::{Point, Reached, SEE_LIST, Target, mismatch_of, missing_after, options_for, whole_up_to};
use super::records::{HashRecord, hash_name};
use super::secrets::Secrets;
use super::snapshot::Snapshot;
use super::store::Store;
use crate::etcd::ClusterFile;
use crate::etcd::database::{Database, ExtendedDatabase, Fault, History, RevisionFile, Rewrite, io_fault};
use crate::etcd::snapshot::append_hash;
use crate::etcd::spool::{Spool, in_background};
use crate::problem::{Problem, Result};
use crate::wording::moment;

/// If a snapshot is damaged, an earlier one and the changes since give the same keys. This many are tried.
const MOST_SNAPSHOTS_TRIED: usize = 3;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Restore,
    /// The file will be kept, so it is written to the disk while it is being hashed.
    Export,
    /// The file has etcd's authentication switched off, so that a scratch etcd can be read.
    Verify,
}

pub struct Rebuilt {
    /// The snapshot file: the database, followed by its hash.
    pub file: File,
    pub database: Database,
    pub base: Snapshot,
    pub revision: i64,
    /// When `revision` was saved.
    pub time_ms: i64,
    /// The last revision at which the result was compared with the hash that the live cluster gave.
    pub hashed_revision: Option<i64>,
    pub cluster_file: ClusterFile,
    pub secrets: Secrets,
    /// The damage that was found in the store, and that didn't stop the rebuilding.
    pub damage: Vec<Problem>,
}

/// A snapshot's database, and what was saved beside it.
struct Base {
    snapshot: Snapshot,
    database: Database,
    cluster_file: ClusterFile,
    secrets: Secrets,
}

/// A snapshot file that has just been written.
struct Written {
    file: File,
    database: Database,
    sha256: String,
    /// The hash that the cluster gave, and the file's own at that revision, if the two can be compared.
    hashes: Option<(HashRecord, u32)>,
}

/// Writes the snapshot file of `point` to `empty`.
pub async fn rebuild(store: &Store, point: Point, empty: File, purpose: Purpose) -> Result<Rebuilt> {
    // This is read before the segments are listed, so it can't be ahead of them.
    let (followed, mut damage) = match store.follower_record().await {
        Err(problem) if is_damage(&problem) => (None, vec![problem.remedy("Delete it. A follower writes it again.")]),
        read => (read?, Vec::new()),
    };
    let catalog = Catalog::read(store).await?;
    let (nearest, mut changes) = point.nearest(store, &catalog).await?;
    if nearest.is_encrypted {
        store.keys.identities()?;
    }
    damage.extend(catalog.damage.iter().cloned());
    let base = load_base(store, &catalog, nearest, &mut changes, &mut damage).await?;
    let (later, reached) = read_later(store, &changes, &base.snapshot, nearest, point.target).await?;
    point.confirm(store, &catalog, (&changes.timeline, reached), followed.as_ref()).await?;
    let hash = last_hash(store, &changes, base.snapshot.revision, reached.revision).await?;
    if base.snapshot.has_hash && !changes.hashes.contains(&base.snapshot.revision) {
        let missing = store.missing(&hash_name(&changes.timeline, base.snapshot.revision));
        damage.push(missing.remedy("Run `scaleup backup` to save a new snapshot and its hash."));
    }

    let Base { snapshot, database, mut cluster_file, mut secrets } = base;
    if !snapshot.has_ca
        && let Some(holder) = catalog.holder_of_ca(&snapshot)
    {
        match store.load_secrets(holder).await {
            Ok(held) => secrets.authorities = held.authorities,
            Err(problem) => damage.push(problem.remedy("Supply the CA's key with etcd_ca_key_file.")),
        }
    }
    let source = ExtendedDatabase { base: database, base_revision: snapshot.revision, later };
    let building = write_snapshot(source, empty, hash, purpose).await;
    let Written { file, database, sha256, hashes } = building.map_err(|fault| match fault {
        Fault::Damaged(cause) => {
            Problem::new(format!("is damaged: {cause}")).at(store.place_of(&snapshot.database_object()))
        }
        Fault::Io(cause) => Problem::new(format!("the rebuilt snapshot can't be written: {cause}"))
            .remedy("Check the free space where it is written, and in TMPDIR."),
    })?;
    if let Some((record, _)) = hashes.filter(|(record, own)| record.hash != *own) {
        let cause = format!("the backup DOES NOT MATCH the hash that the cluster gave at revision {}", record.revision);
        let remedy = if record.revision > snapshot.revision {
            format!("To go back to its last snapshot, give {}.", options_for(&snapshot.timeline, snapshot.revision))
        } else {
            format!("Choose an earlier snapshot. {SEE_LIST}")
        };
        return Err(Problem::new(cause)
            .at(store.place_of(&hash_name(&changes.timeline, record.revision)))
            .remedy(remedy));
    }
    cluster_file.snapshot_sha256 = sha256;
    let (Reached { revision, time_ms, .. }, hashed_revision) = (reached, hashes.map(|(record, _)| record.revision));
    if let Some(problem) = mismatch_of(store, &changes, hashed_revision.unwrap_or(snapshot.revision), revision) {
        if !matches!(point.target, Target::Revision(_)) {
            return Err(problem);
        }
        damage.push(problem);
    }
    Ok(Rebuilt { file, database, base: snapshot, revision, time_ms, hashed_revision, cluster_file, secrets, damage })
}

async fn write_snapshot(
    source: ExtendedDatabase,
    empty: File,
    recorded: Option<HashRecord>,
    purpose: Purpose,
) -> Result<Written, Fault> {
    let writing = in_background(move || {
        // A hash that was recorded before the snapshot's own compaction covers history that the snapshot lacks.
        let compacted = source.base.compacted()?;
        let recorded = recorded.filter(|record| record.compacted >= compacted);
        let compacted = recorded.map_or(compacted, |record| record.compacted);
        let file = source.write_to(empty, Rewrite { compacted, disables_auth: purpose == Purpose::Verify })?;
        let database = Database::open(file.try_clone().map_err(io_fault)?)?;
        Ok((file, database, recorded))
    });
    let (file, database, recorded) = writing.await?;
    let unsynced = file.try_clone().map_err(io_fault)?;
    let ((file, sha256), (database, own), ()) = tokio::try_join!(
        in_background(move || append_hash(&file).map(|sha256| (file, sha256)).map_err(io_fault)),
        in_background(move || {
            let own = recorded.map(|record| database.hash_at(record.revision, record.compacted)).transpose()?;
            Ok((database, own.flatten()))
        }),
        in_background(move || if purpose == Purpose::Export { unsynced.sync_data().map_err(io_fault) } else { Ok(()) })
    )?;
    Ok(Written { file, database, sha256, hashes: recorded.zip(own) })
}

/// Loads `nearest`. If that is damaged, loads an earlier snapshot from which the saved changes reach it, and
/// extends `changes` back to that one.
async fn load_base(
    store: &Store,
    catalog: &Catalog,
    nearest: &Snapshot,
    changes: &mut Changes,
    damage: &mut Vec<Problem>,
) -> Result<Base> {
    let load = async |snapshot: &Snapshot| {
        let (cluster_file, secrets) = (store.load_cluster_file(snapshot).await?, store.load_secrets(snapshot).await?);
        let database = Database::open(store.load_database(snapshot).await?).map_err(Problem::new)?;
        Ok::<_, Problem>(Base { snapshot: snapshot.clone(), database, cluster_file, secrets })
    };
    let failure = match load(nearest).await {
        Ok(base) => return Ok(base),
        Err(problem) if !is_damage(&problem) => return Err(problem),
        Err(problem) => problem.remedy(format!("Choose an earlier point with --at-revision. {SEE_LIST}")),
    };
    let in_timeline = catalog.timelines().find(|(timeline, _)| *timeline == nearest.timeline).unwrap_or_default().1;
    *changes = Changes::read(store, &nearest.timeline).await?;
    let spans = changes.spans(store, in_timeline).await.unwrap_or_default();
    let span = spans.iter().find(|span| span.snapshots.iter().any(|snapshot| snapshot.id == nearest.id));
    let others = span.iter().flat_map(|span| &span.snapshots).rev().skip_while(|snapshot| snapshot.id != nearest.id);
    for snapshot in others.take(MOST_SNAPSHOTS_TRIED).skip(1) {
        if let Ok(base) = load(snapshot).await {
            let remedy = format!(
                "The snapshot of {} was used instead. The keys are the same, but the users, settings, v2 keys and CA \
                 are as they were then.",
                moment(snapshot.time_ms)
            );
            damage.push(Problem { remedy: Some(remedy), ..failure });
            return Ok(base);
        }
    }
    Err(failure)
}

/// Reads the revisions from `base` up to the point. Those up to `nearest` are always read, whatever their times.
async fn read_later(
    store: &Store,
    changes: &Changes,
    base: &Snapshot,
    nearest: &Snapshot,
    target: Target,
) -> Result<(RevisionFile, Reached)> {
    let (timeline, mut file) = (&changes.timeline, RevisionFile::new(Spool::new()?.into_file()));
    let mut reached = Reached { revision: base.revision, time_ms: base.time_ms, is_next_too_late: false };
    // An old snapshot outlives the changes that followed it.
    let is_alone = changes.segments.first().is_some_and(|first| *first > base.revision + 1);
    if target == Target::Revision(base.revision) || is_alone && matches!(target, Target::Time(_)) {
        return Ok((file, reached));
    }
    let start = changes.segments.partition_point(|first| *first <= base.revision + 1).saturating_sub(1);
    let load = async |first: &i64| (*first, store.load_segment(timeline, *first, base.revision).await);
    let mut segments = stream::iter(&changes.segments[start..]).map(load).buffered(REQUESTS_AT_ONCE);
    while let Some((first, segment)) = segments.next().await {
        if first > reached.revision + 1 {
            return Err(missing_after(store, timeline, reached.revision));
        }
        let (header, revisions) = segment.map_err(|problem| whole_up_to(problem, timeline, reached.revision))?;
        if header.checksum.is_none() && header.last > reached.revision {
            if matches!(target, Target::Time(_)) {
                break;
            }
            let cause = format!("the snapshot of revision {}, which follows a gap, is missing or damaged", header.last);
            return Err(whole_up_to(Problem::new(cause).at(&store.location), timeline, reached.revision));
        }
        let (mut wanted, mut is_done) = (Vec::new(), false);
        for revision in revisions.into_iter().filter(|revision| revision.number > base.revision) {
            if let Target::Time(time) = target
                && revision.time_ms > time
                && revision.number > nearest.revision
            {
                reached.is_next_too_late = revision.earliest_ms == 0 || time <= revision.earliest_ms;
                is_done = true;
                break;
            }
            if revision.number == reached.revision + 1 {
                (reached.revision, reached.time_ms) = (revision.number, revision.time_ms);
                wanted.push(revision);
            }
            if target == Target::Revision(reached.revision) {
                is_done = true;
                break;
            }
        }
        file.append(&wanted).map_err(Spool::problem)?;
        if is_done {
            break;
        }
    }
    Ok((file, reached))
}

async fn last_hash(store: &Store, changes: &Changes, first: i64, last: i64) -> Result<Option<HashRecord>> {
    let Some(revision) = changes.hashes.iter().rfind(|revision| (first..=last).contains(revision)) else {
        return Ok(None);
    };
    let record: Option<HashRecord> =
        store.get_json(&hash_name(&changes.timeline, *revision)).await.map_err(|problem| {
            problem.remedy("Delete that object. The backup is then compared with the hash before it.")
        })?;
    Ok(record.filter(|record| record.revision == *revision && (0..=*revision).contains(&record.compacted)))
}
