//! Holds a run to one repair. The spec is narrowed so that the planner sees no edit of the inventory, and then every plan
//! is checked against what that repair needs.

use std::collections::BTreeMap;
use std::time::Duration;

use super::faults::SEE_THE_PLAN;
use crate::etcd::{Settings, Version};
use crate::model::{Cluster, Observation, ObservedMember, Repair};
use crate::plan::status_warnings::EXPIRY_NOTICE_SECONDS;
use crate::plan::{Blocker, Join, Operation, Plan, Planned};
use crate::problem::Problem;
use crate::spec::{ClusterSpec, Maintenance, MemberSpec, ObserveOptions, OperationFilter, Purpose, RunOptions};

/// Returns a spec that asks for the cluster as it is now, apart from `repair`.
pub fn narrowed_to(repair: &Repair, spec: &ClusterSpec, observation: &Observation, cluster: &Cluster) -> ClusterSpec {
    let as_it_runs = |name: &String| {
        let has_own_setup =
            observation.host(name).is_some_and(|facts| facts.instance().is_some()) && cluster.member_on(name).is_some();
        Some((name.clone(), spec.host(name)?.without_edits(cluster, has_own_setup)))
    };
    let mut members: BTreeMap<_, _> = cluster.members.iter().filter_map(|one| as_it_runs(one.host.as_ref()?)).collect();
    let (mut leaving, mut run_options) =
        (BTreeMap::new(), RunOptions { repair: Some(repair.clone()), ..RunOptions::default() });
    let mut moves_clients = *repair == Repair::UpdateClients;
    match repair {
        Repair::Replace { rebuilt, spares } => {
            leaving.extend(spares.keys().filter_map(|dead| members.remove_entry(dead)));
            members.extend(rebuilt.iter().chain(spares.values()).filter_map(as_it_runs));
            let is_joining = |host: &&String| cluster.member_on(host).is_some_and(|one| one.member.is_pending());
            run_options.replace = rebuilt.iter().filter(|host| !is_joining(host)).cloned().collect();
            moves_clients = !spares.is_empty() || rebuilt.iter().any(|host| !spec.members.contains_key(host));
        }
        Repair::Defrag => run_options.maintenance = Some(Maintenance::Defrag { compacts: false }),
        Repair::Renew => {
            run_options.maintenance = Some(Maintenance::Renew(Some(Duration::from_secs(EXPIRY_NOTICE_SECONDS as u64))));
        }
        Repair::Start { .. } | Repair::UpdateClients => {}
    }
    if !repair.is_maintenance() {
        use OperationFilter::{Auth, Clients, ClosePlaintext, Roll};
        run_options.left_out =
            [Roll, ClosePlaintext, Auth].into_iter().chain((!moves_clients).then_some(Clients)).collect();
    }
    let observe_options = ObserveOptions::for_plan(run_options.maintenance);
    ClusterSpec { members, leaving, run_options, observe_options, tls: None, ..spec.clone() }
}

impl MemberSpec {
    /// Leaves out what would make a member that joins differ from the others. It then copies all that from them. A member
    /// that still has its own config keeps its folders and the names in its certificates.
    fn without_edits(&self, cluster: &Cluster, has_own_setup: bool) -> Self {
        let is_running =
            |version: Option<Version>| version.is_none_or(|version| cluster.versions().any(|one| one == version));
        Self {
            is_broken: false,
            is_bootstrap: false,
            insists_on_runtime: false,
            runtime: self.runtime.filter(|_| self.is_spare),
            version: self.version.filter(|version| is_running(Some(*version))),
            image: self.image.clone().filter(|image| is_running(Version::of_image(image))),
            archive: self.archive.clone().filter(|archive| is_running(archive.version())),
            settings: Settings::default(),
            data_dir: self.data_dir.clone().filter(|_| !has_own_setup),
            conf_dir: self.conf_dir.clone().filter(|_| !has_own_setup),
            certificate_names: if has_own_setup { Vec::new() } else { self.certificate_names.clone() },
            ..self.clone()
        }
    }
}

/// Refuses a plan that does more than the run's repair, or less than all of it. The plan of any other run is left as it is.
pub fn respect_repair(planned: Planned, spec: &ClusterSpec, observation: &Observation) -> Planned {
    let Some(repair) = &spec.run_options.repair else { return planned };
    let plan = match (planned, repair, &observation.cluster) {
        // Once the members have started, whatever else is wrong is for another repair.
        (Err(_), Repair::Start { hosts }, Ok(cluster))
            if hosts.iter().all(|host| cluster.member_on(host).is_some_and(ObservedMember::is_healthy)) =>
        {
            Plan::default()
        }
        (planned, ..) => planned?,
    };
    let refusal = |why: String| {
        Err(vec![Blocker::UnsafeToNarrow(
            Problem::new(format!("autopilot won't {repair}, because {why}")).remedy(SEE_THE_PLAN),
        )])
    };
    let Ok(cluster) = &observation.cluster else { return refusal("no cluster was found".into()) };
    if let Repair::Start { hosts } = repair {
        return only_starts(plan, cluster, |host| hosts.contains(host)).map_or_else(|why| refusal(why.into()), Ok);
    }
    if let Some(other) = plan.all_operations().find(|operation| !is_part_of(repair, operation, cluster)) {
        return refusal(format!("the plan also has `{} {}`", other.kind(), other.subject()));
    }
    if plan.stops_short || plan.voters_after < spec.members.len() {
        return refusal("the plan would leave the cluster with fewer voters".into());
    }
    Ok(plan)
}

/// Keeps only the chosen starts. The run then observes again, which compares the members' data.
fn only_starts(plan: Plan, cluster: &Cluster, is_chosen: impl Fn(&str) -> bool) -> Result<Plan, &'static str> {
    let mut operations = Vec::new();
    for operation in plan.operations {
        let Operation::Start(start) = &operation else { continue };
        if start.awaits_join {
            return Err("a join must be finished too");
        } else if is_chosen(operation.subject()) && !start.is_running {
            operations.push(operation);
        } else if !start.is_running && !cluster.has_quorum() {
            return Err("quorum may depend on a member that it must not start");
        }
    }
    let predicted = (!operations.is_empty()).then(Vec::new);
    Ok(Plan { operations, predicted, voters_after: cluster.voters().count(), is_partial: true, ..Plan::default() })
}

fn is_part_of(repair: &Repair, operation: &Operation, cluster: &Cluster) -> bool {
    let host = operation.subject();
    let (joins, leaves) = match repair {
        Repair::Replace { rebuilt, spares } => (
            rebuilt.contains(host) || spares.values().any(|spare| spare == host),
            rebuilt.contains(host) || spares.contains_key(host),
        ),
        _ => (false, false),
    };
    // A changed name, address or port in the inventory would otherwise be applied to a member that is rebuilt.
    let keeps_identity = |join: &Join| {
        cluster.member_on(host).is_none_or(|former| {
            former.member.is_at(&join.config.peer.url)
                && former.member.routable_client_url().is_none_or(|url| url.port == join.config.client.url.port)
                && (former.member.name.is_empty() || former.member.name == join.config.name)
        })
    };
    match (repair, operation) {
        (Repair::Replace { .. }, Operation::Remove(removal)) => {
            leaves && (removal.unhealthy_reason.is_some() || removal.is_learner)
        }
        (Repair::Replace { .. }, Operation::Retire(retirement)) => (joins || leaves) && !retirement.serves_elsewhere,
        (Repair::Replace { .. }, Operation::Join(join)) => joins && !join.costs_quorum && keeps_identity(join),
        (Repair::Replace { .. }, Operation::CopyCa(_) | Operation::DeleteCa(_) | Operation::Disarm(_))
        | (Repair::Replace { .. } | Repair::UpdateClients, Operation::Repoint(_) | Operation::Kubeadm(_))
        | (Repair::Defrag, Operation::Defrag(_))
        | (Repair::Renew, Operation::Repoint(_)) => true,
        (Repair::Renew, Operation::Roll(roll)) => roll.purpose == Purpose::Renew,
        _ => false,
    }
}
