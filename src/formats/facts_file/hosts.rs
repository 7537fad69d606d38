//! A host in a facts file.

use std::collections::BTreeMap;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use crate::address::Address;
use crate::etcd::integrity::{Damage, Storage};
use crate::etcd::wal::Log;
use crate::etcd::{Answer, AuthStatus, Metrics, Settings, Version};
use crate::model::OtherInstancesTls;
use crate::model::env_file::Variables;
use crate::model::observation::RoleCertificates;
use crate::model::{
    BasicFacts, CaKeyFile, CaRotation, Clock, ConfigFormat, Container, CreateFacts, DiskFacts, Editor, EtcdInstance,
    Firewall, HoldCopies, HostFacts, InstallerFiles, Observed, PackageManager, Process, Rolling, Runtime,
    ServiceRecord, System, Unfinished, Unit, UnitFile,
};
use crate::pki::Certificate;
use crate::problem::Problem;

#[derive(Serialize, Deserialize)]
#[serde(remote = "HostFacts", default = "Default::default")]
struct HostFactsV1 {
    ssh_address: Option<IpAddr>,
    #[serde(rename = "survey")]
    basic_facts: BasicFacts,
    client: RoleCertificates,
    peer: RoleCertificates,
    #[serde(rename = "companions")]
    installer_files: InstallerFiles,
    #[serde(skip_serializing_if = "OtherInstancesTls::is_empty")]
    other_instances_tls: OtherInstancesTls,
    answer: Option<Observed<Answer>>,
    #[serde(rename = "inspection")]
    disk_facts: Option<DiskFacts>,
    log: Option<Result<Log, Damage>>,
    storage: Option<Storage>,
    v2_key_count: Option<usize>,
    owes_comparison: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    has_copied_config: bool,
    has_stale_trust: bool,
    unfinished: Option<Unfinished>,
    rolling: Option<Rolling>,
    ca_rotation: Option<CaRotation>,
    #[serde(rename = "vitals")]
    metrics: Option<Metrics>,
    #[serde(rename = "beginnings")]
    create_facts: CreateFacts,
    #[serde(rename = "admission")]
    auth_status: AuthStatus,
    unreadable_token_key: Option<String>,
    firewall: Option<Firewall>,
    ca_key_files: Option<Observed<Vec<CaKeyFile>>>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "OtherInstancesTls", default = "Default::default")]
struct OtherInstancesTlsV1 {
    certificates: BTreeMap<String, Certificate>,
    trust: Vec<Certificate>,
    ca_rotation: Option<CaRotation>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "BasicFacts", default = "Default::default")]
struct BasicFactsV1 {
    system: System,
    units: Vec<Unit>,
    #[serde(rename = "installation")]
    instance: Option<EtcdInstance>,
    #[serde(rename = "neighbours")]
    other_instances: Vec<EtcdInstance>,
    port_sharer: Option<String>,
    holds: HoldCopies,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "System", default = "Default::default")]
struct SystemV1 {
    boot: String,
    hostname: String,
    architecture: String,
    manifest_folder: Option<String>,
    default_settings: Settings,
    has_proxy: bool,
    addresses: Vec<IpAddr>,
    package_manager: Option<PackageManager>,
    engines: Vec<(Runtime, String)>,
    engine_stores: Vec<String>,
    container_folders: Vec<String>,
    unread_containers: Vec<String>,
    clock: Clock,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Clock", default = "Default::default")]
struct ClockV1 {
    now: i64,
    least_lead_ms: i64,
    most_lead_ms: i64,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "PackageManager")]
enum PackageManagerV1 {
    Dnf,
    Yum,
    Apt,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "EtcdInstance", default = "Default::default")]
struct EtcdInstanceV1 {
    unit: Option<Unit>,
    process: Option<Process>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Process", default = "Default::default")]
struct ProcessV1 {
    pid: u32,
    settings: Settings,
    working_folder: String,
    age_seconds: u64,
    program: String,
    config_edit: Option<Editor>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Editor")]
enum EditorV1 {
    Scaleup,
    Another,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Unit", default = "Default::default")]
struct UnitV1 {
    name: String,
    runtime: Runtime,
    is_active: bool,
    is_enabled: bool,
    user: Option<String>,
    working_folder: Option<String>,
    program: Option<String>,
    config_file: Option<String>,
    config_format: ConfigFormat,
    config_variables: Variables,
    settings: Settings,
    fixed_settings: Settings,
    doubled_settings: Vec<String>,
    has_proxy: bool,
    container: Option<Container>,
    runs_etcd: bool,
    own_files: Vec<UnitFile>,
    #[serde(rename = "twins")]
    duplicate_manifests: Vec<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "UnitFile", default = "Default::default")]
struct UnitFileV1 {
    path: String,
    text: String,
    is_script: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Container", default = "Default::default")]
struct ContainerV1 {
    image: Option<String>,
    has_host_network: bool,
    mounts: Vec<(String, String)>,
    name: Option<String>,
    id: Option<String>,
    volumes: Vec<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "RoleCertificates", default = "Default::default")]
struct RoleCertificatesV1 {
    chain: Vec<Certificate>,
    trust: Vec<Certificate>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "InstallerFiles", default = "Default::default")]
struct InstallerFilesV1 {
    certificates: Vec<(Certificate, [String; 2])>,
    helpers: Vec<(String, String, u32)>,
    missing_files: Vec<String>,
    #[serde(rename = "missing_wished_files")]
    missing_requested_files: Vec<String>,
    has_fixed_log_folder: bool,
    linked_log: Option<String>,
    data_on_other_disk: Option<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "CaKeyFile")]
struct CaKeyFileV1 {
    authority: Certificate,
    path: String,
    is_scaleups: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "CreateFacts", default = "Default::default")]
struct CreateFactsV1 {
    creation_mark: Option<String>,
    #[serde(rename = "relics")]
    leftover_files: Vec<String>,
    bootstrap_files: Vec<String>,
    #[serde(rename = "offered_versions")]
    available_versions: Vec<Version>,
    service_records: Option<Observed<Vec<ServiceRecord>>>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "ServiceRecord")]
struct ServiceRecordV1 {
    service: String,
    target: Address,
    port: u16,
    addresses: Vec<IpAddr>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Metrics", default = "Default::default")]
struct MetricsV1 {
    db_used_bytes: Option<u64>,
    wal_sync_seconds: Option<f64>,
    commit_seconds: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    compacted: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    compacted_at: Option<i64>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "AuthStatus")]
enum AuthStatusV1 {
    Open,
    Root,
    Untested,
    Denied(Problem),
}

stored_as! {
    HostFacts: HostFactsV1,
    OtherInstancesTls: OtherInstancesTlsV1,
    BasicFacts: BasicFactsV1,
    System: SystemV1,
    Clock: ClockV1,
    PackageManager: PackageManagerV1,
    EtcdInstance: EtcdInstanceV1,
    Process: ProcessV1,
    Editor: EditorV1,
    Unit: UnitV1,
    UnitFile: UnitFileV1,
    Container: ContainerV1,
    RoleCertificates: RoleCertificatesV1,
    InstallerFiles: InstallerFilesV1,
    CaKeyFile: CaKeyFileV1,
    CreateFacts: CreateFactsV1,
    ServiceRecord: ServiceRecordV1,
    Metrics: MetricsV1,
    AuthStatus: AuthStatusV1,
}
