//! Getting to know the members of a new cluster, whose IDs exist only once they have started.

use crate::engine::Run;
use crate::engine::live_cluster::Setback;
use crate::engine::target::{Target, initial_cluster};
use crate::engine::tasks::tls::certificates;
use crate::etcd::{Client, ClusterId};
use crate::plan::Job;
use crate::plan::quorum::Tally;
use crate::problem::Problem;

/// The first founder to answer gives the cluster's ID, which the others must then have too.
pub async fn introduce(run: &Run<'_>, target: &Target<'_>) -> Result<(), Setback> {
    let progress = &target.progress;
    if !matches!(target.job, Job::Create(_)) || progress.is_introduced.get() {
        return Ok(());
    }
    require_enough_founders(run)?;
    let route = certificates::admin_route(run, target, target.config.client.local_url.clone()).await?;
    let asked = Client::new(route.clone()).ask().await;
    let answer = asked.map_err(|error| Setback::NotYet(Problem::from(error).context("etcd does not answer")))?;
    if answer.members.is_empty() {
        return Err(Setback::not_yet("it lists no member"));
    }
    if run.live.id() == ClusterId::default() {
        run.live.start_over(answer.status.cluster);
    }
    let id = progress.member_id.get().unwrap_or(answer.status.member);
    run.live.enrol(id, route, true);
    progress.member_id.set(Some(id));
    progress.initial_cluster.replace(initial_cluster(&answer.members, id, &target.config.name));
    progress.is_introduced.set(true);
    Ok(())
}

fn require_enough_founders(run: &Run<'_>) -> Result<(), Problem> {
    let founders = || run.targets.iter().filter(|target| matches!(target.job, Job::Create(_)));
    let healthy = founders().filter(|target| !target.progress.has_failed.get()).count();
    if (Tally { voters: founders().count(), healthy }).has_quorum() {
        return Ok(());
    }
    Err(Problem::new("it is running, but too few of the others have started for quorum").remedy("Mend them."))
}
