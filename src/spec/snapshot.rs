//! The file that `recover --from-snapshot` names, and what was saved beside it.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use secrecy::SecretSlice;

use super::SuppliedAuthority;
use super::snapshot_input::{plain_copy, unreadable};
use crate::etcd::database::{Database, Summary};
use crate::etcd::snapshot::{Fault, Verifier};
use crate::etcd::{ClusterFile, spool};
use crate::problem::{Problem, Result};

const USE_A_SNAPSHOT: &str = "Use a file from `scaleup snapshot` or `etcdctl snapshot save`.";
const CHUNK_BYTES: u64 = 256 << 10;

/// A snapshot file that passed its checks when it was opened.
#[derive(Clone, Debug)]
pub struct SnapshotFile {
    pub path: PathBuf,
    /// The file's name as the operator gave it.
    pub name: String,
    pub bytes: u64,
    pub modified: i64,
    pub sha256: String,
    pub contents: Summary,
    pub cluster_file: Option<Arc<ClusterFile>>,
    /// The CAs that `snapshot --with-ca` saved beside the file.
    pub authorities: Vec<SuppliedAuthority>,
    /// The files that `auth-token` names, by option. Only an encrypted backup has them.
    pub token_keys: BTreeMap<String, SecretSlice<u8>>,
}

impl SnapshotFile {
    pub fn open(path: &Path) -> Result<Self> {
        Self::open_as(path, path)
    }

    /// Like `open`, but the file may be compressed, and with `skips_hash_check` may have no hash. Such a file is copied,
    /// and the copy lasts as long as the returned `File` is open.
    pub fn open_any(path: &Path, skips_hash_check: bool) -> Result<(Self, Option<File>)> {
        if !path.is_file() {
            return Ok((Self::open(path)?, None));
        }
        let copy = File::open(path).map_err(unreadable).and_then(|file| plain_copy(file, skips_hash_check));
        let copy = copy.map_err(|problem| problem.at(path.display()).remedy(USE_A_SNAPSHOT))?;
        let plain = copy.as_ref().map_or_else(|| path.to_owned(), spool::path_of);
        Ok((Self::open_as(&plain, path)?, copy))
    }

    /// Opens the snapshot at `plain`, which the operator knows as `path`.
    fn open_as(plain: &Path, path: &Path) -> Result<Self> {
        let bad = |problem: Problem| problem.at(path.display()).remedy(USE_A_SNAPSHOT);
        let metadata = path.metadata().map_err(|error| bad(unreadable(error)))?;
        if !metadata.is_file() {
            return Err(bad(Problem::new("is not a file")));
        }
        let mut verifier = Verifier::default();
        Self::chunks(plain)
            .and_then(|mut chunks| chunks.try_for_each(|chunk| chunk.map(|chunk| verifier.feed(&chunk))))
            .map_err(bad)?;
        let sha256 = verifier.stated_hash();
        let bytes = verifier.finish().map_err(|fault| match fault {
            Fault::NoHash => bad(Problem::new(fault).remedy(
                "Use a whole file from `scaleup snapshot` or `etcdctl snapshot save`. If this is a copy of a member's \
                 member/snap/db, add --skip-hash-check.",
            )),
            _ => bad(Problem::new(fault)),
        })?;
        let database = Database::open(File::open(plain).map_err(|error| bad(unreadable(error)))?);
        // If etcd.db was compressed after it was saved, the files beside etcd.db.gz still have the old name.
        let is_renamed =
            plain != path && ClusterFile::path(&path.with_extension("")).exists() && !ClusterFile::path(path).exists();
        let stem = &if is_renamed { path.with_extension("") } else { path.to_owned() };
        let contents = database.and_then(|database| database.summary());
        let contents = contents.map_err(|fault| bad(Problem::new(format!("holds a damaged database: {fault}"))))?;
        let cluster_file = ClusterFile::beside(stem, &sha256)?.map(Arc::new);
        let age = metadata.modified().ok().and_then(|at| at.duration_since(UNIX_EPOCH).ok());
        let saved = Self::authority_files(stem).into_iter().filter(|[certificate, _]| certificate.exists());
        Ok(Self {
            path: plain.to_owned(),
            name: path.display().to_string(),
            bytes,
            sha256,
            contents,
            cluster_file,
            modified: age.and_then(|age| age.as_secs().try_into().ok()).unwrap_or(0),
            authorities: saved
                .map(|[certificate, key]| SuppliedAuthority::load(&certificate, &key))
                .collect::<Result<_>>()?,
            token_keys: BTreeMap::new(),
        })
    }

    pub fn chunks(path: &Path) -> Result<impl Iterator<Item = Result<Vec<u8>>> + use<>> {
        let file = File::open(path).map_err(unreadable)?;
        Ok(std::iter::from_fn(move || {
            let mut chunk = Vec::new();
            let read = (&file).take(CHUNK_BYTES).read_to_end(&mut chunk);
            read.map(|length| (length > 0).then_some(chunk)).map_err(unreadable).transpose()
        }))
    }

    /// Returns the certificate and key paths for the client CA, and then for the peer CA, which is saved
    /// only if it differs.
    pub fn authority_files(path: &Path) -> [[PathBuf; 2]; 2] {
        ["ca", "peer-ca"].map(|stem| ["crt", "key"].map(|ending| path.with_added_extension(format!("{stem}.{ending}"))))
    }
}
