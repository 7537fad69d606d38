//! Reads a whole log as it streams by, to learn a member's position in the raft log and its member list.

use std::collections::BTreeSet;

use prost::Message;

use super::format::{Entry, Frame, Metadata, RaftSnapshot, Record, SnapshotMark, State, V2Request};
use super::membership::{Event, Membership};
use super::{Damage, Puts, Replay, V2Keys, format};
use crate::etcd::{ClusterId, Feature, Member, MemberId, Version};

/// Far above any request that etcd accepts.
const LARGEST_FRAME_BYTES: u64 = 256 << 20;
const SECTOR_BYTES: u64 = 512;

/// The term and index of a log's last entry. Positions are ordered as raft orders candidates' logs, so the greatest
/// holds all that the others committed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    pub term: u64,
    pub index: u64,
}

#[derive(Clone, Debug, Default)]
pub struct Log {
    pub cluster: ClusterId,
    pub member: MemberId,
    pub position: Position,
    /// The member list according to the entries that are known to be committed.
    pub members: Vec<Member>,
    /// The cluster's version, which has no patch number. From 3.6 a restored log has none until the next raft snapshot.
    pub version: Option<Version>,
    /// Whether the log has an entry from an elected leader.
    pub has_had_leader: bool,
    /// Whether the log begins with a snapshot that a restore made.
    pub is_restored: bool,
    pub indexes: Indexes,
    /// The members that an active CORRUPT alarm names, as far as the log still shows.
    pub corrupt_alarm_members: BTreeSet<MemberId>,
    pub removed: BTreeSet<MemberId>,
    /// The member list according to all entries, committed or not.
    pub eventual_members: Vec<Member>,
    /// The IDs of `eventual_members`, and of the members that etcd is only assumed to have refused.
    pub ids: Vec<MemberId>,
    pub state: State,
    pub end: End,
}

/// Notable raft indexes in a log. Each is zero if the log has no such snapshot or entry.
#[derive(Clone, Copy, Debug, Default)]
pub struct Indexes {
    /// The index of the raft snapshot that was read. etcd replays the entries after it.
    pub snapshot: u64,
    /// The index of the last raft snapshot that the log records, whether or not its file exists.
    pub recorded_snapshot: u64,
    /// The index of the last entry in the v2 format.
    pub last_v2_entry: u64,
    /// The index of the last v2 entry that does not just publish a member or the cluster's version.
    pub last_v2_request: u64,
}

impl Log {
    /// Whether this log's member has ever been part of a quorum.
    pub fn has_had_quorum(&self) -> bool {
        self.version.is_some() || self.has_had_leader
    }

    /// Whether this is the log of an initial member that never found the others, or that was wiped and then started.
    pub fn is_of_first_start(&self) -> bool {
        !self.has_had_quorum() && !self.is_restored
    }

    /// Whether a start would replay a v2 entry that some patch of this version crashes on.
    pub fn would_crash(&self, version: Version) -> bool {
        version.has(Feature::NoV2Keys) && self.indexes.last_v2_request > self.indexes.snapshot
            || version.has(Feature::NoV2Entries) && self.indexes.last_v2_entry > self.indexes.snapshot
    }
}

/// Where the next record would go.
#[derive(Clone, Debug, Default)]
pub struct End {
    pub file: String,
    pub offset: u64,
    pub checksum: u32,
}

#[derive(Default)]
pub struct Reader {
    log: Log,
    snapshot: (u64, Membership),
    /// Each event with its entry's index, since a later leader may overwrite entries.
    events: Vec<(u64, Event)>,
    unread: Vec<u8>,
    is_torn: bool,
    /// Whether the zeros after the last record have been reached in the current file.
    has_reached_zeros: bool,
    end_of_entries: u64,
    /// Whether entries are missing because the member was sent a later snapshot than the one that was read.
    has_gap: bool,
    /// The index of the first entry that was read.
    first_index: Option<u64>,
    /// Whether some data came in a snapshot, from the leader or from a restore, and so is in none of the entries.
    has_data_from_elsewhere: bool,
    puts: Puts,
    /// The v2 keys as of the snapshot. `None` unless the reader was made by `with_v2_keys`.
    v2_keys: Option<V2Keys>,
}

impl Reader {
    /// `snapshot` is the content of the `.snap` file to start from, if there is one.
    pub fn new(snapshot: Option<&[u8]>) -> Result<Self, Damage> {
        let read = |bytes: &[u8]| {
            let (snapshot, index) = RaftSnapshot::from_file(bytes)?;
            Some((index, Membership::from_v2_store(&snapshot.v2_store_json)?))
        };
        let snapshot = snapshot.map(|bytes| read(bytes).ok_or(Damage::Snapshot)).transpose()?.unwrap_or_default();
        Ok(Self { snapshot, ..Self::default() })
    }

    /// Like `new`, but the reader also works out the v2 keys.
    pub fn with_v2_keys(snapshot: Option<&[u8]>) -> Result<Self, Damage> {
        let read = |bytes: &[u8]| V2Keys::from_store(&RaftSnapshot::from_file(bytes)?.0.v2_store_json);
        let keys = snapshot.map_or(Some(V2Keys::default()), read).ok_or(Damage::Snapshot)?;
        Ok(Self { v2_keys: Some(keys), ..Self::new(snapshot)? })
    }

    pub fn snapshot_index(&self) -> u64 {
        self.snapshot.0
    }

    /// Returns the index of the raft snapshot that this minor version of etcd would start from.
    pub fn starting_index(&self, series: Option<Version>) -> u64 {
        let recorded = self.log.indexes.recorded_snapshot;
        let uses_record = series.is_some_and(|series| series.has(Feature::SnapshotsFromLog));
        if uses_record && recorded <= self.log.state.committed {
            recorded.max(self.snapshot.0)
        } else {
            self.snapshot.0
        }
    }

    /// The file that was read last, and where its last good record ends.
    pub fn end(&self) -> (&str, u64) {
        (&self.log.end.file, self.log.end.offset)
    }

    /// Whether the last file that was read lacks the zeros that follow etcd's last record.
    pub(super) fn ends_without_zeros(&self) -> bool {
        !self.has_reached_zeros && !self.is_torn
    }

    /// The offset at which the last entry ends in the last file that was read.
    pub(super) fn end_of_entries(&self) -> u64 {
        self.end_of_entries
    }

    /// The index of the last entry that was read, and of the last that is known to be committed.
    pub fn indexes(&self) -> (u64, u64) {
        (self.log.position.index, self.log.state.committed)
    }

    /// Whether applying the entries that were read to an empty database would give all of the data.
    pub fn has_whole_history(&self) -> bool {
        self.first_index == Some(1) && !self.has_data_from_elsewhere
    }

    /// Returns the facts that decide which versions of etcd can apply the entries that were read.
    pub fn replay(&self) -> Replay {
        let version =
            |(_, event): &(u64, Event)| if let Event::Version(version) = event { Some(*version) } else { None };
        Replay {
            highest_version: self.events.iter().filter_map(version).max(),
            has_v2_entries: self.log.indexes.last_v2_entry > 0,
            has_v2_requests: self.log.indexes.last_v2_request > 0,
        }
    }

    pub fn puts(&self) -> &Puts {
        &self.puts
    }

    /// Works out the members as of the entry at `applied`, and returns the first that is missing or different in
    /// `stored`. Members that only `stored` has are ignored, since older versions of etcd leave some behind.
    pub fn contradicted_member(&self, stored: &[Member], applied: u64) -> Option<MemberId> {
        // A raft snapshot that a new member takes while it catches up lists members that its log has yet to add. So
        // start from an empty list if the log has the whole history.
        let start = if self.has_whole_history() { &Default::default() } else { &self.snapshot };
        let is_stored = |member: &Member| stored.iter().any(|other| other.shared_part() == member.shared_part());
        let members = self.membership(start, applied).members.into_values();
        members.filter(|_| !self.has_gap).find(|member| !is_stored(member)).map(|member| member.id)
    }

    /// Applies the entries from a raft snapshot up to the one at `last`.
    fn membership(&self, (snapshot_index, base): &(u64, Membership), last: u64) -> Membership {
        let mut membership = base.clone();
        for (_, event) in self.events.iter().filter(|(index, _)| index > snapshot_index && *index <= last) {
            membership.apply(event);
        }
        membership
    }

    /// Returns the v2 keys after every entry that was read, or `None` unless the reader was made by `with_v2_keys`.
    pub fn v2_keys(&self) -> Option<V2Keys> {
        let (mut keys, mut membership) = (self.v2_keys.clone()?, self.snapshot.1.clone());
        for (_, event) in self.events.iter().filter(|(index, _)| *index > self.snapshot.0) {
            keys.count_other_writes(membership.apply(event));
            if let Event::V2(request) = event {
                keys.apply(request, membership.version);
            }
        }
        Some(keys)
    }

    /// Returns the files to read: the one that holds the snapshot's index, and all later ones. Each is named
    /// `SEQUENCE-INDEX.wal`, in hex.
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
        (self.has_reached_zeros, self.end_of_entries) = (false, 0);
        Ok(())
    }

    /// Reads the next bytes of the current file. Returns false once the file's last record has been read.
    pub fn feed(&mut self, bytes: &[u8]) -> Result<bool, Damage> {
        let mut unread = std::mem::take(&mut self.unread);
        unread.extend_from_slice(bytes);
        let mut used = 0;
        loop {
            match format::first_frame(&unread[used..]) {
                Frame::End => {
                    self.has_reached_zeros = true;
                    return Ok(false);
                }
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
                let event = Event::of(&entry).or_else(|| self.v2_keys.as_ref().and_then(|_| Event::of_v2_keys(&entry)));
                self.events.extend(event.map(|event| (entry.index, event)));
                self.puts.note(&entry);
                if let Some(request) = V2Request::in_entry(&entry) {
                    log.indexes.last_v2_entry = entry.index;
                    if request.method != "PUT" || !request.path.starts_with("/0/") {
                        log.indexes.last_v2_request = entry.index;
                    }
                }
                let skips = self.first_index.is_some() && entry.index > log.position.index.saturating_add(1);
                self.has_gap |= skips && entry.index > self.snapshot.0.saturating_add(1);
                self.has_data_from_elsewhere |= skips;
                self.first_index.get_or_insert(entry.index);
                self.end_of_entries = log.end.offset + bytes.len() as u64;
                log.position = Position { term: entry.term, index: entry.index };
            }
            (format::STATE_RECORD, data) => log.state = State::decode(data).ok()?,
            (format::SNAPSHOT_RECORD, data) => {
                // A snapshot that the leader sent replaces the entries before it.
                let SnapshotMark { index, term } = SnapshotMark::decode(data).ok()?;
                self.has_gap |= index > log.position.index.max(self.snapshot.0);
                // A cluster has no leader in term 1, so only a restore makes a snapshot then.
                log.is_restored |= term == 1;
                self.has_data_from_elsewhere |= index > log.position.index || term == 1;
                if index > log.position.index || term > log.position.term {
                    // The leader's snapshot brought values that no entry has. Older puts would make those look damaged.
                    self.puts = Puts::default();
                }
                log.indexes.recorded_snapshot = index;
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

    /// Returns the `Log` that the records read so far describe, even if the log once had more records.
    pub fn finish(&self) -> Result<Log, Damage> {
        let (Self { log, events, .. }, (snapshot_index, _)) = (self, &self.snapshot);
        if log.member == MemberId::default()
            || self.has_gap
            || log.position.index < log.state.committed.max(*snapshot_index)
        {
            return Err(Damage::Incomplete);
        }
        let [committed, eventual] = [log.state.committed, u64::MAX].map(|last| self.membership(&self.snapshot, last));
        let mut corrupt_alarm_members = BTreeSet::new();
        for (_, event) in events {
            match event {
                Event::Corruption { member: id, is_cleared: true } => corrupt_alarm_members.remove(id),
                Event::Corruption { member: id, .. } => corrupt_alarm_members.insert(*id),
                _ => continue,
            };
        }
        Ok(Log {
            corrupt_alarm_members,
            ids: eventual.members.keys().chain(eventual.turned_down.keys()).copied().collect(),
            version: eventual.version,
            has_had_leader: log.position.term > 1,
            indexes: Indexes { snapshot: *snapshot_index, ..log.indexes },
            removed: committed.removed,
            members: committed.members.into_values().collect(),
            eventual_members: eventual.members.into_values().collect(),
            ..log.clone()
        })
    }
}

/// Whether a sector of the record is all zeros. That is how etcd recognises a write that a crash cut short, and it
/// drops such a record when it next starts.
fn has_unwritten_sector(record: &[u8], offset: u64) -> bool {
    let (first, rest) = record.split_at(record.len().min((SECTOR_BYTES - offset % SECTOR_BYTES) as usize));
    [first].into_iter().chain(rest.chunks(SECTOR_BYTES as usize)).any(|sector| sector.iter().all(|byte| *byte == 0))
}
