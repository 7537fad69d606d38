//! Has the members take a raft snapshot, so that no start replays the v2 entries before it.
//!
//! etcd has no call for that. It takes one after every `snapshot-count` entries, so this sends that many requests which
//! go through the log and store nothing. Lowering the setting would take two more restarts of each member.

use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};

use crate::engine::Run;
use crate::engine::target::Target;
use crate::engine::tasks::data::recovery::log_of;
use crate::etcd::Version;
use crate::etcd::settings::catalogue::literals::parse_integer;
use crate::gate::CHANGE_TIMEOUT;
use crate::gate::PollError;
use crate::gate::SEE_STATUS;
use crate::gate::poll;
use crate::model::ObservedMember;
use crate::problem::{Problem, Result};

/// This is far below the 5,000 entries that etcd lets wait to be applied.
const REQUESTS_AT_ONCE: usize = 200;
/// This is ten times the largest default of `snapshot-count`.
const MOST_ENTRIES: u64 = 1_000_000;

pub async fn take(run: &Run<'_>, target: &Target<'_>) -> Result<bool> {
    let missing = async || {
        let members =
            run.inputs.cluster.members.iter().map(|observed| missing_entries(run, observed, target.config.version));
        Ok::<_, Problem>(try_join_all(members).await?.into_iter().flatten().max())
    };
    // A log that is being written to may look torn for a moment.
    let Some(entries) = poll(CHANGE_TIMEOUT, async || missing().await.map_err(PollError::NotYet)).await? else {
        target.progress.is_done.set(true);
        return Ok(false);
    };
    if entries > MOST_ENTRIES {
        let problem = Problem::new(format!("the next raft snapshot is {entries} entries away"));
        return Err(problem
            .remedy("First lower snapshot-count in etcd_settings, in a run that keeps the current etcd_version."));
    }
    let leader = &poll(CHANGE_TIMEOUT, async || run.gate.live.leader(&run.gate.live.view().await)).await?;
    let requests = stream::iter(0..entries).map(async |_| {
        run.inputs.interruption.check()?;
        leader.list_alarms().await.map(drop).map_err(|error| Problem::from(error).remedy(SEE_STATUS))
    });
    requests.buffer_unordered(REQUESTS_AT_ONCE).try_collect::<()>().await?;
    let taking = poll(CHANGE_TIMEOUT, async || match missing().await.map_err(PollError::NotYet)? {
        Some(_) => Err(PollError::not_yet("a member's log still has a v2 entry after its last raft snapshot")),
        None => Ok(()),
    });
    taking.await.map_err(|problem| problem.remedy("Check that no member serves the v2 API, and run this again."))?;
    target.progress.is_done.set(true);
    Ok(true)
}

/// Returns how many more entries would trigger a member's next raft snapshot, or `None` if it needs no snapshot.
async fn missing_entries(run: &Run<'_>, observed: &ObservedMember, next: Version) -> Result<Option<u64>> {
    let (connected, name) = (run.inputs.connected, observed.name());
    // A member that can't be seen is not upgraded in this run.
    let Some((host, facts)) = connected.hosts.get(&name).zip(connected.observation.host(&name)) else {
        return Ok(None);
    };
    let log = log_of(host, facts.instance()).await?;
    let stated = facts.instance().and_then(|found| parse_integer(found.settings().get("snapshot-count")?));
    let stated = stated.and_then(|count| u64::try_from(count).ok()).filter(|count| *count > 0);
    let count = stated.unwrap_or(facts.version().unwrap_or_default().default_snapshot_count());
    let due = log.indexes.snapshot.saturating_add(count).saturating_add(1);
    Ok(log.would_crash(next).then(|| due.saturating_sub(log.position.index).max(1)))
}
