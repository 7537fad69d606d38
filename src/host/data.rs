//! A member's data on disk: reading its log, copying it, and putting other data in its place.

use base64::prelude::{BASE64_STANDARD, Engine};
use futures::{Stream, TryStreamExt, stream};

use super::fleet::despite_drops;
use super::path::folder_of;
use super::script::Script;
use super::{Host, Installation, RESTORE_FOLDER};
use crate::etcd::wal::{Appendix, Damage, Log, Reader};
use crate::problem::{Problem, Result};

const LIST_LOG: Script = Script::reading(include_str!("scripts/list_log.sh"), 30);
const INTAKE: Script = Script::reading(include_str!("scripts/intake.sh"), 60);
const HASH_FILE: Script = Script::reading(include_str!("scripts/hash_file.sh"), 1800);
const APPEND_LOG: Script = Script::changing(include_str!("scripts/append_log.sh"), 1800);
const REMOVE_SCRATCH: Script = Script::changing(include_str!("scripts/remove_scratch.sh"), 60);
const SAVE_SNAPSHOT: Script = Script::changing(include_str!("scripts/save_snapshot.sh"), 3600);
const UNPACK_SNAPSHOT: Script = Script::changing(include_str!("scripts/unpack_snapshot.sh"), 3600);
const ADOPT_DATA: Script = Script::changing(include_str!("scripts/adopt_data.sh"), 60);

/// As many as etcd keeps by default.
const SNAPSHOTS_TRIED: usize = 5;
/// Of a file that is read whole: a program, or a raft snapshot, which holds every v2 key.
const LARGEST_WHOLE_BYTES: usize = 2 << 30;

/// How a snapshot becomes the data of a cluster of one.
pub struct Unpacking<'a> {
    pub data_dir: &'a str,
    pub engine: Option<&'a str>,
    pub image: Option<&'a str>,
    pub program: Option<&'a str>,
    pub name: &'a str,
    pub peer_url: &'a str,
    pub token: &'a str,
    pub revision_bump: i64,
}

/// What a member that is catching up has taken in so far.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Intake {
    pub stored_bytes: u64,
    /// The file in which the leader's database is arriving, and its size. Each transfer has another.
    pub incoming: Option<(String, u64)>,
}

impl Host {
    pub async fn intake(&self, data_dir: &str) -> Result<Intake> {
        let records = self.run(INTAKE, &[data_dir]).await?;
        let mut words = records.text("incoming").split(' ').skip(1);
        let incoming = words.next().and_then(|size| size.parse().ok()).zip(words.next());
        Ok(Intake {
            stored_bytes: records.text("kibibytes").parse::<u64>().unwrap_or(0).saturating_mul(1024),
            incoming: incoming.map(|(size, file)| (file.to_owned(), size)),
        })
    }
    /// Nothing if there is no log where the installation would look for one.
    pub async fn read_log(&self, installation: &Installation) -> Result<Option<Result<Log, Damage>>> {
        despite_drops(|| self.connection.drops(), async || self.read_log_once(installation).await).await
    }

    async fn read_log_once(&self, installation: &Installation) -> Result<Option<Result<Log, Damage>>> {
        let snap_folder = format!("{}/member/snap", installation.host_data_dir());
        let listing = self.run(LIST_LOG, &[&snap_folder, &installation.log_folder()]).await?;
        let files: Vec<&str> = listing.all("log").collect();
        if files.is_empty() {
            return Ok(None);
        }
        if !listing.has("database") {
            return Ok(Some(Err(Damage::NoDatabase)));
        }
        // A crash can leave a newer snapshot that is cut short or that the log never got to, and etcd passes over it.
        let snapshots: Vec<&str> = listing.all("snapshot").collect();
        let mut first_damage = None;
        for file in snapshots.into_iter().rev().take(SNAPSHOTS_TRIED).map(Some).chain([None]) {
            match self.read_log_from(file, &files).await? {
                Err(damage @ (Damage::Snapshot | Damage::Incomplete)) => first_damage = first_damage.or(Some(damage)),
                verdict => return Ok(Some(verdict)),
            }
        }
        Ok(first_damage.map(Err))
    }

    async fn read_log_from(&self, snapshot_file: Option<&str>, files: &[&str]) -> Result<Result<Log, Damage>> {
        let snapshot = match snapshot_file {
            Some(file) => Some(self.download_whole(file).await?),
            None => None,
        };
        let (files, mut reader) =
            match Reader::new(snapshot.as_deref()).and_then(|reader| Ok((reader.needed(files)?, reader))) {
                Ok(opened) => opened,
                Err(damage) => return Ok(Err(damage)),
            };
        for file in files {
            let mut chunks = std::pin::pin!(self.download(file).await?);
            let mut has_more = reader.open(file).map(|()| true);
            while has_more == Ok(true) {
                has_more = chunks.try_next().await?.map_or(Ok(false), |chunk| reader.feed(&chunk));
            }
            if let Err(damage) = has_more {
                return Ok(Err(damage));
            }
        }
        Ok(reader.finish())
    }

    pub(super) async fn download_whole(&self, file: &str) -> Result<Vec<u8>> {
        let gather = async |mut whole: Vec<u8>, chunk: Vec<u8>| {
            whole.extend(chunk);
            let is_too_large = whole.len() > LARGEST_WHOLE_BYTES;
            if is_too_large { Err(Problem::new(format!("{file} is over 2 GiB")).at(&self.name)) } else { Ok(whole) }
        };
        self.download(file).await?.try_fold(Vec::new(), gather).await
    }

    /// A snapshot of a member that serves none. Its hash is taken afresh, so a file that changes fails to match it.
    pub async fn copy_database(&self, data_dir: &str) -> Result<impl Stream<Item = Result<Vec<u8>>>> {
        let file = format!("{data_dir}/member/snap/db");
        let database = self.download(&file).await?;
        let hash = async move {
            let records = self.run(HASH_FILE, &[&file]).await?;
            let pairs = records.text("sha256").as_bytes().chunks(2);
            Ok(pairs.filter_map(|pair| u8::from_str_radix(str::from_utf8(pair).ok()?, 16).ok()).collect())
        };
        Ok(futures::StreamExt::chain(database, stream::once(hash)))
    }

    /// The `stores` are first copied to `backup`.
    pub async fn append_to_log(&self, appendix: &Appendix, stores: &[String], backup: &str) -> Result<()> {
        let (offset, records) = (appendix.offset.to_string(), BASE64_STANDARD.encode(&appendix.bytes));
        let mut arguments = vec![appendix.file.as_str(), &offset, &records, backup];
        arguments.extend(stores.iter().map(String::as_str));
        self.run(APPEND_LOG, &arguments).await.map(drop)
    }

    pub async fn remove_scratch(&self, folder: &str) -> Result<()> {
        self.run(REMOVE_SCRATCH, &[folder]).await.map(drop)
    }

    /// Keeps the snapshot only if its checksum holds.
    pub async fn save_snapshot(&self, path: &str, snapshot: impl Stream<Item = Result<Vec<u8>>>) -> Result<()> {
        self.upload(SAVE_SNAPSHOT, &[path], snapshot).await
    }

    /// Leaves the present data alone. True if the tool could bump the revision.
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
        let mut arguments = vec![folder.as_str(), engine, image, programs, &bump];
        arguments.extend(flags.iter().map(String::as_str));
        Ok(self.run(UNPACK_SNAPSHOT, &arguments).await?.has("bumped"))
    }

    pub async fn adopt_unpacked(&self, data_dir: &str, user: Option<&str>) -> Result<()> {
        let folder = format!("{data_dir}/{RESTORE_FOLDER}");
        self.run(ADOPT_DATA, &[&folder, data_dir, user.unwrap_or_default()]).await.map(drop)
    }
}
