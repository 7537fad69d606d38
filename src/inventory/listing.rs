//! The inventory in the JSON shape of `ansible-inventory`.

use std::collections::BTreeSet;

use serde_json::{Map, Value, json};

use super::model::{ALL, Inventory, Variable};
use crate::input::secrets::MASK;
use crate::problem::{Problem, Result};

impl Inventory {
    pub fn host_json(&self, host: &str) -> Result<Map<String, Value>> {
        if !self.has_host(host) {
            return Err(Problem::new(format!("{host} is not in the inventory")).remedy("--list shows its hosts."));
        }
        self.check_unsealed(host)?;
        let shown =
            |variable: &Variable| if variable.origin.is_secret { MASK.into() } else { variable.value.to_json() };
        Ok(self.variables_of(host).into_iter().map(|(name, variable)| (name.to_owned(), shown(variable))).collect())
    }

    /// With `only`, the other hosts are left out.
    pub fn list_json(&self, only: Option<&BTreeSet<&str>>) -> Result<Value> {
        let is_shown = |host: &&String| only.is_none_or(|only| only.contains(host.as_str()));
        let mut listing = json!({});
        for (name, group) in &self.groups {
            let hosts: Vec<&String> = group.hosts.iter().filter(|host| name != ALL && is_shown(host)).collect();
            for (key, names) in [("hosts", hosts), ("children", group.children.iter().collect())] {
                if !names.is_empty() {
                    listing[name][key] = json!(names);
                }
            }
        }
        let mut hostvars = Map::new();
        for host in self.hosts.keys().filter(is_shown) {
            let variables = self.host_json(host)?;
            hostvars.extend((!variables.is_empty()).then(|| (host.clone(), variables.into())));
        }
        listing["_meta"]["hostvars"] = hostvars.into();
        Ok(listing)
    }
}
