//! Decides where a new snapshot is saved. The file that is already there may be the last good backup.

use crate::etcd::snapshot::starts_like_database;
use std::path::{Path, PathBuf};

use super::PRIVATE;
use crate::commands::atomic_file;
use crate::commands::atomic_file::{AtomicFile, unwritable};
use crate::etcd::database::{Database, Summary};
use crate::etcd::{ClusterFile, spool};
use crate::problem::{Problem, Result};
use crate::spec::SnapshotFile;

pub struct NewSnapshot {
    pub contents: (Database, Summary),
    pub cluster_file: ClusterFile,
    pub possibly_stale: bool,
}

/// What to do about the file that is already at a new snapshot's path.
pub enum Succession {
    /// There is no old file, or the new snapshot is a later one of the same history.
    Replaces,
    /// The old file may still be needed, for the given reason, so it is kept under another name.
    KeepsOld(&'static str),
    /// The old file stays where it is, for the given reason, and the new snapshot gets another name.
    Yields(String),
}

impl NewSnapshot {
    pub async fn succession(&self, path: &Path) -> Result<Succession> {
        if !path.metadata().is_ok_and(|found| found.len() > 0) {
            return Ok(Succession::Replaces);
        }
        let Ok(old) = SnapshotFile::open(path) else {
            return Ok(Succession::KeepsOld("it can't be compared with the new snapshot"));
        };
        let (new, revision) = (&self.contents.1, old.contents.revision);
        let is_same_cluster =
            match old.cluster_file.as_ref().and_then(|file| file.cluster_id).zip(self.cluster_file.cluster_id) {
                Some((old, new)) => old == new,
                None => old.contents.members.iter().any(|old| new.members.iter().any(|new| old.id == new.id)),
            };
        if !is_same_cluster {
            return Ok(Succession::Yields(
                "is from another cluster, or from this cluster before it was restored".into(),
            ));
        }
        if revision > new.revision {
            return Ok(Succession::Yields(format!(
                "is at revision {revision}, but the cluster is only at {}",
                new.revision
            )));
        }
        let saved = old.cluster_file.as_deref();
        let old_v2_keys = saved.and_then(|file| file.v2_keys.as_ref()).filter(|keys| keys.count() > 0);
        let v2_keys = old_v2_keys.zip(self.cluster_file.v2_keys.as_ref());
        if v2_keys.is_some_and(|(old, new)| !new.may_follow(old)) {
            return Ok(Succession::Yields("has v2 keys from another history".into()));
        }
        let knows_more = old_v2_keys.is_some() && v2_keys.is_none()
            || saved.is_some_and(|file| file.settings.is_some()) && self.cluster_file.settings.is_none();
        let shares_no_v2_key = v2_keys.is_some_and(|(old, new)| !new.shares_a_node(old));
        let file = std::fs::File::open(path).map_err(|error| unwritable(path, error))?;
        let database = Database::open(file).map_err(|fault| Problem::new(fault).at(path.display()))?;
        let had_keys = old.contents.key_count > 0;
        let difference = spool::difference(&(database, old.contents), &self.contents).await?;
        Ok(if difference.is_any() {
            Succession::Yields("has other writes at the same revisions".into())
        } else if self.possibly_stale {
            Succession::KeepsOld("it may be more up to date than the new snapshot")
        } else if knows_more {
            Succession::KeepsOld("it has v2 keys or settings that could not be read this time")
        } else if had_keys && difference.shared == 0 || shares_no_v2_key {
            Succession::KeepsOld("the two snapshots have no write in common")
        } else {
            Succession::Replaces
        })
    }

    /// Returns the first of `FILE.1`, `FILE.2` and so on that is free or holds an earlier snapshot of the same history.
    pub async fn other_name(&self, file: &Path) -> Result<PathBuf> {
        for name in (1..=u16::MAX).map(|number| file.with_added_extension(number.to_string())) {
            if matches!(self.succession(&name).await?, Succession::Replaces) && !name.is_dir() {
                return Ok(name);
            }
        }
        Err(Problem::new("every numbered name next to this file is already in use").at(file.display()))
    }
}

/// Refuses to put a snapshot, or its cluster file, in the place of a file of another kind.
pub fn check_replaceable(file: &Path) -> Result<()> {
    let checks = atomic_file::check_replaceable(file, starts_like_database, "a snapshot").and_then(|()| {
        let is_ours = |head: &[u8]| String::from_utf8_lossy(head).contains("\"snapshot_sha256\"");
        atomic_file::check_replaceable(&ClusterFile::path(file), is_ours, "from `scaleup snapshot`")
    });
    checks.map_err(|problem| problem.remedy("Choose another file."))
}

pub fn keep_with_cluster_file(draft: AtomicFile<'_>, path: &Path, cluster_file: &ClusterFile) -> Result<()> {
    let (waiting, beside) = (ClusterFile::waiting_path(path), ClusterFile::path(path));
    let json = serde_json::to_vec_pretty(cluster_file).map_err(Problem::new)?;
    AtomicFile::with(&waiting, &json, PRIVATE)?.keep(true)?;
    draft.keep_as(path, true)?;
    std::fs::rename(&waiting, &beside).map_err(|error| unwritable(&beside, error))
}

/// Keeps the old snapshot under a numbered name, and returns that name. The files beside it are copied too, since a
/// restore looks for them under the new name.
pub fn keep_earlier(file: &Path) -> Result<PathBuf> {
    let kept = atomic_file::keep_old(file)?;
    let beside = |name: &Path| {
        let cluster_files = vec![ClusterFile::path(name), ClusterFile::waiting_path(name)];
        [SnapshotFile::authority_files(name).concat(), cluster_files].concat()
    };
    for (old, new) in beside(file).iter().zip(&beside(&kept)).filter(|(old, _)| old.exists()) {
        std::fs::copy(old, new).map_err(|error| unwritable(new, error))?;
    }
    Ok(kept)
}
