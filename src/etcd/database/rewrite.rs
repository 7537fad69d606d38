//! Makes a new database from an old one and the revisions that followed it.
//!
//! The changes are written as etcd itself stores them, so every revision, version and lease stays exactly what it was.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::hash::{BuildHasher, RandomState};

use prost::Message;

use super::history::{self, Current, History, KeyValue, revision_key};
use super::revision::ExtendedDatabase;
use super::summary::{Lease, MOST_BUCKETS};
use super::tree::{Bucket, Cursor, Entry};
use super::writer::Writer;
use super::{Database, Fault, damaged};

/// The TTL of a lease that had ended before its TTL could be read.
const UNKNOWN_LEASE_TTL: i64 = 60;
const LEASE_BUCKET: &str = "lease";

#[derive(Clone, Copy)]
pub struct Rewrite {
    /// The revision up to which the history is compacted, or zero to leave it as it is.
    pub compacted: i64,
    /// Whether etcd's own authentication is switched off, so that a scratch etcd can be read.
    pub disables_auth: bool,
}

impl Database {
    /// Returns each lease's TTL, by its ID.
    pub fn lease_ttls(&self) -> Result<HashMap<i64, i64>, Fault> {
        let lease = |entry: Result<Entry, Fault>| match Lease::decode(&entry?.value[..]) {
            Ok(lease) => Ok((lease.id, lease.ttl)),
            Err(_) => damaged("a record in its bucket lease is garbled"),
        };
        Cursor::new(&self.pages, self.bucket(LEASE_BUCKET)?, self.pages.none_reached()).map(lease).collect()
    }
}

/// Returns the TTL to give a lease again. `recorded` is zero if it is not known.
pub fn ttl_to_grant(recorded: i64) -> i64 {
    if recorded > 0 { recorded } else { UNKNOWN_LEASE_TTL }
}

impl ExtendedDatabase {
    pub fn write_to(&self, empty: File, how: Rewrite) -> Result<File, Fault> {
        let (pages, mut writer) = (&self.base.pages, Writer::new(empty)?);
        for bucket in Cursor::of_buckets(pages).take(MOST_BUCKETS) {
            let Entry { key: name, value } = bucket?;
            if name == history::BUCKET.as_bytes() {
                writer.add_bucket(&name, self.kept_changes(how.compacted)?)?;
                continue;
            }
            let stored = Cursor::new(pages, Bucket::parse(value)?, pages.none_reached());
            let mut entries: BTreeMap<Vec<u8>, Vec<u8>> =
                stored.map(|entry| entry.map(|entry| (entry.key, entry.value))).collect::<Result<_, _>>()?;
            match &name[..] {
                b"meta" if how.compacted > 0 => {
                    let keys = ["scheduledCompactRev", "finishedCompactRev"];
                    entries.extend(keys.map(|key| (key.into(), revision_key(how.compacted, 0, false))));
                }
                b"auth" if how.disables_auth => drop(entries.insert("authEnabled".into(), vec![0])),
                b"lease" => {
                    for lease in self.leases_of_later_keys()? {
                        entries.entry(lease.id.to_be_bytes().into()).or_insert_with(|| lease.encode_to_vec());
                    }
                }
                _ => {}
            }
            writer.add_bucket(&name, entries.into_iter().map(|(key, value)| Ok(Entry { key, value })))?;
        }
        writer.finish()
    }

    /// Returns the changes that a compaction leaves: the later ones, and each key's value at that revision.
    fn kept_changes(&self, compacted: i64) -> Result<impl Iterator<Item = Result<Entry, Fault>>, Fault> {
        let current = Current::of(self, compacted)?;
        Ok(self.changes()?.enumerate().filter_map(move |(number, change)| match change {
            Ok(change) if change.revision < compacted && !current.contains(number) => None,
            change => Some(change.map(|change| change.stored)),
        }))
    }

    /// Returns the leases of the keys that the later revisions wrote, and that still exist after the last of them.
    fn leases_of_later_keys(&self) -> Result<Vec<Lease>, Fault> {
        let (mut by_key, hasher) = (HashMap::new(), RandomState::new());
        for revision in self.later_revisions() {
            for event in revision?.events {
                let key = hasher.hash_one(KeyValue::decode(&event.record[..]).unwrap_or_default().key);
                if event.lease == 0 {
                    by_key.remove(&key);
                } else {
                    by_key.insert(key, (event.lease, event.lease_ttl));
                }
            }
        }
        // The same backup must always give the same file, so that a killed restore knows its own snapshot again.
        let mut leases: Vec<(i64, i64)> = by_key.into_values().collect();
        leases.sort_by_key(|(id, ttl)| (*id, -ttl));
        Ok(leases.into_iter().map(|(id, ttl)| Lease { id, ttl: ttl_to_grant(ttl) }).collect())
    }
}
