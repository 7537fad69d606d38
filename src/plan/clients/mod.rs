//! Inserts the clients' updates into a finished plan. A client is updated before a serving member that it lists is
//! removed, before its last endpoint moves, before an operation that would lock it out, before the rolls, and at the
//! end. Each update changes as much as it can, so most clients need only one.

pub mod client_state;
pub mod kubeadm;
pub mod logins;
pub mod moves;
pub mod patroni;
pub mod projected_members;
pub mod restriction;
pub mod rotate_certs;
pub mod schedule;
pub mod status;
pub mod tls;
pub mod update;

use std::sync::LazyLock;

use self::client_state::ClientState;
pub use self::kubeadm::KubeadmUpdate;
pub(super) use self::patroni::add_patroni_pauses;
pub use self::patroni::managed_patronis;
use self::projected_members::{ProjectedCluster, ProjectedMember};
pub(super) use self::rotate_certs::{
    CertificateChange, new_ca_with_issuers, plan_certificate_change, unlisted_with_old_ca,
};
use self::schedule::{ClientScheduler, Obstacle};
pub use self::status::{ClientStatus, client_statuses};
use self::tls::TlsChanges;
use self::update::UpdateTime;
use super::resume::has_unfinished_recovery;
use super::{Blocker, MemberConfig, Operation, Plan};
use crate::etcd::Url;
use crate::model::clients::ProgramKind;
use crate::model::{Cluster, Observation, Observed, OtherClients};
use crate::pki::Certificate;
use crate::plan::Planned;
use crate::spec::{ClientSpec, ClusterSpec, Goal, ListedMember, OperationFilter};

/// One update of one client program. The field names are public.
#[derive(Clone, Debug)]
pub struct ClientUpdate {
    /// Only the host is meaningful here, since a client's host may have no etcd.
    pub config: MemberConfig,
    /// The number of this update, counted from 1. It tells apart several updates on one host.
    pub update_number: usize,
    pub program: ProgramKind,
    pub file: String,
    pub endpoints_before: Vec<String>,
    pub endpoints: Vec<String>,
    pub members: Vec<ListedMember>,
    /// The peer URLs of `members`, by which the engine finds them in the live cluster.
    pub peer_urls: Vec<Url>,
    pub fewest_healthy: usize,
    pub changes_list: bool,
    pub adds_ca: bool,
    pub drops_ca: bool,
    pub issues_certificate: bool,
    pub adds_tls_settings: bool,
    /// Whether Patroni is to use TLS, set only if that changes. Patroni's endpoints have no scheme of their own.
    pub uses_tls: Option<bool>,
    /// The user that the client is to log in as, set only if the user or its password changes.
    pub login: Option<String>,
    pub removes_login: bool,
    pub is_running: bool,
    pub restarts: bool,
    /// Patroni reads its config again, with no restart.
    pub reloads: bool,
    /// An earlier run has left Patroni's cluster paused.
    pub unpauses: bool,
    /// An earlier run changed the client's files and never saw it healthy with them, or the running process has not
    /// loaded the list in its file.
    pub resumes: bool,
    pub grant: TlsChanges,
}

/// A program that the plan leaves out of date. The field names are public.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeferredClient {
    pub host: String,
    pub program: ProgramKind,
    pub why: String,
}

/// The inputs to client scheduling that stay the same throughout a plan.
pub(in crate::plan) struct Context<'a> {
    spec: &'a ClusterSpec,
    observation: &'a Observation,
    /// How many distinct healthy members a new list must name.
    fewest_healthy: usize,
    is_recovering: bool,
    /// The plan creates a new, empty cluster.
    creates: bool,
    has_authentication: bool,
    others: &'a OtherClients,
    bundle: Vec<Certificate>,
    certificate_change: Option<&'a CertificateChange<'a>>,
}

/// Turns `blockers` into warnings under `--only clients`, which changes no member, provided that the cluster has
/// quorum. Otherwise returns them unchanged.
pub(super) fn allow_clients_only(blockers: Vec<Blocker>, spec: &ClusterSpec, observation: &Observation) -> Planned {
    let is_all = spec.run_options.left_out == OperationFilter::left_out(&[OperationFilter::Clients], &[]);
    let Some(cluster) = observation.cluster.as_ref().ok().filter(|cluster| is_all && cluster.has_quorum()) else {
        return Err(blockers);
    };
    let warnings = blockers.iter().map(|blocker| blocker.explain().context("left for a later run")).collect();
    Ok(Plan { voters_after: cluster.voters().count(), is_partial: true, warnings, ..Plan::default() })
}

/// Adds the clients' updates to `plan`. `spec` is the whole spec, even if `plan` was made for a narrower one.
pub(super) fn schedule_clients(spec: &ClusterSpec, observation: &Observation, mut plan: Plan) -> Planned {
    let context = Context::new(spec, observation, &plan);
    let others = &context.others;
    if observation.clients.is_empty() && others.hosts.is_empty() && others.connections.is_empty() {
        return Ok(plan);
    }
    let operations: Vec<Operation> = plan.all_operations().cloned().collect();
    let projected = ProjectedCluster::new(&context, &plan.cluster_in(observation), &operations);
    let mut scheduler = ClientScheduler::new(&context, projected.clone());
    scheduler
        .admit(&projected.clone().after(&operations, spec), context.is_recovering || context.is_urgent(&operations))?;

    let mut parts = [Vec::new(), Vec::new()];
    let outcome = add_client_updates(&mut scheduler, &context, &operations, plan.operations.len(), &mut parts);
    if let Err(blockers) = outcome {
        if parts[0].is_empty() || context.skips_clients() && !context.is_urgent(&parts[0]) {
            return Err(blockers);
        }
        let warnings = blockers.iter().map(|blocker| blocker.explain().context("the run will stop early"));
        plan.warnings.extend(scheduler.warnings.into_iter().chain(warnings));
        let voters_after = projected.after(&parts.concat(), spec).all.iter().filter(|member| member.votes).count();
        let [operations, predicted] = parts;
        return Ok(Plan { operations, predicted: Some(predicted), stops_short: true, voters_after, ..plan });
    }
    if !plan.stops_short {
        let (updates, held) = scheduler.catch_up(UpdateTime::after(&operations));
        let (kubeadm_updates, unread) = context.kubeadm_updates(&scheduler.projected);
        parts[usize::from(plan.predicted.is_some())].extend(updates.into_iter().chain(kubeadm_updates));
        plan.held_clients = held;
        if observation.cluster.as_ref().is_ok_and(Cluster::has_quorum) {
            scheduler.warn_of_clients_left_cut_off();
        }
        plan.warnings.extend(unread);
    }
    plan.warnings.extend(scheduler.warnings);
    let [operations, predicted] = parts;
    Ok(Plan { operations, predicted: plan.predicted.is_some().then_some(predicted), ..plan })
}

/// Puts the first `first_part` of `operations` into `parts[0]` and the rest into `parts[1]`, each after the client
/// updates that it needs. If an operation is blocked, this fails, and `parts` holds what should still run.
fn add_client_updates(
    scheduler: &mut ClientScheduler<'_>,
    context: &Context<'_>,
    operations: &[Operation],
    first_part: usize,
    parts: &mut [Vec<Operation>; 2],
) -> Result<(), Vec<Blocker>> {
    let first_rolling_step = operations.iter().position(Operation::follows_membership_changes);
    for (index, operation) in operations.iter().enumerate() {
        let part = usize::from(index >= first_part);
        if first_rolling_step == Some(index) {
            let restarts_members = operations.iter().filter_map(Operation::roll).any(|roll| roll.restarts);
            let update_time =
                if restarts_members { UpdateTime::BeforeLosingMembers } else { UpdateTime::after(operations) };
            parts[usize::from(index > first_part)].extend(scheduler.catch_up(update_time).0);
        }
        match scheduler.before_restriction(operation) {
            Ok(updates) => parts[part].extend(updates),
            Err(Obstacle::Wait(updates, blockers)) => {
                parts[part].extend(updates);
                return Err(blockers);
            }
            Err(Obstacle::Refusal(blockers)) => {
                // Only an urgent repair goes ahead, and nothing is restarted for a change that can't be finished.
                let is_urgent = context.is_urgent(&parts.concat());
                parts.iter_mut().for_each(|operations| {
                    operations.retain(|operation| is_urgent && !operation.follows_membership_changes())
                });
                return Err(blockers);
            }
        }
        let updates = scheduler.before_move(operations, index).inspect_err(|_| parts[part].clear())?;
        parts[part].extend(updates);
        match scheduler.before_removal(&operations[index..]) {
            Ok(updates) => parts[part].extend(updates.into_iter().chain([operation.clone()])),
            Err(blockers) => {
                // A client blocks this removal. The earlier operations still run if they are an urgent repair, belong
                // to an earlier part of the plan, or replace the bootstrap member. Otherwise they are dropped, so that
                // an unsafe plan is refused before anything is done.
                let relieves = matches!(operation, Operation::Remove(removal) if removal.is_bootstrap);
                if !relieves && !context.is_urgent(&parts[part]) {
                    parts[part].clear();
                }
                return Err(blockers);
            }
        }
        scheduler.projected.pass(operation, context.spec);
    }
    Ok(())
}

impl<'a> Context<'a> {
    fn new(spec: &'a ClusterSpec, observation: &'a Observation, plan: &Plan) -> Self {
        let added =
            |operation: &Operation| if let Operation::Trust(trust) = operation { trust.added_ca() } else { None };
        static NO_OTHERS: LazyLock<OtherClients> = LazyLock::new(OtherClients::default);
        let cluster = observation.cluster.as_ref().ok().filter(|_| !plan.starts_afresh());
        let has_authentication = |cluster: &Cluster| match cluster.users.as_ref().and_then(Observed::known) {
            Some(users) => users.has_authentication,
            None => observation.has_authentication(cluster),
        };
        Self {
            spec,
            observation,
            has_authentication: cluster.is_some_and(has_authentication),
            others: cluster.map_or(&NO_OTHERS, |cluster| &cluster.other_clients),
            fewest_healthy: spec.members.len().clamp(1, 2),
            is_recovering: !matches!(spec.run_options.goal, Goal::Converge) || has_unfinished_recovery(observation),
            creates: plan.starts_afresh(),
            certificate_change: None,
            bundle: plan
                .client_bundle
                .iter()
                .flatten()
                .cloned()
                .chain(plan.all_operations().filter_map(added))
                .collect(),
        }
    }

    /// Returns the running programs that use this cluster from members' hosts that the inventory doesn't list as
    /// clients.
    fn unlisted_clients(&self, projected: &ProjectedCluster) -> Vec<ClientState<'a>> {
        static EMPTY_SPEC: LazyLock<ClientSpec> = LazyLock::new(ClientSpec::default);
        let (members, mut clients): (Vec<&ProjectedMember>, _) =
            (projected.all.iter().filter(|member| member.votes).collect(), Vec::new());
        for (host, facts) in self.others.hosts.iter().filter(|(host, _)| !self.is_assumed_ready(host)) {
            let Some(facts) = facts.known() else { continue };
            let programs = facts.programs.iter().filter(|program| program.is_running && program.obstacle.is_none());
            clients.extend(programs.map(|program| ClientState::new(host, &EMPTY_SPEC, facts, program, projected)));
        }
        clients.retain(|client| client.sign_of_another_cluster(projected, &members, false).is_none());
        clients
    }

    fn skips_clients(&self) -> bool {
        self.spec.run_options.left_out.contains(&OperationFilter::Clients)
    }

    /// Whether any of `operations` is a repair, so that the cluster stays weakened for as long as it is delayed.
    fn is_urgent(&self, operations: &[Operation]) -> bool {
        operations.iter().any(|operation| match operation {
            Operation::Start(_) => true,
            Operation::Renumber(renumbering) if !renumbering.can_be_undone => true,
            Operation::Remove(removal) => removal.unhealthy_reason.is_some(),
            Operation::Join(join) if join.is_registered => true,
            _ => self.is_recovering,
        })
    }
}
