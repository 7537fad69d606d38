//! Deletes the backups that `etcd_backup_keep` no longer asks for.

use std::collections::BTreeSet;
use std::time::Duration;

use super::catalog::{Catalog, Changes, Span};
use super::records::{hash_name, mismatch_name};
use super::segment::{gap_name, segment_name};
use super::snapshot::{self, Reason, Snapshot, SnapshotId};
use super::store::Store;
use super::timeline::number_of;
use crate::problem::Result;
use crate::spec::Keep;

const HOUR_MS: i64 = 3_600_000;
const DAY_MS: i64 = 24 * HOUR_MS;
/// The last snapshot before an upgrade, a restore or a new timeline is the way back from it, and is kept this long.
const WAY_BACK_MS: i64 = 7 * DAY_MS;
/// An object with no manifest may belong to a snapshot that is still being saved.
const ORPHAN_GRACE_MS: i64 = DAY_MS;

/// Returns the snapshots that are kept for their own sake. Periods are counted only where they have a snapshot, so a time
/// without backups expires nothing.
pub(super) fn kept_snapshots<'c>(catalog: &'c Catalog, keep: &Keep, now_ms: i64) -> BTreeSet<&'c SnapshotId> {
    let mut kept: BTreeSet<&SnapshotId> = catalog.latest().iter().map(|snapshot| &snapshot.id).collect();
    let mut newest_first: Vec<&Snapshot> = catalog.restorable().collect();
    newest_first.sort_by_key(|snapshot| std::cmp::Reverse(snapshot.time_ms));
    for (count, period) in [(keep.hourly, HOUR_MS), (keep.daily, DAY_MS), (keep.weekly, 7 * DAY_MS)] {
        let periods = newest_first.chunk_by(|one, other| one.time_ms / period == other.time_ms / period);
        kept.extend(periods.take(count).filter_map(<[_]>::first).map(|snapshot| &snapshot.id));
    }
    let ends_a_timeline = |snapshot: &Snapshot| {
        catalog
            .restorable()
            .rfind(|other| other.timeline == snapshot.timeline)
            .is_some_and(|last| last.id == snapshot.id)
    };
    let recent =
        catalog.snapshots.iter().rev().filter(|snapshot| now_ms.saturating_sub(snapshot.time_ms) < WAY_BACK_MS);
    let ways_back = recent.filter(|snapshot| snapshot.reason != Reason::Regular || ends_a_timeline(snapshot));
    kept.extend(ways_back.map(|snapshot| &snapshot.id));
    let without_ca = catalog.snapshots.iter().filter(|snapshot| !snapshot.has_ca);
    kept.extend(without_ca.filter_map(|snapshot| catalog.holder_of_ca(snapshot)).map(|holder| &holder.id));
    kept
}

/// Returns the snapshot from which a span's revisions since `start_ms` are rebuilt, unless it has none that late.
fn base_of<'c>(span: &Span<'c>, start_ms: i64) -> Option<&'c Snapshot> {
    let base = span.snapshots.iter().rfind(|snapshot| snapshot.time_ms <= start_ms).or(span.snapshots.first());
    base.copied().filter(|_| span.last.time_ms >= start_ms)
}

/// Returns the objects of a timeline that are of no use without the revisions up to `oldest_base`.
fn outdated_changes(changes: &Changes, oldest_base: i64, kept: &[&Snapshot]) -> Vec<String> {
    let timeline = &changes.timeline;
    // The last segment stays for as long as the timeline does, since a follower continues from it.
    let last_outdated = changes.segments.partition_point(|first| *first <= oldest_base.saturating_add(1));
    let (outdated, rest) = changes.segments.split_at(last_outdated.saturating_sub(usize::from(!kept.is_empty())));
    let gaps = changes.gaps.iter().filter(|(first, _)| rest.first().is_none_or(|next| first < next));
    let mismatches = changes.mismatches.iter().filter(|(_, last)| rest.first().is_none_or(|next| last < next));
    let is_needed =
        |revision: i64| revision >= oldest_base || kept.iter().any(|snapshot| snapshot.revision == revision);
    (outdated.iter().map(|first| segment_name(timeline, *first)))
        .chain(gaps.map(|(first, last)| gap_name(timeline, *first, *last)))
        .chain(mismatches.map(|(first, last)| mismatch_name(timeline, *first, *last)))
        .chain(changes.hashes.iter().filter(|one| !is_needed(**one)).map(|revision| hash_name(timeline, *revision)))
        .collect()
}

/// Returns the objects of the earlier timelines that have lost all their snapshots, and have not grown for a week.
async fn changes_without_snapshot(store: &Store, catalog: &Catalog, now_ms: i64) -> Result<Vec<String>> {
    // A damaged snapshot may be repaired, and doesn't show which timeline it needs.
    let Some(latest) = catalog.latest().filter(|_| catalog.damaged.is_empty()) else { return Ok(Vec::new()) };
    let mut objects = Vec::new();
    for timeline in store.list_folders("timelines").await? {
        if number_of(&timeline) >= number_of(&latest.timeline) || catalog.timelines().any(|(name, _)| name == timeline)
        {
            continue;
        }
        let changes = Changes::read(store, &timeline).await?;
        if let Ok(last) = changes.last_header(store).await
            && last.is_none_or(|last| now_ms.saturating_sub(last.time_ms) > WAY_BACK_MS)
        {
            objects.extend(outdated_changes(&changes, i64::MAX, &[]));
        }
    }
    Ok(objects)
}

/// Applies retention, and returns how many snapshots it deleted. Call it only after a snapshot has been saved.
pub async fn apply_retention(store: &Store, now_ms: i64) -> Result<usize> {
    let catalog = Catalog::read(store).await?;
    let mut kept = kept_snapshots(&catalog, &store.keep, now_ms);
    let start_ms = now_ms.saturating_sub(store.keep.changes.as_millis() as i64);
    let mut outdated = changes_without_snapshot(store, &catalog, now_ms).await?;
    for (timeline, snapshots) in catalog.timelines() {
        let changes = Changes::read(store, timeline).await?;
        // If a segment is damaged, it is not known what depends on what. So that timeline is left as it is.
        let Ok(spans) = changes.spans(store, snapshots).await else {
            kept.extend(snapshots.iter().map(|snapshot| &snapshot.id));
            continue;
        };
        let bases: Vec<&Snapshot> = spans.iter().filter_map(|span| base_of(span, start_ms)).collect();
        kept.extend(bases.iter().map(|snapshot| &snapshot.id));
        let staying: Vec<&Snapshot> = snapshots.iter().filter(|snapshot| kept.contains(&snapshot.id)).collect();
        // The changes after a timeline's last snapshot are its latest point, and stay for as long as that snapshot does.
        let last = staying.iter().rfind(|snapshot| snapshot.reason != Reason::BeforeRestore);
        let oldest_base = bases.iter().chain(last).map(|snapshot| snapshot.revision).min().unwrap_or(i64::MAX);
        outdated.extend(outdated_changes(&changes, oldest_base, &staying));
    }
    let expired: Vec<&Snapshot> = catalog.snapshots.iter().filter(|snapshot| !kept.contains(&snapshot.id)).collect();
    let orphans = catalog.orphans.iter().filter(|object| now_ms.saturating_sub(object.modified_ms) > ORPHAN_GRACE_MS);
    let orphans = orphans.filter(|object| object.name.contains(".zst"));
    outdated.extend(orphans.map(|object| format!("{}/{}", snapshot::FOLDER, object.name)));
    // A snapshot's manifest goes first, so that a kill leaves nothing that looks like a damaged backup.
    store.delete(expired.iter().map(|snapshot| snapshot.id.manifest()).collect()).await?;
    store.delete(expired.iter().flat_map(|snapshot| snapshot.objects()).chain(outdated).collect()).await?;
    store.delete_unfinished_files(snapshot::FOLDER, Duration::from_millis(ORPHAN_GRACE_MS as u64));
    Ok(expired.len())
}
