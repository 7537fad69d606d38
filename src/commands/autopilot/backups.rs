//! Autopilot's care of the backup: it follows the cluster, and verifies the result once a day.

use std::cell::RefCell;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::operator::Unattended;
use super::{MOST_ROUNDS, Shared};
use crate::backup::{ClusterIdentity, Point};
use crate::commands::Stop;
use crate::commands::backup::{save_and_follow, verify};
use crate::commands::status::read_backup;
use crate::engine::Interruption;
use crate::pki::now;
use crate::problem::Problem;
use crate::reconcile::autopilot::{Entry, Log};
use crate::report::Report;
use crate::spec::ClusterSpec;

const FIRST_RESTART_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_RESTART_PAUSE: Duration = Duration::from_secs(300);
const DAY_SECONDS: i64 = 24 * 3600;
/// How often the store is read, to see that the backup is current and whether a verification is due.
const LONGEST_CHECK_INTERVAL: Duration = Duration::from_secs(300);
/// A follower says every 30 s how far it has got, so it may seem to be behind by that much.
const LONGEST_LAG_SECONDS: u64 = 60;

struct Backups<'a> {
    operator: Unattended<'a>,
    spec: &'a ClusterSpec,
    /// Why the follower last failed.
    failure: RefCell<Option<Problem>>,
}

/// Runs until `stop` is requested. Without `--yes` it does nothing, since it writes to the store.
pub async fn keep_up(shared: &Shared<'_>, spec: &ClusterSpec, report: &Report, stop: &Interruption) {
    if spec.backup.is_none() || !shared.makes_repairs() {
        return;
    }
    let (connections, notify_command) = (&shared.connections.for_other_run(), spec.autopilot.notify_command.as_deref());
    let operator = Unattended { shared, cluster: &spec.name, notify_command, connections, report };
    let backups = Backups { operator, spec, failure: RefCell::default() };
    let (_, _) = tokio::join!(backups.follow(stop), stop.cuts_short(Box::pin(backups.check())));
}

fn first_problem(stop: Stop) -> Problem {
    stop.problems.into_iter().next().unwrap_or_else(|| Problem::new(stop.epilogue.unwrap_or_default()))
}

impl Backups<'_> {
    /// Starts the follower again whenever it fails.
    async fn follow(&self, stop: &Interruption) {
        let mut pause = FIRST_RESTART_PAUSE;
        for _ in 0..MOST_ROUNDS {
            let (began, connections) = (Instant::now(), &self.operator.connections.for_cluster());
            let following = Box::pin(save_and_follow(self.spec, connections, self.operator.report, stop));
            self.failure.take();
            let Err(failure) = following.await else { return };
            if began.elapsed() > LONGEST_RESTART_PAUSE {
                pause = FIRST_RESTART_PAUSE;
            }
            self.failure.replace(Some(first_problem(failure)));
            if stop.cuts_short(sleep(pause)).await.is_err() || stop.check().is_err() {
                return;
            }
            pause = LONGEST_RESTART_PAUSE.min(2 * pause);
        }
    }

    /// Judges the backup by what the store holds, since a follower keeps trying while the store is down.
    async fn check(&self) {
        let (mut interval, mut is_reported, mut last_attempt) = (FIRST_RESTART_PAUSE, false, 0);
        let (mut saved_until, limit) = (now(), self.spec.autopilot.grace.as_secs() + LONGEST_LAG_SECONDS);
        for _ in 0..MOST_ROUNDS {
            sleep(interval).await;
            interval = (2 * interval).min(LONGEST_CHECK_INTERVAL).min(self.spec.autopilot.grace);
            let backup = read_backup(self.spec).await.unwrap_or_default();
            // The store's latest backup may be another cluster's.
            let failure = self.failure.borrow().clone();
            let is_taken =
                failure.as_ref().is_some_and(|failure| failure.code == Some(ClusterIdentity::STORE_IS_TAKEN));
            let last_backup = backup.last_backup.filter(|_| !is_taken);
            saved_until = saved_until.max(last_backup.unwrap_or(0));
            let is_behind = now() > saved_until.saturating_add_unsigned(limit);
            if is_behind && !is_reported {
                let why = failure
                    .or(backup.warnings.first().cloned())
                    .unwrap_or_else(|| Problem::new("no change is being saved"));
                self.raise(
                    why.remedy("Run `scaleup backup` to see why."),
                    "the cluster is NOT BACKED UP",
                    "backup_failed",
                );
            }
            is_reported = is_behind;
            // A verification that lacks the private key is not recorded in the store, so the attempt is remembered here.
            if last_backup.is_some() && now() - backup.last_verification.unwrap_or(0).max(last_attempt) >= DAY_SECONDS {
                last_attempt = now();
                self.verify().await;
            }
        }
    }

    async fn verify(&self) {
        let Unattended { shared, connections, report, .. } = self.operator;
        let verifying =
            verify::run(self.spec, Point::LATEST, shared.options, &connections.for_other_run(), report).await;
        if let Err(failure) = verifying {
            self.raise(first_problem(failure), "the backup's verification FAILED", "verification_failed");
        }
    }

    fn raise(&self, problem: Problem, what: &str, code: &'static str) {
        self.operator.note(&Entry::Alarm { problem: &problem.context(what).with_code(code) });
    }
}
