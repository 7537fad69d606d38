//! The loop for one cluster. It begins afresh whenever the inventory changes how the hosts or the store are reached.

use std::time::Duration;

use tokio::time::Instant;

use super::operator::Unattended;
use super::{MOST_ROUNDS, Shared, backups};
use crate::backup::BackupStatus;
use crate::commands::status::{read_backup, status_of};
use crate::engine::Interruption;
use crate::host::Connections;
use crate::model::Observation;
use crate::problem::Problem;
use crate::reconcile::autopilot::{Autopilot, Entry, Log};
use crate::reconcile::{Context, Policy};
use crate::report::Report;
use crate::spec::{ClusterName, ClusterSpec};

/// How often an inventory that has a mistake is read again.
const MISTAKE_INTERVAL: Duration = Duration::from_secs(10);
/// How often the backup store is read for the metrics.
const BACKUP_INTERVAL: Duration = Duration::from_secs(120);

struct Watcher<'a> {
    shared: &'a Shared<'a>,
    name: &'a ClusterName,
    report: &'a Report,
    autopilot: Autopilot,
    backup: Option<(Option<BackupStatus>, Instant)>,
}

pub async fn watch(shared: &Shared<'_>, name: ClusterName, report: Report) {
    let mut watcher = Watcher { shared, name: &name, report: &report, autopilot: Autopilot::default(), backup: None };
    let (mut notify_command, mut mistakes) = (None, Vec::new());
    for _ in 0..MOST_ROUNDS {
        let Some(current) = shared.inventory.spec_of(&name, true).await else { break };
        let pause = match current {
            Ok((_, spec)) => {
                (notify_command, mistakes) = (spec.autopilot.notify_command.clone(), Vec::new());
                report.autopilot_started(spec.autopilot.grace.as_secs(), shared.makes_repairs());
                let stop_backups = Interruption::default();
                let rounds = async {
                    Box::pin(watcher.rounds(&spec)).await;
                    stop_backups.request();
                };
                tokio::join!(rounds, Box::pin(backups::keep_up(shared, &spec, &report, &stop_backups)));
                Duration::ZERO
            }
            Err(problems) => {
                watcher.pause_for_mistakes(notify_command.as_deref(), &problems, problems != mistakes);
                mistakes = problems;
                MISTAKE_INTERVAL
            }
        };
        if !shared.pause(pause).await {
            break;
        }
    }
    shared.statuses.borrow_mut().remove(&name);
}

/// Returns how a cluster's hosts, its store and its operator are reached.
fn way_in(spec: &ClusterSpec) -> String {
    format!("{:?} {:?} {:?}", spec.accesses(), spec.backup, spec.autopilot)
}

impl<'a> Watcher<'a> {
    /// Makes rounds until autopilot is to stop, or the inventory no longer has the same `way_in` as `first`.
    async fn rounds(&mut self, first: &ClusterSpec) {
        let Shared { playbooks, interruption, .. } = self.shared;
        let connections = &self.shared.connections.for_other_run();
        let operator = &self.operator(first.autopilot.notify_command.as_deref(), connections);
        for _ in 0..MOST_ROUNDS {
            let current = self.shared.inventory.spec_of(self.name, self.autopilot.has_due_fault(first)).await;
            let Some(Ok((inventory, spec))) =
                current.filter(|one| one.as_ref().is_ok_and(|(_, spec)| way_in(spec) == way_in(first)))
            else {
                return;
            };
            let policy = Policy { is_dry_run: !self.shared.makes_repairs(), ..Policy::default() };
            let context = Context { inventory: &inventory, playbooks, connections, interruption, operator, policy };
            let (began, round) = (crate::pki::now(), Box::pin(self.autopilot.round(&spec, &context)).await);
            let next = Instant::now() + round.pause;
            self.publish(&spec, round.observation.as_ref(), began).await;
            if !self.shared.pause(next.saturating_duration_since(Instant::now())).await {
                return;
            }
        }
    }

    async fn publish(&mut self, spec: &ClusterSpec, observation: Option<&Observation>, time: i64) {
        if self.backup.as_ref().is_none_or(|(_, at)| at.elapsed() >= BACKUP_INTERVAL) {
            self.backup = Some((read_backup(spec).await, Instant::now()));
        }
        let backup = self.backup.as_ref().and_then(|(backup, _)| backup.clone());
        let status = observation.and_then(|observation| status_of(spec, observation).ok());
        if let Some(own) = self.shared.statuses.borrow_mut().get_mut(self.name) {
            own.status =
                status.map(|(status, identity)| status.with_backup(backup.map(|one| one.for_cluster(&identity))));
            own.last_look = if observation.is_some() { time } else { own.last_look };
            own.alarms = self.autopilot.alarm_count();
        }
    }

    fn pause_for_mistakes(&mut self, notify_command: Option<&str>, mistakes: &[Problem], are_new: bool) {
        // Nothing is seen meanwhile, so no fault can be known to have lasted.
        self.autopilot = Autopilot::default();
        if let Some(own) = self.shared.statuses.borrow_mut().get_mut(self.name) {
            (own.status, own.alarms) = (None, 1);
        }
        if are_new {
            let problem =
                Problem::new("autopilot does nothing until the inventory is corrected").with_code("bad_inventory");
            let problem =
                &problem.evidence(mistakes.iter().map(Problem::to_string)).remedy("`scaleup --dry-run` says more.");
            self.operator(notify_command, &self.shared.connections).note(&Entry::Alarm { problem });
        }
    }

    fn operator<'o>(&self, notify_command: Option<&'o str>, connections: &'o Connections) -> Unattended<'o>
    where
        'a: 'o,
    {
        Unattended { shared: self.shared, cluster: self.name, notify_command, connections, report: self.report }
    }
}
