//! Compares two databases record by record. They may be at different revisions, and compacted differently.

use super::History;
use std::cmp::Ordering;

use super::{Change, Database, Fault, Summary};
use crate::etcd::Feature;

const MOST_KEYS_SHOWN: usize = 10;
const MOST_KEY_BYTES_SHOWN: usize = 200;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Difference {
    /// How many records are the same in both.
    pub shared: u64,
    /// How many records differ, or are missing from one database.
    pub differing: u64,
    /// The first few keys that differ. They are the users' data, so they are not stored.
    pub keys: Vec<String>,
}

impl Difference {
    pub fn is_any(&self) -> bool {
        self.differing > 0
    }

    /// Returns the lines to quote as a problem's evidence.
    pub fn lines(&self) -> Vec<String> {
        let unshown = self.differing.saturating_sub(self.keys.len() as u64);
        let rest = (unshown > 0 && !self.keys.is_empty()).then(|| format!("and {unshown} more"));
        self.keys.iter().cloned().chain(rest).collect()
    }

    /// Counts missing revisions as differences, if one member has applied at least as much of the log as the other and
    /// still has a lower revision.
    pub fn with_missing_revisions(mut self, one: &Summary, other: &Summary) -> Self {
        for (fewer, more) in [(one, other), (other, one)] {
            if fewer.consistent_index >= more.consistent_index && fewer.revision < more.revision {
                self.differing += more.revision.abs_diff(fewer.revision);
            }
        }
        self
    }

    /// Leases and users have no history, so they can be compared only between databases that have
    /// applied the same entry.
    pub fn with_leases_and_users(mut self, one: &Summary, other: &Summary) -> Self {
        let has_exact_index =
            |summary: &Summary| summary.series().is_some_and(|series| series.has(Feature::IndexCoversAllData));
        let is_comparable =
            one.consistent_index == other.consistent_index && has_exact_index(one) && has_exact_index(other);
        if is_comparable && one.leases_and_users != other.leases_and_users {
            self.differing += 1;
            self.keys.push("a lease, a user or a role differs".to_owned());
        }
        self
    }

    fn note(&mut self, change: &Change) {
        self.differing += 1;
        if self.keys.len() < MOST_KEYS_SHOWN {
            let key = &change.key[..change.key.len().min(MOST_KEY_BYTES_SHOWN)];
            self.keys.push(format!("key {} differs at revision {}", key.escape_ascii(), change.revision));
        }
    }
}

/// Whether a change that only `holder` has may have been compacted away in `other`.
fn may_be_compacted(change: &Change, holder: &Summary, other: &Summary) -> bool {
    // Versions differ in whether they keep a delete at the very revision that they compact.
    change.revision <= other.compacted && (other.compacted > holder.finished_compaction || change.is_delete)
}

impl Database {
    /// Compares two databases up to the last revision that both have reached.
    pub fn compare(&self, summary: &Summary, other: &Self, other_summary: &Summary) -> Result<Difference, Fault> {
        let last = summary.revision.min(other_summary.revision);
        let next = |changes: &mut dyn Iterator<Item = Result<Change, Fault>>| {
            Ok::<_, Fault>(changes.next().transpose()?.filter(|change| change.revision <= last))
        };
        let (mut own_changes, mut other_changes) = (self.changes()?, other.changes()?);
        let (mut own, mut theirs) = (next(&mut own_changes)?, next(&mut other_changes)?);
        let mut difference = Difference::default();
        loop {
            let order = match (&own, &theirs) {
                (None, None) => return Ok(difference),
                (Some(own), Some(theirs)) => own.stored.key.cmp(&theirs.stored.key),
                (Some(_), None) => Ordering::Less,
                (None, Some(_)) => Ordering::Greater,
            };
            match (order, &own, &theirs) {
                (Ordering::Equal, Some(own), Some(theirs)) if own.stored.value == theirs.stored.value => {
                    difference.shared += 1;
                }
                (Ordering::Equal, Some(own), _) => difference.note(own),
                (Ordering::Less, Some(own), _) if !may_be_compacted(own, summary, other_summary) => {
                    difference.note(own)
                }
                (Ordering::Greater, _, Some(theirs)) if !may_be_compacted(theirs, other_summary, summary) => {
                    difference.note(theirs);
                }
                _ => {}
            }
            if order != Ordering::Greater {
                own = next(&mut own_changes)?;
            }
            if order != Ordering::Less {
                theirs = next(&mut other_changes)?;
            }
        }
    }
}
