//! Hosts, groups, and which value of a variable wins.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use crate::input::{Origin, Value};
use crate::problem::{Problem, Result};

pub const ALL: &str = "all";
pub const UNGROUPED: &str = "ungrouped";

#[derive(Clone, Debug)]
pub struct Variable {
    pub value: Value,
    pub origin: Origin,
}

pub type Variables = BTreeMap<String, Variable>;

#[derive(Debug, Default)]
pub(super) struct Group {
    pub hosts: BTreeSet<String>,
    pub children: BTreeSet<String>,
    pub variables: Variables,
}

#[derive(Debug, Default)]
pub struct Inventory {
    pub(super) hosts: BTreeMap<String, Variables>,
    pub(super) groups: BTreeMap<String, Group>,
    pub(super) extra_vars: Variables,
    pub(super) folder: Option<PathBuf>,
    pub warnings: Vec<Problem>,
}

impl Inventory {
    pub(super) fn group_mut(&mut self, name: &str) -> &mut Group {
        self.groups.entry(name.to_owned()).or_default()
    }

    /// Adds the hosts that a pattern such as `etcd-[1:3]:2222` stands for.
    pub(super) fn add_hosts(
        &mut self,
        group: &str,
        pattern: &str,
        mut variables: Variables,
        origin: &Origin,
    ) -> Result<()> {
        let (names, port) = super::pattern::expand(pattern)?;
        if let Some(port) = port {
            let port = Variable { value: Value::Number(port.to_string()), origin: origin.clone() };
            variables.entry("ansible_port".to_owned()).or_insert(port);
        }
        for name in names {
            self.hosts.entry(name.clone()).or_default().extend(variables.clone());
            if group != ALL && group != UNGROUPED {
                self.group_mut(group).hosts.insert(name);
            }
        }
        Ok(())
    }

    pub(super) fn add_child(&mut self, parent: &str, child: &str) -> Result<()> {
        if child == ALL || self.descendants(child).contains(parent) {
            let cause = format!("group {child} can't be a child of {parent}, which it contains");
            return Err(Problem::new(cause).remedy("Remove one of the two entries."));
        }
        self.group_mut(parent).children.insert(child.to_owned());
        Ok(())
    }

    /// The group itself and all groups below it.
    fn descendants<'a>(&'a self, group: &'a str) -> BTreeSet<&'a str> {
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
            UNGROUPED => {
                everyone.filter(|host| self.groups.values().all(|group| !group.hosts.contains(*host))).collect()
            }
            _ => {
                let groups = self.descendants(group).into_iter().filter_map(|name| self.groups.get(name));
                groups.flat_map(|group| &group.hosts).map(String::as_str).collect()
            }
        }
    }

    /// A host's groups, weakest first: parents before children, then by priority, then by name.
    pub(super) fn groups_of(&self, host: &str) -> Vec<&str> {
        let mut names: Vec<&str> = self.group_names().filter(|name| self.contains(name, host)).collect();
        if names.is_empty() {
            names.push(UNGROUPED);
        }
        let depths = self.depths();
        names.sort_by_key(|name| (depths.get(name).copied().unwrap_or(0), self.priority(name), *name));
        names.insert(0, ALL);
        names
    }

    fn contains(&self, group: &str, host: &str) -> bool {
        self.descendants(group)
            .into_iter()
            .filter_map(|name| self.groups.get(name))
            .any(|group| group.hosts.contains(host))
    }

    /// The longest chain of parents above each group that has any.
    fn depths(&self) -> BTreeMap<&str, usize> {
        let mut depths = BTreeMap::new();
        let mut level: BTreeSet<&str> = self.group_names().collect();
        for depth in 1..=self.groups.len() {
            level = level
                .iter()
                .filter_map(|name| self.groups.get(*name))
                .flat_map(|group| &group.children)
                .map(String::as_str)
                .collect();
            depths.extend(level.iter().map(|name| (*name, depth)));
        }
        depths
    }

    fn priority(&self, group: &str) -> i64 {
        let variable = self.groups.get(group).and_then(|group| group.variables.get("ansible_group_priority"));
        variable.and_then(|variable| variable.value.spelling()?.parse().ok()).unwrap_or(1)
    }

    pub(super) fn variables_of(&self, host: &str) -> Option<Variables> {
        let own = self.hosts.get(host)?;
        let inherited =
            self.groups_of(host).into_iter().filter_map(|name| self.groups.get(name)).map(|group| &group.variables);
        Some(inherited.chain([own, &self.extra_vars]).flat_map(Variables::clone).collect())
    }
}
