//! Plans around hosts whose etcd data can't be seen, such as one whose volume is not mounted.

use std::collections::BTreeMap;

use crate::model::{Observation, Observed};
use crate::plan::{Blocker, OperationKind, Plan};
use crate::problem::Problem;
use crate::spec::ClusterSpec;

type Planned = Result<Plan, Vec<Blocker>>;

/// Calls `plan` with each such host marked as unknown, so stopped members are still started, and a leaving member is
/// still removed.
///
/// Unlike a host that is down, such a host can be mended at once. So no cluster is created, recovered or restored
/// without it.
pub fn plan_around(
    spec: &ClusterSpec,
    observation: &Observation,
    plan: fn(&ClusterSpec, &Observation) -> Planned,
) -> Planned {
    let hidden = hidden_hosts(spec, observation);
    if hidden.is_empty() {
        return plan(spec, observation);
    }
    let refusal = || Err(hidden.values().cloned().map(Blocker::HostUnknown).collect());
    if spec.run_options.goal.starts_over() {
        return refusal();
    }
    let mut seen = observation.clone();
    seen.hosts.extend(hidden.iter().map(|(name, problem)| ((*name).to_owned(), Observed::Unknown(problem.clone()))));
    let is_wanted = hidden.keys().any(|name| spec.members.contains_key(*name));
    let has_quorum = observation.cluster.as_ref().is_ok_and(|cluster| cluster.has_quorum());
    match plan(spec, &seen) {
        Ok(plan) if plan.has(OperationKind::Create) || plan.awaited.iter().any(|name| hidden.contains_key(&**name)) => {
            refusal()
        }
        // Report only the hidden data. The other blockers would advise a recovery, or giving the host up.
        Err(_) if is_wanted || !has_quorum => refusal(),
        planned => planned,
    }
}

fn hidden_hosts<'o>(spec: &ClusterSpec, observation: &'o Observation) -> BTreeMap<&'o str, Problem> {
    let mut hosts = BTreeMap::new();
    for (name, facts) in observation.known_hosts() {
        let Some(hidden) = facts.hidden_data() else { continue };
        let mut problem = hidden.problem.clone().at(name);
        if hidden.can_be_given_up {
            if spec.run_options.replace.contains(name) {
                continue;
            }
            problem.remedy = problem.remedy.map(|remedy| format!("{remedy} To do without it, add --replace {name}."));
        }
        hosts.insert(name, problem);
    }
    hosts
}
