//! Learns the IDs of a new cluster and of its members, which exist only once the members have started.

use crate::engine::Run;
use crate::engine::operation_state::initial_cluster;
use crate::engine::target::Target;
use crate::engine::tasks::tls::certificates;
use crate::etcd::{Client, ClusterId};
use crate::gate::PollError;
use crate::plan::Operation;
use crate::plan::quorum::VoterCount;
use crate::problem::Problem;

/// Asks an initial member for its IDs. The first to answer gives the cluster's ID, which the others must then have too.
pub async fn introduce(run: &Run<'_>, target: &Target<'_>) -> Result<(), PollError> {
    let progress = &target.progress;
    if !matches!(target.operation, Operation::Create(_)) || progress.member.has_answered.get() {
        return Ok(());
    }
    require_enough_initial_members(run)?;
    let route = certificates::admin_route(run, target, target.config.client.local_url.clone()).await?;
    let asked = Client::new(route.clone()).ask().await;
    let answer = asked.map_err(|error| PollError::NotYet(Problem::from(error).context("etcd does not answer")))?;
    if answer.members.is_empty() {
        return Err(PollError::not_yet("etcd's member list is empty"));
    }
    if run.gate.live.id() == ClusterId::default() {
        run.gate.live.start_over(answer.status.cluster);
    }
    let id = progress.member.id.get().unwrap_or(answer.status.member);
    run.gate.live.add_route(id, route, true);
    progress.member.id.set(Some(id));
    progress.member.initial_cluster.replace(initial_cluster(&answer.members, id, &target.config.name));
    progress.member.has_answered.set(true);
    Ok(())
}

fn require_enough_initial_members(run: &Run<'_>) -> Result<(), Problem> {
    let initial_members = || run.targets.iter().filter(|target| matches!(target.operation, Operation::Create(_)));
    let healthy = initial_members().filter(|target| !target.progress.service.has_failed.get()).count();
    if (VoterCount { voters: initial_members().count(), healthy }).has_quorum() {
        return Ok(());
    }
    Err(Problem::new("this member is running, but too few of the others have started for quorum")
        .remedy("Fix the members that have not started."))
}
