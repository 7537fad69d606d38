//! Hosts, groups, and which value of a variable wins.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use super::pattern::{self, MAX_HOSTS, MAX_NAME_BYTES};
use crate::input::{Origin, Value, text_size};
use crate::problem::{Problem, Result};

pub const ALL: &str = "all";
pub const UNGROUPED: &str = "ungrouped";

const MAX_GROUPS: usize = 100_000;
/// Of all files together, with a range counted for each of its hosts. See `Value::size`.
const MAX_SIZE: usize = 2_000_000;

#[derive(Clone, Debug)]
pub struct Variable {
    pub value: Value,
    pub origin: Origin,
}

pub type Variables = BTreeMap<String, Variable>;

pub(super) fn size_of(variables: &Variables) -> usize {
    variables.iter().map(|(name, variable)| text_size(name) - 1 + variable.value.size()).sum()
}

#[derive(Debug, Default)]
pub(super) struct Group {
    pub hosts: BTreeSet<String>,
    pub children: BTreeSet<String>,
    /// Each with the line that makes it one. `all` is left out.
    parents: BTreeMap<String, Origin>,
    pub variables: Variables,
}

#[derive(Debug, Default)]
pub struct Inventory {
    pub(super) hosts: BTreeMap<String, Variables>,
    pub(super) groups: BTreeMap<String, Group>,
    /// From `trace_ancestry`.
    pub(super) ancestry: BTreeMap<String, Arc<[String]>>,
    size: usize,
    pub(super) extra_vars: Variables,
    pub(super) folder: Option<PathBuf>,
    pub warnings: Vec<Problem>,
}

impl Inventory {
    fn group_mut(&mut self, name: &str) -> &mut Group {
        self.groups.entry(name.to_owned()).or_default()
    }

    /// Once this fails, nothing more should be read.
    pub(super) fn check_size(&self) -> Result<()> {
        let excess = match () {
            () if self.hosts.len() > MAX_HOSTS => "has more than 100,000 hosts",
            () if self.groups.len() > MAX_GROUPS => "has more than 100,000 groups",
            () if self.size > MAX_SIZE => "expands to more than 2,000,000 values",
            () => return Ok(()),
        };
        Err(Problem::new(format!("the inventory {excess}"))
            .remedy("Narrow its ranges, or leave out what scaleup doesn't need."))
    }

    pub(super) fn add_group(&mut self, name: &str) -> Result<()> {
        if name.len() > MAX_NAME_BYTES {
            return Err(Problem::new("a group name is longer than 255 bytes").remedy("Shorten it."));
        }
        self.size += 1;
        self.group_mut(name);
        Ok(())
    }

    pub(super) fn add_variables(&mut self, group: &str, variables: Variables) {
        self.size += size_of(&variables);
        self.group_mut(group).variables.extend(variables);
    }

    /// Adds the hosts that a pattern such as `etcd-[1:3]:2222` stands for.
    pub(super) fn add_hosts(
        &mut self,
        group: &str,
        pattern: &str,
        mut variables: Variables,
        origin: &Origin,
    ) -> Result<()> {
        let (names, port) = pattern::expand(pattern)?;
        if let Some(port) = port {
            let port = Variable { value: Value::Number(port.to_string()), origin: origin.clone() };
            variables.entry("ansible_port".to_owned()).or_insert(port);
        }
        self.size += names.len() * (text_size(pattern) + size_of(&variables));
        self.check_size()?;
        for name in names {
            self.hosts.entry(name.clone()).or_default().extend(variables.clone());
            if group != ALL && group != UNGROUPED {
                self.group_mut(group).hosts.insert(name);
            }
        }
        Ok(())
    }

    /// A longer loop is found by `trace_ancestry`.
    pub(super) fn add_child(&mut self, parent: &str, child: &str, origin: &Origin) -> Result<()> {
        if child == ALL || child == parent {
            return Err(circular(parent, child));
        }
        self.add_group(child)?;
        self.group_mut(parent).children.insert(child.to_owned());
        if parent != ALL {
            self.group_mut(child).parents.insert(parent.to_owned(), origin.clone());
        }
        Ok(())
    }

    pub(super) fn parents(&self, group: &str) -> impl Iterator<Item = (&str, &Origin)> + use<'_> {
        let parents = self.groups.get(group).into_iter().flat_map(|group| &group.parents);
        parents.map(|(name, origin)| (name.as_str(), origin))
    }

    /// The group itself and all groups below it.
    pub(super) fn descendants<'a>(&'a self, group: &'a str) -> BTreeSet<&'a str> {
        let (mut found, mut pending) = (BTreeSet::new(), vec![group]);
        while let Some(name) = pending.pop() {
            if found.insert(name) {
                pending.extend(self.groups.get(name).into_iter().flat_map(|group| &group.children).map(String::as_str));
            }
        }
        found
    }

    pub fn group_names(&self) -> impl Iterator<Item = &str> {
        self.groups.keys().map(String::as_str).filter(|name| ![ALL, UNGROUPED].contains(name))
    }

    pub fn hosts_in(&self, group: &str) -> BTreeSet<&str> {
        let everyone = self.hosts.keys().map(String::as_str);
        match group {
            ALL => everyone.collect(),
            UNGROUPED => everyone.filter(|host| self.groups_of(host) == [ALL, UNGROUPED]).collect(),
            _ => {
                let groups = self.descendants(group).into_iter().filter_map(|name| self.groups.get(name));
                groups.flat_map(|group| &group.hosts).map(String::as_str).collect()
            }
        }
    }

    /// A host's groups, weakest first.
    pub(super) fn groups_of(&self, host: &str) -> &[String] {
        self.ancestry.get(host).map_or(&[], |groups| groups)
    }

    /// Where a host's variables come from, weakest first.
    fn layers(&self, host: &str) -> impl DoubleEndedIterator<Item = &Variables> + use<'_> {
        let groups = self.groups_of(host).iter().filter_map(|name| self.groups.get(name));
        groups.map(|group| &group.variables).chain(self.hosts.get(host)).chain([&self.extra_vars])
    }

    pub(super) fn variable(&self, host: &str, name: &str) -> Option<&Variable> {
        self.layers(host).rev().find_map(|variables| variables.get(name))
    }

    pub(super) fn variables_of(&self, host: &str) -> BTreeMap<&str, &Variable> {
        self.layers(host).flatten().map(|(name, variable)| (name.as_str(), variable)).collect()
    }
}

pub(super) fn circular(parent: &str, child: &str) -> Problem {
    Problem::new(format!("group {child} can't be a child of {parent}, which it contains"))
        .remedy("Remove one of the two entries.")
}
