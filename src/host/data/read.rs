//! Reads a member's log and database from its disk, whether or not its etcd runs.

use futures::TryStreamExt;

use crate::etcd::database;
use crate::etcd::database::Database;
use crate::etcd::integrity::{Damage, Storage};
use crate::etcd::spool::{Spool, in_background};
use crate::etcd::wal::{LastFile, Log, Reader, Remains, Replay, V2Keys};
use crate::host::Host;
use crate::host::connections::despite_drops;
use crate::host::exec::{Records, Script};
use crate::model::EtcdInstance;
use crate::problem::Result;

const LIST_LOG: Script = Script::reading(source!("file_stamp.lib.sh", "wal_list.sh"), 30);
const LOG_TAIL: Script = Script::reading(source!("file_stamp.lib.sh", "wal_tail.sh"), 120);

/// etcd keeps this many raft snapshots by default.
const SNAPSHOTS_TRIED: usize = 5;
/// A database that changes while it is read looks damaged, so it is read again.
const MOST_READINGS: usize = 3;

/// How much to read. The database may be gigabytes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Extent {
    Log,
    LogAndDatabase,
}

pub struct StoredData {
    /// The log, or `None` if there is none. If the log has a hole, this may be only the part before it, and `storage`
    /// reports the hole.
    pub log: Option<Result<Log, Damage>>,
    pub storage: Storage,
    /// A copy on this machine of the database that `storage` describes.
    pub database: Option<Database>,
}

/// One pass over a log, from one raft snapshot on.
struct Pass {
    reader: Reader,
    /// Why the pass stopped before the end of the last file.
    damage: Option<Damage>,
}

type NewReader = fn(Option<&[u8]>) -> Result<Reader, Damage>;

impl Host {
    /// Returns `None` if there is no log where this etcd would look for one.
    pub async fn read_log(&self, instance: &EtcdInstance) -> Result<Option<Result<Log, Damage>>> {
        let Some(StoredData { log, storage, .. }) = self.read_storage(instance, Extent::Log).await? else {
            return Ok(None);
        };
        Ok(log.map(|log| storage.damage().cloned().map_or(log, Err)))
    }

    /// Returns `None` if this etcd has neither a log nor a database.
    pub async fn read_storage(&self, instance: &EtcdInstance, extent: Extent) -> Result<Option<StoredData>> {
        despite_drops(|| self.shell.drops(), async || self.read_until_still(instance, extent).await).await
    }

    /// Returns the v2 keys found in the log, and any damage that may hide more of them.
    pub async fn read_v2_keys(&self, instance: &EtcdInstance) -> Result<(V2Keys, Option<Damage>)> {
        let listing = self.list_data(&instance.snap_folder(), &instance.log_folder()).await?;
        Ok(match self.read_as_etcd_would(&listing, Reader::with_v2_keys).await?.0 {
            Ok(pass) => {
                let mut storage = Storage::default();
                let log = self.judge_log(&pass, &listing, &mut storage).await?;
                (pass.reader.v2_keys().unwrap_or_default(), storage.log_damage.or(log.err()))
            }
            Err(damage) => (V2Keys::default(), Some(damage)),
        })
    }

    pub async fn list_data(&self, snap_folder: &str, log_folder: &str) -> Result<Records> {
        self.run(LIST_LOG, &[snap_folder, log_folder]).await
    }

    async fn read_until_still(&self, instance: &EtcdInstance, extent: Extent) -> Result<Option<StoredData>> {
        let (snap_folder, log_folder) = (instance.snap_folder(), instance.log_folder());
        let mut before = self.list_data(&snap_folder, &log_folder).await?;
        for _ in 0..MOST_READINGS {
            if !before.has("log") && !before.has("database") {
                return Ok(None);
            }
            let data = self.read_data(&before, &snap_folder, extent).await?;
            if extent == Extent::Log {
                return Ok(Some(data));
            }
            let after = self.list_data(&snap_folder, &log_folder).await?;
            if before.get("database") == after.get("database") {
                return Ok(Some(data));
            }
            before = after;
        }
        let mut data = self.read_data(&before, &snap_folder, Extent::Log).await?;
        data.storage.is_changing = true;
        Ok(Some(data))
    }

    async fn read_data(&self, listing: &Records, snap_folder: &str, extent: Extent) -> Result<StoredData> {
        let (pass, newest_snapshot) = self.read_as_etcd_would(listing, Reader::new).await?;
        let mut storage = Storage { committed_index: newest_snapshot, ..Storage::default() };
        let log = match &pass {
            Ok(pass) => self.judge_log(pass, listing, &mut storage).await?,
            Err(damage) => Err(damage.clone()),
        };
        storage.log_damage = storage.log_damage.or(log.as_ref().err().cloned());
        let reader = pass.ok().map(|pass| pass.reader).filter(|_| log.is_ok());

        // After a crash, etcd uses the database that came with the leader's snapshot.
        let received = format!("{snap_folder}/{:016x}.snap.db", reader.as_ref().map_or(0, Reader::snapshot_index));
        let own = listing.has("database").then(|| format!("{snap_folder}/db"));
        let mut database = None;
        match listing.all("received_database").find(|file| *file == received).or(own.as_deref()) {
            None => storage.database_damage = Some(Damage::NoDatabase),
            Some(_) if extent == Extent::Log => {}
            Some(file) => (database, storage) = self.read_database(file, reader, storage).await?,
        }
        if extent == Extent::LogAndDatabase && log.is_ok() {
            storage.replay = self.replay(listing, &storage).await?;
        }
        Ok(StoredData { log: Some(log).filter(|_| listing.has("log")), storage, database })
    }

    /// Reads the log from the newest raft snapshot that etcd could start from. Also returns the index of the newest
    /// raft snapshot that can be read, even if the log does not reach it.
    async fn read_as_etcd_would(
        &self,
        listing: &Records,
        new_reader: NewReader,
    ) -> Result<(Result<Pass, Damage>, u64)> {
        let (files, snapshots): (Vec<&str>, Vec<&str>) =
            (listing.all("log").collect(), listing.all("snapshot").collect());
        let (mut first_failure, mut newest_index) = (None, 0);
        // A crash can leave a newer snapshot that is truncated or that the log never reached. etcd skips it.
        for file in snapshots.into_iter().rev().take(SNAPSHOTS_TRIED).map(Some).chain([None]) {
            let snapshot = match file {
                Some(file) => Some(self.download_whole(file).await?),
                None => None,
            };
            let pass = match new_reader(snapshot.as_deref()) {
                Ok(reader) => Ok(self.read_pass(reader, &files).await?),
                Err(damage) => Err(damage),
            };
            newest_index = newest_index.max(pass.as_ref().map_or(0, |pass| pass.reader.snapshot_index()));
            if pass.as_ref().is_ok_and(|pass| pass.reader.finish().is_ok()) {
                return Ok((pass, newest_index));
            }
            first_failure.get_or_insert(pass);
        }
        Ok((first_failure.unwrap_or(Err(Damage::NoLog)), newest_index))
    }

    async fn read_pass(&self, mut reader: Reader, files: &[&str]) -> Result<Pass> {
        let needed = match reader.needed(files) {
            Ok(needed) => needed,
            Err(_) if files.is_empty() => return Ok(Pass { reader, damage: Some(Damage::NoLog) }),
            Err(damage) => return Ok(Pass { reader, damage: Some(damage) }),
        };
        for file in needed {
            let mut chunks = std::pin::pin!(self.download(file).await?);
            let mut has_more = reader.open(file).map(|()| true);
            while has_more == Ok(true) {
                has_more = chunks.try_next().await?.map_or(Ok(false), |chunk| reader.feed(&chunk));
            }
            if let Err(damage) = has_more {
                return Ok(Pass { reader, damage: Some(damage) });
            }
        }
        Ok(Pass { reader, damage: None })
    }

    /// Checks what lies beyond the last good record, and records it in `storage`. Returns the log if it is usable.
    async fn judge_log(&self, pass: &Pass, listing: &Records, storage: &mut Storage) -> Result<Result<Log, Damage>> {
        let (last_read, offset) = pass.reader.end();
        let mut remains = Remains::default();
        let mut lost_end = None;
        for file in listing.all("log").skip_while(|file| *file != last_read) {
            let from = if file == last_read { offset } else { 0 };
            let tail = self.run(LOG_TAIL, &[file, &from.saturating_add(1).to_string()]).await?;
            // Records that a running etcd has appended since the log was read are not a sign of a hole.
            let has_grown = listing.all("log").last() == Some(file) && tail.get("stamp") != listing.get("log_stamp");
            if file == last_read {
                let number = |records: &Records, name| records.get(name).and_then(|text| text.parse().ok());
                let (bytes, bytes_before_repair) = (number(&tail, "bytes"), number(listing, "bytes_before_repair"));
                let file = LastFile { bytes: bytes.unwrap_or(0), bytes_before_repair, has_grown };
                lost_end = file.lost_end(&pass.reader);
            }
            if tail.has("has_bytes") && !has_grown {
                remains = remains.and(Remains::in_file(&self.download_whole(file).await?, from));
            }
        }
        let (last, committed) = pass.reader.indexes();
        storage.committed_index = storage.committed_index.max(committed).max(remains.committed_index);
        storage.last_index = last.max(remains.last_index).max(storage.committed_index);
        let hole = remains.has_records.then(|| Damage::Hole { file: last_read.to_owned(), offset });
        storage.log_damage = pass.damage.clone().or(hole).or(lost_end);

        // Cutting off the damage leaves a log that etcd accepts only if the damage is in the last file.
        let can_be_cut = offset > 0 && listing.all("log").last() == Some(last_read);
        Ok(match (pass.reader.finish(), storage.log_damage.clone()) {
            (Ok(log), damage) if damage.is_none() || can_be_cut => Ok(log),
            (log, damage) => damage.map_or(log, Err),
        })
    }

    /// Adds what the database shows to `storage`, and returns a copy of the database if it can be read.
    async fn read_database(
        &self,
        file: &str,
        log: Option<Reader>,
        mut storage: Storage,
    ) -> Result<(Option<Database>, Storage)> {
        let (mut chunks, mut spool) = (std::pin::pin!(self.download(file).await?), Spool::new()?);
        while database::used_bytes(spool.head()).is_none_or(|used| spool.bytes() < used)
            && let Some(chunk) = chunks.try_next().await?
        {
            spool.write(&chunk)?;
        }
        let reading = in_background(move || Ok((storage.take_in_database(spool.into_file(), log.as_ref())?, storage)));
        reading.await.map_err(|fault| Spool::problem(fault).at(&self.name))
    }

    /// Works out whether etcd could rebuild its database from the log. This is done only if the database is damaged,
    /// since the log must be read again from its first file.
    async fn replay(&self, listing: &Records, storage: &Storage) -> Result<Option<Replay>> {
        if matches!(storage.database_damage, None | Some(Damage::LogIsBehind { .. })) {
            return Ok(None);
        }
        let files: Vec<&str> = listing.all("log").collect();
        let Ok(reader) = Reader::with_v2_keys(None) else { return Ok(None) };
        let Pass { reader, .. } = self.read_pass(reader, &files).await?;
        // `etcdctl migrate` copies v2 keys into the database without recording that in the log.
        let may_be_migrated = reader.v2_keys().is_some_and(|keys| keys.count() > 0);
        let reaches_last_file = files.last() == Some(&reader.end().0) && reader.end().1 > 0;
        let has_all_data = reader.has_whole_history() && reaches_last_file && !may_be_migrated;
        Ok((has_all_data && reader.finish().is_ok()).then(|| reader.replay()))
    }
}

impl EtcdInstance {
    /// The folder of the database and the raft snapshots, as the host sees it.
    pub fn snap_folder(&self) -> String {
        format!("{}/member/snap", self.host_data_dir())
    }
}
