//! The time between a cluster's first start and its last wanted member: who is waited for, and who must stay meanwhile.

use serde::Serialize;

use crate::etcd::{Feature, MemberId};
use crate::model::{Cluster, Observation, Seat};
use crate::plan::filter::limit;
use crate::plan::membership::classify::Candidate;
use crate::plan::preflight::hidden_data;
use crate::plan::{Blocker, Job, MemberConfig, Plan, Planner, Removal, Retirement, create};
use crate::problem::Problem;
use crate::spec::{Goal, SiteFile, Wish};

const CONFIG_DIR: &str = "/etc/kubernetes/bootstrap-configs";

/// The further static pods of a bootstrap host.
#[derive(Clone, Debug, Serialize)]
pub struct Pods {
    #[serde(skip)]
    pub config: MemberConfig,
    pub config_dir: &'static str,
    /// The paths on the host, in the order of the wish's files.
    pub manifests: Vec<String>,
    pub configs: Vec<String>,
    /// Placed by an earlier run, and wanted no longer.
    pub outdated: Vec<String>,
}

pub fn plan(wish: &Wish, observation: &Observation) -> Result<Plan, Vec<Blocker>> {
    hidden_data::plan_around(wish, observation, plan_for_known_hosts)
}

/// Hosts that are not there yet are taken out of the wish, and a bootstrap member that must stay is put into it.
fn plan_for_known_hosts(wish: &Wish, observation: &Observation) -> Result<Plan, Vec<Blocker>> {
    if let Some(creation) = create::plan(wish, observation) {
        return limit::refuse_narrowing(wish, creation?);
    }
    let (Ok(cluster), Goal::Converge) = (&observation.cluster, &wish.orders.goal) else {
        return limit::plan(wish, observation);
    };
    let mut planner = Planner::new(wish, observation, cluster);
    let seat = wish.bootstrap_host().and_then(|host| cluster.seat_of(host));
    let bootstrap = wish.bootstrap_host().and_then(|host| planner.candidate(host));
    if let Some(host) = bootstrap.filter(|host| seat.is_none() && host.facts.serves() && host.facts.holds_used_data()) {
        planner.refuse_other_cluster(host);
    }
    let has_other_leavers =
        cluster.seats.iter().filter_map(|seat| wish.leaving.get(seat.host.as_ref()?)).any(|host| !host.is_bootstrap);
    let may_wait = (seat.is_some() || wish.orders.bootstrap) && !has_other_leavers;
    let mut awaited = if may_wait { planner.await_unseen() } else { Vec::new() };

    let (mut narrow_wish, mut narrow_observation) = (wish.clone(), observation.clone());
    for name in &awaited {
        narrow_wish.members.remove(name);
        narrow_observation.hosts.remove(name);
    }
    let stays = seat.filter(|seat| planner.must_stay(seat, !awaited.is_empty()));
    narrow_wish.members.extend(stays.and_then(|seat| narrow_wish.leaving.remove_entry(seat.host.as_ref()?)));
    let mut plan = limit::plan(&narrow_wish, &narrow_observation)?;

    let is_serving = seat.is_some_and(Seat::is_healthy) && !is_complete(wish, cluster);
    if let Some(host) = bootstrap.filter(|host| is_serving && !wish.orders.spared.contains(host.name)) {
        plan.jobs.splice(..0, planner.pods(host, &MemberConfig::as_found(host)));
    }
    // One that is only unwell leaves in this run too, from a look that comes after the joins.
    let is_kept_waiting = !awaited.is_empty() || planner.has_spared_newcomers();
    if let Some(host) = bootstrap.filter(|_| stays.is_some() && !is_kept_waiting && !plan.stops_short) {
        let departure = planner.foreseen_departure(&MemberConfig::as_found(host), &[], plan.voters_after);
        plan.sequel.get_or_insert_default().extend(departure);
        plan.voters_after -= 1;
    }
    if stays.is_some() || !awaited.is_empty() {
        plan.warnings.retain(|warning| {
            Some(warning) != crate::plan::quorum::Tally::all_healthy(plan.voters_after).evenness_warning().as_ref()
        });
    }
    awaited.retain(|name| !wish.orders.spared.contains(name));
    planner.warnings.append(&mut plan.warnings);
    planner.finish(Some(Plan { awaited, ..plan }))
}

fn is_complete(wish: &Wish, cluster: &Cluster) -> bool {
    let votes = |seat: &Seat| seat.is_healthy() && !seat.member.is_pending();
    wish.members.keys().all(|name| cluster.seat_of(name).is_some_and(votes))
}

impl Planner<'_> {
    /// The wanted hosts that are no members and can't be seen.
    pub fn await_unseen(&mut self) -> Vec<String> {
        let mut awaited = Vec::new();
        for name in self.wish.members.keys().filter(|name| self.cluster.seat_of(name).is_none()) {
            if let Some(problem) = self.observation.hosts.get(name).and_then(|facts| facts.why_unknown()) {
                self.warn(problem.clone().context("it joins once it can be reached"));
                awaited.push(name.clone());
            }
        }
        awaited
    }

    /// A healthy one is removed after the joins anyway, if those are all in this plan. One without data is past keeping.
    fn must_stay(&self, seat: &Seat, awaits_hosts: bool) -> bool {
        let host = seat.host.as_deref().and_then(|name| self.observation.host(name));
        match seat.is_healthy() {
            true => awaits_hosts || self.has_spared_newcomers(),
            false => !is_complete(self.wish, self.cluster) && host.is_none_or(|facts| facts.holds_used_data()),
        }
    }

    fn has_spared_newcomers(&self) -> bool {
        self.wish.orders.spared.iter().any(|name| self.is_wanted(name) && self.cluster.seat_of(name).is_none())
    }

    /// A host that could not be seen at the start may turn out to have had a cluster all along.
    fn refuse_other_cluster(&mut self, host: Candidate<'_>) {
        if !self.wish.orders.replace.contains(host.name) {
            let problem =
                Problem::new("this bootstrap host serves another cluster than the wanted hosts do").at(host.name);
            self.refuse(Blocker::Uncreatable(problem.remedy(format!(
                "If theirs is the right one, --replace {} stops it and sets its data aside. If it is in other use now, drop it from the inventory.",
                host.name
            ))));
        }
    }

    pub fn pods(&mut self, host: Candidate<'_>, config: &MemberConfig) -> Option<Job> {
        let (wanted, placed) = (&self.wish.bootstrap, &host.facts.beginnings.bootstrap_files);
        if let Some(folder) = &wanted.absent_folder {
            // It may only be missing from this operator's machine, so what has been placed stays.
            self.warn(Problem::new("etcd_bootstrap_manifests names this folder, which is absent").at(folder.display()));
            return None;
        }
        if self.wish.orders.has_placed_pods || wanted.manifests.is_empty() && placed.is_empty() {
            return None;
        }
        let unfit =
            |cause: String, remedy: &str| Blocker::Uncreatable(Problem::new(cause).at(host.name).remedy(remedy));
        let Some(folder) = &host.facts.survey.system.manifest_folder else {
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
        Some(Job::PlacePods(Pods { config: config.clone(), config_dir: CONFIG_DIR, manifests, configs, outdated }))
    }

    /// It is planned afresh before it runs, so it needs no ID.
    pub fn foreseen_departure(&self, bootstrap: &MemberConfig, joins: &[Job], voters_before: usize) -> [Job; 2] {
        let removal = Removal {
            config: joins.first().map_or(bootstrap, Job::config).clone(),
            subject: bootstrap.host.clone(),
            member_id: MemberId::default(),
            member_name: bootstrap.name.clone(),
            peer_urls: vec![bootstrap.peer.url.to_string()],
            client_urls: bootstrap.client.advertise_urls.clone(),
            is_learner: false,
            is_replaced: false,
            is_bootstrap: true,
            ailment: None,
            is_leader: true,
            can_hand_over: bootstrap.version.has(Feature::MoveLeader),
            voters_before,
        };
        let retirement = Retirement {
            config: bootstrap.clone(),
            data: vec![bootstrap.host_data_dir()],
            serves_elsewhere: false,
            bootstrap_files: self.wish.bootstrap.manifests.iter().map(|file| file.name.clone()).collect(),
        };
        [Job::Remove(removal), Job::Retire(retirement)]
    }
}
