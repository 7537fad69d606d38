//! Progress on stderr: bars on a terminal, plain lines elsewhere.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use console::{Term, style};
use indicatif::{MultiProgress, ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};

use super::print_aside;
use crate::engine::{Event, Verdict};
use crate::input::vault_mask::masked;
use crate::wording;

const TICK: Duration = Duration::from_millis(100);
/// The time between two lines about a transfer, when there are no progress bars.
const TRANSFER_LINE_INTERVAL: Duration = Duration::from_secs(10);

pub struct Progress {
    screen: Option<MultiProgress>,
    verbose: bool,
    bars: RefCell<BTreeMap<String, ProgressBar>>,
    last_transfer_line: Cell<Option<Instant>>,
}

impl Progress {
    pub fn new(wanted: bool, verbose: bool) -> Self {
        let can_draw = Term::stderr().is_term() && std::env::var("TERM").is_ok_and(|term| term != "dumb");
        Self {
            screen: (wanted && can_draw).then(MultiProgress::new),
            verbose,
            bars: RefCell::default(),
            last_transfer_line: Cell::new(None),
        }
    }

    /// Hides the progress bars while `print` runs, so that its output doesn't garble them.
    pub fn around(&self, print: impl FnOnce()) {
        match &self.screen {
            Some(screen) => screen.suspend(print),
            None => print(),
        }
    }

    pub fn set_hidden(&self, hidden: bool) {
        let Some(screen) = &self.screen else { return };
        if hidden {
            screen.clear().ok();
        }
        screen.set_draw_target(if hidden { ProgressDrawTarget::hidden() } else { ProgressDrawTarget::stderr() });
    }

    pub async fn spinning<T>(&self, message: String, work: impl Future<Output = T>) -> T {
        let spinner = self.screen.as_ref().map(|screen| screen.add(ProgressBar::new_spinner().with_message(message)));
        spinner.iter().for_each(|spinner| spinner.enable_steady_tick(TICK));
        let result = work.await;
        spinner.iter().for_each(ProgressBar::finish_and_clear);
        result
    }

    pub fn transfer(&self, expected_bytes: Option<u64>) -> ProgressBar {
        let Some(screen) = &self.screen else { return ProgressBar::hidden() };
        let (bar, template) = match expected_bytes {
            Some(size) => (ProgressBar::new(size), "{wide_bar} {bytes}/{total_bytes} {bytes_per_sec}"),
            None => (ProgressBar::no_length(), "{spinner} {bytes} {bytes_per_sec}"),
        };
        let look = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
        screen.add(bar.with_style(look).with_finish(ProgressFinish::AndClear))
    }

    pub fn show(&self, event: &Event<'_>) {
        let bar = |host: &str| self.bars.borrow().get(host).cloned();
        match (event, &self.screen) {
            (Event::OperationStarted { operation_kind, host, tasks }, Some(screen)) => {
                let look = ProgressStyle::with_template("{spinner} {prefix} {bar:16} {wide_msg}")
                    .unwrap_or_else(|_| ProgressStyle::default_bar());
                let bar = screen.add(
                    ProgressBar::new(*tasks as u64)
                        .with_style(look)
                        .with_prefix(masked(&format!("{operation_kind:7} {host}")).to_string()),
                );
                bar.enable_steady_tick(TICK);
                self.bars.borrow_mut().insert((*host).to_owned(), bar);
            }
            (Event::TaskStarted { host, task, .. }, Some(_)) => {
                bar(host).iter().for_each(|bar| bar.set_message(masked(task).to_string()))
            }
            (Event::TaskStarted { operation_kind, host, task }, None) if !self.verbose => {
                print_aside(&format!("  {operation_kind:7} {host}: {task}"))
            }
            (Event::Transfer { host, bytes, expected_bytes, attempt }, _) => {
                let [received, expected] = [bytes, expected_bytes].map(|size| wording::bytes(*size));
                let again = if *attempt > 1 { format!(", attempt {attempt}") } else { String::new() };
                let message = format!("Receiving the database: {received} of {expected}{again}");
                if let Some(bar) = bar(host) {
                    bar.set_message(message);
                } else if self.last_transfer_line.get().is_none_or(|at| at.elapsed() > TRANSFER_LINE_INTERVAL) {
                    self.last_transfer_line.set(Some(Instant::now()));
                    print_aside(&format!("  {:7} {host}: {message}", ""));
                }
            }
            (Event::TaskFinished { operation_kind, host, task, result }, _) => {
                bar(host).iter().for_each(|bar| bar.inc(1));
                let verdict = match result {
                    Verdict::Ok => "ok",
                    Verdict::Changed => "changed",
                    Verdict::Failed => "failed",
                };
                if self.verbose {
                    self.around(|| print_aside(&format!("  {operation_kind:7} {host}: {task}: {verdict}")));
                }
            }
            (Event::OperationFinished { operation_kind, host, ok, seconds }, _) => {
                self.bars.borrow_mut().remove(*host).iter().for_each(ProgressBar::finish_and_clear);
                let mark = if *ok { style("✓").green() } else { style("✗").red() };
                self.around(|| {
                    print_aside(&format!("{} {operation_kind:7} {host}  {seconds:.1} s", mark.for_stderr()))
                });
            }
            _ => {}
        }
    }
}
