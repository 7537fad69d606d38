//! One etcd on a host, and where its files are.

use super::path::{absolute, beneath, folder_of};
use crate::etcd::{Role, Settings};
use crate::model::{Runtime, Unit, is_trial_folder};

#[derive(Clone, Debug, Default)]
pub struct Process {
    pub pid: u32,
    pub settings: Settings,
    pub working_folder: String,
    pub age_seconds: u64,
    /// The path of the executable, as the process sees it.
    pub program: String,
    /// Who changed the YAML config after the process started, if anyone did. In that case `settings` may not be what
    /// the process runs with.
    pub config_edit: Option<Editor>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Editor {
    Scaleup,
    Another,
}

/// One etcd on a host: a unit, a running process, or both.
#[derive(Clone, Debug, Default)]
pub struct EtcdInstance {
    pub unit: Option<Unit>,
    pub process: Option<Process>,
}

impl EtcdInstance {
    /// The settings of the running process, or else those that the unit would start it with.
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
        absolute(path, folder)
    }

    /// The data folder, as etcd sees it.
    pub fn data_dir(&self) -> String {
        let settings = self.settings();
        self.absolute(&settings.get("data-dir").map_or_else(|| format!("{}.etcd", settings.name()), str::to_owned))
    }

    /// The data folder and any separate WAL folder, as etcd sees them.
    pub fn folders(&self) -> Vec<String> {
        [self.data_dir()].into_iter().chain(self.settings().get("wal-dir").map(|log| self.absolute(log))).collect()
    }

    /// The first of `folders` that the container does not mount from a folder of the host, if any.
    pub fn enclosed_folder(&self) -> Option<String> {
        let unit = self.unit.as_ref()?;
        self.folders().into_iter().find(|folder| unit.host_path(folder).is_none())
    }

    /// Whether a path that etcd uses is inside a standalone container, or in one of that container's volumes. Such a
    /// place belongs to the container engine, so no other member is set up in it.
    pub fn is_the_engines(&self, path: &str) -> bool {
        let Some(unit) = self.unit.as_ref().filter(|unit| unit.is_standalone()) else { return false };
        let mut volumes = unit.container.iter().flat_map(|container| &container.volumes);
        unit.host_path(path).is_none_or(|path| volumes.any(|volume| beneath(&path, volume).is_some()))
    }

    /// The folder of its certificates, as etcd sees it.
    pub fn conf_dir(&self) -> String {
        let settings = self.settings();
        let certificate = Role::BOTH.iter().find_map(|role| settings.get(&role.key("cert-file")));
        let folder = certificate.map(|file| folder_of(&self.absolute(file)).to_owned());
        folder.filter(|folder| !folder.is_empty()).unwrap_or_else(|| "/etc/etcd".to_owned())
    }

    /// The data folder, as the host sees it.
    pub fn host_data_dir(&self) -> String {
        let inside = self.data_dir();
        self.unit.as_ref().and_then(|unit| unit.host_path(&inside)).unwrap_or(inside)
    }

    /// The folders of all that this etcd stores, as the host sees them: `member`, and any separate WAL folder.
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

    /// The file that a TLS setting names for each port, as the host sees it.
    pub fn tls_files(&self, setting: &str) -> Vec<String> {
        let settings = self.settings();
        let inside = Role::BOTH.into_iter().filter_map(|role| Some(self.absolute(settings.get(&role.key(setting))?)));
        inside.map(|path| self.unit.as_ref().and_then(|unit| unit.host_path(&path)).unwrap_or(path)).collect()
    }

    /// The TCP ports that it listens on.
    pub fn ports(&self) -> Vec<u16> {
        let settings = self.settings();
        Role::BOTH.into_iter().flat_map(|role| settings.listeners(role)).map(|url| url.port).collect()
    }

    pub fn shares_a_port(&self, other: &Self) -> bool {
        self.ports().iter().any(|port| other.ports().contains(port))
    }

    /// The unit's name or else the process ID, for use in a message.
    pub fn label(&self) -> String {
        let process = || format!("process {}", self.process.as_ref().map_or(0, |process| process.pid));
        self.unit.as_ref().map_or_else(process, |unit| unit.name.clone())
    }

    /// Whether this is a trial etcd, left by a run that was killed during its checks.
    pub fn is_trial(&self) -> bool {
        is_trial_folder(&self.data_dir())
    }
}
