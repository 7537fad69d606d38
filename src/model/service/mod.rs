//! A `Unit` is whatever starts etcd on a host, with the settings that it would give etcd if it started now. It is a
//! systemd unit, a static pod (named by its manifest's path), or a container that no systemd unit runs.

pub mod command;
pub mod pod;
mod standalone;
mod systemd;
#[cfg(test)]
mod tests;

pub use self::pod::{is_pod, pod_host_path, waiting_place};
pub use self::standalone::standalone;
pub use self::systemd::property;
use super::config_format::yaml;
use super::env_file::{Variables, names_a_proxy};
use super::path::{absolute, beneath, name_of};
use crate::etcd::Settings;
use crate::etcd::settings::key_of_variable;
use crate::model::{ConfigFormat, Runtime};

/// A function that returns the text of a file on the host, or an empty string if the file is missing.
pub type Files<'a> = &'a dyn Fn(&str) -> String;

#[derive(Clone, Debug, Default)]
pub struct Unit {
    pub name: String,
    pub runtime: Runtime,
    pub is_active: bool,
    pub is_enabled: bool,
    pub user: Option<String>,
    pub working_folder: Option<String>,
    /// The path of etcd, if it is not in a container.
    pub program: Option<String>,
    /// The file in which the settings can be changed, as the host sees it.
    pub config_file: Option<String>,
    pub config_format: ConfigFormat,
    /// The variables in the config file, if that is an env file.
    pub config_variables: Variables,
    pub settings: Settings,
    /// The settings that are given in a place that overrides the config file, or that the config file must not repeat.
    pub fixed_settings: Settings,
    /// The settings that are given both as a flag and as a variable, which is fatal from etcd 3.4.
    pub doubled_settings: Vec<String>,
    pub has_proxy: bool,
    pub container: Option<Container>,
    /// False for a unit that doesn't start etcd itself, such as a backup job that reads the same env file.
    pub runs_etcd: bool,
    /// The files that make up the unit, other than a package's.
    pub own_files: Vec<UnitFile>,
    /// Other manifests that define the same pod. The kubelet may run any of them.
    pub duplicate_manifests: Vec<String>,
}

#[derive(Clone, Debug, Default)]
pub struct UnitFile {
    pub path: String,
    pub text: String,
    pub is_script: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Container {
    pub image: Option<String>,
    pub has_host_network: bool,
    /// Each mount's host path and container path.
    pub mounts: Vec<(String, String)>,
    pub name: Option<String>,
    /// The container's ID. It is known only for a container that no systemd unit runs.
    pub id: Option<String>,
    /// The host paths among its mounts that are the engine's own volumes.
    pub volumes: Vec<String>,
}

impl Unit {
    /// Whether it has a name that installers give to a host's main etcd.
    pub fn is_usual(&self) -> bool {
        let stem = name_of(&self.name).split('.').next().unwrap_or_default();
        ["etcd", "etcd_container"].contains(&stem)
    }

    /// The lines of its env file that are not etcd's settings.
    pub fn other_variables(&self) -> Variables {
        self.config_variables.clone().into_iter().filter(|(name, _)| key_of_variable(name).is_none()).collect()
    }

    /// Where a path that etcd uses is on the host. Returns `None` if it exists only inside the container.
    pub fn host_path(&self, path: &str) -> Option<String> {
        let Some(container) = &self.container else { return Some(path.to_owned()) };
        let mounted = container.mounts.iter().filter_map(|(outside, inside)| {
            let rest = beneath(path, inside)?;
            Some((rest.len(), format!("{outside}{rest}")))
        });
        mounted.min().map(|(_, path)| path).filter(|path| path.starts_with('/'))
    }

    /// The text of the unit or manifest that the settings are written into, if they have no file of their own.
    pub fn frame(&self) -> Option<&str> {
        self.own_files.iter().find(|file| Some(&file.path) == self.config_file.as_ref()).map(|file| file.text.as_str())
    }

    pub fn take_settings(&mut self, environment: &Variables, flags: &Settings) {
        let variables = Settings::from_variables(environment);
        self.doubled_settings =
            flags.iter().filter(|(key, _)| variables.get(key).is_some()).map(|(key, _)| key.to_owned()).collect();
        self.has_proxy = names_a_proxy(environment);
        self.settings = variables.overlaid_with(flags);
    }

    /// If etcd is given `--config-file`, takes the settings from that file. etcd then ignores every flag and variable.
    pub fn follow_config_file(self, files: Files<'_>) -> Self {
        let Some(given) = self.settings.get("config-file") else { return self };
        let path = self.host_path(&absolute(given, self.working_folder.as_deref().unwrap_or_default()));
        let Some(settings) = path.as_deref().and_then(|path| yaml::read(&files(path))) else { return self };
        Self {
            settings,
            config_file: path,
            config_format: ConfigFormat::Yaml,
            config_variables: Variables::new(),
            fixed_settings: Settings::default(),
            doubled_settings: Vec::new(),
            ..self
        }
    }
}
