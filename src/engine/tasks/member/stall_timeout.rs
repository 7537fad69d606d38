//! A timeout that restarts on progress, so that a member is waited for as long as data keeps reaching it.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::engine::Event;
use crate::engine::Run;
use crate::engine::target::Target;
use crate::gate::PollError;
use crate::gate::poll;
use crate::host::CatchUpProgress;
use crate::plan::Operation;
use crate::problem::{Problem, Result};
use crate::wording::bytes;

const STALL_TIMEOUT: Duration = Duration::from_secs(60);
/// etcd indexes a database before it serves it, and shows no progress meanwhile. So the timeout grows with the size.
const SLOWEST_INDEXING_BYTES_PER_SECOND: u64 = 4 << 20;
const WATCH_INTERVAL: Duration = Duration::from_secs(1);
/// One transfer of the database may break off, and another may be out of date when it arrives. More than three is a
/// loop.
const MOST_TRANSFERS: usize = 3;
/// Once a member has stored this much plus three times the database's size, further growth is not counted as progress.
const LARGEST_LOG_BYTES: u64 = 1 << 30;
/// The longest `timeout` that a playbook may give.
const LONGEST_WAIT: Duration = Duration::from_secs(86_400);

pub struct StallTimeout<'r, 'a> {
    run: &'r Run<'a>,
    target: &'r Target<'a>,
    timeout: Option<Duration>,
    /// Whether growth of the member's data counts as progress. The data of a member that follows the log grows all the
    /// time, so it counts only while the member is catching up to a fixed entry.
    counts_growth: bool,
    moved_at: Cell<Instant>,
    last_error: RefCell<Problem>,
}

impl<'r, 'a> StallTimeout<'r, 'a> {
    pub fn for_health(run: &'r Run<'a>, target: &'r Target<'a>, timeout: Option<Duration>) -> Self {
        let last_error = Problem::new("etcd does not answer").into();
        Self { run, target, timeout, counts_growth: false, moved_at: Instant::now().into(), last_error }
    }

    pub fn for_catching_up(run: &'r Run<'a>, target: &'r Target<'a>, timeout: Option<Duration>) -> Self {
        Self { counts_growth: true, ..Self::for_health(run, target, timeout) }
    }

    pub fn note_progress(&self) {
        self.moved_at.set(Instant::now());
    }

    pub async fn poll(&self, mut attempt: impl AsyncFnMut() -> Result<(), PollError>) -> Result<()> {
        let attempting = poll(self.timeout.unwrap_or(LONGEST_WAIT), async || {
            attempt().await.inspect_err(|poll_error| {
                if let PollError::NotYet(problem) = poll_error {
                    self.last_error.replace(problem.clone());
                }
            })
        });
        tokio::select! {
        biased;
            result = attempting => result,
            problem = self.watch() => Err(problem),
        }
    }

    fn db_bytes(&self) -> u64 {
        match (self.target.operation, self.run.inputs.cluster.db_bytes()) {
            (Operation::Restore(restoration), _) => restoration.snapshot_bytes,
            // No member has reported the database's size, so use the size on disk.
            (_, 0) => self.target.facts.data().iter().map(|folder| folder.db_bytes).max().unwrap_or(0),
            (_, bytes) => bytes,
        }
    }

    /// Reports database transfers, and returns an error once the member has stalled or has had too many of them.
    async fn watch(&self) -> Problem {
        let (target, expected_bytes) = (self.target, self.db_bytes());
        let by_size = STALL_TIMEOUT + Duration::from_secs(expected_bytes / SLOWEST_INDEXING_BYTES_PER_SECOND);
        let time_limit = self.timeout.unwrap_or(by_size);
        let plausible_bytes = expected_bytes.saturating_mul(3).saturating_add(LARGEST_LOG_BYTES);
        let (mut last, mut transfers) = (CatchUpProgress::default(), BTreeSet::new());
        while self.moved_at.get().elapsed() < time_limit {
            sleep(WATCH_INTERVAL).await;
            let Ok(catch_up_progress) = target.host.catch_up_progress(&target.config.host_data_dir()).await else {
                continue;
            };
            if let Some((file, received)) =
                catch_up_progress.incoming.as_ref().filter(|_| catch_up_progress.incoming != last.incoming)
            {
                transfers.insert(file.clone());
                if transfers.len() > MOST_TRANSFERS {
                    let cause = format!(
                        "this member has been sent the database ({}) {MOST_TRANSFERS} times, and has not caught up",
                        bytes(expected_bytes)
                    );
                    return Problem::new(cause).remedy(
                        "The network link keeps dropping, or is too slow for the rate of writes. Fix the link, \
                         defragment the members, or try again when there are fewer writes.",
                    );
                }
                let (host, attempt) = (target.host_name(), transfers.len());
                self.run.inputs.listener.on_event(&Event::Transfer { host, bytes: *received, expected_bytes, attempt });
                self.note_progress();
            } else if self.counts_growth
                && (last.stored_bytes.saturating_add(1)..plausible_bytes).contains(&catch_up_progress.stored_bytes)
            {
                self.note_progress();
            }
            last = catch_up_progress;
        }
        self.last_error.take().context(format!("gave up after {} s without progress", time_limit.as_secs()))
    }
}
