//! One host's variables, each expanded only when something asks for it.

use std::sync::Arc;

use minijinja::value::{Enumerator, Object};

use super::model::{ALL, Inventory, UNGROUPED};
use crate::input::{Origin, Value, budget, jinja, text_size};
use crate::problem::Result;

/// A longer chain of variables is taken for a loop.
const MAX_INDIRECTION: usize = 24;

#[derive(Clone, Debug)]
pub struct HostScope {
    inventory: Arc<Inventory>,
    host: String,
    depth: usize,
}

impl HostScope {
    pub fn new(inventory: &Arc<Inventory>, host: &str) -> Option<Self> {
        inventory.hosts.contains_key(host).then(|| Self {
            inventory: inventory.clone(),
            host: host.to_owned(),
            depth: 0,
        })
    }

    pub fn host(&self) -> &str {
        &self.host
    }

    pub fn names(&self) -> impl Iterator<Item = (&str, &Origin)> {
        self.inventory.variables_of(&self.host).into_iter().map(|(name, variable)| (name, &variable.origin))
    }

    /// Where the value that counts for this host was written.
    pub fn origin(&self, name: &str) -> Option<&Origin> {
        self.inventory.variable(&self.host, name).map(|variable| &variable.origin)
    }

    pub fn get(&self, name: &str) -> Result<Option<Value>> {
        let Some(variable) = self.inventory.variable(&self.host, name) else { return Ok(None) };
        let expanded = jinja::whole(|| self.expand(name, &variable.value)).map_err(|error| {
            jinja::problem(error)
                .context(name)
                .at(&variable.origin)
                .remedy("Correct the expression, or give a plain value.")
        })?;
        Ok(Some(Value::from_jinja(&expanded)))
    }

    pub fn to_jinja(&self) -> minijinja::Value {
        minijinja::Value::from_object(self.clone())
    }

    fn expand(&self, name: &str, value: &Value) -> Result<minijinja::Value, minijinja::Error> {
        if self.depth > MAX_INDIRECTION {
            return Err(jinja::error(format!("{name} is defined in terms of itself, or through more than 24 others")));
        }
        budget::spend(value.size())?;
        let deeper = Self { depth: self.depth + 1, ..self.clone() }.to_jinja();
        value.to_jinja(&|text| jinja::expand_lazily(text, &deeper))
    }
}

impl Object for HostScope {
    fn get_value(self: &Arc<Self>, key: &minijinja::Value) -> Option<minijinja::Value> {
        let (inventory, groups) = (&self.inventory, self.inventory.groups_of(&self.host));
        // The search may pass through every one of them.
        if let Err(error) = budget::spend(groups.len() / 4) {
            return Some(error.into());
        }
        Some(match key.as_str()? {
            "inventory_hostname" => self.host.as_str().into(),
            "inventory_hostname_short" => self.host.split('.').next()?.into(),
            "inventory_dir" => inventory.folder.as_ref()?.display().to_string().into(),
            "group_names" => names(groups.iter().map(String::as_str).filter(|name| *name != ALL)).into(),
            "groups" => minijinja::Value::from_object(AllGroups(inventory.clone())),
            "hostvars" => minijinja::Value::from_object(AllHosts { inventory: inventory.clone(), depth: self.depth }),
            name => {
                self.expand(name, &inventory.variable(&self.host, name)?.value).unwrap_or_else(minijinja::Value::from)
            }
        })
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Values(names(self.names().map(|(name, _)| name)))
    }
}

/// Stops short if the budget runs out, which fails the expansion as a whole.
fn names<'a>(names: impl IntoIterator<Item = &'a str>) -> Vec<minijinja::Value> {
    names.into_iter().take_while(|name| budget::spend(text_size(name)).is_ok()).map(Into::into).collect()
}

#[derive(Debug)]
struct AllGroups(Arc<Inventory>);

impl Object for AllGroups {
    fn get_value(self: &Arc<Self>, key: &minijinja::Value) -> Option<minijinja::Value> {
        let (inventory, name) = (&self.0, key.as_str()?);
        let searched = match name {
            ALL | UNGROUPED => inventory.hosts.len(),
            _ if !inventory.groups.contains_key(name) => return None,
            _ => (inventory.descendants(name).into_iter().filter_map(|name| inventory.groups.get(name)))
                .map(|group| group.children.len() + group.hosts.len())
                .sum(),
        };
        Some(budget::spend(searched).map_or_else(Into::into, |()| names(inventory.hosts_in(name)).into()))
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        let mut groups = names(self.0.group_names().chain([ALL, UNGROUPED]));
        groups.sort();
        Enumerator::Values(groups)
    }
}

#[derive(Debug)]
struct AllHosts {
    inventory: Arc<Inventory>,
    depth: usize,
}

impl Object for AllHosts {
    fn get_value(self: &Arc<Self>, key: &minijinja::Value) -> Option<minijinja::Value> {
        Some(HostScope { depth: self.depth, ..HostScope::new(&self.inventory, key.as_str()?)? }.to_jinja())
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Values(names(self.inventory.hosts.keys().map(String::as_str)))
    }
}
