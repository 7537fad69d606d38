//! A follower's own copy of its last snapshot and of the revisions since, and how much of that the store has.

use std::cell::{Cell, RefCell};

use crate::backup::{Changes, HashRecord, claim_gap};
use crate::commands::backup::save::{Saved, Saver};
use crate::etcd::database::{ExtendedDatabase, History, Revision, RevisionFile};
use crate::etcd::spool::{Spool, in_background};
use crate::etcd::{ClusterId, MemberId};
use crate::problem::{Problem, Result};

/// Each round ends with another follower's segment, which can't keep up with a loop that only reads headers.
const MOST_CLAIMS: usize = 10_000;

pub struct Chain {
    pub timeline: String,
    pub cluster_id: ClusterId,
    /// The voters when the cluster was last seen to have this history.
    pub voters: RefCell<Vec<MemberId>>,
    pub snapshot_revision: i64,
    pub snapshot_bytes: u64,
    data: RefCell<ExtendedDatabase>,
    pub received: Cell<i64>,
    /// The last time at which the cluster is known to have had nothing after `received`.
    pub caught_up_ms: Cell<i64>,
    pub saved: Cell<i64>,
    /// The offset in the file of revisions before which all are saved.
    pub saved_offset: Cell<u64>,
    /// A hash that the cluster gave, and that has yet to be saved.
    pub unsaved_hash: Cell<Option<HashRecord>>,
    /// The last revision at which the chain matched the cluster's hash.
    pub matched: Cell<i64>,
    /// Whether it has failed that comparison since.
    pub has_mismatch: Cell<bool>,
    /// A time, and the cluster's revision at that time.
    pub last_seen: Cell<Option<(i64, i64)>>,
}

impl Chain {
    /// Joins the chain up with the store's last segment. The revisions in between come from the snapshot's own history.
    /// If that has been compacted, they are recorded as a gap.
    pub async fn begin(saver: &Saver<'_>, saved: &Saved) -> Result<Self> {
        let (store, snapshot) = (saver.store, &saved.snapshot);
        let (timeline, revision, time_ms) = (&snapshot.timeline, snapshot.revision, snapshot.time_ms);
        let last_header = Changes::read_since(store, timeline, revision).await?.last_header(store).await?;
        let mut last = last_header.map_or(0, |header| header.last);
        let mut claims = 0..MOST_CLAIMS;
        // A timeline's first segment is a gap too, so that two followers that start together agree where it begins.
        while last < revision && (last == 0 || last < saved.compacted) {
            claims.next().ok_or_else(|| Problem::new("another follower keeps adding to the store"))?;
            let claimed = claim_gap(store, timeline, last + 1, revision).await?;
            if last > 0 && claimed == revision {
                saver.report.backup_gap(last + 1, revision);
            }
            last = claimed;
        }
        let followed = store.follower_record().await.ok().flatten();
        let followed = followed.filter(|record| record.timeline == *timeline && record.revision <= last);
        let earliest_ms =
            followed.map(|record| record.time_ms).max(last_header.map(|header| header.time_ms)).unwrap_or(1);
        let (database, mut later) = (saved.database.clone(), RevisionFile::new(Spool::new()?.into_file()));
        let reading = in_background(move || {
            if last < revision {
                database.read_revisions(last + 1, revision, |one| {
                    later.append(&[Revision { time_ms, earliest_ms, ..one }])
                })?;
            }
            Ok(ExtendedDatabase { base: database, base_revision: revision, later })
        });
        Ok(Self {
            timeline: timeline.clone(),
            cluster_id: snapshot.cluster_id,
            voters: snapshot.voters.clone().into(),
            snapshot_revision: revision,
            snapshot_bytes: snapshot.bytes,
            data: reading.await.map_err(Spool::problem)?.into(),
            received: revision.into(),
            caught_up_ms: time_ms.into(),
            saved: last.into(),
            saved_offset: Cell::default(),
            unsaved_hash: Cell::default(),
            matched: revision.into(),
            has_mismatch: Cell::default(),
            last_seen: Cell::default(),
        })
    }

    pub fn append(&self, revision: &Revision) -> Result<()> {
        self.data.borrow_mut().later.append(std::slice::from_ref(revision)).map_err(Spool::problem)?;
        self.received.set(revision.number);
        Ok(())
    }

    pub fn revisions(&self) -> RevisionFile {
        self.data.borrow().later.clone()
    }

    pub fn changed_bytes(&self) -> u64 {
        self.data.borrow().later.bytes()
    }

    /// Compares the chain with a hash that the cluster gave, and notes the result. Returns true if they differ.
    pub async fn differs_from(&self, live: HashRecord) -> Result<bool> {
        let data = self.data.borrow().clone();
        let hashing = in_background(move || {
            // For the revision of a compaction, etcd gives the hash that it made before compacting.
            if live.compacted < data.base.compacted()? { Ok(None) } else { data.hash_at(live.revision, live.compacted) }
        });
        let Some(own) = hashing.await.map_err(Spool::problem)? else { return Ok(false) };
        if own != live.hash {
            self.has_mismatch.set(true);
            return Ok(true);
        }
        self.matched.update(|matched| matched.max(live.revision));
        self.unsaved_hash.set(Some(live));
        Ok(false)
    }
}
