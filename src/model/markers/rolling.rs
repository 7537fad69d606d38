//! The markers of an unfinished roll on a host, and of an unfinished CA rotation in the cluster.

use serde::{Deserialize, Serialize};

use crate::etcd::{MemberId, Version};
use crate::model::path::beneath;
use crate::model::{BACKUP_ROOT, BasicFacts, FirstVersion, Runtime};
use crate::pki::Certificate;

/// The marker of a roll in progress. It is written before the roll's first change on the host, and removed once the
/// member is healthy with the change or has been rolled back.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rolling {
    pub version: FirstVersion,
    pub member_id: MemberId,
    /// The folder that holds the files from before the roll.
    pub backups: String,
    /// Identifies the etcd process that ran when the roll began. As long as it still runs, only files have changed.
    pub process: Option<String>,
    pub before: Setup,
    pub after: Setup,
    /// The paths that must belong to the user that runs etcd.
    pub owned: Vec<String>,
    /// True if the roll can't be undone: the cluster's version has risen, so the old program would not start.
    pub is_forward_only: bool,
    /// The image that ran before. The command that undoes an upgrade may have to name it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image_before: Option<String>,
    /// The first snapshot that the run took, as `HOST:PATH`. Undoing an upgrade may have to restore it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub snapshot: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Setup {
    pub unit: String,
    pub runtime: Runtime,
    pub etcd_version: Version,
    pub user: Option<String>,
}

/// The marker of a CA rotation in progress. It is written on each member before that trusts the new CA, and removed
/// once the old CAs have been dropped.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CaRotation {
    pub version: FirstVersion,
    pub new: Certificate,
    pub old: Vec<Certificate>,
    /// Set if peers have a CA of their own. One new CA for all would let any client pass for a peer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub peers: Option<PeerCaRotation>,
    /// True if another etcd shares the members' files and keeps trusting the old CA. Cross-signing by the old CA is
    /// then permanent.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_old_shared: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PeerCaRotation {
    pub new: Certificate,
    /// The old CAs that the new peer CA replaces.
    pub old: Vec<Certificate>,
}

impl Rolling {
    pub const PATH: &str = "/var/lib/scaleup/rolling.json";

    pub fn parse(content: &[u8]) -> Option<Self> {
        serde_json::from_slice::<Self>(content).ok().filter(|mark| beneath(&mark.backups, BACKUP_ROOT).is_some())
    }

    pub fn process_in(basic_facts: &BasicFacts) -> Option<String> {
        Some(format!("{} {}", basic_facts.system.boot, basic_facts.instance.as_ref()?.process.as_ref()?.pid))
    }

    pub fn is_to_next_series(&self) -> bool {
        self.after.etcd_version.without_patch() > self.before.etcd_version
    }

    pub fn has_same_process(&self, basic_facts: &BasicFacts) -> bool {
        self.process.is_some() && self.process == Self::process_in(basic_facts)
    }
}

impl CaRotation {
    pub const PATH: &str = "/var/lib/scaleup/ca-rotation.json";

    pub fn parse(content: &[u8]) -> Option<Self> {
        serde_json::from_slice(content).ok()
    }

    pub fn new_authorities(&self) -> impl Iterator<Item = &Certificate> {
        [&self.new].into_iter().chain(self.peers.iter().map(|peers| &peers.new))
    }

    pub fn successor_of(&self, old: &Certificate) -> &Certificate {
        self.peers.as_ref().filter(|peers| peers.old.contains(old)).map_or(&self.new, |peers| &peers.new)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_of_a_roll_is_written_and_read() {
        let stored = concat!(
            r#"{"version":1,"member_id":"1f","backups":"/var/backups/scaleup/a","process":"boot 7","#,
            r#""before":{"unit":"etcd.service","runtime":"package","etcd_version":"3.4.23","user":"etcd"},"#,
            r#""after":{"unit":"/pods/etcd.yaml","runtime":"static_pod","etcd_version":"3.5.16","user":null},"#,
            r#""owned":["/data"],"is_forward_only":false}"#
        );
        assert_eq!(serde_json::to_string(&Rolling::parse(stored.as_bytes()).unwrap()).unwrap(), stored);
        assert_eq!(Rolling::parse(stored.replace("/var/backups", "/home").as_bytes()), None);
    }

    #[test]
    fn version_1_of_a_rotation_is_written_and_read() {
        let [new, old] = [1, 0].map(|time| crate::pki::Authority::generate(time).unwrap().certificate.to_string());
        let stored = serde_json::json!({ "version": 1, "new": new, "old": [old] });
        assert_eq!(serde_json::json!(CaRotation::parse(stored.to_string().as_bytes()).unwrap()), stored);
    }
}
