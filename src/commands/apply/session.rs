//! The main loop of a run: observe, plan, ask for approval, execute, and observe again until nothing is left to do.

use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use tracing::debug;

use super::rollback_hint::{Upgrade, undo};
use crate::cli::{Options, Sources};
use crate::commands::{Exit, Stop, atomic_file, dry_exit};
use crate::engine::{Inputs, Interruption, Playbooks, Preview, Run, SEE_STATUS, WorkingClients};
use crate::host::{Connections, Lock};
use crate::inventory::Inventory;
use crate::model::{Cluster, HostFacts, Observation};
use crate::observe::{ConnectedCluster, Trace, observe_for_plan};
use crate::pki::to_pem;
use crate::plan;
use crate::plan::quorum::VoterCount;
use crate::plan::{Blocker, Operation, OperationKind, Plan};
use crate::problem::Problem;
use crate::report::{Ending, Report};
use crate::spec::ClusterSpec;
use crate::wording::{count, joined};

/// The most observe-and-plan passes in one run. A long run has a phase each for a start, a new CA, the joins, four
/// rolls and the clients, and observes again after each prompt. That leaves a few passes to spare.
const MOST_LOOKS: usize = 20;

#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub sources: &'a Sources,
    pub options: &'a Options,
    pub report: &'a Report,
    pub inventory: &'a Arc<Inventory>,
    pub playbooks: &'a Playbooks,
    pub connections: &'a Connections,
    pub lock: &'a Lock,
    pub interruption: &'a Interruption,
    pub bundle_file: &'a Path,
}

pub struct Session<'a> {
    context: Context<'a>,
    spec: ClusterSpec,
    /// The `approval_key` of the plan that the operator has just approved.
    approved: Option<serde_json::Value>,
    /// The plan that was executed last, and the time at which the run's first plan began to execute.
    done: Option<(Plan, Instant)>,
    warned_of: Vec<Problem>,
    /// The clients that worked before the run changed anything.
    working_clients: WorkingClients,
}

impl<'a> Session<'a> {
    pub fn new(context: Context<'a>, spec: ClusterSpec) -> Self {
        Self {
            context,
            spec,
            approved: None,
            done: None,
            warned_of: Vec::new(),
            working_clients: WorkingClients::default(),
        }
    }

    pub async fn run(mut self) -> Result<Exit, Stop> {
        let mut connected = self.look().await?;
        if let Some(resumption) = plan::resume(&self.spec, &connected.observation) {
            self.context.report.warnings(&resumption.notices);
            self.spec.run_options = resumption.run_options;
            self.spec.run_state.former_members.extend(resumption.former_members);
            connected = self.look().await?;
        }
        for _ in 0..MOST_LOOKS {
            if let Some(exit) = self.act_on(&connected).await.map_err(|stop| self.part_way(stop, &connected))? {
                return Ok(exit);
            }
            connected = self.look().await?;
        }
        let problem = Problem::new("the cluster keeps changing").remedy(SEE_STATUS);
        Err(self.part_way(Stop::untouched(vec![problem]), &connected))
    }

    async fn look(&self) -> Result<ConnectedCluster, Stop> {
        let Context { options, report, connections, .. } = self.context;
        let trace = if options.dry_run || self.spec.is_unmanaged { Trace::Forbidden } else { Trace::Allowed };
        let looking = observe_for_plan(&self.spec, connections, report, trace);
        report
            .looking(self.spec.accesses().len(), looking)
            .await
            .map_err(|problem| Stop::new(if self.done.is_some() { Exit::Failed } else { Exit::Refused }, problem))
    }

    /// Makes a plan from one observation, shows it, and either asks for approval or executes it. Returns `None` if the
    /// cluster must be observed again.
    async fn act_on(&mut self, connected: &ConnectedCluster) -> Result<Option<Exit>, Stop> {
        let Context { options, report, inventory, playbooks, connections, lock, interruption, .. } = self.context;
        let spec = &self.spec.clone();
        let plan = plan::plan(spec, &connected.observation);
        let plan = plan::respect_holds(plan, &connected.observation, &crate::commands::guard::own_holds());
        log_decision(&connected.observation, &plan);
        let plan = &plan.map_err(Stop::blocked)?;
        let cluster = &plan.cluster_in(&connected.observation);
        let inputs = Inputs {
            inventory,
            spec,
            connected,
            cluster,
            plan,
            playbooks,
            connections,
            lock,
            interruption,
            listener: report,
        };
        let run = Run::new(inputs).map_err(Stop::refused)?;
        let mut previews = run.rehearse().map_err(Stop::bad_input)?;
        if options.diff {
            run.foresee_files(&mut previews).await.map_err(Stop::untouched)?;
        }
        let is_agreed = self.present(cluster, plan, &previews);

        let is_idle = plan.is_empty() && self.done.is_none() && plan.awaited.is_empty();
        if options.dry_run || spec.is_unmanaged {
            let held_back = if options.dry_run { Ending::DryRun } else { Ending::Unmanaged };
            return Ok(Some(
                self.end(if is_idle { Ending::Unchanged } else { held_back }, dry_exit(options, !is_idle)),
            ));
        }
        if !is_agreed {
            interruption.cuts_short(approve(report)).await.map_err(Stop::refused)??;
            self.approved = Some(plan.approval_key(cluster));
            return Ok(None);
        }

        let started = self.done.as_ref().map_or_else(Instant::now, |(_, started)| *started);
        self.write_bundle(plan).map_err(Stop::mistaken)?;
        interruption.defer();
        crate::commands::guard::clear_lapsed(connections, connected).await;
        connections.allow_changes();
        if !is_idle {
            self.working_clients.note(&run).await;
        }
        run.execute(&previews).await.map_err(|failure| Stop {
            exit: if failure.touched_cluster { Exit::Failed } else { Exit::Refused },
            epilogue: Some(format!("{}\n{}", failure.state, next_step(&failure.problems))),
            problems: failure.problems,
            awaited: Vec::new(),
        })?;
        if let Some(upgrade) = Upgrade::in_plan(plan, spec, &connected.observation)
            && let Some(undo) = undo(&upgrade, (self.context.sources, options), run.first_snapshot())
        {
            report.undo(&undo.command, undo.loses_writes);
        }
        if plan.predicted.is_none() && !plan.awaited.is_empty() {
            return Err(self.incomplete(plan));
        }
        if plan.predicted.is_none() {
            let checking = interruption.cuts_short(Box::pin(run.check_clients(&self.working_clients))).await;
            checking.unwrap_or_else(|problem| Err(vec![problem])).map_err(|problems| Stop {
                exit: Exit::Failed,
                epilogue: Some("The changes to etcd are done, but not every client is seen to work.".into()),
                problems,
                awaited: Vec::new(),
            })?;
            let changed = Ending::Changed { voters: plan.voters_after, took: started.elapsed() };
            let exit = self.end(if is_idle { Ending::Unchanged } else { changed }, Exit::Done);
            // Remove the marks only after the operator has been told that the run is done. Without the mark of a
            // restore, the same command would restore the snapshot again.
            run.unmark_hosts().await;
            return Ok(Some(exit));
        }
        let members =
            cluster.members.iter().filter_map(|observed| Some((observed.host.clone()?, observed.member.clone())));
        self.spec.run_state.former_members.extend(members);
        let turns = plan
            .operations
            .iter()
            .filter(|operation| operation.kind() != OperationKind::Stage)
            .filter_map(Operation::roll);
        self.spec.run_state.rolled.extend(turns.map(|roll| (roll.config.host.clone(), roll.purpose)));
        self.spec.run_state.has_placed_pods |= plan.has(OperationKind::PlacePods);
        self.spec.run_state.has_set_passwords |= plan.has(OperationKind::Users);
        // A host that has rejoined holds a new member, which --replace must not remove on the next pass.
        let has_joined = |host: &String| {
            plan.operations
                .iter()
                .any(|operation| matches!(operation, Operation::Join(_)) && operation.subject() == host)
        };
        self.spec.run_options.replace.retain(|host| !has_joined(host));
        if plan.has(OperationKind::Create) {
            self.spec.run_state.has_cluster = true;
            // The hosts in this plan now hold only the new cluster's data, which --replace must not discard.
            self.spec
                .run_options
                .replace
                .retain(|host| plan.operations.iter().all(|operation| operation.subject() != host));
        }
        self.spec.run_options.turn_to_regrowing();
        self.done = Some((plan.clone(), started));
        Ok(None)
    }

    /// Prints the plan and its warnings, leaving out what was already shown. Returns true if the plan may
    /// run without a prompt.
    fn present(&mut self, cluster: &Cluster, plan: &Plan, previews: &[Preview]) -> bool {
        let Context { options, report, .. } = self.context;
        let is_foreseen = self.done.as_ref().is_some_and(|(earlier, _)| earlier.covers(plan));
        let is_as_approved = self.approved.take().map(|approval_key| approval_key == plan.approval_key(cluster));
        if is_as_approved == Some(false) {
            report.warnings(&[Problem::new("the cluster changed while the question was open, so this is a new plan")]);
        }
        if is_as_approved != Some(true) {
            report.plan(cluster, plan, previews, is_foreseen && !options.diff);
        }
        let news: Vec<Problem> = plan.warnings.iter().filter(|one| !self.warned_of.contains(one)).cloned().collect();
        report.warnings(&news);
        self.warned_of.extend(news);
        plan.is_empty() || options.yes || is_foreseen || is_as_approved == Some(true)
    }

    fn end(&self, ending: Ending, exit: Exit) -> Exit {
        let ending = match ending {
            Ending::Unchanged if self.spec.run_options.maintenance.is_some() => Ending::NoMaintenanceDue,
            Ending::Unchanged
                if !self.spec.run_options.outside_limit.is_empty()
                    || !self.spec.run_options.clients_outside_limit.is_empty() =>
            {
                Ending::UnchangedWithinLimit
            }
            Ending::Unchanged if !self.spec.run_options.left_out.is_empty() => Ending::UnchangedAsChosen,
            other => other,
        };
        self.context.report.ending(ending, exit.status());
        exit
    }

    fn incomplete(&self, plan: &Plan) -> Stop {
        let problem = Problem::new(format!("{} did not come up in time", joined(&plan.awaited, ", ")));
        let exit = if plan.is_empty() && self.done.is_none() { Exit::Refused } else { Exit::Failed };
        Stop {
            epilogue: Some(format!("The cluster serves with {} meanwhile.", count(plan.voters_after, "voter"))),
            awaited: plan.awaited.clone(),
            ..Stop::new(exit, problem.remedy("Run the same command again to go on. --wait sets how long it waits."))
        }
    }

    fn write_bundle(&self, plan: &Plan) -> Result<(), Problem> {
        let (Some(bundle), file) = (&plan.client_bundle, self.context.bundle_file) else { return Ok(()) };
        atomic_file::replace_keeping_old(file, to_pem(bundle).as_bytes(), 0o644)
            .map_err(|problem| problem.remedy("Name another file with --ca-bundle."))?;
        self.context.report.bundle(file);
        Ok(())
    }

    /// Turns any stop into a failure (exit status 1) if an earlier plan of this run has already been executed.
    fn part_way(&self, stop: Stop, connected: &ConnectedCluster) -> Stop {
        if self.done.is_none() || stop.exit == Exit::Failed {
            return stop;
        }
        let cluster = connected.observation.cluster.as_ref();
        let state = cluster
            .ok()
            .filter(|cluster| !cluster.is_silent())
            .map_or_else(|| "No member answers now.".into(), |cluster| format!("{}.", VoterCount::of(cluster)));
        Stop { exit: Exit::Failed, epilogue: Some(format!("{state}\n{}", next_step(&stop.problems))), ..stop }
    }
}

fn log_decision(observation: &Observation, plan: &Result<Plan, Vec<Blocker>>) {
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
                let after_next_look = index >= plan.operations.len();
                debug!(operation = %operation.kind(), host = %operation.subject(), after_next_look, "planned");
            }
        }
        Err(blockers) => blockers.iter().for_each(|blocker| debug!(code = blocker.explain().code, "refused")),
    }
}

fn next_step(problems: &[Problem]) -> &'static str {
    if problems.iter().all(Interruption::is_cause_of) {
        "Run the same command again to go on."
    } else {
        "Mend the cause, and run the same command again."
    }
}

async fn approve(report: &Report) -> Result<(), Stop> {
    match report.confirm("Go ahead?".into()).await {
        Some(true) => Ok(()),
        Some(false) => Err(Stop::untouched(Vec::new())),
        None => {
            let problem = Problem::new("changes are pending, and there is no terminal to ask on");
            Err(Stop::mistaken(problem.remedy("Add --yes to go ahead, or --dry-run to only look.")))
        }
    }
}
