//! The inventory's groups that scaleup reads, and the hosts in each.

use std::collections::BTreeSet;

use crate::inventory::Inventory;
use crate::problem::Problem;
use crate::wording::near_miss;

const MAIN_GROUP: &str = "etcd";
const BROKEN_GROUP: &str = "broken_etcd";
const ESTABLISHED_GROUPS: [&str; 3] = [MAIN_GROUP, "etcd_cluster", BROKEN_GROUP];
const NEW_GROUP: &str = "new_etcd";
const LEAVING_GROUP: &str = "old_etcd";
const SPARE_GROUP: &str = "spare_etcd";
pub const BOOTSTRAP_GROUP: &str = "bootstrap_etcd";
pub const CLIENT_GROUPS: [&str; 3] = ["masters", "kube_control_plane", "etcd_clients"];

/// The hosts of one cluster, or of all clusters, by the part that they have.
pub struct Groups<'a> {
    pub wanted: BTreeSet<&'a str>,
    /// The hosts that are listed as members already, unlike those that are only in `[new_etcd]`.
    pub established: BTreeSet<&'a str>,
    pub broken: BTreeSet<&'a str>,
    pub leaving: BTreeSet<&'a str>,
    pub bootstrap: BTreeSet<&'a str>,
    /// The hosts that are only in `[spare_etcd]`.
    pub spares: BTreeSet<&'a str>,
    pub clients: BTreeSet<&'a str>,
    /// The hosts that are in no group, and are not wanted.
    pub overlooked: BTreeSet<&'a str>,
}

impl<'a> Groups<'a> {
    pub fn of(inventory: &'a Inventory) -> Self {
        let hosts_in_any = |groups: [&str; 3]| groups.iter().flat_map(|group| inventory.hosts_in(group)).collect();
        let is_member_group =
            |name: &str| name == NEW_GROUP || name != BROKEN_GROUP && ESTABLISHED_GROUPS.contains(&name);
        let others = if inventory.group_names().any(is_member_group) { NEW_GROUP } else { "ungrouped" };
        let (established, leaving): (BTreeSet<&str>, _) =
            (hosts_in_any(ESTABLISHED_GROUPS), inventory.hosts_in(LEAVING_GROUP));
        let wanted = &(&established | &inventory.hosts_in(others)) - &leaving;
        let mut overlooked = &inventory.hosts_in("ungrouped") - &wanted;
        overlooked.remove("localhost");
        Self {
            broken: inventory.hosts_in(BROKEN_GROUP),
            bootstrap: inventory.hosts_in(BOOTSTRAP_GROUP),
            spares: &(&inventory.hosts_in(SPARE_GROUP) - &wanted) - &(&leaving | &inventory.hosts_in(BOOTSTRAP_GROUP)),
            clients: hosts_in_any(CLIENT_GROUPS),
            wanted,
            established,
            leaving,
            overlooked,
        }
    }

    /// Returns the groups of the cluster that these `hosts` belong to.
    pub fn among(&self, hosts: &BTreeSet<&'a str>) -> Self {
        Self {
            wanted: &self.wanted & hosts,
            // Among several clusters, a bare list of hosts has no other way to say which hosts are members.
            established: if self.established.is_empty() { &self.wanted & hosts } else { &self.established & hosts },
            broken: &self.broken & hosts,
            leaving: &self.leaving & hosts,
            bootstrap: &self.bootstrap & hosts,
            spares: &self.spares & hosts,
            clients: &self.clients & hosts,
            overlooked: self.overlooked.clone(),
        }
    }

    pub fn etcd_hosts(&self) -> BTreeSet<&'a str> {
        &(&self.wanted | &self.leaving) | &(&self.bootstrap | &self.spares)
    }

    /// Whether any host is listed as a present member, even as one that is broken or is to leave.
    pub fn has_established_member(&self) -> bool {
        !self.established.is_empty() || !self.leaving.is_empty() && !self.wanted.is_empty()
    }
}

/// Returns each child of `[etcd]`, with its hosts.
pub fn subgroups(inventory: &Inventory) -> Vec<(&str, BTreeSet<&str>)> {
    inventory.children_of(MAIN_GROUP).map(|name| (name, inventory.hosts_in(name))).collect()
}

pub fn misspelt_groups(inventory: &Inventory) -> Vec<Problem> {
    let known = [&ESTABLISHED_GROUPS[..], &[NEW_GROUP, LEAVING_GROUP, BOOTSTRAP_GROUP, SPARE_GROUP]].concat();
    let warning = |name: &str| {
        let reversed = known.iter().copied().find(|group| group.rsplit('_').eq(name.split(['_', '-'])));
        let guess = near_miss(name, known.iter().copied()).or(reversed).filter(|guess| *guess != name)?;
        let hosts = inventory.hosts_in(name);
        let already_wanted = known.iter().any(|group| hosts.is_subset(&inventory.hosts_in(group)));
        (!already_wanted)
            .then(|| Problem::new(format!("scaleup does not use the group [{name}]; did you mean [{guess}]?")))
    };
    inventory.group_names().filter_map(warning).collect()
}
