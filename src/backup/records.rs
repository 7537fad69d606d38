//! The small objects that say what has been checked and when, and what `status` makes of them.

use serde::{Deserialize, Serialize};

use super::catalog::Catalog;
use super::identity::ClusterIdentity;
use super::snapshot::Snapshot;
use super::store::{Store, to_json};
use crate::problem::{Problem, Result};
use crate::spec::Keep;
use crate::wording::age;

const FOLLOWER: &str = "follower.json";
const VERIFICATION: &str = "verification.json";
const HOUR_MS: i64 = 3_600_000;
/// The shipped timer verifies once a day.
const STALE_VERIFICATION_MS: i64 = 48 * HOUR_MS;

/// What the live cluster answered to HashKV. These fields are a stored format, as are those of the next two types.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct HashRecord {
    pub revision: i64,
    /// The revision up to which the cluster's history was compacted, or zero.
    pub compacted: i64,
    pub hash: u32,
}

/// A follower's word that at this time the cluster had no later revision than this, and that it is saved.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FollowerRecord {
    pub time_ms: i64,
    pub timeline: String,
    pub revision: i64,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct VerificationRecord {
    pub time_ms: i64,
    pub has_passed: bool,
}

/// The part of `status` that is about backups. The serialized field names are public.
#[derive(Clone, Debug, Default, Serialize)]
pub struct BackupStatus {
    pub store: String,
    pub is_readable: bool,
    /// The Unix time up to which the cluster's data is saved.
    pub last_backup: Option<i64>,
    pub last_revision: Option<i64>,
    pub last_verification: Option<i64>,
    pub verification_passed: Option<bool>,
    #[serde(skip)]
    pub warnings: Vec<Problem>,
    #[serde(skip)]
    newest: Option<Snapshot>,
}

pub(super) fn hash_name(timeline: &str, revision: i64) -> String {
    format!("timelines/{timeline}/hashes/{revision:020}.json")
}

pub(super) fn mismatch_name(timeline: &str, first: i64, last: i64) -> String {
    format!("timelines/{timeline}/mismatches/{first:020}-{last:020}.json")
}

impl Store {
    /// Records that the chain matched the cluster's hash before these revisions, and no longer did after them.
    pub async fn save_mismatch(&self, timeline: &str, (first, last): (i64, i64)) -> Result<()> {
        self.put(&mismatch_name(timeline, first, last), to_json(&serde_json::Map::new())).await
    }

    pub async fn save_hash(&self, timeline: &str, record: HashRecord) -> Result<()> {
        self.put(&hash_name(timeline, record.revision), to_json(&record)).await
    }

    pub async fn save_follower_record(&self, record: &FollowerRecord) -> Result<()> {
        self.put(FOLLOWER, to_json(record)).await
    }

    pub async fn follower_record(&self) -> Result<Option<FollowerRecord>> {
        self.get_json(FOLLOWER).await
    }

    pub async fn save_verification(&self, record: VerificationRecord) -> Result<()> {
        self.put(VERIFICATION, to_json(&record)).await
    }
}

/// A backup is stale once two of the shortest periods that retention keeps have passed.
fn stale_backup_ms(keep: &Keep) -> i64 {
    let periods = [(keep.hourly, HOUR_MS), (keep.daily, 24 * HOUR_MS), (keep.weekly, 7 * 24 * HOUR_MS)];
    2 * periods.into_iter().find(|(kept, _)| *kept > 0).map_or(HOUR_MS, |(_, period)| period)
}

impl BackupStatus {
    pub fn unreadable(store: String, problem: Problem) -> Self {
        Self { store, warnings: vec![problem], ..Self::default() }
    }

    pub async fn read(store: &Store, now_ms: i64) -> Result<Self> {
        let reading = (Catalog::read(store), store.follower_record(), store.get_json(VERIFICATION));
        let (catalog, follower, verification): (_, _, Option<VerificationRecord>) =
            tokio::try_join!(reading.0, reading.1, reading.2)?;
        let last = catalog.latest().map(|snapshot| {
            let followed = follower.filter(|record| record.timeline == snapshot.timeline);
            followed
                .map(|record| (record.time_ms, record.revision))
                .unwrap_or_default()
                .max((snapshot.time_ms, snapshot.revision))
        });
        let ago = |time_ms: i64| age(now_ms.saturating_sub(time_ms) / 1000);
        let of_backup = match last {
            None => Some("there is no backup".to_owned()),
            Some((time, _)) if now_ms.saturating_sub(time) > stale_backup_ms(&store.keep) => {
                Some(format!("the last backup is STALE: it was saved {} ago", ago(time)))
            }
            Some(_) => None,
        };
        let of_verification = match verification {
            None => last.map(|_| "the backup has never been verified".to_owned()),
            Some(record) if !record.has_passed => Some("the last verification FAILED".to_owned()),
            Some(record) if now_ms.saturating_sub(record.time_ms) > STALE_VERIFICATION_MS => {
                Some(format!("the last verification is STALE: it was {} ago", ago(record.time_ms)))
            }
            Some(_) => None,
        };
        let warnings = [(of_backup, "Run `scaleup backup`."), (of_verification, "Run `scaleup backup verify`.")];
        let warnings = warnings.into_iter().filter_map(|(cause, remedy)| Some(Problem::new(cause?).remedy(remedy)));
        Ok(Self {
            store: store.location.to_string(),
            is_readable: true,
            last_backup: last.map(|(time, _)| time / 1000),
            last_revision: last.map(|(_, revision)| revision),
            last_verification: verification.map(|record| record.time_ms / 1000),
            verification_passed: verification.map(|record| record.has_passed),
            warnings: warnings.map(|problem| problem.at(&store.location)).chain(catalog.damage).collect(),
            newest: catalog.snapshots.last().cloned(),
        })
    }

    /// Returns the status as it is for one cluster. Another cluster's backups don't count as its own.
    pub fn for_cluster(self, identity: &ClusterIdentity) -> Self {
        match self.newest.as_ref().and_then(|newest| identity.require_own(newest, &self.store).err()) {
            Some(problem) => {
                let warnings = vec![problem.context("this cluster is NOT BACKED UP")];
                Self { store: self.store, is_readable: true, warnings, ..Self::default() }
            }
            None => self,
        }
    }
}
