//! Checks, before a start, that a unit would run etcd with the planned settings.

use crate::engine::operation_state::Start;
use crate::engine::target::Target;
use crate::etcd::settings::variable_name;
use crate::etcd::{Feature, Role, Settings};
use crate::host::Step;
use crate::model::{EtcdInstance, Unit, is_pod};
use crate::problem::{Problem, Result};

pub fn own_data_dir<'a>(unit: &'a Unit, path: &'a str) -> Step<'a> {
    Step::OwnFolder { path, user: unit.user.as_deref().unwrap_or("root") }
}

/// Returns the unit, after checking that it would start etcd with the planned settings. A drop-in, a flag or a template
/// could override them.
pub async fn verified_unit(target: &Target<'_>, start: &Start<'_>) -> Result<Unit> {
    let config = start.config;
    let missing = || {
        Problem::new(format!("{} is missing or masked", config.unit))
            .remedy(format!("If it is masked, run `systemctl unmask {}`.", config.unit))
    };
    let unit = target.installed_unit().await?.ok_or_else(missing)?;

    let mut wanted = Settings::default();
    wanted.set("name", &config.name);
    wanted.set("data-dir", &config.data_dir);
    wanted.set("initial-advertise-peer-urls", &config.peer.url);
    wanted.set("initial-cluster", &start.initial_cluster);
    wanted.set("initial-cluster-state", start.state);
    wanted.set("config-file", "");
    let mut actual = unit.settings.clone();
    actual.set("data-dir", EtcdInstance { unit: Some(unit.clone()), process: None }.data_dir());
    let mut differences: Vec<String> =
        (wanted.iter().filter(|(key, value)| actual.get(key).unwrap_or_default() != *value))
            .map(|(key, value)| {
                format!("{} would be `{}`, not `{value}`", variable_name(key), actual.get(key).unwrap_or_default())
            })
            .collect();
    let doubled = unit.doubled_settings.iter().filter(|_| config.version.has(Feature::StrictFlags));
    differences
        .extend(doubled.map(|key| format!("--{key} and {} would both be set, which etcd refuses", variable_name(key))));
    differences.extend(actual.is_on("force-new-cluster").then(|| "force-new-cluster would be on".to_owned()));
    for role in Role::BOTH
        .into_iter()
        .filter(|role| config.endpoint(*role).tls.as_ref().is_some_and(|tls| tls.client_cert_auth))
    {
        differences.extend(
            (!actual.demands_certificates(role, config.version))
                .then(|| format!("the {} port would not require a client certificate", role.port_name())),
        );
    }
    if differences.is_empty() {
        target.host.grant_access(&unit, &config.conf_dir, &config.paths_read()).await?;
        return Ok(unit);
    }
    Err(Problem::new(format!(
        "{} would not start etcd with the settings written to {}",
        config.unit, config.config_file
    ))
    .evidence(differences)
    .remedy(if is_pod(&config.unit) {
        "Remove whatever overrides those settings, in the manifest or in a template of your own.".to_owned()
    } else {
        format!(
            "Remove whatever overrides those settings: see `systemctl cat {}`, `systemctl show-environment`, and any \
         template of your own.",
            config.unit
        )
    }))
}
