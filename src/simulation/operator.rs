//! The simulation's operator, who answers its questions and keeps a transcript of the run.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::time::Duration;

use secrecy::SecretString;

use super::calls::{CallKind, Shared};
use crate::backup::Reason;
use crate::engine::{Event, Listener, Preview};
use crate::model::{Cluster, HoldId};
use crate::observe::ConnectedCluster;
use crate::pki::Certificate;
use crate::plan::{OperationKind, Plan};
use crate::problem::{Problem, Result};
use crate::reconcile::autopilot::{Entry, Log};
use crate::reconcile::{Ending, Failure, Operator, Upgrade};
use crate::spec::ClusterSpec;
use crate::ssh::Prompt;

pub struct SimulatedOperator {
    pub shared: Shared,
    pub transcript: RefCell<Vec<String>>,
    /// The playbooks that have been run.
    pub playbooks: RefCell<BTreeSet<OperationKind>>,
    /// Whether the last plan recovers or restores without a member that still runs, or that would keep the old cluster
    /// ID. Such a plan warns that the host is left out, and a careful operator says no.
    objects: Cell<bool>,
}

impl SimulatedOperator {
    pub fn new(shared: Shared) -> Self {
        Self { shared, transcript: RefCell::default(), playbooks: RefCell::default(), objects: Cell::new(false) }
    }
}

impl Listener for SimulatedOperator {
    fn on_event(&self, event: &Event<'_>) {
        match event {
            Event::TaskStarted { operation_kind, host, task } => {
                let (name, mut simulation) = (format!("{operation_kind}: {task}"), self.shared.lock());
                let place = simulation.world.machines.iter().position(|machine| machine.name == *host);
                simulation.begin_call(place.unwrap_or_default(), &name, CallKind::TaskStart);
                simulation.world.checks.has_unseen_fault = false;
                self.playbooks.borrow_mut().insert(*operation_kind);
                self.transcript.borrow_mut().push(format!("{:.1?} {host} {name}", simulation.world.now));
            }
            Event::Warning(problem) => self.warn(&[(*problem).clone()]),
            _ => {}
        }
    }
}

impl Operator for SimulatedOperator {
    async fn while_observing<T>(&self, _: usize, work: impl Future<Output = T>) -> T {
        work.await
    }

    fn warn(&self, warnings: &[Problem]) {
        let needs_another_run =
            |warning: &Problem| ["not cleaned up", "left out:"].iter().any(|start| warning.cause.starts_with(start));
        self.shared.lock().world.checks.is_told_to_run_again |= warnings.iter().any(needs_another_run);
        self.transcript.borrow_mut().extend(warnings.iter().map(|warning| format!("warning: {}", warning.cause)));
    }

    fn show_plan(&self, _: &Cluster, plan: &Plan, _: &[Preview], _: bool) {
        let stops = plan.operations.iter().filter(|operation| operation.kind() == OperationKind::Stop).count();
        let world = &self.shared.lock().world;
        let is_old = |cluster| world.checks.replaced_cluster.is_none_or(|replaced| cluster == replaced);
        let own = world.machines.iter().enumerate().filter(|(host, _)| !world.checks.originals.contains(host));
        let running = own.flat_map(|(_, machine)| &machine.process).filter(|one| is_old(one.cluster));
        let starts_over = plan.has(OperationKind::Recover) || plan.has(OperationKind::Restore);
        let is_left_out = |warning: &Problem| warning.cause.starts_with("left out:");
        let stops_short = plan.stops_short || plan.warnings.iter().any(is_left_out);
        self.objects.set(starts_over && (stops < running.count() || plan.has(OperationKind::Renumber) && stops_short));
        let steps = plan.operations.iter().map(|operation| format!("{} {}", operation.kind(), operation.subject()));
        self.transcript.borrow_mut().push(format!("plan: {}", steps.collect::<Vec<_>>().join(", ")));
    }

    async fn approve(&self) -> Result<(), Failure> {
        if self.objects.get() { Err(Failure::untouched(Vec::new())) } else { Ok(()) }
    }

    async fn back_up(&self, _: &ClusterSpec, _: &ConnectedCluster, _: Reason, _: bool) -> Result<()> {
        Ok(())
    }

    fn save_ca_bundle(&self, _: &[Certificate]) -> Result<()> {
        Ok(())
    }

    fn waits_for_earlier_run(&self, _: &str) {}

    fn waits_for_hosts(&self, _: &[String], _: Duration) {}

    fn hold_released(&self, _: &HoldId) {}

    fn upgraded(&self, _: &Upgrade<'_>, _: Option<&str>) {}

    fn finished(&self, _: Ending) {
        self.shared.lock().world.checks.is_reported_done = true;
    }
}

impl Log for SimulatedOperator {
    fn note(&self, entry: &Entry<'_>) {
        let now = self.shared.lock().world.now;
        self.transcript.borrow_mut().push(format!("{now:.1?} {}", serde_json::to_string(entry).unwrap()));
    }

    fn now_ms(&self) -> i64 {
        1_700_000_000_000 + self.shared.lock().world.now.as_millis() as i64
    }
}

impl Prompt for SimulatedOperator {
    async fn trust(&self, _: String) -> Option<bool> {
        None
    }

    async fn secret(&self, _: String) -> Option<SecretString> {
        None
    }
}
