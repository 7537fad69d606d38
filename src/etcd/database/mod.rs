//! etcd's database file, which is also what a snapshot holds.
//!
//! The file is read a page at a time, so memory does not grow with the size of the data. Every page is checked before
//! it is used, since a damaged disk can put anything there.

mod comparison;
mod history;
mod pages;
mod revision;
mod rewrite;
mod summary;
#[cfg(test)]
mod tests;
mod tree;
mod usage;
mod writer;

use std::fs::File;

pub use self::comparison::Difference;
pub use self::history::{Change, CurrentValues, History};
use self::pages::Pages;
pub use self::pages::{HEAD_BYTES, used_bytes};
pub use self::revision::{Event, ExtendedDatabase, Revision, RevisionFile};
pub use self::rewrite::{Rewrite, ttl_to_grant};
pub use self::summary::Summary;
use self::tree::{Bucket, Cursor};
pub use self::usage::{Amounts, Groups, TopKeys, Usage};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    #[error("{0}")]
    Damaged(String),
    /// The fault is on the operator's machine, and says nothing about the database.
    #[error("{0}")]
    Io(String),
}

fn damaged<T>(cause: impl Into<String>) -> Result<T, Fault> {
    Err(Fault::Damaged(cause.into()))
}

pub fn io_fault(error: std::io::Error) -> Fault {
    Fault::Io(error.to_string())
}

/// A clone reads the same open file.
#[derive(Clone)]
pub struct Database {
    pages: Pages,
}

impl Database {
    /// Opens the file, checking only the two meta pages that say where the data is. `summary` checks the rest.
    pub fn open(file: File) -> Result<Self, Fault> {
        Ok(Self { pages: Pages::open(file)? })
    }

    pub fn chunks(&self) -> impl Iterator<Item = Result<Vec<u8>, Fault>> + use<> {
        self.pages.chunks()
    }

    /// Returns the size of the part of the file that holds data.
    pub fn used_bytes(&self) -> u64 {
        self.pages.used_bytes()
    }

    fn bucket(&self, name: &str) -> Result<Bucket, Fault> {
        for entry in Cursor::of_buckets(&self.pages) {
            let entry = entry?;
            if entry.key == name.as_bytes() {
                return Bucket::parse(entry.value);
            }
        }
        damaged(format!("it has no bucket named {name}"))
    }
}
