//! Chooses the inherited settings that name no path or listener. A rebuilt member keeps its own, and any other newcomer
//! gets the reference member's.

use super::reference_member::{ReferenceMember, ReferenceMembers};
use crate::etcd::settings::catalogue::{conflicts, expected_instead, is_removed};
use crate::etcd::settings::translation::translated;
use crate::etcd::settings::{is_carried_over, names_a_file};
use crate::etcd::upgrade::Usage;
use crate::etcd::{Settings, Version};
use crate::model::TRIAL_FOLDER;
use crate::plan::Planner;
use crate::problem::Problem;

const QUOTA: &str = "quota-backend-bytes";

fn is_tuning(key: &str) -> bool {
    is_carried_over(key) && !names_a_file(key) && !key.starts_with("listen-") && key != "wal-dir"
}

impl Planner<'_> {
    pub fn inherited_tuning(&mut self, references: &ReferenceMembers<'_>, version: Version) -> Settings {
        let members =
            references.reference_member.settings.filtered(|key, _| is_tuning(key) && !is_removed(key, version));
        let Some(own) = &references.own else { return members };
        let is_kept = |key: &str, value: &str| is_tuning(key) && !value.is_empty() && !is_removed(key, version);
        let mut kept = self.translated_for(own, version).filtered(is_kept);
        let members_value = |key: &str| members.get(key).unwrap_or_default();
        if kept.get("initial-cluster-token") == Some(TRIAL_FOLDER) {
            kept.set("initial-cluster-token", members_value("initial-cluster-token"));
        }
        // A bad setting may be the very reason why the member is being rebuilt.
        for key in self.unusable_keys(&kept, version) {
            if !kept.has_value(&key, members_value(&key)) {
                let cause = format!("its own {key} would not work, so it gets the members'");
                self.warn(Problem::new(cause).at(own.host.name));
                kept.set(&key, members_value(&key));
            }
        }
        kept
    }

    fn translated_for(&self, own: &ReferenceMember<'_>, version: Version) -> Settings {
        let usage = Usage { has_authentication: self.has_authentication(), has_v2_keys: false };
        let from = own.version.filter(|from| *from != version);
        from.and_then(|from| translated(&own.settings, from, version, usage).ok())
            .unwrap_or_else(|| own.settings.clone())
    }

    fn unusable_keys(&self, settings: &Settings, version: Version) -> Vec<String> {
        let mistyped = settings.filtered(|key, value| expected_instead(key, value, version).is_some());
        let mut keys: Vec<String> = mistyped.iter().map(|(key, _)| key.to_owned()).collect();
        keys.extend(conflicts(settings).into_iter().flat_map(|conflict| conflict.keys));
        if settings.check_quota(self.cluster.db_bytes()).is_err() {
            keys.push(QUOTA.to_owned());
        }
        keys
    }
}
