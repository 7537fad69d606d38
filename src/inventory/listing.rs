//! The inventory in the JSON shape of `ansible-inventory`.

use serde_json::{Map, Value, json};

use super::model::{ALL, Inventory, UNGROUPED};

impl Inventory {
    pub fn host_json(&self, host: &str) -> Option<Map<String, Value>> {
        Some(self.variables_of(host)?.into_iter().map(|(name, variable)| (name, variable.value.to_json())).collect())
    }

    pub fn list_json(&self) -> Value {
        let hostvars: Map<String, Value> = (self.hosts.keys())
            .filter_map(|host| {
                Some((host.clone(), self.host_json(host).filter(|variables| !variables.is_empty())?.into()))
            })
            .collect();
        let is_top =
            |name: &&str| self.groups.iter().all(|(parent, group)| parent == ALL || !group.children.contains(*name));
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
