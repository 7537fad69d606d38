//! etcd's write-ahead log, which says what a member knows even when it isn't running. Does no I/O.

mod format;
mod last_file;
mod log;
mod membership;
mod puts;
mod remains;
mod replay;
mod secession;
mod summary;
#[cfg(test)]
mod tests;
mod v2_keys;

pub use last_file::LastFile;
pub use log::{Log, Position, Reader};
pub use membership::member_from_json;
pub use puts::Puts;
pub use remains::Remains;
pub use replay::Replay;
pub use secession::Appendix;
pub use summary::{Summary, summarize};
pub use v2_keys::V2Keys;

pub use super::integrity::Damage;
