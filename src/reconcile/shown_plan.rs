//! A plan that the operator has been shown, and that a later observation may or may not bear out.

use crate::etcd::ClusterId;
use crate::model::Cluster;
use crate::plan::Plan;
use crate::problem::Problem;
use crate::spec::ClusterSpec;

pub struct ShownPlan {
    plan: Plan,
    cluster: ClusterId,
    approval_key: serde_json::Value,
    is_unmanaged: bool,
}

impl ShownPlan {
    pub(super) fn new(spec: &ClusterSpec, cluster: &Cluster, plan: &Plan) -> Self {
        let approval_key = plan.approval_key(cluster);
        Self { plan: plan.clone(), cluster: cluster.id, approval_key, is_unmanaged: spec.is_unmanaged }
    }

    pub fn has_changes(&self) -> bool {
        !self.plan.is_empty() && !self.is_unmanaged
    }

    pub(super) fn warnings(&self) -> &[Problem] {
        &self.plan.warnings
    }

    /// Whether `plan` is the one that was shown. The main cluster's run changes which files an events cluster has yet to
    /// write, so for an events cluster it is enough that every operation was shown.
    pub(super) fn is_same_as(&self, spec: &ClusterSpec, cluster: &Cluster, plan: &Plan) -> bool {
        let shown = || Plan { predicted: Some(self.plan.all_operations().cloned().collect()), ..Plan::default() };
        self.approval_key == plan.approval_key(cluster)
            || spec.run_options.follows_main_cluster && self.cluster == cluster.id && shown().covers(plan)
    }
}
