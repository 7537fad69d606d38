//! A copy of a database on the operator's machine, since its pages must be read in any order.
//!
//! The file never has a name, so nobody else can open it, and it is gone once scaleup lets go of it or is killed.

use std::fmt::Display;
use std::fs::File;
use std::io::Write;
use std::os::fd::AsRawFd;
use std::path::PathBuf;

use futures::{Stream, TryStreamExt};

use super::database::{Database, Difference, Fault, HEAD_BYTES, Summary};
use crate::problem::{Problem, Result};

pub struct Spool {
    file: File,
    head: Vec<u8>,
    bytes: u64,
}

/// Prefers /var/tmp unless TMPDIR is set, because /tmp is often in memory and a database may not fit there.
fn folder() -> PathBuf {
    let usual =
        Some(PathBuf::from("/var/tmp")).filter(|folder| folder.is_dir() && std::env::var_os("TMPDIR").is_none());
    usual.unwrap_or_else(std::env::temp_dir)
}

impl Spool {
    pub fn new() -> Result<Self> {
        Ok(Self { file: tempfile::tempfile_in(folder()).map_err(Self::problem)?, head: Vec::new(), bytes: 0 })
    }

    pub fn write(&mut self, chunk: &[u8]) -> Result<()> {
        self.head.extend(chunk.iter().take(HEAD_BYTES - self.head.len()));
        self.bytes += chunk.len() as u64;
        self.file.write_all(chunk).map_err(Self::problem)
    }

    /// Receives a whole snapshot, and reads it.
    pub async fn receive(snapshot: impl Stream<Item = Result<Vec<u8>>>) -> Result<(Database, Summary)> {
        let (mut chunks, mut spool) = (std::pin::pin!(snapshot), Self::new()?);
        while let Some(chunk) = chunks.try_next().await? {
            spool.write(&chunk)?;
        }
        read_whole(spool.file).await
    }

    pub fn head(&self) -> &[u8] {
        &self.head
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn into_file(self) -> File {
        self.file
    }

    pub fn problem(error: impl Display) -> Problem {
        Problem::new(format!(
            "a copy of etcd's database can't be kept in {} on this machine: {error}",
            folder().display()
        ))
        .remedy("Set TMPDIR to a folder that has room for it.")
    }
}

/// Returns a path at which this process can open an unnamed file again, for as long as `file` is open.
pub fn path_of(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

/// Runs `work` on another thread. Reading gigabytes must not hold up the heartbeats that keep the hosts' locks.
pub async fn in_background<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Fault> + Send + 'static,
) -> Result<T, Fault> {
    tokio::task::spawn_blocking(work).await.map_err(|error| Fault::Io(error.to_string()))?
}

/// Opens a database, and checks every page.
pub async fn read_whole(file: File) -> Result<(Database, Summary)> {
    let reading = in_background(|| Database::open(file).and_then(|database| Ok((database.summary()?, database))));
    match reading.await {
        Ok((summary, database)) => Ok((database, summary)),
        Err(Fault::Damaged(cause)) => Err(Problem::new(format!("its database is damaged: {cause}"))),
        Err(fault) => Err(Spool::problem(fault)),
    }
}

pub async fn difference(one: &(Database, Summary), other: &(Database, Summary)) -> Result<Difference> {
    let (one, other) = (one.clone(), other.clone());
    in_background(move || one.0.compare(&one.1, &other.0, &other.1)).await.map_err(Spool::problem)
}
