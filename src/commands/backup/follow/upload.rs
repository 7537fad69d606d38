//! Moves the revisions that a follower has received to the store.

use std::time::Duration;

use prost::Message;
use tokio::time::{Instant, sleep_until};

use super::chain::Chain;
use super::{MOST_ROUNDS, Schedule, retry};
use crate::backup::{FollowerRecord, Store, save_segment};
use crate::commands::backup::save::Saver;
use crate::etcd::spool::Spool;
use crate::problem::{Problem, Result};

/// With this pause between segments, a write is in the store within a second even if the store takes half of one.
const SEGMENT_INTERVAL: Duration = Duration::from_millis(400);
/// A segment is closed once it is larger than this. A revision is never split.
const SEGMENT_BYTES: usize = 4 << 20;

/// Returns only if the store has failed for longer than anyone would wait.
pub async fn keep_saving(saver: &Saver<'_>, chain: &Chain) -> Problem {
    let mut progress = Schedule::up_to(30);
    for _ in 0..MOST_ROUNDS {
        let (next_round, records_progress) = (Instant::now() + SEGMENT_INTERVAL, progress.is_due());
        let saving = retry(saver, "the changes can't be saved", async || {
            save_all(saver.store, chain).await?;
            if records_progress { record_progress(saver.store, chain).await } else { Ok(()) }
        });
        if let Err(problem) = saving.await {
            return problem;
        }
        sleep_until(next_round).await;
    }
    Problem::new("the follower has run for as long as it may").remedy("Start it again.")
}

/// Saves every revision that has been received so far, and then the last hash.
pub async fn save_all(store: &Store, chain: &Chain) -> Result<()> {
    let (file, hash) = (chain.revisions(), chain.unsaved_hash.get());
    let (matched, received) = (chain.matched.get(), chain.received.get());
    if chain.has_mismatch.get() && matched < received {
        store.save_mismatch(&chain.timeline, (matched + 1, received)).await?;
    }
    while chain.saved_offset.get() < file.bytes() {
        let (mut segment, mut bytes, mut end) = (Vec::new(), 0, chain.saved_offset.get());
        for read in file.read_from(end) {
            let revision;
            (revision, end) = read.map_err(Spool::problem)?;
            if revision.number <= chain.saved.get() {
                chain.saved_offset.set(end);
                continue;
            }
            bytes += revision.encoded_len();
            segment.push(revision);
            if bytes > SEGMENT_BYTES {
                break;
            }
        }
        if let Some(last) = segment.last() {
            chain.saved.set(save_segment(store, &chain.timeline, &segment).await?);
            if chain.saved.get() >= last.number {
                chain.saved_offset.set(end);
            }
        }
    }
    if let Some(hash) = hash {
        store.save_hash(&chain.timeline, hash).await?;
        chain.unsaved_hash.update(|unsaved| unsaved.filter(|newer| newer.revision != hash.revision));
    }
    Ok(())
}

/// Tells `status` that the backup is current, which no segment shows while the cluster is idle.
async fn record_progress(store: &Store, chain: &Chain) -> Result<()> {
    let Some((time_ms, revision)) = chain.last_seen.get().filter(|(_, revision)| *revision <= chain.saved.get()) else {
        return Ok(());
    };
    store.save_follower_record(&FollowerRecord { time_ms, timeline: chain.timeline.clone(), revision }).await
}
