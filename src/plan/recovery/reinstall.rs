//! Installs the series of etcd that the inventory asks for on the host that a snapshot is restored onto.

use crate::etcd::Version;
use crate::model::ObservedMember;
use crate::plan::findings::Findings;
use crate::plan::inputs::Inputs;
use crate::plan::membership::classify::ReachableHost;
use crate::plan::rolling::Roll;
use crate::plan::rolling::upgrade::require_source;
use crate::plan::rolling::versions::translated_settings;
use crate::plan::{Join, Operation, ProgramSource};
use crate::spec::{Purpose, SnapshotFile};

impl ReachableHost<'_> {
    /// Returns the version to install before the restore, or `None` if the host's present etcd will do. A later run can
    /// upgrade that one.
    pub fn version_to_restore_into(self, file: &SnapshotFile) -> Option<Version> {
        let observed = ObservedMember::on_no_host();
        let member = self.as_current_member(&observed)?;
        let (present, requested) = (member.version, member.requested_version());
        let is_too_old = file.contents.series().is_some_and(|series| series > present);
        (present.without_patch() > requested || is_too_old && requested.without_patch() > present).then_some(requested)
    }
}

pub fn plan_reinstall(
    inputs: &Inputs<'_>,
    findings: &mut Findings,
    host: ReachableHost<'_>,
    version: Version,
) -> Option<Roll> {
    let observed = ObservedMember::on_no_host();
    let member = host.as_current_member(&observed)?;
    if member.instance.runtime() != Some(member.requested_runtime()) {
        let cause = "a restore can change this host's etcd version, but not its runtime at the same time";
        findings.refuse_update(
            host.name,
            cause,
            "Keep etcd_runtime at the host's current runtime until the restore is done.",
        );
    }
    let settings = translated_settings(inputs, findings, &member, version)?;
    let mut roll = Roll::with_settings(&member, Purpose::Reconfigure, &settings);
    (roll.config.version, roll.config.image) = (version, member.requested_image(None));
    (roll.changes_software, roll.restarts) = (true, false);
    require_source(findings, &member, &mut roll);
    Some(roll)
}

/// Fetches the software with which a host will join again, if the restore changes its series.
pub fn staging_for_rejoin(inputs: &Inputs<'_>, join: &Join, file: &SnapshotFile) -> Option<Operation> {
    let host = inputs.reachable_host(&join.config.host)?;
    host.version_to_restore_into(file)?;
    // A program that is copied from the restored member can be fetched only once that member runs.
    if matches!(&join.config.program_source, Some(ProgramSource::Member { host: source, .. }) if source != host.name) {
        return None;
    }
    let observed = ObservedMember::on_no_host();
    let member = host.as_current_member(&observed)?;
    let roll = Roll::with_settings(&member, Purpose::Reconfigure, &member.settings);
    // As in a move to another runtime, its config is written again and not edited.
    Some(Operation::Stage(Roll {
        config: join.config.clone(),
        changes_software: true,
        moves: true,
        restarts: false,
        ..roll
    }))
}
