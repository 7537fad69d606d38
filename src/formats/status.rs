//! What `status` and `guard` print of the planner's findings.

use std::collections::BTreeMap;
use std::net::IpAddr;

use serde::Serialize;

use crate::etcd::Comparison;
use crate::etcd::comparison::Method;
use crate::model::clients::ProgramKind;
use crate::plan::{Awaited, ClientStatus, DrainGuard, GuardVerdict};

#[derive(Serialize)]
#[serde(remote = "Comparison")]
struct ComparisonV1 {
    revision: i64,
    method: Method,
    values: BTreeMap<String, i64>,
    agree: bool,
}

#[derive(Serialize)]
#[serde(remote = "Method", rename_all = "snake_case")]
enum MethodV1 {
    Hash,
    KeyCount,
    Records,
}

#[derive(Serialize)]
#[serde(remote = "ClientStatus")]
struct ClientStatusV1 {
    host: String,
    program: ProgramKind,
    file: String,
    running: bool,
    reaches_etcd: Option<bool>,
    endpoints: Vec<String>,
    list_is_current: Option<bool>,
    certificate_expires: Option<i64>,
}

#[derive(Serialize)]
#[serde(remote = "GuardVerdict")]
struct GuardVerdictV1 {
    host: String,
    may_go_down: bool,
    role: Option<&'static str>,
    voters: usize,
    quorum: usize,
    remaining: Vec<String>,
    held: Vec<String>,
    unhealthy: Vec<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    other_clusters: BTreeMap<String, GuardVerdict>,
}

#[derive(Serialize)]
#[serde(remote = "Awaited", rename_all = "lowercase")]
enum AwaitedV1 {
    Command,
    Reboot,
    Health,
}

#[derive(Serialize)]
#[serde(remote = "DrainGuard")]
struct DrainGuardV1 {
    image: String,
    namespace: String,
    voters: usize,
    quorum: usize,
    nodes: Vec<String>,
    probe_host: IpAddr,
    probe_port: u16,
}

printed_as! {
    Comparison: ComparisonV1,
    Method: MethodV1,
    ClientStatus: ClientStatusV1,
    GuardVerdict: GuardVerdictV1,
    Awaited: AwaitedV1,
    DrainGuard: DrainGuardV1,
}
