//! The operations that maintain a member.

use serde::Serialize;

use crate::address::Address;
use crate::etcd::{Alarm, Url, Version};
use crate::model::Setup;
use crate::model::redaction::shown;
use crate::plan::{
    Defragmentation, Disarming, Downgrade, KeyCopy, KeyDeletion, Renewal, Renumbering, ResumedRoll, Roll, SettingChange,
};
use crate::spec::Purpose;

#[derive(Serialize)]
#[serde(remote = "Roll")]
struct RollV1 {
    purpose: Purpose,
    before: Setup,
    image_before: Option<String>,
    settings: Vec<SettingChange>,
    changes_software: bool,
    moves: bool,
    restarts: bool,
    pauses_writes: bool,
    takes_snapshot: bool,
    new_peer_url: Option<Url>,
    raises_cluster_version: bool,
    is_forward_only: bool,
    renewals: Vec<Renewal>,
}

#[derive(Serialize)]
#[serde(remote = "Purpose", rename_all = "snake_case")]
enum PurposeV1 {
    Restart,
    Reconfigure,
    DisableV2,
    Certify,
    Encrypt,
    ClosePlaintext,
    Trust,
    Renew,
    Distrust,
    Renumber,
}

#[derive(Serialize)]
#[serde(remote = "Renumbering")]
struct RenumberingV1 {
    #[serde(flatten)]
    roll: Roll,
    old_address: Address,
    can_be_undone: bool,
    is_offline: bool,
}

#[derive(Serialize)]
#[serde(remote = "SettingChange")]
struct SettingChangeV1 {
    key: String,
    #[serde(serialize_with = "as_shown")]
    before: Option<String>,
    #[serde(serialize_with = "as_shown")]
    after: Option<String>,
}

#[derive(Serialize)]
#[serde(remote = "Renewal")]
struct RenewalV1 {
    cert_file: String,
    key_file: String,
    expires: i64,
    added_names: Vec<Address>,
}

#[derive(Serialize)]
#[serde(remote = "ResumedRoll")]
struct ResumedRollV1 {
    puts_back: bool,
    restarts: bool,
    pauses_writes: bool,
    awaits_health: bool,
}

#[derive(Serialize)]
#[serde(remote = "Downgrade")]
struct DowngradeV1 {
    target: Version,
    enables: bool,
}

#[derive(Serialize)]
#[serde(remote = "Defragmentation")]
struct DefragmentationV1 {
    db_bytes: u64,
    reclaimable_bytes: Option<u64>,
    pauses_writes: bool,
}

#[derive(Serialize)]
#[serde(remote = "Disarming")]
struct DisarmingV1 {
    alarm: Alarm,
}

#[derive(Serialize)]
#[serde(remote = "KeyCopy")]
struct KeyCopyV1 {
    from: String,
    path: String,
}

#[derive(Serialize)]
#[serde(remote = "KeyDeletion")]
struct KeyDeletionV1 {
    paths: Vec<String>,
}

printed_as! {
    Roll: RollV1,
    Purpose: PurposeV1,
    Renumbering: RenumberingV1,
    SettingChange: SettingChangeV1,
    Renewal: RenewalV1,
    ResumedRoll: ResumedRollV1,
    Downgrade: DowngradeV1,
    Defragmentation: DefragmentationV1,
    Disarming: DisarmingV1,
    KeyCopy: KeyCopyV1,
    KeyDeletion: KeyDeletionV1,
}

fn as_shown<S: serde::Serializer>(value: &Option<String>, serializer: S) -> Result<S::Ok, S::Error> {
    value.as_deref().map(shown).serialize(serializer)
}
