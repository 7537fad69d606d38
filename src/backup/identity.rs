//! Tells a cluster from another one that uses the same folder of a store, such as a copy that has its original's
//! inventory. A restore takes the newest backup, so the two must never save there in turns.

use std::collections::BTreeSet;
use std::fmt::Display;

use super::snapshot::Snapshot;
use crate::etcd::{ClusterId, MemberId};
use crate::model::{AtStoredAddress, Cluster, Observation};
use crate::problem::Problem;
use crate::spec::ClusterSpec;
use crate::wording::enumerated;

pub struct ClusterIdentity {
    id: ClusterId,
    members: Vec<MemberId>,
    /// The address of each member. For one that can't be reached at its peer URL, these are the addresses of its host.
    pub addresses: BTreeSet<String>,
    /// What a command needs to pick this cluster out of the inventory.
    option: String,
}

impl ClusterIdentity {
    pub const STORE_IS_TAKEN: &str = "store_of_another_cluster";

    pub fn of(spec: &ClusterSpec, observation: &Observation, cluster: &Cluster) -> Self {
        let mut addresses = BTreeSet::new();
        for observed in &cluster.members {
            let is_gone = cluster.stored_addresses.get(&observed.member.id) == Some(&AtStoredAddress::Nothing);
            match observed.member.routable_peer_url().filter(|_| !is_gone) {
                Some(url) => drop(addresses.insert(url.address.to_string())),
                None => addresses.extend(observed.host.iter().flat_map(|host| addresses_of(host, spec, observation))),
            }
        }
        let option = if spec.all_clusters.len() > 1 { format!(" --cluster {}", spec.name) } else { String::new() };
        Self { id: cluster.id, members: cluster.members.iter().map(|one| one.member.id).collect(), addresses, option }
    }

    /// Fails if `newest` may be another cluster's backup. A restore keeps the addresses, and replacing every member keeps
    /// the cluster's ID. The same member at another address may be a copy, and only the operator knows.
    pub fn require_own(&self, newest: &Snapshot, store: impl Display) -> Result<(), Problem> {
        let has_only_new_members = self.members.iter().all(|member| !newest.voters.contains(member));
        if !self.addresses.is_disjoint(&newest.addresses) || self.id == newest.cluster_id && has_only_new_members {
            return Ok(());
        }
        let cause = format!("this store has the backups of the cluster at {}", enumerated(&newest.addresses));
        Err(Problem::new(cause).at(store).with_code(Self::STORE_IS_TAKEN).remedy(format!(
            "If that cluster still runs there, give this one its own etcd_backup_to or etcd_cluster_name. If this one has \
             taken its place, run `scaleup backup --take-over{}`.",
            self.option
        )))
    }
}

/// Returns the address at which SSH reached a host, and the one that the inventory gives. Either may change by itself.
fn addresses_of(host: &str, spec: &ClusterSpec, observation: &Observation) -> Vec<String> {
    let Some(destination) = spec.host(host).map(|host| &host.access.destination) else { return Vec::new() };
    let dialled = observation.host(host).and_then(|facts| facts.ssh_address).map(|ip| ip.to_string());
    // Several hosts may be behind one address, on different ports.
    let port = destination.port.map(|port| format!(" port {port}")).unwrap_or_default();
    dialled.into_iter().chain([destination.host.clone()]).map(|address| address + &port).collect()
}
