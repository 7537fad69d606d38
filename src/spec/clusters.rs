//! Sorts an inventory's hosts into clusters by `etcd_cluster_name`, and reads the spec of each.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use super::groups::Groups;
use super::reader::Reader;
use super::{ClusterSpec, MemberSpec, read_spec, reader, variables as var};
use crate::address::Address;
use crate::etcd::{Member, Role};
use crate::input::{Value, jinja};
use crate::inventory::{HostScope, Inventory};
use crate::problem::{Problem, Result};
use crate::wording::{enumerated, joined, near_miss};

/// The limit on the etcd hosts of all clusters together. scaleup logs in to all of them at once.
const MAX_HOSTS_OF_ALL_CLUSTERS: usize = 1_000;
const LONGEST_NAME: usize = 63;
const MOST_HOSTS_NAMED: usize = 5;

/// A cluster's name. It is safe as the name of a folder.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ClusterName(String);

/// One of the inventory's clusters. A mistake in its variables is kept here, so that it doesn't stop the other clusters.
#[derive(Clone)]
pub struct ListedCluster {
    pub name: ClusterName,
    /// Its etcd hosts and its clients. They are known even if there is no spec.
    pub hosts: BTreeSet<String>,
    pub spec: Result<ClusterSpec, Vec<Problem>>,
}

/// An etcd host, as the other clusters of the inventory know it.
#[derive(Debug)]
pub struct ListedHost {
    name: String,
    addresses: Vec<Address>,
    ports: Vec<u16>,
}

impl Default for ClusterName {
    fn default() -> Self {
        Self("default".into())
    }
}

impl fmt::Display for ClusterName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl ClusterName {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Returns the name of the cluster that holds the Kubernetes events of this one.
    pub fn for_events(&self) -> Self {
        Self(if *self == Self::default() { "events".into() } else { format!("{self}-events") })
    }

    fn parse(value: &Value) -> Result<Self> {
        const WHAT: &str = "a name of up to 63 letters, digits and ._-, which starts with a letter or a digit";
        let name = reader::word(value, WHAT, "._-")?;
        let fits = name.len() <= LONGEST_NAME && name.starts_with(|c: char| c.is_ascii_alphanumeric());
        if fits { Ok(Self(name)) } else { Err(reader::expected(value, WHAT)) }
    }
}

/// Returns the clusters, sorted by name, each followed by its events cluster if it has one. This fails only if it is
/// unclear which cluster a host belongs to.
pub fn read_clusters(inventory: &Arc<Inventory>) -> Result<Vec<ListedCluster>, Vec<Problem>> {
    // All hosts share one Jinja limit, since a group's expression is expanded once for each of its hosts.
    jinja::with_shared_limit(|| {
        let by_name = groups_by_cluster(inventory, Groups::of(inventory))?;
        let mut clusters = Vec::new();
        for (name, groups) in &by_name {
            let required = if by_name.len() > 1 { require_member(name, groups) } else { Ok(()) };
            let hosts: BTreeSet<String> =
                groups.etcd_hosts().union(&groups.clients).map(|host| (*host).to_owned()).collect();
            let spec = required.and_then(|()| read_spec(inventory, name, groups));
            let events = spec.as_ref().ok().and_then(|main| main.events_cluster(inventory));
            clusters.push(ListedCluster { name: name.clone(), hosts: hosts.clone(), spec });
            clusters.extend(events.map(|spec| ListedCluster { name: name.for_events(), hosts, spec }));
        }
        require_distinct_names(&clusters).map_err(|problem| vec![problem])?;
        keep_apart_on_shared_machines(&mut clusters);
        note_other_clusters(&mut clusters);
        Ok(clusters)
    })
}

fn groups_by_cluster<'a>(
    inventory: &'a Arc<Inventory>,
    all: Groups<'a>,
) -> Result<BTreeMap<ClusterName, Groups<'a>>, Vec<Problem>> {
    let etcd_hosts = all.etcd_hosts();
    let scopes = || etcd_hosts.union(&all.clients).filter_map(|host| Some((*host, HostScope::new(inventory, host)?)));
    if !scopes().any(|(_, scope)| var::CLUSTER_NAME.iter().any(|name| scope.origin(name).is_some())) {
        return Ok([(ClusterName::default(), all)].into());
    }
    if etcd_hosts.len() > MAX_HOSTS_OF_ALL_CLUSTERS {
        let cause = format!("the inventory lists {} etcd hosts, and the limit is 1,000", etcd_hosts.len());
        return Err(vec![Problem::new(cause).remedy("Check the ranges under [etcd], or split the inventory.")]);
    }

    let (mut reader, mut named, mut unnamed) = (Reader::default(), BTreeMap::<_, BTreeSet<&str>>::new(), Vec::new());
    for (host, scope) in scopes() {
        if etcd_hosts.contains(host) || reader.get(&scope, var::CLIENT_MANAGED, reader::boolean).unwrap_or(true) {
            match reader.get(&scope, var::CLUSTER_NAME, ClusterName::parse) {
                Some(name) => drop(named.entry(name).or_default().insert(host)),
                None => unnamed.push(host),
            }
        }
    }
    reader.finish(())?;
    let are_clients = unnamed.iter().all(|host| !etcd_hosts.contains(host));
    // The clients of an inventory's only cluster need not name it.
    if named.is_empty() || named.len() == 1 && are_clients {
        return Ok([(named.into_keys().next().unwrap_or_default(), all)].into());
    }
    if !unnamed.is_empty() {
        return Err(vec![unnamed_hosts(&unnamed, named.keys())]);
    }
    Ok(named.into_iter().map(|(name, hosts)| (name, all.among(&hosts))).collect())
}

fn unnamed_hosts<'a>(hosts: &[&str], names: impl Iterator<Item = &'a ClusterName>) -> Problem {
    let more = hosts.len().saturating_sub(MOST_HOSTS_NAMED);
    let shown = hosts.iter().take(MOST_HOSTS_NAMED).map(|host| (*host).to_owned());
    let shown = enumerated(shown.chain((more > 0).then(|| format!("{more} more"))));
    Problem::new(format!("etcd_cluster_name is set for some hosts, but not for {shown}")).remedy(format!(
        "Set it for every etcd host and every client, so that none is taken for a part of the wrong cluster. The names \
         in use are: {}.",
        joined(names, ", ")
    ))
}

/// Refuses a name that only new hosts, leaving hosts or clients have. A misspelt name would otherwise create a cluster.
fn require_member(name: &ClusterName, groups: &Groups<'_>) -> Result<(), Vec<Problem>> {
    if groups.has_established_member() {
        return Ok(());
    }
    let hosts = enumerated(groups.etcd_hosts().union(&groups.clients).take(MOST_HOSTS_NAMED));
    let problem = Problem::new(format!("etcd_cluster_name is {name} for {hosts}, but for no host under [etcd]"));
    Err(vec![problem.remedy("Correct the name. To create a new cluster, list its hosts under [etcd].")])
}

/// Names that differ only in case count as the same, since they may name the same folder of a backup store.
fn require_distinct_names(clusters: &[ListedCluster]) -> Result<()> {
    let mut seen = BTreeMap::new();
    for ListedCluster { name, .. } in clusters {
        if let Some(first) = seen.insert(name.as_str().to_lowercase(), name) {
            let problem = Problem::new(format!("two clusters are called {first} and {name}, which count as one name"));
            return Err(problem.remedy(
                "Correct etcd_cluster_name. With etcd_events_cluster_enabled, the events cluster takes a name too.",
            ));
        }
    }
    Ok(())
}

/// Tells each cluster about the others, so that the planner can notice a misspelt name.
fn note_other_clusters(clusters: &mut [ListedCluster]) {
    let describe = |spec: &ClusterSpec| {
        let host = |(name, host): (&String, &MemberSpec)| {
            let known_as = [name, &host.access.destination.host].map(|text| text.parse().ok());
            let addresses = known_as.into_iter().chain([host.stated_address()]).flatten().collect();
            ListedHost { name: name.clone(), addresses, ports: host.expected_ports() }
        };
        (spec.name.clone(), spec.hosts().map(host).collect())
    };
    let all = Arc::new(clusters.iter().flat_map(|cluster| &cluster.spec).map(describe).collect::<BTreeMap<_, _>>());
    clusters.iter_mut().flat_map(|cluster| &mut cluster.spec).for_each(|spec| spec.all_clusters = all.clone());
}

impl ClusterSpec {
    /// Returns the host of another cluster that has this member's name or address, and that cluster's name.
    pub fn listed_elsewhere(&self, member: &Member) -> Option<(&str, &ClusterName)> {
        let url = member.routable_peer_url()?;
        let is_there = |host: &&ListedHost| {
            (host.name == member.name || host.addresses.contains(&url.address)) && host.ports.contains(&url.port)
        };
        let mut others = self.all_clusters.iter().filter(|(name, _)| **name != self.name);
        others.find_map(|(name, hosts)| Some((hosts.iter().find(is_there)?.name.as_str(), name)))
    }

    /// Returns a larger cluster whose name this one's may be a misspelling of. Names that differ only in a number are taken
    /// to be meant.
    pub fn likely_meant_cluster(&self) -> Option<&str> {
        let letters = |name: &str| name.replace(|c: char| c.is_ascii_digit(), "");
        let larger = self.all_clusters.iter().filter(|(_, hosts)| hosts.len() > self.members.len());
        let names = larger.map(|(name, _)| name.as_str()).filter(|name| letters(name) != letters(self.name.as_str()));
        near_miss(self.name.as_str(), names)
    }
}

/// Where several clusters list one machine, makes sure that none of them can take another's etcd for its own.
fn keep_apart_on_shared_machines(clusters: &mut [ListedCluster]) {
    let mut by_machine = BTreeMap::<_, Vec<(ClusterName, String, Vec<u16>)>>::new();
    for spec in clusters.iter().flat_map(|cluster| &cluster.spec) {
        for (host, member) in spec.hosts() {
            let listing = (spec.name.clone(), host.clone(), member.expected_ports());
            by_machine.entry(member.access.machine()).or_default().push(listing);
        }
    }
    for ListedCluster { name, spec: outcome, .. } in clusters {
        let Ok(spec) = outcome else { continue };
        let mut problems = Vec::new();
        for (host, member) in spec.members.iter_mut().chain(&mut spec.leaving) {
            let listings = by_machine.get(&member.access.machine()).into_iter().flatten();
            for (other_name, other_host, ports) in listings.filter(|(other, ..)| other != name) {
                if let Some(port) = member.expected_ports().iter().find(|port| ports.contains(port)) {
                    let cause =
                        format!("this is the same machine as {other_host} in {other_name}, and both have port {port}");
                    let remedy = "Set etcd_client_port and etcd_peer_port to the ports of each cluster.";
                    problems.push(Problem::new(cause).at(host).remedy(remedy));
                }
                member.ports_of_other_clusters.extend(ports);
            }
        }
        if !problems.is_empty() {
            *outcome = Err(problems);
        }
    }
}

impl MemberSpec {
    /// Returns the ports that the inventory gives, or else etcd's default ports.
    fn expected_ports(&self) -> Vec<u16> {
        Role::BOTH.map(|role| role.pick(self.client_port, self.peer_port).unwrap_or(role.default_port())).into()
    }
}
