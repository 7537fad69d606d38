//! A plain run, `recover` and the maintenance commands. Each reads the input, takes the lock, and then plans and
//! makes its changes.

pub mod remote_snapshot;
mod rollback_hint;
mod session;
mod wait_for_hosts;

use std::path::Path;
use std::time::Duration;

use futures::future::join_all;

use self::remote_snapshot::RemoteSnapshot;
use self::session::{Context, Session};
use self::wait_for_hosts::HostWaiter;
use super::{Exit, LEFT_MID_STEP, Stop, atomic_file, load_spec};
use crate::cli::{Changes, Options, Sources};
use crate::engine::{Interruption, Playbooks};
use crate::host::{Connections, Lock};
use crate::problem::Problem;
use crate::report::Report;
use crate::spec::{ClusterSpec, Goal, Maintenance, ObserveOptions, OperationFilter, RunOptions, RunState};

const DEFAULT_BUNDLE_FILE: &str = "etcd-ca-bundle.crt";
const DEFAULT_WAIT: Duration = Duration::from_secs(600);
const STILL_INCOMPLETE: &str = "Not every wanted host has joined.\nMend the cause, and run the same command again.";

pub(super) async fn run(
    sources: &Sources,
    options: &Options,
    changes: &Changes,
    (run_options, remote_snapshot): (RunOptions, Option<RemoteSnapshot<'_>>),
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
    if let Some(file) = &options.facts {
        if remote_snapshot.is_some() {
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
        &super::ask_pass::connections(options, report).await?.queueing(spec.mere_clients(), options.forks);
    let _copy = match remote_snapshot {
        Some(remote) => {
            let (file, copy) = remote.fetch(&spec, connections, report).await.map_err(Stop::mistaken)?;
            spec.run_options.goal = Goal::Restore(Box::new(file));
            Some(copy)
        }
        None => None,
    };
    let (inventory, playbooks, spec) = (&inventory, &playbooks, &spec);
    let session = async |spec: ClusterSpec| {
        let is_held_back = options.dry_run || spec.is_unmanaged;
        let lock = &if is_held_back { Lock::default() } else { lock(&spec, connections, report).await? };
        let context =
            Context { sources, options, report, inventory, playbooks, connections, lock, interruption, bundle_file };
        let ended = lock.while_held(Session::new(context, spec).run()).await;
        ended.map_err(|problem| match interruption.is_deferred() {
            true => Stop { epilogue: Some(LEFT_MID_STEP.into()), ..Stop::new(Exit::Failed, problem) },
            false => Stop::untouched(vec![problem]),
        })?
    };

    let mut arrivals = HostWaiter::within(changes.wait.unwrap_or(DEFAULT_WAIT));
    let mut ended = session(spec.clone()).await;
    while let Err(stop) = &ended {
        let arriving = interruption.cuts_short(arrivals.next(&stop.awaited, spec, connections, report));
        if arriving.await != Ok(true) {
            break;
        }
        let has_changed = stop.exit == Exit::Failed;
        // The data that --replace gave up is gone by now, and its host is a member, so it must not be replaced again.
        let mut spec = spec.clone();
        spec.run_options.replace.clear();
        spec.run_state = RunState { has_placed_pods: true, has_cluster: true, ..RunState::default() };
        ended = session(spec).await.map_err(|stop| match stop.exit {
            Exit::Refused if has_changed && stop.awaited.is_empty() => {
                Stop { exit: Exit::Failed, epilogue: Some(STILL_INCOMPLETE.into()), ..stop }
            }
            Exit::Refused if has_changed => Stop { exit: Exit::Failed, ..stop },
            _ => stop,
        });
    }
    ended
}

/// Takes the run lock on every host that can be reached. This comes before the first observation, so that scaleup never
/// plans from another run's half-finished work.
async fn lock(spec: &ClusterSpec, connections: &Connections, report: &Report) -> Result<Lock, Stop> {
    let connecting = join_all(spec.accesses().into_iter().map(async |(name, access)| {
        let _turn = connections.turn(name).await;
        connections.connect(name, access, report).await
    }));
    let hosts = report.looking(spec.accesses().len(), connecting).await.into_iter().flatten().collect();
    Lock::take(connections, hosts, |host| report.waiting(host)).await.map_err(|problem| Stop::untouched(vec![problem]))
}
