//! Simulates one run of scaleup on a model, from the first plan to the end or a refusal.

use super::invariants::place_of;
use super::{Command, Disk, Listing, Machine, MemberKind, Model, Reach, Verdict, require};
use crate::plan::{Blocker, Operation, Plan};

/// A run has at most two plans: one that starts or recovers members, and one for the rest.
const MOST_PARTS: usize = 2;

pub struct Run {
    /// False if the run was refused, or stopped short as its plan had warned.
    pub converges: bool,
    pub prefixes: Vec<Prefix>,
}

/// A point at which a run could be interrupted.
pub struct Prefix {
    pub state: Model,
    /// The indexes of the machines whose join is finished.
    joined: Vec<usize>,
}

impl Prefix {
    /// Returns this state with the command that the operator would run next. That is the same command, or a plain run
    /// if the recovery itself is done.
    pub fn rerun(&self) -> Model {
        let mut model = self.state.clone();
        if model.command == Command::Regrow {
            model.command = Command::Plain;
            model.machines.iter_mut().for_each(|machine| machine.is_assumed_dead = false);
        }
        model
    }

    /// Like `rerun`, but `--replace` no longer names the hosts that have been rebuilt.
    pub fn remainder(&self) -> Model {
        let mut model = self.rerun();
        for at in &self.joined {
            let listing = &mut model.machines[*at].listing;
            if *listing == Listing::Replaced {
                *listing = Listing::Wanted;
            }
        }
        model
    }

    /// Whether the next run may refuse to continue from this interruption, provided that it gives a remedy.
    pub fn needs_the_operator(&self, start: &Model) -> bool {
        let state = &self.state;
        // A plain run is blocked by a wanted host that the recovery left out.
        let lacks_a_host = state.command == Command::Regrow && state.any(|one| one.is_wanted() && !one.is_seen());
        // A healthy member that was left in `[broken_etcd]` counts as broken once the run has stopped it.
        let is_caught_stopped = |(before, now): (&Machine, &Machine)| {
            now.listing == Listing::Broken
                && now.member_kind == MemberKind::Voter
                && before.is_running
                && !now.is_running
        };
        // If only broken or replaced members still have this cluster's data, another cluster's data is as credible.
        let is_suspect = |one: &Machine| matches!(one.listing, Listing::Broken | Listing::Replaced);
        let is_trusted = |one: &Machine| one.disk == Disk::Own && one.is_seen() && !is_suspect(one);
        let is_outweighed = state.any(|one| one.disk == Disk::Foreign) && !self.remainder().any(is_trusted);
        lacks_a_host || is_outweighed || start.machines.iter().zip(&state.machines).any(is_caught_stopped)
    }
}

pub fn run(start: &Model) -> Verdict<Run> {
    let (mut model, mut earlier) = (start.clone(), None::<Plan>);
    let (mut prefixes, mut joined) = (Vec::new(), Vec::new());
    for _ in 0..MOST_PARTS {
        let is_promised = earlier.as_ref().is_some_and(|earlier| !earlier.stops_short);
        let plan = match model.plan() {
            Ok(plan) => plan,
            Err(blockers) => {
                judge_refusal(&model, &blockers, is_promised)?;
                return Ok(Run { converges: false, prefixes });
            }
        };
        require(!is_promised || earlier.is_some_and(|earlier| earlier.covers(&plan)), "the second part is foreseen")?;
        let planned = model.clone();
        for operation in &plan.operations {
            let mut states =
                model.carry_out(operation, &planned).map_err(|rule| format!("{}: {rule}", operation.kind()))?;
            model = states.pop().unwrap();
            prefixes.extend(states.into_iter().map(|state| Prefix { state, joined: joined.clone() }));
            joined.extend(matches!(operation, Operation::Join(_)).then(|| place_of(operation)));
            prefixes.push(Prefix { state: model.clone(), joined: joined.clone() });
        }
        require(model.has_quorum() || starts_for_a_join(&plan), "every part of a run ends with quorum")?;
        if plan.predicted.is_none() {
            judge_end(&model, &plan)?;
            return Ok(Run { converges: true, prefixes });
        }
        earlier = Some(plan);
    }
    Err("a run has two parts at most".into())
}

fn judge_end(model: &Model, plan: &Plan) -> Verdict {
    // A recovery leaves out the hosts that are still down.
    let belongs = |machine: &Machine| machine.is_wanted() && (machine.is_seen() || model.command == Command::Plain);
    let is_in_place =
        |machine: &Machine| if belongs(machine) { machine.is_up_as_voter() } else { !machine.is_member() };
    require(model.machines.iter().all(is_in_place), "in the end the members are those of the inventory")?;
    require(!model.any(|machine| machine.is_seen() && machine.disk == Disk::Stale), "old data is set aside")?;
    require(plan.voters_after == model.voters(), "the plan counts the voters that it leaves right")
}

fn judge_refusal(model: &Model, blockers: &[Blocker], is_promised: bool) -> Verdict {
    let rule = if blockers.is_empty() || blockers.iter().any(|blocker| blocker.explain().remedy.is_none()) {
        "a refusal has a remedy"
    } else if is_promised {
        "a second part is blocked only after a warning"
    } else if is_routine(model) {
        "routine work is not refused"
    } else {
        return Ok(());
    };
    Err(format!("{rule}: {}", crate::wording::joined(blockers.iter().map(Blocker::explain), "; ")))
}

/// Whether the planner must accept this state. Without this check, a planner could pass by refusing everything.
fn is_routine(model: &Model) -> bool {
    let is_in_doubt = |machine: &Machine| match machine.listing {
        Listing::Leaving => false,
        Listing::Unlisted => !model.prunes,
        Listing::Replaced => machine.reach != Reach::Open || machine.is_up_as_voter(),
        _ => machine.reach != Reach::Open || machine.disk == Disk::Foreign,
    };
    let anchors = |one: &Machine| one.listing == Listing::Wanted && one.member_kind == MemberKind::Voter && one.is_up();
    model.command == Command::Plain && model.any(anchors) && !model.any(is_in_doubt) && model.has_quorum()
}

/// Whether the plan only starts a member, so that the next plan can finish the join that quorum waits for.
pub fn starts_for_a_join(plan: &Plan) -> bool {
    matches!(&plan.operations[..], [Operation::Start(start)] if start.awaits_join) && plan.predicted.is_some()
}
