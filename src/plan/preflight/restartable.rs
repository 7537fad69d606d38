//! Checks that a member would come back after a restart. In particular, the two steps that interrupt a sole member must
//! be undoable: its conversion, and a join that costs quorum.

use std::collections::BTreeSet;

use crate::etcd::{Settings, settings};
use crate::model::env_file::Variables;
use crate::model::{Editor, Unit};
use crate::plan::findings::Findings;
use crate::plan::inputs::Inputs;
use crate::plan::membership::classify::CurrentMember;
use crate::plan::preflight::disk_space::require_space_for_backups;
use crate::plan::{Conversion, Join, MembershipBlocker, PreflightBlocker};
use crate::problem::Problem;
use crate::wording::{enumerated, joined};

pub const USE_A_UNIT: &str = "Run etcd from a systemd unit with an environment file, or as a static pod.";

/// The problem that a container keeps `path` to itself, so that what is there is lost when it is replaced.
pub fn not_mounted(container: &str, path: &str) -> Problem {
    Problem::new(format!("{container} does not mount {path} from the host"))
        .remedy("Copy what is there to the host, mount it in the container, restart this member, and run again.")
}

impl CurrentMember<'_> {
    /// Returns the settings that a restart would change, because the config has been edited since etcd started.
    pub fn unapplied_edits<'s>(&'s self, unit: &'s Unit) -> BTreeSet<&'s str> {
        let keys = unit.settings.iter().chain(self.settings.iter()).map(|(key, _)| key);
        // After a forced restart, the process has `force-new-cluster` and the file rightly doesn't. That is not an
        // edit.
        let matter = keys.filter(|key| *key != "force-new-cluster" && !settings::is_for_first_start(key));
        matter.filter(|key| unit.settings.get(key) != self.settings.get(key)).collect()
    }

    /// Returns why a restart would not bring the member back as it is now, or `None` if it would. `is_rewritten` means
    /// that its env file is first rewritten with the running settings.
    pub fn why_restart_is_unsafe(&self, is_rewritten: bool) -> Option<Problem> {
        if let Some(hidden) = self.host.facts.hidden_data().filter(|hidden| !hidden.can_be_given_up) {
            return Some(hidden.problem.clone());
        }
        if let Some(container) = self.uneditable_container() {
            let cause = format!("its settings are part of the container {}", container.name);
            return Some(Problem::new(cause).remedy(format!("--replace {} puts it under a unit.", self.host.name)));
        }
        let Some(unit) = self.instance.unit.as_ref().filter(|unit| unit.config_file.is_some()) else {
            let cause = "it is not run by a unit or manifest whose settings scaleup can edit";
            return Some(Problem::new(cause).remedy(USE_A_UNIT));
        };
        if !unit.duplicate_manifests.is_empty() {
            let cause = format!("{} defines its pod too", enumerated(&unit.duplicate_manifests));
            return Some(Problem::new(cause).remedy("Move the copy out of the kubelet's manifest folder."));
        }
        if self.instance.process.iter().any(|process| process.config_edit == Some(Editor::Another)) {
            let remedy = "Check the file, restart this member yourself, and run again.";
            return Some(Problem::new("its config file has changed since etcd started").remedy(remedy));
        }
        if let Some(problem) = self.unmounted_folder(unit) {
            return Some(problem);
        }
        let in_file = if unit.config_format.is_env_file() {
            Settings::from_variables(&unit.config_variables)
        } else {
            unit.settings.filtered(|key, _| unit.fixed_settings.get(key).is_none())
        };
        let mut edits = self.unapplied_edits(unit);
        edits.retain(|key| match (is_rewritten, unit.settings.get(key)) {
            // The settings that scaleup manages are checked again once the file is written.
            (true, next) => {
                next.is_some()
                    && next != in_file.get(key)
                    && !(settings::is_managed(key) && self.settings.get(key).is_some())
            }
            // A container may also get settings from its image. Those are not edits.
            (false, next) => unit.container.is_none() || next.is_some() || settings::is_managed(key),
        });
        if edits.is_empty() {
            return None;
        }
        let cause = format!("its unit or config has edits that etcd has never run with ({})", joined(edits, ", "));
        Some(Problem::new(cause).remedy("Revert those edits, or restart this member yourself, and run again."))
    }

    fn uneditable_container(&self) -> Option<&Unit> {
        self.instance.unit.as_ref().filter(|unit| unit.is_standalone() && unit.config_file.is_none())
    }

    fn unmounted_folder(&self, unit: &Unit) -> Option<Problem> {
        Some(not_mounted(&unit.name, &self.instance.enclosed_folder()?))
    }

    /// Returns an env file with the settings that the process is running with.
    pub fn running_config(&self, unit: &Unit, other_variables: &Variables) -> String {
        let own = self
            .settings
            .iter()
            .filter(|(key, _)| *key != "force-new-cluster" && unit.fixed_settings.get(key).is_none());
        let variables =
            own.map(|(key, value)| (settings::variable_name(key), value.to_owned())).chain(other_variables.clone());
        variables
            .filter_map(|(name, value)| Some(format!("{name}={}\n", unit.config_format.dialect().spell(&value)?)))
            .collect()
    }
}

/// Checks that the conversion, and a join that costs quorum, can be undone, and that there is disk space for their
/// backups. Sets `may_force_first_member` on that join if it can be undone.
pub fn require_way_back(
    inputs: &Inputs<'_>,
    findings: &mut Findings,
    member: &CurrentMember<'_>,
    conversion: Option<&Conversion>,
    joins: &mut [Join],
) {
    let host = member.host.name.to_owned();
    let restarting = conversion.filter(|conversion| conversion.needs_restart);
    if joins.iter().filter(|join| join.costs_quorum).count() > 1 {
        let why = Problem::new("it is to be replaced in the same run")
            .remedy("Grow the cluster first, and replace it in a later run.");
        return findings.refuse(PreflightBlocker::CannotBeUndone { host, why });
    }
    let second = joins.iter_mut().find(|join| join.costs_quorum);
    let may_force = second.is_some();
    let violation = match member.uneditable_container() {
        Some(container) if may_force && restarting.is_some() => {
            let why = Problem::new(format!("a unit would take over from {} in the same run", container.name))
                .remedy(USE_A_UNIT);
            return findings.refuse(PreflightBlocker::CannotBeUndone { host, why });
        }
        // A container with no unit restarts with the same settings, so only its mounts need checking.
        Some(container) => member.unmounted_folder(container),
        None => member.why_restart_is_unsafe(restarting.is_some()),
    };
    match (violation, second) {
        (Some(why), _) if restarting.is_some() => findings.refuse(MembershipBlocker::CannotConvert { host, why }),
        // Quorum is lost already, and only finishing the join brings it back. So this is only a warning.
        (Some(why), Some(join)) if join.is_registered => {
            findings.warnings.push(why.context("if this join fails it can't be undone").at(host));
        }
        (Some(why), Some(_)) => findings.refuse(PreflightBlocker::CannotBeUndone { host, why }),
        (None, Some(join)) => join.may_force_first_member = true,
        (_, None) => {}
    }
    let snapshots = u64::from(may_force) + u64::from(conversion.is_some());
    let copies = u64::from(may_force) + u64::from(restarting.is_some_and(|conversion| conversion.has_v2_keys));
    let data_bytes = member.host.facts.data_bytes();
    if snapshots > 0 {
        let needed =
            inputs.cluster.db_bytes().saturating_mul(snapshots).saturating_add(data_bytes.saturating_mul(copies));
        require_space_for_backups(findings, member.host, needed);
    }
}
