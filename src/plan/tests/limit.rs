//! Tries every `--limit` on small clusters. What runs must be safe, must leave the hosts outside the limit alone, and
//! must let a later run finish the rest.

use super::model::run::run;
use super::model::run::starts_for_a_join;
use super::model::start_states::Sweep;
use super::model::{Command, Listing, Model, Verdict, require};
use crate::plan::Blocker;

/// Returns the indexes of the inventory's machines that the limit `chosen`, such as `h1,h4`, leaves out.
pub fn outside_limit(model: &Model, chosen: &str) -> Vec<usize> {
    let is_chosen = |at: &usize| chosen.split(',').any(|host| host == format!("h{}", at + 1));
    (0..model.machines.len()).filter(|at| !is_chosen(at) && model.machines[*at].listing != Listing::Unlisted).collect()
}

/// Simulates a run that leaves out the machines in `outside_limit`. Returns false if it was refused.
pub fn run_with_limit(start: &Model, outside_limit: &[usize]) -> Verdict<bool> {
    let mut model = start.clone();
    for _part in 0..2 {
        let plan = match model.plan_with_limit(outside_limit) {
            Ok(plan) => plan,
            Err(blockers) => {
                let has_remedy = |blocker: &Blocker| blocker.explain().remedy.is_some();
                return require(!blockers.is_empty() && blockers.iter().all(has_remedy), "a refusal has a remedy")
                    .map(|()| false);
            }
        };
        // A removal need not wait for a new member outside `--limit`, so such a new member counts as unlisted for now.
        let mut now = model.clone();
        let put_off: Vec<usize> = outside_limit.iter().copied().filter(|at| !model.machines[*at].is_member()).collect();
        put_off.iter().for_each(|at| now.machines[*at].listing = Listing::Unlisted);
        for operation in &plan.operations {
            now = now.carry_out(operation, &model)?.pop().unwrap();
        }
        put_off.iter().for_each(|at| now.machines[*at].listing = start.machines[*at].listing);
        model = now;
        require(
            outside_limit.iter().all(|at| model.machines[*at] == start.machines[*at]),
            "a host outside --limit stays as it is",
        )?;
        require(model.has_quorum() || starts_for_a_join(&plan), "every part of a run ends with quorum")?;
        if plan.predicted.is_none() {
            judge_end(start, &model, outside_limit, plan.voters_after)?;
            return Ok(true);
        }
    }
    Err("a run has two parts at most".into())
}

fn judge_end(start: &Model, end: &Model, outside_limit: &[usize], voters_after: usize) -> Verdict {
    require(voters_after == end.voters(), "the plan counts the voters that it leaves right")?;
    require(end.voters() == end.count(|machine| machine.is_up_as_voter()), "every voter that is left is up")?;
    let fewest = start.count(|machine| machine.is_up_as_voter()).min(start.count(|machine| machine.is_wanted()));
    require(end.voters() >= fewest, "the cluster is no smaller than it was, or than is wanted")?;
    let mut chosen = end.machines.iter().enumerate().filter(|(at, _)| !outside_limit.contains(at));
    require(chosen.all(|(_, machine)| machine.is_member() == machine.is_wanted()), "the chosen hosts are done")?;
    require(run(end)?.converges || !run(start)?.converges, "a run without the limit does the rest")
}

#[test]
fn any_limit_is_safe_or_refused() {
    let (mut carried_out, mut refused) = (0, 0);
    for start in Sweep::limits().starts(4).iter().filter(|model| model.command == Command::Plain) {
        let hosts = start.machines.len();
        for bits in 1..(1_u32 << hosts) - 1 {
            let outside_limit: Vec<usize> = (0..hosts).filter(|at| bits >> at & 1 == 1).collect();
            match run_with_limit(start, &outside_limit) {
                Ok(true) => carried_out += 1,
                Ok(false) => refused += 1,
                Err(rule) => panic!("{rule}\n{start}\nsparing the places {outside_limit:?}"),
            }
        }
    }
    assert!(carried_out > 1000 && refused > 1000, "{carried_out} carried out, {refused} refused");
}
