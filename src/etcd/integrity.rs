//! Checks that a member's stored data is intact: its log is complete, and its database agrees with that log.

use std::collections::BTreeMap;
use std::fs::File;

use super::MemberId;
use super::database::{Database, Difference, Fault, Summary};
use super::wal::{Reader, Replay};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Damage {
    #[error("its log is missing")]
    NoLog,
    #[error("its raft snapshot can't be read")]
    Snapshot,
    #[error("{file} is garbled at byte {offset}")]
    Garbled { file: String, offset: u64 },
    #[error("{file} has a hole at byte {offset}, with more records after it")]
    Hole { file: String, offset: u64 },
    #[error("{file} is shorter than etcd made it, so it may have been truncated at byte {offset}")]
    Truncated { file: String, offset: u64 },
    #[error("{file} is full, and the file that should follow it is missing")]
    NoNextFile { file: String },
    #[error("part of its log is missing")]
    Incomplete,
    #[error("its log ends at entry {log}, but its database has applied entry {database}")]
    LogIsBehind { log: u64, database: u64 },
    #[error("its database is missing")]
    NoDatabase,
    #[error("its database can't be read: {0}")]
    Database(String),
    #[error("its database has applied only entry {database}, but its raft snapshot is of entry {snapshot}")]
    DatabaseIsBehind { database: u64, snapshot: u64 },
    #[error("revision {0} in its database is missing, or is not what was written")]
    WrongRevision(i64),
    #[error("its database is missing member {0}, or disagrees with its log about that member")]
    WrongMember(MemberId),
    #[error("its database differs from those of the running members at revision {0}")]
    DiffersFromCluster(i64),
    #[error("its database is at revision {own}, and the running members are only at {theirs}")]
    AheadOfCluster { own: i64, theirs: i64 },
}

/// The state of the data on the disk of a member that is not serving. What its log records is in `wal::Log`.
#[derive(Clone, Debug, Default)]
pub struct Storage {
    /// `None` if the database is missing or unreadable, or was not read.
    pub database: Option<Summary>,
    pub log_damage: Option<Damage>,
    /// This includes any way in which the database contradicts the log, or the running members.
    pub database_damage: Option<Damage>,
    /// Set if the database is damaged, and the readable part of the log starts at the cluster's first entry.
    pub replay: Option<Replay>,
    /// The index of the last entry that any of the member's files shows, even past a damaged part.
    pub last_index: u64,
    /// The index of the last entry that those files show to be committed.
    pub committed_index: u64,
    /// Whether the database could not be checked because etcd kept writing to it.
    pub is_changing: bool,
    /// How this database differs from each other one that was read, keyed by host.
    pub differences: BTreeMap<String, Difference>,
}

impl Storage {
    pub fn damage(&self) -> Option<&Damage> {
        self.log_damage.as_ref().or(self.database_damage.as_ref())
    }

    /// Whether some value in its database is known to be wrong.
    pub fn has_wrong_value(&self) -> bool {
        matches!(self.database_damage, Some(Damage::WrongRevision(_) | Damage::DiffersFromCluster(_)))
    }

    /// Checks the database and records the result. Returns the database, or `None` if it is too damaged to read. If the
    /// member has a log, `log` must already have read as much of it as it can.
    pub fn take_in_database(&mut self, file: File, log: Option<&Reader>) -> Result<Option<Database>, Fault> {
        let opened = Database::open(file);
        let judged = opened.clone().and_then(|database| {
            let summary = database.summary()?;
            Ok((judge(&database, &summary, log)?, summary, database))
        });
        match judged {
            Ok((damage, summary, database)) => {
                (self.database, self.database_damage) = (Some(summary), damage);
                Ok(Some(database))
            }
            Err(Fault::Damaged(cause)) => {
                // The undamaged pages may still show which entry the member had applied.
                let applied = opened.ok().and_then(|database| database.consistent_index()).unwrap_or(0);
                self.committed_index = self.committed_index.max(applied);
                self.last_index = self.last_index.max(applied);
                self.database_damage = Some(Damage::Database(cause));
                Ok(None)
            }
            Err(fault) => Err(fault),
        }
    }
}

fn judge(database: &Database, summary: &Summary, log: Option<&Reader>) -> Result<Option<Damage>, Fault> {
    let applied = summary.consistent_index;
    if let Some(revision) = summary.wrong_revision {
        return Ok(Some(Damage::WrongRevision(revision)));
    }
    let Some(log) = log else { return Ok(None) };
    let (snapshot, (last, _)) = (log.starting_index(summary.series()), log.indexes());
    if applied < snapshot {
        return Ok(Some(Damage::DatabaseIsBehind { database: applied, snapshot }));
    }
    if applied > last {
        return Ok(Some(Damage::LogIsBehind { log: last, database: applied }));
    }
    if let Some(revision) = log.puts().contradiction(database, applied, log.has_whole_history())? {
        return Ok(Some(Damage::WrongRevision(revision)));
    }
    // From 3.6, etcd records a storage version and takes its members from the database.
    // An older etcd may leave a stale list of members there, which is not damage.
    Ok(summary
        .storage_version
        .and_then(|_| log.contradicted_member(&summary.members, applied))
        .map(Damage::WrongMember))
}
