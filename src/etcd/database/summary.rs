//! Reads a whole database, checks it, and says what it holds.

use prost::Message;

use super::history::{Change, Current, parse_revision};
use super::tree::{Bucket, Cursor, Entry};
use super::{Database, Fault, damaged, history};
use crate::etcd::wal::member_from_json;
use crate::etcd::{Member, MemberId, Version};

/// Far more than any cluster has, even with the old ones that a restore on 3.4 leaves behind.
const MOST_MEMBERS: usize = 1000;
const MOST_ROOT_USERS: usize = 1000;
pub const MOST_BUCKETS: usize = 100;
/// Each member raises a lease's short TTL to 1.5 times its own election timeout, which is at most 50 s. So TTLs up to
/// this many seconds may differ between members.
const LONGEST_RAISED_TTL: i64 = 75;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Summary {
    /// The index of the last log entry that has been applied to the database.
    pub consistent_index: u64,
    pub revision: i64,
    /// The revision of the last compaction that was begun, or zero.
    pub compacted: i64,
    /// The revision of the last compaction that was finished, or zero.
    pub finished_compaction: i64,
    pub key_count: u64,
    /// etcd's own hash of the keys, at `revision`.
    pub hash: u32,
    pub members: Vec<Member>,
    /// The minor version that the members had agreed on.
    pub cluster_version: Option<Version>,
    /// The minor version whose storage layout the file has. etcd records it from 3.6.
    pub storage_version: Option<Version>,
    /// The first revision that is missing or contradicts itself. etcd starts on such a file, and serves it as it is.
    pub wrong_revision: Option<i64>,
    /// Whether etcd's own authentication is on.
    pub has_authentication: bool,
    /// The users that have the root role.
    pub root_users: Vec<String>,
    /// A checksum of the parts of the leases, users and roles that are the same on every member. etcd's
    /// own hash leaves them out.
    pub leases_and_users: u32,
    /// Whether a key in the `members_removed` bucket is not a valid member ID.
    pub has_garbled_removal: bool,
}

#[derive(Message)]
struct User {
    #[prost(string, repeated, tag = "3")]
    roles: Vec<String>,
}

#[derive(Message)]
pub struct Lease {
    #[prost(int64, tag = "1")]
    pub id: i64,
    #[prost(int64, tag = "2")]
    pub ttl: i64,
}

/// Returns `None` if the record is not a user's.
fn has_root_role(record: &[u8]) -> Option<bool> {
    Some(User::decode(record).ok()?.roles.iter().any(|role| role == "root"))
}

impl Summary {
    /// Returns the oldest minor version of etcd that is sure to understand this database.
    pub fn series(&self) -> Option<Version> {
        self.storage_version.or(self.cluster_version)
    }

    fn take_in(&mut self, bucket: &[u8], Entry { key, value }: Entry) -> Option<()> {
        // Passwords are left out, since before 3.5 each member chose its own salt.
        let alike = match bucket {
            b"lease" => {
                let lease = Lease::decode(&value[..]).ok()?;
                Some(Lease { ttl: lease.ttl.max(LONGEST_RAISED_TTL), ..lease }.encode_to_vec())
            }
            b"authUsers" => Some(User::decode(&value[..]).ok()?.encode_to_vec()),
            b"authRoles" => Some(value.to_vec()),
            _ => None,
        };
        for bytes in alike.iter().flat_map(|record| [&key[..], record]) {
            self.leases_and_users = crc32c::crc32c_append(self.leases_and_users, bytes);
        }
        let version = || str::from_utf8(&value).ok()?.parse().ok();
        let member_id = || str::from_utf8(&key).ok()?.parse::<MemberId>().ok();
        match (bucket, &key[..]) {
            (b"meta", b"consistent_index") => self.consistent_index = u64::from_be_bytes(value[..].try_into().ok()?),
            (b"meta", b"scheduledCompactRev") => self.compacted = parse_revision(&value)?.0,
            (b"meta", b"finishedCompactRev") => self.finished_compaction = parse_revision(&value)?.0,
            (b"meta", b"storageVersion") if !value.is_empty() => self.storage_version = Some(version()?),
            (b"cluster", b"clusterVersion") => self.cluster_version = Some(version()?),
            (b"members", _) if self.members.len() < MOST_MEMBERS => {
                // If the ID in a record differs from its key, one of them is damaged, and the member counts as missing.
                let id = member_id()?;
                let member = member_from_json(id, &value)?;
                if member.id == id {
                    self.members.push(member);
                }
            }
            (b"members_removed", _) => self.has_garbled_removal |= member_id().is_none(),
            (b"auth", b"authEnabled") => self.has_authentication = value[..] == [1],
            (b"authUsers", name) if self.root_users.len() < MOST_ROOT_USERS && has_root_role(&value)? => {
                self.root_users.push(String::from_utf8_lossy(name).into_owned());
            }
            _ => {}
        }
        Some(())
    }

    /// Notes the first missing or inconsistent revision. Every revision since the compaction must have a change.
    fn take_in_change(&mut self, change: &Change) {
        let expected = self.revision.saturating_add(1);
        if change.revision > expected && !change.key.is_empty() {
            self.wrong_revision.get_or_insert(expected);
        } else if !change.is_coherent {
            self.wrong_revision.get_or_insert(change.revision);
        }
        self.revision = self.revision.max(change.revision);
    }
}

impl Database {
    /// Reads the consistent index from the `meta` bucket alone, so it works even if other buckets are damaged.
    pub fn consistent_index(&self) -> Option<u64> {
        self.meta().ok().map(|meta| meta.consistent_index)
    }

    /// Returns the revision of the last compaction that was begun, or zero.
    pub fn compacted(&self) -> Result<i64, Fault> {
        self.meta().map(|meta| meta.compacted.max(meta.finished_compaction))
    }

    fn meta(&self) -> Result<Summary, Fault> {
        let mut summary = Summary::default();
        for entry in Cursor::new(&self.pages, self.bucket("meta")?, self.pages.none_reached()) {
            if summary.take_in(b"meta", entry?).is_none() {
                return damaged("a record in its bucket meta is garbled");
            }
        }
        Ok(summary)
    }

    pub fn summary(&self) -> Result<Summary, Fault> {
        let mut root = Cursor::of_buckets(&self.pages);
        let buckets: Vec<Entry> = root.by_ref().take(MOST_BUCKETS).collect::<Result<_, _>>()?;
        let (mut summary, mut reached) = (Summary::default(), root.into_reached());
        self.bucket("meta")?;
        for Entry { key: name, value } in buckets.into_iter().filter(|one| one.key != history::BUCKET.as_bytes()) {
            let mut cursor = Cursor::new(&self.pages, Bucket::parse(value)?, reached);
            for entry in cursor.by_ref() {
                if summary.take_in(&name, entry?).is_none() {
                    return damaged(format!("a record in its bucket {} is garbled", name.escape_ascii()));
                }
            }
            reached = cursor.into_reached();
        }

        // From 3.6, etcd and etcdutl both panic on such a record.
        if summary.has_garbled_removal && summary.storage_version.is_some() {
            return damaged("a record in its bucket members_removed is garbled".to_owned());
        }
        summary.compacted = summary.compacted.max(summary.finished_compaction);
        // A store that has never been written to is at revision 1.
        summary.revision = summary.compacted.max(1);
        let mut cursor = Cursor::new(&self.pages, self.bucket(history::BUCKET)?, reached);
        for entry in cursor.by_ref() {
            summary.take_in_change(&Change::parse(entry?)?);
        }
        self.pages.check_free_list(&mut cursor.into_reached())?;
        let current = Current::of(self, summary.revision)?;
        Ok(Summary { key_count: current.count(), hash: current.hash(self, summary.compacted)?, ..summary })
    }
}
