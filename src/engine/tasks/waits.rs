//! Waiting for a member, while watching that its unit hasn't died, and checking its data.

use std::time::Duration;

use super::{member_id, service, undo};
use crate::engine::Run;
use crate::engine::live::{Setback, poll};
use crate::engine::target::Target;
use crate::etcd::{Client, Feature, MemberId, Status};
use crate::observe::Seat;
use crate::plan::Job;
use crate::plan::quorum::Tally;
use crate::problem::{Problem, Result};

const BASE_PATIENCE: Duration = Duration::from_secs(60);
/// The slowest link, or disk, that the default timeout allows for.
const SLOWEST_BYTES_PER_SECOND: u64 = 256 << 10;
/// A compaction under way makes two sound members disagree for a moment.
const COMPARISON_PATIENCE: Duration = Duration::from_secs(10);

fn patience(run: &Run<'_>, target: &Target<'_>, timeout: Option<Duration>) -> Duration {
    let bytes = match (target.job, run.inputs.cluster.db_bytes()) {
        (Job::Restore(restoration), _) => restoration.snapshot_bytes,
        // No member answers, so the disk must tell.
        (_, 0) => target.facts.data().iter().map(|folder| folder.db_bytes).max().unwrap_or(0),
        (_, bytes) => bytes,
    };
    timeout.unwrap_or(BASE_PATIENCE + Duration::from_secs(bytes / SLOWEST_BYTES_PER_SECOND))
}

/// Anything else that answers at the member's address is a failure, not a delay.
async fn own_status(run: &Run<'_>, id: MemberId) -> Result<Status, Setback> {
    let status = run
        .live
        .client(id)?
        .status()
        .await
        .map_err(|error| Setback::NotYet(Problem::from(error).context("etcd does not answer")))?;
    if (status.cluster, status.member) != (run.live.id(), id) {
        let cause = format!(
            "it started as member {} of cluster {}, not as {id} of {}",
            status.member,
            status.cluster,
            run.live.id()
        );
        return Err(Problem::new(cause).remedy("Look for other data or settings on the host.").into());
    }
    Ok(status)
}

pub async fn has_applied(run: &Run<'_>, id: MemberId, index: u64, patience: Duration) -> Result<()> {
    poll(patience, async || match own_status(run, id).await?.applied_index {
        applied if applied >= index => Ok(()),
        applied => Err(Setback::not_yet(format!("it has applied {applied} of {index} log entries"))),
    })
    .await
}

pub async fn caught_up(run: &Run<'_>, target: &Target<'_>, timeout: Option<Duration>) -> Result<()> {
    let id = member_id(target)?;
    let waiting = async {
        let (_, reference) = reference(run, id)?;
        has_applied(run, id, reference.status().await?.committed_index, patience(run, target, timeout)).await?;
        undo::note_reign(run, target).await;
        Ok(())
    };
    service::watched(target, waiting).await
}

pub async fn healthy(run: &Run<'_>, target: &Target<'_>, timeout: Option<Duration>) -> Result<()> {
    let id = member_id(target)?;
    let waiting = poll(patience(run, target, timeout), async || {
        require_enough_starters(run, target)?;
        let status = own_status(run, id).await?;
        if status.is_learner {
            return Err(Setback::not_yet("it is still a learner"));
        }
        if let Some(ailment) = run.live.client(id)?.ask().await.map_err(Setback::not_yet)?.ailment {
            return Err(Setback::not_yet(ailment));
        }
        // An empty default instance has a converted member's IDs, so only the revision would give it away.
        match target.progress.snapshot_revision.get().filter(|_| target.join().is_none()) {
            Some(floor) if own_status(run, id).await?.revision < floor => {
                Err(Problem::new(format!("it is behind revision {floor}, which it had before"))
                    .remedy("Check its data folder.")
                    .into())
            }
            _ => Ok(()),
        }
    });
    service::watched(target, waiting).await.inspect_err(|_| target.progress.has_failed.set(true))?;
    run.live.count_as_voter(id);
    Ok(())
}

/// Members that start together wait for each other, which is in vain once too many have failed.
fn require_enough_starters(run: &Run<'_>, target: &Target<'_>) -> Result<()> {
    let cluster = run.inputs.cluster;
    let may_serve =
        |seat: &&Seat| match run.targets.iter().find(|other| other.progress.member_id.get() == Some(seat.member.id)) {
            Some(starter) => !starter.progress.has_failed.get(),
            None => seat.status().is_some(),
        };
    let tally = Tally { voters: cluster.voters().count(), healthy: cluster.voters().filter(may_serve).count() };
    if !matches!(target.job, Job::Start(_)) || cluster.has_quorum() || tally.has_quorum() {
        return Ok(());
    }
    let problem = Problem::new("it is running, but too few of the others have started for quorum");
    Err(problem.remedy("Mend them, or run `scaleup recover` with --replace for each that can't start."))
}

fn reference(run: &Run<'_>, id: MemberId) -> Result<(MemberId, Client)> {
    let leader = run.inputs.cluster.seats.iter().filter_map(|seat| seat.status()?.leader).next();
    let others = run.live.voter_clients().into_iter().filter(|(other, _)| *other != id);
    others
        .max_by_key(|(other, _)| Some(*other) == leader)
        .ok_or_else(|| Problem::new("there is no other member to compare with"))
}

/// Compares key counts, and hashes too where etcd allows: on a voter from 3.3 on.
pub async fn same_data(run: &Run<'_>, target: &Target<'_>) -> Result<()> {
    let id = member_id(target)?;
    poll(COMPARISON_PATIENCE, async || {
        let ((other, reference), own) = (reference(run, id)?, run.live.client(id)?);
        let (theirs, ours) = (reference.status().await.map_err(Setback::not_yet)?, own_status(run, id).await?);
        has_applied(run, id, theirs.applied_index, patience(run, target, None)).await?;
        let revision = theirs.revision;
        let differs = |what: String| {
            let cause = format!("at revision {revision} its data differs from member {other}'s: {what}");
            Setback::NotYet(Problem::new(cause).remedy("Check the members with `etcdctl endpoint hashkv`. Data that was migrated offline isn't in the raft log."))
        };
        let counts = tokio::try_join!(own.count_keys(revision), reference.count_keys(revision)).map_err(|error| differs(error.to_string()))?;
        if counts.0 != counts.1 {
            return Err(differs(format!("{} keys against {}", counts.0, counts.1)));
        }
        if ours.is_learner || ![ours.version, theirs.version].iter().all(|version| version.has(Feature::HashKv)) {
            return Ok(());
        }
        match tokio::try_join!(own.hash(revision), reference.hash(revision)) {
            Ok((ours, theirs)) if ours == theirs => Ok(()),
            // Hashes that start from different compactions say nothing, and older versions can't hash at the compacted revision.
            Ok(((_, ours), (_, theirs))) if ours != theirs => Ok(()),
            Err(error) if error.to_string().contains("compacted") => Ok(()),
            Ok(_) => Err(differs("the hashes don't match".into())),
            Err(error) => Err(Setback::not_yet(error)),
        }
    })
    .await
}
