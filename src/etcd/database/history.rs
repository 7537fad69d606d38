//! The bucket that holds every put and delete since the last compaction, in the order of their revisions.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};

use prost::Message;

use super::tree::{Cursor, Entry};
use super::{Database, Fault, damaged};

pub const BUCKET: &str = "key";
/// To limit memory, keys are tracked in groups of about this size, with one pass for each. A pass takes about 70 MB.
const KEYS_A_PASS: u64 = 2_000_000;

#[derive(Message)]
struct KeyValue {
    #[prost(bytes, tag = "1")]
    key: Vec<u8>,
    #[prost(int64, tag = "2")]
    create_revision: i64,
    #[prost(int64, tag = "3")]
    mod_revision: i64,
    #[prost(int64, tag = "4")]
    version: i64,
    #[prost(bytes, tag = "5")]
    value: Vec<u8>,
}

/// One put or delete. A transaction makes several at one revision.
pub struct Change {
    pub revision: i64,
    pub is_delete: bool,
    /// The key is empty in the marker record that a restore writes to raise the revision.
    pub key: Vec<u8>,
    pub value: Vec<u8>,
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
        Ok(Self { revision, is_delete, key: record.key, value: record.value, is_coherent, stored })
    }
}

/// One bit for each change, set if that change holds its key's current value.
pub(super) struct Current {
    bits: Vec<u64>,
    /// The position of the last restore marker. etcd treats it as the value of an empty key: hashed, but never served.
    marker: Option<usize>,
}

impl Current {
    fn contains(&self, number: usize) -> bool {
        self.marker == Some(number) || self.bits.get(number / 64).is_some_and(|word| word >> (number % 64) & 1 == 1)
    }

    pub fn count(&self) -> u64 {
        self.bits.iter().map(|word| u64::from(word.count_ones())).sum()
    }
}

impl Database {
    pub fn changes(&self) -> Result<impl Iterator<Item = Result<Change, Fault>>, Fault> {
        let cursor = Cursor::new(&self.pages, self.bucket(BUCKET)?, self.pages.none_reached());
        Ok(cursor.map(|entry| Change::parse(entry?)))
    }

    pub(super) fn current_changes(&self, change_count: u64) -> Result<Current, Fault> {
        let mut bits = vec![0_u64; change_count.div_ceil(64) as usize];
        let (passes, hasher) = (change_count.div_ceil(KEYS_A_PASS), RandomState::new());
        let mut marker = None;
        for pass in 0..passes {
            let mut latest = HashMap::new();
            for (number, change) in self.changes()?.enumerate() {
                let change = change?;
                let key = hasher.hash_one(&change.key);
                if change.key.is_empty() {
                    marker = Some(number);
                    continue;
                }
                if key % passes != pass {
                    continue;
                }
                if change.is_delete {
                    latest.remove(&key);
                } else {
                    latest.insert(key, number);
                }
            }
            for number in latest.into_values() {
                bits.get_mut(number / 64).into_iter().for_each(|word| *word |= 1 << (number % 64));
            }
        }
        Ok(Current { bits, marker })
    }

    /// Computes what `etcdctl endpoint hashkv` prints at the latest revision: a CRC-32C of the bucket's name and its
    /// records. Of the records from before the compaction, etcd counts only those that are still current.
    pub(super) fn hash(&self, compacted: i64, current: &Current) -> Result<u32, Fault> {
        let (mut hash, has_keys) = (crc32c::crc32c(BUCKET.as_bytes()), current.count() > 0 || current.marker.is_some());
        for (number, change) in self.changes()?.enumerate() {
            let Change { revision, is_delete, stored, .. } = change?;
            let is_outdated = revision <= compacted && has_keys && !current.contains(number);
            let is_compacted_delete = revision == compacted && is_delete;
            if !is_outdated && !is_compacted_delete {
                hash = crc32c::crc32c_append(crc32c::crc32c_append(hash, &stored.key), &stored.value);
            }
        }
        Ok(hash)
    }
}
