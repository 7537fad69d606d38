//! What a member says about itself and the cluster.

use std::fmt;

use super::{Url, Version};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct MemberId(pub u64);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ClusterId(pub u64);

impl ClusterId {
    /// The ID of every etcd that was first started with default settings, and of the clusters that have grown from one.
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

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Member {
    pub id: MemberId,
    /// Empty until the member has started once.
    pub name: String,
    /// The URLs exactly as etcd stores them, since a joining member must repeat them to the letter.
    pub peer_urls: Vec<String>,
    pub client_urls: Vec<String>,
    pub is_learner: bool,
}

impl Member {
    pub fn has_started(&self) -> bool {
        !self.name.is_empty()
    }

    /// Whether the member is registered, but has not finished joining.
    pub fn is_pending(&self) -> bool {
        self.is_learner || !self.has_started()
    }

    pub fn routable_peer_url(&self) -> Option<Url> {
        first_routable(&self.peer_urls)
    }

    pub fn routable_client_url(&self) -> Option<Url> {
        first_routable(&self.client_urls)
    }

    /// Returns the routable peer URL, or if there is none, the first.
    pub fn peer_url(&self) -> Option<Url> {
        self.routable_peer_url().or_else(|| self.peer_urls.first()?.parse().ok())
    }

    pub fn is_at(&self, peer_url: &Url) -> bool {
        self.peer_urls.iter().any(|stored| stored.parse().as_ref() == Ok(peer_url))
    }

    /// Whether both have the same ID and peer URLs. On localhost that proves little, since every etcd with default
    /// settings has the same ones.
    pub fn has_identity_of(&self, other: &Self) -> bool {
        (self.id, &self.peer_urls) == (other.id, &other.peer_urls)
    }

    /// Whether both have the same ID and peer URLs, and one of those URLs is routable, so only one host can have it.
    pub fn is_surely(&self, other: &Self) -> bool {
        self.routable_peer_url().is_some() && self.has_identity_of(other)
    }

    /// Returns the part of the record that all healthy members agree on. Until a member has published its client URLs,
    /// only some members know its name.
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

#[derive(Clone, Debug, Default)]
pub struct Status {
    pub cluster: ClusterId,
    pub member: MemberId,
    pub version: Version,
    pub leader: Option<MemberId>,
    pub is_learner: bool,
    pub revision: i64,
    pub db_bytes: u64,
    /// etcd reports this from 3.4.
    pub db_used_bytes: Option<u64>,
    pub committed_index: u64,
    pub applied_index: u64,
    pub alarms: Vec<Alarm>,
    /// The members that a CORRUPT alarm names. Older versions often name none.
    pub corrupt_alarm_members: Vec<MemberId>,
    /// The minor version whose storage layout the database has. etcd reports this from 3.6.
    pub storage_version: Option<Version>,
    /// The minor version that a downgrade in progress is going to. etcd reports this from 3.6.
    pub downgrade_target: Option<Version>,
}

impl Status {
    pub fn is_leader(&self) -> bool {
        self.leader == Some(self.member)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Alarm {
    NoSpace,
    Corrupt,
}

impl fmt::Display for Alarm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::NoSpace { "NOSPACE" } else { "CORRUPT" })
    }
}

/// One running etcd's answers: its status, its member list and its health.
#[derive(Clone, Debug)]
pub struct Answer {
    pub status: Status,
    /// The member list as this member sees it. It is empty for a learner, which refuses the call.
    pub members: Vec<Member>,
    /// Why the member is unhealthy: it has no leader, or a read failed. The read is linearizable on a
    /// voter, and local on a learner.
    pub unhealthy_reason: Option<String>,
    /// Whether etcd's own authentication denied the read, which was made with the route's own certificate.
    pub is_denied: bool,
}
