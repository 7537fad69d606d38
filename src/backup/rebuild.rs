//! Rebuilds the database as it was at a point in time: a snapshot, and the saved revisions after it.

use std::fs::File;

use futures::{StreamExt, stream};

use super::catalog::{Catalog, Changes, REQUESTS_AT_ONCE};
use super::records::{HashRecord, hash_name};
use super::segment::segment_name;
use super::snapshot::{SavedAuthority, Snapshot};
use super::store::Store;
use crate::etcd::ClusterFile;
use crate::etcd::database::{Database, ExtendedDatabase, Fault, History, RevisionFile, Rewrite};
use crate::etcd::snapshot::append_hash;
use crate::etcd::spool::{Spool, in_background};
use crate::problem::{Problem, Result};
use crate::wording::moment;

const SEE_LIST: &str = "`scaleup backup list` shows what can be restored.";
/// If a snapshot is damaged, an earlier one and the changes since give the same result. This many are tried.
const MOST_SNAPSHOTS_TRIED: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Point {
    Latest,
    /// Unix time in milliseconds.
    Time(i64),
    Revision(i64),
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
    pub authorities: Vec<SavedAuthority>,
    /// The damage that was found in the store, and that the result doesn't depend on.
    pub damage: Vec<Problem>,
}

/// A snapshot's database, and what was saved beside it.
struct Base {
    snapshot: Snapshot,
    database: Database,
    cluster_file: ClusterFile,
    authorities: Vec<SavedAuthority>,
}

/// The revisions that follow a snapshot.
struct Later {
    file: RevisionFile,
    revision: i64,
    time_ms: i64,
}

/// Writes the snapshot file of `point` to `empty`. `disables_auth` is for a copy that is only to be tested.
pub async fn rebuild(store: &Store, point: Point, empty: File, disables_auth: bool) -> Result<Rebuilt> {
    // This is read before the segments are listed, so it can't be ahead of them.
    let followed = store.follower_record().await.ok().flatten();
    let catalog = Catalog::read(store).await?;
    let (nearest, changes) = choose(store, &catalog, point).await?;
    if nearest.is_encrypted {
        store.keys.identities()?;
    }
    let mut damage = catalog.damage.clone();
    let base = load_base(store, &catalog, nearest, &changes, &mut damage).await?;
    let later = read_later(store, &changes, &base.snapshot, nearest, point).await?;
    // No segment follows a lost last one to show that it is missing, but the follower's record does.
    let is_cut_short =
        followed.is_some_and(|record| record.timeline == changes.timeline && record.revision > later.revision);
    if point == Point::Latest && is_cut_short {
        return Err(missing_after(store, &changes.timeline, later.revision));
    }
    let hash = last_hash(store, &changes, base.snapshot.revision, later.revision).await?;

    let Base { snapshot, database, mut cluster_file, authorities } = base;
    let source = ExtendedDatabase { base: database, base_revision: snapshot.revision, later: later.file.clone() };
    let building = in_background(move || {
        // A hash that was recorded before the snapshot's own compaction covers history that the snapshot lacks.
        let compacted = source.base.compacted()?;
        let hash = hash.filter(|record| record.compacted >= compacted);
        let file = source
            .write_to(empty, Rewrite { compacted: hash.map_or(compacted, |one| one.compacted), disables_auth })?;
        let sha256 = append_hash(&file).map_err(|error| Fault::Io(error.to_string()))?;
        let database = Database::open(file.try_clone().map_err(|error| Fault::Io(error.to_string()))?)?;
        let own = hash.map(|record| database.hash_at(record.revision, record.compacted)).transpose()?.flatten();
        Ok((file, database, sha256, hash.zip(own)))
    });
    let (file, database, sha256, hashes) = building.await.map_err(|fault| match fault {
        Fault::Damaged(cause) => {
            Problem::new(format!("is damaged: {cause}")).at(store.place_of(&snapshot.database_object()))
        }
        Fault::Io(cause) => Problem::new(format!("the rebuilt snapshot can't be written: {cause}"))
            .remedy("Check the free space where it is written, and in TMPDIR."),
    })?;
    if let Some((record, _)) = hashes.filter(|(record, own)| record.hash != *own) {
        let cause = format!("the backup DOES NOT MATCH the hash that the cluster gave at revision {}", record.revision);
        let remedy =
            format!("Go back to its last snapshot with --at-revision {}, and run `scaleup backup`.", snapshot.revision);
        return Err(Problem::new(cause)
            .at(store.place_of(&hash_name(&changes.timeline, record.revision)))
            .remedy(remedy));
    }
    cluster_file.snapshot_sha256 = sha256;
    let (Later { revision, time_ms, .. }, hashed_revision) = (later, hashes.map(|(record, _)| record.revision));
    Ok(Rebuilt {
        file,
        database,
        base: snapshot,
        revision,
        time_ms,
        hashed_revision,
        cluster_file,
        authorities,
        damage,
    })
}

/// Returns the last snapshot before the point, and its timeline's changes.
async fn choose<'c>(store: &Store, catalog: &'c Catalog, point: Point) -> Result<(&'c Snapshot, Changes)> {
    let refuse = |cause: String, remedy: &str| {
        Err(Problem::new(cause)
            .at(&store.location)
            .evidence(catalog.damage.iter().map(Problem::to_string))
            .remedy(remedy))
    };
    let Some(latest) = catalog.snapshots.last() else {
        return refuse("there is no backup".into(), "Check etcd_backup_to. `scaleup backup` saves one.");
    };
    let snapshot = match point {
        Point::Latest => {
            let Some(snapshot) = catalog.latest() else {
                let remedy = format!("To use it, add --at-revision {}.", latest.revision);
                return refuse("the only backup is of data that a restore has replaced".into(), &remedy);
            };
            snapshot
        }
        Point::Time(time) => {
            let Some(snapshot) = catalog.restorable().rfind(|snapshot| snapshot.time_ms <= time) else {
                return refuse(format!("there is no backup from before {}", moment(time)), SEE_LIST);
            };
            snapshot
        }
        Point::Revision(revision) => {
            for (timeline, snapshots) in catalog.timelines().rev() {
                let changes = Changes::read(store, timeline).await?;
                if let Some(exact) = snapshots.iter().rfind(|snapshot| snapshot.revision == revision) {
                    return Ok((exact, changes));
                }
                let spans = changes.spans(store, snapshots).await?;
                let before = spans.iter().filter(|span| revision <= span.last.last).flat_map(|span| &span.snapshots);
                if let Some(nearest) = before.copied().rfind(|snapshot| snapshot.revision < revision) {
                    return Ok((nearest, changes));
                }
            }
            return refuse(format!("revision {revision} is not in the backup"), SEE_LIST);
        }
    };
    Ok((snapshot, Changes::read(store, &snapshot.timeline).await?))
}

/// Loads `nearest`. If that is damaged, loads an earlier snapshot from which the saved changes reach it.
async fn load_base(
    store: &Store,
    catalog: &Catalog,
    nearest: &Snapshot,
    changes: &Changes,
    damage: &mut Vec<Problem>,
) -> Result<Base> {
    let load = async |snapshot: &Snapshot| {
        let (cluster_file, authorities) =
            (store.load_cluster_file(snapshot).await?, store.load_authorities(snapshot).await?);
        let database = Database::open(store.load_database(snapshot).await?).map_err(Problem::new)?;
        Ok::<_, Problem>(Base { snapshot: snapshot.clone(), database, cluster_file, authorities })
    };
    let failure = match load(nearest).await {
        Ok(base) => return Ok(base),
        Err(problem) => problem.remedy(format!("Choose an earlier point with --at-time. {SEE_LIST}")),
    };
    let in_timeline = catalog.timelines().find(|(timeline, _)| *timeline == nearest.timeline).unwrap_or_default().1;
    let spans = changes.spans(store, in_timeline).await.unwrap_or_default();
    let span = spans.iter().find(|span| span.snapshots.iter().any(|snapshot| snapshot.id == nearest.id));
    let others = span.iter().flat_map(|span| &span.snapshots).rev().skip_while(|snapshot| snapshot.id != nearest.id);
    for snapshot in others.take(MOST_SNAPSHOTS_TRIED).skip(1) {
        if let Ok(base) = load(snapshot).await {
            damage.push(failure);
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
    point: Point,
) -> Result<Later> {
    let (timeline, file) = (&changes.timeline, RevisionFile::new(Spool::new()?.into_file()));
    let mut later = Later { file, revision: base.revision, time_ms: base.time_ms };
    if point == Point::Revision(base.revision) {
        return Ok(later);
    }
    let missing = |revision: i64| missing_after(store, timeline, revision);
    // An old snapshot outlives the changes that followed it.
    let is_alone = changes.segments.first().is_some_and(|first| *first > base.revision + 1);
    if is_alone && matches!(point, Point::Time(_)) {
        return Ok(later);
    }
    let start = changes.segments.partition_point(|first| *first <= base.revision + 1).saturating_sub(1);
    let load = async |first: &i64| (*first, store.load_segment(timeline, *first).await);
    let mut segments = stream::iter(&changes.segments[start..]).map(load).buffered(REQUESTS_AT_ONCE);
    while let Some((first, segment)) = segments.next().await {
        if first > later.revision + 1 {
            return Err(missing(later.revision));
        }
        let (header, revisions) = segment.map_err(|problem| up_to_here(problem, later.revision))?;
        if header.checksum.is_none() && header.last > later.revision {
            if matches!(point, Point::Time(_)) {
                return Ok(later);
            }
            let cause = format!("the snapshot of revision {}, which follows a gap, is missing or damaged", header.last);
            return Err(up_to_here(Problem::new(cause).at(&store.location), later.revision));
        }
        for revision in revisions.iter().filter(|revision| revision.number > base.revision) {
            if matches!(point, Point::Time(time) if revision.time_ms > time && revision.number > nearest.revision) {
                return Ok(later);
            }
            if revision.number == later.revision + 1 {
                later.file.append(revision).map_err(Spool::problem)?;
                (later.revision, later.time_ms) = (revision.number, revision.time_ms);
            }
            if point == Point::Revision(later.revision) {
                return Ok(later);
            }
        }
    }
    if matches!(point, Point::Revision(_)) { Err(missing(later.revision)) } else { Ok(later) }
}

fn up_to_here(problem: Problem, revision: i64) -> Problem {
    problem.remedy(format!("The backup is whole up to revision {revision}. To use that, add --at-revision {revision}."))
}

fn missing_after(store: &Store, timeline: &str, revision: i64) -> Problem {
    up_to_here(store.missing(&segment_name(timeline, revision + 1)), revision)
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
