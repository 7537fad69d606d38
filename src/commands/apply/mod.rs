//! A plain run, `recover` and the maintenance commands. Each reads the input, and then hands over to `reconcile`.

pub mod remote_snapshot;
mod rollback_hint;
mod several;
pub mod terminal;

use std::path::Path;
use std::time::Duration;

use self::remote_snapshot::RemoteSnapshot;
use super::clusters::Selection;
use super::{Exit, Stop, atomic_file, dry_exit};
use crate::backup::Point;
use crate::cli::{Changes, Options, Sources};
use crate::commands::apply::terminal::Terminal;
use crate::engine::{Interruption, Playbooks};
use crate::inventory::Inventory;
use crate::problem::Problem;
use crate::reconcile::{Context, Ending, Policy, reconcile};
use crate::report::Report;
use crate::spec::{ClusterSpec, Goal, Maintenance, ObserveOptions, OperationFilter, RunOptions};

const DEFAULT_BUNDLE_FILE: &str = "etcd-ca-bundle.crt";
const DEFAULT_WAIT: Duration = Duration::from_secs(600);

/// A snapshot to restore that can be had only once the inventory is read.
pub enum SnapshotToFetch<'a> {
    OnHost { snapshot: RemoteSnapshot<'a>, skips_hash_check: bool },
    InBackup(Point),
}

/// What the command line says, whichever clusters it covers.
pub struct Invocation<'a> {
    sources: &'a Sources,
    options: &'a Options,
    changes: &'a Changes,
    run_options: RunOptions,
    interruption: &'a Interruption,
}

pub(super) async fn run(
    sources: &Sources,
    options: &Options,
    changes: &Changes,
    (run_options, to_fetch): (RunOptions, Option<SnapshotToFetch<'_>>),
    report: &Report,
    interruption: &Interruption,
) -> Result<Exit, Stop> {
    let run_options = RunOptions {
        replace: changes.replace.iter().cloned().collect(),
        prune: changes.prune,
        new_ca: changes.new_ca,
        bootstrap: changes.bootstrap,
        left_out: OperationFilter::left_out(&changes.only, &changes.skip),
        assume_ready: changes.assume_ready.iter().cloned().collect(),
        moves_clients: changes.move_clients,
        ..run_options
    };
    let invocation = &Invocation { sources, options, changes, run_options, interruption };
    let selection = Selection::load(sources, report)?;
    if selection.clusters.len() > 1 && !invocation.run_options.goal.starts_over() {
        return Box::pin(several::run(invocation, selection, report)).await;
    }
    let (spec, inventory) = (selection.only("`recover`")?, &selection.inventory);
    let mut spec = invocation.prepared(spec, invocation.run_options.clone(), inventory).map_err(Stop::bad_input)?;
    let mut copies = Vec::new();
    if let Some(SnapshotToFetch::InBackup(point)) = to_fetch {
        let (file, copy) = super::backup::restore::snapshot_at(&spec, point, report).await?;
        spec.run_options.goal = Goal::Restore(Box::new(file));
        copies.push(copy);
    }
    if let Some(file) = &options.facts {
        if matches!(to_fetch, Some(SnapshotToFetch::OnHost { .. })) {
            let problem = Problem::new("with --facts no host is contacted, so no snapshot can be fetched from one");
            return Err(Stop::mistaken(problem.remedy("Name a file on this machine.")));
        }
        return super::plan_from_facts::run(file, spec, options, report);
    }
    let (playbooks, bundle_file) = (&invocation.load_playbooks(report)?, invocation.bundle_file());
    check_bundle_file(&spec, bundle_file)?;

    let connections = &selection.connections(options, report).await?;
    if let Some(SnapshotToFetch::OnHost { snapshot, skips_hash_check }) = to_fetch {
        let (file, copy) =
            snapshot.fetch(&spec, connections, skips_hash_check, report).await.map_err(Stop::mistaken)?;
        spec.run_options.goal = Goal::Restore(Box::new(file));
        copies.push(copy);
    }
    let operator = &Terminal { invocation, connections, report, bundle_file };
    let context = Context { inventory, playbooks, connections, interruption, operator, policy: invocation.policy() };
    Ok(invocation.exit_after(reconcile(&spec, &context).await?))
}

impl Invocation<'_> {
    /// Returns a cluster's spec with what the command line adds to it.
    fn prepared(
        &self,
        spec: ClusterSpec,
        run_options: RunOptions,
        inventory: &Inventory,
    ) -> Result<ClusterSpec, Vec<Problem>> {
        let mut spec = spec.with_run_options(run_options)?;
        if let Some(pattern) = &self.sources.limit {
            spec = spec.limited_to(pattern, inventory).map_err(|problem| vec![problem])?;
        }
        spec.observe_options = ObserveOptions::for_plan(spec.run_options.maintenance);
        Ok(spec)
    }

    fn load_playbooks(&self, report: &Report) -> Result<Playbooks, Stop> {
        let Options { playbooks, templates, .. } = self.options;
        let playbooks = Playbooks::load(playbooks.as_deref(), templates.as_deref()).map_err(Stop::bad_input)?;
        report.warnings(&playbooks.warnings);
        Ok(playbooks)
    }

    fn bundle_file(&self) -> &Path {
        self.changes.ca_bundle.as_deref().unwrap_or(Path::new(DEFAULT_BUNDLE_FILE))
    }

    fn policy(&self) -> Policy {
        Policy {
            is_dry_run: self.options.dry_run,
            is_approved: self.options.yes,
            shows_diffs: self.options.diff,
            wait: self.changes.wait.unwrap_or(DEFAULT_WAIT),
            own_holds: super::guard::own_holds(),
            ..Policy::default()
        }
    }

    fn exit_after(&self, ending: Ending) -> Exit {
        dry_exit(self.options, ending.leaves_changes_pending())
    }
}

fn check_bundle_file(spec: &ClusterSpec, file: &Path) -> Result<(), Stop> {
    if !spec.run_options.new_ca && spec.run_options.maintenance != Some(Maintenance::RotateCa) {
        return Ok(());
    }
    atomic_file::check_replaceable(file, atomic_file::holds_certificates, "a CA bundle")
        .map_err(|problem| Stop::mistaken(problem.remedy("Name another file with --ca-bundle.")))
}
