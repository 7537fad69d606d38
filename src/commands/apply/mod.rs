//! A plain run, `recover` and the maintenance commands. Each reads the input, and then hands over to `reconcile`.

pub mod remote_snapshot;
mod rollback_hint;
pub mod terminal;

use std::path::Path;
use std::time::Duration;

use self::remote_snapshot::RemoteSnapshot;
use super::{Exit, Stop, atomic_file, load_spec};
use crate::backup::Point;
use crate::cli::{Changes, Options, Sources};
use crate::commands::apply::terminal::Terminal;
use crate::engine::{Interruption, Playbooks};
use crate::problem::Problem;
use crate::reconcile::{Context, Policy, reconcile};
use crate::report::Report;
use crate::spec::{Goal, Maintenance, ObserveOptions, OperationFilter, RunOptions};

const DEFAULT_BUNDLE_FILE: &str = "etcd-ca-bundle.crt";
const DEFAULT_WAIT: Duration = Duration::from_secs(600);

/// A snapshot to restore that can be had only once the inventory is read.
pub enum SnapshotToFetch<'a> {
    OnHost { snapshot: RemoteSnapshot<'a>, skips_hash_check: bool },
    InBackup(Point),
}

pub(super) async fn run(
    sources: &Sources,
    options: &Options,
    changes: &Changes,
    (run_options, to_fetch): (RunOptions, Option<SnapshotToFetch<'_>>),
    report: &Report,
    interruption: &Interruption,
) -> Result<Exit, Stop> {
    let (inventory, spec) = load_spec(sources, report)?;
    let replace = changes.replace.iter().cloned().collect();
    let spec = spec
        .with_run_options(RunOptions {
            replace,
            prune: changes.prune,
            new_ca: changes.new_ca,
            bootstrap: changes.bootstrap,
            left_out: OperationFilter::left_out(&changes.only, &changes.skip),
            assume_ready: changes.assume_ready.iter().cloned().collect(),
            moves_clients: changes.move_clients,
            ..run_options
        })
        .map_err(Stop::bad_input)?;
    let mut spec = match &sources.limit {
        Some(pattern) => spec.limited_to(pattern, &inventory).map_err(Stop::mistaken)?,
        None => spec,
    };
    spec.observe_options = ObserveOptions::for_plan(spec.run_options.maintenance);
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
    let playbooks =
        Playbooks::load(options.playbooks.as_deref(), options.templates.as_deref()).map_err(Stop::bad_input)?;
    report.warnings(&playbooks.warnings);
    let bundle_file = changes.ca_bundle.as_deref().unwrap_or(Path::new(DEFAULT_BUNDLE_FILE));
    if changes.new_ca || spec.run_options.maintenance == Some(Maintenance::RotateCa) {
        atomic_file::check_replaceable(bundle_file, atomic_file::holds_certificates, "a CA bundle")
            .map_err(|problem| Stop::mistaken(problem.remedy("Name another file with --ca-bundle.")))?;
    }

    let connections =
        &super::ask_pass::connections(options, report).await?.queueing(spec.client_only_hosts(), options.forks);
    if let Some(SnapshotToFetch::OnHost { snapshot, skips_hash_check }) = to_fetch {
        let (file, copy) =
            snapshot.fetch(&spec, connections, skips_hash_check, report).await.map_err(Stop::mistaken)?;
        spec.run_options.goal = Goal::Restore(Box::new(file));
        copies.push(copy);
    }
    let operator = &Terminal { sources, options, connections, report, bundle_file };
    let policy = Policy {
        is_dry_run: options.dry_run,
        is_approved: options.yes,
        shows_diffs: options.diff,
        wait: changes.wait.unwrap_or(DEFAULT_WAIT),
        own_holds: super::guard::own_holds(),
    };
    let context = Context { inventory: &inventory, playbooks: &playbooks, connections, interruption, operator, policy };
    Ok(operator.exit_after(reconcile(&spec, &context).await?))
}
