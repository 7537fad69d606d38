//! Parses etcd's write-ahead log, which shows what a member knows even when it isn't running. This module does no I/O.

mod cluster_id;
mod force_new_cluster;
mod format;
mod head;
mod last_file;
mod membership;
mod puts;
mod reader;
mod remains;
mod replay;
#[cfg(test)]
mod tests;
mod v2_keys;

pub use self::force_new_cluster::WalAppend;
pub use self::head::{Summary, summarize};
pub use self::last_file::LastFile;
pub use self::membership::member_from_json;
pub use self::puts::Puts;
pub use self::reader::{Log, Position, Reader};
pub use self::remains::Remains;
pub use self::replay::Replay;
pub use self::v2_keys::V2Keys;
pub use super::integrity::Damage;
