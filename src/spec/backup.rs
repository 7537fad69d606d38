//! Where backups are stored, who can read them, and how long they are kept.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use super::ClusterName;
use super::reader::{self, Reader};
use super::variables as var;
use crate::input::Value;
use crate::inventory::HostScope;
use crate::problem::{Problem, Result};
use crate::wording::choices;

const MOST_RECIPIENTS: usize = 100;

#[derive(Clone, Debug)]
pub struct BackupSpec {
    pub location: Location,
    /// The store has a folder for each cluster.
    pub cluster: ClusterName,
    pub recipients: Vec<Recipient>,
    pub identity_file: Option<PathBuf>,
    /// The value of `etcd_backup_encrypt`, if it is set.
    pub encrypts: Option<bool>,
    pub keep: Keep,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Location {
    Folder(PathBuf),
    S3 { bucket: String, prefix: String },
}

#[derive(Clone, Debug)]
#[allow(deprecated, reason = "age prefers post-quantum keys, but most operators have the other kinds")]
pub enum Recipient {
    PostQuantum(Box<age::pq::Recipient>),
    Age(age::x25519::Recipient),
    Ssh(age::ssh::Recipient),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Keep {
    pub hourly: usize,
    pub daily: usize,
    pub weekly: usize,
    /// How far back every revision can be restored.
    pub changes: Duration,
}

impl Default for Keep {
    fn default() -> Self {
        Self { hourly: 24, daily: 7, weekly: 4, changes: Duration::from_secs(2 * 24 * 3600) }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Folder(path) => path.display().fmt(f),
            Self::S3 { bucket, prefix } if prefix.is_empty() => write!(f, "s3://{bucket}"),
            Self::S3 { bucket, prefix } => write!(f, "s3://{bucket}/{prefix}"),
        }
    }
}

impl BackupSpec {
    /// Returns `None` if the inventory names no store.
    pub(super) fn read(reader: &mut Reader, scopes: &[HostScope], cluster: &ClusterName) -> Option<Self> {
        let location = reader.shared(scopes, var::BACKUP_TO, location)?;
        let recipients = reader.shared(scopes, var::BACKUP_RECIPIENTS, recipients).unwrap_or_default();
        let encrypts = reader.shared(scopes, var::BACKUP_ENCRYPT, reader::boolean);
        if encrypts == Some(false) && !recipients.is_empty() {
            let problem = Problem::new("etcd_backup_encrypt is false, but etcd_backup_recipients is set");
            reader.complain(problem.remedy("Take one of the two out."));
        }
        Some(Self {
            location,
            cluster: cluster.clone(),
            recipients,
            encrypts,
            identity_file: reader.shared(scopes, var::BACKUP_IDENTITY_FILE, reader::local_path),
            keep: reader.shared(scopes, var::BACKUP_KEEP, keep).unwrap_or_default(),
        })
    }

    /// Refuses to save a backup unencrypted where the operator would expect encryption. Reading needs no recipient.
    pub fn require_recipients(&self) -> Result<()> {
        let is_expected = matches!(self.location, Location::S3 { .. }) || self.identity_file.is_some();
        if self.recipients.is_empty() && self.encrypts.unwrap_or(is_expected) {
            return Err(Problem::new("there is no public key to encrypt the backup to").remedy(
                "Set etcd_backup_recipients to an age or SSH public key. To store the backup unencrypted, set \
                 etcd_backup_encrypt=false.",
            ));
        }
        Ok(())
    }
}

fn location(value: &Value) -> Result<Location> {
    let text = reader::text(value)?;
    let wrong = || reader::expected(value, "a folder, or s3://BUCKET/PREFIX");
    let Some((scheme, rest)) = text.split_once("://") else {
        let is_mistyped = text.is_empty() || text.to_ascii_lowercase().starts_with("s3:");
        // Messages show the whole path, so that a run from another folder is seen to use another store.
        let path = std::path::absolute(reader::local_path(value)?).ok().filter(|_| !is_mistyped);
        return path.map(Location::Folder).ok_or_else(wrong);
    };
    let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
    let prefix = prefix.trim_matches('/');
    let is_bucket = !bucket.is_empty() && bucket.chars().all(|c| c.is_ascii_alphanumeric() || ".-_".contains(c));
    if !scheme.eq_ignore_ascii_case("s3") || !is_bucket || object_store::path::Path::parse(prefix).is_err() {
        return Err(wrong());
    }
    Ok(Location::S3 { bucket: bucket.to_owned(), prefix: prefix.to_owned() })
}

/// Takes a list, or text with a comma or a line break between the keys.
fn recipients(value: &Value) -> Result<Vec<Recipient>> {
    let texts: Option<Vec<&str>> = match value {
        Value::List(items) => items.iter().map(|item| item.value.spelling()).collect(),
        _ => value.spelling().map(|text| text.split([',', '\n']).collect()),
    };
    // The value is never quoted, since it may be a private key that was put here by mistake.
    let wrong = |cause: &str| {
        Problem::new(cause)
            .remedy("Give public keys that start with age1, ssh-ed25519 or ssh-rsa, and not their files.")
    };
    let texts = texts.ok_or_else(|| wrong("this is not a list of public keys"))?;
    if texts.len() > MOST_RECIPIENTS {
        return Err(wrong(&format!("there are more than {MOST_RECIPIENTS} keys")));
    }
    let keys = texts.into_iter().map(str::trim).filter(|text| !text.is_empty() && !text.starts_with('#'));
    let parse = |(at, text): (usize, &str)| {
        let parsed = text.parse().map(Recipient::Age).ok().or_else(|| text.parse().map(Recipient::Ssh).ok());
        let parsed = parsed.or_else(|| text.parse().map(|key| Recipient::PostQuantum(Box::new(key))).ok());
        parsed.ok_or_else(|| wrong(&format!("entry {} is not a public key that age can encrypt to", at + 1)))
    };
    keys.enumerate().map(parse).collect()
}

fn keep(value: &Value) -> Result<Keep> {
    let Value::Map(entries) = value else {
        return Err(Problem::new("this is not a map")
            .remedy("Write it like etcd_backup_keep={'hourly': 24, 'daily': 7, 'weekly': 4, 'changes': '2d'}."));
    };
    let mut keep = Keep::default();
    for (key, node) in entries {
        let number = || reader::parsed(&node.value, "a number of snapshots", |text| text.parse().ok());
        let duration = |text: &str| humantime::parse_duration(text).ok().filter(|time| time.as_secs() < 1 << 32);
        match key.as_str() {
            "hourly" => keep.hourly = number()?,
            "daily" => keep.daily = number()?,
            "weekly" => keep.weekly = number()?,
            "changes" => keep.changes = reader::parsed(&node.value, "a time such as 12h or 2d", duration)?,
            other => {
                let problem = Problem::new(format!("`{}` is not one of its keys", other.escape_debug()));
                return Err(problem.remedy(choices(other, &["hourly", "daily", "weekly", "changes"])));
            }
        }
    }
    Ok(keep)
}
