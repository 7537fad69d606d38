//! `recover --from-snapshot`: plans restoring a snapshot onto one host, as a cluster of one.

use std::path::PathBuf;
use std::sync::Arc;

use super::snapshot_checks::describe;
use crate::etcd::{ClusterFile, Feature, Member, Role};
use crate::model::{KeyPlace, ObservedMember};
use crate::plan::create::initial_members::{known_version, plan_initial_members};
use crate::plan::findings::{Findings, followed_by};
use crate::plan::inputs::Inputs;
use crate::plan::membership::classify::{ReachableHost, is_to_be_rebuilt};
use crate::plan::membership::remove::{plan_retirement, retire_leaving_member};
use crate::plan::membership::same_cluster::{is_alone_elsewhere, is_same_cluster, refuse_members_of_other_clusters};
use crate::plan::preflight::cluster::{check_unreachable_hosts, hidden_quorum_blocker};
use crate::plan::preflight::disk_space::require_space_for_data;
use crate::plan::preflight::etcd_auth::refuse_authentication;
use crate::plan::recovery::blocker::RecoveryBlocker;
use crate::plan::recovery::reinstall::{plan_reinstall, staging_for_rejoin};
use crate::plan::recovery::saved_settings::spec_as_saved;
use crate::plan::recovery::snapshot_checks::{is_own_snapshot, refuse_foreign_snapshot, require_fit_host};
use crate::plan::recovery::stored_data::all_copies;
use crate::plan::recovery::{plan_stops, predict_regrowth, require_unseen_minority};
use crate::plan::{MemberConfig, MembershipBlocker, Operation, OperationKind, Plan, Planned, restart_notice};
use crate::problem::Problem;
use crate::spec::SnapshotFile;

/// How far a restore raises the revision, on top of the highest one that can still be seen. It is more than a cluster
/// writes between backups.
const REVISION_BUMP: i64 = 1_000_000_000;

#[derive(Clone, Debug)]
pub struct Restoration {
    pub config: MemberConfig,
    pub file: PathBuf,
    pub file_name: String,
    pub snapshot_sha256: String,
    pub snapshot_bytes: u64,
    /// When the file was last modified, in Unix time.
    pub snapshot_time: i64,
    pub snapshot_revision: i64,
    pub snapshot_keys: u64,
    /// The members that the snapshot lists, each as `NAME at PEER-URL`.
    pub snapshot_members: Vec<String>,
    /// The version of the etcd that the snapshot came from. Without the cluster file beside it, only the series is
    /// known.
    pub snapshot_version: Option<String>,
    /// How many v2 keys were saved beside the snapshot, or `None` if that is unknown.
    pub snapshot_v2_keys: Option<usize>,
    pub cluster_file: Option<Arc<ClusterFile>>,
    /// The host whose current v2 keys are kept, if none were saved with the snapshot.
    pub keeps_v2_keys_of: Option<String>,
    /// The revision of the cluster that is being replaced, if a member answers or its database can be read.
    pub present_revision: Option<i64>,
    pub bumps_revision: bool,
    pub revision_bump: i64,
    /// True if the host is not set up as a member, and is set up for the restore.
    pub is_blank: bool,
}

/// Plans a restore onto one host, preferring one that is already set up as a member. The snapshot is unpacked
/// first. Then the old members are stopped and retired, and the restored one starts. The other hosts' joins are
/// predicted.
pub fn plan_restore(inputs: &Inputs<'_>, findings: &mut Findings, file: &SnapshotFile) -> Option<Plan> {
    if let Some(hidden) = hidden_quorum_blocker(inputs).filter(|_| !inputs.cluster.has_quorum()) {
        return findings.block(hidden);
    }
    refuse_foreign_snapshot(inputs, findings, file);
    refuse_members_of_other_clusters(inputs, findings);
    require_unseen_minority(inputs, findings);
    refuse_authentication(inputs, findings);
    let (mut wanted, leaving): (Vec<_>, Vec<_>) =
        inputs.reachable_hosts().into_iter().partition(|host| inputs.is_wanted(host.name));
    let set_up = wanted.iter().filter(|host| is_set_up(inputs, **host, file));
    let first = set_up
        .min_by_key(|host| (is_to_be_rebuilt(inputs, **host), inputs.cluster.member_on(host.name).is_none()))
        .copied();
    let mut retirements: Vec<Operation> =
        wanted.iter().filter_map(|host| plan_clearing(inputs, findings, *host, first)).collect();
    retirements.extend(leaving.into_iter().filter_map(|host| retire_leaving_member(inputs, findings, host)));

    let mut reinstallation = None;
    let (mut operations, config, rest) = match first {
        Some(host) => {
            if let Some(version) = host.version_to_restore_into(file) {
                reinstallation = Some(plan_reinstall(inputs, findings, host, version)?);
            }
            let config = reinstallation.as_ref().map_or(MemberConfig::as_found(host), |roll| roll.config.clone());
            let rest = predict_regrowth_from(inputs, host, &config);
            (Vec::from_iter(reinstallation.clone().map(Operation::Stage)), config, rest)
        }
        None => {
            // Prefer a host that isn't serving. The trial start needs the host's ports, and no member may stop
            // before the snapshot is unpacked.
            wanted.sort_by_key(|host| host.facts.serves() && host.facts.holds_used_data());
            if let Some(host) = wanted
                .first()
                .filter(|host| inputs.cluster.member_on(host.name).is_some_and(ObservedMember::is_healthy))
            {
                let cause = "this member is serving, but a snapshot can be restored only onto a member that has a unit \
                             and keeps its data on the host";
                let remedy = "List a blank host to restore onto, or stop this member first.";
                return findings
                    .block(RecoveryBlocker::CannotRestore(Problem::new(cause).at(host.name).remedy(remedy)));
            }
            let mut rest = plan_for_blank_hosts(inputs, findings, &wanted)?;
            let Operation::Join(join) = rest.operations.remove(0) else { return None };
            // Retire this host's old etcd first, since it is in the way of the trial start.
            let mut operations: Vec<Operation> =
                retirements.extract_if(.., |operation| operation.subject() == join.config.host).collect();
            operations.push(Operation::Prepare(join.clone()));
            (operations, join.config, Ok(rest))
        }
    };
    if let Some(host) = first {
        require_space_for_data(findings, host, &config, file.bytes);
    }
    // Don't replace a working cluster with one that can't grow back.
    if let Some(blockers) = rest.as_ref().err().filter(|_| inputs.cluster.has_quorum()) {
        blockers.iter().for_each(|blocker| findings.refuse(blocker.clone()));
    }
    let regrowth = rest.iter().filter(|_| inputs.cluster.has_quorum()).flat_map(Plan::all_operations);
    operations.extend(regrowth.filter_map(|operation| match operation {
        Operation::Join(join) => staging_for_rejoin(inputs, join, file),
        _ => None,
    }));
    let restoration = plan_restoration(inputs, findings, file, config, first.is_none());
    let old: Vec<_> = inputs
        .reachable_hosts()
        .into_iter()
        .filter(|host| retirements.iter().any(|operation| operation.subject() == host.name))
        .collect();
    operations.push(Operation::Unpack(restoration.clone()));
    operations.extend(plan_stops(findings, old).into_iter().chain(retirements));
    operations.extend(reinstallation.map(Operation::Reinstall).into_iter().chain([Operation::Restore(restoration)]));
    let mut plan = followed_by(findings, operations, 1, rest);
    plan.predicted
        .iter_mut()
        .for_each(|operations| operations.retain(|operation| operation.kind() != OperationKind::Retire));
    Some(plan)
}

/// Whether the host has a member's unit, config and certificates, so that only its data must be replaced.
fn is_set_up(inputs: &Inputs<'_>, host: ReachableHost<'_>, file: &SnapshotFile) -> bool {
    let Some(instance) = host.facts.instance().filter(|found| !found.is_trial()) else { return false };
    let (settings, data_dir) = (instance.settings(), instance.data_dir());
    let is_member = settings.has_routable_peer_url()
        || inputs.cluster.member_on(host.name).is_some_and(|observed| observed.member.routable_peer_url().is_none());
    let mut folders = [data_dir].into_iter().chain(settings.get("wal-dir").map(|folder| instance.absolute(folder)));
    let has_files = |role: &Role| {
        settings.get(&role.key("cert-file")).is_none() || !host.facts.certificates(*role).chain.is_empty()
    };
    // A container with no unit has no file in which its image could be changed.
    let has_fixed_image = instance.image().is_some() && instance.unit.iter().all(|unit| unit.own_files.is_empty());
    is_member
        && !(has_fixed_image && host.version_to_restore_into(file).is_some())
        && settings.get("config-file").is_none()
        && Role::BOTH.iter().all(has_files)
        && instance.unit.as_ref().is_some_and(|unit| {
            folders.all(|folder| unit.host_path(&folder).is_some()) && !unit.settings.is_on("force-new-cluster")
        })
}

/// Plans setting aside a wanted host's data. Refuses if the host serves another cluster or is another cluster's
/// only member, unless the operator has given its data up.
fn plan_clearing<'a>(
    inputs: &Inputs<'a>,
    findings: &mut Findings,
    host: ReachableHost<'a>,
    first: Option<ReachableHost<'_>>,
) -> Option<Operation> {
    let is_member = inputs.cluster.member_on(host.name).is_some_and(|observed| observed.status().is_some());
    let data = host.used_data();
    let is_anothers = host.facts.serves() && !is_member || is_alone_elsewhere(inputs, host);
    if let Some(path) = data.first().filter(|_| is_anothers && !is_to_be_rebuilt(inputs, host)) {
        findings.refuse(MembershipBlocker::OtherData { host: host.name.to_owned(), path: path.clone() });
    }
    let is_first = first.is_some_and(|first| first.name == host.name);
    (is_first || is_member || !data.is_empty()).then(|| plan_retirement(inputs, findings, host, data))
}

fn predict_regrowth_from<'a>(inputs: &Inputs<'a>, host: ReachableHost<'a>, config: &MemberConfig) -> Planned {
    let MemberConfig { name, client, peer, version, .. } = config.clone();
    let member =
        Member { name, peer_urls: vec![peer.url.to_string()], client_urls: client.advertise_urls, ..Member::default() };
    predict_regrowth(inputs, host, member, version, false)
}

fn plan_for_blank_hosts<'a>(inputs: &Inputs<'a>, findings: &mut Findings, hosts: &[ReachableHost<'a>]) -> Option<Plan> {
    hosts.first().or_else(|| findings.block(MembershipBlocker::NoWantedHost))?;
    let version = known_version(inputs, hosts).or_else(|| findings.block(RecoveryBlocker::NoVersion))?;
    let spec = spec_as_saved(inputs);
    let as_saved = &Inputs { spec: &spec, ..*inputs };
    let hosts: Vec<_> = hosts.iter().filter_map(|host| as_saved.reachable_host(host.name)).collect();
    let plan = plan_initial_members(as_saved, findings, &hosts, version);
    check_unreachable_hosts(inputs, findings);
    let mut signers = plan.iter().flat_map(|plan| &plan.signers);
    if !inputs.spec.run_options.new_ca && signers.any(|signer| signer.keys.contains(&KeyPlace::Spare)) {
        findings.warn(Problem::new("no CA is left, so the restored cluster requires certificates that no client \
                                    has yet").remedy(
            "Issue client certificates with `scaleup client-cert`. Or supply the old CA, or if there was no TLS, set \
             etcd_tls=false.",
        ));
    }
    plan
}

/// Returns the host that is likeliest to have the newest v2 keys, or `None` if no member has any.
fn holder_of_v2_keys(inputs: &Inputs<'_>) -> Option<String> {
    let holders = inputs.cluster.members.iter().filter_map(|observed| Some((observed, inputs.host_of(observed)?)));
    let holders = holders
        .filter(|(_, host)| is_same_cluster(inputs, *host) && host.facts.data().iter().any(|one| one.has_v2_keys));
    let best = holders.max_by_key(|(observed, host)| (observed.is_healthy(), host.facts.log().map(|log| log.position)));
    best.map(|(_, host)| host.name.to_owned())
}

fn plan_restoration(
    inputs: &Inputs<'_>,
    findings: &mut Findings,
    file: &SnapshotFile,
    config: MemberConfig,
    is_blank: bool,
) -> Restoration {
    let running = inputs.cluster.members.iter().filter_map(ObservedMember::status).map(|status| status.revision);
    let present_revision = running.chain(all_copies(inputs).into_iter().filter_map(|copy| copy.revision())).max();
    let bumps_revision = config.version.has(Feature::RevisionBump);
    if !bumps_revision {
        findings.warn(restart_notice(inputs.spec));
    } else if present_revision.is_none() {
        let doubt = "no member can report the cluster's latest revision, so if the cluster has already been restored \
                     since this snapshot";
        findings.warn(Problem {
            cause: format!("{doubt}, {}", restart_notice(inputs.spec).cause),
            ..restart_notice(inputs.spec)
        });
    }
    if inputs.spec.host(&config.host).is_some_and(|host| host.is_broken) {
        let cause =
            "this host is in [broken_etcd], so a later run would replace the restored data with an old member's";
        findings.warn(Problem::new(cause).at(&config.host).remedy("Take this host out of [broken_etcd]."));
    }
    let saved = file.cluster_file.as_deref();
    let snapshot_v2_keys = saved.and_then(|saved| saved.v2_keys.as_ref()).map(|keys| keys.count());
    require_fit_host(findings, file, &config, snapshot_v2_keys.unwrap_or(0));
    let snapshot_version = saved.and_then(|saved| saved.etcd_version).map(|version| version.to_string());
    Restoration {
        config,
        file: file.path.clone(),
        file_name: file.name.clone(),
        snapshot_sha256: file.sha256.clone(),
        snapshot_bytes: file.bytes,
        snapshot_time: file.modified,
        snapshot_revision: file.contents.revision,
        snapshot_keys: file.contents.key_count,
        snapshot_members: file.contents.members.iter().map(describe).collect(),
        snapshot_version: snapshot_version.or_else(|| Some(file.contents.series()?.series())),
        snapshot_v2_keys,
        cluster_file: file.cluster_file.clone(),
        keeps_v2_keys_of: holder_of_v2_keys(inputs)
            .filter(|_| snapshot_v2_keys.is_none() && is_own_snapshot(inputs, file)),
        present_revision,
        bumps_revision,
        revision_bump: REVISION_BUMP.saturating_add(present_revision.unwrap_or(0)),
        is_blank,
    }
}
