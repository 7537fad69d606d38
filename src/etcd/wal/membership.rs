//! The member list as a log records it: a raft snapshot, and the changes since.

use std::collections::{BTreeMap, BTreeSet};

use prost::Message;
use serde::Deserialize;

use super::format::{self, Attributes, Entry, MembershipChange, V2Request, V3Request};
use crate::etcd::{Member, MemberId, Version};

/// Far more than a member's name and URLs take, and it spares decoding the users' values.
const LARGEST_EVENT_BYTES: usize = 16 << 10;

#[derive(Clone, Default)]
pub struct Membership {
    pub members: BTreeMap<MemberId, Member>,
    removed: BTreeSet<MemberId>,
    pub version: Option<Version>,
}

pub enum Event {
    Change(MembershipChange),
    Published(MemberId, Attributes),
    Version(Version),
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Registration {
    #[serde(rename = "peerURLs")]
    pub peer_urls: Vec<String>,
    name: String,
    is_learner: bool,
    is_promote: bool,
}

/// In the v2 store, /0 is the cluster's own and users' keys are under /1.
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
            let publication = V3Request::decode(data).ok()?.publication?;
            return Some(Self::Published(MemberId(publication.member), publication.attributes));
        };
        if put.path == "/0/version" {
            return str::from_utf8(&put.value).ok()?.parse().ok().map(Self::Version);
        }
        let id = put.path.strip_prefix("/0/members/")?.strip_suffix("/attributes")?.parse().ok()?;
        Some(Self::Published(id, serde_json::from_slice(&put.value).ok()?))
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
        })
    }

    pub fn apply(&mut self, event: &Event) {
        match event {
            Event::Change(change) => self.change(change),
            Event::Published(id, attributes) => {
                if let Some(member) = self.members.get_mut(id) {
                    (member.name, member.client_urls) = (attributes.name.clone(), attributes.client_urls.clone());
                }
            }
            Event::Version(version) => self.version = Some(*version),
        }
    }

    /// A change that etcd turned down is in the log too, so its checks are made again here.
    fn change(&mut self, change: &MembershipChange) {
        let id = MemberId(change.member);
        let Registration { peer_urls, name, is_learner, is_promote } =
            serde_json::from_slice(&change.member_json).unwrap_or_default();
        let mut others = self.members.values().filter(|other| other.id != id);
        let is_free = !others.any(|other| other.peer_urls.iter().any(|url| peer_urls.contains(url)));
        match (change.kind, self.members.get_mut(&id)) {
            (format::REMOVE_MEMBER, _) => self.removed.extend(self.members.remove(&id).map(|member| member.id)),
            (format::UPDATE_MEMBER, Some(member)) if is_free => member.peer_urls = peer_urls,
            (format::UPDATE_MEMBER, _) => {}
            (_, Some(member)) => member.is_learner &= !is_promote,
            (_, None) if is_free && !is_promote && !self.removed.contains(&id) => {
                self.members.insert(id, Member { id, name, peer_urls, client_urls: Vec::new(), is_learner });
            }
            (_, None) => {}
        }
    }
}
