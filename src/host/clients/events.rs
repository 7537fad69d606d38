//! A host's programs as clients of the cluster for Kubernetes events. An API server finds that cluster in
//! `--etcd-servers-overrides`, and kubeadm has the same value in its config.

use crate::model::clients::edit::EVENTS_OVERRIDE;
use crate::model::clients::{Program, ProgramKind, Syntax, flags};

/// Returns the endpoints for events in a value of `--etcd-servers-overrides`, separated by commas.
pub fn endpoints_in(overrides: &str) -> String {
    Syntax::EventsOverride.read(overrides).unwrap_or_default().join(",")
}

/// Returns `program` with the events cluster's endpoints in place of the main cluster's, or `None` if it doesn't use an
/// events cluster. `loaded` has the endpoints for events of each running API server.
pub fn as_client_of_events(program: Program, loaded: &[&str]) -> Option<Program> {
    let is_api_server = program.kind == ProgramKind::ApiServer;
    let is_in_config = program.text.as_ref().is_some_and(|text| !flags::overrides(text, EVENTS_OVERRIDE).is_empty());
    let is_in_process = is_api_server && loaded.iter().any(|list| !list.is_empty());
    if !(is_api_server || program.kind == ProgramKind::Kubeadm) || !is_in_config && !is_in_process {
        return None;
    }
    let read = match &program.text {
        Some(text) if is_in_config => Syntax::EventsOverride.read(text),
        _ => Err(format!("the API server runs with {EVENTS_OVERRIDE}, but that is not in this file")),
    };
    let (obstacle, entries) = (program.obstacle.or(read.clone().err()), read.unwrap_or_default());
    Some(Program {
        syntax: Some(Syntax::EventsOverride),
        has_unloaded_list: is_api_server && !loaded.is_empty() && !loaded.contains(&entries.join(",").as_str()),
        // The TLS settings are those of the main cluster, whose run adds them.
        spare_tls_files: None,
        entries,
        obstacle,
        ..program
    })
}
