//! Everything that is printed: results to stdout, progress and problems to stderr, or JSON lines.

mod autopilot;
mod backup;
mod clusters;
mod debug_log;
mod guard;
mod plan;
mod progress;
mod prompt;
mod render;
mod set_aside;
mod status;
mod text;
mod usage;
mod wrap;

use std::cell::{OnceCell, RefCell};
use std::io::{IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use console::style;
use serde_json::{Value, json};

pub use self::autopilot::{AutopilotStatus, autopilot_metrics};
pub use self::backup::{KeyChanges, ListedTimeline};
pub use self::guard::GuardStep;
use self::progress::Progress;
pub use self::set_aside::SetAside;
pub use self::status::Status;
pub use self::usage::UsageSource;
use crate::engine::{Event, Listener, Preview};
use crate::host::HOW_TO_FIND_WORK;
use crate::input::vault_mask::{mask_json, masked};
use crate::model::Cluster;
use crate::plan::Plan;
use crate::plan::quorum::VoterCount;
use crate::problem::Problem;
use crate::reconcile::Ending;
use crate::spec::ClusterName;
use crate::wording::{bytes, count, joined};

/// This is raised only for a change that could break a reader of the JSON. New fields and events don't raise it.
const JSON_VERSION: u32 = 1;

static HAS_LOST_READER: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Human,
    Json,
    /// For `status` only
    Prometheus,
}

/// The serialized field names are public.
#[derive(serde::Serialize)]
pub struct SavedSnapshot {
    pub path: String,
    pub host: String,
    /// The snapshot's revision. In a dry run it is the member's current revision, or `None` if the
    /// member doesn't answer.
    pub revision: Option<i64>,
    pub possibly_stale: bool,
    /// The snapshot's size, or `None` in a dry run.
    pub bytes: Option<u64>,
}

#[derive(Clone)]
pub struct Report {
    /// The format of everything but the metrics, so it is never `Prometheus`.
    format: Format,
    prints_metrics: bool,
    verbose: bool,
    progress: Rc<Progress>,
    /// The lock for prompts. Hosts connect in parallel, but the operator answers one question at a time.
    floor: Rc<tokio::sync::Mutex<()>>,
    /// The cluster that the JSON and the metrics name.
    cluster: OnceCell<ClusterName>,
    /// Whether the command covers several clusters, so that human output must name this one too.
    is_one_of_several: bool,
    /// The output that is held back, or `None` if output is printed at once.
    held: Rc<RefCell<Option<Vec<Printout>>>>,
}

/// A piece of output, with its secrets masked.
enum Printout {
    Stdout(String),
    Stderr(String),
}

/// Prints to stdout with secrets masked. A closed pipe is only noted, since it must not end a run in mid-change.
pub fn print(text: &str) {
    print_as_it_is(&masked(text));
}

fn print_as_it_is(text: &str) {
    HAS_LOST_READER.fetch_or(writeln!(std::io::stdout(), "{text}").is_err(), Ordering::Relaxed);
}

pub fn has_lost_reader() -> bool {
    HAS_LOST_READER.load(Ordering::Relaxed)
}

fn print_aside(text: &str) {
    writeln!(std::io::stderr(), "{}", masked(text)).ok();
}

impl Report {
    /// `verbosity` is how often `-v` was given.
    pub fn new(format: Format, verbosity: u8) -> Self {
        let (verbose, has_debug_log) = (verbosity > 0, verbosity > 1);
        if has_debug_log {
            debug_log::start_debug_log();
        }
        if std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty()) {
            console::set_colors_enabled(false);
            console::set_colors_enabled_stderr(false);
        }
        let prints_metrics = format == Format::Prometheus;
        let format = if prints_metrics { Format::Human } else { format };
        Self {
            format,
            prints_metrics,
            verbose,
            progress: Progress::new(format == Format::Human && !has_debug_log, verbose).into(),
            floor: Rc::default(),
            cluster: OnceCell::new(),
            is_one_of_several: false,
            held: Rc::default(),
        }
    }

    fn emit(&self, printout: Printout) {
        if let Some(held) = self.held.borrow_mut().as_mut() {
            return held.push(printout);
        }
        self.progress.around(|| match &printout {
            Printout::Stdout(text) => print_as_it_is(text),
            Printout::Stderr(text) => print_aside(text),
        });
    }

    fn result(&self, event: &str, mut fields: Value, human: impl FnOnce() -> String) {
        if self.format == Format::Human {
            return self.emit(Printout::Stdout(masked(&self.with_cluster(human()))));
        }
        mask_json(&mut fields);
        fields["event"] = event.into();
        fields["version"] = JSON_VERSION.into();
        if let Some(cluster) = self.cluster.get() {
            fields["cluster"] = cluster.as_str().into();
        }
        self.emit(Printout::Stdout(fields.to_string()));
    }

    /// Prints human output to stderr. In JSON, it prints an event on stdout like any other.
    fn aside(&self, event: &str, fields: Value, human: String) {
        match self.format {
            Format::Human | Format::Prometheus => self.emit(Printout::Stderr(self.with_cluster(human))),
            Format::Json => self.result(event, fields, String::new),
        }
    }

    pub async fn looking<T>(&self, hosts: usize, work: impl Future<Output = T>) -> T {
        // Clusters that are inspected at once share one spinner.
        if self.held.borrow().is_some() {
            return work.await;
        }
        self.progress.spinning(format!("Inspecting {}", count(hosts, "host")), work).await
    }

    pub fn waiting(&self, host: &str) {
        let human = text::printable(&format!(
            "{host}: waiting for work that an earlier run left running there. {HOW_TO_FIND_WORK}"
        ));
        self.aside("waiting", json!({ "host": host }), human);
    }

    pub fn awaiting(&self, hosts: &[String], time_limit: Duration) {
        let seconds = time_limit.as_secs();
        let time = humantime::format_duration(Duration::from_secs(seconds));
        let human = format!("Waiting up to {time} for {} to come up.", joined(hosts, ", "));
        self.aside("awaiting_hosts", json!({ "hosts": hosts, "seconds": seconds }), human);
    }

    pub fn stopping(&self) {
        let human = "Stopping once the current step is finished or undone.\nPress Ctrl-C again to exit immediately.";
        self.aside("stopping", json!({}), human.into());
    }

    pub fn warnings(&self, warnings: &[Problem]) {
        for warning in warnings {
            self.aside(
                "warning",
                json!(warning),
                text::problem(style("warning:").yellow().bold().for_stderr(), warning),
            );
        }
    }

    pub fn errors(&self, problems: &[Problem], epilogue: Option<&str>, exit_status: u8) {
        for problem in problems {
            self.aside("error", json!(problem), text::problem(style("error:").red().bold().for_stderr(), problem));
        }
        if epilogue.is_some() || self.format == Format::Json {
            let human = format!(
                "{}{}",
                if problems.is_empty() { "" } else { "\n" },
                wrap::fold(&text::printable(epilogue.unwrap_or_default()), "", &console::Term::stderr())
            );
            self.aside(
                "finished",
                json!({ "result": "stopped", "exit_status": exit_status, "state": epilogue }),
                human,
            );
        }
    }

    /// Prints a plan. Human output skips it if `is_predicted` says that an earlier plan already showed its operations.
    pub fn plan(&self, cluster: &Cluster, plan: &Plan, previews: &[Preview], is_predicted: bool) {
        if is_predicted && self.format == Format::Human {
            return;
        }
        self.result("plan", plan::json(cluster, plan, previews), || plan::human(cluster, plan, previews, self.verbose));
    }

    /// Prints each cluster's status. That is `None` if no cluster was found, which the caller reports as an error.
    pub fn statuses(&self, statuses: &[(&Self, Option<&Status>)]) {
        if self.prints_metrics {
            let named: Vec<_> = statuses.iter().map(|(report, status)| (report.cluster.get(), *status)).collect();
            return print(status::metrics(&named, crate::pki::now()).trim_end());
        }
        for (index, (report, status)) in statuses.iter().filter_map(|(one, status)| Some((one, (*status)?))).enumerate()
        {
            if index > 0 {
                self.empty_line();
            }
            report.status(status);
        }
    }

    fn status(&self, status: &Status) {
        self.result("status", json!(status), || status.human());
        if self.format == Format::Human {
            self.warnings(&status.warnings);
        }
    }

    /// Clears the terminal, or prints an empty line, before the next frame of `status --watch`.
    pub fn next_frame(&self) {
        match (self.format, std::io::stdout().is_terminal()) {
            (Format::Human, true) => drop(console::Term::stdout().clear_screen()),
            (Format::Human, false) => print(""),
            _ => {}
        }
    }

    pub fn ending(&self, ending: Ending, exit_status: u8) {
        let (result, human) = match ending {
            Ending::Unchanged => {
                ("unchanged", "Nothing to do. The cluster has the members that the inventory lists.".to_owned())
            }
            Ending::UnchangedWithinLimit => ("unchanged", "Nothing to do within --limit.".to_owned()),
            Ending::UnchangedAsChosen => {
                ("unchanged", "Nothing to do among the operations that --only and --skip allow.".to_owned())
            }
            Ending::NoMaintenanceDue => ("unchanged", "Nothing to do.".to_owned()),
            Ending::DryRun => ("planned", "Dry run: nothing was changed.".to_owned()),
            Ending::Unmanaged => ("planned", "etcd_management_state is unmanaged: nothing was changed.".to_owned()),
            Ending::Changed { voters, took } => (
                "changed",
                format!(
                    "Done in {:.1} s: {}.",
                    took.as_secs_f64(),
                    text::voter_count(VoterCount::all_healthy(voters), ", ")
                ),
            ),
        };
        self.result("finished", json!({ "result": result, "exit_status": exit_status }), || human);
    }

    /// Lists the files written on the operator's machine, and a command to try next.
    pub fn files(&self, paths: &[PathBuf], is_dry_run: bool, command: Option<&str>) {
        let paths: Vec<String> = paths.iter().map(|path| path.display().to_string()).collect();
        self.result("files", json!({ "paths": paths, "written": !is_dry_run, "command": command }), || {
            let lines = paths.iter().map(|path| format!("{} {path}", if is_dry_run { "Would write" } else { "Wrote" }));
            lines.chain(command.map(|command| format!("\nTry it with:\n{command}"))).collect::<Vec<_>>().join("\n")
        });
    }

    pub fn undo(&self, command: &str, loses_writes: bool) {
        self.result("undo", json!({ "command": command, "loses_writes": loses_writes }), || {
            let cost = if loses_writes {
                "This restore would undo the upgrade, and LOSE every write made since the upgrade"
            } else {
                "This would undo the upgrade, and lose no write"
            };
            format!(
                "{cost}. If you run it, put the same etcd_version in the inventory.\n  {}",
                text::printable(command)
            )
        });
    }

    pub fn bundle(&self, path: &Path) {
        let path = path.display().to_string();
        self.result("ca_bundle", json!({ "path": path }), || {
            format!("Wrote {path}. Clients must trust it to use the new members.")
        });
    }

    /// Returns a progress bar that clears itself when it is dropped.
    pub fn transfer(&self, expected_bytes: Option<u64>) -> indicatif::ProgressBar {
        self.progress.transfer(expected_bytes)
    }

    pub fn snapshot(&self, saved: &SavedSnapshot) {
        if saved.possibly_stale {
            let cause = "this member is not a voter with quorum, so this snapshot is possibly stale: it may be missing \
                         the latest writes";
            self.warnings(&[Problem::new(cause).at(&saved.host)]);
        }
        let revision = saved.revision.map(|revision| format!(" at revision {revision}")).unwrap_or_default();
        let source =
            format!("from {}{revision}{}", saved.host, if saved.possibly_stale { ", POSSIBLY STALE" } else { "" });
        let path = if saved.path == "-" { "to standard output" } else { &saved.path };
        let human = text::printable(&match saved.bytes {
            Some(size) => format!("Saved {path}: {} {source}. Its hash was verified.", bytes(size)),
            None => format!("Would save {path} {source}."),
        });
        if saved.path == "-" {
            self.aside("snapshot", json!(saved), human);
        } else {
            self.result("snapshot", json!(saved), || human);
        }
    }
}

impl Listener for Report {
    fn on_event(&self, event: &Event<'_>) {
        match (self.format, event) {
            (Format::Json, _) => {
                let fields = json!(event);
                self.result(fields["event"].as_str().unwrap_or_default(), fields.clone(), String::new);
            }
            (Format::Human, Event::Saved { host, what, path }) => {
                let line = text::printable(&format!("{host}: saved {what}: {path}"));
                self.result("saved", Value::Null, || wrap::fold(&line, "  ", &console::Term::stdout()));
            }
            (Format::Human, Event::Warning(warning)) => self.warnings(std::slice::from_ref(*warning)),
            _ => self.progress.show(event),
        }
    }
}
