//! `recover --from-snapshot`: plans restoring a snapshot onto one host, as a cluster of one.

use std::path::PathBuf;
use std::sync::Arc;

use serde::Serialize;

use super::snapshot_checks::describe;
use crate::etcd::{ClusterFile, Feature, Member, Role};
use crate::model::{KeyPlace, ObservedMember};
use crate::plan::membership::classify::ReachableHost;
use crate::plan::{Blocker, MemberConfig, Operation, OperationKind, Plan, Planner, restart_notice};
use crate::problem::Problem;
use crate::spec::SnapshotFile;

/// How far a restore raises the revision, on top of the highest one that can still be seen. It is more than a cluster
/// writes between backups.
const REVISION_BUMP: i64 = 1_000_000_000;

#[derive(Clone, Debug, Serialize)]
pub struct Restoration {
    #[serde(skip)]
    pub config: MemberConfig,
    #[serde(skip)]
    pub file: PathBuf,
    #[serde(skip)]
    pub file_name: String,
    #[serde(skip)]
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
    #[serde(skip)]
    pub cluster_file: Option<Arc<ClusterFile>>,
    /// The host whose current v2 keys are kept, if none were saved with the snapshot.
    pub keeps_v2_keys_of: Option<String>,
    /// The revision of the cluster that is being replaced, if a member answers or its database can be read.
    pub present_revision: Option<i64>,
    pub bumps_revision: bool,
    #[serde(skip)]
    pub revision_bump: i64,
    /// True if the host is not set up as a member, and is set up for the restore.
    pub is_blank: bool,
}

impl<'a> Planner<'a> {
    /// Plans a restore onto one host, preferring one that is already set up as a member. The snapshot is unpacked
    /// first. Then the old members are stopped and retired, and the restored one starts. The other hosts' joins are
    /// predicted.
    pub fn restore(&mut self, file: &SnapshotFile) -> Option<Plan> {
        if let Some(hidden) = self.hidden_quorum().filter(|_| !self.cluster.has_quorum()) {
            return self.block(hidden);
        }
        self.refuse_foreign_snapshot(file);
        self.refuse_members_of_other_clusters();
        self.require_unseen_minority();
        self.refuse_authentication();
        let (mut wanted, leaving): (Vec<_>, Vec<_>) =
            self.reachable_hosts().into_iter().partition(|host| self.is_wanted(host.name));
        let set_up = wanted.iter().filter(|host| self.is_set_up(**host, file));
        let first = set_up
            .min_by_key(|host| (self.is_to_be_rebuilt(**host), self.cluster.member_on(host.name).is_none()))
            .copied();
        let mut retirements: Vec<Operation> = wanted.iter().filter_map(|host| self.clear(*host, first)).collect();
        retirements.extend(leaving.into_iter().filter_map(|host| self.retire_leaver(host)));

        let mut reinstallation = None;
        let (mut operations, config, rest) = match first {
            Some(host) => {
                if let Some(version) = host.version_to_restore_into(file) {
                    reinstallation = Some(self.reinstallation(host, version)?);
                }
                let config = reinstallation.as_ref().map_or(MemberConfig::as_found(host), |roll| roll.config.clone());
                let rest = self.regrowth_from(host, &config);
                (Vec::from_iter(reinstallation.clone().map(Operation::Stage)), config, rest)
            }
            None => {
                // Prefer a host that isn't serving. The trial start needs the host's ports, and no member may stop
                // before the snapshot is unpacked.
                wanted.sort_by_key(|host| host.facts.serves() && host.facts.holds_used_data());
                if let Some(host) = wanted
                    .first()
                    .filter(|host| self.cluster.member_on(host.name).is_some_and(ObservedMember::is_healthy))
                {
                    let cause = "it is serving, and can't be restored onto as it is set up: that takes a unit, and data on the host";
                    let remedy = "List a blank host to restore onto, or stop this member first.";
                    return self.block(Blocker::CannotRestore(Problem::new(cause).at(host.name).remedy(remedy)));
                }
                let mut rest = self.blank_hosts(&wanted)?;
                let Operation::Join(join) = rest.operations.remove(0) else { return None };
                // Retire this host's old etcd first, since it is in the way of the trial start.
                let mut operations: Vec<Operation> =
                    retirements.extract_if(.., |operation| operation.subject() == join.config.host).collect();
                operations.push(Operation::Prepare(join.clone()));
                (operations, join.config, Ok(rest))
            }
        };
        if let Some(host) = first {
            self.require_space_for_data(host, &config, file.bytes);
        }
        // Don't replace a working cluster with one that can't grow back.
        if let Some(blockers) = rest.as_ref().err().filter(|_| self.cluster.has_quorum()) {
            blockers.iter().for_each(|blocker| self.refuse(blocker.clone()));
        }
        let regrowth = rest.iter().filter(|_| self.cluster.has_quorum()).flat_map(Plan::all_operations);
        operations.extend(regrowth.filter_map(|operation| match operation {
            Operation::Join(join) => self.staging_for_rejoin(join, file),
            _ => None,
        }));
        let restoration = self.restoration(file, config, first.is_none());
        let old: Vec<_> = self
            .reachable_hosts()
            .into_iter()
            .filter(|host| retirements.iter().any(|operation| operation.subject() == host.name))
            .collect();
        operations.push(Operation::Unpack(restoration.clone()));
        operations.extend(self.stops(old).into_iter().chain(retirements));
        operations
            .extend(reinstallation.map(Operation::Reinstall).into_iter().chain([Operation::Restore(restoration)]));
        let mut plan = self.followed_by(operations, 1, rest);
        plan.predicted
            .iter_mut()
            .for_each(|operations| operations.retain(|operation| operation.kind() != OperationKind::Retire));
        Some(plan)
    }

    /// Whether the host has a member's unit, config and certificates, so that only its data must be replaced.
    fn is_set_up(&self, host: ReachableHost<'_>, file: &SnapshotFile) -> bool {
        let Some(instance) = host.facts.instance().filter(|found| !found.is_trial()) else { return false };
        let (settings, data_dir) = (instance.settings(), instance.data_dir());
        let is_member = settings.has_routable_peer_url()
            || self.cluster.member_on(host.name).is_some_and(|observed| observed.member.routable_peer_url().is_none());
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
    fn clear(&mut self, host: ReachableHost<'a>, first: Option<ReachableHost<'_>>) -> Option<Operation> {
        let is_member = self.cluster.member_on(host.name).is_some_and(|observed| observed.status().is_some());
        let data = host.used_data();
        let is_anothers = host.facts.serves() && !is_member || self.is_alone_elsewhere(host);
        if let Some(path) = data.first().filter(|_| is_anothers && !self.is_to_be_rebuilt(host)) {
            self.refuse(Blocker::OtherData { host: host.name.to_owned(), path: path.clone() });
        }
        let is_first = first.is_some_and(|first| first.name == host.name);
        (is_first || is_member || !data.is_empty()).then(|| self.retirement(host, data))
    }

    fn regrowth_from(&self, host: ReachableHost<'a>, config: &MemberConfig) -> Result<Plan, Vec<Blocker>> {
        let MemberConfig { name, client, peer, version, .. } = config.clone();
        let member = Member {
            name,
            peer_urls: vec![peer.url.to_string()],
            client_urls: client.advertise_urls,
            ..Member::default()
        };
        self.regrowth(host, member, version, false)
    }

    fn blank_hosts(&mut self, hosts: &[ReachableHost<'a>]) -> Option<Plan> {
        hosts.first().or_else(|| self.block(Blocker::NoWantedHost))?;
        let version = self.known_version(hosts).or_else(|| self.block(Blocker::NoVersion))?;
        let spec = self.spec_as_saved();
        let mut as_saved = Planner::new(&spec, self.observation, self.cluster);
        let hosts: Vec<_> = hosts.iter().filter_map(|host| as_saved.candidate(host.name)).collect();
        let plan = as_saved.founding(&hosts, version);
        as_saved.blockers.into_iter().for_each(|blocker| self.refuse(blocker));
        as_saved.warnings.into_iter().for_each(|warning| self.warn(warning));
        self.judge_unseen_hosts();
        let mut signers = plan.iter().flat_map(|plan| &plan.signers);
        if !self.spec.run_options.new_ca && signers.any(|signer| signer.keys.contains(&KeyPlace::Spare)) {
            self.warn(Problem::new("no CA is left, so the restored cluster demands certificates that no client has yet").remedy(
                "Issue them with `scaleup client-cert`. Or supply the old CA, or if there was no TLS, set etcd_tls=false.",
            ));
        }
        plan
    }

    /// Returns the host that is likeliest to have the newest v2 keys, or `None` if no member has any.
    fn holder_of_v2_keys(&self) -> Option<String> {
        let holders = self.cluster.members.iter().filter_map(|observed| Some((observed, self.host_of(observed)?)));
        let holders = holders
            .filter(|(_, host)| self.is_same_cluster(*host) && host.facts.data().iter().any(|one| one.has_v2_keys));
        let best =
            holders.max_by_key(|(observed, host)| (observed.is_healthy(), host.facts.log().map(|log| log.position)));
        best.map(|(_, host)| host.name.to_owned())
    }

    fn restoration(&mut self, file: &SnapshotFile, config: MemberConfig, is_blank: bool) -> Restoration {
        let running = self.cluster.members.iter().filter_map(ObservedMember::status).map(|status| status.revision);
        let present_revision = running.chain(self.all_copies().into_iter().filter_map(|copy| copy.revision())).max();
        let bumps_revision = config.version.has(Feature::RevisionBump);
        if !bumps_revision {
            self.warn(restart_notice(self.spec));
        } else if present_revision.is_none() {
            let doubt =
                "no member can say how far the revision had got, so if the cluster was restored since this snapshot";
            self.warn(Problem {
                cause: format!("{doubt}, {}", restart_notice(self.spec).cause),
                ..restart_notice(self.spec)
            });
        }
        if self.spec.host(&config.host).is_some_and(|host| host.is_broken) {
            let cause = "it is in [broken_etcd], so a later run would give up the restored data for an old member's";
            self.warn(Problem::new(cause).at(&config.host).remedy("Take it out of that group."));
        }
        let saved = file.cluster_file.as_deref();
        let snapshot_v2_keys = saved.and_then(|saved| saved.v2_keys.as_ref()).map(|keys| keys.count());
        self.require_fit_host(file, &config, snapshot_v2_keys.unwrap_or(0));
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
            keeps_v2_keys_of: self
                .holder_of_v2_keys()
                .filter(|_| snapshot_v2_keys.is_none() && self.is_own_snapshot(file)),
            present_revision,
            bumps_revision,
            revision_bump: REVISION_BUMP.saturating_add(present_revision.unwrap_or(0)),
            is_blank,
        }
    }
}
