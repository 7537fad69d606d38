//! Tests that a scaleup command which a fault interrupts can be finished by running it again.
//!
//! A scenario (`Scenario`) is a starting cluster and a command. A trial runs that command, injects one fault at one
//! moment, and runs the command again. The change must then be complete, and every member must have every acknowledged
//! write.
//!
//! `make test-all` runs a sample of the trials, and `make soak` runs them all. Set `SEED` to make other random choices,
//! and `TRIAL` to run only the trials whose names contain that text.

mod addresses;
mod clients;
mod clusters;
mod fault;
mod fixture;
mod guard;
mod rolling;
mod runtimes;
mod scenarios;

use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};

use self::fault::Fault;
use self::fixture::ScenarioLab;
use self::scenarios::Scenario;
use crate::support::Moment;

const DEFAULT_SEED: u64 = 1;
const TIMED_KILLS: usize = 4;
const MOMENTS_FOR_EACH_OTHER_FAULT: usize = 2;

struct Trials {
    kills: Vec<(Fault, Moment<'static>)>,
    others: Vec<(Fault, Moment<'static>)>,
}

/// Runs the trials of a scenario that `choose` selects. A first run without faults shows how many events the command
/// prints and how long it takes, and the moments for the faults are picked from that.
fn run(scenario: &Scenario, choose: fn(Trials, &mut fastrand::Rng) -> Vec<(Fault, Moment<'static>)>) {
    needs_etcd!(scenario.version);
    let seed = std::env::var("SEED").map_or(DEFAULT_SEED, |seed| seed.parse().unwrap());
    let mut random =
        fastrand::Rng::with_seed(scenario.name.bytes().fold(seed, |sum, byte| sum.rotate_left(5) ^ u64::from(byte)));
    let scenario_lab = ScenarioLab::set(scenario);
    let (events, seconds) = scenario_lab.rehearse();

    let mut moments: Vec<Moment<'_>> = (1..=events).map(Moment::Event).collect();
    moments.extend((0..TIMED_KILLS).map(|_| Moment::Seconds(seconds * random.f64())));
    let kills = moments.into_iter().map(|moment| (Fault::Kill, moment)).collect();
    let faults: Vec<Fault> =
        (0..MOMENTS_FOR_EACH_OTHER_FAULT).flat_map(|_| Fault::others(scenario, &mut random)).collect();
    let others = faults.into_iter().map(|fault| (fault, Moment::Event(random.usize(1..events)))).collect();

    let (mut failed, mut tried) = (Vec::new(), 0);
    for (fault, moment) in choose(Trials { kills, others }, &mut random) {
        let name = format!("{}: {fault:?} at {moment:?}", scenario.name);
        if std::env::var("TRIAL").is_ok_and(|wanted| !name.contains(&wanted)) {
            continue;
        }
        let outcome = catch_unwind(AssertUnwindSafe(|| scenario_lab.run_trial(&fault, moment)));
        tried += 1;
        // Write to stderr directly, because the test harness would capture `eprintln!`.
        let line = format!("trial {name}: {}\n", outcome.as_deref().unwrap_or("FAILED"));
        std::io::stderr().write_all(line.as_bytes()).unwrap();
        failed.extend(outcome.is_err().then_some(name));
    }
    assert!(tried > 0, "TRIAL names none of this job's trials");
    assert!(failed.is_empty(), "with SEED={seed}, {} of {tried} failed: {failed:#?}", failed.len());
}

fn sample(mut trials: Trials, random: &mut fastrand::Rng) -> Vec<(Fault, Moment<'static>)> {
    random.shuffle(&mut trials.kills);
    trials.kills.into_iter().take(1).chain(random.choice(trials.others)).collect()
}

macro_rules! scenario_tests {
    ($($name:ident: $scenario:path,)*) => {$(
        mod $name {
            use super::*;

            #[test]
            fn a_sample() {
                run(&$scenario, sample);
            }

            #[test]
            #[ignore = "make soak"]
            fn every_kill() {
                run(&$scenario, |trials, _| trials.kills);
            }

            #[test]
            #[ignore = "make soak"]
            fn other_faults() {
                run(&$scenario, |trials, _| trials.others);
            }
        }
    )*};
}

scenario_tests! {
    bootstrap: scenarios::BOOTSTRAP,
    convert: scenarios::CONVERT,
    create: scenarios::CREATE,
    join: scenarios::JOIN,
    join_without_learners: scenarios::JOIN_WITHOUT_LEARNERS,
    new_ca: scenarios::NEW_CA,
    recover: scenarios::RECOVER,
    remove: scenarios::REMOVE,
    replace: scenarios::REPLACE,
    restore: scenarios::RESTORE,
    renumber: addresses::RENUMBER,
    renumber_and_recover: addresses::RENUMBER_AND_RECOVER,
    replace_with_events: clusters::REPLACE_WITH_EVENTS,
    defrag: rolling::DEFRAG,
    encrypt: rolling::ENCRYPT,
    relocate: rolling::RELOCATE,
    rotate_ca: rolling::ROTATE_CA,
    settings: rolling::SETTINGS,
    upgrade: rolling::UPGRADE,
    upgrade_with_v2: rolling::UPGRADE_WITH_V2,
    rollback: rolling::ROLLBACK,
    binary_recover: runtimes::BINARY_RECOVER,
    binary_replace: runtimes::BINARY_REPLACE,
    binary_rollback: runtimes::BINARY_ROLLBACK,
    pod_recover: runtimes::POD_RECOVER,
    pod_replace: runtimes::POD_REPLACE,
    pod_rollback: runtimes::POD_ROLLBACK,
}
