//! Turns a compressed snapshot, or a copy of a member's database, into an ordinary snapshot file.

use std::fs::File;
use std::io::{self, Read, Seek};

use crate::etcd::database::Database;
use crate::etcd::snapshot::{Fault, Verifier, append_hash, starts_like_database};
use crate::etcd::spool::Spool;
use crate::problem::{Problem, Result};

const CHUNK_BYTES: u64 = 256 << 10;
/// etcd advises at most 8 GiB. This stops a small archive from filling the disk.
const LARGEST_SNAPSHOT: u64 = 128 << 30;
const MOST_ZIP_ENTRIES: usize = 1000;

pub(super) fn unreadable(error: impl std::fmt::Display) -> Problem {
    Problem::new(format!("can't be read: {error}"))
}

/// Returns an unnamed copy of the snapshot in `file`, or `None` if `file` can be used as it is.
pub fn plain_copy(mut file: File, skips_hash_check: bool) -> Result<Option<File>> {
    let mut magic = Vec::new();
    (&file).take(4).read_to_end(&mut magic).and_then(|_| file.rewind()).map_err(unreadable)?;
    let copy = match magic[..] {
        [0x1f, 0x8b, ..] => copy(flate2::read::MultiGzDecoder::new(file)),
        [0x28, 0xb5, 0x2f, 0xfd] => copy(zstd::Decoder::new(file).map_err(unreadable)?),
        [b'P', b'K', 3, 4] => copy_from_zip(file),
        [b'a', b'g', b'e', b'-'] => {
            let remedy = "Decrypt it with `age --decrypt`. For a backup of scaleup's, use `recover --from-backup`.";
            Err(Problem::new("is encrypted with age").remedy(remedy))
        }
        _ if skips_hash_check => copy(file),
        _ => return Ok(None),
    };
    match copy? {
        (copy, Err(Fault::NoHash)) if skips_hash_check => with_new_hash(copy).map(Some),
        (copy, _) => Ok(Some(copy)),
    }
}

/// k3s and RKE2 zip a snapshot by itself. A zip file that a Mac made has hidden files beside it.
fn copy_from_zip(file: File) -> Result<(File, Result<u64, Fault>)> {
    let mut archive = zip::ZipArchive::new(file).map_err(unreadable)?;
    let entries = 0..archive.len().min(MOST_ZIP_ENTRIES);
    let holds_a_database = |at: &usize| {
        let mut head = Vec::new();
        archive.by_index(*at).is_ok_and(|entry| entry.take(64).read_to_end(&mut head).is_ok())
            && starts_like_database(&head)
    };
    let found: Vec<usize> = entries.filter(holds_a_database).collect();
    match found[..] {
        [only] => copy(archive.by_index(only).map_err(unreadable)?),
        _ => Err(Problem::new(format!("is a zip file with {} snapshots that can be read, and not one", found.len()))
            .remedy("Unzip it, and name the snapshot.")),
    }
}

fn copy(plain: impl Read) -> Result<(File, Result<u64, Fault>)> {
    let (mut plain, mut spool, mut verifier) = (plain.take(LARGEST_SNAPSHOT), Spool::new()?, Verifier::default());
    let mut chunk = Vec::new();
    while plain.by_ref().take(CHUNK_BYTES).read_to_end(&mut chunk).map_err(unreadable)? > 0 {
        if spool.bytes() == 0 && !starts_like_database(&chunk) {
            return Err(Problem::new(Fault::NoDatabase));
        }
        verifier.feed(&chunk);
        spool.write(&chunk)?;
        chunk.clear();
    }
    Ok((spool.into_file(), verifier.finish()))
}

/// Cuts the zeros that etcd pads its database with, and appends the hash that a snapshot has.
fn with_new_hash(copy: File) -> Result<File> {
    let database = Database::open(copy.try_clone().map_err(Spool::problem)?);
    let database = database.map_err(|fault| Problem::new(format!("holds a damaged database: {fault}")))?;
    let finishing: io::Result<_> = copy.set_len(database.used_bytes()).and_then(|()| append_hash(&copy));
    finishing.map(|_| copy).map_err(Spool::problem)
}
