//! Lets the same command finish what it began, by reading the marks that an unfinished run leaves on the hosts.

use super::{Blocker, Operation, Plan, plan};
use crate::etcd::ClusterId;
use crate::etcd::wal::Log;
use crate::model::{Cluster, HostFacts, Observation, Renumbered, Unfinished};
use crate::plan::inputs::Inputs;
use crate::plan::membership::classify::{awaited_voter, is_running};
use crate::plan::recovery::blocker::RecoveryBlocker;
use crate::problem::Problem;
use crate::spec::{ClusterSpec, Goal, RunOptions, RunState};

/// The run options without the work that an earlier run has done, and the notices that say what was dropped.
pub struct Resumption {
    pub run_options: RunOptions,
    pub run_state: RunState,
    pub notices: Vec<Problem>,
}

fn marks(observation: &Observation) -> impl Iterator<Item = &Unfinished> {
    observation.known_hosts().filter_map(|(_, facts)| facts.unfinished.as_ref())
}

/// Whether any host is marked with an unfinished recovery or restore.
pub(super) fn has_unfinished_recovery(observation: &Observation) -> bool {
    marks(observation).any(|mark| mark.is_recovering || mark.restored.is_some())
}

/// Adjusts the run options for an unfinished run. Returns `None` if no host has a mark.
///
/// What is observed depends on the run options, so the caller must observe the cluster again.
pub fn resume(spec: &ClusterSpec, observation: &Observation) -> Option<Resumption> {
    marks(observation).next()?;
    let mark = marks(observation).fold(Unfinished::default(), Unfinished::merged);
    let (mut run_options, mut notices) = (spec.run_options.clone(), Vec::new());

    let mut attempts = marks(observation).filter_map(|mark| mark.renumbered.as_ref());
    let renumbered = attempts.find(|one| has_new_id(one, observation));
    run_options.replace.extend(renumbered.into_iter().flat_map(|one| left_with_old_id(one, spec, observation)));
    let done = match &run_options.goal {
        Goal::Recover => (mark.is_recovering && can_regrow(spec, observation, renumbered)).then(|| {
            Problem::new(
                "no recovery is needed now, so this run only completes the remaining steps of an unfinished run",
            )
        }),
        Goal::Restore(file) => has_served_from(&file.sha256, observation).then(|| {
            Problem::new(
                "an unfinished run has restored this snapshot, so this run keeps that data and completes the \
                 remaining steps",
            )
            .remedy("To restore the snapshot again, let this run finish first.")
        }),
        Goal::Converge | Goal::Regrow(_) => None,
    };
    if let Some(notice) = done {
        notices.push(notice);
        run_options.switch_to_regrowing();
    }
    if let (Ok(cluster), false) = (&observation.cluster, run_options.goal.starts_over()) {
        for host in run_options.replace.extract_if(.., |host| is_rebuilt(host, &mark, cluster)) {
            let notice = Problem::new("an unfinished run has rebuilt this member already").at(host);
            notices
                .push(notice.remedy("To rebuild the member again, repeat this command after this run has finished."));
        }
    }
    let mut run_state = spec.run_state.clone();
    run_state.former_members.extend(mark.former_members());
    run_state.old_addresses.extend(mark.old_addresses);
    Some(Resumption { run_options, run_state, notices })
}

fn holds_data_of(cluster: ClusterId, facts: &HostFacts) -> bool {
    facts.local_view().is_some_and(|own| own.cluster == cluster)
}

/// Whether the survivor has been given the new cluster ID.
fn has_new_id(renumbered: &Renumbered, observation: &Observation) -> bool {
    observation.known_hosts().any(|(_, facts)| holds_data_of(renumbered.new_cluster_id, facts))
}

/// Returns the wanted hosts that a recovery has stopped, and that have yet to be rebuilt with the new cluster ID.
fn left_with_old_id(renumbered: &Renumbered, spec: &ClusterSpec, observation: &Observation) -> Vec<String> {
    let is_left = |host: &&String| {
        let facts = observation.host(host).filter(|_| spec.members.contains_key(*host));
        facts.is_some_and(|facts| holds_data_of(renumbered.old_cluster_id, facts) && !facts.serves())
    };
    renumbered.former_peers.iter().filter(is_left).cloned().collect()
}

/// Whether the cluster can grow back without another recovery. That is false if quorum has been lost again.
fn can_regrow(spec: &ClusterSpec, observation: &Observation, renumbered: Option<&Renumbered>) -> bool {
    // Until the data with the old ID has been given up, the hosts seem to hold two clusters.
    let is_recovered = |one: &Renumbered| observation.cluster.as_ref().is_ok_and(|seen| seen.id == one.new_cluster_id);
    if renumbered.is_some_and(|one| !is_recovered(one)) {
        return true;
    }
    let Ok(cluster) = &observation.cluster else { return false };
    let inputs = &Inputs { spec, observation, cluster };
    let all_run = cluster.voters().all(|observed| !observed.member.has_started() || is_running(inputs, observed));
    let awaited = if all_run { awaited_voter(inputs) } else { None };
    let is_needless = |blocker: &Blocker| {
        matches!(
            blocker,
            Blocker::Recovery(RecoveryBlocker::HasQuorum)
                | Blocker::Recovery(RecoveryBlocker::MembersOnlyStopped { .. })
        )
    };
    awaited.and_then(|observed| observation.host(observed.host.as_deref()?)).is_some()
        || plan(spec, observation).is_err_and(|blockers| blockers.iter().any(is_needless))
}

/// The IDs of the clusters that unfinished runs have made out of this snapshot.
fn restored_clusters(snapshot_sha256: &str, observation: &Observation) -> Vec<ClusterId> {
    let restores = marks(observation).filter_map(|mark| mark.restored.as_ref());
    let of_this = restores.filter(|restored| restored.snapshot_sha256 == snapshot_sha256);
    of_this.filter_map(|restored| restored.cluster_id.parse().ok()).collect()
}

/// Whether an unfinished run made this cluster out of that snapshot.
pub(super) fn was_restored_from(snapshot_sha256: &str, cluster: ClusterId, observation: &Observation) -> bool {
    restored_clusters(snapshot_sha256, observation).contains(&cluster)
}

/// Whether a cluster that an unfinished run restored from this snapshot has ever served. Restored data that has never
/// run holds no new write, so it is simply restored again.
fn has_served_from(snapshot_sha256: &str, observation: &Observation) -> bool {
    let restored = restored_clusters(snapshot_sha256, observation);
    observation.known_hosts().any(|(_, facts)| {
        facts.local_view().is_some_and(|local_view| restored.contains(&local_view.cluster))
            && (facts.serves() || facts.log().is_some_and(Log::has_had_quorum))
    })
}

fn is_rebuilt(host: &str, mark: &Unfinished, cluster: &Cluster) -> bool {
    mark.given_up.get(host).zip(cluster.member_on(host)).is_some_and(|(former_id, observed)| {
        *former_id != Some(observed.member.id.to_string()) && observed.is_healthy() && !cluster.is_odd_one_out(observed)
    })
}

/// Returns the mark to write on the hosts before `plan` runs, or `None` if a later run could observe all that the
/// plan does.
pub fn mark_for(inputs: &Inputs<'_>, plan: &Plan) -> Option<Unfinished> {
    let (run_options, cluster) = (&inputs.spec.run_options, inputs.cluster);
    let needs_mark = |operation: &Operation| match operation {
        Operation::Remove(removal) => removal.is_replaced,
        Operation::Recover(_) | Operation::Restore(_) | Operation::Renumber(_) => true,
        // Without a mark, the new members' files would make an empty cluster look like one whose data volumes are not
        // mounted.
        Operation::Convert(_) if inputs.observation.known_hosts().all(|(_, facts)| !facts.holds_used_data()) => true,
        _ => !run_options.replace.is_empty(),
    };
    if !plan.operations.iter().any(needs_mark) {
        return None;
    }

    let mut mark = marks(inputs.observation).fold(Unfinished::default(), Unfinished::merged);
    let mut restores = marks(inputs.observation).filter_map(|mark| mark.restored.clone());
    mark.restored = restores.find(|restored| restored.cluster_id == cluster.id.to_string());
    mark.is_recovering |= matches!(run_options.goal, Goal::Recover);
    let mut attempts = marks(inputs.observation).filter_map(|mark| mark.renumbered.clone());
    let new_id = plan.new_identity().map(|new| Renumbered {
        old_cluster_id: cluster.id,
        new_cluster_id: new.cluster,
        former_peers: new.former_peers.clone(),
    });
    mark.renumbered = new_id.or_else(|| attempts.find(|one| one.new_cluster_id == cluster.id));
    // The old addresses of a copy are the original's, and clients that list them must stay with the original.
    for operation in plan.operations.iter().filter(|_| !inputs.observation.has_copies()) {
        let Operation::Renumber(renumbering) = operation else { continue };
        let old = mark.old_addresses.entry(operation.subject().to_owned()).or_default();
        old.extend(renumbering.replacements.keys().cloned());
    }
    for host in &run_options.replace {
        let member = cluster.member_on(host).map(|observed| &observed.member);
        // A member that is still joining is the replacement, so it must not overwrite the ID of the member that
        // `--replace` meant.
        if !mark.given_up.contains_key(host) || member.is_some_and(|member| !member.is_pending()) {
            mark.given_up.insert(host.clone(), member.map(|member| member.id.to_string()));
        }
    }
    for observed in cluster.members.iter().filter(|observed| observed.member.has_started() && !cluster.has_copies()) {
        observed.host.iter().for_each(|host| mark.remember(host, &observed.member));
    }
    Some(mark)
}
