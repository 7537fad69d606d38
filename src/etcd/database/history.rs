//! The bucket that holds every put and delete since the last compaction, in the order of their revisions.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};

use prost::Message;

use super::tree::{Cursor, Entry};
use super::{Database, Fault, damaged};

pub const BUCKET: &str = "key";
/// To limit memory, keys are tracked in groups of at most this size, with one pass for each. A pass takes about 55 MB.
const KEYS_A_PASS: usize = 1_800_000;

#[derive(Message)]
pub(super) struct KeyValue {
    #[prost(bytes, tag = "1")]
    pub key: Vec<u8>,
    #[prost(int64, tag = "2")]
    pub create_revision: i64,
    #[prost(int64, tag = "3")]
    pub mod_revision: i64,
    #[prost(int64, tag = "4")]
    pub version: i64,
    #[prost(bytes, tag = "5")]
    pub value: Vec<u8>,
    #[prost(int64, tag = "6")]
    pub lease: i64,
}

/// One put or delete. A transaction makes several at one revision.
pub struct Change {
    pub revision: i64,
    pub is_delete: bool,
    /// The key is empty in the marker record that a restore writes to raise the revision.
    pub key: Vec<u8>,
    pub value: Vec<u8>,
    pub lease: i64,
    /// How many times the key has been written since it was created. It is 0 for a delete.
    pub(super) version: i64,
    /// Whether the revisions inside the record agree with the revision that it is stored under.
    pub(super) is_coherent: bool,
    pub(super) stored: Entry,
}

/// A revision is stored as two big-endian numbers around an underscore. A delete has a `t` after them.
pub fn parse_revision(bytes: &[u8]) -> Option<(i64, bool)> {
    let (main, rest) = bytes.split_first_chunk::<8>()?;
    let revision = Some(i64::from_be_bytes(*main)).filter(|revision| *revision >= 0)?;
    match rest {
        [b'_', _, _, _, _, _, _, _, _] => Some((revision, false)),
        [b'_', _, _, _, _, _, _, _, _, b't'] => Some((revision, true)),
        _ => None,
    }
}

pub fn revision_key(revision: i64, position: i64, is_delete: bool) -> Vec<u8> {
    [&revision.to_be_bytes()[..], b"_", &position.to_be_bytes(), if is_delete { b"t" } else { b"" }].concat()
}

impl Change {
    pub(super) fn parse(stored: Entry) -> Result<Self, Fault> {
        let Some((revision, is_delete)) = parse_revision(&stored.key) else {
            return damaged("a key is stored under an invalid revision");
        };
        let Ok(record) = KeyValue::decode(&stored.value[..]) else {
            return damaged(format!("the record of revision {revision} is garbled"));
        };
        let is_coherent = is_delete
            || stored.value.is_empty()
            || record.mod_revision == revision
                && (1..=revision).contains(&record.create_revision)
                && record.version > 0;
        let KeyValue { key, value, lease, version, .. } = record;
        Ok(Self { revision, is_delete, key, value, lease, version, is_coherent, stored })
    }
}

/// Changes in the order of their revisions, which can be read more than once.
pub trait History: Sized {
    fn changes(&self) -> Result<impl Iterator<Item = Result<Change, Fault>>, Fault>;

    /// Computes what etcd's HashKV gives at `revision`, if the history is compacted up to `compacted`.
    ///
    /// Returns `None` if there has been a compaction and no key exists. etcd then hashes whatever it has not yet deleted.
    fn hash_at(&self, revision: i64, compacted: i64) -> Result<Option<u32>, Fault> {
        let current = Current::of(self, revision)?;
        if compacted > 0 && current.is_empty() { Ok(None) } else { current.hash(self, compacted).map(Some) }
    }
}

/// The changes of a database that hold each key's latest value.
pub struct CurrentValues {
    database: Database,
    current: Current,
}

impl CurrentValues {
    /// Reads the whole database to find them.
    pub fn of(database: Database) -> Result<Self, Fault> {
        Ok(Self { current: Current::of(&database, i64::MAX)?, database })
    }

    pub fn read(&self) -> Result<impl Iterator<Item = Result<Change, Fault>>, Fault> {
        let changes = self.database.changes()?.enumerate();
        Ok(changes.filter(|(number, change)| change.is_err() || self.current.has_value(*number)).map(|(_, one)| one))
    }
}

impl History for Database {
    fn changes(&self) -> Result<impl Iterator<Item = Result<Change, Fault>>, Fault> {
        let cursor = Cursor::new(&self.pages, self.bucket(BUCKET)?, self.pages.none_reached());
        Ok(cursor.map(|entry| Change::parse(entry?)))
    }
}

/// Returns the changes up to a revision, each with its position.
fn changes_until(
    history: &impl History,
    last: i64,
) -> Result<impl Iterator<Item = (usize, Result<Change, Fault>)>, Fault> {
    Ok(history.changes()?.take_while(move |change| !change.as_ref().is_ok_and(|one| one.revision > last)).enumerate())
}

/// One bit for each change, set if that change holds its key's value at `revision`.
pub(super) struct Current {
    revision: i64,
    bits: Vec<u64>,
    /// The position of the last restore marker. etcd treats it as the value of an empty key: hashed, but never served.
    marker: Option<usize>,
}

impl Current {
    pub fn of(history: &impl History, revision: i64) -> Result<Self, Fault> {
        let mut passes = 1;
        loop {
            if let Some(current) = Self::in_passes(history, revision, passes)? {
                return Ok(current);
            }
            passes *= 4;
        }
    }

    /// Returns `None` if there are too many keys for this number of passes.
    fn in_passes(history: &impl History, revision: i64, passes: u64) -> Result<Option<Self>, Fault> {
        let (mut current, hasher) = (Self { revision, bits: Vec::new(), marker: None }, RandomState::new());
        for pass in 0..passes {
            let mut latest = HashMap::new();
            for (number, change) in changes_until(history, revision)? {
                let change = change?;
                let key = hasher.hash_one(&change.key);
                if change.key.is_empty() {
                    current.marker = Some(number);
                } else if change.is_delete {
                    latest.remove(&key);
                } else if key % passes == pass {
                    latest.insert(key, number);
                }
                if latest.len() > KEYS_A_PASS {
                    return Ok(None);
                }
            }
            for number in latest.into_values() {
                current.bits.resize(current.bits.len().max(number / 64 + 1), 0);
                current.bits[number / 64] |= 1 << (number % 64);
            }
        }
        Ok(Some(current))
    }

    fn has_value(&self, number: usize) -> bool {
        self.bits.get(number / 64).is_some_and(|word| word >> (number % 64) & 1 == 1)
    }

    pub fn contains(&self, number: usize) -> bool {
        self.marker == Some(number) || self.has_value(number)
    }

    pub fn count(&self) -> u64 {
        self.bits.iter().map(|word| u64::from(word.count_ones())).sum()
    }

    fn is_empty(&self) -> bool {
        self.count() == 0 && self.marker.is_none()
    }

    /// Computes what `etcdctl endpoint hashkv` prints: a CRC-32C of the bucket's name and its records. Of the records
    /// from before the compaction, etcd counts only those that are still current.
    pub fn hash(&self, history: &impl History, compacted: i64) -> Result<u32, Fault> {
        let (mut hash, has_keys) = (crc32c::crc32c(BUCKET.as_bytes()), !self.is_empty());
        for (number, change) in changes_until(history, self.revision)? {
            let Change { revision, is_delete, stored, .. } = change?;
            let is_outdated = revision <= compacted && has_keys && !self.contains(number);
            let is_compacted_delete = revision == compacted && is_delete;
            if !is_outdated && !is_compacted_delete {
                hash = crc32c::crc32c_append(crc32c::crc32c_append(hash, &stored.key), &stored.value);
            }
        }
        Ok(hash)
    }
}
