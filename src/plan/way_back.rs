//! The two steps that interrupt a sole member must be undoable. This makes sure of it beforehand.

use std::collections::BTreeSet;

use super::roster::Settled;
use super::{Blocker, Plan, Planner};
use crate::etcd::settings;
use crate::host::env_file::{Dialect, Variables};
use crate::host::{BACKUP_ROOT, Unit};
use crate::wording::joined;

/// For the configs and the logs that go with a backup.
const BACKUP_MARGIN: u64 = 16 << 20;

impl Settled<'_> {
    /// The settings that a restart would change, because the config has been edited since the last.
    pub fn unapplied_edits<'s>(&'s self, unit: &'s Unit) -> BTreeSet<&'s str> {
        let keys = unit.settings.iter().chain(self.settings.iter()).map(|(key, _)| key);
        // A forced restart leaves its flag in the process, and rightly not in the file.
        keys.filter(|key| *key != "force-new-cluster" && unit.settings.get(key) != self.settings.get(key)).collect()
    }

    /// An env file that says what the process runs with.
    pub fn running_config(&self, unit: &Unit, other_variables: &Variables) -> String {
        let own = self
            .settings
            .iter()
            .filter(|(key, _)| *key != "force-new-cluster" && unit.fixed_settings.get(key).is_none());
        let variables =
            own.map(|(key, value)| (settings::variable_name(key), value.to_owned())).chain(other_variables.clone());
        variables
            .filter_map(|(name, value)| Some(format!("{name}={}\n", Dialect::of(unit.runtime).spell(&value)?)))
            .collect()
    }
}

impl Planner<'_> {
    pub(super) fn require_way_back(&mut self, member: &Settled<'_>, plan: &Plan) {
        let may_force = plan.joins.iter().any(|join| join.costs_quorum);
        let restarting = plan.conversion.as_ref().filter(|conversion| conversion.needs_restart);
        if let Some(why) = may_force.then(|| why_not_restartable(member, restarting.is_some())).flatten() {
            self.refuse(Blocker::NoWayBack { host: member.host.name.to_owned(), why });
        }
        let snapshots = u64::from(may_force) + u64::from(plan.conversion.is_some());
        let copies = u64::from(may_force) + u64::from(restarting.is_some_and(|conversion| conversion.has_v2_keys));
        let data_bytes = member.host.facts.data().iter().fold(0, |sum: u64, folder| sum.saturating_add(folder.bytes));
        if snapshots > 0 {
            let needed =
                self.cluster.db_bytes().saturating_mul(snapshots).saturating_add(data_bytes.saturating_mul(copies));
            self.require_space(member.host, BACKUP_ROOT, needed.saturating_add(BACKUP_MARGIN));
        }
    }
}

fn why_not_restartable(member: &Settled<'_>, is_rewritten_first: bool) -> Option<String> {
    let Some(unit) = member.installation.unit.as_ref().filter(|unit| unit.config_file.is_some()) else {
        return Some("no unit with an environment file runs it".into());
    };
    let data_dir = member.installation.data_dir();
    if unit.host_path(&data_dir).is_none() {
        return Some(format!("{} does not mount {data_dir} from a folder of the host", unit.name));
    }
    // A container may also get settings from its image, which are no edit.
    let mut edits = member.unapplied_edits(unit);
    edits.retain(|key| {
        !is_rewritten_first
            && (unit.container.is_none() || unit.settings.get(key).is_some() || settings::is_managed(key))
    });
    (!edits.is_empty()).then(|| format!("its config has edits that have never run ({})", joined(edits, ", ")))
}
