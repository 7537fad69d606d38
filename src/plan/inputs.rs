//! What every part of the planner reads.

use crate::model::{Cluster, Observation, ObservedMember};
use crate::plan::membership::classify::ReachableHost;
use crate::spec::ClusterSpec;

#[derive(Clone, Copy)]
pub struct Inputs<'a> {
    pub spec: &'a ClusterSpec,
    pub observation: &'a Observation,
    /// The cluster to plan for. It is the observed one, unless the plan creates a cluster or predicts a later state.
    pub cluster: &'a Cluster,
}

impl<'a> Inputs<'a> {
    /// Returns `None` if the host is not in the inventory, or could not be observed.
    pub fn reachable_host(&self, name: &'a str) -> Option<ReachableHost<'a>> {
        Some(ReachableHost { name, spec: self.spec.host(name)?, facts: self.observation.host(name)? })
    }

    pub fn reachable_hosts(&self) -> Vec<ReachableHost<'a>> {
        self.observation.known_hosts().filter_map(|(name, _)| self.reachable_host(name)).collect()
    }

    pub fn host_of(&self, observed: &'a ObservedMember) -> Option<ReachableHost<'a>> {
        self.reachable_host(observed.host.as_deref()?)
    }

    /// Whether the inventory wants the host to be a member.
    pub fn is_wanted(&self, name: &str) -> bool {
        self.spec.members.contains_key(name)
    }
}
