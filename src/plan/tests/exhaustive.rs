//! The real planner on every small cluster, and on every state that one of its plans passes through.

use super::model::{Disk, Listing, Machine, Model, Seating};
use super::*;

/// A start or a recovery, and then the rest.
const MOST_PARTS: usize = 2;

fn machine_kinds(has_learners: bool) -> Vec<Machine> {
    let states = [
        (Seating::Voter, Disk::Own, true, true),
        (Seating::Voter, Disk::Own, false, true),
        (Seating::Voter, Disk::Own, false, false),
        (Seating::Voter, Disk::Blank, false, true),
        (Seating::Voter, Disk::Foreign, false, true),
        (Seating::Learner, Disk::Own, true, true),
        (Seating::Unstarted, Disk::Blank, false, true),
        (Seating::Outside, Disk::Blank, false, true),
        (Seating::Outside, Disk::Foreign, false, true),
    ];
    let mut kinds = Vec::new();
    for (seating, disk, is_running, is_reachable) in states {
        for listing in [Listing::Wanted, Listing::Replaced, Listing::Leaving, Listing::Pruned] {
            let is_possible = seating != Seating::Learner || has_learners;
            let is_unknown = seating == Seating::Outside && listing == Listing::Pruned;
            kinds.extend((is_possible && !is_unknown).then_some(Machine {
                listing,
                seating,
                disk,
                is_running,
                is_reachable,
            }));
        }
    }
    kinds
}

/// Each mix of machines once, since the order of hosts never matters.
fn models(most_hosts: usize, has_learners: bool) -> Vec<Model> {
    let (kinds, mut all, mut mixes) = (machine_kinds(has_learners), Vec::new(), vec![Vec::<usize>::new()]);
    for _ in 0..most_hosts {
        let longer = |mix: &Vec<usize>| {
            (*mix.last().unwrap_or(&0)..kinds.len()).map(|kind| [&mix[..], &[kind]].concat()).collect::<Vec<_>>()
        };
        mixes = mixes.iter().flat_map(longer).collect();
        all.extend(
            mixes.iter().map(|mix| Model { has_learners, machines: mix.iter().map(|kind| kinds[*kind]).collect() }),
        );
    }
    all.retain(|model| {
        let count =
            |is_counted: fn(&Machine) -> bool| model.machines.iter().filter(|machine| is_counted(machine)).count();
        // Where another etcd is all that can be seen, nothing shows that it isn't the one that is meant.
        let is_seen =
            |machine: &Machine| machine.disk == Disk::Own && machine.is_reachable && machine.listing != Listing::Pruned;
        (count(is_seen) > 0 || count(|machine| machine.disk == Disk::Foreign) == 0)
            && count(Machine::is_wanted) > 0
            && count(|machine| machine.seating == Seating::Voter && machine.disk == Disk::Own) > 0
            && count(|machine| matches!(machine.seating, Seating::Learner | Seating::Unstarted)) <= 1
    });
    all
}

enum End {
    Refused(String),
    /// With every state on the way, and whether the recovery was still to come there.
    Converged(Vec<(Model, bool)>),
}

fn run(start: &Model, recovers: bool) -> Result<End, String> {
    let (mut model, mut passed, mut earlier) = (start.clone(), Vec::new(), None::<Plan>);
    let mut goal = if recovers { Goal::Recover } else { Goal::Converge };
    for _ in 0..MOST_PARTS {
        let wish = model.wish(goal.clone());
        let plan = match plan(&wish, &model.observe(&wish)) {
            Ok(plan) => plan,
            Err(blockers) => return judge_refusal(&blockers, earlier.as_ref()),
        };
        if earlier.as_ref().is_some_and(|earlier| !earlier.stops_short && !earlier.foresaw(&plan)) {
            return Err("the second part was not foreseen".into());
        }
        for job in &plan.jobs {
            let states =
                model.carry_out(job).map_err(|rule| format!("{} {}: {rule}", job.operation(), job.subject()))?;
            if job.operation() == Operation::Recover {
                goal = Goal::Regrow(Vec::new());
            }
            model = states.last().unwrap().clone();
            passed.extend(states.into_iter().map(|state| (state, goal.starts_over())));
        }
        if plan.sequel.is_none() {
            let is_right = |machine: &Machine| match machine.is_wanted() && (machine.is_reachable || !recovers) {
                true => machine.is_serving_voter(),
                false => machine.seating == Seating::Outside,
            };
            let is_done = model.machines.iter().all(is_right) && plan.voters_after == model.voters();
            return if is_done { Ok(End::Converged(passed)) } else { Err("it ended short of the inventory".into()) };
        }
        if !model.has_quorum() {
            return Err("its first part brought no quorum".into());
        }
        earlier = Some(plan);
    }
    Err("it never ended".into())
}

fn judge_refusal(blockers: &[Blocker], earlier: Option<&Plan>) -> Result<End, String> {
    let problems: Vec<Problem> = blockers.iter().map(Blocker::explain).collect();
    let causes = crate::wording::joined(&problems, "; ");
    if problems.is_empty() || problems.iter().any(|problem| problem.remedy.is_none()) {
        Err(format!("a refusal has no remedy: {causes}"))
    } else if earlier.is_some_and(|earlier| !earlier.stops_short) {
        Err(format!("the second part was blocked without warning: {causes}"))
    } else {
        Ok(End::Refused(causes))
    }
}

/// The same command must be safe. It must also finish, once it no longer names the hosts that it has rebuilt.
fn resume(start: &Model, state: &Model, recovers: bool) -> Result<(), String> {
    let mut rest = state.clone();
    let has_rejoined = |before: &Machine, now: &Machine| now.is_serving_voter() && !before.is_serving_voter();
    let is_last_leg = state.machines.iter().all(|machine| !machine.is_wanted() || machine.is_serving_voter());
    for (before, now) in start.machines.iter().zip(&mut rest.machines) {
        if now.listing == Listing::Replaced && (is_last_leg || has_rejoined(before, now)) {
            now.listing = Listing::Wanted;
        }
    }
    if rest != *state {
        run(state, recovers).map_err(|fault| format!("on resuming: {fault}"))?;
    }
    // After a recovery, a plain run rightly objects to a wanted host that is still down.
    let is_excused = state.machines.iter().any(|machine| machine.is_wanted() && !machine.is_reachable);
    match run(&rest, recovers).map_err(|fault| format!("on resuming: {fault}"))? {
        End::Refused(why) if !is_excused => Err(format!("can't be resumed: {why}")),
        _ => Ok(()),
    }
}

fn check_up_to(most_hosts: usize) {
    let (mut faults, mut resumed) = (BTreeMap::<String, (usize, Model)>::new(), BTreeSet::new());
    let mut note = |fault: String, model: &Model| faults.entry(fault).or_insert_with(|| (0, model.clone())).0 += 1;
    let (mut converged, mut refused) = (0, 0);
    for model in [true, false].into_iter().flat_map(|has_learners| models(most_hosts, has_learners)) {
        for recovers in [false, true] {
            match run(&model, recovers) {
                Err(fault) => note(fault, &model),
                Ok(End::Refused(_)) => refused += 1,
                Ok(End::Converged(passed)) => {
                    converged += 1;
                    for (state, recovers) in passed.into_iter().filter(|state| resumed.insert(state.clone())) {
                        resume(&model, &state, recovers).unwrap_or_else(|fault| note(fault, &state));
                    }
                }
            }
        }
    }
    println!("{converged} runs converged, {refused} were refused, and {} states were resumed from", resumed.len());
    let lines: Vec<String> =
        faults.iter().map(|(fault, (count, first))| format!("{count} × {fault}\n  {first:?}")).collect();
    assert!(lines.is_empty() && converged > 0, "{}", lines.join("\n"));
}

#[test]
fn no_plan_for_up_to_three_hosts_is_unsafe_and_each_can_be_resumed() {
    check_up_to(3);
}
