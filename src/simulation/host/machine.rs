//! One simulated host: its files, its data folders, and the unit that Debian's etcd package has.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use super::scripts::ScriptResult;
use crate::etcd::{Settings, Url, Version};
use crate::model::env_file::Dialect;
use crate::simulation::etcd::process::Process;
use crate::simulation::etcd::state::MemberData;

/// This file holds the program's version, in place of the program.
pub const PROGRAM: &str = "/usr/bin/etcd";
pub const CONFIG: &str = "/etc/default/etcd";
pub const DATA_DIR: &str = "/var/lib/etcd/default";

#[derive(Clone)]
pub struct File {
    pub text: Arc<str>,
    /// The owner and the mode, as `stat -c '%U %a'` prints them.
    pub access: String,
}

impl File {
    pub fn of_root(text: &str) -> Self {
        Self { text: text.into(), access: "root 644".into() }
    }
}

#[derive(Clone)]
pub struct Machine {
    pub name: String,
    pub address: IpAddr,
    /// An address on another network. The host listens there, but connects from `address`.
    pub second_address: Option<IpAddr>,
    pub is_on: bool,
    /// Hosts reach each other only on the same side of a partition. The operator's machine is on side 0.
    pub side: u8,
    pub boot: u32,
    pub files: BTreeMap<String, File>,
    /// Each data folder that holds a member's data.
    pub data: BTreeMap<String, MemberData>,
    /// The checksum of each snapshot file.
    pub snapshot_files: BTreeMap<String, u32>,
    pub is_enabled: bool,
    pub process: Option<Process>,
    pub journal: Vec<String>,
    /// The ports that test_listener.sh holds open.
    pub held_ports: Vec<Url>,
    /// The claim of the run that locked this host last, and the results of that run's changing scripts.
    pub claim: Option<String>,
    pub finished_calls: BTreeMap<u64, ScriptResult>,
    /// A setting, and a part of its value. With such a value etcd exits as it starts, except in a trial start.
    pub rejected_setting: Option<(&'static str, &'static str)>,
    /// The config that this host's client has loaded, if the host has a client.
    pub client_endpoints: Option<Arc<str>>,
}

impl Machine {
    pub fn blank(number: u8) -> Self {
        Self {
            name: format!("h{number}"),
            address: [192, 0, 2, number].into(),
            second_address: None,
            is_on: true,
            side: 0,
            boot: 0,
            files: BTreeMap::new(),
            data: BTreeMap::new(),
            snapshot_files: BTreeMap::new(),
            is_enabled: false,
            process: None,
            journal: Vec::new(),
            held_ports: Vec::new(),
            claim: None,
            finished_calls: BTreeMap::new(),
            rejected_setting: None,
            client_endpoints: None,
        }
    }

    pub fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        [self.address].into_iter().chain(self.second_address)
    }

    pub fn has_address(&self, url: &Url) -> bool {
        self.addresses().any(|own| url.address.ip() == Some(own))
    }

    pub fn is_reached_by_ssh(&self) -> bool {
        self.is_on && self.side == 0
    }

    pub fn lose_power(&mut self) {
        (self.is_on, self.boot, self.process, self.claim) = (false, self.boot + 1, None, None);
        self.held_ports.clear();
    }

    pub fn boot_id(&self) -> String {
        format!("{}-{}", self.name, self.boot)
    }

    pub fn read(&self, path: &str) -> Option<Arc<str>> {
        self.files.get(path).map(|file| file.text.clone())
    }

    pub fn install(&mut self, version: &str) {
        self.files.insert(PROGRAM.into(), File::of_root(version));
        self.files.entry(CONFIG.into()).or_insert_with(|| File::of_root("## etcd(1) daemon options\n"));
    }

    pub fn installed_version(&self) -> Option<Version> {
        self.read(PROGRAM)?.parse().ok()
    }

    /// Returns the settings with which the unit would start etcd now.
    pub fn settings(&self) -> Settings {
        let of_unit = Settings::from_environment([("ETCD_NAME", self.name.as_str()), ("ETCD_DATA_DIR", DATA_DIR)]);
        let config = Dialect::Systemd.parse(&self.read(CONFIG).unwrap_or_default());
        of_unit.overlaid_with(&Settings::from_variables(&config))
    }

    pub fn rejects(&self, settings: &Settings) -> bool {
        let is_trial = settings.get("data-dir").is_some_and(|folder| folder.ends_with("/scaleup-trial"));
        let has = |(key, part)| settings.get(key).is_some_and(|value| value.contains(part));
        !is_trial && self.rejected_setting.is_some_and(has)
    }

    /// Returns the data of the etcd that runs here.
    pub fn member_data(&self) -> &MemberData {
        &self.data[&self.process.as_ref().unwrap().data_dir]
    }

    pub fn member_data_mut(&mut self) -> &mut MemberData {
        self.data.get_mut(&self.process.as_ref().unwrap().data_dir).unwrap()
    }

    pub fn runs_from(&self, data_dir: &str) -> bool {
        self.process.as_ref().is_some_and(|process| process.data_dir == data_dir)
    }
}
