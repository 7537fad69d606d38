//! What a host's disks hold: etcd's data folders, free space, and data that can't be seen.

use std::collections::BTreeMap;
use std::net::IpAddr;

use crate::address::Address;
use crate::etcd::{ClusterId, MemberId, Version, wal};
use crate::problem::Problem;

#[derive(Clone, Debug, Default)]
pub struct DiskFacts {
    pub package_version: Option<Version>,
    /// The version of each program that was asked about and that runs, by path.
    pub versions: BTreeMap<String, Version>,
    /// The backup folders that hold an etcd program from before an upgrade, by the program's version.
    pub kept_programs: BTreeMap<Version, String>,
    pub data: Vec<DataFolder>,
    /// If this is set, nothing may be concluded from `data`.
    pub hidden_data: Option<HiddenData>,
    /// The fault of each folder that was asked about and is unfit to hold data.
    pub storage_faults: BTreeMap<String, StorageFault>,
    pub free_bytes: BTreeMap<String, u64>,
    /// For each intended data folder that holds something other than this etcd's data, what was found there.
    pub tenants: BTreeMap<String, String>,
    /// The address this host would send from, for each destination that it has a route to.
    pub sources: BTreeMap<Address, IpAddr>,
    /// The destinations that turn out to be this host.
    pub own_addresses: Vec<Address>,
}

#[derive(Clone, Debug, Default)]
pub struct DataFolder {
    pub path: String,
    pub bytes: u64,
    pub db_bytes: u64,
    /// The cluster and member that the log belongs to, or `None` if the log is missing or unreadable.
    pub owner: Option<wal::Summary>,
    /// True if a package's auto-started etcd or a failed start made the folder, and no data was ever written to it.
    pub is_unused: bool,
    pub has_v2_keys: bool,
}

impl DataFolder {
    pub fn owner_ids(&self) -> Option<(ClusterId, MemberId)> {
        self.owner.as_ref().map(|owner| (owner.cluster, owner.member))
    }
}

#[derive(Clone, Debug, Default)]
pub struct HiddenData {
    pub problem: Problem,
    /// True if `--replace` may ignore this data, since a new member's data would go elsewhere.
    pub can_be_given_up: bool,
}

impl HiddenData {
    /// For a log or a database that exists but can't be read, because of a bad sector or a full disk on this machine.
    pub fn unreadable(problem: Problem) -> Self {
        Self { problem: problem.context("its data can't be checked").remedy("Run this again."), can_be_given_up: true }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum StorageFault {
    /// `declared_in` is /etc/fstab or the file of a mount unit.
    Unmounted {
        mount_point: String,
        declared_in: String,
    },
    DanglingLink {
        link: String,
        target: String,
    },
    InMemory {
        file_system: String,
    },
}

impl StorageFault {
    /// Whether the folder's real content may be somewhere that can't be seen now.
    pub fn hides_data(&self) -> bool {
        !matches!(self, Self::InMemory { .. })
    }

    pub fn explain(&self, folder: &str) -> Problem {
        match self {
            Self::Unmounted { mount_point, declared_in } => Problem::new(format!(
                "{mount_point} is not mounted, though {declared_in} says that it should be, so scaleup can't tell what \
                 {folder} holds"
            ))
            .remedy(format!(
                "Mount it, and run this again. If that volume is lost, mount a new one there, or {} {declared_in}.",
                if declared_in == "/etc/fstab" { "take its line out of" } else { "disable and remove" }
            )),
            Self::DanglingLink { link, target } => Problem::new(format!(
                "{link} is a link to {target}, which is missing, so scaleup can't tell what {folder} holds"
            ))
            .remedy(format!(
                "Mount the volume that has {target}, and run this again. If it is lost, create that folder."
            )),
            Self::InMemory { file_system } => Problem::new(format!(
                "{folder} is in memory ({file_system}), so etcd's data would be lost at the next reboot"
            ))
            .remedy("Set etcd_data_dir to a folder on a disk, or mount a disk there."),
        }
    }
}
