//! Turns an inventory's variables into a typed wish, reporting all mistakes at once.

mod access;
mod certificates;
mod member;
mod reader;
#[cfg(test)]
mod tests;
mod vocabulary;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub use access::access_of;
pub use certificates::{SuppliedAuthority, SuppliedCertificates};
pub use member::{MemberWish, RuntimeWish};

use self::reader::Reader;
use crate::inventory::{HostScope, Inventory};
use crate::problem::Problem;
use crate::wording::near_miss;

const ESTABLISHED_GROUPS: [&str; 2] = ["etcd", "etcd_cluster"];
const NEW_GROUP: &str = "new_etcd";
const LEAVING_GROUP: &str = "old_etcd";
/// Part of the inventory's vocabulary, but not acted on.
const UNUSED_GROUPS: [&str; 2] = ["broken_etcd", "bootstrap_etcd"];

#[derive(Clone, Debug, Default)]
pub struct Wish {
    /// By inventory name, so that the order in the file never matters.
    pub members: BTreeMap<String, MemberWish>,
    pub tls: Option<bool>,
    pub authority: SuppliedAuthority,
    pub is_unmanaged: bool,
    pub warnings: Vec<Problem>,
}

pub fn read(inventory: &Arc<Inventory>) -> Result<Wish, Vec<Problem>> {
    let mut wish = Wish { warnings: inventory.warnings.clone(), ..Wish::default() };
    wish.warnings.extend(group_warnings(inventory));
    let established: BTreeSet<&str> = ESTABLISHED_GROUPS.iter().flat_map(|group| inventory.hosts_in(group)).collect();
    let scopes: Vec<HostScope> =
        wanted_hosts(inventory, &established).into_iter().filter_map(|host| HostScope::new(inventory, host)).collect();
    if scopes.is_empty() {
        let problem =
            Problem::new("the inventory lists no etcd host").evidence(wish.warnings.iter().map(Problem::to_string));
        return Err(vec![problem.remedy("Put the hosts under [etcd] or [new_etcd].")]);
    }

    let mut reader = Reader::default();
    for scope in &scopes {
        let only_new = !established.is_empty() && !established.contains(scope.host());
        wish.members.insert(scope.host().to_owned(), MemberWish::read(&mut reader, scope, only_new));
        for warning in vocabulary::near_misses(scope) {
            if !wish.warnings.contains(&warning) {
                wish.warnings.push(warning);
            }
        }
    }
    wish.tls = reader.shared(&scopes, vocabulary::TLS, reader::boolean);
    wish.authority = SuppliedAuthority::read(&mut reader, &scopes);
    let states = [("managed", false), ("unmanaged", true)];
    wish.is_unmanaged =
        reader.shared(&scopes, vocabulary::MANAGEMENT_STATE, |value| reader::one_of(value, &states)).unwrap_or(false);
    reader.finish(wish)
}

fn wanted_hosts<'a>(inventory: &'a Inventory, established: &BTreeSet<&'a str>) -> BTreeSet<&'a str> {
    let has_member_group = inventory.group_names().any(|name| name == NEW_GROUP || ESTABLISHED_GROUPS.contains(&name));
    let listed =
        if has_member_group { established | &inventory.hosts_in(NEW_GROUP) } else { inventory.hosts_in("ungrouped") };
    &listed - &inventory.hosts_in(LEAVING_GROUP)
}

fn group_warnings(inventory: &Inventory) -> Vec<Problem> {
    let known = [&ESTABLISHED_GROUPS[..], &[NEW_GROUP, LEAVING_GROUP], &UNUSED_GROUPS].concat();
    let warning = |name: &str| {
        if UNUSED_GROUPS.contains(&name) && !inventory.hosts_in(name).is_empty() {
            return Some(Problem::new(format!("[{name}] is ignored: scaleup only grows a running cluster")));
        }
        let reversed = known.iter().copied().find(|group| group.rsplit('_').eq(name.split(['_', '-'])));
        let guess = near_miss(name, known.iter().copied()).or(reversed).filter(|guess| *guess != name)?;
        let hosts = inventory.hosts_in(name);
        let already_wanted = known.iter().any(|group| hosts.is_subset(&inventory.hosts_in(group)));
        (!already_wanted)
            .then(|| Problem::new(format!("the group [{name}] means nothing to scaleup; did you mean [{guess}]?")))
    };
    inventory.group_names().filter_map(warning).collect()
}
