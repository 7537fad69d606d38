//! Changing a member's data on disk: copying it, setting it aside, and putting other data in its place.

mod folders;
pub mod read;
pub mod scratch_etcd;
pub mod set_aside_list;
pub mod storage;
mod sync_time;

use std::time::{Duration, UNIX_EPOCH};

use base64::prelude::{BASE64_STANDARD, Engine};
use futures::{Stream, TryStreamExt};

use super::Host;
use super::exec::Script;
use crate::etcd::ClusterId;
use crate::etcd::spool::Spool;
use crate::etcd::wal::{V2Keys, WalAppend};
use crate::model::path::folder_of;
use crate::model::{EtcdInstance, File, RESTORE_FOLDER, StoredFile, Unit};
use crate::problem::{Problem, Result};
use crate::wording::joined;

const CATCH_UP_PROGRESS: Script = Script::reading(source!("catch_up_progress.sh"), 60);
const MODIFIED: Script = Script::reading(source!("modified.sh"), 30);
const APPEND_LOG: Script = Script::changing(source!("wal_append.sh"), 1800);
const REMOVE_SCRATCH: Script = Script::changing(source!("remove_scratch.sh"), 60);
const SAVE_SNAPSHOT: Script = Script::changing(source!("snapshot_save.sh"), 3600);
const UNPACK_SNAPSHOT: Script = Script::changing(source!("snapshot_restore.sh"), 3600);
const ADOPT_DATA: Script = Script::changing(source!("install_restored.sh"), 60);

/// The size limit for a file that is read into memory: a program, or a raft snapshot, which holds every v2 key.
const LARGEST_WHOLE_BYTES: usize = 2 << 30;

/// The parameters for restoring a snapshot as the data of a one-member cluster.
pub struct Unpacking<'a> {
    pub data_dir: &'a str,
    pub engine: Option<&'a str>,
    pub image: Option<&'a str>,
    pub program: Option<&'a str>,
    pub name: &'a str,
    pub peer_url: &'a str,
    pub token: &'a str,
    pub series: &'a str,
    pub revision_bump: i64,
}

/// How much data a member that is catching up has received so far.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct CatchUpProgress {
    pub stored_bytes: u64,
    /// The file in which the leader's database is arriving, and its size. Each transfer uses a new file.
    pub incoming: Option<(String, u64)>,
}

/// An `EtcdInstance` whose data folder is the one that `unpack` has made inside `data_dir`.
pub fn unpacked_data(data_dir: &str) -> EtcdInstance {
    let mut unit = Unit::default();
    unit.settings.set("data-dir", format!("{data_dir}/{RESTORE_FOLDER}/data"));
    EtcdInstance { unit: Some(unit), process: None }
}

impl Host {
    pub async fn catch_up_progress(&self, data_dir: &str) -> Result<CatchUpProgress> {
        let records = self.run(CATCH_UP_PROGRESS, &[data_dir]).await?;
        let mut words = records.text("incoming").split(' ').skip(1);
        let incoming = words.next().and_then(|size| size.parse().ok()).zip(words.next());
        Ok(CatchUpProgress {
            stored_bytes: records.text("kibibytes").parse::<u64>().unwrap_or(0).saturating_mul(1024),
            incoming: incoming.map(|(size, file)| (file.to_owned(), size)),
        })
    }

    pub async fn download_whole(&self, file: &str) -> Result<Vec<u8>> {
        let gather = async |mut whole: Vec<u8>, chunk: Vec<u8>| {
            whole.extend(chunk);
            let is_too_large = whole.len() > LARGEST_WHOLE_BYTES;
            if is_too_large { Err(Problem::new(format!("{file} is over 2 GiB")).at(&self.name)) } else { Ok(whole) }
        };
        self.download(file).await?.try_fold(Vec::new(), gather).await
    }

    /// Downloads a file into an unnamed temporary file on this machine, with the same modification time.
    pub async fn spool(&self, path: &str) -> Result<std::fs::File> {
        let seconds = self.run(MODIFIED, &[path]).await?.text("seconds").parse::<u32>().unwrap_or(0);
        let (mut chunks, mut spool) = (std::pin::pin!(self.download(path).await?), Spool::new()?);
        while let Some(chunk) = chunks.try_next().await? {
            spool.write(&chunk)?;
        }
        let file = spool.into_file();
        file.set_modified(UNIX_EPOCH + Duration::from_secs(seconds.into())).map_err(Spool::problem)?;
        Ok(file)
    }

    /// Appends records to a stopped member's log, after copying `stores` to `backup`. If `snap_folder` is given, it is
    /// then emptied, so that etcd replays its whole log.
    pub async fn append_to_log(
        &self,
        appendix: &WalAppend,
        stores: &[String],
        backup: &str,
        snap_folder: Option<&str>,
    ) -> Result<()> {
        let (offset, records) = (appendix.offset.to_string(), BASE64_STANDARD.encode(&appendix.bytes));
        let mut arguments = vec![appendix.file.as_str(), &offset, &records, backup, snap_folder.unwrap_or_default()];
        let [old, new] = appendix.cluster_ids.map(|ids| ids.map(ClusterId::in_log)).unwrap_or_default();
        let (old, new) = (joined(old.iter().map(|byte| format!("{byte:02x}")), ""), BASE64_STANDARD.encode(new));
        arguments.extend([old.as_str(), &new]);
        arguments.extend(stores.iter().map(String::as_str));
        self.run(APPEND_LOG, &arguments).await.map(drop)
    }

    pub async fn remove_scratch(&self, folder: &str) -> Result<()> {
        self.run(REMOVE_SCRATCH, &[folder]).await.map(drop)
    }

    /// Uploads a snapshot to `path`, and keeps it only if its checksum is right.
    pub async fn save_snapshot(&self, path: &str, snapshot: impl Stream<Item = Result<Vec<u8>>>) -> Result<()> {
        self.upload(SAVE_SNAPSHOT, &[path], snapshot).await.map(drop)
    }

    /// Restores a snapshot into a scratch folder, and leaves the current data alone. Returns true if the restore tool
    /// could bump the revision.
    pub async fn unpack(&self, how: &Unpacking<'_>, snapshot: impl Stream<Item = Result<Vec<u8>>>) -> Result<bool> {
        let folder = format!("{}/{RESTORE_FOLDER}", how.data_dir);
        self.remove_scratch(&folder).await?;
        self.upload(SAVE_SNAPSHOT, &[&format!("{folder}/snapshot.db"), how.data_dir], snapshot).await?;
        let [engine, image] = [how.engine, how.image].map(Option::unwrap_or_default);
        let programs = how.program.map_or("/usr/bin", folder_of);
        let flags = [
            format!("--name={}", how.name),
            format!("--initial-advertise-peer-urls={}", how.peer_url),
            format!("--initial-cluster={}={}", how.name, how.peer_url),
            format!("--initial-cluster-token={}", how.token),
        ];
        let bump = how.revision_bump.to_string();
        let mut arguments = vec![folder.as_str(), engine, image, programs, how.series, &bump];
        arguments.extend(flags.iter().map(String::as_str));
        Ok(self.run(UNPACK_SNAPSHOT, &arguments).await?.has("bumped"))
    }

    /// Puts v2 keys into the data that `unpack` has made.
    pub async fn add_v2_keys(&self, data_dir: &str, keys: &V2Keys) -> Result<()> {
        let folder = format!("{data_dir}/{RESTORE_FOLDER}");
        let listing = self.list_data(&unpacked_data(data_dir).snap_folder(), "").await?;
        let unusable = || Problem::new("the v2 keys can't be added to the raft snapshot that the restore tool wrote");
        let path = listing.all("snapshot").last().ok_or_else(unusable)?;
        let content = keys.added_to(&self.download_whole(path).await?).ok_or_else(unusable)?;
        let file = File { path: path.to_owned(), stored: StoredFile { content, owner: "root".into(), mode: 0o600 } };
        self.put_files(&[file], &format!("{folder}/replaced")).await
    }

    pub async fn adopt_unpacked(&self, data_dir: &str, user: Option<&str>) -> Result<()> {
        let folder = format!("{data_dir}/{RESTORE_FOLDER}");
        self.run(ADOPT_DATA, &[&folder, data_dir, user.unwrap_or_default()]).await.map(drop)
    }
}
