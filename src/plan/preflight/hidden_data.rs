//! Plans around hosts whose etcd data can't be seen, such as one whose volume is not mounted.

use std::borrow::Cow;
use std::collections::BTreeMap;

use crate::model::{Observation, Observed};
use crate::plan::{Blocker, OperationKind, Planned, PreflightBlocker};
use crate::problem::Problem;
use crate::spec::ClusterSpec;

/// The hosts with hidden data. They are planned for as unknown hosts, so stopped members are still started, and a
/// leaving member is still removed.
pub struct HiddenHosts<'a> {
    /// The observation, with each such host marked as unknown.
    pub observation: Cow<'a, Observation>,
    spec: &'a ClusterSpec,
    problems: BTreeMap<&'a str, Problem>,
}

impl<'a> HiddenHosts<'a> {
    pub fn new(spec: &'a ClusterSpec, observation: &'a Observation) -> Self {
        let problems = hidden_hosts(spec, observation);
        let mut observation = Cow::Borrowed(observation);
        for (name, problem) in &problems {
            observation.to_mut().hosts.insert((*name).to_owned(), Observed::Unknown(problem.clone()));
        }
        Self { observation, spec, problems }
    }

    /// Unlike a host that is down, such a host can be fixed at once. So this refuses to create, recover or restore a
    /// cluster without it.
    pub fn check(&self, planned: Planned) -> Planned {
        if self.problems.is_empty() {
            return planned;
        }
        let is_hidden = |name: &String| self.problems.contains_key(name.as_str());
        let has_quorum = self.observation.cluster.as_ref().is_ok_and(|cluster| cluster.has_quorum());
        let is_refused = match &planned {
            _ if self.spec.run_options.goal.starts_over() => true,
            Ok(plan) => plan.has(OperationKind::Create) || plan.awaited.iter().any(is_hidden),
            // Report only the hidden data. The other blockers would advise a recovery, or giving the host up.
            Err(_) => self.spec.members.keys().any(is_hidden) || !has_quorum,
        };
        if is_refused {
            Err(self.problems.values().cloned().map(PreflightBlocker::HostUnknown).map(Blocker::from).collect())
        } else {
            planned
        }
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
            problem.remedy =
                problem.remedy.map(|remedy| format!("{remedy} To give up that data instead, add --replace {name}."));
        }
        hosts.insert(name, problem);
    }
    hosts
}
