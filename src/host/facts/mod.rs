//! The first look at a host: its system, and the etcd that is set up or running there.

pub mod data_dirs;
pub mod dns_srv;
pub mod hidden_data;
pub mod installer_files;
mod instances;
pub mod select_instance;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use self::instances::candidates;
use super::env_file::{Dialect, names_a_proxy};
use super::exec::{Records, Script};
use super::unit::mounted_folders;
use super::{HoldCopies, Host, Installation, Process, Runtime, Unit};
use crate::etcd::Settings;
use crate::problem::{Problem, Result};
use crate::wording::joined;

const SURVEY: Script = Script::reading(
    concat!(
        include_str!("../service/static_pod.lib.sh"),
        include_str!("../service/container.lib.sh"),
        include_str!("../markers/hold_list.sh"),
        include_str!("facts.sh")
    ),
    30,
);
/// A script names an env file, which names a config file.
const FILE_ROUNDS: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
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

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct System {
    /// The same under any name that a running system is reached by, and different on its clone.
    pub boot: String,
    pub hostname: String,
    /// As `uname -m` says it.
    pub architecture: String,
    /// Where a running kubelet looks for static pods.
    pub manifest_folder: Option<String>,
    /// From the environment that systemd gives every service.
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

/// A host's time, and the range in which its lead over the operator's clock must lie.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Clock {
    pub now: i64,
    pub least_lead_ms: i64,
    pub most_lead_ms: i64,
}

impl Clock {
    /// How far ahead (or, if negative, behind) this clock is for certain, whatever the network's delay.
    pub fn certain_lead_ms(self, other: Self) -> i64 {
        (self.least_lead_ms - other.most_lead_ms).max(0) + (self.most_lead_ms - other.least_lead_ms).min(0)
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Survey {
    pub system: System,
    pub units: Vec<Unit>,
    pub installation: Option<Installation>,
    /// Other etcds, on other ports. Their units are not among `units`.
    pub neighbours: Vec<Installation>,
    /// Another that runs on the same port, at another address.
    pub port_sharer: Option<String>,
    pub holds: HoldCopies,
}

impl Survey {
    fn processes(&self) -> impl Iterator<Item = (Option<&str>, &Process)> {
        let found = self.installation.iter().chain(&self.neighbours);
        found.filter_map(|found| Some((found.unit.as_ref().map(|unit| unit.name.as_str()), found.process.as_ref()?)))
    }

    pub(super) fn process_of(&self, unit: &str) -> Option<&Process> {
        self.processes().find(|(name, _)| *name == Some(unit)).map(|(_, process)| process)
    }

    /// Their IDs, for a script.
    pub(super) fn processes_other_than(&self, unit: &str) -> String {
        joined(self.processes().filter(|(name, _)| *name != Some(unit)).map(|(_, process)| process.pid), " ")
    }
}

impl Host {
    pub async fn survey(&self) -> Result<Survey> {
        let sent = unix_ms();
        let records = self.run(SURVEY, &[]).await?;
        let received = unix_ms();
        let refuse = |cause: &str, remedy: &str| Err(Problem::new(cause).at(&self.name).remedy(remedy));
        if records.text("uid") != "0" {
            return Err(not_root().at(&self.name));
        }
        if !records.has("systemd") {
            return refuse("systemd is not running", "Use a host that boots with systemd.");
        }
        if records.has("systemd_is_silent") {
            return refuse("systemd does not answer", "Get `systemctl status` to work there, if need be by a reboot.");
        }
        let Some(host_ms) = records.text("clock").parse::<i64>().ok().map(|nanoseconds| nanoseconds / 1_000_000) else {
            return refuse("`date +%s%N` gave no time", "Install GNU coreutils.");
        };
        let clock = Clock { now: host_ms / 1000, least_lead_ms: host_ms - received, most_lead_ms: host_ms - sent };
        let units = self.units(&records).await?;
        let found = candidates(&records, &units);
        Ok(Survey { holds: HoldCopies::of(&records), ..self.focus.narrow(system(&records, clock), units, found) })
    }

    /// The script sends the files that units usually name. Any others are asked for once they are known.
    async fn units(&self, records: &Records) -> Result<Vec<Unit>> {
        let (mut fetched, missed) = (BTreeMap::<String, String>::new(), RefCell::new(BTreeSet::new()));
        let mut units = Vec::new();
        for _ in 0..FILE_ROUNDS {
            units = parse_units(records, &|path: &str| {
                let known = records.get(&format!("file:{path}")).or(fetched.get(path).map(String::as_str));
                missed.borrow_mut().extend(known.is_none().then(|| path.to_owned()));
                known.unwrap_or_default().to_owned()
            });
            let paths = missed.take();
            if paths.is_empty() {
                break;
            }
            let files = self.read_files(&paths.iter().map(String::as_str).collect::<Vec<_>>()).await?;
            let text = |path: &String| files.get(path).map(|file| super::config_format::text::decode(&file.content));
            fetched.extend(paths.iter().map(|path| (path.clone(), text(path).unwrap_or_default())));
        }
        Ok(units)
    }
}

fn parse_units(records: &Records, files: &dyn Fn(&str) -> String) -> Vec<Unit> {
    let defaults = Dialect::Container.parse(records.text("defaults"));
    let service = |properties| Unit::of_systemd(properties, &defaults, records.has("package"), files);
    let services: Vec<Unit> = records.all("unit").filter_map(service).collect();
    let containers = Unit::of_containers(records, &services, files);
    let manifests: Vec<Records> = records.sections("manifest").collect();
    let manifests = manifests.iter().map(|one| (one.text("manifest"), one.text("pod"), one.has("live")));
    services.into_iter().chain(Unit::of_manifests(manifests, files)).chain(containers).collect()
}

pub(super) fn not_root() -> Problem {
    Problem::new("the SSH user is not root").remedy("Set ansible_become=true, or ansible_user=root.")
}

fn unix_ms() -> i64 {
    (time::OffsetDateTime::now_utc().unix_timestamp_nanos() / 1_000_000).try_into().unwrap_or(0)
}

fn system(records: &Records, clock: Clock) -> System {
    let tool = |name: &str| records.get(&format!("tool:{name}"));
    // Debian can have dnf installed, and Fedora apt.
    let mut managers = [PackageManager::Dnf, PackageManager::Yum, PackageManager::Apt];
    if records.has("debian") {
        managers.rotate_right(1);
    }
    let address = |line: &str| line.split_whitespace().nth(3)?.split('/').next()?.parse().ok();
    let defaults = Dialect::Container.parse(records.text("defaults"));
    System {
        default_settings: Settings::from_variables(&defaults),
        has_proxy: names_a_proxy(&defaults),
        boot: records.text("boot").to_owned(),
        hostname: records.text("hostname").to_owned(),
        architecture: records.text("machine").to_owned(),
        manifest_folder: records.get("kubelet").map(str::to_owned),
        addresses: records.text("addresses").lines().filter_map(address).collect(),
        package_manager: managers.into_iter().find(|manager| tool(manager.program()).is_some()),
        engines: Runtime::ENGINES
            .into_iter()
            .filter_map(|engine| Some((engine, tool(engine.name())?.to_owned())))
            .collect(),
        engine_stores: records.all("engine_store").map(str::to_owned).collect(),
        container_folders: mounted_folders(records),
        unread_containers: records.all("unread_container").map(str::to_owned).collect(),
        clock,
    }
}
