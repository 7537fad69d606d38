//! `--limit`: which etcd hosts a run must leave alone, and the orders that can't be narrowed at all.

use super::Wish;
use crate::inventory::Inventory;
use crate::problem::{Problem, Result};
use crate::wording::joined;

impl Wish {
    /// Comes after `with_orders`.
    pub fn limited_to(mut self, pattern: &str, inventory: &Inventory) -> Result<Self> {
        let chosen = inventory.select(pattern).map_err(|problem| problem.at("--limit"))?;
        self.orders.spared =
            self.hosts().map(|(name, _)| name).filter(|name| !chosen.contains(&***name)).cloned().collect();
        self.orders.spared_clients = self.clients.keys().filter(|name| !chosen.contains(&***name)).cloned().collect();
        let (orders, spared) = (&self.orders, &self.orders.spared);
        let (cause, remedy) = match spared.intersection(&orders.replace).next() {
            _ if spared.is_empty() => return Ok(self),
            _ if spared.len() == self.hosts().count() && orders.spared_clients.len() == self.clients.len() => {
                ("it matches none of the etcd hosts".to_owned(), "Name a host that is wanted or leaving.")
            }
            _ if orders.goal.starts_over() => (
                format!("`recover` stops every old member, so it can't leave out {}", joined(spared, ", ")),
                "Run it without --limit. A host that is down is left out anyway.",
            ),
            _ if orders.prune => (
                "--prune removes members that are in no inventory, and so in no limit".to_owned(),
                "Run it without --limit, or list those members under [old_etcd].",
            ),
            Some(host) => (format!("it leaves out {host}, which --replace names"), "Add that host to --limit."),
            None => return Ok(self),
        };
        Err(Problem::new(cause).at("--limit").remedy(remedy))
    }
}
