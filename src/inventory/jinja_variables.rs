//! The inventory as Jinja sees it: the maps `groups`, `hostvars` and `hostvars[HOST]`.

use std::sync::Arc;

use super::model::{ALL, Inventory, Variable};
use crate::input::jinja::{Entry, MapPath, Variables};
use crate::problem::Result;

const GROUPS: &str = "groups";
const HOSTVARS: &str = "hostvars";

/// When the worker asks about another host, it is sent this many hosts at once. That saves a loop over hosts most of
/// its round trips.
const HOSTS_PER_ANSWER: usize = 64;
/// A longer value is sent only when it is asked for.
const MAX_UNASKED_BYTES: usize = 256;

#[derive(Debug)]
pub(super) struct JinjaVariables {
    pub inventory: Arc<Inventory>,
    pub host: String,
}

fn path_of(host: &str) -> MapPath {
    vec![HOSTVARS.to_owned(), host.to_owned()]
}

impl JinjaVariables {
    fn of_host(&self, host: &str, name: &str) -> Entry {
        if let Some(entry) = self.magic(host, name) {
            return entry;
        }
        if let Err(problem) = self.inventory.check_unsealed(host) {
            return Entry::Unknown(format!("{} ({})", problem.cause, problem.place.unwrap_or_default()));
        }
        self.inventory.variable(host, name).map_or(Entry::Undefined, |Variable { value, origin }| Entry::Variable {
            value: value.clone(),
            scope: path_of(host),
            is_secret: origin.is_secret,
            origin: Some(origin.clone()),
        })
    }

    /// The variables that Ansible itself provides.
    fn magic(&self, host: &str, name: &str) -> Option<Entry> {
        let file = || self.inventory.hosts.get(host)?.file.as_deref();
        Some(Entry::Data(match name {
            "inventory_hostname" => host.into(),
            "inventory_hostname_short" => host.split('.').next()?.into(),
            "inventory_file" => file()?.display().to_string().into(),
            "inventory_dir" => file()?.parent()?.display().to_string().into(),
            "group_names" => {
                let mut groups: Vec<String> =
                    self.inventory.groups_of(host).iter().filter(|name| *name != ALL).cloned().collect();
                groups.sort();
                groups.into()
            }
            GROUPS | HOSTVARS => return Some(Entry::Map(vec![name.to_owned()])),
            _ => return None,
        }))
    }

    /// Returns the other hosts in the same batch as `host`. The host that is being evaluated is not batched.
    fn hosts_beside<'a>(&'a self, host: &'a str) -> impl Iterator<Item = &'a String> {
        let hosts = &self.inventory.hosts;
        let first =
            hosts.get_index_of(host).filter(|_| host != self.host).map(|index| index - index % HOSTS_PER_ANSWER);
        let indices = first.into_iter().flat_map(|first| first..first + HOSTS_PER_ANSWER);
        indices.filter_map(|index| Some(hosts.get_index(index)?.0)).filter(move |other| *other != host)
    }

    fn may_be_sent_unasked(&self, host: &str, name: &str) -> bool {
        self.inventory.variable(host, name).is_none_or(|Variable { value, origin }| {
            !origin.is_secret && value.spelling().is_some_and(|text| text.len() <= MAX_UNASKED_BYTES)
        })
    }
}

impl Variables for JinjaVariables {
    fn root(&self) -> MapPath {
        path_of(&self.host)
    }

    fn entry(&self, map: &[String], name: &str) -> Entry {
        match map {
            [_, host] => self.of_host(host, name),
            [map] if map == HOSTVARS && self.inventory.has_host(name) => Entry::Map(path_of(name)),
            [map] if map == GROUPS && self.inventory.has_group(name) => {
                let hosts: Vec<String> = self.inventory.hosts_in_order(name).into_iter().map(str::to_owned).collect();
                Entry::Data(hosts.into())
            }
            _ => Entry::Undefined,
        }
    }

    fn entries_after(&self, map: &[String], name: &str) -> Vec<(MapPath, String, Entry)> {
        match map {
            [_, host] if self.may_be_sent_unasked(host, name) => (self.hosts_beside(host))
                .filter(|other| self.may_be_sent_unasked(other, name))
                .map(|other| (path_of(other), name.to_owned(), self.of_host(other, name)))
                .collect(),
            [only] if only == HOSTVARS => {
                self.hosts_beside(name).map(|other| (map.to_vec(), other.clone(), Entry::Map(path_of(other)))).collect()
            }
            _ => Vec::new(),
        }
    }

    fn names(&self, map: &[String]) -> Vec<String> {
        match map {
            [_, host] => self.inventory.variables_of(host).into_keys().map(str::to_owned).collect(),
            [map] if map == HOSTVARS => self.inventory.hosts.keys().cloned().collect(),
            [map] if map == GROUPS => self.inventory.groups.keys().cloned().collect(),
            _ => Vec::new(),
        }
    }

    fn decrypt(&self, text: &str) -> Result<String> {
        self.inventory.vault.reveal(text)
    }
}
