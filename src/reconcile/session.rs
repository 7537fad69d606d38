//! What a run does while it holds the lock: observe, plan, ask for approval and execute, until nothing is left to do.

use super::{ShownPlan, autopilot};
use crate::spec::Goal;
use tokio::time::Instant;
use tracing::debug;

use super::context::{Context, Operator};
use super::holds::release_lapsed_holds;
use super::outcome::{Ending, Failure, FailureKind};
use super::upgrade::Upgrade;
use crate::backup::{ClusterIdentity, Reason};
use crate::engine::{self, Inputs, Interruption, Preview, Run, WorkingClients};
use crate::gate::SEE_STATUS;
use crate::host::Lock;
use crate::model::{Cluster, Connection, HostFacts, Observation};
use crate::observe::{ConnectedCluster, RaftWrites, observe_for_plan};
use crate::plan::OperationKind;
use crate::plan::quorum::VoterCount;
use crate::plan::{self, Plan, Planned};
use crate::problem::Problem;
use crate::spec::ClusterSpec;
use crate::wording::{count, joined};

/// The most plans in one run. A long run has a plan each for a start, a new CA, the joins, four rolls and the clients,
/// and plans again after each prompt. That leaves a few to spare.
const MOST_PLANS: usize = 20;

pub struct Session<'a, O> {
    context: &'a Context<'a, O>,
    lock: &'a Lock,
    spec: ClusterSpec,
    /// The plan that the operator has just approved.
    approved: Option<ShownPlan>,
    /// The plan that was executed last.
    executed: Option<Plan>,
    /// When the run's first plan began to execute.
    started: Option<Instant>,
    warned_of: Vec<Problem>,
    has_backed_up: bool,
    /// Whether the backup store was seen to be this cluster's, before its members moved to other addresses.
    keeps_store: bool,
    /// The clients that worked before the run changed anything.
    working_clients: WorkingClients,
    /// The unlisted clients that were connected before one of the plans that have been executed.
    earlier_connections: Vec<Connection>,
}

impl<'a, O: Operator> Session<'a, O> {
    pub fn new(context: &'a Context<'a, O>, lock: &'a Lock, spec: ClusterSpec) -> Self {
        let approved = context.policy.shown.take();
        Self {
            warned_of: approved.iter().flat_map(ShownPlan::warnings).cloned().collect(),
            context,
            lock,
            spec,
            approved,
            executed: None,
            started: None,
            has_backed_up: false,
            keeps_store: false,
            working_clients: WorkingClients::default(),
            earlier_connections: Vec::new(),
        }
    }

    pub async fn run(mut self) -> Result<Ending, Failure> {
        let mut connected = self.observe_and_resume().await?;
        for _ in 0..MOST_PLANS {
            if let Some(ending) = self.plan_and_act(&connected).await.map_err(|one| self.part_way(one, &connected))? {
                return Ok(ending);
            }
            connected = self.observe().await?;
        }
        let problem = Problem::new("the cluster keeps changing").remedy(SEE_STATUS);
        Err(self.part_way(Failure::untouched(vec![problem]), &connected))
    }

    pub async fn show_plan(mut self) -> Result<ShownPlan, Failure> {
        let connected = &self.observe_and_resume().await?;
        let (spec, plan) = (&self.spec.clone(), &self.plan(connected)?);
        let cluster = &plan.cluster_in(&connected.observation);
        let (_, previews) = self.prepare(spec, connected, cluster, plan).await?;
        self.present(cluster, plan, &previews);
        Ok(ShownPlan::new(spec, cluster, plan))
    }

    /// Makes the run's first observation, and takes up whatever an unfinished run has left.
    async fn observe_and_resume(&mut self) -> Result<ConnectedCluster, Failure> {
        let mut connected = self.observe().await?;
        if self.spec.leaving.values().any(|host| host.is_spare) && self.spec.run_options.repair.is_none() {
            self.context.operator.warn(&plan::settle_spares(&mut self.spec, &mut connected.observation));
            connected = self.observe().await?;
        }
        let Some(resumption) = plan::resume(&self.spec, &connected.observation) else { return Ok(connected) };
        self.context.operator.warn(&resumption.notices);
        self.spec.run_options = resumption.run_options;
        self.spec.run_state = resumption.run_state;
        self.observe().await
    }

    fn is_read_only(&self) -> bool {
        self.context.policy.is_dry_run || self.spec.is_unmanaged
    }

    async fn observe(&self) -> Result<ConnectedCluster, Failure> {
        let Context { connections, operator, .. } = *self.context;
        let raft_writes = if self.is_read_only() { RaftWrites::Forbidden } else { RaftWrites::Allowed };
        let observing = Box::pin(observe_for_plan(&self.spec, connections, operator, raft_writes));
        let kind = if self.executed.is_some() { FailureKind::Failed } else { FailureKind::Refused };
        let observed = operator.while_observing(self.spec.accesses().len(), observing).await;
        let mut connected = observed.map_err(|problem| Failure::new(kind, vec![problem]))?;
        if let Ok(cluster) = &mut connected.observation.cluster {
            cluster.other_clients.add_disconnected(&self.earlier_connections);
        }
        Ok(connected)
    }

    fn plan(&self, connected: &ConnectedCluster) -> Result<Plan, Failure> {
        let (observation, own_holds) = (&connected.observation, &self.context.policy.own_holds);
        let planned = plan::respect_holds(plan::plan(&self.spec, observation), observation, own_holds);
        let planned = plan::autopilot::respect_repair(planned, &self.spec, observation);
        log_decision(observation, &planned);
        planned.map_err(Failure::blocked)
    }

    /// Sets up the run of a plan, and works out what its playbooks would do.
    async fn prepare<'r>(
        &self,
        spec: &'r ClusterSpec,
        connected: &'r ConnectedCluster,
        cluster: &'r Cluster,
        plan: &'r Plan,
    ) -> Result<(Run<'r>, Vec<Preview>), Failure>
    where
        'a: 'r,
    {
        let Context { inventory, playbooks, connections, interruption, operator, ref policy } = *self.context;
        let (lock, listener) = (self.lock, operator);
        let inputs =
            Inputs { inventory, spec, connected, cluster, plan, playbooks, connections, lock, interruption, listener };
        let run = Run::new(inputs).map_err(Failure::refused)?;
        let checked = engine::check_playbooks(&run);
        let mut previews = checked.map_err(|problems| Failure::new(FailureKind::BadInput, problems))?;
        if policy.shows_diffs {
            engine::predict_files(&run, &mut previews).await.map_err(Failure::untouched)?;
        }
        Ok((run, previews))
    }

    /// Makes a plan from one observation, shows it, and either asks for approval or executes it. Returns `None` if the
    /// cluster must be observed again.
    async fn plan_and_act(&mut self, connected: &ConnectedCluster) -> Result<Option<Ending>, Failure> {
        let Context { connections, interruption, operator, ref policy, .. } = *self.context;
        let (spec, plan) = (&self.spec.clone(), &self.plan(connected)?);
        let cluster = &plan.cluster_in(&connected.observation);
        let (ref run, previews) = self.prepare(spec, connected, cluster, plan).await?;
        let is_approved = self.present(cluster, plan, &previews);

        if self.is_read_only() {
            let pending = if policy.is_dry_run { Ending::DryRun } else { Ending::Unmanaged };
            let ending = if self.is_idle(plan) { self.nothing_to_do() } else { pending };
            operator.finished(ending);
            return Ok(Some(ending));
        }
        if !is_approved {
            interruption.cuts_short(operator.approve()).await.map_err(Failure::refused)??;
            self.approved = Some(ShownPlan::new(spec, cluster, plan));
            return Ok(None);
        }

        let _permit = connections.approval.allow_changes();
        self.execute(run, &previews).await?;
        if plan.predicted.is_none() {
            return self.finish(run).await.map(Some);
        }
        plan.record_progress(cluster, &mut self.spec);
        self.earlier_connections.clone_from(&cluster.other_clients.connections);
        self.executed = Some(plan.clone());
        Ok(None)
    }

    /// Shows the plan and its warnings, leaving out what was already shown. Returns true if the plan may run without a
    /// prompt.
    fn present(&mut self, cluster: &Cluster, plan: &Plan, previews: &[Preview]) -> bool {
        let Context { operator, ref policy, .. } = *self.context;
        let was_predicted = self.executed.as_ref().is_some_and(|earlier| earlier.covers(plan));
        let is_as_approved = self.approved.take().map(|shown| shown.is_same_as(&self.spec, cluster, plan));
        if is_as_approved == Some(false) {
            operator.warn(&[Problem::new("the cluster changed after its plan was shown, so this is a new plan")]);
        }
        if is_as_approved != Some(true) {
            operator.show_plan(cluster, plan, previews, was_predicted && !policy.shows_diffs);
        }
        let new_warnings: Vec<Problem> =
            plan.warnings.iter().filter(|one| !self.warned_of.contains(one)).cloned().collect();
        operator.warn(&new_warnings);
        self.warned_of.extend(new_warnings);
        plan.is_empty() || policy.is_approved || was_predicted || is_as_approved == Some(true)
    }

    async fn execute(&mut self, run: &Run<'_>, previews: &[Preview]) -> Result<(), Failure> {
        let Context { connections, interruption, operator, .. } = *self.context;
        let Inputs { spec, connected, plan, .. } = run.inputs;
        self.started.get_or_insert_with(Instant::now);
        if let Some(bundle) = &plan.client_bundle {
            operator.save_ca_bundle(bundle).map_err(Failure::bad_input)?;
        }
        self.back_up_first(run).await?;
        if !plan.is_empty() {
            Box::pin(autopilot::begin_try(spec, connected, self.context)).await.map_err(Failure::refused)?;
        }
        interruption.defer();
        release_lapsed_holds(connections, connected).await.iter().for_each(|id| operator.hold_released(id));
        if !self.is_idle(plan) {
            self.working_clients.note(run).await;
        }
        if let Err(failure) = Box::pin(engine::execute(run, previews)).await {
            let kind = if failure.touched_cluster { FailureKind::Failed } else { FailureKind::Refused };
            let epilogue = format!("{}\n{}", failure.state, next_step(&failure.problems));
            return Err(Failure::new(kind, failure.problems).with_epilogue(epilogue));
        }
        if let Some(upgrade) = Upgrade::in_plan(plan, spec, &connected.observation) {
            operator.upgraded(&upgrade, run.first_snapshot());
        }
        Ok(())
    }

    /// Backs the cluster up before an upgrade, a restore or a move to new addresses, once in a run. A restore may be urgent,
    /// and sets the old data aside on the hosts anyway. So it goes ahead even if the backup fails, or the cluster has no
    /// quorum to take one.
    async fn back_up_first(&mut self, run: &Run<'_>) -> Result<(), Failure> {
        let Inputs { spec, connected, plan, .. } = run.inputs;
        let has_quorum = connected.observation.cluster.as_ref().is_ok_and(Cluster::has_quorum);
        if has_quorum && plan.has(OperationKind::Renumber) && !self.keeps_store {
            // If this fails, so will the backup after the move, which says why.
            self.keeps_store =
                Box::pin(self.context.operator.back_up(spec, connected, Reason::Regular, false)).await.is_ok();
        }
        let reason = if plan.has(OperationKind::Restore) && has_quorum {
            Reason::BeforeRestore
        } else if Upgrade::in_plan(plan, spec, &connected.observation).is_some() && !plan.has(OperationKind::Settle) {
            Reason::BeforeUpgrade
        } else {
            return Ok(());
        };
        if std::mem::replace(&mut self.has_backed_up, true) {
            return Ok(());
        }
        match Box::pin(self.context.operator.back_up(spec, connected, reason, false)).await {
            Err(problem) if reason == Reason::BeforeUpgrade => {
                Err(Failure::untouched(vec![problem.context("the backup before the upgrade failed")]))
            }
            Err(problem) => {
                let remedy = Some("The restore goes ahead, and sets the old data aside on the hosts.".into());
                self.context
                    .operator
                    .warn(&[Problem { remedy, ..problem.context("the backup before the restore failed") }]);
                Ok(())
            }
            Ok(()) => Ok(()),
        }
    }

    /// After a restore or a recovery, the newest backup is of the history that was given up. After a move, it has
    /// the old addresses. So a new one is saved.
    async fn back_up_new_history(&self) {
        let (spec, operator) = (&self.spec, self.context.operator);
        let is_same_place = matches!(spec.run_options.goal, Goal::Converge) && spec.run_state.old_addresses.is_empty();
        if spec.backup.is_none() || is_same_place {
            return;
        }
        let saving = async {
            let connected = self.observe().await.map_err(|failure| failure.problems)?;
            Box::pin(operator.back_up(spec, &connected, Reason::Regular, self.keeps_store))
                .await
                .map_err(|problem| vec![problem])
        };
        let saved = self.context.interruption.cuts_short(saving).await.unwrap_or_else(|problem| Err(vec![problem]));
        for mut problem in saved.err().unwrap_or_default() {
            if problem.code != Some(ClusterIdentity::STORE_IS_TAKEN) {
                problem.remedy =
                    Some("Run `scaleup backup`. Until then, the latest backup is from before this run.".into());
            }
            operator.warn(&[problem.context("the cluster works, but is not backed up")]);
        }
    }

    /// Ends a run whose last plan has been executed.
    async fn finish(&self, run: &Run<'_>) -> Result<Ending, Failure> {
        let plan = run.inputs.plan;
        if !plan.awaited.is_empty() {
            return Err(self.lacks_hosts(plan));
        }
        let checking = Box::pin(engine::check_clients(run, &self.working_clients));
        let checked = self.context.interruption.cuts_short(checking).await;
        checked.unwrap_or_else(|interrupted| Err(vec![interrupted])).map_err(|problems| {
            Failure::new(FailureKind::Failed, problems)
                .with_epilogue("The changes to etcd are done, but not every client is confirmed to work.")
        })?;
        self.back_up_new_history().await;
        let took = self.started.map(|started| started.elapsed()).unwrap_or_default();
        let ending =
            if self.is_idle(plan) { self.nothing_to_do() } else { Ending::Changed { voters: plan.voters_after, took } };
        // Remove the marks only after the operator has been told that the run is done. Without the mark of a restore, the
        // same command would restore the snapshot again.
        self.context.operator.finished(ending);
        engine::unmark_hosts(run).await;
        Ok(ending)
    }

    fn is_idle(&self, plan: &Plan) -> bool {
        plan.is_empty() && self.executed.is_none() && plan.awaited.is_empty()
    }

    fn nothing_to_do(&self) -> Ending {
        let options = &self.spec.run_options;
        if options.maintenance.is_some() {
            Ending::NoMaintenanceDue
        } else if !options.outside_limit.is_empty() || !options.clients_outside_limit.is_empty() {
            Ending::UnchangedWithinLimit
        } else if !options.left_out.is_empty() {
            Ending::UnchangedAsChosen
        } else {
            Ending::Unchanged
        }
    }

    fn lacks_hosts(&self, plan: &Plan) -> Failure {
        let problem = Problem::new(format!("{} did not come up in time", joined(&plan.awaited, ", ")));
        Failure {
            kind: if plan.is_empty() && self.executed.is_none() { FailureKind::Refused } else { FailureKind::Failed },
            problems: vec![
                problem.remedy("Run the same command again to continue. --wait sets how long scaleup waits."),
            ],
            epilogue: Some(format!("Until then, the cluster runs with {}.", count(plan.voters_after, "voter"))),
            awaited: plan.awaited.clone(),
        }
    }

    /// Once an earlier plan of this run has been executed, no failure may claim that the cluster is untouched.
    fn part_way(&self, failure: Failure, connected: &ConnectedCluster) -> Failure {
        if self.executed.is_none() || failure.kind == FailureKind::Failed {
            return failure;
        }
        let state = match &connected.observation.cluster {
            Ok(cluster) if !cluster.is_silent() => format!("{}.", VoterCount::of(cluster)),
            _ => "No member is answering now.".to_owned(),
        };
        let epilogue = format!("{state}\n{}", next_step(&failure.problems));
        Failure { kind: FailureKind::Failed, ..failure }.with_epilogue(epilogue)
    }
}

fn log_decision(observation: &Observation, plan: &Planned) {
    for (host, facts) in &observation.hosts {
        let unknown = facts.why_unknown().map(|problem| problem.cause.as_str());
        debug!(%host, runs_etcd = facts.known().map(HostFacts::runs_etcd), unknown, "observed a host");
    }
    for observed in observation.cluster.iter().flat_map(|cluster| &cluster.members) {
        let (id, is_learner, unhealthy) = (observed.member.id, observed.member.is_learner, observed.unhealthy_reason());
        debug!(member = %observed.label(), %id, is_learner, unhealthy, "observed a member");
    }
    match plan {
        Ok(plan) => {
            for (index, operation) in plan.all_operations().enumerate() {
                let is_predicted = index >= plan.operations.len();
                debug!(operation = %operation.kind(), host = %operation.subject(), is_predicted, "planned");
            }
        }
        Err(blockers) => blockers.iter().for_each(|blocker| debug!(code = blocker.explain().code, "refused")),
    }
}

fn next_step(problems: &[Problem]) -> &'static str {
    if problems.iter().all(Interruption::is_cause_of) {
        "Run the same command again to continue."
    } else {
        "Fix the cause, and run the same command again."
    }
}
