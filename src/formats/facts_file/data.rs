//! A host's data folders, write-ahead log and database in a facts file.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::NotStored;
use crate::address::Address;
use crate::etcd::database::Difference;
use crate::etcd::integrity::{Damage, Storage};
use crate::etcd::wal::{Log, Position, Replay};
use crate::etcd::{ClusterId, Member, MemberId, Version, database, wal};
use crate::model::{DataFolder, DiskFacts, HiddenData, StorageFault};
use crate::problem::Problem;

#[derive(Serialize, Deserialize)]
#[serde(remote = "DiskFacts", default = "Default::default")]
struct DiskFactsV1 {
    package_version: Option<Version>,
    versions: BTreeMap<String, Version>,
    kept_programs: BTreeMap<Version, String>,
    data: Vec<DataFolder>,
    hidden_data: Option<HiddenData>,
    storage_faults: BTreeMap<String, StorageFault>,
    free_bytes: BTreeMap<String, u64>,
    tenants: BTreeMap<String, String>,
    sources: BTreeMap<Address, IpAddr>,
    own_addresses: Vec<Address>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "DataFolder", default = "Default::default")]
struct DataFolderV1 {
    path: String,
    bytes: u64,
    db_bytes: u64,
    owner: Option<wal::Summary>,
    is_unused: bool,
    has_v2_keys: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "HiddenData", default = "Default::default")]
struct HiddenDataV1 {
    problem: Problem,
    can_be_given_up: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "StorageFault")]
enum StorageFaultV1 {
    Unmounted { mount_point: String, declared_in: String },
    DanglingLink { link: String, target: String },
    InMemory { file_system: String },
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "wal::Summary")]
struct LogSummaryV1 {
    cluster: ClusterId,
    member: MemberId,
    is_idle: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Log", default = "Default::default")]
struct LogV1 {
    cluster: ClusterId,
    member: MemberId,
    position: Position,
    members: Vec<Member>,
    version: Option<Version>,
    has_had_leader: bool,
    is_restored: bool,
    #[serde(skip)]
    indexes: NotStored,
    #[serde(rename = "accused")]
    corrupt_alarm_members: BTreeSet<MemberId>,
    removed: BTreeSet<MemberId>,
    eventual_members: Vec<Member>,
    ids: Vec<MemberId>,
    #[serde(skip)]
    state: NotStored,
    #[serde(skip)]
    end: NotStored,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Replay", default = "Default::default")]
struct ReplayV1 {
    highest_version: Option<Version>,
    has_v2_entries: bool,
    has_v2_requests: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Storage", default = "Default::default")]
struct StorageV1 {
    database: Option<database::Summary>,
    log_damage: Option<Damage>,
    database_damage: Option<Damage>,
    replay: Option<Replay>,
    last_index: u64,
    committed_index: u64,
    is_changing: bool,
    differences: BTreeMap<String, Difference>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Damage")]
enum DamageV1 {
    NoLog,
    Snapshot,
    Garbled { file: String, offset: u64 },
    Hole { file: String, offset: u64 },
    Truncated { file: String, offset: u64 },
    NoNextFile { file: String },
    Incomplete,
    LogIsBehind { log: u64, database: u64 },
    NoDatabase,
    Database(String),
    DatabaseIsBehind { database: u64, snapshot: u64 },
    WrongRevision(i64),
    WrongMember(MemberId),
    DiffersFromCluster(i64),
    AheadOfCluster { own: i64, theirs: i64 },
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "database::Summary", default = "Default::default")]
struct DatabaseSummaryV1 {
    consistent_index: u64,
    revision: i64,
    compacted: i64,
    finished_compaction: i64,
    key_count: u64,
    hash: u32,
    members: Vec<Member>,
    cluster_version: Option<Version>,
    storage_version: Option<Version>,
    wrong_revision: Option<i64>,
    #[serde(skip)]
    has_authentication: NotStored,
    #[serde(skip)]
    root_users: NotStored,
    #[serde(skip)]
    leases_and_users: NotStored,
    #[serde(skip)]
    has_garbled_removal: NotStored,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Difference", default = "Default::default")]
struct DifferenceV1 {
    shared: u64,
    differing: u64,
    #[serde(skip)]
    keys: NotStored,
}

stored_as! {
    DiskFacts: DiskFactsV1,
    DataFolder: DataFolderV1,
    HiddenData: HiddenDataV1,
    StorageFault: StorageFaultV1,
    wal::Summary: LogSummaryV1,
    Log: LogV1,
    Replay: ReplayV1,
    Storage: StorageV1,
    Damage: DamageV1,
    database::Summary: DatabaseSummaryV1,
    Difference: DifferenceV1,
}
