//! The top of a facts file, and its cluster.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::NotStored;
use crate::etcd::{Alarm, Answer, ClusterId, KvHash, Member, MemberId, Permission, Status, Version};
use crate::model::{
    AtStoredAddress, ClientFacts, Cluster, HostFacts, KeyPlace, KnownAuthority, NoCluster, Observation, Observed,
    ObservedMember, OtherClients, User, Users,
};
use crate::pki::Certificate;
use crate::problem::Problem;

#[derive(Serialize, Deserialize)]
#[serde(remote = "Observation")]
struct ObservationV1 {
    hosts: BTreeMap<String, Observed<HostFacts>>,
    cluster: Result<Cluster, NoCluster>,
    authorities: Vec<KnownAuthority>,
    clients: BTreeMap<String, Observed<ClientFacts>>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "KnownAuthority")]
struct KnownAuthorityV1 {
    certificate: Certificate,
    keys: Vec<KeyPlace>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "KeyPlace")]
enum KeyPlaceV1 {
    Operator,
    Host { host: String, path: String },
    Spare,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "NoCluster")]
enum NoClusterV1 {
    NoneRunning,
    Several(Vec<String>),
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Cluster", default = "Default::default")]
struct ClusterV1 {
    id: ClusterId,
    #[serde(rename = "seats")]
    members: Vec<ObservedMember>,
    alarms: Option<Observed<BTreeSet<Alarm>>>,
    #[serde(rename = "accused")]
    corrupt_alarm_members: BTreeSet<MemberId>,
    #[serde(skip)]
    comparison: NotStored,
    unwritable: BTreeSet<MemberId>,
    other_clients: OtherClients,
    users: Option<Observed<Users>>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    gives_errors_as_messages: bool,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    stored_addresses: BTreeMap<MemberId, AtStoredAddress>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "AtStoredAddress")]
enum AtStoredAddressV1 {
    Nothing,
    Itself,
    Original,
    Unknown,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "ObservedMember")]
struct ObservedMemberV1 {
    member: Member,
    host: Option<String>,
    answer: Observed<Answer>,
    #[serde(rename = "fingerprint")]
    kv_hash: Option<KvHash>,
    #[serde(default)]
    #[serde(rename = "may_be_well")]
    may_be_healthy: bool,
    #[serde(default)]
    has_confirmed_record: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Member", default = "Default::default")]
struct MemberV1 {
    id: MemberId,
    name: String,
    peer_urls: Vec<String>,
    client_urls: Vec<String>,
    is_learner: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Answer")]
struct AnswerV1 {
    status: Status,
    members: Vec<Member>,
    #[serde(rename = "ailment")]
    unhealthy_reason: Option<String>,
    is_denied: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Status", default = "Default::default")]
struct StatusV1 {
    cluster: ClusterId,
    member: MemberId,
    version: Version,
    leader: Option<MemberId>,
    is_learner: bool,
    revision: i64,
    db_bytes: u64,
    db_used_bytes: Option<u64>,
    committed_index: u64,
    applied_index: u64,
    alarms: Vec<Alarm>,
    #[serde(rename = "accused")]
    corrupt_alarm_members: Vec<MemberId>,
    storage_version: Option<Version>,
    downgrade_target: Option<Version>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "KvHash")]
struct KvHashV1 {
    revision: i64,
    hash: u32,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Users", default = "Default::default")]
struct UsersV1 {
    has_authentication: bool,
    by_name: BTreeMap<String, User>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "User", default = "Default::default")]
struct UserV1 {
    roles: Vec<String>,
    permissions: Vec<Permission>,
    #[serde(rename = "has_wished_password")]
    has_requested_password: Option<bool>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Permission")]
struct PermissionV1 {
    kind: i32,
    key: Vec<u8>,
    range_end: Vec<u8>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Observed")]
enum ObservedV1<T> {
    Known(T),
    Unknown(Problem),
}

impl<T: Serialize> Serialize for Observed<T> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        ObservedV1::serialize(self, serializer)
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Observed<T> {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        ObservedV1::deserialize(deserializer)
    }
}

stored_as! {
    Observation: ObservationV1,
    KnownAuthority: KnownAuthorityV1,
    KeyPlace: KeyPlaceV1,
    NoCluster: NoClusterV1,
    Cluster: ClusterV1,
    AtStoredAddress: AtStoredAddressV1,
    ObservedMember: ObservedMemberV1,
    Member: MemberV1,
    Answer: AnswerV1,
    Status: StatusV1,
    KvHash: KvHashV1,
    Users: UsersV1,
    User: UserV1,
    Permission: PermissionV1,
}
