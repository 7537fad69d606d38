//! A job: the state in which it begins, the command that does it, and what must be true afterwards.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::calls::{Call, CallId, Fault, Shared};
use super::operator::SimulatedOperator;
use super::world::World;
use crate::engine::{Interruption, Playbooks};
use crate::host::Connections;
use crate::inventory::{self, Inventory};
use crate::plan::OperationKind;
use crate::reconcile::{Context, Ending, Failure, Policy, reconcile};
use crate::spec::{self, ClusterSpec, ObserveOptions, RunOptions};

/// No run may take longer than this on the paused clock, whatever fails.
const LONGEST_RUN: Duration = Duration::from_secs(3600);

thread_local! {
    pub static PLAYBOOKS: Playbooks = Playbooks::load(None, None).unwrap();
}

/// An inventory and the flags that go with it.
#[derive(Clone)]
pub struct Command {
    pub inventory: Arc<Inventory>,
    pub spec: ClusterSpec,
    /// The hosts that are to be the members.
    pub members: Vec<usize>,
    pub is_dry_run: bool,
    /// See `Simulation::ignored_script`.
    pub ignored_script: Option<&'static str>,
}

pub struct Job {
    pub start: World,
    pub command: Command,
    /// Whether the job has had its own effect, beyond what `check_finished` looks at.
    pub is_done: Box<dyn Fn(&World) -> bool>,
    /// The mark that this job leaves on the hosts for a later one.
    pub lasting_mark: Option<&'static str>,
}

pub struct FinishedRun {
    pub world: World,
    /// This is `None` if the run was interrupted before its first change, when scaleup leaves at once.
    pub outcome: Option<Result<Ending, Failure>>,
    pub calls: Vec<Call>,
    pub checkpoints: Vec<(CallId, World)>,
    pub has_missed_fault: bool,
    pub playbooks: BTreeSet<OperationKind>,
    pub transcript: String,
}

impl Command {
    /// `members` and `leaving` are the hosts' numbers, for `[etcd]` and `[old_etcd]`.
    pub fn new(members: &[usize], leaving: &[usize], variables: &str) -> Self {
        let lines = |hosts: &[usize]| hosts.iter().map(|n| format!("h{n} ansible_host=192.0.2.{n}\n")).collect();
        let [wanted, old]: [String; 2] = [members, leaving].map(lines);
        let text = format!("[etcd]\n{wanted}[old_etcd]\n{old}[all:vars]\n{variables}\n");
        let inventory = inventory::from_text(&text).unwrap();
        // If the inventory has several clusters, the command is for the first.
        let spec = spec::read_clusters(&inventory).unwrap().remove(0).spec.unwrap();
        let members = members.iter().map(|number| number - 1).collect();
        Self { inventory, spec, members, is_dry_run: false, ignored_script: None }.with(RunOptions::default())
    }

    pub fn with(self, options: RunOptions) -> Self {
        let mut spec = self.spec.with_run_options(options).unwrap();
        spec.observe_options = ObserveOptions::for_plan(spec.run_options.maintenance);
        Self { spec, ..self }
    }

    /// Returns the command without its flags: a plain `scaleup -i hosts`.
    pub fn plain(&self) -> Self {
        self.clone().with(RunOptions::default())
    }

    /// Runs the command to prepare a job's start, and has the client write afterwards.
    pub fn apply_to(&self, world: World) -> World {
        let run = self.run(&world, None, false);
        assert!(matches!(run.outcome, Some(Ok(_))), "{}", run.transcript);
        let mut world = run.world;
        world.wait(60);
        world.write();
        world.machines.iter_mut().for_each(|machine| machine.snapshot_files.clear());
        world
    }

    pub fn run(&self, start: &World, fault: Option<(CallId, Fault)>, keeps_checkpoints: bool) -> FinishedRun {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        let _entered = runtime.enter();
        let shared = Shared::new(start.clone());
        {
            let mut simulation = shared.lock();
            (simulation.fault, simulation.ignored_script) = (fault, self.ignored_script);
            simulation.checkpoints = keeps_checkpoints.then(Vec::new);
            simulation.world.checks.has_changed_cluster = false;
            simulation.world.checks.has_unseen_fault = false;
            simulation.world.checks.is_reported_done = false;
            simulation.world.checks.is_told_to_run_again = false;
            // An earlier run's scripts have ended with it.
            simulation.world.machines.iter_mut().for_each(|machine| machine.held_ports.clear());
        }
        let operator = SimulatedOperator::new(shared.clone());
        let outcome = PLAYBOOKS.with(|playbooks| runtime.block_on(self.reconcile(&operator, playbooks)));
        let mut transcript = operator.transcript.take();
        transcript.push(format!("outcome: {outcome:?}"));
        assert!(!shared.has_panicked(), "{}", transcript.join("\n"));
        let mut simulation = shared.lock();
        FinishedRun {
            world: std::mem::take(&mut simulation.world),
            outcome,
            calls: std::mem::take(&mut simulation.calls),
            checkpoints: simulation.checkpoints.take().unwrap_or_default(),
            has_missed_fault: simulation.fault.is_some(),
            playbooks: operator.playbooks.take(),
            transcript: transcript.join("\n"),
        }
    }

    async fn reconcile(&self, operator: &SimulatedOperator, playbooks: &Playbooks) -> Option<Result<Ending, Failure>> {
        let (connections, interruption) = (&Connections::new(operator.shared.clone()), &Interruption::default());
        let is_approved = !self.spec.run_options.goal.starts_over();
        let policy = Policy { is_dry_run: self.is_dry_run, is_approved, ..Policy::default() };
        let context = Context { inventory: &self.inventory, playbooks, connections, interruption, operator, policy };
        let interrupted = operator.shared.lock().interrupted.clone();
        let watching_for_ctrl_c = async {
            interrupted.notified().await;
            interruption.request();
            if interruption.is_deferred() {
                std::future::pending().await
            }
        };
        let running = tokio::time::timeout(LONGEST_RUN, Box::pin(reconcile(&self.spec, &context)));
        tokio::select! {
            biased;
            () = watching_for_ctrl_c => None,
            outcome = running => Some(outcome.expect("the run never ends")),
        }
    }
}

impl Job {
    pub fn new(start: World, command: Command) -> Self {
        Self { start, command, is_done: Box::new(|_| true), lasting_mark: None }
    }

    /// Adds a condition that must hold at the end on each member's host.
    pub fn until_each(self, holds: impl Fn(&World, usize) -> bool + 'static) -> Self {
        let members = self.command.members.clone();
        Self { is_done: Box::new(move |world| members.iter().all(|host| holds(world, *host))), ..self }
    }
}
