//! The operations that create a cluster, change its members or recover it.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::address::Address;
use crate::etcd::wal::Position;
use crate::etcd::{ClusterId, MemberId, Url, Version};
use crate::plan::{
    Conversion, ForceSingleMember, HostOnly, InitialMember, Join, NewIdentity, Pods, Removal, Restoration, Retirement,
    Start, SurvivorRank,
};

#[derive(Serialize)]
#[serde(remote = "HostOnly")]
struct HostOnlyV1 {}

#[derive(Serialize)]
#[serde(remote = "Join")]
struct JoinV1 {
    as_learner: bool,
    voters_before: usize,
    costs_quorum: bool,
    restarts_for_tokens: bool,
    is_registered: bool,
    has_own_data: bool,
    unused_data: Vec<String>,
    replaces_version: Option<Version>,
}

#[derive(Serialize)]
#[serde(remote = "InitialMember")]
struct InitialMemberV1 {
    #[serde(flatten)]
    join: Join,
    discovery_srv: Option<Address>,
    is_bootstrap: bool,
    rewrites_config: bool,
}

#[derive(Serialize)]
#[serde(remote = "Pods")]
struct PodsV1 {
    config_dir: &'static str,
    manifests: Vec<String>,
    configs: Vec<String>,
    outdated: Vec<String>,
}

#[derive(Serialize)]
#[serde(remote = "Conversion")]
struct ConversionV1 {
    member_id: MemberId,
    stored_peer_url: String,
    needs_restart: bool,
    has_v2_keys: bool,
}

#[derive(Serialize)]
#[serde(remote = "Start")]
struct StartV1 {
    is_running: bool,
}

#[derive(Serialize)]
#[serde(remote = "Removal")]
struct RemovalV1 {
    member_id: MemberId,
    member_name: String,
    peer_urls: Vec<String>,
    client_urls: Vec<String>,
    is_learner: bool,
    is_replaced: bool,
    is_bootstrap: bool,
    #[serde(rename = "ailment")]
    unhealthy_reason: Option<String>,
    is_leader: bool,
    can_hand_over: bool,
    voters_before: usize,
}

#[derive(Serialize)]
#[serde(remote = "Retirement")]
struct RetirementV1 {
    data: Vec<String>,
    serves_elsewhere: bool,
    bootstrap_files: Vec<String>,
}

#[derive(Serialize)]
#[serde(remote = "ForceSingleMember")]
struct ForceSingleMemberV1 {
    members: Vec<SurvivorRank>,
    may_lose_writes: bool,
    replays_log: bool,
    log_damage: Option<String>,
    lost_entries: BTreeMap<String, u64>,
    new_identity: Option<NewIdentity>,
}

#[derive(Serialize)]
#[serde(remote = "NewIdentity")]
struct NewIdentityV1 {
    peer_url: Url,
    #[serde(rename = "cluster_id")]
    cluster: ClusterId,
}

#[derive(Serialize)]
#[serde(remote = "SurvivorRank")]
struct SurvivorRankV1 {
    host: String,
    position: Option<Position>,
    drawback: Option<String>,
}

#[derive(Serialize)]
#[serde(remote = "Restoration")]
struct RestorationV1 {
    snapshot_bytes: u64,
    snapshot_time: i64,
    snapshot_revision: i64,
    snapshot_keys: u64,
    snapshot_members: Vec<String>,
    snapshot_version: Option<String>,
    snapshot_v2_keys: Option<usize>,
    keeps_v2_keys_of: Option<String>,
    present_revision: Option<i64>,
    bumps_revision: bool,
    is_blank: bool,
}

printed_as! {
    HostOnly: HostOnlyV1,
    Join: JoinV1,
    InitialMember: InitialMemberV1,
    Pods: PodsV1,
    Conversion: ConversionV1,
    Start: StartV1,
    Removal: RemovalV1,
    Retirement: RetirementV1,
    ForceSingleMember: ForceSingleMemberV1,
    NewIdentity: NewIdentityV1,
    SurvivorRank: SurvivorRankV1,
    Restoration: RestorationV1,
}
