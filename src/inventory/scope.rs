//! One host's variables, each expanded only when something asks for it.

use std::sync::Arc;

use minijinja::value::{Enumerator, Object};

use super::model::{ALL, Inventory, UNGROUPED, Variables};
use crate::input::{Origin, Value, jinja};
use crate::problem::Result;

/// A longer chain of variables is taken for a loop.
const MAX_INDIRECTION: usize = 24;

#[derive(Clone, Debug)]
pub struct HostScope {
    inventory: Arc<Inventory>,
    host: String,
    variables: Arc<Variables>,
    depth: usize,
}

impl HostScope {
    pub fn new(inventory: &Arc<Inventory>, host: &str) -> Option<Self> {
        let variables = Arc::new(inventory.variables_of(host)?);
        Some(Self { inventory: inventory.clone(), host: host.to_owned(), variables, depth: 0 })
    }

    pub fn host(&self) -> &str {
        &self.host
    }

    pub fn names(&self) -> impl Iterator<Item = (&str, &Origin)> {
        self.variables.iter().map(|(name, variable)| (name.as_str(), &variable.origin))
    }

    pub fn get(&self, name: &str) -> Result<Option<(Value, &Origin)>> {
        let Some(variable) = self.variables.get(name) else { return Ok(None) };
        let expanded = self.expand(name, &variable.value).map_err(|error| {
            jinja::problem(error)
                .context(name)
                .at(&variable.origin)
                .remedy("Correct the expression, or give a plain value.")
        })?;
        Ok(Some((Value::from_jinja(&expanded), &variable.origin)))
    }

    pub fn to_jinja(&self) -> minijinja::Value {
        minijinja::Value::from_object(self.clone())
    }

    fn expand(&self, name: &str, value: &Value) -> Result<minijinja::Value, minijinja::Error> {
        if self.depth > MAX_INDIRECTION {
            return Err(jinja::error(format!("{name} is defined in terms of itself")));
        }
        let deeper = Self { depth: self.depth + 1, ..self.clone() }.to_jinja();
        value.to_jinja(&|text| jinja::expand(text, &deeper))
    }
}

impl Object for HostScope {
    fn get_value(self: &Arc<Self>, key: &minijinja::Value) -> Option<minijinja::Value> {
        let inventory = &self.inventory;
        let list = |names: Vec<&str>| minijinja::Value::from(names.into_iter().map(str::to_owned).collect::<Vec<_>>());
        Some(match key.as_str()? {
            "inventory_hostname" => self.host.as_str().into(),
            "inventory_hostname_short" => self.host.split('.').next()?.into(),
            "inventory_dir" => inventory.folder.as_ref()?.display().to_string().into(),
            "group_names" => list(inventory.groups_of(&self.host).into_iter().filter(|name| *name != ALL).collect()),
            "groups" => minijinja::Value::from_pairs(
                (inventory.group_names().chain([ALL, UNGROUPED]))
                    .map(|name| (name, list(inventory.hosts_in(name).into_iter().collect()))),
            ),
            "hostvars" => minijinja::Value::from_object(AllHosts { inventory: inventory.clone(), depth: self.depth }),
            name => self.expand(name, &self.variables.get(name)?.value).unwrap_or_else(minijinja::Value::from),
        })
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Values(self.variables.keys().map(|name| name.as_str().into()).collect())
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
        Enumerator::Values(self.inventory.hosts.keys().map(|name| name.as_str().into()).collect())
    }
}
