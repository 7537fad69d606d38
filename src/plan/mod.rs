//! The planner: a pure function from a spec and an observation to a list of operations, or to the blockers that refuse
//! them.

mod blocker;
mod clients;
mod create;
mod filter;
mod guard;
mod member_config;
mod membership;
mod operation;
mod preflight;
pub mod quorum;
mod recovery;
mod resume;
mod rolling;
mod status_warnings;
#[cfg(test)]
mod tests;
mod tls;
mod users;

use serde_json::json;

pub use self::blocker::Blocker;
pub use self::clients::{ClientStatus, ClientUpdate, DeferredClient, KubeadmUpdate, client_statuses, managed_patronis};
pub use self::create::InitialMember;
pub use self::create::bootstrap_host::Pods;
pub use self::guard::holds::{Awaited, Hold, Holds, awaited, release_command, respect_holds};
pub use self::guard::pdb::{DrainGuard, drain_guard};
pub use self::guard::{GuardVerdict, Request, is_majority, rule};
pub use self::member_config::firewall::Opening;
pub use self::member_config::{Endpoint, FileSource, MemberConfig, ProgramSource, Provision, Tls};
pub use self::membership::Start;
pub use self::membership::convert_localhost::{Conversion, Fallback};
pub use self::membership::join::Join;
pub use self::membership::remove::{Removal, Retirement};
pub use self::operation::{HostOnly, Operation, OperationKind};
pub use self::preflight::etcd_auth::token_key_place;
pub use self::recovery::from_database::{best_database, restore_from};
pub use self::recovery::from_snapshot::Restoration;
pub use self::recovery::from_survivor::ForceSingleMember;
pub use self::recovery::restart_notice;
pub use self::resume::resume;
pub use self::rolling::{Defragmentation, Disarming, Downgrade, Renewal, ResumedRoll, Roll, Source, reclaimable};
pub use self::status_warnings::{diagnose, is_full};
pub use self::tls::add_ca::Trust;
pub use self::tls::ca_key::{KeyCopy, key_warning};
pub use self::tls::key_deletion::{KeptKey, KeyDeletion};
pub use self::tls::policy::{Signing, signing_for};
pub use self::users::{AuthSwitch, UserChange, UserChanges};
use crate::model::{Cluster, HostFacts, KnownAuthority, NoCluster, Observation, ObservedMember, Unfinished};
use crate::pki::Certificate;
use crate::problem::Problem;
use crate::spec::{ClusterSpec, Goal};

#[derive(Clone, Debug, Default)]
pub struct Plan {
    /// The operations, in the order in which they run.
    pub operations: Vec<Operation>,
    /// The operations that are expected to follow. This is `Some`, even if empty, when `operations` change what can be
    /// observed, so that the rest must be planned again from a new observation.
    pub predicted: Option<Vec<Operation>>,
    /// The CAs that will sign certificates.
    pub signers: Vec<KnownAuthority>,
    /// The CAs that clients must trust from now on, once the members trust a new CA.
    pub client_bundle: Option<Vec<Certificate>>,
    pub openings: Vec<Opening>,
    pub voters_after: usize,
    /// True if the work that follows `operations` is expected to be blocked.
    pub stops_short: bool,
    /// The wanted hosts of a new cluster that can't be reached yet. The run waits for them once the operations are
    /// done.
    pub awaited: Vec<String>,
    /// True if the plan may leave work for a later run, as with `--only`, `--skip` or a maintenance command.
    pub is_partial: bool,
    /// The mark that is written to every host before the first operation.
    pub mark: Option<Unfinished>,
    pub held_clients: Vec<DeferredClient>,
    /// The key prefixes of the Patroni clusters that are paused during some of the operations.
    pub paused_patronis: Vec<String>,
    /// True if the marks of a CA rotation are removed from the hosts once the operations are done.
    pub ends_rotation: bool,
    pub warnings: Vec<Problem>,
}

impl Plan {
    pub fn is_empty(&self) -> bool {
        self.operations.is_empty()
    }

    /// Returns the plan's operations, followed by the predicted ones.
    pub fn all_operations(&self) -> impl Iterator<Item = &Operation> {
        self.operations.iter().chain(self.predicted.iter().flatten())
    }

    pub fn has(&self, operation_kind: OperationKind) -> bool {
        self.operations.iter().any(|operation| operation.kind() == operation_kind)
    }

    /// Whether the plan creates a new cluster. Resuming an unfinished creation doesn't count.
    fn starts_afresh(&self) -> bool {
        self.operations.iter().any(|operation| matches!(operation, Operation::Create(one) if !one.join.is_registered))
    }

    /// Returns a plan that runs this plan's operations first. All of `rest` becomes its predicted operations.
    fn before(mut self, mut rest: Self) -> Self {
        rest.warnings.append(&mut self.warnings);
        if self.is_empty() {
            return rest;
        }
        self.signers.retain(|signer| rest.signers.iter().all(|other| other.certificate != signer.certificate));
        rest.signers.append(&mut self.signers);
        let predicted = Some(rest.all_operations().cloned().collect());
        Self { operations: self.operations, predicted, mark: None, client_bundle: None, ..rest }
    }

    /// Returns the cluster that the operations work on. It is empty if the plan creates a new cluster, even where a
    /// package has started an etcd that the new cluster replaces.
    pub fn cluster_in(&self, observation: &Observation) -> Cluster {
        observation.cluster.clone().ok().filter(|_| !self.starts_afresh()).unwrap_or_default()
    }

    /// Returns what the operator approves: the members and the operations. Values that change by themselves in a
    /// running cluster, such as its revision and its leader, are left out.
    pub fn approval_key(&self, cluster: &Cluster) -> serde_json::Value {
        let observed = |observed: &ObservedMember| {
            let member = &observed.member;
            (member.id.to_string(), json!([member.name, member.peer_urls, member.is_learner, observed.is_healthy()]))
        };
        let operation = |operation: &Operation| {
            let mut details = json!(operation);
            for moving in ["members", "present_revision", "is_leader", "ailment", "db_bytes", "reclaimable_bytes"] {
                details[moving].take();
            }
            json!([
                operation.kind(),
                operation.subject(),
                details,
                operation.subject().eq(&operation.config().host).then(|| operation.config())
            ])
        };
        let members: serde_json::Map<_, _> = cluster.members.iter().map(observed).collect();
        json!([cluster.id, members, self.all_operations().map(operation).collect::<Vec<_>>()])
    }

    /// Whether approving this plan also approved `next`, because this plan predicted every operation of `next`.
    pub fn covers(&self, next: &Self) -> bool {
        let identity = |operation: &Operation| {
            operation.join().map(|join| (join.config.name.clone(), join.config.peer.url.clone()))
        };
        // `DeleteCa` counts as part of `Retire`. It can't be predicted, because a bootstrap host has no CA key yet when
        // its retirement is predicted.
        let operation_kind = |operation: &Operation| {
            if matches!(operation, Operation::DeleteCa(_)) { OperationKind::Retire } else { operation.kind() }
        };
        let is_same = |a: &Operation, b: &Operation| {
            (operation_kind(a), a.subject(), identity(a)) == (operation_kind(b), b.subject(), identity(b))
        };
        next.all_operations()
            .all(|operation| self.predicted.iter().flatten().any(|foreseen| is_same(operation, foreseen)))
    }
}

/// The planner's inputs, with the blockers and warnings that it has found so far.
struct Planner<'a> {
    spec: &'a ClusterSpec,
    observation: &'a Observation,
    cluster: &'a Cluster,
    blockers: Vec<Blocker>,
    warnings: Vec<Problem>,
}

/// Runs the planner's stages in order. Each takes the plan so far, and adds to it, narrows it or refuses it.
pub fn plan(spec: &ClusterSpec, observation: &Observation) -> Result<Plan, Vec<Blocker>> {
    // An interrupted roll is finished before anything else. `restart`, `defrag` and `rotate-certs` also end here,
    // because they don't change the membership.
    if let Some(plan) = rolling::plan_unfinished_roll_or_maintenance(spec, observation) {
        return Ok(clients::add_patroni_pauses(spec, observation, plan?));
    }

    // Create, recover, grow, repair or shrink the cluster, within `--limit`, and then apply `--only` and `--skip`.
    let membership_spec = &rolling::spec_for_newcomers(spec, observation);
    let plan = create::bootstrap_host::plan_membership(membership_spec, observation)
        .and_then(|plan| filter::only_skip::apply(membership_spec, observation, plan))
        .or_else(|blockers| clients::allow_clients_only(blockers, spec, observation))?;
    let plan = rolling::allow_joins_during_downgrade(plan, observation)?;

    // Change the members that stay, then etcd's users, and fit each client's update in where it is needed.
    let plan = rolling::add_rolls(spec, observation, plan)?;
    let plan = users::add_user_changes(spec, observation, plan)?;
    let plan = clients::schedule_clients(spec, observation, plan)?;
    let plan = rolling::prepend_alt_name_renewals(spec, observation, plan)?;
    Ok(clients::add_patroni_pauses(spec, observation, plan))
}

/// Plans the membership changes, the recovery or the restore, without regard to `--limit`.
fn plan_all(spec: &ClusterSpec, observation: &Observation) -> Result<Plan, Vec<Blocker>> {
    let nothing_left = Cluster::default();
    // An unused etcd that a package started on a rebuilt host says nothing about where the old members are.
    let is_in_use = |observed: &ObservedMember| {
        observed.host.as_deref().and_then(|host| observation.host(host)).is_none_or(HostFacts::holds_used_data)
    };
    let cluster = match (&observation.cluster, &spec.run_options.goal) {
        (Ok(cluster), goal) if !goal.starts_over() || cluster.members.iter().any(is_in_use) => cluster,
        (Ok(_) | Err(NoCluster::NoneRunning), Goal::Restore(_)) => &nothing_left,
        _ => return Err(Planner::new(spec, observation, &nothing_left).no_cluster()),
    };
    let mut planner = Planner::new(spec, observation, cluster);
    // Expired certificates explain whatever else is wrong, so they are reported alone.
    let expired = planner.expired_members();
    if !expired.is_empty() {
        return Err(expired);
    }
    let plan = match &spec.run_options.goal {
        Goal::Converge | Goal::Regrow(_) => planner.converge(),
        Goal::Recover => planner.recover(),
        Goal::Restore(file) => planner.restore(file),
    };
    planner.complete(plan)
}

impl<'a> Planner<'a> {
    fn new(spec: &'a ClusterSpec, observation: &'a Observation, cluster: &'a Cluster) -> Self {
        Self { spec, observation, cluster, blockers: Vec::new(), warnings: Vec::new() }
    }

    /// Adds the mark and the firewall openings, runs the checks that need the whole plan, and returns the result.
    fn complete(mut self, plan: Option<Plan>) -> Result<Plan, Vec<Blocker>> {
        let plan = plan.map(|plan| Plan { mark: self.mark_for(&plan), openings: self.openings(&plan), ..plan });
        plan.iter().for_each(|plan| self.require_comparison(plan));
        plan.iter().for_each(|plan| self.mention_other_instances(plan));
        plan.iter().for_each(|plan| self.check_newcomers_settings(plan));
        if !self.blockers.is_empty() {
            // Duplicate manifests may be the cause of the other blockers.
            self.reachable_hosts().into_iter().for_each(|host| self.refuse_duplicate_manifests(host));
        }
        let mut plan = self.finish(plan)?;
        let size = quorum::VoterCount::all_healthy(plan.voters_after);
        plan.warnings.extend(size.evenness_warning().filter(|_| plan.awaited.is_empty()));
        Ok(plan)
    }

    /// Returns the plan with its warnings, or the blockers if there are any. `plan` is `None` only if a blocker stopped
    /// the planning.
    fn finish(self, plan: Option<Plan>) -> Result<Plan, Vec<Blocker>> {
        match plan.filter(|_| self.blockers.is_empty()) {
            Some(plan) => Ok(Plan { warnings: self.warnings, ..plan }),
            None => Err(self.blockers),
        }
    }

    /// Returns a plan that runs `operations` now, and has `rest` as its predicted operations. Bringing members back is
    /// urgent, so the blockers of `rest` are only warnings for now.
    fn followed_by(&mut self, operations: Vec<Operation>, voters: usize, rest: Result<Plan, Vec<Blocker>>) -> Plan {
        let rest = rest.unwrap_or_else(|blockers| Plan {
            warnings: blockers.iter().map(|blocker| blocker.explain().context("the run will stop short")).collect(),
            voters_after: voters,
            stops_short: true,
            ..Plan::default()
        });
        rest.warnings.iter().for_each(|warning| self.warn(warning.clone()));
        Plan { operations, predicted: Some(rest.all_operations().cloned().collect()), client_bundle: None, ..rest }
    }

    /// Records the blocker and returns `None`, so that the caller can stop planning with `return self.block(…)`.
    fn block<T>(&mut self, blocker: Blocker) -> Option<T> {
        if !self.blockers.contains(&blocker) {
            self.blockers.push(blocker);
        }
        None
    }

    fn refuse(&mut self, blocker: Blocker) {
        self.block::<()>(blocker);
    }

    fn warn(&mut self, warning: Problem) {
        if !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }
}
