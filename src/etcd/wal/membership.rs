//! The member list as a log records it: a raft snapshot, and the changes since.

use std::collections::{BTreeMap, BTreeSet};

use prost::Message;
use serde::Deserialize;

use super::format;
use super::format::{Attributes, Entry, MembershipChange, V2Request, V3Request};
use crate::etcd::rpc::proto;
use crate::etcd::{Member, MemberId, Version};

/// Larger entries are skipped, which saves decoding users' values. A member's name and URLs take far less than this.
const LARGEST_EVENT_BYTES: usize = 16 << 10;

#[derive(Clone, Default)]
pub struct Membership {
    pub members: BTreeMap<MemberId, Member>,
    /// Members whose addition is in the log, but which etcd is assumed to have refused.
    pub turned_down: BTreeMap<MemberId, Member>,
    pub removed: BTreeSet<MemberId>,
    pub version: Option<Version>,
}

pub enum Event {
    Change(MembershipChange),
    Published(MemberId, Attributes),
    Version(Version),
    Corruption {
        member: MemberId,
        is_cleared: bool,
    },
    /// A change to users' v2 keys, or a `SYNC` request, which expires the keys that are due.
    V2(V2Request),
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Registration {
    id: Option<u64>,
    #[serde(rename = "peerURLs", deserialize_with = "format::go_list")]
    pub peer_urls: Vec<String>,
    name: String,
    is_learner: bool,
    is_promote: bool,
}

/// Parses a member as the database stores it. etcd takes the ID from the record's key only if the record has none.
pub fn member_from_json(key: MemberId, json: &[u8]) -> Option<Member> {
    let Registration { id, peer_urls, name, is_learner, .. } = serde_json::from_slice(json).ok()?;
    let Attributes { client_urls, .. } = serde_json::from_slice(json).ok()?;
    Some(Member { id: id.map_or(key, MemberId), name, peer_urls, client_urls, is_learner })
}

/// The v2 store, in which /0 holds the cluster's own records and users' keys are under /1.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Store {
    root: Root,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Root {
    children: OwnTree,
}

#[derive(Deserialize)]
struct OwnTree {
    #[serde(rename = "0")]
    cluster: Node,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Node {
    value: String,
    children: Option<BTreeMap<String, Node>>,
}

impl Node {
    fn child(&self, name: &str) -> Option<&Self> {
        self.children.as_ref()?.get(name)
    }

    fn by_id(&self, folder: &str) -> impl Iterator<Item = (MemberId, &Self)> {
        let entries = self.child(folder).into_iter().flat_map(|folder| folder.children.iter().flatten());
        entries.filter_map(|(id, node)| Some((id.parse().ok()?, node)))
    }

    fn json<'a, T: Deserialize<'a> + Default>(&'a self, name: &str) -> T {
        self.child(name).and_then(|node| serde_json::from_str(&node.value).ok()).unwrap_or_default()
    }
}

impl Event {
    pub fn of(entry: &Entry) -> Option<Self> {
        let data = Some(&entry.data[..]).filter(|data| data.len() <= LARGEST_EVENT_BYTES)?;
        if entry.kind == format::MEMBERSHIP_ENTRY {
            return MembershipChange::decode(data).ok().map(Self::Change);
        }
        let Some(put) = V2Request::decode(data).ok().filter(|request| request.method == "PUT") else {
            return Self::of_v3(V3Request::decode(data).ok()?);
        };
        if put.path == "/0/version" {
            return str::from_utf8(&put.value).ok()?.parse().ok().map(Self::Version);
        }
        let id = put.path.strip_prefix("/0/members/")?.strip_suffix("/attributes")?.parse().ok()?;
        Some(Self::Published(id, serde_json::from_slice(&put.value).ok()?))
    }

    pub fn of_v2_keys(entry: &Entry) -> Option<Self> {
        let request = V2Request::in_entry(entry)?;
        let changes_keys = ["PUT", "POST", "DELETE", "SYNC"].contains(&request.method.as_str());
        (changes_keys && !request.path.starts_with("/0/")).then_some(Self::V2(request))
    }

    fn of_v3(request: V3Request) -> Option<Self> {
        if let Some(alarm) =
            request.alarm.filter(|alarm| alarm.alarm == proto::CORRUPT_ALARM && alarm.action != proto::LIST_ALARMS)
        {
            return Some(Self::Corruption {
                member: MemberId(alarm.member),
                is_cleared: alarm.action == proto::CLEAR_ALARM,
            });
        }
        let published = request.publication.map(|one| Self::Published(MemberId(one.member), one.attributes));
        published.or_else(|| request.cluster_version?.version.parse().ok().map(Self::Version))
    }
}

impl Membership {
    pub fn from_v2_store(json: &[u8]) -> Option<Self> {
        let tree = serde_json::from_slice::<Store>(json).ok()?.root.children.cluster;
        let member = |(id, node): (MemberId, &Node)| {
            let (Registration { peer_urls, is_learner, .. }, Attributes { name, client_urls }) =
                (node.json("raftAttributes"), node.json("attributes"));
            (id, Member { id, name, peer_urls, client_urls, is_learner })
        };
        Some(Self {
            members: tree.by_id("members").map(member).collect(),
            removed: tree.by_id("removed_members").map(|(id, _)| id).collect(),
            version: tree.child("version").and_then(|node| node.value.parse().ok()),
            turned_down: BTreeMap::new(),
        })
    }

    /// Applies an event, and returns how many writes etcd makes to its v2 store for it. Those writes advance the index
    /// that users' v2 keys are given.
    pub fn apply(&mut self, event: &Event) -> u64 {
        match event {
            Event::Change(change) => self.change(change),
            Event::Published(id, attributes) => {
                // The member has started, so etcd did accept it. From 3.6 a setting can allow more than one learner.
                self.members.extend(self.turned_down.remove_entry(id));
                let Some(member) = self.members.get_mut(id) else { return 0 };
                (member.name, member.client_urls) = (attributes.name.clone(), attributes.client_urls.clone());
                1
            }
            Event::Version(version) => {
                self.version = Some(*version);
                1
            }
            Event::Corruption { .. } | Event::V2(_) => 0,
        }
    }

    /// Applies a membership change. The log also holds changes that etcd refused, so etcd's checks are repeated here.
    fn change(&mut self, change: &MembershipChange) -> u64 {
        let id = MemberId(change.member);
        let Registration { peer_urls, name, is_learner, is_promote, .. } =
            serde_json::from_slice(&change.member_json).unwrap_or_default();
        let mut others = self.members.values().filter(|other| other.id != id);
        let is_free = !others.any(|other| other.peer_urls.iter().any(|url| peer_urls.contains(url)));
        let has_room = change.kind != format::ADD_LEARNER || !self.members.values().any(|member| member.is_learner);
        match (change.kind, self.members.get_mut(&id)) {
            (format::REMOVE_MEMBER, member) => {
                // One write deletes the member, and another records that it was removed.
                let writes = if member.is_some() { 2 } else { 0 };
                self.removed.extend(self.members.remove(&id).or(self.turned_down.remove(&id)).map(|member| member.id));
                writes
            }
            (format::UPDATE_MEMBER, Some(member)) if is_free => {
                member.peer_urls = peer_urls;
                1
            }
            (format::UPDATE_MEMBER, _) => 0,
            (_, Some(member)) if is_promote && member.is_learner => {
                member.is_learner = false;
                1
            }
            (_, Some(_)) => 0,
            (_, None) if is_promote || self.removed.contains(&id) => 0,
            (_, None) => {
                let list = if is_free && has_room { &mut self.members } else { &mut self.turned_down };
                list.insert(id, Member { id, name, peer_urls, client_urls: Vec::new(), is_learner });
                u64::from(is_free && has_room)
            }
        }
    }
}
