//! The folder that `render` writes to. It holds a tree for each host, and the CA and token that later renders reuse.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{DirBuilder, Permissions};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::commands::atomic_file::{AtomicFile, unwritable};
use crate::engine::{Entry, FileChange, Tree};
use crate::pki::{Authority, Identity, to_pem};
use crate::problem::{Problem, Result};

const OWN_FOLDER: &str = ".scaleup";
const CA_FILE: &str = "ca.crt";
const CA_KEY_FILE: &str = "ca.key";
const RECORD_FILE: &str = "render.json";
const RECORD_VERSION: u32 = 1;

#[derive(Clone, Serialize, Deserialize)]
struct Record {
    version: u32,
    token: String,
    /// The files that `render` wrote, relative to the folder. No other file is ever withdrawn.
    files: BTreeSet<PathBuf>,
}

pub struct Rendered<'a> {
    folder: &'a Path,
    record: Record,
    /// The CA that an earlier render saved, or else a new one.
    pub authority: Authority,
}

/// The changes that bring the folder up to date.
pub struct Update<'a> {
    rendered: &'a Rendered<'a>,
    changed: BTreeMap<PathBuf, Entry>,
    withdrawn: BTreeSet<PathBuf>,
    files: BTreeSet<PathBuf>,
}

impl<'a> Rendered<'a> {
    pub fn open(folder: &'a Path, now: i64) -> Result<Self> {
        let damaged = |name: &str, problem: Problem| {
            let remedy = "Restore the original file, or choose another --dest-dir to generate new keys.";
            Problem { place: None, ..problem }.at(own_file(folder, name).display()).remedy(remedy)
        };
        let read = |name: &str| match std::fs::read(own_file(folder, name)) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(None),
            read => read.map(Some).map_err(|error| damaged(name, Problem::new(format!("can't be read: {error}")))),
        };
        if folder.exists() && !folder.is_dir() {
            return Err(Problem::new("is not a folder").at(folder.display()).remedy("Choose another --dest-dir."));
        }
        let stored = read(RECORD_FILE)?.map(|text| Record::parse(&text).map_err(|one| damaged(RECORD_FILE, one)));
        let stored = stored.transpose()?;
        let authority = match (read(CA_FILE)?, read(CA_KEY_FILE)?) {
            (Some(certificate), Some(key)) => authority(&certificate, &key).map_err(|one| damaged(CA_KEY_FILE, one))?,
            (Some(_), None) => return Err(damaged(CA_KEY_FILE, Problem::new("is missing"))),
            // If there is no record either, the first render was killed between saving the key and the certificate,
            // and a new CA is made.
            (None, Some(_)) if stored.is_some() => return Err(damaged(CA_FILE, Problem::new("is missing"))),
            (None, _) => Authority::generate(now)?,
        };
        Ok(Self { folder, record: stored.map_or_else(Record::fresh, Ok)?, authority })
    }

    pub fn token(&self) -> &str {
        &self.record.token
    }

    pub fn read(&self, host: &str, path: &str) -> Option<Vec<u8>> {
        std::fs::read(self.folder.join(place(host, path))).ok()
    }

    /// Works out what must change. The trees of the hosts in `outside_limit` stay as they are.
    pub fn update(&self, trees: BTreeMap<String, Tree>, outside_limit: &BTreeSet<String>) -> Result<Update<'_>> {
        if let Some(host) = trees.keys().find(|host| host.starts_with('.')) {
            return Err(
                Problem::new(format!("`{host}` can't be used as a folder name")).remedy("Give that host another name.")
            );
        }
        let is_excluded = |path: &PathBuf| outside_limit.iter().any(|host| path.starts_with(host));
        let placed = |(host, tree): (String, Tree)| tree.into_iter().map(move |(path, one)| (place(&host, &path), one));
        let mut changed: BTreeMap<_, _> =
            trees.into_iter().flat_map(placed).filter(|one| !is_excluded(&one.0)).collect();
        let (mut files, mut withdrawn): (BTreeSet<_>, BTreeSet<_>) =
            self.record.files.iter().cloned().partition(is_excluded);
        files.extend(changed.keys().cloned());
        withdrawn.retain(|path| !files.contains(path) && self.folder.join(path).symlink_metadata().is_ok());
        changed.retain(|path, entry| !is_at(entry, &self.folder.join(path)));
        Ok(Update { rendered: self, changed, withdrawn, files })
    }

    fn save(&self, name: &str, content: &[u8]) -> Result<()> {
        AtomicFile::with(&own_file(self.folder, name), content, 0o600)?.keep(true)
    }

    fn save_record(&self, files: BTreeSet<PathBuf>) -> Result<()> {
        let record = Record { files, ..self.record.clone() };
        self.save(RECORD_FILE, &serde_json::to_vec_pretty(&record).map_err(Problem::new)?)
    }
}

impl Update<'_> {
    pub fn is_empty(&self) -> bool {
        self.changed.is_empty() && self.withdrawn.is_empty()
    }

    pub fn withdrawn(&self) -> Vec<PathBuf> {
        self.withdrawn.iter().map(|path| self.rendered.folder.join(path)).collect()
    }

    /// Compares the new files with those on disk, so it must be called before `apply`.
    pub fn changes(&self, with_diffs: bool) -> Vec<FileChange> {
        let change = |(path, entry): (&PathBuf, &Entry)| {
            let path = self.rendered.folder.join(path);
            let shown = match entry {
                Entry::File { content, is_secret: false, .. } if with_diffs => Some(&content[..]),
                _ => None,
            };
            FileChange::of(path.display().to_string(), std::fs::read(&path).ok().as_deref(), shown)
        };
        self.changed.iter().map(change).collect()
    }

    /// Writes the changes, and returns the folder that any old files were moved to. The CA and the record are saved
    /// first, so that neither is lost if scaleup is killed.
    pub fn apply(&self, keeps_authority: bool) -> Result<Option<PathBuf>> {
        let (rendered, folder) = (self.rendered, self.rendered.folder);
        let own = folder.join(OWN_FOLDER);
        DirBuilder::new().recursive(true).mode(0o700).create(&own).map_err(|error| unwritable(folder, error))?;
        if keeps_authority {
            let Authority { certificate, key, .. } = &rendered.authority;
            rendered.save(CA_KEY_FILE, key.expose_pem())?;
            rendered.save(CA_FILE, to_pem(std::slice::from_ref(certificate)).as_bytes())?;
        }
        rendered.save_record(&self.files | &rendered.record.files)?;

        let mut free = (1..=u32::MAX).map(|number| own.join(format!("old/{number}")));
        let old = free.find(|folder| !folder.exists()).unwrap_or_default();
        for path in self.withdrawn.iter().chain(self.changed.keys()) {
            let (from, to) = (folder.join(path), old.join(path));
            if from.symlink_metadata().is_ok() {
                make_folders(&own, &to).and_then(|()| std::fs::rename(&from, &to)).map_err(|e| unwritable(&from, e))?;
            }
            if let Some(entry) = self.changed.get(path) {
                write(folder, &from, entry)?;
            }
        }
        for path in &self.withdrawn {
            // Remove the folders that are now empty. `remove_dir` fails on any other.
            let folders = path.ancestors().skip(1).filter(|above| !above.as_os_str().is_empty());
            folders.map(|above| std::fs::remove_dir(folder.join(above))).take_while(Result::is_ok).for_each(drop);
        }
        rendered.save_record(self.files.clone())?;
        Ok(old.exists().then_some(old))
    }
}

impl Record {
    fn fresh() -> Result<Self> {
        let token = format!("scaleup-{}", crate::pki::random_hex(8)?);
        Ok(Self { version: RECORD_VERSION, token, files: BTreeSet::new() })
    }

    fn parse(text: &[u8]) -> Result<Self> {
        let record: Self =
            serde_json::from_slice(text).map_err(|error| Problem::new(format!("is damaged: {error}")))?;
        let stays_inside = |path: &PathBuf| path.components().all(|part| matches!(part, Component::Normal(_)));
        match record.version {
            RECORD_VERSION if record.files.iter().all(stays_inside) => Ok(record),
            RECORD_VERSION => Err(Problem::new("names a file outside its folder")),
            later => Err(Problem::new(format!("has format version {later}, from a later scaleup"))),
        }
    }
}

fn authority(certificate: &[u8], key: &[u8]) -> Result<Authority> {
    let Identity { chain, key, .. } = Identity::parse(certificate, key)?;
    let certificate = chain.into_iter().find(|one| one.is_ca).ok_or_else(|| Problem::new("is not the key of a CA"))?;
    Ok(Authority { certificate, key, intermediates: Vec::new() })
}

fn own_file(folder: &Path, name: &str) -> PathBuf {
    folder.join(OWN_FOLDER).join(name)
}

fn place(host: &str, path: &str) -> PathBuf {
    Path::new(host).join(path.trim_start_matches('/')).components().collect()
}

fn is_at(entry: &Entry, path: &Path) -> bool {
    match entry {
        Entry::Link(target) => path.read_link().is_ok_and(|found| found == Path::new(target)),
        Entry::File { content, mode, .. } => {
            path.symlink_metadata().is_ok_and(|found| found.is_file() && found.permissions().mode() & 0o777 == *mode)
                && std::fs::read(path).is_ok_and(|found| found == *content)
        }
    }
}

/// Writes a file with exactly the mode that it needs on the host, whatever this machine's umask is.
fn write(top: &Path, path: &Path, entry: &Entry) -> Result<()> {
    let failed = |error| unwritable(path, error);
    make_folders(top, path).map_err(failed)?;
    match entry {
        Entry::Link(target) => std::os::unix::fs::symlink(target, path).map_err(failed),
        Entry::File { content, mode, .. } => {
            AtomicFile::with(path, content, *mode)?.keep(true)?;
            std::fs::set_permissions(path, Permissions::from_mode(*mode)).map_err(failed)
        }
    }
}

fn make_folders(top: &Path, file: &Path) -> std::io::Result<()> {
    let missing: Vec<&Path> = file.ancestors().skip(1).take_while(|above| *above != top && !above.exists()).collect();
    missing.into_iter().rev().try_for_each(|folder| {
        std::fs::create_dir(folder).and_then(|()| std::fs::set_permissions(folder, Permissions::from_mode(0o755)))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_of_the_record_is_written_and_read() {
        let stored = r#"{"version":1,"token":"scaleup-1","files":["a/etc/etcd/etcd.conf"]}"#;
        assert_eq!(serde_json::to_string(&Record::parse(stored.as_bytes()).unwrap()).unwrap(), stored);
        for (from, to, complaint) in
            [("a/etc", "../etc", "outside"), ("a/etc", "/etc", "outside"), (":1", ":2", "later")]
        {
            assert!(Record::parse(stored.replace(from, to).as_bytes()).is_err_and(|one| one.cause.contains(complaint)));
        }
    }
}
