//! etcd's write-ahead log, which says what a member knows even when it isn't running. Does no I/O.

mod format;
mod log;
mod membership;
mod secession;
mod summary;
#[cfg(test)]
mod tests;

pub use log::{Damage, Log, Position, Reader};
pub use secession::Appendix;
pub use summary::{Summary, summarize};
