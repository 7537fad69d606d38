//! `backup --follow`: saves a snapshot, and then every revision, until it is stopped.
//!
//! Three things go on at once. `receive` appends the cluster's revisions to a file on this machine, `upload` moves them
//! from there to the store, and a new snapshot is taken when one is due. So a store that is down loses nothing, and
//! memory doesn't grow meanwhile. Each new snapshot starts all three again.

mod chain;
mod receive;
mod upload;

use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until, timeout};

use self::chain::Chain;
use self::receive::{HASH_MISMATCH, Member, Receiver, WatchEnd};
use super::failed;
use super::save::{Saved, Saver, choose_source};
use crate::backup::{Catalog, ClusterIdentity, Reason};
use crate::commands::{Exit, Stop};
use crate::engine::Interruption;
use crate::etcd::Feature;
use crate::problem::{Problem, Result};

const SNAPSHOT_INTERVAL: Duration = Duration::from_secs(3600);
/// A snapshot is also due once the changes since the last are larger than it, and than this.
const MOST_CHANGED_BYTES: u64 = 256 << 20;
/// If one snapshot after another is needed, they are spaced further and further apart, up to this.
const LONGEST_PAUSE: Duration = Duration::from_secs(300);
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
    /// When the last check of the snapshot ended.
    checked_at: Instant,
    members: Vec<Member>,
    /// The checksum of etcd's users and roles, from just before the snapshot.
    auth_checksum: u32,
}

pub(super) async fn run(saver: &Saver<'_>, interruption: &Interruption) -> Result<Exit, Stop> {
    saver.store.require_conditional_writes().await.map_err(failed)?;
    // Another cluster's follower may have deferred the interruption already.
    let first = interruption.cuts_short(take_snapshot(saver, None)).await.map_err(Stop::refused)?;
    let mut start = first.map_err(failed)?;
    interruption.defer();
    let mut pause = Duration::ZERO;
    for _ in 0..MOST_ROUNDS {
        let began = Instant::now();
        let beginning = retry(saver, "the changes can't be followed", async || Chain::begin(saver, &start.saved).await);
        let Ok(chain) = interruption.cuts_short(beginning).await else { break };
        let chain = &chain.map_err(failed)?;
        match interruption.cuts_short(follow(saver, chain, start, began + pause)).await {
            Ok(next) => start = next.map_err(failed)?,
            Err(_) => {
                save_last_revisions(saver, chain).await?;
                saver.report.following_stopped(chain.saved.get());
                break;
            }
        }
        pause =
            if began.elapsed() > 2 * LONGEST_PAUSE { Duration::ZERO } else { (2 * pause).clamp(TICK, LONGEST_PAUSE) };
    }
    Ok(Exit::Done)
}

async fn save_last_revisions(saver: &Saver<'_>, chain: &Chain) -> Result<(), Stop> {
    let too_slow = || Problem::new("did not answer in time").at(&saver.store.location);
    let saving = timeout(LAST_UPLOAD_TIMEOUT, upload::save_all(saver.store, chain)).await;
    saving.unwrap_or_else(|_| Err(too_slow())).map_err(|problem| {
        let epilogue = format!(
            "The changes are saved only up to revision {}. Run `scaleup backup --follow` again. It saves the rest, unless \
             they are compacted by then.",
            chain.saved.get()
        );
        Stop { epilogue: Some(epilogue), ..failed(problem) }
    })
}

/// Follows the cluster until there is a new snapshot to follow it from. That is not taken before `not_before`.
async fn follow(
    saver: &Saver<'_>,
    chain: &Chain,
    Start { checked_at, members, auth_checksum, .. }: Start,
    not_before: Instant,
) -> Result<Start> {
    let receiver = Receiver::new(saver, chain, auth_checksum);
    let periodic_snapshot = async {
        await_snapshot_time(saver, chain, &receiver).await;
        sleep_until(not_before).await;
        let start = retry(saver, "a new snapshot can't be saved", async || take_snapshot(saver, None).await).await?;
        // This is the last chance to check the revisions since the previous comparison.
        if let Some(hash) = start.saved.hash.filter(|hash| hash.revision <= chain.received.get())
            && chain.differs_from(hash).await == Ok(true)
        {
            saver.report.warnings(&[Problem::new(HASH_MISMATCH).remedy("The new snapshot can be restored.")]);
        }
        Ok(Start { checked_at: Instant::now(), ..start })
    };
    let following = async {
        tokio::select! {
            end = receiver.run(members, checked_at) => end.map(|end| (Some(end), None)),
            start = periodic_snapshot => start.map(|start| (None, Some(start))),
            problem = upload::keep_saving(saver, chain) => Err(problem),
        }
    };
    let retention = async { saver.report.warnings(saver.apply_retention().await.err().as_slice()) };
    let (end, start) = tokio::join!(following, retention).0?;
    // The new snapshot may lack the revisions that are still waiting, if they have been compacted or a restore has
    // discarded them.
    retry(saver, "the changes can't be saved", async || upload::save_all(saver.store, chain).await).await?;
    if let Some(start) = start {
        return Ok(start);
    }
    let left_timeline = matches!(end, Some(WatchEnd::OtherHistory(_))).then_some(chain.timeline.as_str());
    end.iter().for_each(|end| saver.report.warnings(&[end.warning()]));
    sleep_until(not_before).await;
    retry(saver, "a new snapshot can't be saved", async || take_snapshot(saver, left_timeline).await).await
}

async fn await_snapshot_time(saver: &Saver<'_>, chain: &Chain, receiver: &Receiver<'_>) {
    let (deadline, mut store_check) = (Instant::now() + SNAPSHOT_INTERVAL, Schedule::up_to(120));
    while Instant::now() < deadline && !receiver.has_auth_changed.get() {
        sleep(TICK).await;
        if chain.changed_bytes() > chain.snapshot_bytes.max(MOST_CHANGED_BYTES) {
            return;
        }
        if !store_check.is_due() {
            continue;
        }
        let Ok(catalog) = Catalog::read(saver.store).await else { continue };
        // A restore looks in the newest timeline, so the follower moves to one that a plain `backup` has started.
        if catalog.snapshots.last().is_some_and(|newest| newest.timeline > chain.timeline) {
            return;
        }
        // A bucket's expiry rule, or a person, may delete the snapshot that the changes are of no use without.
        let mut own = catalog.snapshots.iter().filter(|snapshot| snapshot.timeline == chain.timeline);
        if !own.any(|snapshot| snapshot.revision >= chain.snapshot_revision) {
            let problem =
                Problem::new("the last snapshot is gone or damaged, so a new one is taken").at(&saver.store.location);
            return saver.report.warnings(&[problem.remedy("Check that no expiry rule deletes the store's objects.")]);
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
    Ok(Start { saved, checked_at: Instant::now(), members: Member::all_of(&connected), auth_checksum })
}

/// Repeats `attempt` until it succeeds, with longer and longer pauses. Each new kind of failure is reported once. It
/// gives up if another cluster has taken the store over.
async fn retry<T>(saver: &Saver<'_>, failure: &str, attempt: impl AsyncFn() -> Result<T>) -> Result<T> {
    const LONGEST_PAUSE_SECONDS: u32 = 15;
    let mut last = Problem::default();
    for round in 1..MOST_ROUNDS {
        match attempt().await {
            Ok(value) => return Ok(value),
            Err(problem) if problem.code == Some(ClusterIdentity::STORE_IS_TAKEN) => return Err(problem),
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
