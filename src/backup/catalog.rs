//! Finds out what a store holds, by listing it.

use std::collections::BTreeMap;

use futures::{StreamExt, TryStreamExt, stream};

use super::now_ms;
use super::segment::{SegmentHeader, segment_name};
use super::snapshot::{self, Reason, Snapshot, SnapshotId};
use super::store::{Listed, Store, from_json};
use crate::problem::{Problem, Result};

pub(super) const REQUESTS_AT_ONCE: usize = 8;
/// The longest that a run may take between saving a cluster file and its manifest.
const MANIFEST_DELAY_MS: i64 = 60_000;
const DAMAGED_SNAPSHOT: &str = "Run `scaleup backup` to save a new snapshot. To stop this warning, delete the objects \
                                of the damaged one.";

pub struct Catalog {
    /// The snapshots whose objects are all there, in the order of their timelines and revisions.
    pub snapshots: Vec<Snapshot>,
    /// The manifests that can't be read, and the objects that a manifest names but that are missing or cut short.
    pub damage: Vec<Problem>,
    pub(super) damaged: Vec<SnapshotId>,
    /// The objects that belong to no manifest. They are from a run that is still saving, or that has failed.
    pub(super) orphans: Vec<Listed>,
}

/// A timeline's segments, gaps, mismatches and hashes, each in ascending order.
pub struct Changes {
    pub timeline: String,
    /// The first revision of each segment.
    pub segments: Vec<i64>,
    /// The first and the last revision of each gap.
    pub gaps: Vec<(i64, i64)>,
    /// The first and the last of each run of revisions that failed the comparison with the cluster's hash.
    pub mismatches: Vec<(i64, i64)>,
    pub hashes: Vec<i64>,
}

/// Revisions that can all be restored: those from a snapshot up to `last`.
pub struct Span<'c> {
    /// There is at least one.
    pub snapshots: Vec<&'c Snapshot>,
    pub last: SegmentHeader,
}

impl Catalog {
    pub async fn read(store: &Store) -> Result<Self> {
        let mut objects: BTreeMap<SnapshotId, Vec<Listed>> = BTreeMap::new();
        for object in store.list(snapshot::FOLDER).await? {
            objects.entry(SnapshotId::of_object(&object.name)).or_default().push(object);
        }
        let read = async |(id, objects): (SnapshotId, Vec<Listed>)| {
            let is_listed = objects.iter().any(|object| object.name == format!("{}.json", id.0));
            let manifest = if is_listed { store.get(&id.manifest()).await? } else { None };
            Ok::<_, Problem>((id, objects, manifest))
        };
        let read: Vec<_> = stream::iter(objects).map(read).buffered(REQUESTS_AT_ONCE).try_collect().await?;
        let mut catalog = Self { snapshots: Vec::new(), damage: Vec::new(), damaged: Vec::new(), orphans: Vec::new() };
        for (id, objects, manifest) in read {
            let Some(manifest) = manifest else {
                catalog.orphans.extend(objects);
                continue;
            };
            let parsed = from_json(&manifest).map_err(|problem| problem.at(store.place_of(&id.manifest())));
            match parsed.and_then(|snapshot| with_all_objects(store, Snapshot { id: id.clone(), ..snapshot }, &objects))
            {
                Ok(snapshot) => catalog.snapshots.push(snapshot),
                Err(problem) => {
                    catalog.damage.push(problem.remedy(DAMAGED_SNAPSHOT));
                    catalog.damaged.push(id);
                }
            }
        }
        catalog.snapshots.sort_by_key(|snapshot| (snapshot.timeline.clone(), snapshot.revision, snapshot.time_ms));
        catalog.note_lost_manifests(store);
        Ok(catalog)
    }

    /// A snapshot's cluster file is saved just before its manifest. So one that is newer than every whole snapshot, and
    /// has long had no manifest, shows that the latest backup is lost.
    fn note_lost_manifests(&mut self, store: &Store) {
        let newest = self.snapshots.iter().map(|snapshot| snapshot.id.time_ms()).max().flatten();
        for object in self.orphans.iter().filter(|object| object.name.contains(".cluster.json")) {
            let id = SnapshotId::of_object(&object.name);
            if id.time_ms() > newest && now_ms().saturating_sub(object.modified_ms) > MANIFEST_DELAY_MS {
                self.damage.push(store.missing(&id.manifest()).remedy("Run `scaleup backup` to save a new snapshot."));
                self.damaged.push(id);
            }
        }
    }

    /// Returns the newest snapshot that has the key of a snapshot's CA. A backup lacks the key if every host that has it
    /// was down.
    pub(super) fn holder_of_ca(&self, snapshot: &Snapshot) -> Option<&Snapshot> {
        let holders = self.snapshots.iter().filter(|other| other.has_ca && other.ca_sha256 == snapshot.ca_sha256);
        holders.max_by_key(|holder| holder.time_ms)
    }

    /// Returns the snapshots that may be restored without being asked for by their revision.
    pub(super) fn restorable(&self) -> impl DoubleEndedIterator<Item = &Snapshot> {
        self.snapshots.iter().filter(|snapshot| snapshot.reason != Reason::BeforeRestore)
    }

    pub fn latest(&self) -> Option<&Snapshot> {
        self.restorable().next_back()
    }

    /// Returns the snapshots of each timeline, the oldest timeline first.
    pub fn timelines(&self) -> impl DoubleEndedIterator<Item = (&str, &[Snapshot])> {
        let groups = self.snapshots.chunk_by(|one, other| one.timeline == other.timeline);
        groups.filter_map(|snapshots| Some((snapshots.first()?.timeline.as_str(), snapshots)))
    }
}

fn with_all_objects(store: &Store, snapshot: Snapshot, listed: &[Listed]) -> Result<Snapshot> {
    for name in snapshot.objects() {
        let object = listed.iter().find(|object| name.rsplit('/').next() == Some(&object.name));
        let bytes = object.ok_or_else(|| store.missing(&name))?.bytes;
        if name == snapshot.database_object() && bytes != snapshot.stored_bytes {
            let cause = format!("is damaged: it has {bytes} bytes, and was saved with {}", snapshot.stored_bytes);
            return Err(Problem::new(cause).at(store.place_of(&name)));
        }
    }
    Ok(snapshot)
}

/// Returns the first and the last revision in each object's name, in ascending order.
fn revisions_in(listed: Vec<Listed>) -> Vec<(i64, i64)> {
    let parse = |object: Listed| {
        let stem = object.name.trim_end_matches(".json");
        let (first, last) = stem.split_once('-').unwrap_or((stem, stem));
        let number = |text: &str| text.parse().ok().filter(|number| (1..i64::MAX).contains(number));
        number(first).zip(number(last))
    };
    let mut revisions: Vec<(i64, i64)> = listed.into_iter().filter_map(parse).collect();
    revisions.sort_unstable();
    revisions
}

impl Changes {
    pub async fn read(store: &Store, timeline: &str) -> Result<Self> {
        Self::read_since(store, timeline, 0).await
    }

    /// Like `read`, but may leave out the segments that end before `revision`. A busy cluster has hundreds of thousands.
    pub async fn read_since(store: &Store, timeline: &str, revision: i64) -> Result<Self> {
        let folder = |kind: &str| format!("timelines/{timeline}/{kind}");
        let firsts = |listed| -> Vec<i64> { revisions_in(listed).into_iter().map(|(first, _)| first).collect() };
        let hashes = firsts(store.list(&folder("hashes")).await?);
        let mut segments = Vec::new();
        // A segment's name doesn't show where it ends, so the listing starts earlier until it has one that begins in time.
        for earlier_by in [1 << 12, 1 << 20, i64::MAX] {
            let after = revision.saturating_sub(earlier_by).max(0);
            segments = firsts(store.list_after(&folder("changes"), &segment_name(timeline, after)).await?);
            if after == 0 || segments.first().is_some_and(|first| *first <= revision) {
                break;
            }
        }
        let gaps = revisions_in(store.list(&folder("gaps")).await?);
        let mismatches = revisions_in(store.list(&folder("mismatches")).await?);
        Ok(Self { timeline: timeline.to_owned(), segments, gaps, mismatches, hashes })
    }

    pub async fn last_header(&self, store: &Store) -> Result<Option<SegmentHeader>> {
        let Some(first) = self.segments.last() else { return Ok(None) };
        store.segment_header(&self.timeline, *first).await.map(Some)
    }

    /// Returns the last snapshot from which the segments lead to `revision` with no gap.
    pub(super) async fn base_for<'c>(
        &self,
        store: &Store,
        snapshots: &'c [Snapshot],
        revision: i64,
    ) -> Result<Option<&'c Snapshot>> {
        let restorable =
            |snapshot: &&Snapshot| snapshot.reason != Reason::BeforeRestore && snapshot.revision < revision;
        let (base, holding) =
            (snapshots.iter().rfind(restorable), self.segments.iter().rfind(|first| **first <= revision));
        let Some((base, holding)) = base.zip(holding) else { return Ok(None) };
        let has_gap = self.gaps.iter().any(|(first, last)| *first <= revision && *last > base.revision);
        if has_gap || self.segments.first().is_some_and(|first| *first > base.revision + 1) {
            return Ok(None);
        }
        let is_saved = self.segments.last() != Some(holding)
            || store.segment_header(&self.timeline, *holding).await?.last >= revision;
        Ok(is_saved.then_some(base))
    }

    /// Returns the runs of segments between the gaps. A run with no snapshot to start from is left out.
    pub async fn spans<'c>(&self, store: &Store, snapshots: &'c [Snapshot]) -> Result<Vec<Span<'c>>> {
        let is_gap = |first: &i64| self.gaps.iter().any(|(gap, _)| gap == first);
        let mut spans = Vec::new();
        for (first, last) in self.segments.split(is_gap).filter_map(|run| run.first().zip(run.last())) {
            let last = store.segment_header(&self.timeline, *last).await?;
            let within = snapshots.iter().filter(|snapshot| (first - 1..=last.last).contains(&snapshot.revision));
            let snapshots: Vec<&Snapshot> = within.filter(|one| one.reason != Reason::BeforeRestore).collect();
            if !snapshots.is_empty() {
                spans.push(Span { snapshots, last });
            }
        }
        Ok(spans)
    }
}
