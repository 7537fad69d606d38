//! Plans for the time between a cluster's first start and the join of its last wanted member: which hosts the run waits
//! for, and whether the bootstrap member must stay meanwhile.

use serde::Serialize;

use crate::etcd::{Feature, MemberId};
use crate::model::{Cluster, Observation, ObservedMember};
use crate::plan::filter::limit;
use crate::plan::membership::classify::ReachableHost;
use crate::plan::preflight::hidden_data;
use crate::plan::{Blocker, MemberConfig, Operation, Plan, Planner, Removal, Retirement, create};
use crate::problem::Problem;
use crate::spec::{ClusterSpec, Goal, SiteFile};

const CONFIG_DIR: &str = "/etc/kubernetes/bootstrap-configs";

/// The static pods that a bootstrap host runs besides etcd.
#[derive(Clone, Debug, Serialize)]
pub struct Pods {
    #[serde(skip)]
    pub config: MemberConfig,
    pub config_dir: &'static str,
    /// The paths on the host, in the same order as the files in the spec.
    pub manifests: Vec<String>,
    pub configs: Vec<String>,
    /// The files that an earlier run placed, and that are no longer wanted.
    pub outdated: Vec<String>,
}

pub fn plan_membership(spec: &ClusterSpec, observation: &Observation) -> Result<Plan, Vec<Blocker>> {
    hidden_data::plan_around(spec, observation, plan_for_known_hosts)
}

/// Plans with a narrower spec. Hosts that can't be reached yet are taken out of it, and a bootstrap member that must
/// stay is listed in it as a wanted member.
fn plan_for_known_hosts(spec: &ClusterSpec, observation: &Observation) -> Result<Plan, Vec<Blocker>> {
    if let Some(creation) = create::plan(spec, observation) {
        return limit::refuse_narrowing(spec, creation?);
    }
    let (Ok(cluster), Goal::Converge) = (&observation.cluster, &spec.run_options.goal) else {
        return limit::plan(spec, observation);
    };
    let mut planner = Planner::new(spec, observation, cluster);
    let observed = spec.bootstrap_host().and_then(|host| cluster.member_on(host));
    let bootstrap = spec.bootstrap_host().and_then(|host| planner.candidate(host));
    if let Some(host) =
        bootstrap.filter(|host| observed.is_none() && host.facts.serves() && host.facts.holds_used_data())
    {
        planner.refuse_other_cluster(host);
    }
    let has_other_leavers = cluster
        .members
        .iter()
        .filter_map(|observed| spec.leaving.get(observed.host.as_ref()?))
        .any(|host| !host.is_bootstrap);
    let may_wait = (observed.is_some() || spec.run_options.bootstrap) && !has_other_leavers;
    let mut awaited = if may_wait { planner.await_unseen() } else { Vec::new() };

    let (mut narrow_spec, mut narrow_observation) = (spec.clone(), observation.clone());
    for name in &awaited {
        narrow_spec.members.remove(name);
        narrow_observation.hosts.remove(name);
    }
    let stays = observed.filter(|observed| planner.must_stay(observed, !awaited.is_empty()));
    narrow_spec.members.extend(stays.and_then(|observed| narrow_spec.leaving.remove_entry(observed.host.as_ref()?)));
    let mut plan = limit::plan(&narrow_spec, &narrow_observation)?;

    let is_serving = observed.is_some_and(ObservedMember::is_healthy) && !is_complete(spec, cluster);
    if let Some(host) = bootstrap.filter(|host| is_serving && !spec.run_options.outside_limit.contains(host.name)) {
        plan.operations.splice(..0, planner.pods(host, &MemberConfig::as_found(host)));
    }
    // A bootstrap member that stays only because it is unhealthy still leaves in this run. Its removal is planned from
    // a new observation, after the joins.
    let is_kept_waiting = !awaited.is_empty() || planner.has_newcomers_outside_limit();
    if let Some(host) = bootstrap.filter(|_| stays.is_some() && !is_kept_waiting && !plan.stops_short) {
        let departure = planner.foreseen_departure(&MemberConfig::as_found(host), &[], plan.voters_after);
        plan.predicted.get_or_insert_default().extend(departure);
        plan.voters_after -= 1;
    }
    if stays.is_some() || !awaited.is_empty() {
        plan.warnings.retain(|warning| {
            Some(warning) != crate::plan::quorum::VoterCount::all_healthy(plan.voters_after).evenness_warning().as_ref()
        });
    }
    awaited.retain(|name| !spec.run_options.outside_limit.contains(name));
    planner.warnings.append(&mut plan.warnings);
    planner.finish(Some(Plan { awaited, ..plan }))
}

fn is_complete(spec: &ClusterSpec, cluster: &Cluster) -> bool {
    let votes = |observed: &ObservedMember| observed.is_healthy() && !observed.member.is_pending();
    spec.members.keys().all(|name| cluster.member_on(name).is_some_and(votes))
}

impl Planner<'_> {
    /// Returns the wanted hosts that are not members and can't be reached, and warns of each.
    pub fn await_unseen(&mut self) -> Vec<String> {
        let mut awaited = Vec::new();
        for name in self.spec.members.keys().filter(|name| self.cluster.member_on(name).is_none()) {
            if let Some(problem) = self.observation.hosts.get(name).and_then(|facts| facts.why_unknown()) {
                self.warn(problem.clone().context("it joins once it can be reached"));
                awaited.push(name.clone());
            }
        }
        awaited
    }

    /// Whether the bootstrap member must stay for now. A healthy one need not if every join is in this plan, since it
    /// is removed after the joins anyway. An unhealthy one is not worth keeping if it has no data.
    fn must_stay(&self, observed: &ObservedMember, awaits_hosts: bool) -> bool {
        let host = observed.host.as_deref().and_then(|name| self.observation.host(name));
        match observed.is_healthy() {
            true => awaits_hosts || self.has_newcomers_outside_limit(),
            false => !is_complete(self.spec, self.cluster) && host.is_none_or(|facts| facts.holds_used_data()),
        }
    }

    fn has_newcomers_outside_limit(&self) -> bool {
        self.spec
            .run_options
            .outside_limit
            .iter()
            .any(|name| self.is_wanted(name) && self.cluster.member_on(name).is_none())
    }

    /// Refuses a bootstrap host that serves another cluster. That can happen when a host that was unreachable at the
    /// start turns out to have had a cluster all along.
    fn refuse_other_cluster(&mut self, host: ReachableHost<'_>) {
        if !self.spec.run_options.replace.contains(host.name) {
            let problem =
                Problem::new("this bootstrap host serves another cluster than the wanted hosts do").at(host.name);
            self.refuse(Blocker::CannotCreate(problem.remedy(format!(
                "If theirs is the right one, --replace {} stops it and sets its data aside. If it is in other use now, drop it from the inventory.",
                host.name
            ))));
        }
    }

    pub fn pods(&mut self, host: ReachableHost<'_>, config: &MemberConfig) -> Option<Operation> {
        let (wanted, placed) = (&self.spec.bootstrap, &host.facts.create_facts.bootstrap_files);
        if let Some(folder) = &wanted.absent_folder {
            // The folder may be missing only from this operator's machine, so the files that were placed earlier stay.
            self.warn(Problem::new("etcd_bootstrap_manifests names this folder, which is absent").at(folder.display()));
            return None;
        }
        if self.spec.run_options.has_placed_pods || wanted.manifests.is_empty() && placed.is_empty() {
            return None;
        }
        let unfit =
            |cause: String, remedy: &str| Blocker::CannotCreate(Problem::new(cause).at(host.name).remedy(remedy));
        let Some(folder) = &host.facts.basic_facts.system.manifest_folder else {
            let cause = "etcd_bootstrap_manifests needs a running kubelet with a folder for static pods".to_owned();
            return self.block(unfit(cause, "Start one that has staticPodPath set."));
        };
        let paths = |folder: &str, files: &[SiteFile]| -> Vec<String> {
            files.iter().map(|file| format!("{folder}/{}", file.name)).collect()
        };
        let (manifests, configs) = (paths(folder, &wanted.manifests), paths(CONFIG_DIR, &wanted.configs));
        if manifests.contains(&config.unit) {
            return self
                .block(unfit(format!("a bootstrap manifest would replace etcd's own, {}", config.unit), "Rename it."));
        }
        let stays = |path: &String| {
            manifests.contains(path) || configs.contains(path) || wanted.lacks_configs && path.starts_with(CONFIG_DIR)
        };
        let outdated = placed.iter().filter(|path| !stays(path)).cloned().collect();
        Some(Operation::PlacePods(Pods {
            config: config.clone(),
            config_dir: CONFIG_DIR,
            manifests,
            configs,
            outdated,
        }))
    }

    /// Returns the predicted removal and retirement of the bootstrap member. They are planned again before they run, so
    /// they need no member ID.
    pub fn foreseen_departure(
        &self,
        bootstrap: &MemberConfig,
        joins: &[Operation],
        voters_before: usize,
    ) -> [Operation; 2] {
        let removal = Removal {
            config: joins.first().map_or(bootstrap, Operation::config).clone(),
            subject: bootstrap.host.clone(),
            member_id: MemberId::default(),
            member_name: bootstrap.name.clone(),
            peer_urls: vec![bootstrap.peer.url.to_string()],
            client_urls: bootstrap.client.advertise_urls.clone(),
            is_learner: false,
            is_replaced: false,
            is_bootstrap: true,
            unhealthy_reason: None,
            is_leader: true,
            can_hand_over: bootstrap.version.has(Feature::MoveLeader),
            voters_before,
        };
        let retirement = Retirement {
            config: bootstrap.clone(),
            data: vec![bootstrap.host_data_dir()],
            serves_elsewhere: false,
            bootstrap_files: self.spec.bootstrap.manifests.iter().map(|file| file.name.clone()).collect(),
        };
        [Operation::Remove(removal), Operation::Retire(retirement)]
    }
}
