//! Waiting for a member, while watching that its unit hasn't died, and checking its data.

use crate::engine::tasks::watch::watched;
use std::time::Duration;

use tokio::time::Instant;

use super::stall_timeout::StallTimeout;
use super::{learn_ids, no_learners};
use crate::engine::Run;
use crate::engine::target::Target;
use crate::etcd::comparison::compare;
use crate::etcd::comparison::key_counts;
use crate::etcd::{MemberId, Status};
use crate::gate::CHANGE_TIMEOUT;
use crate::gate::PollError;
use crate::gate::poll;
use crate::model::ObservedMember;
use crate::plan::quorum::VoterCount;
use crate::plan::{Operation, restore_from};
use crate::problem::{Problem, Result};

/// A member is keeping up if it takes less than this to apply the entries that were committed when a round began.
const KEEPING_UP: Duration = Duration::from_secs(3);
/// Each round of catching up covers what was written during the round before. So rounds get shorter fast, or never.
const MOST_ROUNDS: usize = 10;
/// The comparison is retried for this long, since a compaction under way makes two intact members disagree for a
/// moment.
const COMPARISON_TIMEOUT: Duration = Duration::from_secs(10);

/// Returns the member's status. If another member or cluster answers at its address, that is fatal and is not retried.
async fn own_status(run: &Run<'_>, id: MemberId) -> Result<Status, PollError> {
    let status = run
        .gate
        .live
        .client(id)?
        .status()
        .await
        .map_err(|error| PollError::NotYet(Problem::from(error).context("etcd does not answer")))?;
    if (status.cluster, status.member) != (run.gate.live.id(), id) {
        let cause = format!(
            "etcd started as member {} of cluster {}, not as {id} of {}",
            status.member,
            status.cluster,
            run.gate.live.id()
        );
        return Err(Problem::new(cause).remedy("Check the host for another etcd's data or settings.").into());
    }
    Ok(status)
}

pub async fn has_applied(run: &Run<'_>, id: MemberId, index: u64) -> Result<()> {
    poll(CHANGE_TIMEOUT, async || require_applied(own_status(run, id).await?.applied_index, index)).await
}

fn require_applied(applied: u64, index: u64) -> Result<(), PollError> {
    (applied >= index)
        .then_some(())
        .ok_or_else(|| PollError::not_yet(format!("this member has applied {applied} of {index} log entries")))
}

pub async fn caught_up(run: &Run<'_>, target: &Target<'_>, timeout: Option<Duration>) -> Result<()> {
    let (id, time_limit) = (target.member_id()?, StallTimeout::for_catching_up(run, target, timeout));
    let (mut round, mut rounds, mut furthest) = (None, 0, 0);
    let waiting = time_limit.poll(async || {
        let applied = own_status(run, id).await?.applied_index;
        if applied > furthest && round.is_some() {
            furthest = applied;
            time_limit.note_progress();
        }
        let (goal, began) = match round {
            Some(round) => round,
            None => *round.insert((reference_status(run, id).await?.committed_index, Instant::now())),
        };
        require_applied(applied, goal)?;
        if began.elapsed() < KEEPING_UP {
            return Ok(());
        }
        (round, rounds) = (None, rounds + 1);
        let behind = Problem::new("this member keeps falling behind the writes")
            .remedy("Check the member's disk, and its network link to the leader.");
        Err(if rounds < MOST_ROUNDS { PollError::NotYet(behind) } else { PollError::Fatal(behind) })
    });
    let waiting = watched(target, waiting);
    // Only a learner's wait may be interrupted. Undoing its join costs the cluster nothing, and finishing it may take
    // long.
    if target.join().is_some_and(|join| join.as_learner) {
        run.inputs.interruption.cuts_short(waiting).await??
    } else {
        waiting.await?
    }
    no_learners::note_epoch(run, target).await;
    Ok(())
}

pub async fn healthy(run: &Run<'_>, target: &Target<'_>, timeout: Option<Duration>) -> Result<()> {
    if matches!(target.operation, Operation::Start(start) if start.awaits_join) {
        return watched(target, running_without_quorum(target)).await;
    }
    let time_limit = StallTimeout::for_health(run, target, timeout);
    let waiting = time_limit.poll(async || {
        require_enough_starters(run, target)?;
        learn_ids::introduce(run, target).await?;
        let id = target.member_id()?;
        let status = own_status(run, id).await?;
        if status.is_learner {
            return Err(PollError::not_yet("this member is still a learner"));
        }
        if let Some(unhealthy_reason) =
            run.gate.live.client(id)?.ask().await.map_err(PollError::not_yet)?.unhealthy_reason
        {
            return Err(PollError::not_yet(unhealthy_reason));
        }
        // An empty etcd with default settings has the same IDs as a converted member. Only the revision tells them
        // apart.
        match target.progress.member.snapshot_revision.get().filter(|_| target.join().is_none()) {
            Some(floor) if own_status(run, id).await?.revision < floor => {
                Err(Problem::new(format!("this member is behind revision {floor}, which it had reached before"))
                    .remedy("Check the member's data folder.")
                    .into())
            }
            _ => Ok(()),
        }
    });
    watched(target, waiting).await.inspect_err(|_| target.progress.service.has_failed.set(true))?;
    run.gate.live.count_as_voter(target.member_id()?);
    Ok(())
}

/// Waits for a member that can't become healthy yet to open its peer port, and then long enough to see it exit.
async fn running_without_quorum(target: &Target<'_>) -> Result<()> {
    let url = &target.config.peer.url;
    let dial = async || target.host.network.dial(&url.address, url.port).await.map(drop).map_err(PollError::not_yet);
    poll(CHANGE_TIMEOUT, dial).await?;
    tokio::time::sleep(Duration::from_secs(2)).await;
    Ok(())
}

/// Fails if so many starting members have failed that quorum is out of reach. The rest would wait for them in vain.
fn require_enough_starters(run: &Run<'_>, target: &Target<'_>) -> Result<()> {
    let cluster = run.inputs.cluster;
    let may_serve = |observed: &&ObservedMember| match run
        .targets
        .iter()
        .find(|other| other.progress.member.id.get() == Some(observed.member.id))
    {
        Some(starter) => !starter.progress.service.has_failed.get(),
        None => observed.status().is_some(),
    };
    let voter_count =
        VoterCount { voters: cluster.voters().count(), healthy: cluster.voters().filter(may_serve).count() };
    if !matches!(target.operation, Operation::Start(_)) || cluster.has_quorum() || voter_count.has_quorum() {
        return Ok(());
    }
    let problem = Problem::new("it is running, but too few of the others have started for quorum");
    Err(problem.remedy("Fix the other members, or run `scaleup recover` with --replace for each one that can't start."))
}

/// Returns the status of the leader if that is another member, or else of any other voter. A member that has died since
/// the plan was made is skipped.
async fn reference_status(run: &Run<'_>, id: MemberId) -> Result<Status, PollError> {
    let view = run.gate.live.view().await;
    let others = view.answers.into_values().map(|answer| answer.status).filter(|status| status.member != id);
    others.max_by_key(Status::is_leader).ok_or_else(|| PollError::not_yet("no other member answers"))
}

/// Compares the member's data with another member's. etcd lets a learner be asked only for its key count, so the values
/// are compared only once the member is a voter.
pub async fn same_data(run: &Run<'_>, target: &Target<'_>) -> Result<()> {
    let id = target.member_id()?;
    let differs = |other: &str, how: String| {
        Problem::new(format!("this member's data differs from that of {other}: {how}")).remedy(format!(
            "A new member gets its data from the Raft log, so the database of {other} may have been damaged, or \
             migrated offline. If the values that it serves are right, {}. If not, stop etcd there, and run \
             `scaleup`.",
            restore_from(other)
        ))
    };
    let (other, name, is_learner) = poll(COMPARISON_TIMEOUT, async || {
        let (theirs, ours) = (reference_status(run, id).await?, own_status(run, id).await?);
        let (reference, own, name) =
            (run.gate.live.client(theirs.member)?, run.gate.live.client(id)?, host_of(run, theirs.member));
        has_applied(run, id, theirs.applied_index).await?;
        let revision = theirs.revision;
        match key_counts([&own, &reference], revision).await {
            Ok((own, expected)) if own == expected => Ok((reference, name, ours.is_learner)),
            Ok((own, expected)) => {
                Err(differs(&name, format!("{own} keys instead of {expected} at revision {revision}")))
            }
            Err(error) if error.is_future_revision() => Err(differs(&name, format!("revision {revision} is missing"))),
            Err(error) => Err(Problem::from(error).context("the keys can't be counted")),
        }
        .map_err(PollError::NotYet)
    })
    .await?;
    if is_learner {
        return Ok(());
    }
    let clients = [(target.host_name().to_owned(), run.gate.live.client(id)?), (name.clone(), other)].into();
    let comparison = run.inputs.connections.despite_drops(async || compare(&clients, true).await).await?;
    if !comparison.agree {
        let how = format!("the values don't match at revision {}", comparison.revision);
        return Err(differs(&name, how).evidence(comparison.evidence));
    }
    run.compared.borrow_mut().insert(id);
    Ok(())
}

fn host_of(run: &Run<'_>, id: MemberId) -> String {
    let joined =
        || run.targets.iter().find(|target| target.progress.member.id.get() == Some(id)).map(Target::host_name);
    run.inputs.cluster.host_of(id).or_else(joined).map_or_else(|| format!("member {id}"), str::to_owned)
}
