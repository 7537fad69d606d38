//! One host's variables, each expanded only when something asks for it.

use std::sync::Arc;

use minijinja::value::{Enumerator, Object};

use super::model::{ALL, Inventory, Variable};
use crate::input::{self, Node, Origin, Value, budget, jinja, secrets, text_size};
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
        inventory.has_host(host).then(|| Self { inventory: inventory.clone(), host: host.to_owned(), depth: 0 })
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

    /// What `ansible.cfg` gives for a connection variable that is unset.
    pub fn default(&self, name: &str) -> Option<(&Value, &Origin)> {
        self.inventory.defaults.get(name).map(|variable| (&variable.value, &variable.origin))
    }

    /// Fails while a file of its variables is still encrypted, since any of them could be set there.
    pub fn check_unsealed(&self) -> Result<()> {
        self.inventory.check_unsealed(&self.host)
    }

    /// A scalar keeps its spelling, even through `{{ other_variable }}`.
    pub fn get(&self, name: &str) -> Result<Option<Value>> {
        self.check_unsealed()?;
        let Some(variable) = self.inventory.variable(&self.host, name) else { return Ok(None) };
        let value = jinja::guarded(|| self.enter(name, variable)?.settle(&variable.value)).map_err(|error| {
            jinja::problem(error)
                .context(name)
                .at(&variable.origin)
                .remedy("Correct the expression, or give a plain value.")
        })?;
        Ok(Some(value))
    }

    pub fn to_jinja(&self) -> minijinja::Value {
        minijinja::Value::from_object(self.clone())
    }

    /// The scope in which a variable's own value is expanded.
    fn enter(&self, name: &str, variable: &Variable) -> Result<Self, minijinja::Error> {
        if self.depth > MAX_INDIRECTION {
            return Err(jinja::error(format!("{name} is defined in terms of itself, or through more than 24 others")));
        }
        budget::spend(variable.value.size())?;
        if variable.origin.is_secret {
            secrets::draw_value(&variable.value);
        }
        Ok(Self { depth: self.depth + 1, ..self.clone() })
    }

    fn settle(&self, value: &Value) -> Result<Value, minijinja::Error> {
        let node = |node: &Node| self.settle(&node.value).map(|value| Node { line: 0, value });
        Ok(match value {
            Value::Text(text) if jinja::is_template(text) => self.settle_template(input::usable(text)?)?,
            Value::Text(text) | Value::Verbatim(text) => Value::Text(input::usable(text)?.to_owned()),
            Value::Encrypted(text) => Value::Text(self.inventory.vault.reveal(text)?),
            Value::List(items) => Value::List(items.iter().map(node).collect::<Result<_, _>>()?),
            Value::Map(entries) => {
                let entry = |(key, value): &(String, Node)| node(value).map(|value| (key.clone(), value));
                Value::Map(entries.iter().map(entry).collect::<Result<_, _>>()?)
            }
            Value::Null | Value::Bool { .. } | Value::Number { .. } => value.clone(),
        })
    }

    fn settle_template(&self, text: &str) -> Result<Value, minijinja::Error> {
        let sole = text.strip_prefix("{{").and_then(|rest| rest.strip_suffix("}}")).map(str::trim);
        let name =
            sole.filter(|name| name.chars().all(|c| c.is_alphanumeric() || c == '_') && self.magic(name).is_none());
        budget::spend(self.search_cost())?;
        match name.and_then(|name| Some((name, self.inventory.variable(&self.host, name)?))) {
            Some((name, variable)) => self.enter(name, variable)?.settle(&variable.value),
            None => jinja::expand(text, &self.to_jinja()).map(|value| Value::from_jinja(&value)),
        }
    }

    fn expand(&self, name: &str, variable: &Variable) -> Result<minijinja::Value, minijinja::Error> {
        let deeper = self.enter(name, variable)?.to_jinja();
        let decrypt = |text: &str| self.inventory.vault.reveal(text).map(Into::into);
        variable.value.to_jinja(&|text| jinja::expand_lazily(text, &deeper), &decrypt)
    }

    /// The search for a variable may pass through each of the host's groups, in each folder.
    fn search_cost(&self) -> usize {
        self.inventory.groups_of(&self.host).len() * (1 + self.inventory.vars_folders.len()) / 4
    }

    /// The variables that Ansible itself provides.
    fn magic(&self, name: &str) -> Option<minijinja::Value> {
        let inventory = &self.inventory;
        let file = || inventory.hosts.get(&self.host)?.file.as_deref();
        Some(match name {
            "inventory_hostname" => self.host.as_str().into(),
            "inventory_hostname_short" => self.host.split('.').next()?.into(),
            "inventory_file" => file()?.display().to_string().into(),
            "inventory_dir" => file()?.parent()?.display().to_string().into(),
            "group_names" => {
                let mut groups =
                    names(inventory.groups_of(&self.host).iter().map(String::as_str).filter(|name| *name != ALL));
                groups.sort();
                groups.into()
            }
            "groups" => minijinja::Value::from_object(AllGroups(inventory.clone())),
            "hostvars" => minijinja::Value::from_object(AllHosts { inventory: inventory.clone(), depth: self.depth }),
            _ => return None,
        })
    }
}

impl Object for HostScope {
    fn get_value(self: &Arc<Self>, key: &minijinja::Value) -> Option<minijinja::Value> {
        let name = key.as_str()?;
        if let Err(error) = budget::spend(self.search_cost()) {
            return Some(error.into());
        }
        self.magic(name).or_else(|| match self.check_unsealed() {
            Ok(()) => Some(self.expand(name, self.inventory.variable(&self.host, name)?).unwrap_or_else(jinja::failed)),
            Err(problem) => Some(jinja::failed(jinja::error(format!("{} ({})", problem.cause, problem.place?)))),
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
        let below = inventory.has_group(name).then(|| inventory.descendants(name))?;
        let searched = below.iter().map(|group| group.children.len() + group.hosts.len()).sum();
        Some(budget::spend(searched).map_or_else(Into::into, |()| names(inventory.hosts_in_order(name)).into()))
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Values(names(self.0.groups.keys().map(String::as_str)))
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
