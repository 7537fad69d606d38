//! The names that appear in more than one format.

use serde::{Deserialize, Serialize};

use crate::etcd::Alarm;
use crate::etcd::wal::Position;
use crate::model::clients::ProgramKind;
use crate::model::{ConfigFormat, Firewall, Runtime};

#[derive(Serialize, Deserialize)]
#[serde(remote = "Runtime", rename_all = "snake_case")]
enum RuntimeV1 {
    Package,
    Binary,
    Docker,
    Podman,
    StaticPod,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "ConfigFormat", rename_all = "snake_case")]
enum ConfigFormatV1 {
    Environment,
    ContainerEnvironment,
    Yaml,
    Flags,
    Manifest,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Firewall", rename_all = "lowercase")]
enum FirewallV1 {
    Firewalld,
    Ufw,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "ProgramKind", rename_all = "lowercase")]
enum ProgramKindV1 {
    #[serde(rename = "kube-apiserver")]
    ApiServer,
    Kubeadm,
    OpenShift,
    Patroni,
    Template,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Alarm", rename_all = "UPPERCASE")]
enum AlarmV1 {
    NoSpace,
    Corrupt,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Position", default = "Default::default")]
struct PositionV1 {
    term: u64,
    index: u64,
}

stored_as! {
    Runtime: RuntimeV1,
    ConfigFormat: ConfigFormatV1,
    Firewall: FirewallV1,
    ProgramKind: ProgramKindV1,
    Alarm: AlarmV1,
    Position: PositionV1,
}
