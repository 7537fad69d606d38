//! One file a command, and the exit statuses that they share.

mod arrivals;
mod client_cert;
mod converge;
mod guard;
mod init;
mod inventory;
mod local_file;
mod passwords;
mod render;
mod rendered;
mod session;
mod signals;
mod snapshot;
mod status;

use std::process::ExitCode;
use std::sync::Arc;

use clap::CommandFactory;

use crate::cli::{Changes, Cli, Command, Sources};
use crate::engine::Interruption;
use crate::inventory::Inventory;
use crate::plan::Blocker;
use crate::problem::Problem;
use crate::report::{Report, print};
use crate::spec::{self, Goal, Kind, Orders, SnapshotFile, Wish};

const LEFT_MID_STEP: &str = "A step may be half done. Whatever is running on a host goes on to its end there.\n\
                             `scaleup status` shows where things stand, and the same command finishes the job.";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Exit {
    Done,
    Failed,
    BadInput,
    Refused,
    Pending,
    /// A guarded command's own.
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

/// An end with problems to report.
struct Stop {
    exit: Exit,
    problems: Vec<Problem>,
    /// Where things stand.
    epilogue: Option<String>,
    /// Hosts whose coming up would let the run go on.
    awaited: Vec<String>,
}

impl Stop {
    fn new(exit: Exit, problem: Problem) -> Self {
        Self { exit, problems: vec![problem], epilogue: None, awaited: Vec::new() }
    }

    fn bad_input(problems: Vec<Problem>) -> Self {
        Self { exit: Exit::BadInput, problems, epilogue: None, awaited: Vec::new() }
    }

    fn refused(problem: Problem) -> Self {
        Self::new(Exit::Refused, problem)
    }

    fn untouched(problems: Vec<Problem>) -> Self {
        Self { exit: Exit::Refused, problems, epilogue: Some("Nothing was changed.".into()), awaited: Vec::new() }
    }

    fn blocked(blockers: Vec<Blocker>) -> Self {
        Self::untouched(blockers.iter().map(Blocker::explain).collect())
    }
}

pub async fn run(cli: Cli) -> ExitCode {
    let report = Report::new(cli.options.output, cli.options.verbose > 0);
    let interruption = Interruption::default();
    let ended = tokio::select! {
        biased;
        stop = signals::watch(&interruption, &report) => Err(stop),
        ended = dispatch(&cli, &report, &interruption) => ended,
    };
    let exit = ended.unwrap_or_else(|stop| {
        report.errors(&stop.problems, stop.epilogue.as_deref(), stop.exit.status());
        stop.exit
    });
    ExitCode::from(exit.status())
}

async fn dispatch(cli: &Cli, report: &Report, interruption: &Interruption) -> Result<Exit, Stop> {
    let Cli { sources, options, changes, command } = cli;
    if *changes != Changes::default() && !matches!(command, None | Some(Command::Recover { .. })) {
        let problem = Problem::new("--replace, --prune, --new-ca, --only and the like don't go with this command");
        return Err(Stop::new(Exit::BadInput, problem.remedy("Use them with no command, or with `recover`.")));
    }
    let narrows = !changes.only.is_empty() || changes.skip.iter().any(|kind| *kind != Kind::Clients);
    if matches!(command, Some(Command::Recover { .. })) && (narrows || changes.bootstrap || changes.wait.is_some()) {
        let problem = Problem::new("`recover` can't be narrowed, and creates no empty cluster");
        let remedy = "Leave out --bootstrap, --wait and --only. Of --skip, it takes only `clients`.";
        return Err(Stop::new(Exit::BadInput, problem.remedy(remedy)));
    }
    if changes.ca_bundle.is_some() && !changes.new_ca {
        return Err(Stop::new(
            Exit::BadInput,
            Problem::new("--ca-bundle works only with --new-ca").remedy("Add --new-ca."),
        ));
    }
    if options.exit_code && !options.dry_run {
        return Err(Stop::new(
            Exit::BadInput,
            Problem::new("--exit-code works only with --dry-run").remedy("Add --dry-run."),
        ));
    }
    match command {
        None => converge::run(sources, options, changes, Orders::default(), report, interruption).await,
        Some(Command::Recover { from_snapshot, assume_dead, .. }) => {
            let file = from_snapshot.as_deref().map(SnapshotFile::open).transpose();
            let goal = file.map_err(|problem| Stop::new(Exit::BadInput, problem))?.map_or(Goal::Recover, Goal::Restore);
            let orders = Orders { goal, assume_dead: assume_dead.iter().cloned().collect(), ..Orders::default() };
            converge::run(sources, options, changes, orders, report, interruption).await
        }
        Some(Command::Snapshot { file, with_ca, .. }) => snapshot::run(sources, options, file, *with_ca, report).await,
        Some(Command::Guard { guard, .. }) => guard::run(sources, options, guard, report, interruption).await,
        Some(Command::Status { .. }) => status::run(sources, options, report).await,
        Some(Command::ClientCert { name, dest_dir, .. }) => {
            client_cert::run(sources, options, name, dest_dir, report).await
        }
        Some(Command::Render { dest_dir, .. }) => render::run(sources, options, dest_dir, report),
        Some(Command::Inventory { host, .. }) => inventory::run(sources, host.as_deref()),
        Some(Command::Init { dir, .. }) => init::run(dir, options, report),
        Some(Command::Completions { shell, .. }) => {
            let mut script = Vec::new();
            clap_complete::generate(*shell, &mut Cli::command(), "scaleup", &mut script);
            print(String::from_utf8_lossy(&script).trim_end());
            Ok(Exit::Done)
        }
    }
}

fn load_wish(sources: &Sources, report: &Report) -> Result<(Arc<Inventory>, Wish), Stop> {
    let inventory = inventory::load(sources, report)?;
    let wish = spec::read(&inventory).map_err(Stop::bad_input)?;
    report.warnings(&wish.warnings);
    Ok((inventory, wish))
}

/// The status of a dry run.
fn dry_exit(options: &crate::cli::Options, has_changes: bool) -> Exit {
    if options.exit_code && has_changes { Exit::Pending } else { Exit::Done }
}
