//! Markers: the files in which scaleup records on a host what can't be observed there.

pub mod holds;
pub mod lock_holder;
pub mod rolling;
pub mod tries;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::address::Address;
use crate::etcd::{ClusterId, Member};
use crate::problem::{Problem, Result};

pub const ONLY_A_VERSION: &str = r#"{"version":1}"#;

/// Names an etcd process that started before its trusted CAs were changed. etcd reads those only as it starts.
///
/// This mark is only read: an interrupted `--new-ca` of the first release may have left it on a host.
#[derive(Deserialize)]
pub struct StaleTrust {
    pid: u32,
}

impl StaleTrust {
    /// The file is under /run, so a reboot removes it along with the process.
    pub const PATH: &str = "/run/scaleup/stale-trust.json";

    pub fn names(content: &[u8], pid: u32) -> bool {
        serde_json::from_slice::<Self>(content).is_ok_and(|mark| mark.pid == pid)
    }
}

/// What a rerun of the same command needs to finish a rebuild, a move, a recovery or a restore. A run that succeeds
/// removes it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unfinished {
    version: FirstVersion,
    pub is_recovering: bool,
    pub restored: Option<Restored>,
    /// The hosts that `--replace` named, each with the member ID that it had then.
    pub given_up: BTreeMap<String, Option<String>>,
    /// The name and URLs that each host's member keeps when it joins again.
    pub members: BTreeMap<String, FormerMember>,
    /// The addresses that each host has moved from. Clients may still list them.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub old_addresses: BTreeMap<String, BTreeSet<Address>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub renumbered: Option<Renumbered>,
}

/// The cluster's ID before and after a recovery at new addresses.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Renumbered {
    pub old_cluster_id: ClusterId,
    pub new_cluster_id: ClusterId,
    /// The hosts that the recovery has stopped, and whose data with the old ID is to be given up.
    pub former_peers: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FirstVersion(u32);

impl Default for FirstVersion {
    fn default() -> Self {
        Self(1)
    }
}

/// Fails if a later release wrote the marker. It may mean something else, so it can be neither acted on nor ignored.
pub fn require_known_version(path: &str, content: &[u8]) -> Result<()> {
    let mark: serde_json::Value = serde_json::from_slice(content).unwrap_or_default();
    if mark.get("version").and_then(serde_json::Value::as_u64) > Some(FirstVersion::default().0.into()) {
        return Err(
            Problem::new(format!("{path} was written by a later release of scaleup")).remedy("Use that release.")
        );
    }
    Ok(())
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Restored {
    pub snapshot_sha256: String,
    pub cluster_id: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FormerMember {
    name: String,
    peer_urls: Vec<String>,
    client_urls: Vec<String>,
}

impl Unfinished {
    pub const PATH: &str = "/var/lib/scaleup/unfinished.json";

    pub fn parse(content: &[u8]) -> Option<Self> {
        serde_json::from_slice(content).ok()
    }

    pub fn remember(&mut self, host: &str, member: &Member) {
        let Member { name, peer_urls, client_urls, .. } = member.clone();
        self.members.insert(host.to_owned(), FormerMember { name, peer_urls, client_urls });
    }

    pub fn former_members(&self) -> impl Iterator<Item = (String, Member)> {
        self.members.clone().into_iter().map(|(host, FormerMember { name, peer_urls, client_urls })| {
            (host, Member { name, peer_urls, client_urls, ..Member::default() })
        })
    }

    /// Combines two hosts' markers, since a run may have been killed before it had written the same one everywhere.
    /// `restored` and `renumbered` are not merged, because the hosts may record different attempts.
    pub fn merged(mut self, other: &Self) -> Self {
        self.is_recovering |= other.is_recovering;
        for (host, addresses) in &other.old_addresses {
            self.old_addresses.entry(host.clone()).or_default().extend(addresses.clone());
        }
        self.given_up.extend(other.given_up.clone());
        self.members.extend(other.members.clone());
        self
    }
}

/// A marker in the data folder of each host of a new cluster, until the cluster is healthy. Only its presence counts.
pub struct Creating;

impl Creating {
    pub fn path(data_dir: &str) -> String {
        format!("{data_dir}/scaleup-creating.json")
    }
}

/// A marker on a host whose member is about to join or start. It stays until the member's data has been seen to match
/// the other members'. Only its presence counts.
pub struct OwedComparison;

impl OwedComparison {
    pub const PATH: &str = "/var/lib/scaleup/owed-comparison.json";
}

/// The v2 keys that an unfinished restore is to keep, in the format of the file beside a snapshot.
pub struct KeptV2Keys;

impl KeptV2Keys {
    pub const PATH: &str = "/var/lib/scaleup/v2-keys.json";
}

/// The files to remove from a bootstrap host when it leaves.
#[derive(Serialize, Deserialize)]
pub struct BootstrapFiles {
    version: FirstVersion,
    files: Vec<String>,
}

impl BootstrapFiles {
    pub const PATH: &str = "/var/lib/scaleup/bootstrap.json";

    pub fn text(files: &[String]) -> String {
        serde_json::to_string(&Self { version: FirstVersion::default(), files: files.to_vec() }).unwrap_or_default()
    }

    pub fn parse(content: &[u8]) -> Option<Vec<String>> {
        let files = serde_json::from_slice::<Self>(content).ok()?.files;
        Some(files.into_iter().filter(|path| path.starts_with('/')).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_of_unfinished_work_is_written_and_read() {
        let stored = concat!(
            r#"{"version":1,"is_recovering":true,"restored":{"snapshot_sha256":"ab","cluster_id":"c"},"#,
            r#""given_up":{"a":"1f"},"members":{"a":{"name":"n","peer_urls":["p"],"client_urls":["c"]}}}"#
        );
        let mut mark = Unfinished {
            is_recovering: true,
            restored: Some(Restored { snapshot_sha256: "ab".into(), cluster_id: "c".into() }),
            given_up: [("a".to_owned(), Some("1f".to_owned()))].into(),
            ..Unfinished::default()
        };
        let [peer_urls, client_urls] = ["p", "c"].map(|url| vec![url.to_owned()]);
        mark.remember("a", &Member { name: "n".into(), peer_urls, client_urls, ..Member::default() });
        assert_eq!(serde_json::to_string(&mark).unwrap(), stored);
        assert_eq!(Unfinished::parse(stored.as_bytes()), Some(mark));
    }

    #[test]
    fn version_1_of_an_unfinished_move_is_written_and_read() {
        let stored = concat!(
            r#"{"version":1,"is_recovering":true,"restored":null,"given_up":{},"members":{},"#,
            r#""old_addresses":{"a":["192.0.2.1"]},"#,
            r#""renumbered":{"old_cluster_id":"1f","new_cluster_id":"2f","former_peers":["b"]}}"#
        );
        assert_eq!(serde_json::to_string(&Unfinished::parse(stored.as_bytes()).unwrap()).unwrap(), stored);
    }

    #[test]
    fn version_1_of_bootstrap_files_is_written_and_read() {
        let (stored, files) = (r#"{"version":1,"files":["/a/b.yaml"]}"#, vec!["/a/b.yaml".to_owned()]);
        assert_eq!(BootstrapFiles::text(&files), stored);
        assert_eq!(BootstrapFiles::parse(stored.as_bytes()), Some(files));
    }

    #[test]
    fn a_stale_trust_mark_of_version_1_is_read() {
        let stored = br#"{"version":1,"pid":7}"#;
        assert!(StaleTrust::names(stored, 7) && !StaleTrust::names(stored, 8));
    }
}
