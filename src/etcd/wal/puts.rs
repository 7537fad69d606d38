//! Checks the values in a database against the log entries that put them there. The log has checksums, and the database
//! has none.

use crate::etcd::database::History;
use std::collections::{HashMap, HashSet, VecDeque};

use prost::Message;

use super::format;
use super::format::Entry;
use crate::etcd::database::{Database, Fault};

/// A value that the log lacks may simply be older than the log. It counts as damage only once this many values that are
/// older still have been found in the log, with no other missing value between them.
const PROOF_OF_REACH: usize = 3;

#[derive(Message)]
struct Request {
    #[prost(message, optional, tag = "4")]
    put: Option<PutRequest>,
    #[prost(message, optional, tag = "6")]
    transaction: Option<Transaction>,
}

#[derive(Message)]
struct PutRequest {
    #[prost(bytes, tag = "1")]
    key: Vec<u8>,
    #[prost(bytes, tag = "2")]
    value: Vec<u8>,
    #[prost(bool, tag = "5")]
    keeps_value: bool,
}

#[derive(Message)]
struct Transaction {
    #[prost(message, repeated, tag = "1")]
    conditions: Vec<Condition>,
    #[prost(message, repeated, tag = "2")]
    on_success: Vec<Operation>,
    #[prost(message, repeated, tag = "3")]
    on_failure: Vec<Operation>,
}

#[derive(Message)]
struct Condition {
    #[prost(int64, tag = "6")]
    mod_revision: i64,
}

#[derive(Message)]
struct Operation {
    #[prost(message, optional, tag = "2")]
    put: Option<PutRequest>,
    #[prost(message, optional, tag = "4")]
    transaction: Option<Transaction>,
}

/// The checksums of a key and its value.
type Checksums = (u32, u32);

fn checksums(key: &[u8], value: &[u8]) -> Checksums {
    (crc32c::crc32c(key), crc32c::crc32c(value))
}

#[derive(Clone)]
struct Put {
    index: u64,
    checksums: Checksums,
    /// Whether the put only renews a lease and keeps the key's value, so that the entry does not hold the value.
    keeps_value: bool,
    /// False for a put such as "create unless it exists", which a client may repeat in vain long after it first worked.
    is_likely_applied: bool,
}

/// Every put that a log's entries ask for, whether or not etcd carried it out.
#[derive(Default)]
pub struct Puts(Vec<Put>);

impl Puts {
    pub(super) fn note(&mut self, entry: &Entry) {
        // A later leader may overwrite entries.
        self.0.truncate(self.0.partition_point(|put| put.index < entry.index));
        if entry.kind == format::NORMAL_ENTRY
            && let Ok(Request { put, transaction }) = Request::decode(&entry.data[..])
        {
            self.note_operation(entry.index, Operation { put, transaction }, true);
        }
    }

    fn note_operation(&mut self, index: u64, operation: Operation, is_likely_applied: bool) {
        if let Some(PutRequest { key, value, keeps_value }) = operation.put {
            self.0.push(Put { index, checksums: checksums(&key, &value), keeps_value, is_likely_applied });
        }
        let Some(Transaction { conditions, on_success, on_failure }) = operation.transaction else { return };
        let is_update = conditions.is_empty() || conditions.iter().any(|condition| condition.mod_revision > 0);
        on_success.into_iter().for_each(|one| self.note_operation(index, one, is_likely_applied && is_update));
        on_failure.into_iter().for_each(|one| self.note_operation(index, one, false));
    }

    /// Returns the revision of a value in the database that should be in the log but is not, if there is one.
    pub fn contradiction(
        &self,
        database: &Database,
        consistent_index: u64,
        has_whole_history: bool,
    ) -> Result<Option<i64>, Fault> {
        let applied = || self.0.iter().filter(|put| put.index <= consistent_index);
        let renewed: HashSet<u32> = applied().filter(|put| put.keeps_value).map(|put| put.checksums.0).collect();
        let mut unmatched = HashMap::<Checksums, Vec<bool>>::new();
        applied().for_each(|put| unmatched.entry(put.checksums).or_default().push(put.is_likely_applied));

        // Only the newest values are kept, since the log can't account for more values than it has puts.
        let mut newest = VecDeque::new();
        for change in database.changes()? {
            let change = change?;
            if !change.is_delete && !change.key.is_empty() {
                newest.push_back((change.revision, checksums(&change.key, &change.value)));
                newest.drain(..newest.len().saturating_sub(self.0.len() + 1));
            }
        }
        let (mut suspect, mut matched_since) = (None, HashSet::new());
        for (revision, checksums) in newest.into_iter().rev() {
            match unmatched.get_mut(&checksums).and_then(Vec::pop) {
                Some(is_likely_applied) => matched_since.extend(is_likely_applied.then_some(checksums)),
                None if renewed.contains(&checksums.0) => {}
                None if has_whole_history => return Ok(Some(revision)),
                None => (suspect, matched_since) = (Some(revision), HashSet::new()),
            }
            if suspect.is_some() && matched_since.len() >= PROOF_OF_REACH {
                return Ok(suspect);
            }
        }
        Ok(None)
    }
}

#[cfg(test)]
impl Puts {
    /// Returns the puts as if the log began at `first_index`.
    pub fn since(&self, first_index: u64) -> Self {
        Self(self.0.iter().filter(|put| put.index >= first_index).cloned().collect())
    }
}
