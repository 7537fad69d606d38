//! Tells a cluster from another one that uses the same folder of a store, such as a copy that has its original's
//! inventory. A restore takes the newest backup, so the two must never save there in turns.

use std::collections::BTreeSet;
use std::fmt::Display;

use super::snapshot::Snapshot;
use crate::etcd::ClusterId;
use crate::model::{Cluster, Observation, ObservedMember};
use crate::problem::Problem;
use crate::spec::ClusterSpec;
use crate::wording::enumerated;

pub struct ClusterIdentity {
    /// `None` if the members have only loopback URLs. Then every etcd with the same settings has the same ID.
    id: Option<ClusterId>,
    /// The address of each member. For one on loopback, that is the address of its host.
    pub addresses: BTreeSet<String>,
}

impl ClusterIdentity {
    pub fn of(spec: &ClusterSpec, observation: &Observation, cluster: &Cluster) -> Self {
        let in_peer_url = |observed: &ObservedMember| Some(observed.member.routable_peer_url()?.address.to_string());
        let of_host = |observed: &ObservedMember| {
            let name = observed.host.as_deref()?;
            let dialled = observation.host(name).and_then(|facts| facts.ssh_address).map(|ip| ip.to_string());
            dialled.or_else(|| Some(spec.host(name)?.access.destination.host.clone()))
        };
        let members = || cluster.members.iter();
        Self {
            id: members().any(|observed| in_peer_url(observed).is_some()).then_some(cluster.id),
            addresses: members().filter_map(|observed| in_peer_url(observed).or_else(|| of_host(observed))).collect(),
        }
    }

    /// Fails if `newest` may be another cluster's backup. A restore keeps the addresses, and a change of members keeps
    /// the ID. If both differ, only the operator knows whether the other cluster is gone.
    pub fn require_own(&self, newest: &Snapshot, store: impl Display) -> Result<(), Problem> {
        if self.id == Some(newest.cluster_id) || !self.addresses.is_disjoint(&newest.addresses) {
            return Ok(());
        }
        let cause = format!("this store has the backups of the cluster at {}", enumerated(&newest.addresses));
        Err(Problem::new(cause).at(store).with_code(Self::STORE_IS_TAKEN).remedy(
            "If that cluster still runs, give this one its own etcd_backup_to or etcd_cluster_name. If this one has \
             taken its place, run `scaleup backup --take-over`.",
        ))
    }

    pub const STORE_IS_TAKEN: &str = "store_of_another_cluster";
}
