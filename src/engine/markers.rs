//! Writes the marker files that let a later run resume this one, and removes them afterwards.

use futures::future::join_all;

use crate::engine::Event;
use crate::engine::Run;
use crate::host::Host;
use crate::model::{CaRotation, KeptV2Keys, ObservedMember, OwedComparison, Unfinished};
use crate::problem::Result;
use crate::spec::Goal;

pub async fn mark_hosts(run: &Run<'_>, mark: &Unfinished) {
    warn_if_unmarked(run, join_all(run.inputs.connected.hosts.values().map(|host| host.mark(mark))).await);
}

/// Warns of each marker that could not be written. This is not an error, since a full disk must not stop a repair.
pub fn warn_if_unmarked(run: &Run<'_>, results: Vec<Result<()>>) {
    for problem in results.into_iter().filter_map(Result::err) {
        run.inputs.listener.on_event(&Event::Warning(&problem.context("this run can't be recorded on the host")));
    }
}

/// Removes the markers that a successful run no longer needs. Failures are ignored: a leftover marker makes a later
/// run do less, never more, and that run says so.
pub async fn unmark_hosts(run: &Run<'_>) {
    let (plan, connected) = (run.inputs.plan, run.inputs.connected);
    let unmark = async |name: &String, host: &Host| {
        let facts = connected.observation.host(name)?;
        let unfinished = (plan.mark.is_some() || facts.unfinished.is_some()).then_some(Unfinished::PATH);
        let v2_keys = facts.unfinished.iter().any(|mark| mark.restored.is_some()).then_some(KeptV2Keys::PATH);
        for path in v2_keys.into_iter().chain(unfinished).chain(facts.create_facts.creation_mark.as_deref()) {
            host.unmark(path).await.ok();
        }
        Some(())
    };
    let cluster = run.inputs.cluster;
    let is_settled = |name: &str| {
        // If the members' data differed, a complete plan has rebuilt those members, or it would have been refused.
        let is_compared = |observed: &ObservedMember| {
            observed.kv_hash.is_some() && !(plan.is_partial && cluster.has_different_data())
        };
        cluster.member_on(name).is_none_or(|observed| is_compared(observed) || cluster.members.len() == 1)
    };
    let owing = connected.observation.known_hosts().filter(|(name, facts)| facts.owes_comparison && is_settled(name));
    join_all(owing.filter_map(|(name, _)| connected.hosts.get(name)).map(|host| host.unmark(OwedComparison::PATH)))
        .await;
    if plan.ends_rotation {
        join_all(connected.hosts.values().map(|host| host.unmark(CaRotation::PATH))).await;
    }
    // Keep the remaining markers if `--only` or `--skip` left operations for a later run, or if client updates are
    // waiting for a recovered cluster to grow back.
    let is_held = matches!(run.inputs.spec.run_options.goal, Goal::Regrow(_)) && !plan.held_clients.is_empty();
    let hosts = connected.hosts.iter().filter(|_| !plan.is_partial && !is_held);
    join_all(hosts.map(|(name, host)| unmark(name, host))).await;
}
