//! Runs autopilot through weeks of faults. Each day has one, which a seed chooses, and ends with a person's plain run.

mod day;
mod faults;

use std::time::Duration;

use fastrand::Rng;

use self::day::Day;
use self::faults::FAULTS;
use super::jobs::{CURRENT, PLAIN};
use super::scenario::Command;
use super::world::World;
use crate::spec::RunOptions;

const GRACE: Duration = Duration::from_secs(60);
const DAY_SECONDS: u64 = 24 * 3600;

/// Returns a plain run for `members`, with the next two hosts as spares.
fn command(members: &[usize], more: &str) -> Command {
    let spares: String = [1, 2].map(|n| format!("h{0} ansible_host=192.0.2.{0}\n", members.len() + n)).concat();
    Command::new(
        members,
        &[],
        &format!("{PLAIN}\netcd_autopilot_grace={}s\n{more}\n[spare_etcd]\n{spares}", GRACE.as_secs()),
    )
}

fn start(members: &[usize]) -> World {
    let creation = command(members, &format!("etcd_version={CURRENT}"))
        .with(RunOptions { bootstrap: true, ..RunOptions::default() });
    creation.apply_to(World::of_blank_hosts(members.len() as u8 + 3))
}

/// Has a person bring every host back, and run scaleup. The cluster must then be as the inventory lists it.
fn tidy_up(mut world: World, members: &[usize]) -> Result<World, String> {
    for host in 0..world.machines.len() {
        world.machines[host].side = 0;
        world.power_on(host);
    }
    world.settle();
    world.wait(60);
    // A host that lost its data, and is started by its own unit, breaks a rule that is meant for scaleup.
    world.checks = Default::default();
    let command = command(members, "");
    let run = command.run(&world, None, false);
    let verdict = match &run.outcome {
        Some(Ok(_)) if run.world.checks.violations.is_empty() => run.world.check_finished(&command.members),
        _ => Err(format!("it failed, or broke a rule: {:?}", run.world.checks.violations)),
    };
    verdict.map_err(|fault| format!("in the person's run, {fault}\n{}", run.transcript))?;
    Ok(run.world)
}

fn live_through(mut world: World, members: &[usize], seed: u64, faults: impl Iterator<Item = usize>) {
    for (number, (name, fault)) in faults.map(|index| FAULTS[index]).enumerate() {
        let day = Day::new(world, members, Rng::with_seed(seed * 100 + number as u64));
        let (ended, transcript) = day.run(fault);
        let tidied = ended.and_then(|world| tidy_up(world, members));
        world =
            tidied.unwrap_or_else(|fault| panic!("WEEK={seed}, day {number}, {name}: {fault}\nThe day:\n{transcript}"));
        world.wait(DAY_SECONDS);
    }
}

fn weeks(seeds: impl Iterator<Item = u64>) {
    let clusters = [&[1, 2, 3][..], &[1, 2, 3, 4, 5]].map(|members| (members, start(members)));
    let chosen = std::env::var("WEEK").ok().map(|seed| seed.parse::<u64>().unwrap());
    for seed in seeds.filter(|seed| chosen.is_none_or(|chosen| chosen == *seed)) {
        let (mut random, (members, world)) = (Rng::with_seed(seed), &clusters[usize::from(seed % 4 == 0)]);
        live_through(world.clone(), members, seed, std::iter::repeat_with(|| random.usize(..FAULTS.len())).take(7));
    }
}

#[test]
fn every_fault_is_repaired_or_left_alone() {
    let members = &[1, 2, 3];
    live_through(start(members), members, 0, 0..FAULTS.len());
}

#[test]
fn a_few_weeks() {
    // In week 53, autopilot is killed while a spare runs etcd on trial.
    weeks([3, 4, 53].into_iter());
}

#[test]
#[ignore = "make planner"]
fn two_thousand_weeks() {
    let threads = std::thread::available_parallelism().unwrap().get();
    std::thread::scope(|scope| {
        for first in 0..threads {
            scope.spawn(move || weeks((0..2000).skip(first).step_by(threads)));
        }
    });
}
