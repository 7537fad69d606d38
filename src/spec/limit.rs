//! `--limit`: works out which hosts a run must leave alone, and refuses the run options that can't be limited.

use std::collections::BTreeSet;

use super::ClusterSpec;
use crate::inventory::Inventory;
use crate::problem::{Problem, Result};
use crate::wording::joined;

impl ClusterSpec {
    /// Whether any of the cluster's hosts or clients is among `chosen`.
    pub fn has_any_of(&self, chosen: &BTreeSet<&str>) -> bool {
        self.accesses().into_keys().any(|name| chosen.contains(name.as_str()))
    }

    /// Must be called after `with_run_options`.
    pub fn limited_to(mut self, pattern: &str, inventory: &Inventory) -> Result<Self> {
        let chosen = inventory.select(pattern).map_err(|problem| problem.at("--limit"))?;
        self.run_options.outside_limit =
            self.hosts().map(|(name, _)| name).filter(|name| !chosen.contains(&***name)).cloned().collect();
        self.run_options.clients_outside_limit =
            self.clients.keys().filter(|name| !chosen.contains(&***name)).cloned().collect();
        let (run_options, outside_limit) = (&self.run_options, &self.run_options.outside_limit);
        let (cause, remedy) = match outside_limit.intersection(&run_options.replace).next() {
            _ if outside_limit.is_empty() => return Ok(self),
            _ if outside_limit.len() == self.hosts().count()
                && run_options.clients_outside_limit.len() == self.clients.len() =>
            {
                (
                    "the pattern matches none of the etcd hosts".to_owned(),
                    "Name a host that is to be a member, or one that is to be removed.",
                )
            }
            _ if run_options.goal.starts_over() => (
                format!("`recover` stops every old member, so it can't leave out {}", joined(outside_limit, ", ")),
                "Run it without --limit. A host that is down is left out anyway.",
            ),
            _ if run_options.prune => (
                "--prune removes members that are not in the inventory, so --limit can't include them".to_owned(),
                "Run it without --limit, or list those members under [old_etcd].",
            ),
            Some(host) => {
                (format!("the pattern leaves out {host}, which --replace names"), "Add that host to --limit.")
            }
            None => return Ok(self),
        };
        Err(Problem::new(cause).at("--limit").remedy(remedy))
    }
}
