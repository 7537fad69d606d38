//! The facts that bear on creating a cluster: signs of an earlier one, packages and DNS.

use std::net::IpAddr;

use crate::address::Address;
use crate::etcd::Version;
use crate::model::{HiddenData, HostFacts, Observed};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ServiceRecord {
    pub service: String,
    pub target: Address,
    pub port: u16,
    /// The addresses that the target resolves to on the host.
    pub addresses: Vec<IpAddr>,
}

#[derive(Clone, Debug, Default)]
pub struct CreateFacts {
    /// The path of the `Creating` marker, if a run has begun to create a cluster here and has not finished.
    pub creation_mark: Option<String>,
    /// A member's files, found where no unit names them.
    pub leftover_files: Vec<String>,
    /// The manifests and configs that were placed on a bootstrap host.
    pub bootstrap_files: Vec<String>,
    /// The etcd versions in the host's package repositories. They are read only if nothing else gives a new cluster's
    /// version.
    pub available_versions: Vec<Version>,
    pub service_records: Option<Observed<Vec<ServiceRecord>>>,
}

impl HostFacts {
    /// Why the host may have etcd data that can't be seen.
    pub fn hidden_data(&self) -> Option<&HiddenData> {
        self.disk_facts.as_ref()?.hidden_data.as_ref()
    }
}
