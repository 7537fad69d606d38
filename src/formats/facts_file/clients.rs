//! The clients in a facts file.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::NotStored;
use crate::address::Address;
use crate::etcd::{Settings, Url};
use crate::model::clients::patroni::StoredState;
use crate::model::clients::{
    ClientDetails, Patroni, PatroniReport, PatroniState, Program, ProgramKind, Runner, StoredEtcd, Syntax, TlsFiles,
};
use crate::model::{ClientFacts, Connection, HostFacts, Observed, OtherClients};
use crate::pki::Certificate;
use crate::problem::Problem;

#[derive(Serialize, Deserialize)]
#[serde(remote = "ClientFacts", default = "Default::default")]
struct ClientFactsV1 {
    host: HostFacts,
    programs: Vec<Program>,
    details: ClientDetails,
    #[serde(rename = "unwell")]
    unhealthy: BTreeSet<ProgramKind>,
    leading: BTreeSet<ProgramKind>,
    kubeadm: Option<Observed<StoredEtcd>>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "OtherClients", default = "Default::default")]
struct OtherClientsV1 {
    hosts: BTreeMap<String, Observed<ClientFacts>>,
    connections: Vec<Connection>,
    unknown: Vec<Problem>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Connection")]
struct ConnectionV1 {
    host: String,
    program: Option<String>,
    members: BTreeSet<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Program", default = "Default::default")]
struct ProgramV1 {
    kind: ProgramKind,
    file: String,
    text: Option<String>,
    is_abridged: bool,
    syntax: Option<Syntax>,
    entries: Vec<String>,
    obstacle: Option<String>,
    implied_tls: Option<bool>,
    tls_files: TlsFiles,
    spare_tls_files: Option<TlsFiles>,
    borrows_tls_files: bool,
    user: Option<String>,
    runner: Runner,
    is_running: bool,
    health: Option<(Url, String)>,
    unfinished: Option<String>,
    has_unloaded_list: bool,
    started: Option<i64>,
    reaches_etcd: Option<bool>,
    patroni: Option<Patroni>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Syntax")]
enum SyntaxV1 {
    Manifest,
    Flag,
    Variable(String),
    Yaml(String),
    EventsOverride,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Runner")]
enum RunnerV1 {
    Nothing,
    Units(Vec<String>),
    Pod,
    MasterRestart,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "TlsFiles", default = "Default::default")]
struct TlsFilesV1 {
    ca: Option<String>,
    certificate: Option<String>,
    key: Option<String>,
    shared: Vec<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "ClientDetails", default = "Default::default")]
struct ClientDetailsV1 {
    certificates: BTreeMap<String, Vec<Certificate>>,
    written: BTreeMap<String, i64>,
    resolved: BTreeMap<Address, Vec<IpAddr>>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "StoredEtcd", default = "Default::default")]
struct StoredEtcdV1 {
    uid: String,
    external: Program,
    image_repository: Option<String>,
    image_tag: Option<String>,
    extra_args: Settings,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Patroni", default = "Default::default")]
struct PatroniV1 {
    uses_v2_api: bool,
    uses_proxies: bool,
    prefix: String,
    config_key: String,
    leased_key: Option<String>,
    user: Option<String>,
    #[serde(skip)]
    password: NotStored,
    reloads_login: bool,
    login_obstacle: Option<String>,
    restart_obstacle: Option<String>,
    has_newer_config: bool,
    state: PatroniState,
    stored: StoredState,
    #[serde(skip)]
    config: NotStored,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "PatroniState")]
enum PatroniStateV1 {
    NotAsked,
    Answers(PatroniReport),
    NotListening,
    Unknown(String),
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "PatroniReport", default = "Default::default")]
struct PatroniReportV1 {
    version: Vec<u32>,
    is_primary: bool,
    is_paused: bool,
    is_paused_by_scaleup: bool,
    sees_leader: bool,
    last_read: Option<i64>,
    reaches_etcd: bool,
    longest_cycle: u64,
    discovery_interval: u64,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "StoredState", default = "Default::default")]
struct StoredStateV1 {
    has_lease: bool,
    is_paused_by_scaleup: bool,
}

stored_as! {
    ClientFacts: ClientFactsV1,
    OtherClients: OtherClientsV1,
    Connection: ConnectionV1,
    Program: ProgramV1,
    Syntax: SyntaxV1,
    Runner: RunnerV1,
    TlsFiles: TlsFilesV1,
    ClientDetails: ClientDetailsV1,
    StoredEtcd: StoredEtcdV1,
    Patroni: PatroniV1,
    PatroniState: PatroniStateV1,
    PatroniReport: PatroniReportV1,
    StoredState: StoredStateV1,
}
