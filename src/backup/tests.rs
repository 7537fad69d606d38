//! Tests retention and the choice of a point, on a folder store that is filled by hand with a real etcd's database.

use std::io::{Read, Write};
use std::time::Duration;

use super::*;
use crate::etcd::database::{Database, Event, Revision, Summary};
use crate::etcd::snapshot::append_hash;
use crate::etcd::{ClusterFile, ClusterId, spool};
use crate::spec::{BackupSpec, Keep, Location, SnapshotFile};

const HOUR: i64 = 3_600_000;
const DAY: i64 = 24 * HOUR;
/// The start of a week, as retention counts them.
const START: i64 = 2975 * 7 * DAY;
const TIMELINE: &str = "000001-1";

struct Fixture {
    _folder: tempfile::TempDir,
    store: Store,
    /// The revision of the first snapshot.
    first: i64,
}

fn put(number: i64, time_ms: i64) -> Revision {
    let revision = u8::try_from(number).unwrap();
    let varint = if revision < 128 { vec![revision] } else { vec![revision, 1] };
    // A `KeyValue` message with a key of its own, these revisions, and version 1.
    let record = [&[0x0a, 2, b'k', revision, 0x10][..], &varint, &[0x18], &varint, &[0x20, 1]].concat();
    Revision { number, time_ms, earliest_ms: 0, events: vec![Event { record, ..Event::default() }] }
}

impl Fixture {
    async fn new(keep: Keep) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let location = Location::Folder(folder.path().into());
        let spec = BackupSpec {
            cluster: Default::default(),
            location,
            recipients: Vec::new(),
            identity_file: None,
            encrypts: None,
            keep,
        };
        let mut fixture = Self { _folder: folder, store: Store::open_for_saving(&spec).unwrap(), first: 0 };
        let packed = include_bytes!("../../tests/data/3.6.17/db.gz");
        let (mut bytes, mut file) = (Vec::new(), tempfile::tempfile().unwrap());
        flate2::read::GzDecoder::new(&packed[..]).read_to_end(&mut bytes).unwrap();
        file.write_all(&bytes).unwrap();
        file.set_len(Database::open(file.try_clone().unwrap()).unwrap().used_bytes()).unwrap();
        append_hash(&file).unwrap();
        fixture.first = fixture.save(&file, START, TIMELINE, Reason::Regular).await.revision;
        claim_gap(&fixture.store, TIMELINE, 1, fixture.first).await.unwrap();
        fixture
    }

    async fn save(&self, file: &std::fs::File, time_ms: i64, timeline: &str, reason: Reason) -> Summary {
        let (opened, id) = (SnapshotFile::open(&spool::path_of(file)).unwrap(), SnapshotId::new().unwrap());
        let (sender, chunks) = tokio::sync::mpsc::channel(1);
        sender.send(std::fs::read(&opened.path).unwrap()).await.unwrap();
        drop(sender);
        let snapshot = Snapshot {
            stored_bytes: self.store.save_database(&id, chunks).await.unwrap(),
            id,
            time_ms,
            reason,
            timeline: timeline.into(),
            cluster_id: ClusterId(1),
            voters: Vec::new(),
            addresses: Default::default(),
            etcd_version: "3.6.17".parse().unwrap(),
            revision: opened.contents.revision,
            revision_checksum: None,
            keys: opened.contents.key_count,
            bytes: opened.bytes,
            sha256: opened.sha256.clone(),
            is_encrypted: false,
            has_ca: false,
            ca_sha256: None,
            has_token_keys: false,
            has_hash: false,
        };
        self.store.finish_snapshot(&snapshot, &ClusterFile::new(opened.sha256), &Secrets::default()).await.unwrap();
        opened.contents
    }

    async fn rebuilt(&self, target: Target) -> crate::problem::Result<Rebuilt> {
        rebuild(&self.store, Point { target, timeline: None }, tempfile::tempfile().unwrap(), Purpose::Restore).await
    }

    async fn revision_at(&self, target: Target) -> Option<i64> {
        let rebuilt = self.rebuilt(target).await.ok()?;
        assert_eq!(rebuilt.database.summary().unwrap().revision, rebuilt.revision);
        Some(rebuilt.revision - self.first)
    }

    /// Makes one write every six hours, with a snapshot and retention just after each.
    async fn run_for(&self, steps: i64) -> i64 {
        for step in 1..=steps {
            let time = START + step * 6 * HOUR;
            save_segment(&self.store, TIMELINE, &[put(self.first + step, time)]).await.unwrap();
            self.save(&self.rebuilt(Target::Latest).await.unwrap().file, time + 1, TIMELINE, Reason::Regular).await;
            apply_retention(&self.store, time + 2).await.unwrap();
        }
        START + steps * 6 * HOUR + 2
    }

    async fn snapshots(&self) -> Vec<i64> {
        Catalog::read(&self.store).await.unwrap().snapshots.iter().map(|one| one.revision - self.first).collect()
    }
}

#[tokio::test]
async fn retention_thins_out_old_snapshots_and_keeps_every_recent_change_with_its_base() {
    let fixture = Fixture::new(Keep { hourly: 2, daily: 3, weekly: 2, ..Keep::default() }).await;
    fixture.run_for(40).await;
    // 27 ends the first week, 35 and 39 end a day, and 31 is the last that was left from before the two days of changes.
    assert_eq!(fixture.snapshots().await, [27, 31, 35, 39, 40]);
    for step in 0..=40 {
        let expected = (step == 27 || step >= 31).then_some(step);
        assert_eq!(fixture.revision_at(Target::Revision(fixture.first + step)).await, expected);
    }
    assert_eq!(Changes::read(&fixture.store, TIMELINE).await.unwrap().segments.len(), 9);
    let at = |step: i64| Target::Time(START + step * 6 * HOUR);
    let thinned_out = fixture.rebuilt(at(30)).await.err().unwrap().remedy.unwrap();
    assert!(thinned_out.contains(&format!("--timeline 1 --at-revision {}.", fixture.first + 27)), "{thinned_out}");
    assert_eq!(fixture.revision_at(at(41)).await, None);
    assert_eq!(fixture.revision_at(at(34)).await, Some(34));
    assert_eq!(fixture.revision_at(at(20)).await, None);
}

#[tokio::test]
async fn the_newest_backup_outlives_any_setting_and_any_pause() {
    let fixture = Fixture::new(Keep { hourly: 0, daily: 0, weekly: 0, changes: Duration::ZERO }).await;
    let now = fixture.run_for(3).await;
    save_segment(&fixture.store, TIMELINE, &[put(fixture.first + 4, now)]).await.unwrap();
    apply_retention(&fixture.store, now + 1000 * DAY).await.unwrap();
    assert_eq!((fixture.snapshots().await, fixture.revision_at(Target::Latest).await), (vec![3], Some(4)));
}

#[tokio::test]
async fn a_new_timeline_does_not_push_out_the_last_backup_of_the_old_one() {
    let fixture = Fixture::new(Keep { hourly: 1, daily: 0, weekly: 0, changes: Duration::ZERO }).await;
    let older = fixture.rebuilt(Target::Latest).await.unwrap().file;
    let now = fixture.run_for(2).await;
    fixture.save(&older, now + 1, "000002-1", Reason::Regular).await;
    apply_retention(&fixture.store, now + DAY).await.unwrap();
    assert_eq!(fixture.revision_at(Target::Latest).await, Some(0));
    assert_eq!(fixture.revision_at(Target::Time(now)).await, Some(2));

    apply_retention(&fixture.store, now + 8 * DAY).await.unwrap();
    assert_eq!(fixture.snapshots().await, [0]);
    assert_eq!(Changes::read(&fixture.store, TIMELINE).await.unwrap().segments, Vec::<i64>::new());
}

#[tokio::test]
async fn the_first_segment_of_a_name_wins() {
    let Fixture { store, first, _folder } = Fixture::new(Keep::default()).await;
    let revisions: Vec<Revision> = (1..=5).map(|step| put(first + step, START)).collect();
    assert_eq!(save_segment(&store, TIMELINE, &revisions[..2]).await, Ok(first + 2));
    assert_eq!(save_segment(&store, TIMELINE, &revisions).await, Ok(first + 2));
    assert_eq!(claim_gap(&store, TIMELINE, first + 1, first + 9).await, Ok(first + 2));
    assert_eq!(Changes::read(&store, TIMELINE).await.unwrap().gaps, [(1, first)]);
}

#[tokio::test]
async fn an_object_from_a_later_release_is_refused_and_never_deleted() {
    let fixture = Fixture::new(Keep::default()).await;
    fixture.store.put("snapshots/later.json", br#"{"version": 2}"#.into()).await.unwrap();
    fixture.store.put("snapshots/later.db.zst", Vec::new()).await.unwrap();
    apply_retention(&fixture.store, now_ms() + 9 * DAY).await.unwrap();
    assert_eq!(
        Catalog::read(&fixture.store).await.unwrap().damage[0].cause,
        "was written by a later release of scaleup"
    );
    assert!(fixture.store.get("snapshots/later.db.zst").await.unwrap().is_some());
}

#[tokio::test]
async fn the_latest_point_is_refused_when_the_store_shows_that_there_was_a_later_one() {
    let fixture = Fixture::new(Keep::default()).await;
    let (store, refusal) = (&fixture.store, async || fixture.rebuilt(Target::Latest).await.err().unwrap().cause);
    let record = FollowerRecord { time_ms: START + DAY, timeline: "000000-1".into(), revision: 9 };
    store.save_follower_record(&record).await.unwrap();
    assert_eq!(refusal().await, "a follower has saved later data in timeline 0");
    store.delete(vec!["follower.json".into()]).await.unwrap();

    claim_gap(store, "000002-1", 1, 9).await.unwrap();
    assert_eq!(refusal().await, "the newest timeline, 2, has lost its snapshots");
    store.put("snapshots/2099-01-01T000000Z-00000000.json", Vec::new()).await.unwrap();
    assert_eq!(refusal().await, "the newest backup is damaged");
    assert_eq!(fixture.revision_at(Target::Revision(fixture.first)).await, Some(0));
}

#[tokio::test]
async fn damage_to_changes_from_before_the_snapshot_does_not_matter() {
    let fixture = Fixture::new(Keep::default()).await;
    fixture.run_for(1).await;
    let name = segment::segment_name(TIMELINE, fixture.first + 1);
    let whole = fixture.store.get(&name).await.unwrap().unwrap();
    fixture.store.put(&name, whole[..whole.len() - 3].to_vec()).await.unwrap();
    assert_eq!(fixture.revision_at(Target::Latest).await, Some(1));
}

#[tokio::test]
async fn a_listing_from_a_revision_leaves_out_old_segments_but_never_the_one_that_holds_it() {
    let Fixture { store, first, _folder } = Fixture::new(Keep::default()).await;
    for (first, last) in [(first + 1, 9999), (10_000, 19_999), (20_000, 8_999_999), (9_000_000, 9_000_001)] {
        claim_gap(&store, TIMELINE, first, last).await.unwrap();
    }
    let since = async |revision| Changes::read_since(&store, TIMELINE, revision).await.unwrap().segments;
    assert_eq!(since(9_000_001).await, [9_000_000]);
    assert_eq!(since(20_000).await, [20_000, 9_000_000]);
    assert_eq!(since(1_060_000).await, [20_000, 9_000_000]);
    assert_eq!(since(8_999_999).await, [1, first + 1, 10_000, 20_000, 9_000_000]);
}

#[tokio::test]
async fn the_latest_point_is_refused_when_the_newest_snapshot_has_lost_its_manifest() {
    let fixture = Fixture::new(Keep::default()).await;
    let object = "snapshots/2099-01-01T000000Z-00000000.cluster.json.zst";
    fixture.store.put(object, Vec::new()).await.unwrap();
    assert_eq!(fixture.revision_at(Target::Latest).await, Some(0), "a run may be about to save the manifest");

    let file = std::fs::File::open(fixture.store.place_of(object)).unwrap();
    file.set_modified(std::time::SystemTime::now() - Duration::from_secs(120)).unwrap();
    let refusal = fixture.rebuilt(Target::Latest).await.err().unwrap();
    assert_eq!(refusal.cause, "the newest backup is damaged");
    assert!(refusal.evidence[0].ends_with("2099-01-01T000000Z-00000000.json: is missing"), "{refusal:?}");
}

#[tokio::test]
async fn the_changes_of_a_timeline_that_has_lost_its_snapshots_are_deleted_after_a_week() {
    let fixture = Fixture::new(Keep::default()).await;
    save_segment(&fixture.store, "000000-1", &[put(5, START)]).await.unwrap();
    for (days, segments) in [(6, 1), (8, 0)] {
        apply_retention(&fixture.store, START + days * DAY).await.unwrap();
        assert_eq!(Changes::read(&fixture.store, "000000-1").await.unwrap().segments.len(), segments);
    }
}
