//! Reads a whole log as it streams by, to learn how far a member got and whom it takes for members.

use std::collections::BTreeSet;

use prost::Message;
use serde::{Deserialize, Serialize};

use super::format::{self, Entry, Frame, Metadata, RaftSnapshot, Record, SnapshotFile, SnapshotMark, State};
use super::membership::{Event, Membership};
use crate::etcd::{ClusterId, Member, MemberId, Version};

/// Far above any request that etcd accepts.
const LARGEST_FRAME_BYTES: u64 = 256 << 20;
const SECTOR_BYTES: u64 = 512;

/// Of a log's last entry. Ordered as raft orders candidates, so the greatest holds all that the others committed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct Position {
    pub term: u64,
    pub index: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Log {
    pub cluster: ClusterId,
    pub member: MemberId,
    pub position: Position,
    /// By the entries that it knows to be committed.
    pub members: Vec<Member>,
    /// The cluster's, so without a patch number. Nothing if this member has never been part of a quorum.
    pub version: Option<Version>,
    /// Whom an active CORRUPT alarm names, as far as the log still shows.
    pub accused: BTreeSet<MemberId>,
    pub removed: BTreeSet<MemberId>,
    /// By all of its entries.
    pub(super) eventual_members: Vec<Member>,
    /// Everyone who might be a member by then.
    pub(super) ids: Vec<MemberId>,
    #[serde(skip)]
    pub(super) state: State,
    #[serde(skip)]
    pub(super) end: End,
}

/// Where the next record would go.
#[derive(Clone, Debug, Default)]
pub(super) struct End {
    pub file: String,
    pub offset: u64,
    pub checksum: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
pub enum Damage {
    #[error("its database is missing")]
    NoDatabase,
    #[error("its raft snapshot can't be read")]
    Snapshot,
    #[error("{file} is garbled at byte {offset}")]
    Garbled { file: String, offset: u64 },
    #[error("part of its log is missing")]
    Incomplete,
}

#[derive(Default)]
pub struct Reader {
    log: Log,
    snapshot: (u64, Membership),
    /// With their indexes, as a later leader may overwrite them.
    events: Vec<(u64, Event)>,
    unread: Vec<u8>,
    is_torn: bool,
    /// It was sent a later snapshot than the one that was read.
    has_gap: bool,
}

impl Reader {
    /// Takes the `.snap` file to start from, if any.
    pub fn new(snapshot: Option<&[u8]>) -> Result<Self, Damage> {
        let read = |bytes: &[u8]| {
            let file = SnapshotFile::decode(bytes).ok().filter(|file| crc32c::crc32c(&file.data) == file.checksum)?;
            let snapshot = RaftSnapshot::decode(&file.data[..]).ok()?;
            Some((snapshot.metadata.index, Membership::from_v2_store(&snapshot.v2_store_json)?))
        };
        let snapshot = snapshot.map(|bytes| read(bytes).ok_or(Damage::Snapshot)).transpose()?.unwrap_or_default();
        Ok(Self { snapshot, ..Self::default() })
    }

    /// The files from the one that holds the snapshot's index on. Each is named `SEQUENCE-INDEX.wal`, in hex.
    pub fn needed<'f>(&self, sorted_files: &'f [&'f str]) -> Result<&'f [&'f str], Damage> {
        let first_index = |file: &str| u64::from_str_radix(file.strip_suffix(".wal")?.rsplit_once('-')?.1, 16).ok();
        let first = sorted_files.iter().rposition(|file| first_index(file).is_some_and(|at| at <= self.snapshot.0));
        Ok(&sorted_files[first.ok_or(Damage::Incomplete)?..])
    }

    pub fn open(&mut self, file: &str) -> Result<(), Damage> {
        // Only the last file can be cut short by a crash.
        if self.is_torn || !self.unread.is_empty() {
            return Err(self.garbled());
        }
        (self.log.end.file, self.log.end.offset) = (file.to_owned(), 0);
        Ok(())
    }

    /// False once the file's last record has been read.
    pub fn feed(&mut self, bytes: &[u8]) -> Result<bool, Damage> {
        let mut unread = std::mem::take(&mut self.unread);
        unread.extend_from_slice(bytes);
        let mut used = 0;
        loop {
            match format::first_frame(&unread[used..]) {
                Frame::End => return Ok(false),
                Frame::Partial(size) if size > LARGEST_FRAME_BYTES => return Err(self.garbled()),
                Frame::Partial(_) => break,
                Frame::Whole(record, size) if self.accept(record).is_some() => {
                    used += size;
                    self.log.end.offset += size as u64;
                }
                Frame::Whole(record, _) => {
                    self.is_torn = has_unwritten_sector(record, self.log.end.offset + 8);
                    return if self.is_torn { Ok(false) } else { Err(self.garbled()) };
                }
            }
        }
        unread.drain(..used);
        self.unread = unread;
        Ok(true)
    }

    fn accept(&mut self, bytes: &[u8]) -> Option<()> {
        let (record, log) = (Record::decode(bytes).ok()?, &mut self.log);
        let is_first = record.kind == format::CHECKSUM_RECORD && log.end.checksum == 0;
        if !is_first && crc32c::crc32c_append(log.end.checksum, &record.data) != record.checksum {
            return None;
        }
        match (record.kind, &record.data[..]) {
            (format::METADATA_RECORD, data) => {
                let ids = Metadata::decode(data).ok()?;
                (log.cluster, log.member) = (ClusterId(ids.cluster), MemberId(ids.member));
            }
            (format::ENTRY_RECORD, data) => {
                let entry = Entry::decode(data).ok()?;
                self.events.truncate(self.events.partition_point(|(index, _)| *index < entry.index));
                self.events.extend(Event::of(&entry).map(|event| (entry.index, event)));
                log.position = Position { term: entry.term, index: entry.index };
            }
            (format::STATE_RECORD, data) => log.state = State::decode(data).ok()?,
            (format::SNAPSHOT_RECORD, data) => {
                // One that the leader sent takes the place of the entries before it.
                let SnapshotMark { index, term } = SnapshotMark::decode(data).ok()?;
                self.has_gap |= index > log.position.index.max(self.snapshot.0);
                log.position = log.position.max(Position { term, index });
            }
            (format::CHECKSUM_RECORD, _) => {}
            _ => return None,
        }
        log.end.checksum = record.checksum;
        Some(())
    }

    fn garbled(&self) -> Damage {
        Damage::Garbled { file: self.log.end.file.clone(), offset: self.log.end.offset }
    }

    pub fn finish(self) -> Result<Log, Damage> {
        let (Self { log, events, .. }, (snapshot_index, base)) = (&self, &self.snapshot);
        if log.member == MemberId::default()
            || self.has_gap
            || log.position.index < log.state.committed.max(*snapshot_index)
        {
            return Err(Damage::Incomplete);
        }
        let [committed, eventual] = [log.state.committed, u64::MAX].map(|last| {
            let mut membership = base.clone();
            let since = events.iter().filter(|(index, _)| index > snapshot_index && *index <= last);
            since.for_each(|(_, event)| membership.apply(event));
            membership
        });
        let mut accused = BTreeSet::new();
        for (_, event) in events {
            match event {
                Event::Corruption { accused: id, is_cleared: true } => accused.remove(id),
                Event::Corruption { accused: id, .. } => accused.insert(*id),
                _ => continue,
            };
        }
        Ok(Log {
            accused,
            ids: eventual.members.keys().chain(eventual.turned_down.keys()).copied().collect(),
            version: eventual.version,
            removed: committed.removed,
            members: committed.members.into_values().collect(),
            eventual_members: eventual.members.into_values().collect(),
            ..self.log
        })
    }
}

/// etcd's own sign of a write that a crash cut short, which it drops when it next starts.
fn has_unwritten_sector(record: &[u8], offset: u64) -> bool {
    let (first, rest) = record.split_at(record.len().min((SECTOR_BYTES - offset % SECTOR_BYTES) as usize));
    [first].into_iter().chain(rest.chunks(SECTOR_BYTES as usize)).any(|sector| sector.iter().all(|byte| *byte == 0))
}
