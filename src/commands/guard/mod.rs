//! `guard`: checks whether a host may go down, and holds the right to take it down while a command runs.

mod acquire;
mod clusters;
mod owner_liveness;
mod pdb;
mod release;
mod run_command;
mod wait;

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use self::clusters::{GuardedCluster, ObservedClusters};
pub(super) use self::owner_liveness::{OwnerLock, own_holds};
use super::clusters::Selection;
use super::{Exit, Stop, dry_exit};
use crate::cli::{Guard, Options, Sources};
use crate::engine::Interruption;
use crate::host::ChangePermit;
use crate::plan::GuardVerdict;
use crate::reconcile::Ending;
use crate::report::Report;
use crate::wording::{joined, shell_word};

/// The pause between two observations.
const POLL_INTERVAL: Duration = Duration::from_secs(1);

struct GuardContext<'a> {
    host: &'a str,
    guard: &'a Guard,
    options: &'a Options,
    main: Rc<GuardedCluster>,
    /// The host's other clusters: those that the inventory lists, and those that have been found so far.
    others: RefCell<Vec<Rc<GuardedCluster>>>,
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
    let selection = Selection::load(sources, report)?;
    let Some(host) = &guard.host else {
        let spec = selection.only_with_its_events("`guard --manifests`")?;
        return pdb::run(&selection.inventory, &spec, options, report).await;
    };
    // `--release` accepts any host, since a host may be taken out of the inventory while it is held.
    let spec = clusters::cluster_of(&selection, host, guard.release)?;
    if selection.listed.len() > 1 {
        report.name_cluster(&spec.name);
    }
    let (label, connections) = (spec.name.to_string(), super::ask_pass::connections(options, report).await?);
    let main = Rc::new(GuardedCluster { label, spec, host: host.clone(), connections, is_listed: true });
    let others = clusters::listed_beside(&main, &selection).into();
    let context = GuardContext { host, guard, options, main, others, report, interruption, permit: OnceCell::new() };
    if guard.release {
        return context.release_by_hand().await;
    }
    if context.takes_hold() && context.may_change() {
        return context.attend(context.queue(async |_, _| context.take().await).await?).await;
    }
    let (observed, verdict) = context.queue(async |observed, verdict| Ok((observed, verdict))).await?;
    report.verdict(&verdict, true);
    if context.takes_hold() {
        return Ok(context.held_back(&context.predict(&observed, &verdict)));
    }
    report.guard_finished(false, 0);
    Ok(Exit::Done)
}

impl GuardContext<'_> {
    fn takes_hold(&self) -> bool {
        self.guard.reboot || !self.guard.command.is_empty()
    }

    fn allow_changes(&self) {
        self.interruption.defer();
        self.permit.get_or_init(|| self.main.connections.approval.allow_changes());
    }

    fn may_change(&self) -> bool {
        !self.options.dry_run && !self.main.spec.is_unmanaged
    }

    fn predict(&self, observed: &ObservedClusters, verdict: &GuardVerdict) -> Vec<String> {
        let (host, command) = (self.host, &self.guard.command);
        let words = command.iter().filter_map(|word| shell_word(&word.to_string_lossy()));
        let steps = [
            Some(format!("hold {host}")),
            self.succession(&observed.main, verdict)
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
