//! The formats that a member's settings can be in. Every config is rendered as an env file, and then converted.

mod edit;
pub mod flags;
pub mod manifest;
pub mod mounts;
#[cfg(test)]
mod tests;
pub mod text;
pub mod yaml;

use super::env_file::{Dialect, Variables};
use crate::etcd::Settings;
use crate::etcd::settings::{is_managed, key_of_variable, variable_name};
use crate::problem::{Problem, Result};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ConfigFormat {
    /// An env file that systemd or a shell reads.
    #[default]
    Environment,
    /// An env file that docker or podman reads.
    ContainerEnvironment,
    /// etcd's own `--config-file`.
    Yaml,
    /// Flags on a unit's command line.
    Flags,
    /// Flags on a static pod's command line.
    Manifest,
}

impl ConfigFormat {
    pub fn dialect(self) -> Dialect {
        if self == Self::ContainerEnvironment { Dialect::Container } else { Dialect::Systemd }
    }

    pub fn is_env_file(self) -> bool {
        matches!(self, Self::Environment | Self::ContainerEnvironment)
    }

    /// Converts an env file to this format. `frame` is the unit or manifest to write the settings into. Settings that
    /// are `fixed` elsewhere are left out.
    pub fn carry(self, env_file: &str, frame: &str, fixed: &Settings) -> Result<String> {
        let variables = self.dialect().parse(env_file);
        let settings = Settings::from_variables(&variables).filtered(|key, _| fixed.get(key).is_none());
        let others: Variables = variables.into_iter().filter(|(name, _)| key_of_variable(name).is_none()).collect();
        let is_fixed = |line: &str| {
            line.split_once('=')
                .and_then(|(name, _)| key_of_variable(name))
                .is_some_and(|key| fixed.get(&key).is_some())
        };
        let carried = match self {
            Self::Environment | Self::ContainerEnvironment => {
                Some(env_file.split_inclusive('\n').filter(|line| !is_fixed(line)).collect())
            }
            Self::Yaml => yaml::write(&settings),
            Self::Flags => flags::write(frame, &settings, &others),
            Self::Manifest => manifest::write(frame, &settings, &others),
        };
        carried.ok_or_else(|| {
            Problem::new("its unit or manifest has no etcd command line that scaleup can add the settings to")
                .remedy("Make the unit or manifest run etcd directly. If you use your own template, check that too.")
        })
    }
}

/// Whether a variable must be removed from the unit or manifest. A setting that is a variable there stays one if it
/// can, since etcd ignores an unknown variable but refuses an unknown flag.
fn must_go(variable: &str, value: Option<&str>, settings: &Settings) -> bool {
    key_of_variable(variable).is_some_and(|key| is_managed(&key) || value.is_some() && value != settings.get(&key))
}

fn as_flags(settings: &Settings, variables: &[String]) -> impl Iterator<Item = String> {
    let flags = settings.iter().filter(|(key, _)| !variables.contains(&variable_name(key)));
    flags.map(|(key, value)| format!("--{key}={value}"))
}
