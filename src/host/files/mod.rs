//! Reading files, and writing them atomically with the old version kept.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::Host;
use super::exec::Script;
use crate::model::config_format::text;
use crate::model::{BACKUP_ROOT, File, StoredFile};
use crate::pki::Identity;
use crate::problem::Result;

const READ: Script = Script::reading(source!("read.sh"), 120);
const PUT: Script = Script::changing(source!("put.sh"), 300);
const MOVE: Script = Script::changing(source!("move.sh"), 60);
const KEY_COPIES: Script = Script::reading(source!("key_copies.sh"), 120);
const DELETE: Script = Script::changing(source!("delete.sh"), 60);
const RESTORE: Script = Script::changing(source!("backups.lib.sh", "restore.sh"), 60);

impl Host {
    /// Returns `None` if either file is missing, or if they are not a certificate and its key.
    pub async fn read_identity(&self, certificate: &str, key: &str) -> Result<Option<Identity>> {
        let files = self.read_files(&[certificate, key]).await?;
        let pair = files.get(certificate).zip(files.get(key));
        Ok(pair.and_then(|(certificate, key)| Identity::parse(&certificate.content, &key.content).ok()))
    }

    /// Returns the exact contents of the files that exist, by path. A file that is too large or unreadable is an error.
    pub async fn read_files(&self, paths: &[&str]) -> Result<BTreeMap<String, StoredFile>> {
        let records = self.run(READ, paths).await?;
        let file = |path: &&str| {
            let (owner, mode) = records.get(&format!("access:{path}"))?.split_once(' ')?;
            let content = text::encode(records.get(&format!("file:{path}"))?);
            Some((
                (*path).to_owned(),
                StoredFile { content, owner: owner.to_owned(), mode: u32::from_str_radix(mode, 8).ok()? },
            ))
        };
        Ok(paths.iter().filter_map(file).collect())
    }

    pub async fn put_files(&self, files: &[File], backups: &str) -> Result<()> {
        let modes: Vec<String> = files.iter().map(|file| format!("{:o}", file.stored.mode)).collect();
        let mut arguments = vec![backups];
        arguments
            .extend(files.iter().zip(&modes).flat_map(|(file, mode)| [file.path.as_str(), &file.stored.owner, mode]));
        let lines: String = files.iter().map(|file| BASE64_STANDARD.encode(&file.stored.content) + "\n").collect();
        self.feed(PUT, &arguments, lines.as_bytes()).await.map(drop)
    }

    /// Moves each pair's first path to its second. If the first is empty, the second is only removed. Returns true if
    /// that displaced a file, which is then kept in `backups`.
    pub async fn move_files(&self, moves: &[(String, String)], backups: &str) -> Result<bool> {
        let paths = moves.iter().flat_map(|(from, to)| [from.as_str(), to]);
        Ok(self.run(MOVE, &[backups].into_iter().chain(paths).collect::<Vec<_>>()).await?.has("changed"))
    }

    /// Returns two lists: those of `key_files` that scaleup created, and the key files in scaleup's backups.
    pub async fn keys_written_by_scaleup(&self, key_files: &[&str]) -> Result<[Vec<String>; 2]> {
        let records = self.run(KEY_COPIES, &[&[BACKUP_ROOT], key_files].concat()).await?;
        Ok(["placed", "backed_up"].map(|kind| records.all(kind).map(str::to_owned).collect()))
    }

    /// Deletes files and keeps no backup. Returns true if any of them existed.
    pub async fn delete_files(&self, paths: &[&str]) -> Result<bool> {
        Ok(self.run(DELETE, paths).await?.has("changed"))
    }

    pub async fn restore_files(&self, paths: &[String], backups: &str) -> Result<()> {
        let arguments: Vec<&str> = [backups].into_iter().chain(paths.iter().map(String::as_str)).collect();
        self.run(RESTORE, &arguments).await.map(drop)
    }
}
