//! The inventory in the JSON shape of `ansible-inventory`.

use serde_json::{Map, Value, json};

use super::model::{ALL, Inventory, UNGROUPED};

impl Inventory {
    pub fn host_json(&self, host: &str) -> Option<Map<String, Value>> {
        let variables = self.hosts.contains_key(host).then(|| self.variables_of(host))?;
        Some(variables.into_iter().map(|(name, variable)| (name.to_owned(), variable.value.to_json())).collect())
    }

    pub fn list_json(&self) -> Value {
        let hostvars: Map<String, Value> = (self.hosts.keys())
            .filter_map(|host| {
                Some((host.clone(), self.host_json(host).filter(|variables| !variables.is_empty())?.into()))
            })
            .collect();
        let is_top = |name: &&str| self.parents(name).next().is_none();
        let top: Vec<&str> = [UNGROUPED].into_iter().chain(self.group_names().filter(is_top)).collect();
        let mut listing = json!({ "_meta": { "hostvars": hostvars }, ALL: { "children": top } });
        for (name, group) in self.groups.iter().filter(|(name, _)| *name != ALL) {
            for (key, names) in [("hosts", &group.hosts), ("children", &group.children)] {
                if !names.is_empty() {
                    listing[name][key] = json!(names);
                }
            }
        }
        let ungrouped = self.hosts_in(UNGROUPED);
        if !ungrouped.is_empty() {
            listing[UNGROUPED]["hosts"] = json!(ungrouped);
        }
        listing
    }
}
