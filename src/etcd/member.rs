//! What a member says about itself and the cluster.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Url, Version};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct MemberId(pub u64);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ClusterId(pub u64);

impl ClusterId {
    /// Of every etcd that was first started with no settings, and of the clusters that have grown from one.
    pub const OF_DEFAULTS: Self = Self(0xcdf8_1819_4e3a_8c32);
}

impl fmt::Display for MemberId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:x}", self.0)
    }
}

impl std::str::FromStr for MemberId {
    type Err = std::num::ParseIntError;

    fn from_str(hex: &str) -> Result<Self, Self::Err> {
        u64::from_str_radix(hex, 16).map(Self)
    }
}

impl std::str::FromStr for ClusterId {
    type Err = std::num::ParseIntError;

    fn from_str(hex: &str) -> Result<Self, Self::Err> {
        u64::from_str_radix(hex, 16).map(Self)
    }
}

impl fmt::Display for ClusterId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:x}", self.0)
    }
}

serialize_as_text!(MemberId);
deserialize_from_text!(MemberId);
serialize_as_text!(ClusterId);
deserialize_from_text!(ClusterId);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Member {
    pub id: MemberId,
    /// Empty until the member has started once.
    pub name: String,
    /// As stored: a newcomer must repeat them to the letter.
    pub peer_urls: Vec<String>,
    pub client_urls: Vec<String>,
    pub is_learner: bool,
}

impl Member {
    pub fn has_started(&self) -> bool {
        !self.name.is_empty()
    }

    /// Registered, but its join is unfinished.
    pub fn is_pending(&self) -> bool {
        self.is_learner || !self.has_started()
    }

    pub fn routable_peer_url(&self) -> Option<Url> {
        first_routable(&self.peer_urls)
    }

    pub fn routable_client_url(&self) -> Option<Url> {
        first_routable(&self.client_urls)
    }

    pub fn is_at(&self, peer_url: &Url) -> bool {
        self.peer_urls.iter().any(|stored| stored.parse().as_ref() == Ok(peer_url))
    }

    /// Whether both have the same ID and peer URLs. On localhost that shows little: every etcd with default settings has.
    pub fn has_identity_of(&self, other: &Self) -> bool {
        (self.id, &self.peer_urls) == (other.id, &other.peer_urls)
    }

    /// The same, at a URL that only one host can have.
    pub fn is_surely(&self, other: &Self) -> bool {
        self.routable_peer_url().is_some() && self.has_identity_of(other)
    }

    /// What sound members record alike. Until a member has published its client URLs, only some of them know its name.
    pub fn shared_part(&self) -> Self {
        Self { name: if self.client_urls.is_empty() { String::new() } else { self.name.clone() }, ..self.clone() }
    }

    pub fn label(&self) -> String {
        if self.has_started() { self.name.clone() } else { self.id.to_string() }
    }
}

fn first_routable(urls: &[String]) -> Option<Url> {
    urls.iter().filter_map(|url| url.parse::<Url>().ok()).find(|url| url.address.is_routable())
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Status {
    pub cluster: ClusterId,
    pub member: MemberId,
    pub version: Version,
    pub leader: Option<MemberId>,
    pub is_learner: bool,
    pub revision: i64,
    pub db_bytes: u64,
    /// From 3.4.
    pub db_used_bytes: Option<u64>,
    pub committed_index: u64,
    pub applied_index: u64,
    pub alarms: Vec<Alarm>,
    /// Whom a CORRUPT alarm names. Older versions often name nobody.
    #[serde(rename = "accused")]
    pub corrupt_alarm_members: Vec<MemberId>,
    /// From 3.6: the series whose layout its database has.
    pub storage_version: Option<Version>,
    /// From 3.6: the series that a downgrade is under way to.
    pub downgrade_target: Option<Version>,
}

impl Status {
    pub fn is_leader(&self) -> bool {
        self.leader == Some(self.member)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Alarm {
    NoSpace,
    Corrupt,
}

impl fmt::Display for Alarm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::NoSpace { "NOSPACE" } else { "CORRUPT" })
    }
}

/// Everything that one running etcd was asked.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Answer {
    pub status: Status,
    /// Its own view. Empty from a learner, which refuses the question.
    pub members: Vec<Member>,
    /// Why a read failed: a linearizable one on a voter, a local one on a learner.
    #[serde(rename = "ailment")]
    pub unhealthy_reason: Option<String>,
    /// etcd's own authentication is on, and turned away a read by the first certificate at hand.
    pub is_denied: bool,
}
