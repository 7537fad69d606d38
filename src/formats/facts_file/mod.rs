//! The facts file: an observation without credentials, from which a plan can be made on any machine.

mod clients;
mod cluster;
mod data;
mod hosts;

use serde::{Deserialize, Serialize};

use crate::etcd::Settings;
use crate::input::vault_mask::mask_json;
use crate::model::clients::{Endpoint, Program};
use crate::model::redaction::{may_be_credential, without_credentials};
use crate::model::{EtcdInstance, HostFacts, Observation, Observed, Unit};
use crate::problem::{Problem, Result};
use crate::spec::ClusterSpec;
use crate::wording::joined;

const VERSION: u64 = 1;
const HIDDEN: &str = "(hidden)";

/// The type of a field that is left out of the file. When the file is read, that field gets its default value.
type NotStored = ();

#[derive(Serialize, Deserialize)]
struct Record {
    version: u64,
    observation: Observation,
}

/// The version is parsed first and by itself, since every other part of a newer file may differ.
#[derive(Deserialize)]
struct Header {
    version: Option<u64>,
}

pub fn write(observation: &Observation) -> Result<String> {
    let mut observation = observation.clone();
    for facts in observation.hosts.values_mut() {
        if let Observed::Known(facts) = facts {
            redact_host(facts);
        }
    }
    let unlisted = observation.cluster.iter_mut().flat_map(|cluster| cluster.other_clients.hosts.values_mut());
    for facts in observation.clients.values_mut().chain(unlisted) {
        if let Observed::Known(facts) = facts {
            facts.programs.iter_mut().for_each(abridge);
            if let Some(Observed::Known(stored)) = &mut facts.kubeadm {
                redact_settings(&mut stored.extra_args);
            }
        }
    }
    let mut json = serde_json::to_value(Record { version: VERSION, observation }).map_err(Problem::new)?;
    mask_json(&mut json);
    serde_json::to_string_pretty(&json).map_err(Problem::new)
}

/// Reads the observation, and narrows it to the hosts in `spec`. A host that the file lacks becomes `Unknown`.
pub fn read(text: &[u8], spec: &ClusterSpec) -> Result<Observation> {
    let garbled = |error: serde_json::Error| Problem::new(format!("is not a facts file: {error}"));
    let Header { version } = serde_json::from_slice(text).map_err(garbled)?;
    if let Some(version) = version.filter(|version| *version > VERSION) {
        return Err(Problem::new(format!("has facts of version {version}"))
            .remedy("Use the release of scaleup that wrote the file."));
    }
    let Record { observation: mut seen, .. } = serde_json::from_slice(text).map_err(garbled)?;
    let absent = |name: &String| {
        Problem::new("the facts file doesn't have this host")
            .at(name)
            .remedy("Run `scaleup gather` again, with this inventory.")
    };
    let mut hosts = std::mem::take(&mut seen.hosts);
    let mut clients = std::mem::take(&mut seen.clients);
    for (name, _) in spec.hosts() {
        seen.hosts.insert(name.clone(), hosts.remove(name).unwrap_or_else(|| Observed::Unknown(absent(name))));
    }
    for name in spec.clients.keys() {
        seen.clients.insert(name.clone(), clients.remove(name).unwrap_or_else(|| Observed::Unknown(absent(name))));
    }
    for observed in seen.cluster.iter_mut().flat_map(|cluster| &mut cluster.members) {
        observed.host.take_if(|host| spec.host(host).is_none());
        observed.may_be_healthy |= observed.host.as_ref().and_then(|host| seen.hosts.get(host)?.known()).is_none();
    }
    Ok(seen)
}

fn redact_host(facts: &mut HostFacts) {
    let basic_facts = &mut facts.basic_facts;
    redact_settings(&mut basic_facts.system.default_settings);
    basic_facts.units.iter_mut().for_each(redact_unit);
    for EtcdInstance { unit, process } in basic_facts.instance.iter_mut().chain(&mut basic_facts.other_instances) {
        unit.iter_mut().for_each(redact_unit);
        process.iter_mut().for_each(|process| redact_settings(&mut process.settings));
    }
    facts.installer_files.helpers.iter_mut().for_each(|(_, text, _)| *text = without_credentials(text.as_bytes()));
}

fn redact_unit(unit: &mut Unit) {
    [&mut unit.settings, &mut unit.fixed_settings].into_iter().for_each(redact_settings);
    unit.own_files.iter_mut().for_each(|file| file.text = without_credentials(file.text.as_bytes()));
    for (name, value) in &mut unit.config_variables {
        if may_be_credential(&format!("{name}={value}")) {
            *value = HIDDEN.into();
        }
    }
}

/// Hides the settings that may be credentials. A path is never hidden, whatever words are in it.
fn redact_settings(settings: &mut Settings) {
    let secret =
        settings.filtered(|key, value| !value.starts_with('/') && may_be_credential(&format!("{key}={value}")));
    secret.iter().for_each(|(key, _)| settings.set(key, HIDDEN));
}

/// Reduces a client's config to the addresses in it, since the rest may hold secrets.
fn abridge(program: &mut Program) {
    let places = |text: &String| {
        let lines = without_credentials(text.as_bytes());
        let places = Endpoint::all_in(&lines).into_iter().filter_map(|one| match one.port {
            Some(port) => (one.tls.is_some() || one.address.ip().is_some()).then(|| one.address.with_port(port)),
            None => one.address.ip().map(|ip| ip.to_string()),
        });
        if text.trim().is_empty() { String::new() } else { format!("# {}", joined(places, " ")) }
    };
    (program.text, program.is_abridged) = (program.text.as_ref().map(places), true);
}
