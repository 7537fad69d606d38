//! Makes up an observation of blank hosts for `render`, which connects to no host.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use super::{ConnectedCluster, Keyring, disk_query};
use crate::address::Address;
use crate::etcd::{Role, Version};
use crate::model::{DEFAULT_PROGRAM, DiskFacts, HostFacts, NoCluster, Observation, Observed, PackageManager, Runtime};
use crate::pki::Authority;
use crate::problem::{Problem, Result, all_or_problems};
use crate::spec::{ClusterSpec, MemberSpec, RuntimeSpec};

/// The version to assume if the inventory gives none. Of the built-in files, only a container's depend on it.
const ASSUMED_VERSION: &str = "3.5.0";
const MANIFEST_FOLDER: &str = "/etc/kubernetes/manifests";

/// Returns the made-up observation, and a copy of the spec with every address filled in. The copy has no leaving hosts
/// except the bootstrap host.
pub fn assume_blank_hosts(
    spec: &ClusterSpec,
    spare: Authority,
    now: i64,
) -> Result<(ClusterSpec, ConnectedCluster), Vec<Problem>> {
    let mut spec = spec.clone();
    spec.leaving.retain(|_, host| host.is_bootstrap);
    let domain = spec.bootstrap.discovery_srv.clone();
    let stated_version = spec.hosts().find_map(|(_, host)| host.stated_version());
    let settle = |(name, host): (&String, &mut MemberSpec)| {
        let addresses = settle_addresses(name, host, domain.as_ref());
        addresses.and_then(|()| require_version(host, stated_version)).map_err(|problem| problem.at(name))
    };
    all_or_problems(spec.members.iter_mut().chain(&mut spec.leaving).map(settle))?;
    spec.warnings = domain.iter().map(|domain| needed_records(&spec, domain)).collect();

    let keyring = Keyring::new(&spec, vec![spare]);
    let (cluster, authorities) = (Err(NoCluster::NoneRunning), keyring.known_authorities());
    let mut observation = Observation { hosts: BTreeMap::new(), cluster, authorities, clients: BTreeMap::new() };
    let asked = disk_query(&spec, &observation);
    let version = stated_version.or(ASSUMED_VERSION.parse().ok()).unwrap_or_default();
    for (name, host) in spec.hosts() {
        let mut facts = blank_host(host, host.stated_version().unwrap_or(version), &asked.space_in);
        facts.basic_facts.system.clock.now = now;
        observation.hosts.insert(name.clone(), Observed::Known(facts));
    }
    Ok((spec, ConnectedCluster { observation, keyring, hosts: BTreeMap::new(), client_hosts: BTreeMap::new() }))
}

/// Chooses the addresses that a host advertises and listens on. etcd must listen on an IP address, so it listens on all
/// of them unless the inventory gives one that is surely the host's own.
fn settle_addresses(name: &str, host: &mut MemberSpec, domain: Option<&Address>) -> Result<()> {
    let reached_by = [host.access.destination.host.as_str(), name].map(|text| text.parse::<Address>().ok());
    let mut known = host.stated_address().into_iter().chain(reached_by.into_iter().flatten());
    let advertised = known.find(|address| address.is_routable() && (domain.is_none() || address.ip().is_none()));
    let advertised = advertised.ok_or_else(|| match domain {
        Some(_) => Problem::new("an SRV record must point to a host name, and this host has none")
            .remedy("Set etcd_access_address to a host name."),
        None => Problem::new("the inventory does not say which address this host has").remedy("Set etcd_ip."),
    })?;
    let every_address: IpAddr = match advertised.ip() {
        Some(IpAddr::V6(_)) => Ipv6Addr::UNSPECIFIED.into(),
        _ => Ipv4Addr::UNSPECIFIED.into(),
    };
    let own = advertised.ip().filter(|_| host.access_address.is_none());
    host.ip = host.ip.or(own).or(Some(every_address));
    host.certificate_names.extend(host.access_address.replace(advertised).into_iter().chain(domain.cloned()));
    Ok(())
}

fn require_version(host: &MemberSpec, stated: Option<Version>) -> Result<()> {
    let is_container = |spec| !matches!(spec, RuntimeSpec::Exactly(Runtime::Package | Runtime::Binary));
    if stated.is_none() && host.runtime.is_some_and(is_container) {
        return Err(Problem::new("the inventory does not say which etcd version this host's container runs")
            .remedy("Set etcd_version."));
    }
    Ok(())
}

fn needed_records(spec: &ClusterSpec, domain: &Address) -> Problem {
    let record = |host: &MemberSpec| {
        let [with_tls, without] = host.settings.discovery_services(domain);
        let target = host.access_address.as_ref()?.with_port(host.peer_port.unwrap_or(Role::Peer.default_port()));
        Some(format!("{} → {target}", if spec.tls == Some(false) { without } else { with_tls }))
    };
    Problem::new("the SRV records are not checked")
        .evidence(spec.members.values().filter_map(record))
        .remedy("Before the hosts start, make sure that DNS returns exactly these records.")
}

fn blank_host(spec: &MemberSpec, version: Version, folders: &[String]) -> HostFacts {
    let disk_facts = DiskFacts {
        versions: [(DEFAULT_PROGRAM.to_owned(), version)].into(),
        free_bytes: folders.iter().map(|folder| (folder.clone(), u64::MAX)).collect(),
        ..DiskFacts::default()
    };
    let mut facts = HostFacts { disk_facts: Some(disk_facts), ..HostFacts::default() };
    facts.create_facts.available_versions = vec![version];
    let system = &mut facts.basic_facts.system;
    system.addresses.extend(spec.ip);
    system.package_manager = Some(PackageManager::Dnf);
    system.engines = Runtime::ENGINES.map(|engine| (engine, format!("/usr/bin/{}", engine.name()))).into();
    system.manifest_folder = Some(MANIFEST_FOLDER.to_owned());
    facts
}
