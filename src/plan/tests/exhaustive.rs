//! Runs the real planner on every small cluster, and again on every state that one of its plans passes through.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::atomic::{AtomicUsize, Ordering};

use super::model::Model;
use super::model::run::run;
use super::model::start_states::Sweep;
use crate::wording::joined;

/// The results of a set of simulated runs.
#[derive(Default)]
struct Findings {
    converges: HashMap<Model, bool>,
    /// The states that were passed through. Planning from them must be safe.
    prefixes: HashSet<Model>,
    /// The states in `prefixes` from which a run must also converge.
    resumable: HashSet<Model>,
    /// For each broken rule, the states that break it.
    faults: BTreeMap<String, Vec<Model>>,
}

impl Findings {
    fn add_run(&mut self, sweep: &Sweep, start: &Model) {
        let run = match run(start) {
            Ok(run) => run,
            Err(rule) => {
                self.converges.insert(start.clone(), false);
                return self.faults.entry(rule).or_default().push(start.clone());
            }
        };
        self.converges.insert(start.clone(), run.converges);
        for prefix in &run.prefixes {
            let remainder = sweep.canonical(prefix.remainder());
            self.resumable.extend((run.converges && !prefix.needs_the_operator(start)).then(|| remainder.clone()));
            self.prefixes.extend([remainder, sweep.canonical(prefix.rerun())]);
        }
    }

    fn add_runs_in_parallel(&mut self, sweep: &Sweep, starts: &[Model]) {
        let next = AtomicUsize::new(0);
        let work = || {
            let mut share = Self::default();
            while let Some(start) = starts.get(next.fetch_add(1, Ordering::Relaxed)) {
                share.add_run(sweep, start);
            }
            share
        };
        std::thread::scope(|scope| {
            let cores = std::thread::available_parallelism().map_or(1, usize::from);
            let workers: Vec<_> = (0..cores).map(|_| scope.spawn(work)).collect();
            for share in workers.into_iter().map(|worker| worker.join().unwrap()) {
                self.converges.extend(share.converges);
                self.prefixes.extend(share.prefixes);
                self.resumable.extend(share.resumable);
                share.faults.into_iter().for_each(|(rule, states)| self.faults.entry(rule).or_default().extend(states));
            }
        });
    }
}

/// Plans from each state once. Resumed runs are themselves interrupted, until no new state turns up.
fn check(sweep: &Sweep, most_hosts: usize) {
    let (mut found, mut pending) = (Findings::default(), sweep.starts(most_hosts));
    pending.sort();
    pending.dedup();
    found.add_runs_in_parallel(sweep, &pending);
    let (starts, converged) = (pending.len(), found.converges.values().filter(|converges| **converges).count());
    while !pending.is_empty() {
        pending = found.prefixes.iter().filter(|state| !found.converges.contains_key(state)).cloned().collect();
        found.add_runs_in_parallel(sweep, &pending);
    }
    for state in found.resumable.iter().filter(|state| !found.converges[state]) {
        found.faults.entry("an interrupted run can be finished".into()).or_default().push(state.clone());
    }
    println!(
        "Up to {most_hosts} hosts, {}: {starts} start states, {converged} converged, {} refused, {} prefix states resumed",
        sweep.name,
        starts - converged,
        found.prefixes.len()
    );
    let describe = |(rule, states): (&String, &Vec<Model>)| {
        let smallest = states.iter().min_by_key(|state| (state.machines.len(), *state)).unwrap();
        format!("Broken in {} states: {rule}\n{smallest}", states.len())
    };
    assert!(found.faults.is_empty(), "\n{}", joined(found.faults.iter().map(describe), "\n\n"));
    assert!(converged > 0 && !found.resumable.is_empty(), "nothing was checked");
}

#[test]
fn plans_for_three_hosts_are_safe_and_can_be_resumed() {
    check(&Sweep::common(), 3);
    check(&Sweep::partitions(), 3);
}

#[test]
fn plans_for_two_hosts_in_any_condition_are_safe_and_can_be_resumed() {
    check(&Sweep::everything(), 2);
}

#[test]
#[ignore = "takes minutes, even in an optimised build"]
fn plans_for_five_hosts_are_safe_and_can_be_resumed() {
    check(&Sweep::every_order(), 3);
    check(&Sweep::everything(), 3);
    check(&Sweep::partitions(), 4);
    check(&Sweep::common(), 5);
}
