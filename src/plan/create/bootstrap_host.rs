//! Plans for the time between a cluster's first start and the join of its last wanted member: which hosts the run waits
//! for, and whether the bootstrap member must stay meanwhile.

use std::borrow::Cow;

use crate::etcd::{Feature, MemberId};
use crate::model::{Cluster, Observation, ObservedMember};
use crate::plan::findings::Findings;
use crate::plan::inputs::Inputs;
use crate::plan::membership::classify::ReachableHost;
use crate::plan::{Blocker, MemberConfig, Operation, Plan, Planned, Removal, Retirement};
use crate::problem::Problem;
use crate::spec::{ClusterSpec, Goal, SiteFile};

const CONFIG_DIR: &str = "/etc/kubernetes/bootstrap-configs";

/// The static pods that a bootstrap host runs besides etcd.
#[derive(Clone, Debug)]
pub struct Pods {
    pub config: MemberConfig,
    pub config_dir: &'static str,
    /// The paths on the host, in the same order as the files in the spec.
    pub manifests: Vec<String>,
    pub configs: Vec<String>,
    /// The files that an earlier run placed, and that are no longer wanted.
    pub outdated: Vec<String>,
}

/// How an unfinished bootstrap narrows the planner's inputs. For any other cluster it changes nothing.
pub struct BootstrapPhase<'a> {
    /// The spec without the hosts that can't be reached yet. A bootstrap member that must stay is a wanted member in it.
    pub spec: Cow<'a, ClusterSpec>,
    pub observation: Cow<'a, Observation>,
    /// The inputs before they were narrowed. This is `None` unless a plain run has found a cluster.
    whole: Option<Inputs<'a>>,
    awaited: Vec<String>,
    member_stays: bool,
    findings: Findings,
}

impl<'a> BootstrapPhase<'a> {
    pub fn new(spec: &'a ClusterSpec, observation: &'a Observation) -> Self {
        let mut phase = Self {
            spec: Cow::Borrowed(spec),
            observation: Cow::Borrowed(observation),
            whole: None,
            awaited: Vec::new(),
            member_stays: false,
            findings: Findings::default(),
        };
        let (Ok(cluster), Goal::Converge) = (&observation.cluster, &spec.run_options.goal) else { return phase };
        let inputs = &Inputs { spec, observation, cluster };
        phase.whole = Some(*inputs);

        let member = bootstrap_member(inputs);
        if let Some(host) = reachable_bootstrap_host(inputs)
            && member.is_none()
            && host.facts.serves()
            && host.facts.holds_used_data()
        {
            refuse_other_cluster(inputs, &mut phase.findings, host);
        }
        let mut leaving_members =
            cluster.members.iter().filter_map(|observed| spec.leaving.get(observed.host.as_ref()?));
        if (member.is_some() || spec.run_options.bootstrap) && leaving_members.all(|host| host.is_bootstrap) {
            phase.awaited = await_unreachable_hosts(inputs, &mut phase.findings);
        }
        for name in &phase.awaited {
            phase.spec.to_mut().members.remove(name);
            phase.observation.to_mut().hosts.remove(name);
        }
        phase.member_stays = member.is_some_and(|member| must_stay(inputs, member, !phase.awaited.is_empty()));
        if phase.member_stays {
            let narrow_spec = phase.spec.to_mut();
            narrow_spec.members.extend(spec.bootstrap_host().and_then(|host| narrow_spec.leaving.remove_entry(host)));
        }
        phase
    }

    /// Adds to a plan for the narrowed inputs what was left out of them: the bootstrap host's pods, its departure, and
    /// the hosts to wait for.
    pub fn complete(&self, mut plan: Plan) -> Planned {
        let Some(inputs) = &self.whole else { return Ok(plan) };
        let outside_limit = &inputs.spec.run_options.outside_limit;
        let mut findings = self.findings.clone();
        let is_kept_waiting = !self.awaited.is_empty() || has_new_members_outside_limit(inputs);
        plan.has_interim_size = self.member_stays || !self.awaited.is_empty();

        if let Some(host) = reachable_bootstrap_host(inputs) {
            let config = MemberConfig::as_found(host);
            let is_serving = bootstrap_member(inputs).is_some_and(ObservedMember::is_healthy);
            if is_serving && !is_complete(inputs.spec, inputs.cluster) && !outside_limit.contains(host.name) {
                plan.operations.splice(..0, plan_pods(inputs, &mut findings, host, &config));
            }
            // A bootstrap member that stays only because it is unhealthy still leaves in this run. Its removal is
            // planned from a new observation, after the joins.
            if self.member_stays && !is_kept_waiting && !plan.stops_short {
                let departure = predict_departure(inputs, &config, &[], plan.voters_after);
                plan.predicted.get_or_insert_default().extend(departure);
                plan.voters_after -= 1;
            }
        }
        plan.awaited = self.awaited.iter().filter(|name| !outside_limit.contains(*name)).cloned().collect();
        findings.warnings.append(&mut plan.warnings);
        findings.finish(Some(plan))
    }
}

fn bootstrap_member<'a>(inputs: &Inputs<'a>) -> Option<&'a ObservedMember> {
    inputs.cluster.member_on(inputs.spec.bootstrap_host()?)
}

fn reachable_bootstrap_host<'a>(inputs: &Inputs<'a>) -> Option<ReachableHost<'a>> {
    inputs.reachable_host(inputs.spec.bootstrap_host()?)
}

fn is_complete(spec: &ClusterSpec, cluster: &Cluster) -> bool {
    let votes = |observed: &ObservedMember| observed.is_healthy() && !observed.member.is_pending();
    spec.members.keys().all(|name| cluster.member_on(name).is_some_and(votes))
}

/// Returns the wanted hosts that are not members and can't be reached, and warns of each.
pub fn await_unreachable_hosts(inputs: &Inputs<'_>, findings: &mut Findings) -> Vec<String> {
    let mut awaited = Vec::new();
    for name in inputs.spec.members.keys().filter(|name| inputs.cluster.member_on(name).is_none()) {
        if let Some(problem) = inputs.observation.hosts.get(name).and_then(|facts| facts.why_unknown()) {
            findings.warn(problem.clone().context("this host will join once it can be reached"));
            awaited.push(name.clone());
        }
    }
    awaited
}

/// Whether the bootstrap member must stay for now. A healthy one need not if every join is in this plan, since it
/// is removed after the joins anyway. An unhealthy one is not worth keeping if it has no data.
fn must_stay(inputs: &Inputs<'_>, observed: &ObservedMember, awaits_hosts: bool) -> bool {
    let host = observed.host.as_deref().and_then(|name| inputs.observation.host(name));
    if observed.is_healthy() {
        awaits_hosts || has_new_members_outside_limit(inputs)
    } else {
        !is_complete(inputs.spec, inputs.cluster) && host.is_none_or(|facts| facts.holds_used_data())
    }
}

fn has_new_members_outside_limit(inputs: &Inputs<'_>) -> bool {
    inputs
        .spec
        .run_options
        .outside_limit
        .iter()
        .any(|name| inputs.is_wanted(name) && inputs.cluster.member_on(name).is_none())
}

/// Refuses a bootstrap host that serves another cluster. That can happen when a host that was unreachable at the
/// start turns out to have had a cluster all along.
fn refuse_other_cluster(inputs: &Inputs<'_>, findings: &mut Findings, host: ReachableHost<'_>) {
    if !inputs.spec.run_options.replace.contains(host.name) {
        let problem = Problem::new("this bootstrap host and the wanted hosts run different clusters").at(host.name);
        findings.refuse(Blocker::CannotCreate(problem.remedy(format!(
            "If the wanted hosts run the right cluster, add --replace {} to stop etcd on this host and set its data \
             aside. If this host is now used for something else, remove it from the inventory.",
            host.name
        ))));
    }
}

pub fn plan_pods(
    inputs: &Inputs<'_>,
    findings: &mut Findings,
    host: ReachableHost<'_>,
    config: &MemberConfig,
) -> Option<Operation> {
    let (wanted, placed) = (&inputs.spec.bootstrap, &host.facts.create_facts.bootstrap_files);
    if let Some(folder) = &wanted.absent_folder {
        // The folder may be missing only from this operator's machine, so the files that were placed earlier stay.
        findings.warn(
            Problem::new("etcd_bootstrap_manifests names this folder, which does not exist").at(folder.display()),
        );
        return None;
    }
    if inputs.spec.run_state.has_placed_pods || wanted.manifests.is_empty() && placed.is_empty() {
        return None;
    }
    let unfit = |cause: String, remedy: &str| Blocker::CannotCreate(Problem::new(cause).at(host.name).remedy(remedy));
    let Some(folder) = &host.facts.basic_facts.system.manifest_folder else {
        let cause = "etcd_bootstrap_manifests needs a running kubelet with a folder for static pods".to_owned();
        return findings.block(unfit(cause, "Start a kubelet that has staticPodPath set."));
    };
    let paths = |folder: &str, files: &[SiteFile]| -> Vec<String> {
        files.iter().map(|file| format!("{folder}/{}", file.name)).collect()
    };
    let (manifests, configs) = (paths(folder, &wanted.manifests), paths(CONFIG_DIR, &wanted.configs));
    if manifests.contains(&config.unit) {
        return findings.block(unfit(
            format!("a bootstrap manifest would overwrite etcd's own manifest, {}", config.unit),
            "Rename the bootstrap manifest.",
        ));
    }
    let stays = |path: &String| {
        manifests.contains(path) || configs.contains(path) || wanted.lacks_configs && path.starts_with(CONFIG_DIR)
    };
    let outdated = placed.iter().filter(|path| !stays(path)).cloned().collect();
    Some(Operation::PlacePods(Pods { config: config.clone(), config_dir: CONFIG_DIR, manifests, configs, outdated }))
}

/// Returns the predicted removal and retirement of the bootstrap member. They are planned again before they run, so
/// they need no member ID.
pub fn predict_departure(
    inputs: &Inputs<'_>,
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
        bootstrap_files: inputs.spec.bootstrap.manifests.iter().map(|file| file.name.clone()).collect(),
    };
    [Operation::Remove(removal), Operation::Retire(retirement)]
}
