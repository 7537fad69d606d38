//! The objects that hold a timeline's revisions.
//!
//! Each segment is named by its first revision, is never replaced, and begins where the one before it ends. So whoever
//! creates the next name has the only copy of those revisions, however many followers there are.

use serde::{Deserialize, Serialize};

use super::encoding::damaged;
use super::now_ms;
use super::store::{Store, from_json, to_json};
use crate::etcd::database::Revision;
use crate::problem::{Problem, Result};

/// The first line of a segment. These fields are a stored format.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct SegmentHeader {
    pub first: i64,
    pub last: i64,
    /// The time of the last revision.
    pub time_ms: i64,
    /// The checksum of the revisions. It is `None` for a gap, which stands for revisions that were never saved.
    pub checksum: Option<u32>,
    pub is_encrypted: bool,
}

pub(super) fn segment_name(timeline: &str, first: i64) -> String {
    format!("timelines/{timeline}/changes/{first:020}")
}

pub(super) fn gap_name(timeline: &str, first: i64, last: i64) -> String {
    format!("timelines/{timeline}/gaps/{first:020}-{last:020}.json")
}

fn checksum_of(revisions: &[Revision]) -> u32 {
    revisions.iter().fold(0, |checksum, revision| revision.add_to(checksum))
}

/// Saves consecutive revisions, and returns the last revision that the store now has from the first of them on. That is
/// another one if another follower, or an attempt whose answer was lost, has saved the first already.
pub async fn save_segment(store: &Store, timeline: &str, revisions: &[Revision]) -> Result<i64> {
    let (first, last) =
        revisions.first().zip(revisions.last()).ok_or_else(|| Problem::new("there is nothing to save"))?;
    let header = SegmentHeader {
        first: first.number,
        last: last.number,
        time_ms: last.time_ms,
        checksum: Some(checksum_of(revisions)),
        is_encrypted: store.encrypts(),
    };
    let body = store.keys.encode_bytes(&revisions.iter().map(Revision::framed).collect::<Vec<_>>().concat())?;
    if store.create(&segment_name(timeline, header.first), [to_json(&header), body].concat()).await? {
        return Ok(header.last);
    }
    Ok(store.segment_header(timeline, header.first).await?.last)
}

/// Records that these revisions can't be saved. Returns what `save_segment` does.
pub async fn claim_gap(store: &Store, timeline: &str, first: i64, last: i64) -> Result<i64> {
    let header = SegmentHeader { first, last, time_ms: now_ms(), checksum: None, is_encrypted: false };
    // This second object lets a listing show the gap. It comes first, so that a kill can't hide one.
    let listed = gap_name(timeline, first, last);
    store.put(&listed, to_json(&header)).await?;
    if store.create(&segment_name(timeline, first), to_json(&header)).await? {
        return Ok(last);
    }
    let other = store.segment_header(timeline, first).await?;
    if other.checksum.is_some() || other.last != last {
        store.delete(vec![listed]).await?;
    }
    Ok(other.last)
}

impl Store {
    async fn read_segment<T>(
        &self,
        timeline: &str,
        first: i64,
        parse: impl FnOnce(SegmentHeader, &[u8]) -> Result<T>,
    ) -> Result<T> {
        let name = segment_name(timeline, first);
        let bytes = self.get(&name).await?.ok_or_else(|| self.missing(&name))?;
        let (line, body) = bytes.split_at(bytes.iter().position(|byte| *byte == b'\n').map_or(0, |end| end + 1));
        let parsed = from_json(line).and_then(|header: SegmentHeader| {
            let fits = header.first == first && (first..i64::MAX).contains(&header.last);
            if fits { parse(header, body) } else { Err(damaged("its revisions don't match its name")) }
        });
        parsed.map_err(|problem| problem.at(self.place_of(&name)))
    }

    pub async fn segment_header(&self, timeline: &str, first: i64) -> Result<SegmentHeader> {
        self.read_segment(timeline, first, |header, _| Ok(header)).await
    }

    /// Returns a segment's revisions. There are none if it is a gap, or has nothing after `revision`. It is then not
    /// decrypted, so that an old key or old damage can't stand in the way of a later snapshot.
    pub(super) async fn load_segment(
        &self,
        timeline: &str,
        first: i64,
        revision: i64,
    ) -> Result<(SegmentHeader, Vec<Revision>)> {
        self.read_segment(timeline, first, |header, body| {
            let Some(checksum) = header.checksum.filter(|_| header.last > revision) else {
                return Ok((header, Vec::new()));
            };
            let revisions =
                Revision::parse_all(&self.keys.decode_bytes(body, header.is_encrypted)?).unwrap_or_default();
            let is_complete = revisions.iter().map(|revision| revision.number).eq(header.first..=header.last);
            if is_complete && checksum_of(&revisions) == checksum {
                Ok((header, revisions))
            } else {
                Err(damaged("it doesn't match its checksum"))
            }
        })
        .await
    }
}
