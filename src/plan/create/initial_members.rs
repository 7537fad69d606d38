//! Sets up hosts that have no reference member to copy: the hosts of a new cluster, and blank hosts that a snapshot is
//! restored onto.

use crate::etcd::Version;
use crate::model::{DEFAULT_DATA_DIR, EtcdInstance, ObservedMember, Unit};
use crate::plan::findings::Findings;
use crate::plan::inputs::Inputs;
use crate::plan::membership::classify::{CurrentMember, MembershipDiff, NewMember, ReachableHost};
use crate::plan::membership::join::plan_initial_joins;
use crate::plan::preflight::cluster::refuse_duplicates;
use crate::plan::recovery::saved_settings::{check_clients_as_saved, saved_cluster_file, settings_as_saved};
use crate::plan::tls::policy::Security;
use crate::plan::{MemberConfig, Operation, Plan};
use crate::spec::{Goal, MemberSpec};

/// Left alone, etcd keeps every revision until its database is full. etcd 3.2 takes only a number of hours here.
const HOURS_OF_HISTORY: &str = "24";

/// Returns the etcd version that the inventory states for one of `hosts`. Failing that, it returns the version
/// saved with the snapshot, and then the oldest one installed on any listed host.
pub fn known_version(inputs: &Inputs<'_>, hosts: &[ReachableHost<'_>]) -> Option<Version> {
    let installed = || inputs.reachable_hosts().iter().filter_map(|host| host.facts.version()).min();
    hosts
        .iter()
        .find_map(|host| host.spec.stated_version())
        .or_else(|| saved_cluster_file(inputs)?.etcd_version)
        .or_else(installed)
}

/// Plans a join for every host. The reference member is a made-up etcd with default settings, apart from any that
/// were saved with the snapshot.
pub fn plan_initial_members<'a>(
    inputs: &Inputs<'a>,
    findings: &mut Findings,
    hosts: &[ReachableHost<'a>],
    version: Version,
) -> Option<Plan> {
    let host = *hosts.first()?;
    let mut unit = Unit { settings: settings_as_saved(inputs, findings, version), ..Unit::default() };
    unit.settings.set("data-dir", DEFAULT_DATA_DIR);
    // A restored cluster compacts as the saved one did.
    let says_how_to_compact =
        |host: &MemberSpec| host.settings.iter().any(|(key, _)| key.starts_with("auto-compaction-"));
    if matches!(inputs.spec.run_options.goal, Goal::Converge) && !inputs.spec.members.values().any(says_how_to_compact)
    {
        unit.settings.set("auto-compaction-retention", HOURS_OF_HISTORY);
    }
    let instance = EtcdInstance { unit: Some(unit), process: None };
    let observed = ObservedMember::on_no_host();
    let new_member =
        |host: &ReachableHost<'a>| NewMember { host: *host, pending: None, former: None, discards: host.used_data() };
    let diff = MembershipDiff {
        serving: vec![CurrentMember {
            host,
            observed: &observed,
            version,
            settings: instance.settings(),
            instance: &instance,
        }],
        new_members: hosts.iter().map(new_member).collect(),
        ..MembershipDiff::default()
    };
    let reference_member = diff.reference_member()?;
    let is_keyless =
        Security::decide(inputs, reference_member, true, None).is_ok_and(|security| security.lacks_signer());
    let new_authority = inputs.observation.spare_authority().filter(|_| is_keyless && inputs.spec.run_options.new_ca);
    let mut security = Security::decide(inputs, reference_member, true, new_authority)
        .map_err(|blocker| findings.refuse(blocker))
        .ok()?;
    if let Some(policy) = security.client_policy_mut() {
        check_clients_as_saved(inputs, policy, version);
    }
    let joins = plan_initial_joins(inputs, findings, &diff, reference_member, &security);
    let configs: Vec<&MemberConfig> = joins.iter().map(|join| &join.config).collect();
    refuse_duplicates(findings, &MembershipDiff::default(), &configs);
    let (signers, voters_after) = (security.signers_used(&configs), joins.len());
    (voters_after == hosts.len()).then(|| Plan {
        operations: joins.into_iter().map(Operation::Join).collect(),
        signers,
        voters_after,
        ..Plan::default()
    })
}
