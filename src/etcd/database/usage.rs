//! Works out what fills a database: its keys, bytes and history, by prefix and by Kubernetes resource. No value is kept.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::history::{Change, Current, History};
use super::{Database, Fault};

/// To limit memory, the keys of any further groups are counted together.
const MOST_GROUPS: usize = 100_000;
/// How many of the largest keys, and of the most often rewritten, are found.
const MOST_KEYS: usize = 10;
/// Where API servers keep their objects: Kubernetes's default, and OpenShift's two.
const KUBERNETES_ROOTS: [&[u8]; 3] = [b"/registry/", b"/kubernetes.io/", b"/openshift.io/"];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Amounts {
    pub keys: u64,
    /// The size of the records that hold the keys' present values.
    pub bytes: u64,
    /// The number of older values and deletions, which a compaction would discard.
    pub history_records: u64,
    pub history_bytes: u64,
}

/// Amounts by the name of a group.
#[derive(Debug, Default)]
pub struct Groups {
    named: BTreeMap<Vec<u8>, Amounts>,
    others: Amounts,
}

/// The keys that have the highest of some figure, the highest first.
#[derive(Debug, Default)]
pub struct TopKeys(pub Vec<(Vec<u8>, u64)>);

#[derive(Debug, Default)]
pub struct Usage {
    pub total: Amounts,
    pub by_prefix: Groups,
    pub by_resource: Groups,
    pub by_namespace: Groups,
    pub largest: TopKeys,
    /// Each key with the number of times that it has been written since it was created.
    pub most_rewritten: TopKeys,
}

impl Amounts {
    pub fn all_bytes(&self) -> u64 {
        self.bytes + self.history_bytes
    }

    fn add(&mut self, more: Self) {
        self.keys += more.keys;
        self.bytes += more.bytes;
        self.history_records += more.history_records;
        self.history_bytes += more.history_bytes;
    }
}

impl Groups {
    fn add(&mut self, name: &[u8], amounts: Amounts) {
        if let Some(group) = self.named.get_mut(name) {
            group.add(amounts);
        } else if self.named.len() < MOST_GROUPS {
            self.named.insert(name.to_vec(), amounts);
        } else {
            self.others.add(amounts);
        }
    }

    /// Returns the largest groups, the largest first, and the sum of all the others.
    pub fn largest(&self, most: usize) -> (Vec<(&[u8], Amounts)>, Amounts) {
        let mut groups: Vec<_> = self.named.iter().map(|(name, amounts)| (&name[..], *amounts)).collect();
        groups.sort_by_key(|(_, amounts)| Reverse(amounts.all_bytes()));
        let mut others = self.others;
        groups.drain(most.min(groups.len())..).for_each(|(_, amounts)| others.add(amounts));
        (groups, others)
    }
}

impl TopKeys {
    fn offer(&mut self, key: &[u8], figure: u64) {
        if self.0.get(MOST_KEYS - 1).is_some_and(|(_, lowest)| figure <= *lowest) {
            return;
        }
        match self.0.iter_mut().find(|(known, _)| known == key) {
            Some((_, highest)) => *highest = figure.max(*highest),
            None => self.0.push((key.to_vec(), figure)),
        }
        self.0.sort_by_key(|(_, figure)| Reverse(*figure));
        self.0.truncate(MOST_KEYS);
    }
}

impl Usage {
    /// Counts the keys that start with `prefix`. They are grouped by their next part after what they all have in common.
    pub fn of(database: &Database, prefix: &[u8]) -> Result<Self, Fault> {
        let is_chosen = |change: &Change| !change.key.is_empty() && change.key.starts_with(prefix);
        let mut common: Option<Vec<u8>> = None;
        for change in database.changes()? {
            let change = change?;
            if is_chosen(&change) {
                let common = common.get_or_insert_with(|| change.key.clone());
                common.truncate(common.iter().zip(&change.key).take_while(|(one, other)| one == other).count());
            }
        }
        let (current, shared) = (Current::of(database, i64::MAX)?, common.unwrap_or_default().len());
        let mut usage = Self::default();
        for (number, change) in database.changes()?.enumerate() {
            let change = change?;
            if is_chosen(&change) {
                usage.count(&change, current.contains(number), shared);
            }
        }
        Ok(usage)
    }

    fn count(&mut self, change: &Change, is_current: bool, shared: usize) {
        let (key, size) = (&change.key[..], (change.stored.key.len() + change.stored.value.len()) as u64);
        let amounts = if is_current {
            self.largest.offer(key, size);
            Amounts { keys: 1, bytes: size, ..Amounts::default() }
        } else {
            Amounts { history_records: 1, history_bytes: size, ..Amounts::default() }
        };
        if let Ok(writes @ 2..) = u64::try_from(change.version) {
            self.most_rewritten.offer(key, writes);
        }
        self.total.add(amounts);
        self.by_prefix.add(prefix_of(key, shared), amounts);
        if let Some((resource, namespace)) = kubernetes_place(key) {
            self.by_resource.add(resource, amounts);
            namespace.into_iter().for_each(|namespace| self.by_namespace.add(namespace, amounts));
        }
    }
}

/// Returns `key` up to its first slash after the `shared` bytes, or else up to its last slash. A slash at the start doesn't
/// end a prefix, unless it is the only one.
fn prefix_of(key: &[u8], shared: usize) -> &[u8] {
    let slashes = || key.iter().enumerate().filter(|(_, byte)| **byte == b'/').map(|(at, _)| at);
    let end = slashes().find(|at| *at >= shared.max(1)).or_else(|| slashes().next_back());
    &key[..end.map_or(0, |at| at + 1)]
}

/// Returns the resource of a Kubernetes object's key, and its namespace if it has one.
fn kubernetes_place(key: &[u8]) -> Option<(&[u8], Option<&[u8]>)> {
    let path = KUBERNETES_ROOTS.iter().find_map(|root| key.strip_prefix(*root))?;
    let parts: Vec<&[u8]> = path.split(|byte| *byte == b'/').collect();
    // A resource comes after its API group, whose name has a dot. Services are kept under two names.
    let has_two_parts = parts.len() > 2 && (parts[0].contains(&b'.') || parts[0] == b"services");
    let (resource, rest) = parts.split_at(if has_two_parts { 2 } else { 1 });
    let length = resource.iter().map(|part| part.len() + 1).sum::<usize>() - 1;
    Some((&path[..length], if rest.len() > 1 { rest.first().copied() } else { None }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_grouped_by_its_next_part_after_the_shared_one() {
        for (key, shared, prefix) in [
            ("/service/shop/leader", 0, "/service/"),
            ("/service/shop/leader", 9, "/service/shop/"),
            ("/service/shop/leader", 20, "/service/shop/"),
            ("/top", 1, "/"),
            ("bare", 0, ""),
        ] {
            assert_eq!(prefix_of(key.as_bytes(), shared), prefix.as_bytes(), "{key}");
        }
    }

    #[test]
    fn a_kubernetes_key_gives_its_resource_and_namespace() {
        for (key, resource, namespace) in [
            ("/registry/pods/shop/web-1", "pods", Some("shop")),
            ("/registry/minions/node-1", "minions", None),
            ("/registry/services/specs/shop/web", "services/specs", Some("shop")),
            ("/registry/cert-manager.io/issuers/shop/ca", "cert-manager.io/issuers", Some("shop")),
            ("/kubernetes.io/apiregistration.k8s.io/apiservices/v1.", "apiregistration.k8s.io/apiservices", None),
            ("/registry/", "", None),
        ] {
            assert_eq!(kubernetes_place(key.as_bytes()), Some((resource.as_bytes(), namespace.map(str::as_bytes))));
        }
        assert_eq!(kubernetes_place(b"compact_rev_key"), None);
    }
}
