//! Every etcd on a host: each process with the unit that runs it, and each unit that would start one.

use crate::etcd::Settings;
use crate::host::exec::Records;
use crate::model::config_format::yaml;
use crate::model::{Editor, EtcdInstance, Process, Runtime, Unit};

/// Returns the host's etcds, most likely first: processes under the usual units, then any other process, then the units
/// whose etcd is not running.
pub fn candidates(records: &Records, units: &[Unit]) -> Vec<EtcdInstance> {
    let mut found: Vec<EtcdInstance> = records.sections("process").filter_map(|one| running(&one, units)).collect();
    found.sort_by_key(|found| (!found.unit.as_ref().is_some_and(Unit::is_usual), found.unit.is_none()));
    let has_peers = |unit: &Unit| unit.settings.has_routable_peer_url();
    let is_running = |unit: &Unit| found.iter().flat_map(|found| &found.unit).any(|other| other.name == unit.name);
    let is_member = |unit: &&Unit| unit.is_usual() || unit.is_standalone() || unit.runs_etcd && has_peers(unit);
    let mut idle: Vec<&Unit> = units.iter().filter(is_member).filter(|unit| !is_running(unit)).collect();
    // A container on its own network and with no peers is most likely some other program's etcd.
    let is_private = |unit: &Unit| {
        unit.is_standalone() && !has_peers(unit) && unit.container.iter().any(|one| !one.has_host_network)
    };
    idle.sort_by_key(|unit| {
        let is_container = unit.runtime.is_container();
        (!is_private(unit), unit.is_active, unit.is_enabled, has_peers(unit), unit.is_usual(), is_container)
    });
    found.extend(idle.into_iter().rev().map(|unit| EtcdInstance { unit: Some(unit.clone()), process: None }));
    found
}

fn running(section: &Records, units: &[Unit]) -> Option<EtcdInstance> {
    let process = process(section)?;
    let is_alike = |unit: &Unit, key: &str| unit.settings.get(key) == process.settings.get(key);
    let owns = |unit: &&Unit| match (unit.runtime == Runtime::StaticPod, section.has("contained")) {
        _ if unit.is_standalone() => is_in_container(section, unit),
        // The pod's manifest may have been edited or removed since the process started.
        (true, _) => section.has("in_pod") && (is_alike(unit, "name") || is_alike(unit, "listen-peer-urls")),
        (false, true) => {
            unit.is_active && unit.runtime.is_container() && !section.has("in_pod") && is_alike(unit, "name")
        }
        (false, false) => section.text("cgroup").lines().any(|line| line.split('/').any(|part| part == unit.name)),
    };
    // Skip a pod with its own network: it is a workload of the Kubernetes cluster that this host is a node of.
    if section.has("in_pod") && section.has("own_network") {
        return None;
    }
    let similarity =
        |unit: &&Unit| (unit.is_standalone(), ["listen-peer-urls", "data-dir", "name"].map(|key| is_alike(unit, key)));
    Some(EtcdInstance { unit: units.iter().filter(owns).rev().max_by_key(similarity).cloned(), process: Some(process) })
}

fn is_in_container(section: &Records, unit: &Unit) -> bool {
    let id = unit.container.as_ref().and_then(|container| container.id.as_deref());
    id.is_some_and(|id| ["cgroup", "container_files"].iter().any(|key| section.text(key).contains(id)))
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
    let config = section.text("config");
    let editor = if yaml::is_own(config) { Editor::Scaleup } else { Editor::Another };
    Some(Process {
        pid: section.text("process").parse().ok()?,
        settings: yaml::read(config).unwrap_or_else(|| environment.overlaid_with(&Settings::from_flags(arguments))),
        working_folder: section.text("folder").to_owned(),
        age_seconds: section.text("age").parse().unwrap_or(0),
        program: section.text("program").trim_end_matches(" (deleted)").to_owned(),
        config_edit: section.has("config_is_newer").then_some(editor),
    })
}
