//! The `Plan`, which is the planner's result, and the questions that a run asks about one.

use serde_json::json;

use crate::model::{Cluster, KnownAuthority, Observation, ObservedMember, Unfinished};
use crate::pki::Certificate;
use crate::plan::{DeferredClient, NewIdentity, Opening, Operation, OperationKind};
use crate::problem::Problem;
use crate::spec::ClusterSpec;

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
    /// True if `voters_after` is not the size that the operator asked for, because some work is left for later.
    pub has_interim_size: bool,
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

    /// Returns what the survivor gets, if the plan recovers it at a new address.
    pub fn new_identity(&self) -> Option<&NewIdentity> {
        self.operations.iter().find_map(|operation| match operation {
            Operation::Recover(recovery) => recovery.new_identity.as_ref(),
            _ => None,
        })
    }

    /// Whether the plan creates a new cluster. Resuming an unfinished creation doesn't count.
    pub(super) fn starts_afresh(&self) -> bool {
        self.operations.iter().any(|operation| matches!(operation, Operation::Create(one) if !one.join.is_registered))
    }

    /// Returns a plan that runs this plan's operations first. All of `rest` becomes its predicted operations.
    pub(super) fn before(mut self, mut rest: Self) -> Self {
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
            json!([
                operation.kind(),
                operation.subject(),
                operation.without_changing_values(),
                operation.subject().eq(&operation.config().host).then(|| operation.config())
            ])
        };
        let members: serde_json::Map<_, _> = cluster.members.iter().map(observed).collect();
        json!([cluster.id, members, self.all_operations().map(operation).collect::<Vec<_>>()])
    }

    /// Notes in `spec` what this plan has done, so that the run's next plan doesn't do it again.
    pub fn record_progress(&self, cluster: &Cluster, spec: &mut ClusterSpec) {
        let (state, options) = (&mut spec.run_state, &mut spec.run_options);
        let members = cluster.members.iter().filter_map(|one| Some((one.host.clone()?, one.member.clone())));
        state.former_members.extend(members.filter(|_| !cluster.has_copies()));
        state.old_addresses.extend(self.mark.iter().flat_map(|mark| mark.old_addresses.clone()));
        options.replace.extend(self.new_identity().into_iter().flat_map(|new| new.former_peers.clone()));
        let rolls = self.operations.iter().filter(|one| one.kind() != OperationKind::Stage).filter_map(Operation::roll);
        state.rolled.extend(rolls.map(|roll| (roll.config.host.clone(), roll.purpose)));
        state.has_placed_pods |= self.has(OperationKind::PlacePods);
        state.has_set_passwords |= self.has(OperationKind::Users);
        state.has_cluster |= self.has(OperationKind::Create);
        // A host that has rejoined, or that was part of a creation, now holds a new member. --replace must leave it alone.
        for operation in &self.operations {
            if operation.kind() == OperationKind::Join || self.has(OperationKind::Create) {
                options.replace.remove(operation.subject());
            }
        }
        // A plan that only stops copied hosts leaves their recovery to the next one.
        if !self.operations.iter().all(|operation| operation.kind() == OperationKind::Stop) {
            options.switch_to_regrowing();
        }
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
