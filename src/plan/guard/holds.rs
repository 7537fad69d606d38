//! Works out which of the guards' holds are still in force, and what a run may change while they are.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::{HOLDS_FOLDER, HoldId, HoldRecord, HoldStage, Observation, ObservedMember};
use crate::plan::{Blocker, Operation, Plan, Planned};
use crate::problem::Problem;
use crate::wording::shell_word;

/// What a hold is waiting for. The serialized names are public.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Awaited {
    Command,
    Reboot,
    Health,
}

#[derive(Clone, Debug)]
pub struct Hold {
    pub id: HoldId,
    pub record: HoldRecord,
    /// The held host, by its name in this inventory.
    pub host: String,
    pub awaited: Awaited,
}

/// The holds, merged from the copies on all hosts.
#[derive(Debug, Default)]
pub struct Holds {
    pub active: Vec<Hold>,
    /// The holds that can't be read. Each of them could be for any host.
    pub unreadable: Vec<Problem>,
    /// The holds that have ended, though some host still has their record.
    pub lapsed: Vec<HoldId>,
    /// The holds that were released, and whose record can't be on any host any more.
    pub forgettable: Vec<HoldId>,
}

impl Holds {
    pub fn of(observation: &Observation) -> Self {
        let copies = || observation.known_hosts().map(|(name, facts)| (name, &facts.basic_facts.holds));
        let stages = || copies().flat_map(|(_, copies)| &copies.stages);
        let mut records = BTreeMap::<&HoldId, (&str, Option<&HoldRecord>)>::new();
        for (storing_host, copies) in copies() {
            for (id, record) in &copies.records {
                let (_, best) = records.entry(id).or_insert((storing_host, None));
                *best = best.or(record.as_ref());
            }
        }

        let mut holds = Self::default();
        for (&id, &(storing_host, record)) in &records {
            let stage = stages().filter(|(other, _)| other == id).map(|(_, stage)| *stage).max();
            let stage = stage.unwrap_or(HoldStage::Taken);
            match record.map(|record| (record, awaited(record, stage, observation))) {
                Some((record, Some(awaited))) => {
                    let host = host_of(record, observation).to_owned();
                    holds.active.push(Hold { id: id.clone(), record: record.clone(), host, awaited });
                }
                None if stage != HoldStage::Released => holds.unreadable.push(
                    Problem::new(format!("{HOLDS_FOLDER}/{id}.json is a guard's hold that can't be read"))
                        .at(storing_host)
                        .remedy(
                            "Use the release of scaleup that wrote the file. If no guard is running, delete the file \
                             on every host.",
                        ),
                ),
                _ => holds.lapsed.push(id.clone()),
            }
        }
        let is_seen =
            |observed: &ObservedMember| observed.host.as_deref().is_some_and(|host| observation.host(host).is_some());
        if copies().count() == observation.hosts.len() && members(observation).iter().all(is_seen) {
            let gone: BTreeSet<&HoldId> = stages().map(|(id, _)| id).filter(|id| !records.contains_key(id)).collect();
            holds.forgettable = gone.into_iter().cloned().collect();
        }
        holds
    }
}

fn members(observation: &Observation) -> &[ObservedMember] {
    observation.cluster.as_ref().map(|cluster| &cluster.members[..]).unwrap_or_default()
}

pub fn member_on<'a>(record: &HoldRecord, observation: &'a Observation) -> Option<&'a ObservedMember> {
    let cluster = observation.cluster.as_ref().ok()?;
    cluster.members.iter().find(|observed| record.is_of(&observed.member)).or_else(|| cluster.member_on(&record.host))
}

fn host_of<'a>(record: &'a HoldRecord, observation: &'a Observation) -> &'a str {
    member_on(record, observation).and_then(|observed| observed.host.as_deref()).unwrap_or(&record.host)
}

/// Returns what the hold is waiting for, or `None` if it has ended. A hold never times out while its command or its
/// reboot may still take the host down.
pub fn awaited(record: &HoldRecord, stage: HoldStage, observation: &Observation) -> Option<Awaited> {
    let basic_facts = observation.host(host_of(record, observation)).map(|facts| &facts.basic_facts);
    let has_rebooted = basic_facts.is_some_and(|basic_facts| Some(&basic_facts.system.boot) != record.boot.as_ref());
    // sshd may stop well before etcd does.
    let is_staying_up = basic_facts.map_or(record.boot.is_none(), |basic_facts| !basic_facts.holds.is_stopping);
    let is_back = match member_on(record, observation) {
        Some(observed) => observed.is_healthy() && is_staying_up,
        None => observation.cluster.is_ok(),
    };
    match stage {
        HoldStage::Released => None,
        HoldStage::Taken => Some(Awaited::Command),
        _ if record.awaits_reboot && !has_rebooted => Some(Awaited::Reboot),
        HoldStage::Ended if !is_back => Some(Awaited::Health),
        // From here on, an unhealthy member on that host counts like any other, and can be repaired.
        HoldStage::Ended | HoldStage::Overdue => None,
    }
}

impl Awaited {
    pub fn until(self) -> &'static str {
        match self {
            Self::Command => "until the guarded command has ended",
            Self::Reboot => "until it has rebooted",
            Self::Health => "until it is healthy again",
        }
    }
}

pub fn release_command(host: &str) -> String {
    format!("`scaleup guard {} --release`", shell_word(host).unwrap_or_default())
}

impl Hold {
    pub fn explain(&self) -> Problem {
        let cause = format!("a guard holds this host {}: {}", self.awaited.until(), self.record.holder);
        Problem::new(cause).at(&self.host).remedy(format!(
            "Wait for the hold to end. If the guard has died, and nothing that it started can still take the host \
             down, run {}.",
            release_command(&self.host)
        ))
    }
}

/// Narrows or refuses a plan while hosts are held.
///
/// A held host may go down at any moment, so no other host may, and the membership must not change. The run may only
/// start other members.
///
/// `own` has the holds of the guards that this run is under. Such a run may also change that guard's host, and update
/// clients. Any other run leaves the clients alone, since the held host may have the only other API server.
pub fn respect_holds(planned: Planned, observation: &Observation, own: &[HoldId]) -> Planned {
    let Holds { active, unreadable, .. } = Holds::of(observation);
    let others = || active.iter().filter(|hold| !own.contains(&hold.id));
    let notices: Vec<Problem> = others().map(Hold::explain).chain(unreadable.iter().cloned()).collect();
    let mut plan = match planned {
        // List the holds first. They may be the cause of the blockers, whose usual remedies would give up a host that
        // is only rebooting.
        Err(blockers) => return Err(notices.into_iter().map(Blocker::HeldByGuard).chain(blockers).collect()),
        Ok(plan) if active.is_empty() && unreadable.is_empty() => return Ok(plan),
        Ok(plan) => plan,
    };
    let is_free = |operation: &Operation| match operation {
        Operation::Start(_) => unreadable.is_empty() && others().all(|hold| hold.host != operation.subject()),
        Operation::CopyCa(_) | Operation::Repoint(_) | Operation::Stage(_) => notices.is_empty(),
        _ => notices.is_empty() && active.iter().all(|hold| hold.host == operation.subject()),
    };
    if !plan.all_operations().all(is_free) {
        plan.operations.retain(|operation| matches!(operation, Operation::Start(_)) && is_free(operation));
        if plan.operations.iter().all(|operation| matches!(operation, Operation::Start(start) if start.is_running)) {
            let conflict = |hold: &Hold| {
                Problem::new("this run is under this host's guard, and would change other hosts too")
                    .at(&hold.host)
                    .remedy("Run this again once the guard has ended, or narrow the run with --limit.")
            };
            let problems = if notices.is_empty() { active.iter().map(conflict).collect() } else { notices };
            return Err(problems.into_iter().map(Blocker::HeldByGuard).collect());
        }
        let voters_after = members(observation).iter().filter(|observed| !observed.member.is_learner).count();
        plan = Plan {
            operations: plan.operations,
            predicted: Some(Vec::new()),
            voters_after,
            stops_short: true,
            ..Plan::default()
        };
        plan.warnings.push(Problem::new(
            "the run will stop early: while a guard holds a host, scaleup only starts the other members",
        ));
    }
    plan.warnings.extend(notices);
    Ok(plan)
}
