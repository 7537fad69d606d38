//! Plans every roll and maintenance command on every small cluster, and again from every state that a run passes
//! through.

use super::model::invariants::{place_of, require_remedies};
use super::model::notation::{machine, parse};
use super::model::oracle::can_decide;
use super::model::{Listing, Machine, Model, Verdict, require};
use super::*;
use crate::etcd::Version;
use crate::model::Rolling;
use crate::spec::{Maintenance, Purpose};

const CONDITIONS: [&str; 5] =
    ["running voter", "stopped voter", "dead voter", "running voter without SSH", "running learner"];
/// The most plans in one run. It allows for an unfinished roll, a start or a join, three passes over the members, and a
/// last plan that finds nothing left to do.
const MOST_PARTS: usize = 7;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Aim {
    Restart,
    Defrag,
    Setting,
    Upgrade,
}

/// How far a member's roll has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    Old,
    /// The host is marked and has the new files, but the old process still runs.
    Written,
    /// The host is marked, and etcd has restarted or crashed.
    Switched,
    New,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct State {
    model: Model,
    phases: Vec<Phase>,
    aim: Aim,
}

impl State {
    fn plan(&self) -> Result<Plan, Vec<Blocker>> {
        let (mut spec, next) = (self.model.spec(), self.model.version().parse::<Version>().unwrap().next_series());
        let next = if self.model.has_learners { Version::new(5, 33) } else { next };
        spec.run_options.maintenance =
            [(Aim::Restart, Maintenance::Restart), (Aim::Defrag, Maintenance::Defrag { compacts: false })]
                .into_iter()
                .find_map(|(aim, maintenance)| (aim == self.aim).then_some(maintenance));
        for host in spec.members.values_mut() {
            host.version = (self.aim == Aim::Upgrade).then_some(next);
            host.settings = (self.aim == Aim::Setting).then(|| ("max-wals".into(), "9".into())).into_iter().collect();
        }
        let mut observation = self.model.observation(&spec);
        for (at, phase) in self.phases.iter().enumerate() {
            let name = format!("h{}", at + 1);
            let members = observation.cluster.iter_mut().flat_map(|cluster| &mut cluster.members);
            for observed in members
                .filter(|observed| observed.name() == name && self.aim == Aim::Upgrade && *phase > Phase::Written)
            {
                if let Observed::Known(answer) = &mut observed.answer {
                    answer.status.version = next;
                }
            }
            let Some(Observed::Known(facts)) = observation.hosts.get_mut(&name) else { continue };
            let process = Rolling::process_in(&facts.basic_facts).filter(|_| *phase == Phase::Written);
            let mark = Rolling { member_id: MemberId(at as u64 + 1), process, ..Rolling::default() };
            facts.rolling = matches!(phase, Phase::Written | Phase::Switched).then_some(mark);
            let found = facts.basic_facts.instance.as_mut().unwrap();
            let written = found.unit.iter_mut().map(|unit| &mut unit.settings).filter(|_| *phase > Phase::Old);
            let running =
                found.process.iter_mut().map(|process| &mut process.settings).filter(|_| *phase > Phase::Written);
            written
                .chain(running)
                .filter(|_| self.aim == Aim::Setting)
                .for_each(|settings| settings.set("max-wals", 9));
        }
        plan(&spec, &observation)
    }

    fn at(&self, at: usize, phase: Phase, is_running: bool) -> Self {
        let mut next =
            Self { model: self.model.with(at, Machine { is_running, ..self.model.machines[at] }), ..self.clone() };
        next.phases[at] = phase;
        next
    }

    fn judge_outage(&self, at: usize, is_announced: bool) -> Verdict {
        let model = &self.model;
        require(
            !model.any(|one| !model.is_healthy(one)),
            "a member is taken out of service only while all are healthy",
        )?;
        let keeps_quorum = can_decide(&self.at(at, Phase::Old, false).model.poll(Machine::is_up));
        require(keeps_quorum != is_announced, "the plan names each pause, and no other")
    }

    /// Returns the states that `operation` passes through, ending with its outcome.
    fn carry_out(&self, operation: &Operation, plan: &Plan, planned: &Self) -> Verdict<Vec<Self>> {
        let at = place_of(operation);
        match operation {
            Operation::Stage(_) => Ok(vec![self.clone()]),
            Operation::Defrag(one) => {
                self.judge_outage(at, one.pauses_writes).map(|()| vec![self.at(at, Phase::New, true)])
            }
            Operation::Roll(roll) => {
                self.judge_outage(at, roll.pauses_writes && roll.takes_snapshot)?;
                require(
                    self.phases[at] == Phase::Old || roll.purpose == Purpose::Restart,
                    "no member restarts for nothing",
                )?;
                let earlier = || plan.operations.iter().take_while(|other| !std::ptr::eq(*other, operation));
                let rolls = plan.operations.iter().filter(|other| matches!(other, Operation::Roll(_))).count();
                let turn = earlier().filter(|other| matches!(other, Operation::Roll(_))).count();
                require(at != 0 || turn + 1 == rolls, "the leader goes last")?;
                if self.aim == Aim::Upgrade {
                    require(
                        earlier().filter(|other| matches!(other, Operation::Stage(_))).count() == rolls,
                        "all are staged first",
                    )?;
                    require(turn > 0 || roll.takes_snapshot, "a snapshot comes first")?;
                }
                let steps =
                    [(Phase::Written, true), (Phase::Switched, false), (Phase::Switched, true), (Phase::New, true)];
                Ok(steps.map(|(phase, is_running)| self.at(at, phase, is_running)).into())
            }
            Operation::Settle(one) => {
                let (phase, machine) = (self.phases[at], &self.model.machines[at]);
                require(
                    !one.restarts || !self.model.is_healthy(machine),
                    "a healthy member isn't restarted to undo a roll",
                )?;
                require(one.puts_back || phase == Phase::Switched && machine.is_running, "only what works is kept")?;
                Ok(vec![self.at(
                    at,
                    if one.puts_back { Phase::Old } else { Phase::New },
                    machine.is_running || one.restarts,
                )])
            }
            _ => Ok(self
                .model
                .carry_out(operation, &planned.model)?
                .into_iter()
                .map(|model| Self { model, ..self.clone() })
                .collect()),
        }
    }

    /// Returns the states that a run passes through, or `None` if it is refused.
    fn run(&self) -> Verdict<Option<Vec<Self>>> {
        let mut states = vec![self.clone()];
        for _ in 0..MOST_PARTS {
            let planned = states.last().unwrap().clone();
            let plan = match planned.plan() {
                Ok(plan) => plan,
                Err(blockers) => return require_remedies(&blockers).map(|()| None),
            };
            for operation in &plan.operations {
                states.extend(states.last().unwrap().carry_out(operation, &plan, &planned)?);
            }
            if plan.predicted.is_none() {
                // A join gives its host the inventory's settings.
                let is_done = |(at, phase): (usize, &Phase)| {
                    *phase == Phase::New
                        || plan
                            .operations
                            .iter()
                            .any(|operation| operation.join().is_some() && place_of(operation) == at)
                };
                return require(
                    states.last().unwrap().phases.iter().enumerate().all(is_done),
                    "every member has had its turn",
                )
                .map(|()| Some(states));
            }
        }
        Err("a run has an end".into())
    }
}

#[test]
fn rolls_keep_quorum_and_can_be_resumed() {
    let (mut mixes, mut pending) = (vec![Vec::<Machine>::new()], Vec::new());
    for _ in 0..5 {
        let kinds = CONDITIONS.map(|condition| machine(condition, Listing::Wanted));
        let longer = |mix: &Vec<Machine>| -> Vec<Vec<Machine>> {
            kinds.iter().filter(|next| mix.last() <= Some(next)).map(|next| [&mix[..], &[*next]].concat()).collect()
        };
        mixes = mixes.iter().flat_map(longer).collect();
        for (mix, has_learners) in mixes.iter().flat_map(|mix| [(mix, true), (mix, false)]) {
            let model = Model { has_learners, machines: mix.clone(), ..parse("") };
            let is_healthy_now = mix.iter().all(|one| *one == kinds[0]);
            let aims = [Aim::Restart, Aim::Defrag, Aim::Setting, Aim::Upgrade].into_iter();
            let states = aims
                .map(|aim| (State { model: model.clone(), phases: vec![Phase::Old; mix.len()], aim }, is_healthy_now));
            pending.extend(states.filter(|_| model.voters() > 0 && (has_learners || !mix.contains(&kinds[4]))));
        }
    }
    let (starts, mut checked) = (pending.len(), BTreeMap::<State, bool>::new());
    while let Some((state, must_converge)) = pending.pop() {
        if checked.get(&state).is_some_and(|earlier| *earlier >= must_converge) {
            continue;
        }
        let passed = state.run().and_then(|passed| match passed {
            None if must_converge => Err(format!("it is refused: {:?}", state.plan().err())),
            passed => Ok(passed.unwrap_or_default()),
        });
        let passed =
            passed.unwrap_or_else(|rule| panic!("{rule}\n{}\n{:?} {:?}", state.model, state.aim, state.phases));
        pending.extend(passed.into_iter().map(|state| (state, true)));
        checked.insert(state, must_converge);
    }
    println!("Rolls on up to 5 hosts: {starts} start states, {} prefix states resumed", checked.len() - starts);
    assert!(checked.len() > starts + 100, "nothing was resumed");
}
