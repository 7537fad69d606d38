//! The commands, each in its own file or folder, and the exit statuses that they share.

mod apply;
mod ask_pass;
mod atomic_file;
mod autopilot;
mod backup;
mod clean;
mod client_cert;
mod clusters;
mod gather;
mod guard;
mod init;
mod inventory;
mod man_pages;
mod plan_from_facts;
mod render;
mod signals;
mod snapshot;
mod status;
mod usage;

use std::process::ExitCode;

use clap::CommandFactory;

use self::apply::SnapshotToFetch;
use self::apply::remote_snapshot::RemoteSnapshot;
use crate::cli::{Changes, Cli, Command, PointInTime};
use crate::engine::Interruption;
use crate::plan::Blocker;
use crate::problem::Problem;
use crate::reconcile::{Failure, FailureKind, LEFT_MID_STEP};
use crate::report::{Format, Report, print};
use crate::spec::{Goal, Maintenance, OperationFilter, RunOptions, SnapshotFile};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Exit {
    Done,
    Failed,
    BadInput,
    Refused,
    Pending,
    /// The exit status of the command that `guard` ran.
    Passed(u8),
}

impl Exit {
    fn status(self) -> u8 {
        match self {
            Self::Done => 0,
            Self::Failed => 1,
            Self::BadInput => 2,
            Self::Refused => 3,
            Self::Pending => 4,
            Self::Passed(status) => status,
        }
    }
}

/// An early end of a command, with the problems to report.
struct Stop {
    exit: Exit,
    problems: Vec<Problem>,
    /// Text printed after the problems, to say what state things are in.
    epilogue: Option<String>,
}

impl From<Failure> for Stop {
    fn from(Failure { kind, problems, epilogue, .. }: Failure) -> Self {
        let exit = match kind {
            FailureKind::BadInput => Exit::BadInput,
            FailureKind::Refused => Exit::Refused,
            FailureKind::Failed => Exit::Failed,
        };
        Self { exit, problems, epilogue }
    }
}

impl Stop {
    fn new(exit: Exit, problem: Problem) -> Self {
        Self { exit, problems: vec![problem], epilogue: None }
    }

    fn mistaken(problem: Problem) -> Self {
        Self::new(Exit::BadInput, problem)
    }

    fn bad_input(problems: Vec<Problem>) -> Self {
        Self { exit: Exit::BadInput, problems, epilogue: None }
    }

    fn refused(problem: Problem) -> Self {
        Self::new(Exit::Refused, problem)
    }

    fn untouched(problems: Vec<Problem>) -> Self {
        Failure::untouched(problems).into()
    }

    fn blocked(blockers: Vec<Blocker>) -> Self {
        Failure::blocked(blockers).into()
    }
}

pub async fn run(cli: Cli) -> ExitCode {
    let report = Report::new(cli.options.output, cli.options.verbose);
    let interruption = Interruption::default();
    let ended = tokio::select! {
        biased;
        stop = signals::watch(&interruption, &report) => match cli.command {
            // A signal is the normal way to end `status --watch`.
            Some(Command::Status { watch: Some(_), .. }) => Ok(Exit::Done),
            _ => Err(stop),
        },
        ended = dispatch(&cli, &report, &interruption) => ended,
    };
    let exit = ended.unwrap_or_else(|stop| {
        report.errors(&stop.problems, stop.epilogue.as_deref(), stop.exit.status());
        stop.exit
    });
    ExitCode::from(exit.status())
}

/// Refuses flags that clap accepts with any command, but that have no meaning with this one.
fn check_flags(Cli { sources, options, changes, command }: &Cli) -> Result<(), Problem> {
    let refuse = |cause: &str, remedy: &str| Err(Problem::new(cause).remedy(remedy));
    let recovers = matches!(command, Some(Command::Recover { .. }));
    let restores_keys = matches!(command, Some(Command::Recover { prefix, .. }) if !prefix.is_empty());
    let is_maintenance =
        matches!(command, Some(Command::Restart { .. } | Command::Defrag { .. } | Command::RotateCerts { .. }));
    let unused_point = match command {
        Some(Command::Recover { from_backup: false, point, .. }) => Some(point),
        Some(Command::Usage { usage, .. }) if !usage.from_backup => Some(&usage.point),
        _ => None,
    };
    let narrows = !changes.only.is_empty() || changes.skip.iter().any(|kind| *kind != OperationFilter::Clients);
    if *changes != Changes::default() && command.is_some() && !recovers {
        let cause = "--replace, --prune, --new-ca, --only and similar options can't be used with this command";
        refuse(cause, "Use them with no command, or with `recover`.")
    } else if recovers && (narrows || changes.bootstrap || changes.wait.is_some()) {
        let remedy = "Leave out --bootstrap, --wait and --only. With `recover`, --skip accepts only `clients`.";
        refuse("`recover` can't run only some of its operations, and never creates an empty cluster", remedy)
    } else if unused_point.is_some_and(|point| *point != PointInTime::default()) {
        refuse("--at-time, --at-revision and --timeline choose a point in the backup store", "Add --from-backup.")
    } else if restores_keys && (*changes != Changes::default() || options.facts.is_some() || sources.limit.is_some()) {
        refuse("--prefix changes only keys, so options for hosts and members can't be used with it", "Leave them out.")
    } else if changes.ca_bundle.is_some() && !changes.new_ca {
        refuse("--ca-bundle works only with --new-ca", "Add --new-ca.")
    } else if options.exit_code && !options.dry_run {
        refuse("--exit-code works only with --dry-run", "Add --dry-run.")
    } else if options.facts.is_some() && !options.dry_run {
        refuse("--facts works only with --dry-run", "Add --dry-run.")
    } else if options.facts.is_some() && command.is_some() && !recovers && !is_maintenance {
        refuse("--facts works only with a command that makes a plan", "Leave out --facts.")
    } else if options.output == Format::Prometheus && !matches!(command, Some(Command::Status { watch: None, .. })) {
        refuse("--output prometheus works only with `status`, and without --watch", "Use human or json.")
    } else {
        Ok(())
    }
}

async fn dispatch(cli: &Cli, report: &Report, interruption: &Interruption) -> Result<Exit, Stop> {
    let Cli { sources, options, changes, command } = cli;
    check_flags(cli).map_err(Stop::mistaken)?;
    let maintenance = async |maintenance: Maintenance, changes: Changes| {
        let run_options = RunOptions { maintenance: Some(maintenance), ..RunOptions::default() };
        apply::run(sources, options, &changes, (run_options, None), report, interruption).await
    };
    match command {
        None => apply::run(sources, options, changes, (RunOptions::default(), None), report, interruption).await,
        Some(Command::Recover { prefix, point, .. }) if !prefix.is_empty() => {
            backup::restore_keys::run(sources, options, (backup::point_of(point), prefix), report).await
        }
        Some(Command::Recover {
            from_snapshot,
            skip_hash_check,
            from_backup,
            point,
            assume_dead,
            truncate_log,
            ..
        }) => {
            let on_host = from_snapshot.as_deref().and_then(RemoteSnapshot::parse);
            let local = from_snapshot.as_deref().filter(|_| on_host.is_none());
            let opened = local.map(|path| SnapshotFile::open_any(path, *skip_hash_check)).transpose();
            let (file, _copy) = opened.map_err(Stop::mistaken)?.unzip();
            let to_fetch = match on_host {
                Some(snapshot) => Some(SnapshotToFetch::OnHost { snapshot, skips_hash_check: *skip_hash_check }),
                None => from_backup.then(|| SnapshotToFetch::InBackup(backup::point_of(point))),
            };
            let goal = file.map(Box::new).map_or(Goal::Recover, Goal::Restore);
            let assume_dead = assume_dead.iter().cloned().collect();
            let run_options =
                RunOptions { goal, assume_dead, truncate_log: truncate_log.clone(), ..RunOptions::default() };
            apply::run(sources, options, changes, (run_options, to_fetch), report, interruption).await
        }
        Some(Command::Backup { command, follow, take_over, .. }) => {
            let request = backup::Request { command: command.as_ref(), follows: *follow, takes_over: *take_over };
            Box::pin(backup::run(sources, options, request, report, interruption)).await
        }
        Some(Command::Snapshot { file, with_ca, from, .. }) => {
            snapshot::run(
                sources,
                options,
                &snapshot::Request { file, with_ca: *with_ca, from: from.as_deref() },
                report,
            )
            .await
        }
        Some(Command::Guard { guard, .. }) => guard::run(sources, options, guard, report, interruption).await,
        Some(Command::Status { verify, watch, .. }) => status::run(sources, options, *verify, *watch, report).await,
        Some(Command::Restart { .. }) => maintenance(Maintenance::Restart, Changes::default()).await,
        Some(Command::Defrag { compact, .. }) => {
            maintenance(Maintenance::Defrag { compacts: *compact }, Changes::default()).await
        }
        Some(Command::Usage { usage, .. }) => Box::pin(usage::run(sources, options, usage, report)).await,
        Some(Command::Clean { older_than, .. }) => Box::pin(clean::run(sources, options, *older_than, report)).await,
        Some(Command::Autopilot { listen, .. }) => {
            Box::pin(autopilot::run(sources, options, *listen, report, interruption)).await
        }
        Some(Command::RotateCerts { drop_old_ca: true, assume_ready, .. }) => {
            maintenance(Maintenance::DropOldCa, Changes { assume_ready: assume_ready.clone(), ..Changes::default() })
                .await
        }
        Some(Command::RotateCerts { ca: true, ca_bundle, .. }) => {
            maintenance(Maintenance::RotateCa, Changes { ca_bundle: ca_bundle.clone(), ..Changes::default() }).await
        }
        Some(Command::RotateCerts { expiring_within, .. }) => {
            maintenance(Maintenance::Renew(*expiring_within), Changes::default()).await
        }
        Some(Command::Gather { file, .. }) => gather::run(sources, options, file.as_deref(), report).await,
        Some(Command::ClientCert { name, no_common_name, dest_dir, .. }) => {
            client_cert::run(sources, options, (name, *no_common_name), dest_dir, report).await
        }
        Some(Command::Render { dest_dir, .. }) => render::run(sources, options, dest_dir, report),
        Some(Command::Inventory { host, .. }) => inventory::run(sources, host.as_deref()),
        Some(Command::Init { dir, .. }) => init::run(dir, options, report),
        Some(Command::Manual { dest_dir, .. }) => man_pages::run(dest_dir, options, report),
        Some(Command::Completions { shell, .. }) => {
            let mut script = Vec::new();
            clap_complete::generate(*shell, &mut Cli::command(), "scaleup", &mut script);
            print(String::from_utf8_lossy(&script).trim_end());
            Ok(Exit::Done)
        }
    }
}

/// Returns the exit status of a dry run.
fn dry_exit(options: &crate::cli::Options, has_changes: bool) -> Exit {
    if options.exit_code && has_changes { Exit::Pending } else { Exit::Done }
}
