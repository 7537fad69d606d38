//! Turns an inventory's variables into a typed `ClusterSpec` for each cluster, and reports all mistakes at once.

mod archive;
mod autopilot;
mod backup;
mod bootstrap;
mod certificates;
mod client;
mod clusters;
mod connection;
mod groups;
mod kubespray;
mod limit;
mod maintenance;
mod member;
mod observe_options;
mod only_skip;
mod pdb;
mod reader;
mod root_login;
mod run_options;
mod run_state;
mod snapshot;
mod snapshot_input;
#[cfg(test)]
mod tests;
mod users;
mod variables;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub use self::autopilot::AutopilotSpec;
pub use self::backup::{BackupSpec, Keep, Location, Recipient};
pub use self::bootstrap::{Bootstrap, Content, SiteFile};
pub use self::certificates::{SuppliedAuthority, SuppliedCertificates};
pub use self::client::{ClientSpec, ListedMember};
pub use self::clusters::{ClusterName, ListedCluster, read_clusters};
pub use self::connection::{Access, access_of, local_access};
use self::groups::{CLIENT_GROUPS, Groups};
pub use self::kubespray::DERIVED_GROUPS;
pub use self::maintenance::{Maintenance, Purpose};
pub use self::member::{MemberSpec, RuntimeSpec};
pub use self::observe_options::{DataCheck, ObserveOptions};
pub use self::only_skip::OperationFilter;
pub use self::pdb::PdbSpec;
use self::reader::Reader;
pub use self::reader::parse_duration;
pub use self::root_login::RootCredentials;
pub use self::run_options::{Goal, RunOptions};
pub use self::run_state::RunState;
pub use self::snapshot::SnapshotFile;
pub use self::users::{AuthSpec, UserSpec};
use crate::inventory::{HostScope, Inventory, is_host_name};
use crate::problem::{Problem, all_or_problems};
use crate::wording::{choices, joined};

/// The limit on a cluster's members, leaving hosts and the bootstrap host together. etcd advises at most seven members, and the
/// work of checking that each host can reach the others grows with the square of their number.
const MAX_ETCD_HOSTS: usize = 100;
/// Client hosts are limited because scaleup logs in to each on every run, and changes them one at a time.
const MAX_CLIENT_HOSTS: usize = 1_000;

#[derive(Clone, Debug, Default)]
pub struct ClusterSpec {
    pub name: ClusterName,
    /// For kubespray's events cluster, the main cluster that has the same hosts.
    pub holds_events_of: Option<ClusterName>,
    /// Whether the inventory enables an events cluster beside this one.
    pub has_events_cluster: bool,
    /// The etcd hosts of every cluster in the inventory.
    pub all_clusters: Arc<BTreeMap<ClusterName, Vec<clusters::ListedHost>>>,
    /// The wanted members, sorted by inventory name so that the order in the file never matters.
    pub members: BTreeMap<String, MemberSpec>,
    pub leaving: BTreeMap<String, MemberSpec>,
    /// Hosts whose programs use the cluster.
    pub clients: BTreeMap<String, ClientSpec>,
    pub run_options: RunOptions,
    pub observe_options: ObserveOptions,
    pub run_state: RunState,
    pub bootstrap: Bootstrap,
    pub tls: Option<bool>,
    pub authority: SuppliedAuthority,
    pub root: RootCredentials,
    pub auth: AuthSpec,
    pub backup: Option<BackupSpec>,
    pub autopilot: AutopilotSpec,
    pub is_unmanaged: bool,
    pub warnings: Vec<Problem>,
}

impl ClusterSpec {
    /// Returns every etcd host: the wanted members, and then the leaving hosts.
    pub fn hosts(&self) -> impl Iterator<Item = (&String, &MemberSpec)> {
        self.members.iter().chain(&self.leaving)
    }

    pub fn host(&self, name: &str) -> Option<&MemberSpec> {
        self.members.get(name).or_else(|| self.leaving.get(name))
    }

    /// Returns the file that an option of `auth-token` named, if this run restores a backup that has it.
    pub fn saved_token_key(&self, option: &str) -> Option<&[u8]> {
        let Goal::Restore(file) = &self.run_options.goal else { return None };
        file.token_keys.get(option).map(secrecy::ExposeSecret::expose_secret)
    }

    pub fn with_run_options(self, run_options: RunOptions) -> Result<Self, Vec<Problem>> {
        let listed: Vec<&str> = self.hosts().map(|(name, _)| name.as_str()).collect();
        let unknown_host = |host: &String| {
            Err(Problem::new(format!("--replace names {host}, which is not one of the etcd hosts"))
                .remedy(choices(host, &listed)))
        };
        all_or_problems::<()>(run_options.replace.iter().filter(|host| self.host(host).is_none()).map(unknown_host))?;
        Ok(Self { run_options, ..self })
    }
}

/// Reads an inventory that has only one cluster.
#[cfg(test)]
pub fn read(inventory: &Arc<Inventory>) -> Result<ClusterSpec, Vec<Problem>> {
    let mut clusters = read_clusters(inventory)?;
    assert_eq!(clusters.len(), 1);
    clusters.remove(0).spec
}

/// Returns the warnings that concern the inventory as a whole, and not one of its clusters.
pub fn inventory_warnings(inventory: &Inventory) -> Vec<Problem> {
    [inventory.warnings.clone(), groups::misspelt_groups(inventory)].concat()
}

fn read_spec(inventory: &Arc<Inventory>, name: &ClusterName, groups: &Groups<'_>) -> Result<ClusterSpec, Vec<Problem>> {
    let mut spec = ClusterSpec { name: name.clone(), ..ClusterSpec::default() };
    let scopes: Vec<HostScope> = scopes_within_limit(inventory, &groups.wanted);
    if scopes.is_empty() {
        let problem = Problem::new("the inventory lists no etcd host")
            .evidence(inventory_warnings(inventory).iter().map(Problem::to_string));
        return Err(vec![problem.remedy("Put the hosts under [etcd] or [new_etcd].")]);
    }

    let (mut reader, etcd_hosts) = (Reader::default(), groups.etcd_hosts().len());
    if etcd_hosts > MAX_ETCD_HOSTS {
        let cause = format!("the inventory lists {etcd_hosts} etcd hosts, and the limit is {MAX_ETCD_HOSTS}");
        reader.complain(Problem::new(cause).remedy(
            "List only the members under [etcd]: a cluster usually has 3, 5 or 7. Check the ranges there, and under \
             [new_etcd] and [old_etcd]. Without those groups, every ungrouped host counts. For several clusters, set \
             etcd_cluster_name.",
        ));
    }
    // Ungrouped hosts count as members only while there is no member group. Without this check, adding [new_etcd] to a
    // bare list of hosts would drop them.
    let has_intact_member = !groups.established.is_subset(&groups.broken);
    if !groups.overlooked.is_empty() && !has_intact_member {
        let cause = format!(
            "there is a [new_etcd] but no host under [etcd], and these are in no group: {}",
            joined(&groups.overlooked, ", ")
        );
        reader.complain(Problem::new(cause).remedy("Put the members under [etcd]."));
    }
    let subgroups = groups::subgroups(inventory);
    for scope in &scopes {
        let host = scope.host();
        let only_new = has_intact_member && !groups.established.contains(host);
        let member = MemberSpec {
            is_broken: groups.broken.contains(host),
            subgroup: subgroups.iter().find(|(_, hosts)| hosts.contains(host)).map(|(name, _)| (*name).to_owned()),
            ..MemberSpec::read(&mut reader, scope, only_new)
        };
        spec.members.insert(host.to_owned(), member);
    }
    let mut seen = BTreeSet::new();
    let names = scopes.iter().flat_map(HostScope::names).filter(|(name, _)| seen.insert(*name));
    spec.warnings.extend(variables::near_misses(names));
    for scope in scopes_within_limit(inventory, &groups.leaving) {
        spec.leaving.insert(scope.host().to_owned(), MemberSpec::read(&mut reader, &scope, false));
    }
    for scope in scopes_within_limit(inventory, &groups.spares) {
        let spare = MemberSpec { is_spare: true, ..MemberSpec::read(&mut reader, &scope, true) };
        spec.leaving.insert(scope.host().to_owned(), spare);
    }
    spec.read_bootstrap(&mut reader, inventory, groups, &scopes);
    for (name, _) in spec.hosts().filter(|(name, _)| !is_host_name(name)) {
        let problem = Problem::new(format!("`{name}` is not a valid name for an etcd host"));
        reader.complain(problem.remedy("Use letters, digits and ._- in its inventory name."));
    }
    let clients: Vec<HostScope> = groups.clients.iter().filter_map(|host| HostScope::new(inventory, host)).collect();
    let names = clients.iter().flat_map(HostScope::names).filter(|(name, _)| seen.insert(*name));
    spec.warnings.extend(variables::near_misses(names));
    let client = |scope: &HostScope| Some((scope.host().to_owned(), ClientSpec::read(&mut reader, scope)?));
    spec.clients = clients.iter().filter_map(client).take(MAX_CLIENT_HOSTS + 1).collect();
    if spec.clients.len() > MAX_CLIENT_HOSTS {
        let groups = joined(CLIENT_GROUPS.map(|group| format!("[{group}]")), ", ");
        reader.complain(Problem::new("the inventory lists more than 1,000 client hosts").remedy(format!(
            "Check the ranges under {groups}, or set etcd_client_managed=false for hosts that scaleup is to leave alone."
        )));
    }
    spec.tls = reader.shared(&scopes, variables::TLS, reader::boolean);
    spec.authority = SuppliedAuthority::read(&mut reader, &scopes);
    spec.backup = BackupSpec::read(&mut reader, &scopes, name);
    spec.autopilot = AutopilotSpec::read(&mut reader, &scopes);
    spec.root = RootCredentials::read(&mut reader, &scopes);
    spec.auth = AuthSpec::read(&mut reader, &scopes, &spec.root);
    for (host, user) in spec.clients.iter().filter_map(|(host, client)| Some((host, client.user.as_ref()?))) {
        if !spec.auth.users.contains_key(user) {
            let problem = Problem::new(format!("etcd_client_user is {user}, and etcd_users has no such user"));
            reader.complain(problem.at(host).remedy("Add it to etcd_users, where the etcd hosts see that variable."));
        }
    }
    let states = [("managed", false), ("unmanaged", true)];
    let scopes: Vec<HostScope> = spec.hosts().filter_map(|(host, _)| HostScope::new(inventory, host)).collect();
    spec.is_unmanaged =
        reader.shared(&scopes, variables::MANAGEMENT_STATE, |value| reader::one_of(value, &states)).unwrap_or(false);
    spec.has_events_cluster = reader.shared(&scopes, variables::EVENTS_CLUSTER, reader::boolean).unwrap_or(false);
    spec.warnings.extend(reader.take_warnings());
    reader.finish(spec)
}

/// Returns the scopes of the first `MAX_ETCD_HOSTS` hosts. An inventory with more is refused, but the mistakes in those
/// first hosts are still worth reporting.
fn scopes_within_limit(inventory: &Arc<Inventory>, hosts: &BTreeSet<&str>) -> Vec<HostScope> {
    hosts.iter().take(MAX_ETCD_HOSTS).filter_map(|host| HostScope::new(inventory, host)).collect()
}
