//! A guard's hold, as every host keeps a copy of it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::etcd::Member;
use crate::model::Holder;
use crate::pki;
use crate::problem::Result;

pub const HOLDS_FOLDER: &str = "/var/lib/scaleup/holds";
const VERSION: u32 = 1;

/// Hex digits alone, since it names files on the hosts and on this machine.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct HoldId(pub String);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HoldRecord {
    version: u32,
    /// As the holder's inventory calls it. Others know it by its member.
    pub host: String,
    pub member_id: Option<String>,
    pub peer_urls: Vec<String>,
    /// The host's, when the hold was taken. Nothing if it could not be seen.
    pub boot: Option<String>,
    pub awaits_reboot: bool,
    pub holder: Holder,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum HoldStage {
    /// Its command may be running.
    Taken,
    /// The member is awaited.
    Ended,
    /// For longer than its guard was to wait.
    Overdue,
    Released,
}

/// What one host has.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct HoldCopies {
    /// Nothing for one that can't be read.
    pub records: BTreeMap<HoldId, Option<HoldRecord>>,
    pub stages: Vec<(HoldId, HoldStage)>,
    /// It is shutting down. Asked only where there is a record.
    pub is_stopping: bool,
}

impl HoldId {
    pub fn random() -> Result<Self> {
        pki::random_hex(16).map(Self)
    }

    pub fn parse(text: &str) -> Option<Self> {
        ((1..=64).contains(&text.len()) && text.chars().all(|c| c.is_ascii_hexdigit())).then(|| Self(text.to_owned()))
    }
}

impl std::fmt::Display for HoldId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl HoldRecord {
    pub fn new(host: &str, member: Option<&Member>, boot: Option<String>, awaits_reboot: bool) -> Self {
        Self {
            version: VERSION,
            host: host.to_owned(),
            member_id: member.map(|member| member.id.to_string()),
            peer_urls: member.map(|member| member.peer_urls.clone()).unwrap_or_default(),
            boot,
            awaits_reboot,
            holder: Holder::this_run(),
        }
    }

    pub fn parse(stored: &str) -> Option<Self> {
        serde_json::from_str(stored).ok().filter(|record: &Self| record.version == VERSION)
    }

    /// A member that is rebuilt under the hold has a new ID, and the same URLs.
    pub fn is_of(&self, member: &Member) -> bool {
        self.member_id == Some(member.id.to_string()) || self.peer_urls.iter().any(|url| member.peer_urls.contains(url))
    }
}
