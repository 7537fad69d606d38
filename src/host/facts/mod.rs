//! Reads the `BasicFacts` of a host: its system, and the etcd that is set up or running there.

pub mod containers;
pub mod data_dirs;
pub mod dns_srv;
pub mod hidden_data;
pub mod installer_files;
mod instances;
pub mod select_instance;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use self::containers::mounted_folders;
use self::instances::candidates;
use super::Host;
use super::exec::{Records, Script};
use crate::etcd::Settings;
use crate::model::env_file::{Dialect, names_a_proxy};
use crate::model::{BasicFacts, Clock, HoldCopies, PackageManager, Runtime, System, Unit};
use crate::problem::{Problem, Result};

const FACTS: Script = Script::reading(
    source!("../service/static_pod.lib.sh", "../service/container.lib.sh", "../markers/hold_list.sh", "facts.sh"),
    30,
);
/// Files are fetched in rounds, because a script can name an env file, which can name a config file.
const FILE_ROUNDS: usize = 4;

impl Host {
    pub async fn basic_facts(&self) -> Result<BasicFacts> {
        let sent = unix_ms();
        let records = self.run(FACTS, &[]).await?;
        let received = unix_ms();
        let refuse = |cause: &str, remedy: &str| Err(Problem::new(cause).at(&self.name).remedy(remedy));
        if records.text("uid") != "0" {
            return Err(not_root().at(&self.name));
        }
        if !records.has("systemd") {
            return refuse("systemd is not running", "Use a host that boots with systemd.");
        }
        if records.has("systemd_is_silent") {
            return refuse(
                "systemd does not answer",
                "Get `systemctl status` to work on the host, by rebooting it if necessary.",
            );
        }
        let Some(host_ms) = records.text("clock").parse::<i64>().ok().map(|nanoseconds| nanoseconds / 1_000_000) else {
            return refuse("`date +%s%N` did not print the time", "Install GNU coreutils.");
        };
        let clock = Clock { now: host_ms / 1000, least_lead_ms: host_ms - received, most_lead_ms: host_ms - sent };
        let units = self.units(&records).await?;
        let found = candidates(&records, &units);
        Ok(BasicFacts {
            holds: HoldCopies::of(&records),
            ..self.selector.narrow(system(&records, clock), units, found)
        })
    }

    /// Parses the host's units. facts.sh sends the files that units usually name. Any other file is fetched once
    /// parsing shows that it is needed.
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
            let text =
                |path: &String| files.get(path).map(|file| crate::model::config_format::text::decode(&file.content));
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

pub fn not_root() -> Problem {
    Problem::new("the SSH user is not root").remedy("Set ansible_become=true, or ansible_user=root.")
}

fn unix_ms() -> i64 {
    (time::OffsetDateTime::now_utc().unix_timestamp_nanos() / 1_000_000).try_into().unwrap_or(0)
}

fn system(records: &Records, clock: Clock) -> System {
    let tool = |name: &str| records.get(&format!("tool:{name}"));
    // Debian can have dnf installed, and Fedora can have apt, so prefer the distribution's own.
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
