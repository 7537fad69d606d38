//! The first look at a host: its system, and the etcd that is set up or running there.

use std::net::IpAddr;

use super::script::{Records, Script};
use super::{Host, Runtime, Unit, is_trial_folder};
use crate::etcd::{Role, Settings};
use crate::problem::{Problem, Result};

const SURVEY: Script = Script::reading(include_str!("scripts/survey.sh"), 30);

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
    /// The same under any name that a running system is reached by, and different on its clone.
    pub boot: String,
    pub is_arm64: bool,
    pub addresses: Vec<IpAddr>,
    pub package_manager: Option<PackageManager>,
    /// Each container engine, with its path.
    pub engines: Vec<(Runtime, String)>,
    pub clock: Clock,
}

impl System {
    pub fn engine(&self, runtime: Runtime) -> Option<&str> {
        self.engines.iter().find(|(engine, _)| *engine == runtime).map(|(_, path)| path.as_str())
    }
}

/// A host's time, and the range in which its lead over the operator's clock must lie.
#[derive(Clone, Copy, Debug, Default)]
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

#[derive(Clone, Debug, Default)]
pub struct Process {
    pub pid: u32,
    pub settings: Settings,
    pub working_folder: String,
    pub age_seconds: u64,
}

/// A unit, a running process, or both.
#[derive(Clone, Debug, Default)]
pub struct Installation {
    pub unit: Option<Unit>,
    pub process: Option<Process>,
}

#[derive(Clone, Debug, Default)]
pub struct Survey {
    pub system: System,
    pub units: Vec<Unit>,
    pub installation: Option<Installation>,
}

impl Installation {
    /// What it runs with, or else what it would start with.
    pub fn settings(&self) -> Settings {
        let running = self.process.as_ref().map(|process| &process.settings);
        running.or(self.unit.as_ref().map(|unit| &unit.settings)).cloned().unwrap_or_default()
    }

    pub fn runtime(&self) -> Option<Runtime> {
        self.unit.as_ref().map(|unit| unit.runtime)
    }

    pub fn image(&self) -> Option<&str> {
        self.unit.as_ref()?.container.as_ref()?.image.as_deref()
    }

    /// A path from the settings, made absolute.
    pub fn absolute(&self, path: &str) -> String {
        let running = self.process.as_ref().map(|process| process.working_folder.as_str());
        let folder = running.or(self.unit.as_ref().and_then(|unit| unit.working_folder.as_deref())).unwrap_or_default();
        let full = if path.starts_with('/') { path.to_owned() } else { format!("{folder}/{path}") };
        full.split('/').filter(|part| !part.is_empty() && *part != ".").flat_map(|part| ["/", part]).collect()
    }

    /// As etcd sees it.
    pub fn data_dir(&self) -> String {
        let settings = self.settings();
        self.absolute(&settings.get("data-dir").map_or_else(|| format!("{}.etcd", settings.name()), str::to_owned))
    }

    /// The folder of its certificates, as etcd sees it.
    pub fn conf_dir(&self) -> String {
        let settings = self.settings();
        let certificate = Role::BOTH.iter().find_map(|role| settings.get(&role.key("cert-file")));
        let folder = certificate.and_then(|file| Some(self.absolute(file).rsplit_once('/')?.0.to_owned()));
        folder.filter(|folder| !folder.is_empty()).unwrap_or_else(|| "/etc/etcd".to_owned())
    }

    /// As the host sees it.
    pub fn host_data_dir(&self) -> String {
        let inside = self.data_dir();
        self.unit.as_ref().and_then(|unit| unit.host_path(&inside)).unwrap_or(inside)
    }

    /// All that it stores, as the host sees it: its data, and its log if that is kept apart.
    pub fn stores(&self) -> Vec<String> {
        let log = self.settings().get("wal-dir").map(|folder| self.readable_path(folder));
        [format!("{}/member", self.host_data_dir())].into_iter().chain(log).collect()
    }

    pub fn log_folder(&self) -> String {
        self.stores().get(1).cloned().unwrap_or_else(|| format!("{}/member/wal", self.host_data_dir()))
    }

    /// Where root on the host can read what etcd sees at `path`.
    pub fn readable_path(&self, path: &str) -> String {
        let path = self.absolute(path);
        match (self.unit.as_ref().and_then(|unit| unit.host_path(&path)), &self.process) {
            (Some(outside), _) => outside,
            (None, Some(process)) => format!("/proc/{}/root{path}", process.pid),
            (None, None) => path,
        }
    }

    /// Left by a run that was killed during its checks.
    pub fn is_trial(&self) -> bool {
        is_trial_folder(&self.data_dir())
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
        let Some(host_ms) = records.text("clock").parse::<i64>().ok().map(|nanoseconds| nanoseconds / 1_000_000) else {
            return refuse("`date +%s%N` gave no time", "Install GNU coreutils.");
        };
        let clock = Clock { now: host_ms / 1000, least_lead_ms: host_ms - received, most_lead_ms: host_ms - sent };
        let units: Vec<Unit> = (records.sections("unit"))
            .filter_map(|section| Unit::parse(section.text("unit"), |path| records.text(&format!("file:{path}"))))
            .collect();
        Ok(Survey { system: system(&records, clock), installation: installation(&records, &units), units })
    }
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
    System {
        boot: records.text("boot").to_owned(),
        is_arm64: records.text("machine") == "aarch64",
        addresses: records.text("addresses").lines().filter_map(address).collect(),
        package_manager: managers.into_iter().find(|manager| tool(manager.program()).is_some()),
        engines: [Runtime::Docker, Runtime::Podman]
            .into_iter()
            .filter_map(|engine| Some((engine, tool(engine.name())?.to_owned())))
            .collect(),
        clock,
    }
}

/// Prefers what runs under the usual units, then anything that runs, then what is set to run.
fn installation(records: &Records, units: &[Unit]) -> Option<Installation> {
    let running = records.sections("process").filter_map(|section| {
        let process = process(&section)?;
        let owns = |unit: &&Unit| match section.has("contained") {
            true => unit.is_active && unit.runtime.is_container() && unit.settings.name() == process.settings.name(),
            false => section.text("cgroup").lines().any(|line| line.split('/').any(|part| part == unit.name)),
        };
        Some(Installation { unit: units.iter().find(owns).cloned(), process: Some(process) })
    });
    running.min_by_key(|found| (!found.unit.as_ref().is_some_and(Unit::is_usual), found.unit.is_none())).or_else(|| {
        let has_peers = |unit: &Unit| unit.settings.has_routable_peer_url();
        let members = units.iter().filter(|unit| unit.is_usual() || unit.runs_etcd && has_peers(unit));
        let unit = members.max_by_key(|unit| {
            (unit.is_active, unit.is_enabled, has_peers(unit), unit.is_usual(), unit.runtime.is_container())
        })?;
        Some(Installation { unit: Some(unit.clone()), process: None })
    })
}

fn process(section: &Records) -> Option<Process> {
    let words: Vec<String> = section.text("arguments").lines().map(str::to_owned).collect();
    let (_, arguments) = words.split_first()?;
    // `etcd gateway` and `etcd grpc-proxy` are not members.
    if arguments.first().is_some_and(|word| !word.starts_with('-') || word == "--version") {
        return None;
    }
    let environment =
        Settings::from_environment(section.text("environment").lines().filter_map(|line| line.split_once('=')));
    Some(Process {
        pid: section.text("process").parse().ok()?,
        settings: environment.overlaid_with(&Settings::from_flags(arguments)),
        working_folder: section.text("folder").to_owned(),
        age_seconds: section.text("age").parse().unwrap_or(0),
    })
}
