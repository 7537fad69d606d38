//! The file beside a snapshot, with what etcd's snapshot leaves out: the version, the settings and the v2 keys.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};

use super::wal::V2Keys;
use super::{ClusterId, Settings, Version};
use crate::problem::{Problem, Result};

const VERSION: u64 = 1;

/// Its fields are a format. What could not be learned is null.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ClusterFile {
    version: u64,
    /// Says which snapshot it belongs to.
    pub snapshot_sha256: String,
    pub cluster_id: Option<ClusterId>,
    /// The host name of the machine that the snapshot came from. Clusters that began with etcd's defaults share an ID.
    pub hostname: Option<String>,
    pub etcd_version: Option<Version>,
    pub has_tls: Option<bool>,
    pub settings: Option<Settings>,
    /// Those that tune Go's runtime, such as `GOGC`.
    #[serde(default)]
    pub go_variables: BTreeMap<String, String>,
    /// By setting, in Base64: the revocation lists that the settings name.
    #[serde(default)]
    files: BTreeMap<String, String>,
    pub v2_keys: Option<V2Keys>,
}

impl ClusterFile {
    pub fn new(snapshot_sha256: String) -> Self {
        Self {
            version: VERSION,
            snapshot_sha256,
            cluster_id: None,
            hostname: None,
            etcd_version: None,
            has_tls: None,
            settings: None,
            go_variables: BTreeMap::new(),
            files: BTreeMap::new(),
            v2_keys: None,
        }
    }

    /// Whether the file that this setting names is saved. No private key is.
    pub fn saves_file_of(key: &str) -> bool {
        key.ends_with("-crl-file")
    }

    pub fn add_file(&mut self, key: &str, content: &[u8]) {
        self.files.insert(key.to_owned(), BASE64_STANDARD.encode(content));
    }

    pub fn file(&self, key: &str) -> Option<Vec<u8>> {
        BASE64_STANDARD.decode(self.files.get(key)?).ok()
    }

    pub fn path(snapshot: &Path) -> PathBuf {
        snapshot.with_added_extension("cluster.json")
    }

    /// Two files can't be renamed at once, so it waits here until its snapshot is in place.
    pub fn waiting_path(snapshot: &Path) -> PathBuf {
        Self::path(snapshot).with_added_extension("new")
    }

    /// Nothing if the snapshot has no such file, as one from etcdctl hasn't.
    pub fn beside(snapshot: &Path, snapshot_sha256: &str) -> Result<Option<Self>> {
        let belongs = |file: &Self| file.snapshot_sha256 == snapshot_sha256;
        if let Some(file) = Self::read(&Self::waiting_path(snapshot)).ok().filter(belongs) {
            return Ok(Some(file));
        }
        let path = Self::path(snapshot);
        if !path.exists() {
            return Ok(None);
        }
        let file = Self::read(&path).and_then(|file| match belongs(&file) {
            true => Ok(file),
            false => Err(Problem::new("was saved with another snapshot")),
        });
        let remedy = "Put the right one there. To restore without the saved settings and v2 keys, move it away.";
        file.map(Some).map_err(|problem| problem.at(path.display()).remedy(remedy))
    }

    fn read(path: &Path) -> Result<Self> {
        if !path.is_file() {
            return Err(Problem::new("is not a file"));
        }
        Self::parse(&std::fs::read(path).map_err(|error| Problem::new(format!("can't be read: {error}")))?)
    }

    pub fn parse(bytes: &[u8]) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u64,
        }
        let garbled = |error| Problem::new(format!("is not a file that `scaleup snapshot` wrote: {error}"));
        if serde_json::from_slice::<Versioned>(bytes).map_err(garbled)?.version > VERSION {
            return Err(Problem::new("was written by a later release of scaleup").remedy("Use that release."));
        }
        serde_json::from_slice(bytes).map_err(garbled)
    }
}
