//! Connects the loop in `reconcile` to the person at the terminal.

use std::path::Path;
use std::time::Duration;

use secrecy::SecretString;

use super::Invocation;
use super::rollback_hint::undo;
use crate::backup::{Reason, Store};
use crate::commands::atomic_file;
use crate::commands::backup::save::Saver;
use crate::commands::guard::OwnerLock;
use crate::engine::{Event, Listener, Preview};
use crate::host::Connections;
use crate::model::{Cluster, HoldId};
use crate::observe::ConnectedCluster;
use crate::pki::{Certificate, to_pem};
use crate::plan::Plan;
use crate::problem::{Problem, Result};
use crate::reconcile::{Ending, Failure, Operator, Upgrade};
use crate::report::Report;
use crate::spec::ClusterSpec;
use crate::ssh::Prompt;

pub struct Terminal<'a> {
    pub invocation: &'a Invocation<'a>,
    pub connections: &'a Connections,
    pub report: &'a Report,
    pub bundle_file: &'a Path,
}

pub async fn approve(report: &Report) -> Result<(), Failure> {
    match report.confirm("Go ahead?".into()).await {
        Some(true) => Ok(()),
        Some(false) => Err(Failure::untouched(Vec::new())),
        None => {
            let problem = Problem::new("changes are pending, and there is no terminal to ask for confirmation on");
            Err(Failure::bad_input(problem.remedy("Add --yes to go ahead, or --dry-run to only see the plan.")))
        }
    }
}

impl Operator for Terminal<'_> {
    async fn while_observing<T>(&self, hosts: usize, work: impl Future<Output = T>) -> T {
        self.report.looking(hosts, work).await
    }

    fn waits_for_earlier_run(&self, host: &str) {
        self.report.waiting(host);
    }

    fn waits_for_hosts(&self, hosts: &[String], time_limit: Duration) {
        self.report.awaiting(hosts, time_limit);
    }

    fn warn(&self, warnings: &[Problem]) {
        self.report.warnings(warnings);
    }

    fn show_plan(&self, cluster: &Cluster, plan: &Plan, previews: &[Preview], was_predicted: bool) {
        self.report.plan(cluster, plan, previews, was_predicted);
    }

    async fn approve(&self) -> Result<(), Failure> {
        approve(self.report).await
    }

    async fn back_up(
        &self,
        spec: &ClusterSpec,
        connected: &ConnectedCluster,
        reason: Reason,
        takes_over: bool,
    ) -> Result<()> {
        let Some(backup) = &spec.backup else { return Ok(()) };
        let store = &Store::open_for_saving(backup)?;
        Saver { spec, connections: self.connections, store, report: self.report, takes_over }
            .save(connected, reason, None)
            .await
            .map(drop)
    }

    fn save_ca_bundle(&self, bundle: &[Certificate]) -> Result<()> {
        atomic_file::replace_keeping_old(self.bundle_file, to_pem(bundle).as_bytes(), 0o644)
            .map_err(|problem| problem.remedy("Name another file with --ca-bundle."))?;
        self.report.bundle(self.bundle_file);
        Ok(())
    }

    fn hold_released(&self, id: &HoldId) {
        OwnerLock::dismiss(id);
    }

    fn upgraded(&self, upgrade: &Upgrade<'_>, snapshot: Option<&str>) {
        let Invocation { sources, options, .. } = self.invocation;
        if let Some(undo) = undo(upgrade, (sources, options), self.report.cluster(), snapshot) {
            self.report.undo(&undo.command, undo.loses_writes);
        }
    }

    fn finished(&self, ending: Ending) {
        self.report.ending(ending, self.invocation.exit_after(ending).status());
    }
}

impl Listener for Terminal<'_> {
    fn on_event(&self, event: &Event<'_>) {
        self.report.on_event(event);
    }
}

impl Prompt for Terminal<'_> {
    async fn trust(&self, question: String) -> Option<bool> {
        self.report.trust(question).await
    }

    async fn secret(&self, question: String) -> Option<SecretString> {
        self.report.secret(question).await
    }
}
