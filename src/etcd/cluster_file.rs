//! The file beside a snapshot, with what etcd's snapshot leaves out: the version, the settings and the v2 keys.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};

use super::wal::V2Keys;
use super::{ClusterId, Settings, Version};
use crate::problem::{Problem, Result};

const VERSION: u64 = 1;

/// These fields are a stored format. A value that could not be found out is stored as null.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ClusterFile {
    version: u64,
    /// The hash of the snapshot that this file belongs to.
    pub snapshot_sha256: String,
    pub cluster_id: Option<ClusterId>,
    /// The host name of the machine that the snapshot came from. The cluster ID is not enough to tell clusters apart,
    /// since all that began with etcd's defaults share one.
    pub hostname: Option<String>,
    pub etcd_version: Option<Version>,
    pub has_tls: Option<bool>,
    pub settings: Option<Settings>,
    /// The environment variables that tune Go's runtime, such as `GOGC`.
    #[serde(default)]
    pub go_variables: BTreeMap<String, String>,
    /// The revocation lists that the settings name, in Base64, keyed by setting.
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

    /// Whether the file that this setting names is saved too. Private keys are never saved.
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

    /// The file's temporary path until its snapshot is in place. Two files can't be renamed in one step.
    pub fn waiting_path(snapshot: &Path) -> PathBuf {
        Self::path(snapshot).with_added_extension("new")
    }

    /// Reads the file that belongs to a snapshot. Returns `None` if there is none, as for a snapshot from etcdctl.
    pub fn beside(snapshot: &Path, snapshot_sha256: &str) -> Result<Option<Self>> {
        let belongs = |file: &Self| file.snapshot_sha256 == snapshot_sha256;
        if let Some(file) = Self::read(&Self::waiting_path(snapshot)).ok().filter(belongs) {
            return Ok(Some(file));
        }
        let path = Self::path(snapshot);
        if !path.exists() {
            return Ok(None);
        }
        let file = Self::read(&path).and_then(|file| {
            if belongs(&file) { Ok(file) } else { Err(Problem::new("was saved with another snapshot")) }
        });
        let remedy = "Replace it with the file that was saved with this snapshot. To restore without the saved \
                      settings and v2 keys, move it away.";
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
