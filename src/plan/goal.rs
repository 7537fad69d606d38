//! Chooses the planner for the run's goal, and completes whatever plan of membership changes comes of it.

use crate::model::{Cluster, HostFacts, NoCluster, Observation, ObservedMember};
use crate::plan::findings::Findings;
use crate::plan::inputs::Inputs;
use crate::plan::member_config::firewall::plan_openings;
use crate::plan::membership::plan_convergence;
use crate::plan::membership::same_cluster::{members_listed_elsewhere, mention_unrelated_groups};
use crate::plan::preflight::cluster::{expired_members, no_cluster_blockers};
use crate::plan::preflight::colocated_etcd::{mention_other_instances, refuse_duplicate_manifests};
use crate::plan::preflight::data_mismatch::require_comparison;
use crate::plan::preflight::etcd_settings::check_new_members_settings;
use crate::plan::quorum::VoterCount;
use crate::plan::recovery::from_snapshot::plan_restore;
use crate::plan::recovery::from_survivor::plan_recovery;
use crate::plan::renumber::without_quorum::with_moves;
use crate::plan::resume::mark_for;
use crate::plan::{Plan, Planned};
use crate::spec::{ClusterSpec, Goal};

/// Plans the membership changes, the recovery or the restore of a cluster that exists or did exist.
pub fn plan_for_goal(spec: &ClusterSpec, observation: &Observation) -> Planned {
    let nothing_left = Cluster::default();
    // An unused etcd that a package started on a rebuilt host says nothing about where the old members are.
    let is_in_use = |observed: &ObservedMember| {
        observed.host.as_deref().and_then(|host| observation.host(host)).is_none_or(HostFacts::holds_used_data)
    };
    let cluster = match (&observation.cluster, &spec.run_options.goal) {
        (Ok(cluster), goal) if !goal.starts_over() || cluster.members.iter().any(is_in_use) => cluster,
        (Ok(_) | Err(NoCluster::NoneRunning), Goal::Restore(_)) => &nothing_left,
        _ => return Err(no_cluster_blockers(&Inputs { spec, observation, cluster: &nothing_left })),
    };
    let inputs = &Inputs { spec, observation, cluster };
    // Expired certificates and a misspelt cluster name explain whatever else is wrong, so they are reported alone.
    let causes = [expired_members(inputs), members_listed_elsewhere(inputs)].concat();
    if !causes.is_empty() {
        return Err(causes);
    }
    let mut findings = Findings::default();
    let plan = match &spec.run_options.goal {
        Goal::Converge | Goal::Regrow(_) => plan_convergence(inputs, &mut findings),
        Goal::Recover => with_moves(inputs, &mut findings, plan_recovery),
        Goal::Restore(file) => {
            with_moves(inputs, &mut findings, |inputs, findings| plan_restore(inputs, findings, file))
        }
    };
    complete_plan(inputs, findings, plan)
}

/// Adds the mark and the firewall openings, runs the checks that need the whole plan, and returns the result.
pub fn complete_plan(inputs: &Inputs<'_>, mut findings: Findings, plan: Option<Plan>) -> Planned {
    let plan = plan.map(|plan| Plan { mark: mark_for(inputs, &plan), openings: plan_openings(inputs, &plan), ..plan });
    if let Some(plan) = &plan {
        require_comparison(inputs, &mut findings, plan);
        mention_unrelated_groups(inputs, &mut findings, plan);
        mention_other_instances(inputs, &mut findings, plan);
        check_new_members_settings(inputs, &mut findings, plan);
    }
    if !findings.blockers.is_empty() {
        // Duplicate manifests may be the cause of the other blockers.
        for host in inputs.reachable_hosts() {
            refuse_duplicate_manifests(&mut findings, host);
        }
    }
    findings.finish(plan)
}

pub fn warn_of_even_size(mut plan: Plan) -> Plan {
    if !plan.has_interim_size {
        plan.warnings.extend(VoterCount::all_healthy(plan.voters_after).evenness_warning());
    }
    plan
}
