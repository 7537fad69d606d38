//! `guard`: checks whether a host may go down, and holds the right to take it down while a command runs.

mod acquire;
mod owner_liveness;
mod pdb;
mod release;
mod run_command;
mod wait;

use std::time::Duration;

pub(super) use self::owner_liveness::{OwnerLock, own_holds};
use super::{Exit, Stop, dry_exit, load_spec};
use crate::cli::{Guard, Options, Sources};
use crate::engine::Interruption;
use crate::host::ChangePermit;
use crate::host::Connections;
use crate::observe::{ConnectedCluster, RaftWrites, observe};
use crate::plan::GuardVerdict;
use crate::problem::Problem;
use crate::reconcile::Ending;
use crate::report::Report;
use crate::spec::ClusterSpec;
use crate::wording::{choices, joined, shell_word};
use std::cell::OnceCell;

/// The pause between two observations.
const POLL_INTERVAL: Duration = Duration::from_secs(1);

struct GuardContext<'a> {
    host: &'a str,
    guard: &'a Guard,
    options: &'a Options,
    spec: &'a ClusterSpec,
    connections: &'a Connections,
    report: &'a Report,
    interruption: &'a Interruption,
    /// This is set once the guard may change hosts, and stays set so that it can release its hold.
    permit: OnceCell<ChangePermit>,
}

pub(super) async fn run(
    sources: &Sources,
    options: &Options,
    guard: &Guard,
    report: &Report,
    interruption: &Interruption,
) -> Result<Exit, Stop> {
    let (inventory, spec) = load_spec(sources, report)?;
    let Some(host) = &guard.host else { return pdb::run(&inventory, &spec, options, report).await };
    // `--release` accepts any host, since a host may be taken out of the inventory while it is held.
    if !guard.release {
        require_listed(&spec, host)?;
    }
    let connections = &super::ask_pass::connections(options, report).await?;
    let context =
        GuardContext { host, guard, options, spec: &spec, connections, report, interruption, permit: OnceCell::new() };
    if guard.release {
        return context.release_by_hand().await;
    }
    if context.takes_hold() && context.may_change() {
        return context.attend(context.queue(async |_, _| context.take().await).await?).await;
    }
    let (connected, verdict) = context.queue(async |connected, verdict| Ok((connected, verdict))).await?;
    report.verdict(&verdict, true);
    if context.takes_hold() {
        return Ok(context.held_back(&context.predict(&connected, &verdict)));
    }
    report.guard_finished(false, 0);
    Ok(Exit::Done)
}

/// Refuses a host that is not in the inventory. A misspelt name would otherwise count as a host with no member.
fn require_listed(spec: &ClusterSpec, host: &str) -> Result<(), Stop> {
    let listed: Vec<&str> = spec.hosts().map(|(name, _)| name.as_str()).collect();
    let problem = Problem::new(format!("{host} is not one of the etcd hosts")).remedy(choices(host, &listed));
    listed.contains(&host).then_some(()).ok_or_else(|| Stop::mistaken(problem))
}

impl GuardContext<'_> {
    fn takes_hold(&self) -> bool {
        self.guard.reboot || !self.guard.command.is_empty()
    }

    fn allow_changes(&self) {
        self.interruption.defer();
        self.permit.get_or_init(|| self.connections.approval.allow_changes());
    }

    fn may_change(&self) -> bool {
        !self.options.dry_run && !self.spec.is_unmanaged
    }

    async fn observe_cluster(&self) -> Result<ConnectedCluster, Problem> {
        let looking = observe(self.spec, self.connections, self.report, RaftWrites::Forbidden);
        self.report.looking(self.spec.hosts().count(), looking).await
    }

    fn predict(&self, connected: &ConnectedCluster, verdict: &GuardVerdict) -> Vec<String> {
        let (host, command) = (self.host, &self.guard.command);
        let words = command.iter().filter_map(|word| shell_word(&word.to_string_lossy()));
        let steps = [
            Some(format!("hold {host}")),
            self.succession(connected, verdict)
                .map(|(_, _, transferee)| format!("move leadership to {}", transferee.name())),
            Some(if command.is_empty() { "reboot it".into() } else { format!("run `{}`", joined(words, " ")) }),
            self.guard.reboot.then(|| "wait until it has rebooted".into()),
            verdict.role.map(|_| "wait until it is healthy".into()),
        ];
        steps.into_iter().flatten().collect()
    }

    /// Ends a dry run, or a run on an unmanaged cluster, by printing the steps that would have been taken.
    fn held_back(&self, steps: &[String]) -> Exit {
        let exit = dry_exit(self.options, true);
        self.report.guard_plan(self.host, steps);
        self.report.ending(if self.options.dry_run { Ending::DryRun } else { Ending::Unmanaged }, exit.status());
        exit
    }
}
