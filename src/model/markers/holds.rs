//! The holds that `guard` takes. Every host keeps a copy of each hold.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::etcd::Member;
use crate::model::Holder;
use crate::pki;
use crate::problem::Result;

pub const HOLDS_FOLDER: &str = "/var/lib/scaleup/holds";
const VERSION: u32 = 1;

/// A hold's ID. It has only hex digits, since it names files on the hosts and on this machine.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct HoldId(pub String);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HoldRecord {
    version: u32,
    /// The host's name in the holder's inventory. Other runs identify the host by its member.
    pub host: String,
    pub member_id: Option<String>,
    pub peer_urls: Vec<String>,
    /// The host's `System::boot` when the hold was taken, or `None` if the host could not be read.
    pub boot: Option<String>,
    pub awaits_reboot: bool,
    pub holder: Holder,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum HoldStage {
    /// The guarded command may be running.
    Taken,
    /// The command has ended, and the guard is waiting for the member.
    Ended,
    /// The member has been awaited for longer than the guard's timeout.
    Overdue,
    Released,
}

/// One host's copies of the holds.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct HoldCopies {
    /// The record of each hold, or `None` for a record that can't be read.
    pub records: BTreeMap<HoldId, Option<HoldRecord>>,
    pub stages: Vec<(HoldId, HoldStage)>,
    /// True if the host is shutting down. This is checked only if the host has a record.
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
    pub fn new(host: &str, member: Option<&Member>, boot: Option<String>, awaits_reboot: bool, holder: Holder) -> Self {
        Self {
            version: VERSION,
            host: host.to_owned(),
            member_id: member.map(|member| member.id.to_string()),
            peer_urls: member.map(|member| member.peer_urls.clone()).unwrap_or_default(),
            boot,
            awaits_reboot,
            holder,
        }
    }

    pub fn parse(stored: &str) -> Option<Self> {
        serde_json::from_str(stored).ok().filter(|record: &Self| record.version == VERSION)
    }

    /// Whether the hold is on this member. A member that is rebuilt under the hold has a new ID but the same peer URLs.
    pub fn is_of(&self, member: &Member) -> bool {
        self.member_id == Some(member.id.to_string()) || self.peer_urls.iter().any(|url| member.peer_urls.contains(url))
    }
}
