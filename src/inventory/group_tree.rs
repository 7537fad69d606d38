//! Works out each host's groups, once every file has been read.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::model::{ALL, Inventory, size_of};
use crate::problem::{Problem, Result};

const MAX_GROUP_DEPTH: usize = 64;
/// The most links from a group to a parent that are followed in all. Hosts in the same groups share one walk.
const MAX_LINKS: usize = 2_000_000;
/// Limits the size of what `--list` would print, where a group's variables count once for each of its hosts.
const MAX_INHERITED_SIZE: usize = 10_000_000;

/// The length of the longest chain of parents above each group. It is `None` while the group's parents
/// are being visited.
type Depths<'a> = BTreeMap<&'a str, Option<usize>>;

impl Inventory {
    /// Gives each host its groups, lowest precedence first: parents before children, then by priority, then by name.
    pub(super) fn trace_ancestry(&mut self) -> Result<()> {
        let ancestry = self.ancestry()?;
        self.hosts.values_mut().zip(ancestry).for_each(|(host, groups)| host.groups = groups);
        Ok(())
    }

    fn ancestry(&self) -> Result<Vec<Arc<[String]>>> {
        let mut depths = Depths::new();
        self.group_names().try_for_each(|name| self.depth(name, 0, &mut depths).map(drop))?;

        let mut listed_in: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
        for (name, group) in self.groups.iter().filter(|(name, _)| *name != ALL) {
            group.hosts.iter().for_each(|host| listed_in.entry(host).or_default().push(name));
        }
        let group_size = |name: &str, own| {
            let files = self.vars_folders.iter().filter_map(|folder| folder.groups.get(name));
            size_of(own) + files.map(|file| size_of(&file.variables)).sum::<usize>()
        };
        let sizes: BTreeMap<&str, usize> =
            self.groups.iter().map(|(name, group)| (name.as_str(), group_size(name, &group.variables))).collect();
        let extra_size = size_of(&self.extra_vars);

        let (mut ancestry, mut traced, mut links, mut total) = (Vec::new(), BTreeMap::new(), 0, 0);
        for (host, own) in &self.hosts {
            let direct = listed_in.remove(host.as_str()).unwrap_or_default();
            let (groups, size) = traced.entry(direct).or_insert_with_key(|direct| {
                let mut names = self.with_ancestors(direct, &mut links);
                names.sort_by_cached_key(|name| {
                    (depths.get(name).copied().flatten().unwrap_or(0), self.priority(name), *name)
                });
                names.insert(0, ALL);
                let size: usize = names.iter().map(|name| 1 + sizes.get(name).unwrap_or(&0)).sum();
                (names.into_iter().map(str::to_owned).collect::<Arc<[String]>>(), size)
            });
            total += *size + size_of(&own.variables) + extra_size;
            if links > MAX_LINKS {
                return Err(Problem::new("the hosts reach their groups through more than 2,000,000 links")
                    .remedy("Pass an inventory with only the groups that scaleup needs."));
            }
            if total > MAX_INHERITED_SIZE {
                return Err(Problem::new("with what they inherit, the hosts have more than 10,000,000 values")
                    .remedy("Move large variables to a group with fewer hosts."));
            }
            ancestry.push(groups.clone());
        }
        Ok(ancestry)
    }

    /// Returns the length of the longest chain of parents above a group, and fails on a loop. `below` is the length of
    /// the chain of children that led here.
    fn depth<'a>(&'a self, name: &'a str, below: usize, depths: &mut Depths<'a>) -> Result<usize> {
        if let Some(Some(known)) = depths.get(name) {
            return Ok(*known);
        }
        depths.insert(name, None);
        let mut depth = 0;
        for (parent, origin) in self.parents(name) {
            if depths.get(parent) == Some(&None) {
                return Err(super::model::circular(parent, name).at(origin));
            }
            if below < MAX_GROUP_DEPTH {
                depth = depth.max(1 + self.depth(parent, below + 1, depths)?);
            }
            if below.max(depth) >= MAX_GROUP_DEPTH {
                return Err(Problem::new("groups are nested more than 64 levels deep")
                    .at(origin)
                    .remedy("Shorten the chain of children."));
            }
        }
        depths.insert(name, Some(depth));
        Ok(depth)
    }

    fn with_ancestors<'a>(&'a self, groups: &[&'a str], links: &mut usize) -> Vec<&'a str> {
        let (mut found, mut pending) = (BTreeSet::new(), groups.to_vec());
        while let Some(name) = pending.pop() {
            *links += 1;
            if found.insert(name) {
                pending.extend(self.parents(name).map(|(parent, _)| parent));
            }
        }
        found.into_iter().collect()
    }

    fn priority(&self, group: &str) -> i64 {
        self.groups.get(group).and_then(|group| group.priority).unwrap_or(1)
    }
}
