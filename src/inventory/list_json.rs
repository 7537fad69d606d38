//! The inventory in the JSON shape of `ansible-inventory`.

use std::collections::{BTreeMap, BTreeSet};

use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};
use serde_json::{Map, Value};

use super::model::{ALL, Inventory, Variable};
use crate::input;
use crate::input::vault_mask::MASK;
use crate::problem::{Problem, Result};

impl Inventory {
    pub fn host_json(&self, host: &str) -> Result<Map<String, Value>> {
        if !self.has_host(host) {
            return Err(Problem::new(format!("{host} is not in the inventory"))
                .remedy("`scaleup inventory --list` shows the hosts."));
        }
        self.check_listable(host).map(|()| self.shown_variables(host))
    }

    fn shown_variables(&self, host: &str) -> Map<String, Value> {
        let shown =
            |variable: &Variable| if variable.origin.is_secret { MASK.into() } else { variable.value.to_json() };
        self.variables_of(host).into_iter().map(|(name, variable)| (name.to_owned(), shown(variable))).collect()
    }

    fn check_listable(&self, host: &str) -> Result<()> {
        self.check_unsealed(host)?;
        self.variables_of(host).into_iter().filter(|(_, variable)| !variable.origin.is_secret).try_for_each(
            |(name, variable)| {
                let checked = input::decoded(name).and_then(|()| check_decoded(&variable.value));
                checked.map_err(|problem| problem.context(name).at(&variable.origin))
            },
        )
    }

    /// Returns what `--list` prints. If `only` is given, all other hosts are left out.
    pub fn list_json(&self, only: Option<&BTreeSet<&str>>) -> Result<impl Serialize + use<'_>> {
        let is_shown = |host: &&String| only.is_none_or(|only| only.contains(host.as_str()));
        let mut listing = BTreeMap::new();
        for (name, group) in &self.groups {
            let hosts: Vec<&String> = group.hosts.iter().filter(|host| name != ALL && is_shown(host)).collect();
            let lists = [("hosts", hosts), ("children", group.children.iter().collect())];
            let lists: BTreeMap<_, _> = lists.into_iter().filter(|(_, names)| !names.is_empty()).collect();
            if !lists.is_empty() {
                listing.insert(name.as_str(), Section::Group(lists));
            }
        }
        let hosts: BTreeSet<&String> = self.hosts.keys().filter(is_shown).collect();
        hosts.iter().try_for_each(|host| self.check_listable(host))?;
        listing.insert("_meta", Section::Meta { hostvars: HostVariables { inventory: self, hosts } });
        Ok(listing)
    }
}

fn check_decoded(value: &input::Value) -> Result<()> {
    match value {
        input::Value::Text(text) | input::Value::Verbatim(text) => input::decoded(text),
        input::Value::List(items) => items.iter().try_for_each(|item| check_decoded(&item.value)),
        input::Value::Map(entries) => {
            entries.iter().try_for_each(|(key, node)| input::decoded(key).and_then(|()| check_decoded(&node.value)))
        }
        _ => Ok(()),
    }
}

#[derive(Serialize)]
#[serde(untagged)]
enum Section<'a> {
    Group(BTreeMap<&'static str, Vec<&'a String>>),
    Meta { hostvars: HostVariables<'a> },
}

/// Serializes one host at a time, since all hosts together can take gigabytes with the variables that they inherit.
struct HostVariables<'a> {
    inventory: &'a Inventory,
    hosts: BTreeSet<&'a String>,
}

impl Serialize for HostVariables<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        for host in &self.hosts {
            let variables = self.inventory.shown_variables(host);
            if !variables.is_empty() {
                map.serialize_entry(host, &variables)?;
            }
        }
        map.end()
    }
}
