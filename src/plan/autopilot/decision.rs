//! Chooses the one repair to make now, or says why there is none.

use std::collections::{BTreeMap, BTreeSet};

use super::Evidence;
use super::faults::{Cure, Fault, SEE_THE_PLAN};
use super::member_faults::obstacle_to_rebuilding;
use crate::model::{ObservedMember, Repair};
use crate::plan::inputs::Inputs;
use crate::plan::membership::classify::ReachableHost;
use crate::plan::quorum::quorum;
use crate::plan::{Hold, Holds};
use crate::problem::Problem;
use crate::wording::date;

const MOST_TRIES_A_DAY: usize = 3;
const DAY_SECONDS: i64 = 24 * 3600;

pub enum Decision {
    /// No fault that autopilot can repair has lasted for the grace period.
    Wait,
    Repair(Repair),
    /// A repair is due, but must not be made. The problem has a code, and says what a person can do.
    Refuse(Problem),
}

/// `due` has those of `faults` that have lasted for the grace period. A repair that has been `refused` lately is chosen only
/// if there is no other.
pub fn decide(evidence: &Evidence<'_>, faults: &[Fault], due: &[&Fault], refused: &[Repair]) -> Decision {
    let Evidence { spec, observation, .. } = *evidence;
    let Some(cluster) = observation.cluster.as_ref().ok().filter(|_| due.iter().any(|fault| fault.cure.is_some()))
    else {
        return Decision::Wait;
    };
    let inputs = &Inputs { spec, observation, cluster };
    if let Some(problem) = reason_to_yield(inputs) {
        return Decision::Refuse(problem);
    }
    match choose(inputs, evidence, faults, due, refused) {
        Decision::Repair(repair) => limit_reached(evidence, &repair).map_or(Decision::Repair(repair), Decision::Refuse),
        other => other,
    }
}

fn reason_to_yield(inputs: &Inputs<'_>) -> Option<Problem> {
    let (cluster, holds) = (inputs.cluster, Holds::of(inputs.observation));
    let reachable = cluster.voters().filter(|observed| inputs.host_of(observed).is_some()).count();
    let is_mid_run = |observed: &&ObservedMember| {
        inputs.host_of(observed).is_some_and(|host| {
            let is_recovering = host.facts.unfinished.iter().any(|mark| mark.is_recovering || mark.restored.is_some());
            is_recovering
                || host.is_being_created()
                || host.facts.rolling.iter().any(|mark| mark.member_id == observed.member.id)
        })
    };
    let (code, problem) = if inputs.spec.is_unmanaged {
        ("unmanaged", Problem::new("etcd_management_state is unmanaged").remedy("Set it to managed to allow repairs."))
    } else if let Some(hold) = holds.active.iter().map(Hold::explain).chain(holds.unreadable).next() {
        ("held_by_guard", hold)
    } else if reachable < quorum(cluster.voters().count()) {
        let cause =
            "most of the voters' hosts can't be reached, so this machine may be on the minority's side of a partition";
        ("minority", Problem::new(cause).remedy("Check the network, and run `scaleup status` from another machine."))
    } else if inputs.observation.has_copies() {
        ("copies", Problem::new("these hosts are copies of a cluster that still runs").remedy(SEE_THE_PLAN))
    } else {
        let host = cluster.members.iter().find(is_mid_run)?.name();
        ("unfinished_run", Problem::new("a run is under way, or was left unfinished").at(host).remedy(SEE_THE_PLAN))
    };
    Some(problem.with_code(code))
}

fn choose(
    inputs: &Inputs<'_>,
    evidence: &Evidence<'_>,
    faults: &[Fault],
    due: &[&Fault],
    refused: &[Repair],
) -> Decision {
    let is_due = |fault: &Fault| due.iter().any(|one| one.subject == fault.subject);
    let stopped = |fault: &Fault| if let Some(Cure::Start(host)) = &fault.cure { Some(host.clone()) } else { None };
    if due.iter().any(|fault| stopped(fault).is_some()) {
        // Without quorum, a member becomes healthy only if the others are started with it.
        let chosen = faults.iter().filter(|fault| is_due(fault) || !inputs.cluster.has_quorum());
        return Decision::Repair(Repair::Start { hosts: chosen.filter_map(stopped).collect() });
    }
    let of_members: Vec<&Fault> = faults.iter().filter(|fault| fault.is_about_a_member()).collect();
    if !inputs.cluster.has_quorum() {
        return Decision::Refuse(
            Problem::new("autopilot never forces quorum").remedy(SEE_THE_PLAN).with_code("no_quorum"),
        );
    }
    if !of_members.iter().all(|fault| is_due(fault)) {
        return Decision::Wait;
    }
    if let Some(other) = of_members.iter().find(|fault| fault.cure.is_none()) {
        let problem = other.problem.clone().context("no other repair can be made until this is mended");
        return Decision::Refuse(problem.with_code("other_member"));
    }
    if !of_members.is_empty() {
        return replacement(inputs, evidence, &of_members);
    }
    let repair = |fault: &&Fault| match fault.cure {
        Some(Cure::UpdateClients) => Some(Repair::UpdateClients),
        Some(Cure::Defrag) => Some(Repair::Defrag),
        Some(Cure::Renew) => Some(Repair::Renew),
        _ => None,
    };
    // The choice must not depend on the order of the faults, since it is made again under the lock.
    let rank = |repair: &Repair| (limit_reached(evidence, repair).is_some(), refused.contains(repair), repair.clone());
    due.iter().filter_map(repair).min_by_key(rank).map_or(Decision::Wait, Decision::Repair)
}

fn replacement(inputs: &Inputs<'_>, evidence: &Evidence<'_>, faults: &[&Fault]) -> Decision {
    let (mut rebuilt, mut spares) = (BTreeSet::new(), BTreeMap::new());
    let is_free = |host: &ReachableHost<'_>| {
        host.spec.is_spare
            && inputs.cluster.member_on(host.name).is_none()
            && obstacle_to_rebuilding(inputs, *host).is_none()
            && faults.iter().all(|fault| fault.cure != Some(Cure::Rebuild(host.name.to_owned())))
    };
    let has_failed = |host: &ReachableHost<'_>| matches!(evidence.tries.unfinished_replacement(evidence.now_ms), Some(Repair::Replace { spares, .. }) if spares.values().any(|one| one == host.name));
    let mut free: Vec<ReachableHost<'_>> = inputs.reachable_hosts().into_iter().filter(is_free).collect();
    free.sort_by_key(|host| (has_failed(host), host.name));
    let mut free = free.into_iter();
    for fault in faults {
        match &fault.cure {
            Some(Cure::Rebuild(host)) => drop(rebuilt.insert(host.clone())),
            Some(Cure::UseSpareFor(dead)) => {
                let Some(spare) = free.next() else {
                    let problem = fault.problem.clone().context("no host in [spare_etcd] is free and up");
                    return Decision::Refuse(problem.with_code("no_spare"));
                };
                spares.insert(dead.clone(), spare.name.to_owned());
            }
            _ => {}
        }
    }
    Decision::Repair(Repair::Replace { rebuilt, spares })
}

fn limit_reached(evidence: &Evidence<'_>, repair: &Repair) -> Option<Problem> {
    let times = evidence.tries.times_like(repair, evidence.now_ms);
    let next = times.iter().rev().nth(MOST_TRIES_A_DAY - 1)? / 1000 + DAY_SECONDS;
    let cause =
        format!("autopilot has had {MOST_TRIES_A_DAY} tries within a day, so it won't {repair} before {}", date(next));
    let command = match repair {
        Repair::Defrag => "scaleup defrag",
        Repair::Renew => "scaleup rotate-certs",
        _ => "scaleup",
    };
    let remedy = format!("Find out why repairs keep being needed or keep failing. Then run `{command}`.");
    Some(Problem::new(cause).remedy(remedy).with_code("too_many_tries"))
}
