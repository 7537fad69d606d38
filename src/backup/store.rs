//! Reads and writes the objects of a folder or an S3 bucket.

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::sync::Arc;
use std::time::Duration;

use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use hyper::body::Bytes;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{
    ClientConfigKey, Error, ObjectMeta, ObjectStore, ObjectStoreExt, PutMode, RetryConfig, WriteMultipart,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc::{Receiver, Sender};
use tracing::debug;

use super::FORMAT_VERSION;
use super::encoding::{DAMAGED, Keys, damaged};
use crate::problem::{Problem, Result};
use crate::spec::{BackupSpec, ClusterName, Keep, Location};

/// A large object is written in parts of this size. The timeout applies to each, so no backup is too large for it.
const PART_BYTES: usize = 8 << 20;
const PARTS_AT_ONCE: usize = 3;
/// It is read in smaller ranges, because the allocator keeps several freed buffers for each thread that has read one.
const RANGE_BYTES: usize = 2 << 20;
const RANGES_AT_ONCE: usize = 4;
/// How long a request may take, unless `AWS_TIMEOUT` says otherwise.
const REQUEST_TIMEOUT: &str = "2m";
/// The most that is read of an object that is held in memory.
const LARGEST_SMALL_OBJECT: u64 = 512 << 20;

pub struct Store {
    objects: Arc<dyn ObjectStore>,
    pub location: Location,
    /// Everything is kept in the subfolder of this name. scaleup creates it, and so can close it to other users.
    cluster: ClusterName,
    pub keep: Keep,
    pub(super) keys: Keys,
}

/// An object, by its name within the folder that was listed.
pub struct Listed {
    pub name: String,
    pub bytes: u64,
    pub modified_ms: i64,
}

/// Every JSON object in the store has the format's version beside its own fields.
#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    #[serde(flatten)]
    fields: T,
}

pub(super) fn to_json(fields: &impl Serialize) -> Vec<u8> {
    let mut json = serde_json::to_vec(&Versioned { version: FORMAT_VERSION, fields }).unwrap_or_default();
    json.push(b'\n');
    json
}

pub(super) fn from_json<T: DeserializeOwned>(json: &[u8]) -> Result<T> {
    if serde_json::from_slice::<Versioned<serde_json::Value>>(json).map_err(damaged)?.version > FORMAT_VERSION {
        return Err(Problem::new("was written by a later release of scaleup").remedy("Use that release."));
    }
    serde_json::from_slice(json).map(|versioned: Versioned<T>| versioned.fields).map_err(damaged)
}

/// Keeps only the message of an S3 error. The rest has a request ID, which would make each repeat look like a new failure.
fn without_xml(cause: &str) -> String {
    let message = cause.split_once("<Message>").and_then(|(_, rest)| rest.split_once("</Message>"));
    match cause.split_once('<').zip(message) {
        Some(((status, _), (message, _))) => format!("{status}{}", message.trim_end_matches('.')),
        None => cause.to_owned(),
    }
}

/// This must come before every write, since object_store would create a missing folder open to all users.
fn create_private_folder(location: &Location, cluster: &ClusterName) -> Result<()> {
    let Location::Folder(path) = location else { return Ok(()) };
    DirBuilder::new().recursive(true).mode(0o700).create(path.join(cluster.as_str())).map_err(|error| {
        Problem::new(format!("can't be created: {error}")).at(path.display()).remedy("Correct etcd_backup_to.")
    })
}

impl Store {
    /// Opens a store to read it. A folder must exist.
    pub fn open(spec: &BackupSpec) -> Result<Self> {
        let unusable = |error: Error| Problem::root_cause(&error).context("can't be opened").at(&spec.location);
        let objects: Arc<dyn ObjectStore> = match &spec.location {
            Location::Folder(path) => {
                let folder = LocalFileSystem::new_with_prefix(path)
                    .map_err(|error| unusable(error).remedy("If there is no backup yet, run `scaleup backup`. Otherwise check etcd_backup_to, and that its disk is mounted."))?;
                Arc::new(PrefixStore::new(folder.with_fsync(true), spec.cluster.as_str()))
            }
            Location::S3 { bucket, prefix } => {
                let retries =
                    RetryConfig { max_retries: 4, retry_timeout: Duration::from_secs(180), ..RetryConfig::default() };
                let timeout = std::env::var("AWS_TIMEOUT").unwrap_or_else(|_| REQUEST_TIMEOUT.into());
                // Plain HTTP is used only if the operator's own endpoint starts with http://.
                let bucket = (AmazonS3Builder::from_env().with_bucket_name(bucket).with_allow_http(true))
                    .with_config(AmazonS3ConfigKey::Client(ClientConfigKey::Timeout), timeout)
                    .with_retry(retries)
                    .build()
                    .map_err(|error| unusable(error).remedy("Check the AWS_* environment variables."))?;
                let prefix = Path::parse(prefix).map_err(|error| unusable(error.into()))?;
                Arc::new(PrefixStore::new(bucket, prefix.join(spec.cluster.as_str())))
            }
        };
        Ok(Self {
            objects,
            location: spec.location.clone(),
            cluster: spec.cluster.clone(),
            keep: spec.keep,
            keys: Keys::of(spec),
        })
    }

    /// Opens a store to save backups in it, and creates its folder if need be.
    pub fn open_for_saving(spec: &BackupSpec) -> Result<Self> {
        spec.require_recipients()?;
        if Keys::of(spec).has_wrong_identity() {
            let problem = Problem::new(
                "etcd_backup_identity_file has no key for any of etcd_backup_recipients, so it could not read this backup",
            );
            return Err(problem
                .remedy("Correct one of the two. `age-keygen -y FILE` prints the public key of an identity file."));
        }
        create_private_folder(&spec.location, &spec.cluster)?;
        Self::open(spec)
    }

    pub fn encrypts(&self) -> bool {
        self.keys.encrypts()
    }

    /// Returns an object's full path or URL, for a message.
    pub fn place_of(&self, name: &str) -> String {
        format!("{}/{}/{name}", self.location, self.cluster)
    }

    pub(super) fn missing(&self, name: &str) -> Problem {
        Problem::new("is missing").with_code(DAMAGED).at(self.place_of(name))
    }

    fn problem(&self, attempt: &str, name: &str, error: &Error) -> Problem {
        if matches!(error, Error::NotFound { .. }) && attempt == "read" {
            return self.missing(name);
        }
        let remedy = match self.location {
            Location::Folder(_) => "Check the folder's permissions and free space.",
            Location::S3 { .. } => {
                "Check that the bucket exists, and the endpoint and credentials in the AWS_* variables."
            }
        };
        let cause = without_xml(&Problem::root_cause(error).cause);
        Problem::new(cause).context(format!("can't be {attempt}")).at(self.place_of(name)).remedy(remedy)
    }

    pub(super) async fn get(&self, name: &str) -> Result<Option<Bytes>> {
        match self.objects.get(&name.into()).await {
            Err(Error::NotFound { .. }) => Ok(None),
            Err(error) => Err(self.problem("read", name, &error)),
            Ok(object) if object.meta.size > LARGEST_SMALL_OBJECT => {
                Err(damaged("it is too large").at(self.place_of(name)))
            }
            Ok(object) => object.bytes().await.map(Some).map_err(|error| self.problem("read", name, &error)),
        }
    }

    pub(super) async fn get_json<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let json = self.get(name).await?;
        json.map(|json| from_json(&json).map_err(|problem| problem.at(self.place_of(name)))).transpose()
    }

    pub(super) async fn put(&self, name: &str, content: Vec<u8>) -> Result<()> {
        debug!(object = %name, bytes = content.len(), "backup object written");
        create_private_folder(&self.location, &self.cluster)?;
        self.objects
            .put(&name.into(), content.into())
            .await
            .map(drop)
            .map_err(|error| self.problem("written", name, &error))
    }

    /// Writes an object unless there is one of that name. Returns whether it did.
    pub(super) async fn create(&self, name: &str, content: Vec<u8>) -> Result<bool> {
        debug!(object = %name, bytes = content.len(), "backup object created");
        create_private_folder(&self.location, &self.cluster)?;
        match self.objects.put_opts(&name.into(), content.into(), PutMode::Create.into()).await {
            Ok(_) => Ok(true),
            Err(Error::AlreadyExists { .. }) => Ok(false),
            Err(error) => Err(self.problem("written", name, &error)),
        }
    }

    /// Fails if the store lets `create` replace an object, as some S3 servers do. Two followers could then leave a hole.
    pub async fn require_conditional_writes(&self) -> Result<()> {
        const PROBE: &str = "conditional-write-test.json";
        let create = async || self.create(PROBE, to_json(&serde_json::Map::new())).await;
        if create().await? && create().await? {
            return Err(Problem::new("this S3 server ignores If-None-Match, which --follow needs")
                .at(&self.location)
                .remedy("Upgrade the server, or run `scaleup backup` regularly without --follow."));
        }
        Ok(())
    }

    pub(super) async fn list(&self, folder: &str) -> Result<Vec<Listed>> {
        self.collect_listing(folder, self.objects.list(Some(&folder.into()))).await
    }

    /// Lists the objects of a folder whose names sort after `object`.
    pub(super) async fn list_after(&self, folder: &str, object: &str) -> Result<Vec<Listed>> {
        self.collect_listing(folder, self.objects.list_with_offset(Some(&folder.into()), &object.into())).await
    }

    async fn collect_listing(
        &self,
        folder: &str,
        objects: BoxStream<'_, Result<ObjectMeta, Error>>,
    ) -> Result<Vec<Listed>> {
        let listed = objects.map_ok(|object| Listed {
            name: object.location.filename().unwrap_or_default().to_owned(),
            bytes: object.size,
            modified_ms: object.last_modified.timestamp_millis(),
        });
        listed.try_collect().await.map_err(|error| self.problem("listed", folder, &error))
    }

    pub(super) async fn list_folders(&self, folder: &str) -> Result<Vec<String>> {
        let listed = self.objects.list_with_delimiter(Some(&folder.into())).await;
        let folders = listed.map_err(|error| self.problem("listed", folder, &error))?.common_prefixes;
        Ok(folders.iter().filter_map(Path::filename).map(str::to_owned).collect())
    }

    /// Deletes objects. One that is gone already is no error, since two runs may apply retention at once.
    pub(super) async fn delete(&self, names: Vec<String>) -> Result<()> {
        let mut deleting = self.objects.delete_stream(stream::iter(names).map(|name| Ok(name.into())).boxed());
        while let Some(deleted) = deleting.next().await {
            match deleted {
                Ok(_) | Err(Error::NotFound { .. }) => {}
                Err(error) => return Err(self.problem("cleared of old backups", "", &error)),
            }
        }
        Ok(())
    }

    /// Deletes the temporary files that killed runs have left in a folder store. object_store names them NAME#NUMBER, and
    /// leaves them out of every listing.
    pub(super) fn delete_unfinished_files(&self, folder: &str, older_than: Duration) {
        let Location::Folder(root) = &self.location else { return };
        for file in std::fs::read_dir(root.join(self.cluster.as_str()).join(folder)).into_iter().flatten().flatten() {
            let is_unfinished =
                file.file_name().to_str().and_then(|name| name.rsplit_once('#')?.1.parse::<u32>().ok()).is_some();
            let age = file.metadata().and_then(|found| found.modified()).ok().and_then(|time| time.elapsed().ok());
            if is_unfinished && age > Some(older_than) {
                std::fs::remove_file(file.path()).ok();
            }
        }
    }

    /// Writes a large object, and returns its size.
    pub(super) async fn upload(&self, name: &str, mut chunks: Receiver<Vec<u8>>) -> Result<u64> {
        create_private_folder(&self.location, &self.cluster)?;
        let unwritable = |error| self.problem("written", name, &error);
        let parts = self.objects.put_multipart(&name.into()).await.map_err(unwritable)?;
        let (mut parts, mut bytes) = (WriteMultipart::new_with_chunk_size(parts, PART_BYTES), 0);
        while let Some(chunk) = chunks.recv().await {
            if let Err(error) = parts.wait_for_capacity(PARTS_AT_ONCE).await {
                parts.abort().await.ok();
                return Err(unwritable(error));
            }
            bytes += chunk.len() as u64;
            parts.put(chunk.into());
        }
        parts.finish().await.map(|_| bytes).map_err(unwritable)
    }

    /// Reads a large object into `chunks`, for as long as their receiver wants more.
    pub(super) async fn download(&self, name: &str, chunks: Sender<Bytes>) -> Result<()> {
        let (path, unreadable) = (&name.into(), |error| self.problem("read", name, &error));
        let bytes = self.objects.head(path).await.map_err(unreadable)?.size;
        let read = |start: u64| self.objects.get_range(path, start..bytes.min(start + RANGE_BYTES as u64));
        let mut parts = stream::iter((0..bytes).step_by(RANGE_BYTES)).map(read).buffered(RANGES_AT_ONCE);
        while let Some(part) = parts.try_next().await.map_err(unreadable)? {
            if chunks.send(part).await.is_err() {
                break;
            }
        }
        Ok(())
    }
}
