//! Tries every `--only` and `--skip` on small clusters. What runs must be safe, must be of the chosen kinds, and must
//! let a later run finish the rest.

use std::collections::BTreeSet;

use super::model::invariants::place_of;
use super::model::run::run;
use super::model::start_states::Sweep;
use super::model::{Command, Listing, Model, Verdict, require};
use crate::plan::{Operation, plan};
use crate::spec::OperationFilter;

const KINDS: [OperationFilter; 4] =
    [OperationFilter::Start, OperationFilter::Convert, OperationFilter::Join, OperationFilter::Remove];

fn kind_of(operation: &Operation) -> OperationFilter {
    match operation {
        Operation::Start(_) => OperationFilter::Start,
        Operation::Convert(_) => OperationFilter::Convert,
        Operation::Join(_) => OperationFilter::Join,
        _ => OperationFilter::Remove,
    }
}

/// Simulates a run without the kinds of operation in `left_out`. Returns false if it was refused.
fn run_without(start: &Model, left_out: &BTreeSet<OperationFilter>) -> Verdict<bool> {
    let (mut model, mut joined) = (start.clone(), Vec::new());
    for _part in 0..2 {
        let mut spec = model.spec();
        spec.run_options.left_out = left_out.clone();
        let plan = match plan(&spec, &model.observation(&spec)) {
            Ok(plan) => plan,
            Err(blockers) => {
                let has_remedies = !blockers.is_empty() && blockers.iter().all(|one| one.explain().remedy.is_some());
                let is_due = model
                    .plan()
                    .map_or(true, |all| all.all_operations().any(|operation| left_out.contains(&kind_of(operation))));
                return require(has_remedies && is_due, "a refusal has a cause and a remedy").map(|()| false);
            }
        };
        let planned = model.clone();
        for operation in &plan.operations {
            require(!left_out.contains(&kind_of(operation)), "nothing runs that was left out")?;
            model = model.carry_out(operation, &planned)?.pop().unwrap();
            joined.extend(operation.join().map(|_| place_of(operation)));
        }
        if plan.predicted.is_none() {
            // The next command no longer names the hosts that have been rebuilt.
            joined.iter().for_each(|at| model.machines[*at].listing = Listing::Wanted);
            let healthy = |model: &Model| model.count(|machine| model.is_healthy(machine));
            let fewest = healthy(start).min(start.count(|machine| machine.is_wanted()));
            require(healthy(&model) >= fewest, "no fewer voters are healthy than were, or than are wanted")?;
            require(plan.voters_after == model.voters(), "the plan counts the voters that it leaves right")?;
            return require(run(&model)?.converges || !run(start)?.converges, "a whole run does the rest")
                .map(|()| true);
        }
    }
    Err("a run has two parts at most".into())
}

#[test]
fn any_choice_of_operations_is_safe_or_refused() {
    let (mut carried_out, mut refused) = (0, 0);
    let starts = [Sweep::limits().starts(4), Sweep::common().starts(2), Sweep::everything().starts(1)].concat();
    let localhost = super::model::notation::parse("h1 [etcd] running localhost member\nh2 [new_etcd] blank host");
    for start in starts.iter().chain([&localhost]).filter(|model| model.command == Command::Plain) {
        // A state whose full plan is refused is skipped, since it is refused whatever is chosen.
        for bits in (1..1_u32 << KINDS.len()).filter(|_| start.plan().is_ok()) {
            let left_out = (0..KINDS.len()).filter(|at| bits >> at & 1 == 1).map(|at| KINDS[at]).collect();
            match run_without(start, &left_out) {
                Ok(true) => carried_out += 1,
                Ok(false) => refused += 1,
                Err(rule) => panic!("{rule}\n{start}\nwithout {left_out:?}"),
            }
        }
    }
    println!("Choices of operations: {carried_out} carried out, {refused} refused");
    assert!(carried_out > 500 && refused > 500, "{carried_out} carried out, {refused} refused");
}
