//! What kubespray's inventories say in their own way: tuning variables, groups, and the second cluster for events.

use std::sync::Arc;

use super::member::{setting, settings_of};
use super::reader::Reader;
use super::variables::Names;
use super::{AuthSpec, Bootstrap, ClusterSpec, MemberSpec, reader, variables as var};
use crate::address::Address;
use crate::etcd::{Settings, Url, settings};
use crate::input::Value;
use crate::inventory::{DerivedGroup, HostScope, Inventory};
use crate::problem::{Problem, Result};

pub const EVENTS_CLIENT_PORT: u16 = 2383;
pub const EVENTS_PEER_PORT: u16 = 2382;

/// kubespray makes this group when it runs, so its inventories have `group_vars/k8s_cluster` and no such group.
pub const DERIVED_GROUPS: &[DerivedGroup] = &[DerivedGroup {
    name: "k8s_cluster",
    sources: &["kube_control_plane", "kube_node", "calico_rr", "kube-master", "kube-node", "calico-rr"],
}];

/// Each variable, and the setting that it gives to both the main cluster and the events cluster.
const TUNING_OF_BOTH: [(Names, &str); 7] = [
    (var::HEARTBEAT_INTERVAL, "heartbeat-interval"),
    (var::ELECTION_TIMEOUT, "election-timeout"),
    (var::SNAPSHOT_COUNT, "snapshot-count"),
    (var::QUOTA_BACKEND_BYTES, "quota-backend-bytes"),
    (var::MAX_REQUEST_BYTES, "max-request-bytes"),
    (var::COMPACTION_RETENTION, "auto-compaction-retention"),
    (var::METRICS, "metrics"),
];
/// kubespray gives these to the main cluster only.
const TUNING_OF_MAIN: [(Names, &str); 4] = [
    (var::LOG_LEVEL, "log-level"),
    (var::MAX_SNAPSHOTS, "max-snapshots"),
    (var::MAX_WALS, "max-wals"),
    (var::LISTEN_METRICS_URLS, "listen-metrics-urls"),
];

/// Returns the settings that kubespray's variables give to a member of the main cluster. `ip` is the member's address.
pub fn tuning(reader: &mut Reader, scope: &HostScope, ip: Option<Address>) -> Settings {
    let mut tuning = Settings::default();
    match (reader.get(scope, var::METRICS_PORT, reader::port), ip) {
        (Some(port), Some(address)) => {
            tuning.set(
                "listen-metrics-urls",
                format!("{},{}", Url { tls: false, address, port }, Url::loopback(false, port)),
            );
        }
        (Some(_), None) => reader.warn(
            Problem::new("etcd_metrics_port is not applied, because the inventory gives no address to listen on")
                .remedy("Set `ip` for each host, or set etcd_listen_metrics_urls."),
        ),
        (None, _) => {}
    }
    tuning.overlaid_with(&read_each(reader, scope, &TUNING_OF_MAIN)).overlaid_with(&tuning_of_both(reader, scope))
}

fn tuning_of_both(reader: &mut Reader, scope: &HostScope) -> Settings {
    let mut tuning = read_each(reader, scope, &TUNING_OF_BOTH);
    if let Some(suites) = reader.get(scope, var::TLS_CIPHER_SUITES, comma_separated).filter(|text| !text.is_empty()) {
        tuning.set("cipher-suites", suites);
    }
    let (extra, unused) = reader.get(scope, var::EXTRA_VARS, extra_variables).unwrap_or_default();
    for name in unused {
        let problem = Problem::new(format!("scaleup does not apply {name} from etcd_extra_vars"));
        reader.warn(problem.remedy("The members keep the value that they have. Change it with kubespray."));
    }
    tuning.overlaid_with(&extra)
}

fn read_each(reader: &mut Reader, scope: &HostScope, variables: &[(Names, &str)]) -> Settings {
    variables.iter().filter_map(|(names, key)| reader.get(scope, names, |value| setting(key, value))).collect()
}

fn comma_separated(value: &Value) -> Result<String> {
    let name = |value: &Value| reader::word(value, "the name of a cipher suite", "_,");
    match value {
        Value::List(items) => Ok(items.iter().map(|item| name(&item.value)).collect::<Result<Vec<_>>>()?.join(",")),
        _ => name(value),
    }
}

/// Reads a map of environment variables. Returns the settings among them that an inventory may give, and the names of
/// the other variables.
fn extra_variables(value: &Value) -> Result<(Settings, Vec<String>)> {
    let Value::Map(entries) = value else { return Err(reader::expected(value, "a map of environment variables")) };
    let (mut given, mut unused) = (Settings::default(), Vec::new());
    for (name, node) in entries.iter() {
        match settings::key_of_variable(name).filter(|key| !settings::is_managed(key) && key != "wal-dir") {
            Some(key) => given.set(&key, setting(&key, &node.value)?.1),
            None => unused.push(name.escape_debug().to_string()),
        }
    }
    Ok((given, unused))
}

impl ClusterSpec {
    /// Returns the spec of the events cluster, which has the same hosts as this one. Returns `None` if the inventory
    /// doesn't enable it, or if its ports have already selected that cluster as the only one.
    pub(super) fn events_cluster(&self, inventory: &Arc<Inventory>) -> Option<Result<Self, Vec<Problem>>> {
        let has_events_port = |host: &MemberSpec| {
            host.client_port == Some(EVENTS_CLIENT_PORT) || host.peer_port == Some(EVENTS_PEER_PORT)
        };
        if !self.has_events_cluster || self.members.values().any(has_events_port) {
            return None;
        }
        let mut reader = Reader::default();
        let mut events = Self {
            has_events_cluster: false,
            name: self.name.for_events(),
            holds_events_of: Some(self.name.clone()),
            auth: AuthSpec::default(),
            bootstrap: Bootstrap::default(),
            warnings: Vec::new(),
            ..self.clone()
        };
        events.backup.iter_mut().for_each(|backup| backup.cluster = events.name.clone());
        events.leaving.retain(|_, host| !host.is_bootstrap);
        for (name, host) in events.members.iter_mut().chain(&mut events.leaving) {
            *host = host.for_events(&mut reader, &HostScope::new(inventory, name)?);
        }
        events.clients.values_mut().for_each(|client| *client = client.for_events());
        Some(reader.finish(events))
    }
}

impl MemberSpec {
    fn for_events(&self, reader: &mut Reader, scope: &HostScope) -> Self {
        // Only one of the two members can open a port that etcd_settings names.
        let shared = reader.get(scope, var::SETTINGS, settings_of).unwrap_or_default();
        let shared = shared.filtered(|key, _| !key.starts_with("listen-") && key != "log-outputs");
        Self {
            name: self.name.as_ref().map(|name| format!("{name}-events")),
            access_address: reader
                .get(scope, var::EVENTS_ACCESS_ADDRESS, reader::address)
                .or(self.access_address.clone()),
            client_port: Some(EVENTS_CLIENT_PORT),
            peer_port: Some(EVENTS_PEER_PORT),
            data_dir: reader.get(scope, var::EVENTS_DATA_DIR, reader::host_folder),
            settings: tuning_of_both(reader, scope).overlaid_with(&shared),
            // Another runtime's unit would get the name that the main member's unit has.
            insists_on_runtime: false,
            runtime: None,
            ..self.clone()
        }
    }
}
