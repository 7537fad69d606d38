//! The backup store: what is in it, how a point in time is rebuilt from it, and what retention deletes.
//!
//! docs/backup-format.md describes the objects. No object is an index of the others, so losing one loses only what it
//! holds. Everything that saving and retention need is in plain text, so a machine that only saves needs no private key.

mod catalog;
mod encoding;
mod identity;
mod point;
mod rebuild;
mod records;
mod retention;
mod secrets;
mod segment;
mod segment_check;
mod snapshot;
mod store;
#[cfg(test)]
mod tests;
mod timeline;

pub use self::catalog::{Catalog, Changes, Span};
pub use self::encoding::WRONG_KEY;
pub use self::identity::ClusterIdentity;
pub use self::point::{Point, Target, options_for};
pub use self::rebuild::{Purpose, Rebuilt, rebuild};
pub use self::records::{BackupStatus, FollowerRecord, HashRecord, VerificationRecord};
pub use self::retention::apply_retention;
pub use self::secrets::{SavedAuthority, Secrets};
pub use self::segment::{claim_gap, save_segment};
pub use self::segment_check::damaged_segments;
pub use self::snapshot::{Reason, Snapshot, SnapshotId};
pub use self::store::Store;
pub use self::timeline::{LastSaved, checksum_in, has_lost_majority};

/// The version of every object in the store.
const FORMAT_VERSION: u32 = 1;

/// Returns the Unix time in milliseconds.
pub fn now_ms() -> i64 {
    (time::OffsetDateTime::now_utc().unix_timestamp_nanos() / 1_000_000) as i64
}
