//! One host's variables, each expanded only when something asks for it.

use std::sync::Arc;

use super::jinja_variables::JinjaVariables;
use super::model::Inventory;
use crate::input::{Origin, Value, jinja, vault_mask};
use crate::problem::Result;

#[derive(Clone, Debug)]
pub struct HostScope {
    inventory: Arc<Inventory>,
    host: String,
}

impl HostScope {
    pub fn new(inventory: &Arc<Inventory>, host: &str) -> Option<Self> {
        inventory.has_host(host).then(|| Self { inventory: inventory.clone(), host: host.to_owned() })
    }

    pub fn host(&self) -> &str {
        &self.host
    }

    pub fn names(&self) -> impl Iterator<Item = (&str, &Origin)> {
        self.inventory.variables_of(&self.host).into_iter().map(|(name, variable)| (name, &variable.origin))
    }

    /// Returns where the value that wins for this host was written.
    pub fn origin(&self, name: &str) -> Option<&Origin> {
        self.inventory.variable(&self.host, name).map(|variable| &variable.origin)
    }

    /// What `ansible.cfg` gives for a connection variable that is unset.
    pub fn default(&self, name: &str) -> Option<(&Value, &Origin)> {
        self.inventory.defaults.get(name).map(|variable| (&variable.value, &variable.origin))
    }

    /// Fails if one of the host's variable files could not be decrypted, since that file could set any variable.
    pub fn check_unsealed(&self) -> Result<()> {
        self.inventory.check_unsealed(&self.host)
    }

    /// Returns a variable's expanded value. A scalar keeps its spelling, even through `{{ other_variable }}`.
    pub fn get(&self, name: &str) -> Result<Option<Value>> {
        self.check_unsealed()?;
        let Some(variable) = self.inventory.variable(&self.host, name) else { return Ok(None) };
        if jinja::is_plain(&variable.value) {
            if variable.origin.is_secret {
                vault_mask::add_secret_value(&variable.value);
            }
            return Ok(Some(variable.value.clone()));
        }
        jinja::variable(name, &self.to_jinja()).map(Some).map_err(|problem| {
            problem.context(name).at(&variable.origin).remedy("Correct the expression, or give a plain value.")
        })
    }

    pub fn to_jinja(&self) -> jinja::Scope {
        jinja::Scope::new(JinjaVariables { inventory: self.inventory.clone(), host: self.host.clone() })
    }
}
