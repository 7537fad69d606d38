//! Hosts, groups, and which value of a variable wins. Hosts and groups keep their order, since
//! `groups.etcd[0]` depends on it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::Path;
use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};

use super::host_range;
use super::host_range::{MAX_HOSTS, MAX_NAME_BYTES};
use super::vault::Vault;
use crate::input::{Origin, Value, decoded, text_size};
use crate::problem::{Problem, Result};

pub const ALL: &str = "all";
pub const UNGROUPED: &str = "ungrouped";
const PRIORITY: &str = "ansible_group_priority";

const MAX_GROUPS: usize = 100_000;
/// The size limit for all files together. A range counts once for each of its hosts. See `Value::size`.
const MAX_SIZE: usize = 2_000_000;

#[derive(Clone)]
pub struct Variable {
    pub value: Value,
    pub origin: Origin,
}

pub type Variables = BTreeMap<String, Variable>;

pub(super) fn size_of(variables: &Variables) -> usize {
    variables.iter().map(|(name, variable)| text_size(name) - 1 + variable.value.size()).sum()
}

#[derive(Default)]
pub(super) struct Host {
    pub variables: Variables,
    /// The inventory file that first names the host.
    pub file: Option<Arc<Path>>,
    /// The host's groups, lowest precedence first. `trace_ancestry` fills this in.
    pub groups: Arc<[String]>,
}

#[derive(Default)]
pub(super) struct Group {
    pub hosts: IndexSet<String>,
    pub children: IndexSet<String>,
    /// The group's parents other than `all`, each with the line that makes it a parent.
    parents: BTreeMap<String, Origin>,
    pub priority: Option<i64>,
    pub variables: Variables,
}

/// A group that a playbook makes with `group_by`, out of the hosts of other groups.
pub struct DerivedGroup {
    pub name: &'static str,
    pub sources: &'static [&'static str],
}

/// The `group_vars/` and `host_vars/` beside one source.
pub(super) struct VarsFolder {
    pub groups: BTreeMap<String, VarsFile>,
    pub hosts: BTreeMap<String, VarsFile>,
}

#[derive(Default)]
pub(super) struct VarsFile {
    pub variables: Variables,
    /// The error, if one of the files couldn't be decrypted. That file may set any variable of any host it applies to.
    pub sealed: Option<Problem>,
}

#[derive(Default)]
pub struct Inventory {
    pub(super) hosts: IndexMap<String, Host>,
    pub(super) groups: IndexMap<String, Group>,
    pub(super) vars_folders: Vec<VarsFolder>,
    pub(super) extra_vars: Variables,
    /// The connection defaults from `ansible.cfg`. They are not variables, and only stand in for ones that are unset.
    pub(super) defaults: Variables,
    pub(super) vault: Vault,
    pub(super) current_file: Option<Arc<Path>>,
    size: usize,
    pub warnings: Vec<Problem>,
}

/// Prints no fields, since variables may be passwords.
impl fmt::Debug for Inventory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Inventory").finish_non_exhaustive()
    }
}

impl Inventory {
    pub(super) fn new(vault: Vault, defaults: Variables) -> Self {
        let mut inventory = Self { vault, defaults, ..Self::default() };
        inventory.group_mut(ALL).children.insert(UNGROUPED.to_owned());
        inventory.group_mut(UNGROUPED);
        inventory
    }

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

    pub(super) fn grow(&mut self, size: usize) -> Result<()> {
        self.size += size;
        self.check_size()
    }

    pub(super) fn add_group(&mut self, name: &str) -> Result<()> {
        if name.len() > MAX_NAME_BYTES {
            return Err(Problem::new("a group name is longer than 255 bytes").remedy("Shorten it."));
        }
        decoded(name)?;
        self.group_mut(name);
        self.grow(1)
    }

    pub(super) fn add_variables(&mut self, group: &str, mut variables: Variables) -> Result<()> {
        if let Some(priority) = variables.remove(PRIORITY) {
            let number = priority.value.to_json().as_i64().or_else(|| priority.value.spelling()?.trim().parse().ok());
            let problem = Problem::new(format!("{PRIORITY} is not a whole number")).remedy("Correct the value.");
            self.group_mut(group).priority = Some(number.ok_or(problem.at(priority.origin))?);
        }
        self.grow(size_of(&variables))?;
        self.group_mut(group).variables.extend(variables);
        Ok(())
    }

    /// Adds the hosts that a pattern such as `etcd-[1:3]:2222` stands for.
    pub(super) fn add_hosts(
        &mut self,
        group: &str,
        pattern: &str,
        variables: Variables,
        origin: &Origin,
    ) -> Result<()> {
        let (names, port) = host_range::expand(pattern)?;
        self.grow(names.len() * (text_size(pattern) + size_of(&variables)))?;
        let port = port.map(|port| Value::Number { value: port.into(), spelling: port.to_string() });
        for name in names {
            // As in Ansible, the port counts only where a host is first named.
            let port = port.clone().filter(|_| !self.has_host(&name));
            let host = self.place(group, name);
            host.variables
                .extend(port.map(|value| ("ansible_port".into(), Variable { value, origin: origin.clone() })));
            host.variables.extend(variables.clone());
        }
        self.check_size()
    }

    /// Adds a host that a dynamic inventory lists. The name is not a pattern, and is checked only loosely, since a host
    /// that scaleup never contacts may have almost any name.
    pub(super) fn add_host(&mut self, group: &str, name: &str) -> Result<()> {
        if name.is_empty() || name.len() > MAX_NAME_BYTES || name.starts_with('-') || name.contains(char::is_control) {
            return Err(host_range::no_host_name(name).remedy("Correct the program."));
        }
        self.place(group, name.to_owned());
        self.grow(text_size(name))
    }

    pub(super) fn add_host_variables(&mut self, name: &str, variables: Variables) -> Result<()> {
        self.grow(size_of(&variables))?;
        self.hosts.entry(name.to_owned()).or_default().variables.extend(variables);
        Ok(())
    }

    fn place(&mut self, group: &str, name: String) -> &mut Host {
        self.group_mut(group).hosts.insert(name.clone());
        self.hosts.entry(name).or_insert_with(|| Host { file: self.current_file.clone(), ..Host::default() })
    }

    /// Refuses a group as its own child, and `all` as any group's child. `trace_ancestry` finds longer loops.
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

    /// Groups without a parent go under `all`, and hosts without a group under `ungrouped`.
    pub(super) fn place_the_rest(&mut self) {
        let top: Vec<String> =
            self.group_names().filter(|name| self.parents(name).next().is_none()).map(str::to_owned).collect();
        self.group_mut(ALL).children.extend(top);
        let mut loose = std::mem::take(&mut self.group_mut(UNGROUPED).hosts);
        loose.extend(self.group_mut(ALL).hosts.clone());
        let groups = self.groups.iter().filter(|(name, _)| *name != ALL);
        let grouped: BTreeSet<&String> =
            groups.filter(|_| !loose.is_empty()).flat_map(|(_, group)| &group.hosts).collect();
        loose.retain(|host| !grouped.contains(host));
        self.group_mut(UNGROUPED).hosts = loose;
    }

    pub(super) fn parents(&self, group: &str) -> impl Iterator<Item = (&str, &Origin)> + use<'_> {
        let parents = self.groups.get(group).into_iter().flat_map(|group| &group.parents);
        parents.map(|(name, origin)| (name.as_str(), origin))
    }

    /// The group itself and all groups below it, the nearest first.
    pub(super) fn descendants(&self, group: &str) -> Vec<&Group> {
        let (mut names, mut found) = (IndexSet::from([group]), Vec::new());
        while let Some(group) = names.get_index(found.len()).and_then(|name| self.groups.get(*name)) {
            names.extend(group.children.iter().map(String::as_str));
            found.push(group);
        }
        found
    }

    pub fn group_names(&self) -> impl Iterator<Item = &str> {
        self.groups.keys().map(String::as_str).filter(|name| ![ALL, UNGROUPED].contains(name))
    }

    pub fn children_of(&self, group: &str) -> impl Iterator<Item = &str> + use<'_> {
        self.groups.get(group).into_iter().flat_map(|group| &group.children).map(String::as_str)
    }

    /// Puts the hosts of a derived group's sources in that group. If they have no hosts, the group is not made.
    pub(super) fn derive_group(&mut self, group: &DerivedGroup) {
        let hosts = group.sources.iter().flat_map(|source| self.hosts_in_order(source)).map(str::to_owned);
        for host in hosts.collect::<Vec<_>>() {
            self.place(group.name, host);
        }
    }

    pub(super) fn has_group(&self, name: &str) -> bool {
        self.groups.contains_key(name)
    }

    pub(super) fn has_host(&self, name: &str) -> bool {
        self.hosts.contains_key(name)
    }

    pub fn hosts_in(&self, group: &str) -> BTreeSet<&str> {
        self.descendants(group).into_iter().flat_map(|group| &group.hosts).map(String::as_str).collect()
    }

    pub(super) fn hosts_in_order(&self, group: &str) -> IndexSet<&str> {
        self.descendants(group).into_iter().flat_map(|group| &group.hosts).map(String::as_str).collect()
    }

    /// Returns a host's groups, lowest precedence first.
    pub(super) fn groups_of(&self, host: &str) -> &[String] {
        self.hosts.get(host).map_or(&[], |host| &host.groups)
    }

    /// Returns a host's `group_vars`, lowest precedence first: every folder's `all`, then each folder's other groups.
    fn group_files(&self, host: &str) -> impl DoubleEndedIterator<Item = &VarsFile> + use<'_> {
        let others = self.groups_of(host).get(1..).unwrap_or_default();
        let folders = || self.vars_folders.iter().map(|folder| &folder.groups);
        let of_others = folders().flat_map(|files| others.iter().filter_map(|group| files.get(group)));
        folders().filter_map(|files| files.get(ALL)).chain(of_others)
    }

    fn host_files<'a>(&'a self, host: &str) -> impl DoubleEndedIterator<Item = &'a VarsFile> {
        self.vars_folders.iter().filter_map(move |folder| folder.hosts.get(host))
    }

    /// Returns every source of a host's variables, lowest precedence first.
    fn layers<'a>(&'a self, host: &str) -> impl DoubleEndedIterator<Item = &'a Variables> {
        let groups = self.groups_of(host).iter().filter_map(|name| self.groups.get(name));
        (groups.map(|group| &group.variables))
            .chain(self.group_files(host).map(|file| &file.variables))
            .chain(self.hosts.get(host).map(|host| &host.variables))
            .chain(self.host_files(host).map(|file| &file.variables))
            .chain([&self.extra_vars])
    }

    /// Fails if one of the host's variable files could not be decrypted.
    pub(super) fn check_unsealed(&self, host: &str) -> Result<()> {
        let sealed = self.group_files(host).chain(self.host_files(host)).find_map(|file| file.sealed.clone());
        sealed.map_or(Ok(()), Err)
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
