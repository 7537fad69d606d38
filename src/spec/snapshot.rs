//! The file that `recover --from-snapshot` names, and what was saved beside it.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use super::SuppliedAuthority;
use crate::etcd::ClusterFile;
use crate::etcd::database::{Database, Summary};
use crate::etcd::snapshot::Verifier;
use crate::problem::{Problem, Result};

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
}

impl SnapshotFile {
    pub fn open(path: &Path) -> Result<Self> {
        let bad = |problem: Problem| {
            problem.at(path.display()).remedy("Use a file from `scaleup snapshot` or `etcdctl snapshot save`.")
        };
        let metadata = path.metadata().map_err(|error| bad(unreadable(error)))?;
        if !metadata.is_file() {
            return Err(bad(Problem::new("is not a file")));
        }
        let mut verifier = Verifier::default();
        Self::chunks(path)
            .and_then(|mut chunks| chunks.try_for_each(|chunk| chunk.map(|chunk| verifier.feed(&chunk))))
            .map_err(bad)?;
        let sha256 = verifier.stated_hash();
        let bytes = verifier.finish().map_err(|fault| bad(Problem::new(fault)))?;
        let database = Database::open(std::fs::File::open(path).map_err(|error| bad(unreadable(error)))?);
        let contents = database.and_then(|database| database.summary());
        let contents = contents.map_err(|fault| bad(Problem::new(format!("holds a damaged database: {fault}"))))?;
        let cluster_file = ClusterFile::beside(path, &sha256)?.map(Arc::new);
        let age = metadata.modified().ok().and_then(|at| at.duration_since(UNIX_EPOCH).ok());
        let saved = Self::authority_files(path).into_iter().filter(|[certificate, _]| certificate.exists());
        Ok(Self {
            path: path.to_owned(),
            name: path.display().to_string(),
            bytes,
            sha256,
            contents,
            cluster_file,
            modified: age.and_then(|age| age.as_secs().try_into().ok()).unwrap_or(0),
            authorities: saved
                .map(|[certificate, key]| SuppliedAuthority::load(&certificate, &key))
                .collect::<Result<_>>()?,
        })
    }

    pub fn chunks(path: &Path) -> Result<impl Iterator<Item = Result<Vec<u8>>> + use<>> {
        let file = std::fs::File::open(path).map_err(unreadable)?;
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

fn unreadable(error: std::io::Error) -> Problem {
    Problem::new(format!("can't be read: {error}"))
}
