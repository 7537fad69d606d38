//! Connects autopilot's runs to the log and the notify command. Nobody is there to answer a question.

use std::time::Duration;

use secrecy::SecretString;

use super::Shared;
use crate::backup::{Reason, Store, now_ms};
use crate::commands::backup::save::Saver;
use crate::commands::guard::OwnerLock;
use crate::engine::{Event, Listener, Preview};
use crate::host::Connections;
use crate::model::{Cluster, HoldId};
use crate::observe::ConnectedCluster;
use crate::pki::Certificate;
use crate::plan::Plan;
use crate::problem::{Problem, Result};
use crate::reconcile::autopilot::{Entry, Log};
use crate::reconcile::{Ending, Failure, Operator, Upgrade};
use crate::report::Report;
use crate::spec::{ClusterName, ClusterSpec};
use crate::ssh::Prompt;

pub struct Unattended<'a> {
    pub shared: &'a Shared<'a>,
    pub cluster: &'a ClusterName,
    pub notify_command: Option<&'a str>,
    pub connections: &'a Connections,
    pub report: &'a Report,
}

impl Log for Unattended<'_> {
    fn note(&self, entry: &Entry<'_>) {
        let event = self.report.decision(self.cluster, entry, now_ms());
        if let Some(status) = self.shared.statuses.borrow_mut().get_mut(self.cluster) {
            status.repairs += u64::from(matches!(entry, Entry::Repaired { .. }));
            status.failed_repairs += u64::from(matches!(entry, Entry::Failed { .. }));
        }
        let is_action_or_alarm = !matches!(entry, Entry::Waiting { .. } | Entry::Cleared { .. });
        if let Some(command) = self.notify_command.filter(|_| is_action_or_alarm) {
            self.report.warnings(self.shared.notifier.send(command, event).err().as_slice());
        }
    }

    fn now_ms(&self) -> i64 {
        now_ms()
    }
}

impl Operator for Unattended<'_> {
    async fn while_observing<T>(&self, _: usize, work: impl Future<Output = T>) -> T {
        work.await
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
        self.report.plan(cluster, plan, previews, was_predicted || plan.is_empty());
    }

    async fn approve(&self) -> Result<(), Failure> {
        Err(Failure::refused(Problem::new("autopilot has nobody to ask for approval")))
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
        let saver = Saver { spec, connections: self.connections, store, report: self.report, takes_over };
        saver.save(connected, reason, None).await.map(drop)
    }

    fn save_ca_bundle(&self, _: &[Certificate]) -> Result<()> {
        Ok(())
    }

    fn hold_released(&self, id: &HoldId) {
        OwnerLock::dismiss(id);
    }

    fn upgraded(&self, _: &Upgrade<'_>, _: Option<&str>) {}

    fn finished(&self, _: Ending) {}
}

impl Listener for Unattended<'_> {
    fn on_event(&self, event: &Event<'_>) {
        self.report.on_event(event);
    }
}

impl Prompt for Unattended<'_> {
    async fn trust(&self, _: String) -> Option<bool> {
        None
    }

    async fn secret(&self, _: String) -> Option<SecretString> {
        None
    }
}
