//! Writes and removes markers: the files in which scaleup records on a host what can't be observed.

pub mod holds;

use serde::Serialize;

use super::Host;
use super::exec::Script;
use crate::etcd::ClusterFile;
use crate::etcd::wal::V2Keys;
use crate::model::{
    BootstrapFiles, Creating, File, KeptV2Keys, ONLY_A_VERSION, OwedComparison, StoredFile, Unfinished,
};
use crate::problem::{Problem, Result};

const MARK: Script = Script::changing(source!("write.sh"), 60);

impl Host {
    fn mark_path(&self, usual: &str) -> String {
        self.mark_paths.borrow().get(usual).map_or(usual, String::as_str).to_owned()
    }

    pub async fn note(&self, path: &str, mark: &impl Serialize) -> Result<()> {
        self.run(MARK, &[&self.mark_path(path), &serde_json::to_string(mark).map_err(Problem::new)?]).await.map(drop)
    }

    pub async fn mark(&self, unfinished: &Unfinished) -> Result<()> {
        self.note(Unfinished::PATH, unfinished).await
    }

    pub async fn mark_creating(&self, data_dir: &str) -> Result<()> {
        self.run(MARK, &[&Creating::path(data_dir), ONLY_A_VERSION]).await.map(drop)
    }

    pub async fn mark_owed_comparison(&self) -> Result<()> {
        self.run(MARK, &[&self.mark_path(OwedComparison::PATH), ONLY_A_VERSION]).await.map(drop)
    }

    pub async fn keep_v2_keys(&self, snapshot_sha256: &str, keys: V2Keys, backups: &str) -> Result<()> {
        let mut file = ClusterFile::new(snapshot_sha256.to_owned());
        file.v2_keys = Some(keys);
        let content = serde_json::to_vec(&file).map_err(Problem::new)?;
        let stored = StoredFile { content, owner: "root".into(), mode: 0o600 };
        self.put_files(&[File { path: self.mark_path(KeptV2Keys::PATH), stored }], &format!("{backups}/replaced")).await
    }

    /// Returns the v2 keys that a restore of this snapshot has saved on the host, or `None` if there are none.
    pub async fn kept_v2_keys(&self, snapshot_sha256: &str) -> Result<Option<V2Keys>> {
        let path = &self.mark_path(KeptV2Keys::PATH);
        let Some(stored) = self.read_files(&[path]).await?.remove(path) else {
            return Ok(None);
        };
        let file = ClusterFile::parse(&stored.content).map_err(|problem| problem.context(path).at(&self.name))?;
        Ok(file.v2_keys.filter(|_| file.snapshot_sha256 == snapshot_sha256))
    }

    pub async fn note_bootstrap_files(&self, files: &[String]) -> Result<()> {
        match files {
            [] => self.unmark(BootstrapFiles::PATH).await,
            _ => self.run(MARK, &[BootstrapFiles::PATH, &BootstrapFiles::text(files)]).await.map(drop),
        }
    }

    pub async fn unmark(&self, path: &str) -> Result<()> {
        self.run(MARK, &[&self.mark_path(path)]).await.map(drop)
    }
}
