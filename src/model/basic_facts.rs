//! The basic facts of a host: its system, and the etcd that is set up or running there.

use std::net::IpAddr;

use crate::etcd::Settings;
use crate::model::{EtcdInstance, HoldCopies, Process, Runtime, Unit};
use crate::wording::joined;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PackageManager {
    Dnf,
    Yum,
    Apt,
}

impl PackageManager {
    pub fn program(self) -> &'static str {
        match self {
            Self::Dnf => "dnf",
            Self::Yum => "yum",
            Self::Apt => "apt-get",
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct System {
    /// Identifies the running system. It is the same under any name that the host is reached by, and differs on a
    /// clone.
    pub boot: String,
    pub hostname: String,
    /// The output of `uname -m`.
    pub architecture: String,
    /// Where a running kubelet looks for static pods.
    pub manifest_folder: Option<String>,
    /// The etcd settings in the environment that systemd gives every service.
    pub default_settings: Settings,
    pub has_proxy: bool,
    pub addresses: Vec<IpAddr>,
    pub package_manager: Option<PackageManager>,
    /// Each container engine, with its path.
    pub engines: Vec<(Runtime, String)>,
    /// The folders in which those engines keep their containers and volumes.
    pub engine_stores: Vec<String>,
    /// The host folders that are mounted by containers whose name, image or command mentions etcd.
    pub container_folders: Vec<String>,
    /// Containers that have to do with etcd, and that their engine could not describe.
    pub unread_containers: Vec<String>,
    pub clock: Clock,
}

impl System {
    pub fn is_arm64(&self) -> bool {
        self.architecture == "aarch64"
    }

    pub fn can_run(&self, runtime: Runtime) -> bool {
        match runtime {
            Runtime::Package | Runtime::Binary => true,
            Runtime::Docker | Runtime::Podman => self.engine(runtime).is_some(),
            Runtime::StaticPod => self.manifest_folder.is_some(),
        }
    }

    pub fn engine(&self, runtime: Runtime) -> Option<&str> {
        self.engines.iter().find(|(engine, _)| *engine == runtime).map(|(_, path)| path.as_str())
    }
}

/// A host's time, with lower and upper bounds on how far it is ahead of the operator's clock.
#[derive(Clone, Copy, Debug, Default)]
pub struct Clock {
    pub now: i64,
    pub least_lead_ms: i64,
    pub most_lead_ms: i64,
}

impl Clock {
    /// How far this clock is certain to be ahead of `other` (or behind, if negative), whatever the network's delay.
    pub fn certain_lead_ms(self, other: Self) -> i64 {
        (self.least_lead_ms - other.most_lead_ms).max(0) + (self.most_lead_ms - other.least_lead_ms).min(0)
    }
}

#[derive(Clone, Debug, Default)]
pub struct BasicFacts {
    pub system: System,
    pub units: Vec<Unit>,
    pub instance: Option<EtcdInstance>,
    /// The host's other etcds, on other ports. Their units are not among `units`.
    pub other_instances: Vec<EtcdInstance>,
    /// The label of another etcd that runs on the same port, at another address.
    pub port_sharer: Option<String>,
    pub holds: HoldCopies,
}

impl BasicFacts {
    fn processes(&self) -> impl Iterator<Item = (Option<&str>, &Process)> {
        let found = self.instance.iter().chain(&self.other_instances);
        found.filter_map(|found| Some((found.unit.as_ref().map(|unit| unit.name.as_str()), found.process.as_ref()?)))
    }

    pub fn process_of(&self, unit: &str) -> Option<&Process> {
        self.processes().find(|(name, _)| *name == Some(unit)).map(|(_, process)| process)
    }

    /// The IDs of the etcd processes that don't belong to `unit`, separated by spaces for a script.
    pub fn processes_other_than(&self, unit: &str) -> String {
        joined(self.processes().filter(|(name, _)| *name != Some(unit)).map(|(_, process)| process.pid), " ")
    }
}
