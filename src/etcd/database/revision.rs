//! The changes that were made after a database was copied, and a file that holds them in order.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use prost::Message;

use super::history::{Change, History, KeyValue, revision_key};
use super::tree::Entry;
use super::{Database, Fault, damaged, io_fault};

const LENGTH_BYTES: usize = 4;

/// One write or transaction. Backups store this message, so its fields are a format.
#[derive(Clone, PartialEq, Message)]
pub struct Revision {
    #[prost(int64, tag = "1")]
    pub number: i64,
    /// When scaleup received it, in milliseconds of Unix time. etcd records no time.
    #[prost(int64, tag = "2")]
    pub time_ms: i64,
    #[prost(message, repeated, tag = "3")]
    pub events: Vec<Event>,
    /// If it was written while scaleup was not watching, the last time at which it is known not to have existed. Otherwise zero.
    #[prost(int64, tag = "4")]
    pub earliest_ms: i64,
}

#[derive(Clone, PartialEq, Message)]
pub struct Event {
    #[prost(bool, tag = "1")]
    pub is_delete: bool,
    /// etcd's `KeyValue` message, exactly as etcd stores it. For a delete it holds only the key.
    #[prost(bytes, tag = "2")]
    pub record: Vec<u8>,
    /// The key's lease, or zero.
    #[prost(int64, tag = "3")]
    pub lease: i64,
    /// The seconds that the lease was granted for.
    #[prost(int64, tag = "4")]
    pub lease_ttl: i64,
}

impl Event {
    /// Converts an event of a watch, and returns it with its revision. Returns `None` if `record` is no `KeyValue`.
    pub fn of_watch(is_delete: bool, record: Vec<u8>) -> Option<(i64, Self)> {
        let KeyValue { key, mod_revision, lease, .. } = KeyValue::decode(&record[..]).ok()?;
        let record = if is_delete { KeyValue { key, ..KeyValue::default() }.encode_to_vec() } else { record };
        Some((mod_revision, Self { is_delete, record, lease, lease_ttl: 0 }))
    }
}

impl Revision {
    /// Adds this revision to a CRC-32C. Times and TTLs are left out, since a database doesn't hold them.
    pub fn add_to(&self, checksum: u32) -> u32 {
        self.changes().fold(checksum, |checksum, entry| {
            crc32c::crc32c_append(crc32c::crc32c_append(checksum, &entry.key), &entry.value)
        })
    }

    fn changes(&self) -> impl Iterator<Item = Entry> + use<> {
        let number = self.number;
        let entry = move |(at, event): (usize, Event)| Entry {
            key: revision_key(number, at as i64, event.is_delete),
            value: event.record,
        };
        self.events.clone().into_iter().enumerate().map(entry)
    }

    /// Returns the message after its length, as four big-endian bytes.
    pub fn framed(&self) -> Vec<u8> {
        [&(self.encoded_len() as u32).to_be_bytes()[..], &self.encode_to_vec()].concat()
    }

    /// Parses a series of framed messages. Returns `None` if any is garbled.
    pub fn parse_all(mut bytes: &[u8]) -> Option<Vec<Self>> {
        let mut revisions = Vec::new();
        while !bytes.is_empty() {
            let (length, rest) = bytes.split_first_chunk::<LENGTH_BYTES>()?;
            let (message, rest) = rest.split_at_checked(u32::from_be_bytes(*length) as usize)?;
            revisions.push(Self::decode(message).ok()?);
            bytes = rest;
        }
        Some(revisions)
    }
}

/// Revisions in a file on the operator's machine. A clone reads what had been appended when it was made.
#[derive(Clone)]
pub struct RevisionFile {
    file: Arc<File>,
    bytes: u64,
}

/// Reads a file from a position of its own, so that several threads can read the file at once.
struct PositionedReader {
    file: Arc<File>,
    offset: u64,
}

impl Read for PositionedReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.file.read_at(buffer, self.offset).inspect(|length| self.offset += *length as u64)
    }
}

impl RevisionFile {
    pub fn new(empty: File) -> Self {
        Self { file: Arc::new(empty), bytes: 0 }
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn append(&mut self, revisions: &[Revision]) -> Result<(), Fault> {
        let framed = revisions.iter().map(Revision::framed).collect::<Vec<_>>().concat();
        self.file.write_all_at(&framed, self.bytes).map_err(io_fault)?;
        self.bytes += framed.len() as u64;
        Ok(())
    }

    /// Reads the revisions from an offset on. Each comes with the offset of the next.
    pub fn read_from(&self, mut offset: u64) -> impl Iterator<Item = Result<(Revision, u64), Fault>> + use<> {
        let Self { file, bytes } = self.clone();
        let mut reader = BufReader::new(PositionedReader { file, offset });
        let mut read = move |offset: u64| {
            let mut length = [0; LENGTH_BYTES];
            reader.read_exact(&mut length).map_err(io_fault)?;
            let mut message = vec![0; u32::from_be_bytes(length) as usize];
            reader.read_exact(&mut message).map_err(io_fault)?;
            let revision = Revision::decode(&message[..]).map_err(|error| Fault::Io(error.to_string()))?;
            Ok((revision, offset + (LENGTH_BYTES + message.len()) as u64))
        };
        std::iter::from_fn(move || {
            let read = (offset < bytes).then(|| read(offset))?;
            offset = read.as_ref().map_or(bytes, |(_, next)| *next);
            Some(read)
        })
    }
}

/// A database, and the revisions that followed it.
#[derive(Clone)]
pub struct ExtendedDatabase {
    pub base: Database,
    pub base_revision: i64,
    /// This may also hold revisions that `base` has already. They are ignored.
    pub later: RevisionFile,
}

impl History for ExtendedDatabase {
    fn changes(&self) -> Result<impl Iterator<Item = Result<Change, Fault>>, Fault> {
        let later = self.later_revisions().flat_map(|revision| match revision {
            Ok(revision) => revision.changes().map(Change::parse).collect(),
            Err(fault) => vec![Err(fault)],
        });
        Ok(self.base.changes()?.chain(later))
    }
}

impl ExtendedDatabase {
    pub(super) fn later_revisions(&self) -> impl Iterator<Item = Result<Revision, Fault>> {
        let revisions = self.later.read_from(0).map(|read| read.map(|(revision, _)| revision));
        revisions.filter(|read| !read.as_ref().is_ok_and(|revision| revision.number <= self.base_revision))
    }
}

impl Database {
    /// Passes the revisions from `first` to `last` to `take`, with no time. They must not have been compacted.
    pub fn read_revisions(
        &self,
        first: i64,
        last: i64,
        mut take: impl FnMut(Revision) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let (leases, mut revision) = (self.lease_ttls()?, Revision { number: first, ..Revision::default() });
        for change in self.changes()? {
            let Change { revision: number, is_delete, lease, stored, .. } = change?;
            if number > last {
                break;
            }
            if number == revision.number + 1 && !revision.events.is_empty() {
                take(std::mem::replace(&mut revision, Revision { number, ..Revision::default() }))?;
            }
            if number == revision.number {
                let lease_ttl = leases.get(&lease).copied().unwrap_or_default();
                revision.events.push(Event { is_delete, record: stored.value, lease, lease_ttl });
            }
        }
        if revision.number != last || revision.events.is_empty() {
            return damaged(format!("it does not have every revision from {first} to {last}"));
        }
        take(revision)
    }
}
