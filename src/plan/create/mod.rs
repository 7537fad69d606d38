//! Plans a new cluster, where no listed host has ever held one.

pub mod bootstrap_host;
pub mod empty_hosts;
pub mod initial_members;
pub mod srv_discovery;

use super::membership::classify::ReachableHost;
use super::{Blocker, Join, MemberConfig, Operation, Plan};
use crate::address::Address;
use crate::etcd::{Feature, Version};
use crate::model::{Cluster, HostFacts, NoCluster, Observation, Observed, ObservedMember};
use crate::plan::create::bootstrap_host::{await_unreachable_hosts, plan_pods, predict_departure};
use crate::plan::create::empty_hosts::{may_be_unmounted, require_blank, unfinished_initial_members};
use crate::plan::create::initial_members::{known_version, plan_initial_members};
use crate::plan::findings::Findings;
use crate::plan::goal::complete_plan;
use crate::plan::inputs::Inputs;
use crate::plan::membership::remove::plan_discard;
use crate::plan::{MembershipBlocker, Planned};
use crate::problem::Problem;
use crate::spec::{ClusterSpec, Goal};
use crate::wording::joined;

/// One of the members that a cluster starts with. Its host is prepared like any new member's.
#[derive(Clone, Debug)]
pub struct InitialMember {
    pub join: Join,
    pub discovery_srv: Option<Address>,
    /// True for the bootstrap member, which leaves once the wanted members have joined.
    pub is_bootstrap: bool,
    /// True if its config gets the live member list once it is healthy. That is skipped for a static pod, which the
    /// edit would restart.
    pub rewrites_config: bool,
}

/// Plans a new cluster, or resumes an unfinished creation. Returns `None` if a cluster exists already, or may exist.
pub(super) fn plan(spec: &ClusterSpec, observation: &Observation) -> Option<Planned> {
    if !matches!(spec.run_options.goal, Goal::Converge) {
        return None;
    }
    let nothing = Cluster::default();
    let seen = &Inputs { spec, observation, cluster: observation.cluster.as_ref().unwrap_or(&nothing) };
    if let Some(initial_members) = unfinished_initial_members(seen) {
        return Some(Ok(resumption(&initial_members, seen.cluster)));
    }
    let hosts = seen.reachable_hosts();
    let has_data = |host: &ReachableHost<'_>| host.facts.holds_used_data() && !host.never_had_quorum();
    // A lone etcd that a package started is converted, in case something is already pointed at it.
    let has_one_to_convert = observation.cluster.is_ok()
        && spec.bootstrap_host().is_none()
        && spec.bootstrap.discovery_srv.is_none()
        && !hosts.iter().any(|host| host.is_being_created() || may_be_unmounted(seen, *host));
    if spec.run_state.has_cluster || hosts.is_empty() || hosts.iter().any(has_data) || has_one_to_convert {
        return None;
    }
    if spec.holds_events_of.is_some() {
        return Some(Err(Blocker::for_unseen(observation).chain([no_events_cluster()]).collect()));
    }
    if let Some(meant) = spec.likely_meant_cluster().filter(|_| !spec.run_options.bootstrap) {
        let name = &spec.name;
        let problem = Problem::new(format!("there is no cluster {name} yet, and that name is very like {meant}"));
        let remedy = format!("Correct etcd_cluster_name. To create {name}, add --cluster {name} --bootstrap.");
        return Some(Err(vec![Blocker::CannotCreate(problem.remedy(remedy))]));
    }
    let (addressed, blockers) = srv_discovery::addressed(spec, observation);
    let observation = &without_certificates(observation);
    let inputs = &Inputs { spec: &addressed, observation, cluster: &nothing };
    let mut findings = Findings { blockers, ..Findings::default() };
    let plan = plan_creation(inputs, &mut findings);
    Some(complete_plan(inputs, findings, plan))
}

fn no_events_cluster() -> Blocker {
    let problem = Problem::new("etcd_events_cluster_enabled is true, but no host has the events cluster's data");
    Blocker::CannotCreate(problem.remedy(
        "If the data is lost, run `scaleup recover --from-snapshot FILE`. If there has never been an events cluster, \
         create it with kubespray, or set the variable to false.",
    ))
}

/// Returns the observation without the hosts' certificates. Those that an earlier attempt left may come from a CA whose
/// key was never stored.
fn without_certificates(observation: &Observation) -> Observation {
    let mut observation = Observation { cluster: Err(NoCluster::NoneRunning), ..observation.clone() };
    for facts in observation.hosts.values_mut() {
        if let Observed::Known(HostFacts { client, peer, .. }) = facts {
            (*client, *peer) = Default::default();
        }
    }
    observation
}

/// Plans the rest of an unfinished creation. The initial members have their files, and only need to be started. Any
/// other change is planned afterwards.
fn resumption(initial_members: &[(ReachableHost<'_>, &ObservedMember)], cluster: &Cluster) -> Plan {
    let operation = |(host, _): &(ReachableHost<'_>, &ObservedMember)| {
        let config = MemberConfig::as_found(*host);
        Operation::Create(InitialMember {
            discovery_srv: None,
            is_bootstrap: host.spec.is_bootstrap,
            rewrites_config: host.is_set_to_found() && config.config_format.is_env_file(),
            join: Join {
                config,
                as_learner: false,
                voters_before: 0,
                costs_quorum: false,
                may_force_first_member: false,
                restarts_for_tokens: false,
                is_registered: true,
                has_own_data: true,
                unused_data: Vec::new(),
                replaces_version: None,
            },
        })
    };
    let mut operations: Vec<Operation> = initial_members.iter().map(operation).collect();
    operations.sort_by(|a, b| a.subject().cmp(b.subject()));
    let voters_after = cluster.voters().count();
    Plan { operations, predicted: Some(Vec::new()), voters_after, has_interim_size: true, ..Plan::default() }
}

fn plan_creation(inputs: &Inputs<'_>, findings: &mut Findings) -> Option<Plan> {
    let listed = inputs.reachable_hosts();
    listed.iter().for_each(|host| require_blank(inputs, findings, *host));
    require_all_seen(inputs, findings);
    let bootstrap = listed.iter().copied().find(|host| host.spec.is_bootstrap);
    let wanted = listed.iter().copied().filter(|host| inputs.is_wanted(host.name));
    let hosts: Vec<ReachableHost<'_>> = bootstrap.into_iter().chain(wanted).collect();
    if hosts.is_empty() {
        return findings.block(MembershipBlocker::NoWantedHost);
    }
    if !findings.blockers.is_empty() {
        return None;
    }
    warn_of_a_missing_cluster(inputs, findings);
    let version = first_version(inputs, findings, &hosts)?;
    let mut plan = plan_initial_members(inputs, findings, &hosts, version)?;
    let awaited = await_unreachable_hosts(inputs, findings);

    let mut joins = plan.operations.split_off(if bootstrap.is_some() { 1 } else { hosts.len() });
    let initial_members: Vec<Operation> =
        plan.operations.iter().filter_map(Operation::join).map(|join| initial_member(inputs, join)).collect();
    let mut operations: Vec<Operation> =
        listed.iter().filter_map(|host| plan_discard(inputs, findings, *host, &host.used_data())).collect();
    let first = initial_members.first()?.config().clone();
    operations.extend(initial_members);
    let Some(bootstrap) = bootstrap else {
        return Some(Plan { operations, has_interim_size: !awaited.is_empty(), awaited, ..plan });
    };

    operations.extend(plan_pods(inputs, findings, bootstrap, &first));
    if awaited.is_empty() {
        joins.extend(predict_departure(inputs, &first, &joins, plan.voters_after));
        plan.voters_after -= 1;
    }
    Some(Plan { operations, predicted: Some(joins), has_interim_size: !awaited.is_empty(), awaited, ..plan })
}

fn initial_member(inputs: &Inputs<'_>, join: &Join) -> Operation {
    Operation::Create(InitialMember {
        join: Join { as_learner: false, voters_before: 0, costs_quorum: false, ..join.clone() },
        discovery_srv: inputs.spec.bootstrap.discovery_srv.clone(),
        is_bootstrap: inputs.spec.bootstrap_host() == Some(&join.config.host),
        rewrites_config: join.config.config_format.is_env_file(),
    })
}

/// Refuses to create a cluster while a listed host can't be reached. Only the operator can say, with `--bootstrap`,
/// that no cluster is running there.
fn require_all_seen(inputs: &Inputs<'_>, findings: &mut Findings) {
    let hosts = &inputs.observation.hosts;
    let unseen: Vec<&str> =
        hosts.keys().map(String::as_str).filter(|name| inputs.reachable_host(name).is_none()).collect();
    let problem = match unseen.iter().find(|name| Some(**name) == inputs.spec.bootstrap_host()) {
        _ if unseen.is_empty() => return,
        Some(host) => Problem::new(format!("a new cluster would start on {host}, which can't be inspected"))
            .remedy("Bring that host up, or take it out of [bootstrap_etcd]."),
        None if inputs.spec.bootstrap.discovery_srv.is_some() => {
            Problem::new("with etcd_discovery_srv, a new cluster needs every host at once")
                .remedy("Bring every host up, or unset etcd_discovery_srv.")
        }
        None if inputs.spec.run_options.bootstrap => return,
        None => Problem::new(format!(
            "no reachable host has etcd data, but a live cluster may be on {}",
            joined(&unseen, " or ")
        ))
        .remedy(
            "Bring every listed host up. If the cluster is lost, run `scaleup recover --from-snapshot FILE`. \
             Only if you know that there has never been a cluster, add --bootstrap.",
        ),
    };
    Blocker::for_unseen(inputs.observation).for_each(|blocker| findings.refuse(blocker));
    findings.refuse(Blocker::CannotCreate(problem));
}

fn warn_of_a_missing_cluster(inputs: &Inputs<'_>, findings: &mut Findings) {
    let grows = inputs.spec.members.values().any(|host| host.is_only_new || host.is_broken);
    if grows || inputs.spec.leaving.values().any(|host| !host.is_bootstrap) {
        findings.warn(
            Problem::new(
                "the inventory's groups suggest that a cluster already exists, but none was found, and the new one \
                 starts EMPTY",
            )
            .remedy("To get lost data back, run `scaleup recover --from-snapshot FILE` instead."),
        );
    }
}

/// Chooses the new cluster's version. If `known_version` has none, this is the newest version that every host with
/// a package source can install.
fn first_version(inputs: &Inputs<'_>, findings: &mut Findings, hosts: &[ReachableHost<'_>]) -> Option<Version> {
    let offers = || hosts.iter().map(|host| &host.facts.create_facts.available_versions).filter(|all| !all.is_empty());
    let common = || offers().flatten().filter(|version| offers().all(|all| all.contains(version))).max().copied();
    let Some(version) = known_version(inputs, hosts).or_else(common) else {
        let problem =
            Problem::new("the hosts' package sources have no etcd version in common, so scaleup can't choose one");
        return findings.block(Blocker::CannotCreate(problem.remedy(
            "Set etcd_version to a version that every host offers. Where there is no package, as on RHEL 8 and later, \
             set it to any release, and also set etcd_archive to that release's archive, or etcd_runtime to docker or \
             podman.",
        )));
    };
    if !version.has(Feature::Supported) {
        let problem = Problem::new(format!("etcd {version} is too old for a new cluster"));
        return findings.block(Blocker::CannotCreate(problem.remedy("Use 3.2 or later.")));
    }
    Some(version)
}
