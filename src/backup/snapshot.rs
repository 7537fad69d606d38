//! A full snapshot in the store: the database, what a restore needs beside it, and the manifest that is written last.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{BufWriter, Read};

use serde::{Deserialize, Serialize};
use tokio::sync::mpsc::{Receiver, channel};
use tokio::task::spawn_blocking;

use super::encoding::{ChunkReader, ChunkWriter, damaged};
use super::secrets::Secrets;
use super::store::{Store, from_json, to_json};
use crate::etcd::snapshot::Verifier;
use crate::etcd::spool::Spool;
use crate::etcd::{ClusterFile, ClusterId, MemberId, Version};
use crate::problem::{Problem, Result};

pub(super) const FOLDER: &str = "snapshots";
const CHUNK_BYTES: usize = 256 << 10;

/// The start of the names of a snapshot's objects. It has the time, and a random part for two runs that start together.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct SnapshotId(pub(super) String);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    Regular,
    BeforeUpgrade,
    /// This holds the data that the operator was giving up, so it is restored only if its revision is asked for.
    BeforeRestore,
}

/// A snapshot's manifest. These fields are a stored format.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Snapshot {
    #[serde(skip)]
    pub id: SnapshotId,
    pub time_ms: i64,
    pub reason: Reason,
    pub timeline: String,
    pub cluster_id: ClusterId,
    pub voters: Vec<MemberId>,
    /// Where the members are. With `cluster_id`, this shows which cluster the store belongs to.
    pub addresses: BTreeSet<String>,
    pub etcd_version: Version,
    pub revision: i64,
    /// The checksum of the changes at `revision`, unless they have been compacted.
    pub revision_checksum: Option<u32>,
    pub keys: u64,
    pub bytes: u64,
    pub stored_bytes: u64,
    pub sha256: String,
    pub is_encrypted: bool,
    pub has_ca: bool,
    /// The hash of the CAs' certificates, whether or not their keys are saved. Only an encrypted snapshot has it.
    pub ca_sha256: Option<String>,
    pub has_token_keys: bool,
    /// Whether the member's hash of `revision` was saved with it.
    pub has_hash: bool,
}

impl SnapshotId {
    pub fn new() -> Result<Self> {
        let mut random = [0; 4];
        aws_lc_rs::rand::fill(&mut random).map_err(|_| Problem::new("this machine gives no random numbers"))?;
        let time = humantime::format_rfc3339_seconds(std::time::SystemTime::now()).to_string().replace(':', "");
        Ok(Self(format!("{time}-{}", data_encoding::HEXLOWER.encode(&random))))
    }

    /// Returns the second in which the snapshot was begun.
    pub(super) fn time_ms(&self) -> Option<i64> {
        let (hour, minute, second) = (self.0.get(..13)?, self.0.get(13..15)?, self.0.get(15..18)?);
        let time = humantime::parse_rfc3339(&format!("{hour}:{minute}:{second}")).ok()?;
        time.duration_since(std::time::UNIX_EPOCH).ok()?.as_millis().try_into().ok()
    }

    /// Returns the snapshot that an object belongs to.
    pub(super) fn of_object(name: &str) -> Self {
        Self(name.split('.').next().unwrap_or_default().to_owned())
    }

    pub(super) fn manifest(&self) -> String {
        format!("{FOLDER}/{}.json", self.0)
    }

    fn object(&self, kind: &str, is_encrypted: bool) -> String {
        format!("{FOLDER}/{}.{kind}.zst{}", self.0, if is_encrypted { ".age" } else { "" })
    }
}

impl Snapshot {
    pub fn database_object(&self) -> String {
        self.id.object("db", self.is_encrypted)
    }

    fn has_secrets(&self) -> bool {
        self.has_ca || self.has_token_keys
    }

    /// Returns every object but the manifest. The database is the first.
    pub(super) fn objects(&self) -> Vec<String> {
        let kinds = ["db", "cluster.json"].into_iter().chain(self.has_secrets().then_some("secrets.json"));
        kinds.map(|kind| self.id.object(kind, self.is_encrypted)).collect()
    }
}

impl Store {
    /// Saves the database that `chunks` brings, and returns its stored size. It is no backup until it has a manifest.
    pub async fn save_database(&self, id: &SnapshotId, chunks: Receiver<Vec<u8>>) -> Result<u64> {
        let ((sender, encoded), keys) = (channel(4), self.keys.clone());
        let output = BufWriter::with_capacity(CHUNK_BYTES, ChunkWriter(sender));
        let encoding = spawn_blocking(move || keys.encode(ChunkReader::new(chunks), output));
        let stored_bytes = self.upload(&id.object("db", self.encrypts()), encoded).await?;
        encoding.await.map_err(Problem::new)?.map_err(|error| Problem::new(format!("can't be encrypted: {error}")))?;
        Ok(stored_bytes)
    }

    /// Deletes the database of a snapshot that has failed its checks. If that fails too, retention deletes it later.
    pub async fn discard_database(&self, id: &SnapshotId) {
        self.delete(vec![id.object("db", self.encrypts())]).await.ok();
    }

    /// Saves the rest of a snapshot. `secrets` is saved only if the manifest says that there are some.
    pub async fn finish_snapshot(
        &self,
        snapshot: &Snapshot,
        cluster_file: &ClusterFile,
        secrets: &Secrets,
    ) -> Result<()> {
        let contents = [serde_json::to_vec(cluster_file).map_err(Problem::new)?, to_json(secrets)];
        let saving = async {
            for (name, content) in snapshot.objects()[1..].iter().zip(contents) {
                self.put(name, self.keys.encode_bytes(&content)?).await?;
            }
            self.put(&snapshot.id.manifest(), to_json(snapshot)).await
        };
        let saved = saving.await;
        // The objects would look like a backup that has lost its manifest. That may exist, if only the answer was lost.
        if saved.is_err() && self.delete(vec![snapshot.id.manifest()]).await.is_ok() {
            self.delete(snapshot.objects()).await.ok();
        }
        saved
    }

    /// Copies a snapshot's database to an unnamed file, and checks it against its hash and its manifest.
    pub(super) async fn load_database(&self, snapshot: &Snapshot) -> Result<File> {
        let ((sender, encoded), keys, name) = (channel(1), self.keys.clone(), snapshot.database_object());
        let Snapshot { is_encrypted, bytes, sha256, .. } = snapshot.clone();
        // Decrypting takes about as long as hashing and writing, so each has a thread.
        let (decoded, mut chunks) = channel(4);
        let decoding = spawn_blocking(move || {
            let mut plain = keys.decode(ChunkReader::new(encoded), is_encrypted)?.take(bytes.saturating_add(1));
            let mut chunk = vec![0; CHUNK_BYTES];
            while let length @ 1.. = plain.read(&mut chunk).map_err(damaged)? {
                if decoded.blocking_send(chunk[..length].to_vec()).is_err() {
                    break;
                }
            }
            Ok(())
        });
        let writing = spawn_blocking(move || {
            let (mut spool, mut verifier) = (Spool::new()?, Verifier::default());
            while let Some(chunk) = chunks.blocking_recv() {
                verifier.feed(&chunk);
                spool.write(&chunk)?;
            }
            Ok::<_, Problem>((spool.into_file(), verifier))
        });
        self.download(&name, sender).await?;
        let in_object = |problem: Problem| problem.at(self.place_of(&name));
        decoding.await.map_err(Problem::new)?.map_err(in_object)?;
        let (file, verifier) = writing.await.map_err(Problem::new)??;
        let is_the_same = verifier.stated_hash() == sha256;
        verifier.finish().map_err(|fault| in_object(damaged(format!("what it holds {fault}"))))?;
        if is_the_same { Ok(file) } else { Err(in_object(damaged("it is not the snapshot that its manifest names"))) }
    }

    async fn load_part<T>(&self, snapshot: &Snapshot, kind: &str, parse: fn(&[u8]) -> Result<T>) -> Result<T> {
        let name = snapshot.id.object(kind, snapshot.is_encrypted);
        let encoded = self.get(&name).await?.ok_or_else(|| self.missing(&name))?;
        let parsed = self.keys.decode_bytes(&encoded, snapshot.is_encrypted).and_then(|plain| parse(&plain));
        parsed.map_err(|problem| problem.at(self.place_of(&name)))
    }

    pub(super) async fn load_cluster_file(&self, snapshot: &Snapshot) -> Result<ClusterFile> {
        self.load_part(snapshot, "cluster.json", ClusterFile::parse).await
    }

    pub(super) async fn load_secrets(&self, snapshot: &Snapshot) -> Result<Secrets> {
        if !snapshot.has_secrets() {
            return Ok(Secrets::default());
        }
        self.load_part(snapshot, "secrets.json", from_json).await
    }
}
