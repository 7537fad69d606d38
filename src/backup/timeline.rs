//! Decides whether a new snapshot continues the history that the store has, or starts a new timeline.
//!
//! After a restore or a recovery, the same revision number may stand for another write. A new timeline keeps the two
//! histories apart. Starting one needlessly loses nothing.

use super::catalog::{Catalog, Changes};
use super::encoding::is_damage;
use super::snapshot::Snapshot;
use super::store::Store;
use crate::etcd::database::{Database, Summary};
use crate::etcd::spool::{Spool, in_background};
use crate::etcd::{ClusterId, MemberId};
use crate::problem::Result;

/// The end of the newest timeline. It must be read before the snapshot is taken, since a follower may be adding to it.
pub struct LastSaved {
    snapshot: Option<Snapshot>,
    /// The first and the last of the revisions that were saved last, and their checksum if there is one.
    revisions: (i64, i64, Option<u32>),
    /// Whether a later timeline exists, or the last segment is damaged. Then this one must not be continued.
    is_closed: bool,
    highest_number: u32,
}

/// Whether half or more of the voters are gone. A recovery keeps the cluster's ID, but only one of its members.
pub fn has_lost_majority(before: &[MemberId], now: &[MemberId]) -> bool {
    2 * before.iter().filter(|voter| !now.contains(voter)).count() >= before.len().max(1)
}

pub(super) fn number_of(timeline: &str) -> u32 {
    timeline.split('-').next().and_then(|number| number.parse().ok()).unwrap_or_default()
}

impl LastSaved {
    pub async fn read(store: &Store) -> Result<Self> {
        let snapshot = Catalog::read(store).await?.snapshots.pop();
        let timelines = store.list_folders("timelines").await?;
        let names = timelines.iter().chain(snapshot.iter().map(|snapshot| &snapshot.timeline));
        let highest_number = names.map(|name| number_of(name)).max().unwrap_or_default();
        let mut last = Self { snapshot: None, revisions: (0, 0, None), is_closed: false, highest_number };
        let Some(snapshot) = snapshot else { return Ok(last) };
        last.revisions = (snapshot.revision, snapshot.revision, snapshot.revision_checksum);
        last.is_closed = number_of(&snapshot.timeline) < highest_number;
        match Changes::read_since(store, &snapshot.timeline, snapshot.revision).await?.last_header(store).await {
            Ok(Some(header)) if header.last >= snapshot.revision && header.checksum.is_some() => {
                last.revisions = (header.first, header.last, header.checksum);
            }
            Ok(_) => {}
            Err(problem) if is_damage(&problem) => last.is_closed = true,
            Err(problem) => return Err(problem),
        }
        Ok(Self { snapshot: Some(snapshot), ..last })
    }

    pub fn snapshot(&self) -> Option<&Snapshot> {
        self.snapshot.as_ref()
    }

    /// Keeps `timeline` from being continued, because the caller has seen the cluster leave it.
    pub fn close(&mut self, timeline: &str) {
        self.is_closed |= self.snapshot.iter().any(|snapshot| snapshot.timeline == timeline);
    }

    /// Returns the timeline of a new snapshot, and whether it is a new one.
    pub async fn timeline_for(
        &self,
        cluster_id: ClusterId,
        voters: &[MemberId],
        (database, summary): &(Database, Summary),
    ) -> Result<(String, bool)> {
        let new = (format!("{:06}-{cluster_id}", self.highest_number.saturating_add(1)), true);
        let (Some(earlier), (first, last, checksum)) = (&self.snapshot, self.revisions) else { return Ok(new) };
        let is_same_cluster = earlier.cluster_id == cluster_id && !has_lost_majority(&earlier.voters, voters);
        if self.is_closed || !is_same_cluster || summary.revision < last {
            return Ok(new);
        }
        if checksum.is_some() && first > summary.compacted && checksum != checksum_in(database, first, last).await? {
            return Ok(new);
        }
        Ok((earlier.timeline.clone(), false))
    }
}

/// Returns the checksum of these revisions, or `None` if the database doesn't have them all.
pub async fn checksum_in(database: &Database, first: i64, last: i64) -> Result<Option<u32>> {
    let database = database.clone();
    let reading = in_background(move || {
        let mut checksum = 0;
        let read = database.read_revisions(first, last, |revision| {
            checksum = revision.add_to(checksum);
            Ok(())
        });
        Ok(read.ok().map(|()| checksum))
    });
    reading.await.map_err(Spool::problem)
}
