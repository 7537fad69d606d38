//! Ansible's inventory: its sources, formats, precedence and vault. This module knows nothing of etcd.

mod ansible_cfg;
mod dir_order;
mod dynamic;
mod extra_vars;
mod file;
mod group_tree;
mod host_pattern;
mod host_range;
mod hostvars;
mod ini;
mod ini_tokens;
mod jinja_variables;
mod list_json;
mod model;
#[cfg(test)]
mod proptests;
mod sources;
mod subprocess;
#[cfg(test)]
mod tests;
mod vars_folders;
mod vault;
mod yaml;

use std::path::PathBuf;
use std::sync::Arc;

pub use self::ansible_cfg::Config;
pub use self::host_range::is_host_name;
pub use self::hostvars::HostScope;
pub use self::model::{DerivedGroup, Inventory};
use self::sources::Loader;
pub use self::vault::{VAULT_LOCKED, Vault};
use crate::input::Mistakes;
use crate::problem::Problem;

/// Loads the inventory from `sources`, or if there are none, from those that `config` names. Reports
/// every mistake it can find.
pub fn load(
    sources: &[PathBuf],
    extra_vars: &[String],
    config: &Config,
    vault: Vault,
    derived_groups: &[DerivedGroup],
) -> Result<Arc<Inventory>, Vec<Problem>> {
    let sources = if sources.is_empty() { &config.inventory() } else { sources };
    if sources.is_empty() {
        let remedy = "Pass --inventory FILE, or name it in ansible.cfg. `scaleup init DIR` writes an example.";
        return Err(vec![Problem::new("no inventory was given").remedy(remedy)]);
    }
    let inventory = Inventory::new(vault, config.connection_defaults());
    let mut loader = Loader { inventory, mistakes: Mistakes::default(), walker: Default::default(), config };
    loader.read_all(sources, derived_groups);
    let Loader { mut inventory, mut mistakes, .. } = loader;
    for argument in extra_vars {
        match extra_vars::parse(argument, &inventory.vault) {
            Ok(variables) => inventory.extra_vars.extend(variables),
            Err(problem) => mistakes.note(problem),
        }
    }
    finish(inventory, mistakes)
}

fn finish(mut inventory: Inventory, mut mistakes: Mistakes) -> Result<Arc<Inventory>, Vec<Problem>> {
    if !mistakes.has_stopped() {
        inventory.place_the_rest();
        inventory.trace_ancestry().unwrap_or_else(|problem| mistakes.note(problem));
    }
    mistakes.finish(Arc::new(inventory))
}

#[cfg(test)]
pub fn from_text(text: &str) -> Result<Arc<Inventory>, Vec<Problem>> {
    let (mut inventory, mut mistakes) = (Inventory::new(Vault::default(), Default::default()), Mistakes::default());
    let document = file::Document { text: text.to_owned(), origin: crate::input::Origin::new("hosts") };
    sources::read_document(&mut inventory, &document, &mut mistakes).map_err(|problem| vec![problem])?;
    finish(inventory, mistakes)
}
