//! The keys of etcd's v2 API. They are not in the database, so `etcdctl snapshot save` misses them. They are in the
//! newest `.snap` file, and in the log entries since.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;

use super::format::{RaftSnapshot, V2Request};
use crate::etcd::{Feature, Version};

/// Holds etcd's own records, such as its members. Users' keys are under /1, and the v2 API's users under /2.
const OWN_FOLDER: &str = "/0";
const KEYS_FOLDER: &str = "/1";
/// How Go writes a time that was never set.
const NEVER: &str = "0001-01-01T00:00:00Z";
/// A JSON parser accepts only so many levels of nesting, and each folder takes two.
const DEEPEST_PATH: usize = 55;

/// This is stored beside a snapshot, so its fields are a format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct V2Keys {
    /// The store's count of writes. Clients use it for compare-and-swap, and in-order keys are named after it.
    index: u64,
    /// The keys and folders, by path.
    nodes: BTreeMap<String, Node>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Node {
    /// `None` for a folder.
    value: Option<String>,
    created_index: u64,
    modified_index: u64,
    /// The expiry time, in Unix nanoseconds.
    expires: Option<i64>,
}

/// A node as a `.snap` file has it.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct StoredNode {
    path: String,
    created_index: u64,
    modified_index: u64,
    expire_time: String,
    value: String,
    children: Option<BTreeMap<String, StoredNode>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Store {
    root: StoredNode,
    current_index: u64,
}

fn parent_of(path: &str) -> Option<&str> {
    path.rsplit_once('/').map(|(parent, _)| parent).filter(|parent| !parent.is_empty())
}

impl Default for V2Keys {
    /// Returns the empty store of a new cluster.
    fn default() -> Self {
        let folder = Node { value: None, created_index: 0, modified_index: 0, expires: None };
        Self { index: 0, nodes: [(KEYS_FOLDER.to_owned(), folder)].into() }
    }
}

impl V2Keys {
    pub(super) fn from_store(json: &[u8]) -> Option<Self> {
        let Store { root, current_index } = serde_json::from_slice(json).ok()?;
        let mut unread: Vec<StoredNode> = root.children?.into_values().filter(|one| one.path != OWN_FOLDER).collect();
        let mut nodes = BTreeMap::new();
        while let Some(StoredNode { path, created_index, modified_index, expire_time, value, children }) = unread.pop()
        {
            let expires = OffsetDateTime::parse(&expire_time, &Rfc3339).ok()?.unix_timestamp_nanos().try_into().ok();
            nodes.insert(
                path,
                Node { value: children.is_none().then_some(value), created_index, modified_index, expires },
            );
            unread.extend(children.into_iter().flat_map(BTreeMap::into_values));
        }
        Some(Self { index: current_index, nodes })
    }

    /// Counts the keys and folders, except for the root folder that every cluster has.
    pub fn count(&self) -> usize {
        self.nodes.keys().filter(|path| *path != KEYS_FOLDER).count()
    }

    pub fn index(&self) -> u64 {
        self.index
    }

    /// Whether further writes could have made these keys out of the `earlier` ones.
    pub fn may_follow(&self, earlier: &Self) -> bool {
        let is_explained = |(path, node): (&String, &Node)| {
            node.modified_index > earlier.index
                || earlier
                    .nodes
                    .get(path)
                    .is_some_and(|old| (&old.value, old.modified_index) == (&node.value, node.modified_index))
        };
        self.index >= earlier.index && self.nodes.iter().all(is_explained)
    }

    /// Whether some key or folder of the `earlier` ones is still there.
    pub fn shares_a_node(&self, earlier: &Self) -> bool {
        let is_shared = |(path, node): (&String, &Node)| {
            path != KEYS_FOLDER && earlier.nodes.get(path).is_some_and(|old| old.created_index == node.created_index)
        };
        self.nodes.iter().any(is_shared)
    }

    pub(super) fn count_other_writes(&mut self, writes: u64) {
        self.index = self.index.saturating_add(writes);
    }

    /// Applies a request as etcd did at that cluster version. The log also holds requests that etcd refused.
    pub(super) fn apply(&mut self, request: &V2Request, version: Option<Version>) {
        let (path, next) = (request.path.trim_end_matches('/'), self.index.saturating_add(1));
        let has_condition = request.previous_index > 0 || !request.previous_value.is_empty();
        let is_written = match (request.method.as_str(), request.must_exist) {
            ("SYNC", _) => return self.expire(request.now),
            ("POST", _) => self.create(&format!("{path}/{next:020}"), request, false),
            _ if path == KEYS_FOLDER => false,
            ("DELETE", _) => self.delete(path, request, has_condition),
            (_, Some(false)) => self.create(path, request, false),
            (_, None) if !has_condition => self.create(path, request, true),
            _ => {
                self.update(path, request, version.is_some_and(|version| version.has(Feature::RefusesV2FolderUpdates)))
            }
        };
        if is_written {
            self.index = next;
        }
    }

    fn create(&mut self, path: &str, request: &V2Request, may_replace: bool) -> bool {
        let folders: Vec<&str> = std::iter::successors(parent_of(path), |folder| parent_of(folder)).collect();
        let old_value = self.nodes.get(path).map(|old| old.value.clone());
        let keeps_value = may_replace && request.is_refresh;
        let is_allowed = match &old_value {
            Some(value) => may_replace && value.is_some(),
            None => !keeps_value,
        };
        if !is_allowed || folders.iter().any(|folder| self.nodes.get(*folder).is_some_and(|one| one.value.is_some())) {
            return false;
        }
        let index = self.index.saturating_add(1);
        let node = |value, expires| Node { value, created_index: index, modified_index: index, expires };
        for folder in folders {
            self.nodes.entry(folder.to_owned()).or_insert_with(|| node(None, None));
        }
        let value = old_value.flatten().filter(|_| keeps_value).unwrap_or_else(|| text(&request.value));
        self.nodes.insert(path.to_owned(), node((!request.is_folder).then_some(value), expiry(request)));
        true
    }

    fn update(&mut self, path: &str, request: &V2Request, refuses_folder_updates: bool) -> bool {
        let index = self.index.saturating_add(1);
        let Some(node) = self.nodes.get_mut(path) else { return false };
        let has_condition = request.previous_index > 0 || !request.previous_value.is_empty();
        match &node.value {
            // A folder can only be given another TTL, and from etcd 3.5 not even that.
            None if refuses_folder_updates || has_condition || !request.value.is_empty() => return false,
            None => {}
            Some(_) if !node.meets(request) => return false,
            Some(_) if request.is_refresh => node.modified_index = index,
            Some(_) => (node.value, node.modified_index) = (Some(text(&request.value)), index),
        }
        node.expires = expiry(request);
        true
    }

    fn delete(&mut self, path: &str, request: &V2Request, has_condition: bool) -> bool {
        let is_allowed = self.nodes.get(path).is_some_and(|node| match node.value {
            Some(_) => node.meets(request),
            None => {
                !has_condition && (request.is_recursive || request.is_folder && self.beneath(path).next().is_none())
            }
        });
        if is_allowed {
            self.remove(path);
        }
        is_allowed
    }

    fn expire(&mut self, now: i64) {
        let due =
            self.nodes.iter().filter_map(|(path, node)| Some((node.expires.filter(|at| *at <= now)?, path.clone())));
        let mut due: Vec<(i64, String)> = due.collect();
        due.sort();
        for (_, path) in due {
            // The key may already have expired with its folder, which counts as one write in all.
            self.index = self.index.saturating_add(self.nodes.contains_key(&path).into());
            self.remove(&path);
        }
    }

    fn beneath(&self, folder: &str) -> impl Iterator<Item = &String> {
        // `0` is the character after `/`.
        self.nodes.range(format!("{folder}/")..format!("{folder}0")).map(|(path, _)| path)
    }

    fn remove(&mut self, path: &str) {
        for gone in self.beneath(path).cloned().chain([path.to_owned()]).collect::<Vec<_>>() {
            self.nodes.remove(&gone);
        }
    }

    /// Adds the keys to the `.snap` file that a restore has just made, and returns the new content. Returns `None` if
    /// the file can't be parsed, or a key can't be put into it.
    pub fn added_to(&self, snap_file: &[u8]) -> Option<Vec<u8>> {
        let (mut snapshot, _) = RaftSnapshot::from_file(snap_file)?;
        let mut store: Value = serde_json::from_slice(&snapshot.v2_store_json).ok()?;
        // A folder sorts before all that is in it.
        for (path, node) in &self.nodes {
            let names: Vec<&str> = path.strip_prefix('/')?.split('/').collect();
            let (name, folders) = names.split_last().filter(|_| names.len() <= DEEPEST_PATH)?;
            let mut children = store.pointer_mut("/Root/Children")?;
            for folder in folders {
                children = children.get_mut(folder)?.get_mut("Children")?;
            }
            children.as_object_mut()?.insert((*name).to_owned(), json!(node.stored(path)?));
        }
        let index = store.get("CurrentIndex")?.as_u64()?.max(self.index);
        // With no history left, a watcher that asks for an earlier index is told to read the keys again.
        let (history, queue) = ("/WatcherHub/EventHistory", "/WatcherHub/EventHistory/Queue");
        *store.pointer_mut("/CurrentIndex")? = index.into();
        *store.pointer_mut(&format!("{history}/StartIndex"))? = index.saturating_add(1).into();
        *store.pointer_mut(&format!("{history}/LastIndex"))? = index.into();
        for field in ["Size", "Front", "Back"] {
            *store.pointer_mut(&format!("{queue}/{field}"))? = 0.into();
        }
        snapshot.v2_store_json = serde_json::to_vec(&store).ok()?;
        Some(snapshot.to_file())
    }
}

impl Node {
    fn meets(&self, request: &V2Request) -> bool {
        [0, self.modified_index].contains(&request.previous_index)
            && (request.previous_value.is_empty() || self.value == Some(text(&request.previous_value)))
    }

    fn stored(&self, path: &str) -> Option<StoredNode> {
        let expire_time = match self.expires {
            Some(at) => OffsetDateTime::from_unix_timestamp_nanos(at.into()).ok()?.format(&Rfc3339).ok()?,
            None => NEVER.to_owned(),
        };
        Some(StoredNode {
            path: path.to_owned(),
            created_index: self.created_index,
            modified_index: self.modified_index,
            expire_time,
            value: self.value.clone().unwrap_or_default(),
            children: self.value.is_none().then(BTreeMap::new),
        })
    }
}

/// Replaces bytes that are not UTF-8, as the v2 API also does whenever it returns a value.
fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

fn expiry(request: &V2Request) -> Option<i64> {
    Some(request.expires).filter(|at| *at != 0)
}
