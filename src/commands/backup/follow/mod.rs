//! `backup --follow`: saves a snapshot, and then every revision, until it is stopped.
//!
//! Three things go on at once. `receive` appends the cluster's revisions to a file on this machine, `upload` moves them
//! from there to the store, and a new snapshot is taken when one is due. So a store that is down loses nothing, and
//! memory doesn't grow meanwhile. Each new snapshot starts all three again.

mod chain;
mod receive;
mod upload;

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use self::chain::Chain;
use self::receive::{Member, Receiver, WatchEnd};
use super::failed;
use super::save::{Saved, Saver, choose_source};
use crate::backup::{Catalog, Reason};
use crate::commands::{Exit, Stop};
use crate::engine::Interruption;
use crate::etcd::Feature;
use crate::problem::{Problem, Result};

const SNAPSHOT_INTERVAL: Duration = Duration::from_secs(3600);
/// A snapshot is also due once the changes since the last are larger than it, and than this.
const MOST_CHANGED_BYTES: u64 = 256 << 20;
const TICK: Duration = Duration::from_secs(1);
/// How long the last revisions may take to reach the store after Ctrl-C.
const LAST_UPLOAD_TIMEOUT: Duration = Duration::from_secs(20);
/// No loop here makes more rounds than this, which at ten a second lasts for years.
const MOST_ROUNDS: u32 = u32::MAX;

/// Says when a periodic check is due. The first checks come soon, so that a mistake shows while someone is watching.
struct Schedule {
    interval: Duration,
    longest: Duration,
    next: Instant,
}

impl Schedule {
    fn up_to(longest_seconds: u64) -> Self {
        Self { interval: TICK, longest: Duration::from_secs(longest_seconds), next: Instant::now() + TICK }
    }

    /// Returns true if the check is due, and then schedules the next.
    fn is_due(&mut self) -> bool {
        let is_due = Instant::now() >= self.next;
        if is_due {
            self.interval = self.longest.min(self.interval * 2);
            self.next = Instant::now() + self.interval;
        }
        is_due
    }
}

/// A new snapshot, and what is needed to follow the cluster from there.
struct Start {
    saved: Saved,
    members: Vec<Member>,
    /// The checksum of etcd's users and roles, from just before the snapshot.
    auth_checksum: u32,
}

pub(super) async fn run(saver: &Saver<'_>, interruption: &Interruption) -> Result<Exit, Stop> {
    saver.store.require_conditional_writes().await.map_err(failed)?;
    let mut start = take_snapshot(saver, None).await.map_err(failed)?;
    interruption.defer();
    for _ in 0..MOST_ROUNDS {
        let beginning = retry(saver, "the changes can't be followed", async || Chain::begin(saver, &start.saved).await);
        let Ok(chain) = interruption.cuts_short(beginning).await else { break };
        let chain = &chain.map_err(failed)?;
        match interruption.cuts_short(follow(saver, chain, start.members, start.auth_checksum)).await {
            Ok(next) => start = next.map_err(failed)?,
            Err(_) => {
                let too_slow =
                    || Problem::new("the last revisions could not be saved in time").at(&saver.store.location);
                let saving = timeout(LAST_UPLOAD_TIMEOUT, upload::save_all(saver.store, chain)).await;
                let remedy = "Run `scaleup backup --follow` again. It saves them, unless they are compacted by then.";
                saving.unwrap_or_else(|_| Err(too_slow())).map_err(|problem| failed(problem.remedy(remedy)))?;
                saver.report.following_stopped(chain.saved.get());
                break;
            }
        }
    }
    Ok(Exit::Done)
}

/// Follows the cluster until there is a new snapshot to follow it from.
async fn follow(saver: &Saver<'_>, chain: &Chain, members: Vec<Member>, auth_checksum: u32) -> Result<Start> {
    let receiver = Receiver::new(saver, chain, auth_checksum);
    let periodic_snapshot = async {
        if let Err(problem) = saver.apply_retention().await {
            saver.report.warnings(&[problem]);
        }
        await_snapshot_time(saver, chain, &receiver).await;
        retry(saver, "a new snapshot can't be saved", async || take_snapshot(saver, None).await).await
    };
    let (end, start) = tokio::select! {
        end = receiver.run(members) => (Some(end?), None),
        start = periodic_snapshot => (None, Some(start?)),
        problem = upload::keep_saving(saver, chain) => return Err(problem),
    };
    // The new snapshot may lack the revisions that are still waiting, if they have been compacted or a restore has
    // discarded them.
    retry(saver, "the changes can't be saved", async || upload::save_all(saver.store, chain).await).await?;
    if let Some(start) = start {
        return Ok(start);
    }
    let left_timeline = matches!(end, Some(WatchEnd::OtherHistory(_))).then_some(chain.timeline.as_str());
    end.iter().for_each(|end| saver.report.warnings(&[end.warning()]));
    retry(saver, "a new snapshot can't be saved", async || take_snapshot(saver, left_timeline).await).await
}

async fn await_snapshot_time(saver: &Saver<'_>, chain: &Chain, receiver: &Receiver<'_>) {
    let (deadline, mut store_check) = (Instant::now() + SNAPSHOT_INTERVAL, Schedule::up_to(120));
    while Instant::now() < deadline && !receiver.has_auth_changed.get() {
        sleep(TICK).await;
        if chain.changed_bytes() > chain.snapshot_bytes.max(MOST_CHANGED_BYTES) {
            return;
        }
        // A bucket's expiry rule, or a person, may delete the snapshot that the changes are of no use without.
        let has_base = |catalog: Catalog| {
            let mut snapshots = catalog.snapshots.iter();
            snapshots
                .any(|snapshot| snapshot.timeline == chain.timeline && snapshot.revision >= chain.snapshot_revision)
        };
        if store_check.is_due() && Catalog::read(saver.store).await.is_ok_and(|catalog| !has_base(catalog)) {
            let problem = Problem::new("the last snapshot is gone or damaged, so a new one is taken");
            let problem =
                problem.at(&saver.store.location).remedy("Check that no expiry rule deletes the store's objects.");
            return saver.report.warnings(&[problem]);
        }
    }
}

async fn take_snapshot(saver: &Saver<'_>, left_timeline: Option<&str>) -> Result<Start> {
    saver.connections.forget_failures();
    let connected = saver.observe().await?;
    let (_, source) = choose_source(saver.spec, &connected)?;
    let Some(version) = source.status().map(|status| status.version).filter(|one| one.has(Feature::WatchFragments))
    else {
        return Err(Problem::new("--follow needs etcd 3.4 or later").remedy("Run `scaleup backup` regularly instead."));
    };
    let auth_checksum = source.client()?.auth_checksum(version).await?;
    let saved = saver.save(&connected, Reason::Regular, left_timeline).await?;
    Ok(Start { saved, members: Member::all_of(&connected), auth_checksum })
}

/// Repeats `attempt` until it succeeds, with longer and longer pauses. Each new kind of failure is reported once.
async fn retry<T>(saver: &Saver<'_>, failure: &str, attempt: impl AsyncFn() -> Result<T>) -> Result<T> {
    const LONGEST_PAUSE_SECONDS: u32 = 15;
    let mut last = Problem::default();
    for round in 1..MOST_ROUNDS {
        match attempt().await {
            Ok(value) => return Ok(value),
            Err(problem) if problem == last => {}
            Err(problem) => {
                saver.report.retrying(failure, &problem);
                last = problem;
            }
        }
        sleep(TICK * round.min(LONGEST_PAUSE_SECONDS)).await;
    }
    Err(last)
}
