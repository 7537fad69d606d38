//! Judges each member that is not sound. A cure is offered only on evidence: whatever is unknown is left to a person.

use super::Evidence;
use super::faults::{Cure, Fault, SEE_THE_PLAN, Subject};
use crate::etcd::integrity::Damage;
use crate::model::{ObservedMember, Repair};
use crate::plan::inputs::Inputs;
use crate::plan::membership::classify::{ReachableHost, has_intact_data};
use crate::plan::renumber::moved::has_lost_its_address;
use crate::problem::Problem;

pub fn member_faults(inputs: &Inputs<'_>, evidence: &Evidence<'_>) -> Vec<Fault> {
    inputs.cluster.members.iter().filter_map(|observed| member_fault(inputs, evidence, observed)).collect()
}

fn member_fault(inputs: &Inputs<'_>, evidence: &Evidence<'_>, observed: &ObservedMember) -> Option<Fault> {
    let name = observed.name();
    let for_a_person = |cause: &str| {
        Fault::new(Subject::Member(name.clone()), Problem::new(cause).at(observed.label()).remedy(SEE_THE_PLAN), None)
    };
    let Some(listed) = observed.host.as_deref().and_then(|host| inputs.spec.host(host)) else {
        return Some(for_a_person("this member is on none of the inventory's hosts"));
    };
    if observed.is_healthy() && !observed.member.is_pending() && !inputs.cluster.is_outvoted(observed) {
        return None;
    }
    if !inputs.is_wanted(&name) && !listed.is_spare {
        return Some(for_a_person("this member is unhealthy, and the inventory says that it is to leave"));
    }
    if observed.member.is_pending() && !joining_hosts(evidence).contains(&&name) {
        return Some(for_a_person("another run has left this member's join unfinished"));
    }
    Some(match inputs.host_of(observed) {
        Some(host) => on_reachable_host(inputs, host, observed),
        None if evidence.cut_off.contains(&observed.member.id) => dead_host(&name),
        None => for_a_person("this host can't be inspected, and nothing shows that its member is dead"),
    })
}

fn dead_host(host: &str) -> Fault {
    let problem = Problem::new("this host is down: neither scaleup nor the other members can reach it").at(host);
    let remedy =
        format!("Bring it back. Or list {host} under [old_etcd] and another host under [etcd], and run `scaleup`.");
    Fault::new(Subject::DeadHost(host.to_owned()), problem.remedy(remedy), Some(Cure::UseSpareFor(host.to_owned())))
}

fn on_reachable_host(inputs: &Inputs<'_>, host: ReachableHost<'_>, observed: &ObservedMember) -> Fault {
    let (name, facts) = (host.name.to_owned(), host.facts);
    let fault = |cause: String, remedy: &str, cure: Option<Cure>| {
        Fault::new(Subject::Member(name.clone()), Problem::new(cause).at(&name).remedy(remedy), cure)
    };
    let for_a_person = |cause: &str| fault(cause.to_owned(), SEE_THE_PLAN, None);
    let rebuild =
        |cause: String| fault(cause, &format!("Run `scaleup --replace {name}`."), Some(Cure::Rebuild(name.clone())));
    let unit = facts.instance().and_then(|found| found.unit.as_ref());
    let is_disabled = !facts.runs_etcd() && unit.map_or(facts.holds_used_data(), |unit| !unit.is_enabled);

    if let Some(problem) = obstacle_to_rebuilding(inputs, host) {
        Fault::new(Subject::Member(name.clone()), problem, None)
    } else if observed.member.is_pending() {
        fault("its join is unfinished".into(), SEE_THE_PLAN, Some(Cure::Rebuild(name.clone())))
    } else if is_disabled {
        fault(
            "its etcd is stopped, and its unit is disabled, masked or missing".into(),
            "To start it, run `scaleup`.",
            None,
        )
    } else if has_lost_its_address(inputs, observed) {
        for_a_person("its host has lost the member's address")
    } else if inputs.cluster.is_outvoted(observed) {
        let revision = |member: &ObservedMember| member.kv_hash.map(|hash| hash.revision);
        let mut majority =
            inputs.cluster.members.iter().filter(|other| other.kv_hash.is_some() && !inputs.cluster.is_outvoted(other));
        if majority.any(|other| revision(other) < revision(observed)) {
            return for_a_person("its data differs from the majority's, and has revisions that they lack");
        }
        rebuild("its data differs from the majority's".into())
    } else if !facts.holds_used_data() && observed.status().is_none() {
        rebuild("its data is gone".into())
    } else if let Some(damage) = facts.damage() {
        let database = facts.storage.as_ref().and_then(|storage| storage.database_damage.as_ref());
        let cause = format!("its data is damaged: {damage}");
        let is_ahead = matches!(database, Some(Damage::AheadOfCluster { .. }));
        Fault { needs_database: true, ..if is_ahead { for_a_person(&cause) } else { rebuild(cause) } }
    } else if !facts.runs_etcd() && has_intact_data(inputs, host, observed) {
        Fault {
            needs_database: true,
            ..fault("its etcd is stopped".into(), "Run `scaleup`.", Some(Cure::Start(name.clone())))
        }
    } else {
        let cause = format!("it is unhealthy: {}", observed.unhealthy_reason().unwrap_or_default());
        Fault { needs_database: observed.status().is_none(), ..for_a_person(&cause) }
    }
}

/// Returns why the data on a host must not be set aside: it can't be seen, or it may be another cluster's.
pub fn obstacle_to_rebuilding(inputs: &Inputs<'_>, host: ReachableHost<'_>) -> Option<Problem> {
    if let Some(hidden) = host.facts.hidden_data() {
        return Some(hidden.problem.clone().at(host.name));
    }
    let members = || inputs.cluster.members.iter().map(|observed| &observed.member);
    let is_foreign = host.facts.local_view().is_some_and(|own| {
        let is_split_off =
            host.facts.serves() && inputs.cluster.member_on(host.name).is_none_or(|one| one.status().is_none());
        own.cluster != inputs.cluster.id || is_split_off || !own.members.is_empty() && !own.shares_a_member(members())
    });
    (is_foreign && host.facts.holds_used_data())
        .then(|| Problem::new("this host holds the data of another cluster").at(host.name).remedy(SEE_THE_PLAN))
}

/// Returns the hosts that autopilot's own unfinished repair was to join.
fn joining_hosts<'a>(evidence: &Evidence<'a>) -> Vec<&'a String> {
    match evidence.tries.unfinished_replacement(evidence.now_ms) {
        Some(Repair::Replace { rebuilt, spares }) => rebuilt.iter().chain(spares.values()).collect(),
        _ => Vec::new(),
    }
}

/// Returns what autopilot's own unfinished repair has left undone. Without its record, a host that it has removed would look
/// like one that a person has just added to the inventory.
pub fn unfinished_repair(inputs: &Inputs<'_>, evidence: &Evidence<'_>) -> Vec<Fault> {
    let Some(Repair::Replace { rebuilt, spares }) = evidence.tries.unfinished_replacement(evidence.now_ms) else {
        return Vec::new();
    };
    let is_member = |host: &String| inputs.cluster.member_on(host).is_some();
    let is_listed = |host: &&String| inputs.is_wanted(host) || inputs.spec.host(host).is_some_and(|host| host.is_spare);
    let unreplaced = spares.iter().filter(|(_, spare)| !is_member(spare)).map(|(dead, _)| dead);
    let vacancies = inputs.spec.members.len().saturating_sub(inputs.cluster.members.len());
    let removed = rebuilt.iter().chain(unreplaced).filter(|host| !is_member(host)).filter(is_listed).take(vacancies);
    let fault = |name: &String| match inputs.reachable_host(name) {
        Some(host) => {
            let obstacle = obstacle_to_rebuilding(inputs, host);
            let cure = obstacle.is_none().then(|| Cure::Rebuild(name.clone()));
            let unfinished =
                || Problem::new("its member was removed, and it has yet to join again").at(name).remedy(SEE_THE_PLAN);
            Fault::new(Subject::Member(name.clone()), obstacle.unwrap_or_else(unfinished), cure)
        }
        None => dead_host(name),
    };
    removed.map(fault).collect()
}
