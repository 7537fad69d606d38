//! Chooses the inherited settings that name no path or listener. A rebuilt member keeps its own, and any other new
//! member gets the reference member's.

use super::reference_member::{ReferenceMember, ReferenceMembers};
use crate::etcd::settings::catalogue::{conflicts, expected_instead, is_removed};
use crate::etcd::settings::translation::translated;
use crate::etcd::settings::{is_carried_over, names_a_file};
use crate::etcd::upgrade::Usage;
use crate::etcd::{Settings, Version};
use crate::model::TRIAL_FOLDER;
use crate::plan::findings::Findings;
use crate::plan::inputs::Inputs;
use crate::plan::preflight::etcd_auth::is_authentication_on;
use crate::problem::Problem;

const QUOTA: &str = "quota-backend-bytes";

fn is_tuning(key: &str) -> bool {
    is_carried_over(key) && !names_a_file(key) && !key.starts_with("listen-") && key != "wal-dir"
}

pub fn inherited_tuning(
    inputs: &Inputs<'_>,
    findings: &mut Findings,
    references: &ReferenceMembers<'_>,
    version: Version,
) -> Settings {
    let members = references.reference_member.settings.filtered(|key, _| is_tuning(key) && !is_removed(key, version));
    let Some(own) = &references.own else { return members };
    let is_kept = |key: &str, value: &str| is_tuning(key) && !value.is_empty() && !is_removed(key, version);
    let mut kept = translated_for(inputs, own, version).filtered(is_kept);
    let members_value = |key: &str| members.get(key).unwrap_or_default();
    if kept.get("initial-cluster-token") == Some(TRIAL_FOLDER) {
        kept.set("initial-cluster-token", members_value("initial-cluster-token"));
    }
    // A bad setting may be the very reason why the member is being rebuilt.
    for key in unusable_keys(inputs, &kept, version) {
        if !kept.has_value(&key, members_value(&key)) {
            let cause = format!("this host's own {key} would not work, so it gets the members' value");
            findings.warn(Problem::new(cause).at(own.host.name));
            kept.set(&key, members_value(&key));
        }
    }
    kept
}

fn translated_for(inputs: &Inputs<'_>, own: &ReferenceMember<'_>, version: Version) -> Settings {
    let usage = Usage { has_authentication: is_authentication_on(inputs), has_v2_keys: false };
    let from = own.version.filter(|from| *from != version);
    from.and_then(|from| translated(&own.settings, from, version, usage).ok()).unwrap_or_else(|| own.settings.clone())
}

fn unusable_keys(inputs: &Inputs<'_>, settings: &Settings, version: Version) -> Vec<String> {
    let mistyped = settings.filtered(|key, value| expected_instead(key, value, version).is_some());
    let mut keys: Vec<String> = mistyped.iter().map(|(key, _)| key.to_owned()).collect();
    keys.extend(conflicts(settings).into_iter().flat_map(|conflict| conflict.keys));
    if settings.check_quota(inputs.cluster.db_bytes()).is_err() {
        keys.push(QUOTA.to_owned());
    }
    keys
}
