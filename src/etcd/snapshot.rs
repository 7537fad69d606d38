//! A snapshot, as etcd streams it and etcdctl saves it: the database file, followed by its SHA-256.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use aws_lc_rs::digest::{Context, SHA256};

const HASH_BYTES: usize = 32;
/// A database's size is a multiple of this, which is how a restore can tell that a hash follows it.
const SECTOR_BYTES: u64 = 512;
/// bbolt's magic number, which follows the header of the first page.
const MAGIC: [u8; 4] = 0xED0C_DAED_u32.to_le_bytes();
const HEAD_BYTES: usize = 20;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    #[error("is not an etcd snapshot")]
    NoDatabase,
    #[error("has no hash at its end, so it is truncated, or is a plain copy of a database")]
    NoHash,
    #[error("is damaged: it doesn't match its hash")]
    WrongHash,
}

pub fn starts_like_database(head: &[u8]) -> bool {
    head.get(HEAD_BYTES - MAGIC.len()..HEAD_BYTES) == Some(&MAGIC)
}

/// Makes a snapshot of a database file. Returns the hash in hex.
pub fn append_hash(database: &File) -> io::Result<String> {
    let (mut hash, mut chunk, mut bytes) = (Context::new(&SHA256), vec![0; 1 << 20], 0);
    while let length @ 1.. = database.read_at(&mut chunk, bytes)? {
        hash.update(&chunk[..length]);
        bytes += length as u64;
    }
    let hash = hash.finish();
    database.write_all_at(hash.as_ref(), bytes)?;
    Ok(data_encoding::HEXLOWER.encode(hash.as_ref()))
}

/// Checks a snapshot as it streams by.
pub struct Verifier {
    hash: Context,
    head: Vec<u8>,
    /// The last bytes so far, which may turn out to be the hash.
    held_back: Vec<u8>,
    bytes: u64,
}

impl Default for Verifier {
    fn default() -> Self {
        Self { hash: Context::new(&SHA256), head: Vec::new(), held_back: Vec::new(), bytes: 0 }
    }
}

impl Verifier {
    pub fn feed(&mut self, chunk: &[u8]) {
        self.head.extend(chunk.iter().take(HEAD_BYTES - self.head.len()));
        self.held_back.extend_from_slice(chunk);
        let certain = self.held_back.len().saturating_sub(HASH_BYTES);
        self.hash.update(&self.held_back[..certain]);
        self.held_back.drain(..certain);
        self.bytes += chunk.len() as u64;
    }

    /// Returns the last 32 bytes in hex. They are the snapshot's hash once all of it has been fed and
    /// `finish` succeeds.
    pub fn stated_hash(&self) -> String {
        data_encoding::HEXLOWER.encode(&self.held_back)
    }

    /// Checks the snapshot against its hash, and returns its size in bytes.
    pub fn finish(self) -> Result<u64, Fault> {
        if !starts_like_database(&self.head) {
            Err(Fault::NoDatabase)
        } else if self.bytes % SECTOR_BYTES != HASH_BYTES as u64 {
            Err(Fault::NoHash)
        } else if self.hash.finish().as_ref() != self.held_back {
            Err(Fault::WrongHash)
        } else {
            Ok(self.bytes)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict(bytes: &[u8]) -> Result<u64, Fault> {
        let mut verifier = Verifier::default();
        bytes.chunks(13).for_each(|chunk| verifier.feed(chunk));
        verifier.finish()
    }

    #[test]
    fn no_cut_and_no_flipped_byte_passes() {
        let database = [&[0; 16][..], &MAGIC, &[7; 1004]].concat();
        let whole = [&database, aws_lc_rs::digest::digest(&SHA256, &database).as_ref()].concat();
        assert_eq!((verdict(&whole), verdict(&database)), (Ok(1056), Err(Fault::NoHash)));
        for at in 0..whole.len() {
            let mut flipped = whole.clone();
            flipped[at] ^= 1;
            assert!(verdict(&whole[..at]).is_err() && verdict(&flipped).is_err(), "at {at}");
        }
    }
}
