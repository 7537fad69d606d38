//! `guard`: checks whether a host may go down, and holds the right to take it down while a command runs.

mod acquire;
mod owner_liveness;
mod pdb;
mod release;
mod run_command;
mod wait;

use std::collections::BTreeSet;
use std::time::Duration;

use futures::future::join_all;

pub(super) use self::owner_liveness::own_holds;
pub(super) use self::release::clear_lapsed;
use super::{Exit, Stop, dry_exit, load_spec};
use crate::cli::{Guard, Options, Sources};
use crate::engine::Interruption;
use crate::host::{Connections, HoldStep};
use crate::model::HoldId;
use crate::observe::{ConnectedCluster, Trace, observe};
use crate::plan::GuardVerdict;
use crate::problem::Problem;
use crate::report::{Ending, Report};
use crate::spec::ClusterSpec;
use crate::wording::{choices, joined, shell_word};

/// The pause between two observations.
const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// How long to wait for one host to record a hold's stage. A host that has just gone down must not delay
/// the guard for long.
const NOTE_DEADLINE: Duration = Duration::from_secs(15);

struct GuardContext<'a> {
    host: &'a str,
    guard: &'a Guard,
    options: &'a Options,
    spec: &'a ClusterSpec,
    connections: &'a Connections,
    report: &'a Report,
    interruption: &'a Interruption,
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
    let context = GuardContext { host, guard, options, spec: &spec, connections, report, interruption };
    if guard.release {
        return context.release_by_hand().await;
    }
    if context.takes_hold() && context.may_change() {
        return context.attend(context.queue(async |_, _| context.take().await).await?).await;
    }
    let (connected, verdict) = context.queue(async |connected, verdict| Ok((connected, verdict))).await?;
    report.verdict(&verdict, true);
    if context.takes_hold() {
        return Ok(context.held_back(&context.foresee(&connected, &verdict)));
    }
    report.guard_finished(false, 0);
    Ok(Exit::Done)
}

/// Refuses a host that is not in the inventory. A misspelt name would otherwise count as a host with no member.
fn require_listed(spec: &ClusterSpec, host: &str) -> Result<(), Stop> {
    let listed: Vec<&str> = spec.hosts().map(|(name, _)| name.as_str()).collect();
    let problem = Problem::new(format!("{host} is none of the etcd hosts")).remedy(choices(host, &listed));
    listed.contains(&host).then_some(()).ok_or_else(|| Stop::mistaken(problem))
}

/// Records the next stage of a hold on every host that can be reached. Returns the hosts that recorded it, and the
/// errors of the others.
async fn note(
    connections: &Connections,
    connected: &ConnectedCluster,
    id: &HoldId,
    step: HoldStep<'_>,
) -> (BTreeSet<String>, Vec<Problem>) {
    let notes = connected.hosts.iter().map(async |(name, host)| {
        let noting = connections.despite_drops(async || host.advance_hold(id, step).await);
        let noted = tokio::time::timeout(NOTE_DEADLINE, noting).await;
        noted.unwrap_or_else(|_| Err(Problem::new("no answer came").at(name))).map(|()| name.clone())
    });
    let results = join_all(notes).await;
    (results.iter().flatten().cloned().collect(), results.into_iter().filter_map(Result::err).collect())
}

impl GuardContext<'_> {
    fn takes_hold(&self) -> bool {
        self.guard.reboot || !self.guard.command.is_empty()
    }

    fn may_change(&self) -> bool {
        !self.options.dry_run && !self.spec.is_unmanaged
    }

    async fn look(&self) -> Result<ConnectedCluster, Problem> {
        let looking = observe(self.spec, self.connections, self.report, Trace::Forbidden);
        self.report.looking(self.spec.hosts().count(), looking).await
    }

    fn foresee(&self, connected: &ConnectedCluster, verdict: &GuardVerdict) -> Vec<String> {
        let (host, command) = (self.host, &self.guard.command);
        let words = command.iter().filter_map(|word| shell_word(&word.to_string_lossy()));
        let steps = [
            Some(format!("hold {host}")),
            self.succession(connected, verdict)
                .map(|(_, _, transferee)| format!("move leadership to {}", transferee.name())),
            Some(if command.is_empty() { "reboot it".into() } else { format!("run `{}`", joined(words, " ")) }),
            self.guard.reboot.then(|| "wait until it has booted anew".into()),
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
