//! Runs a job once without a fault, and then once for each fault at each of its calls.
//!
//! After a fault, the hosts are powered on again and reject no setting. The same command must then finish the job.

use super::etcd::state::{Command as LogCommand, MemberData};
use std::collections::{BTreeSet, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};

use super::calls::{Call, CallKind, Fault};
use super::scenario::{Command, FinishedRun, Job};
use super::world::World;
use crate::reconcile::{Ending, FailureKind};

/// A loop that polls makes the same call many times with no change in between. Faults go to this many of those.
const MOST_REPEATS: usize = 2;

pub struct Trials<'a> {
    job: &'a Job,
    /// The fingerprints of the states from which the command has been seen to finish the job.
    finished_from: HashSet<u64>,
    pub count: usize,
    /// A description of each trial that broke an invariant.
    pub failures: Vec<String>,
}

impl<'a> Trials<'a> {
    /// Runs the trials whose names `is_chosen` accepts.
    pub fn run(job: &'a Job, is_chosen: impl Fn(&str) -> bool) -> Self {
        let mut trials = Self { job, finished_from: HashSet::new(), count: 0, failures: Vec::new() };
        trials.record("a dry run", |trials| trials.check_dry_run());
        let clean = job.command.run(&job.start, None, true);
        trials.record("no fault", |trials| trials.check_clean_run(&clean));
        if !trials.failures.is_empty() {
            return trials;
        }
        for (call, world) in &clean.checkpoints {
            let name = format!("Kill after h{} {} #{}", call.host + 1, call.name, call.number);
            if is_chosen(&name) {
                trials.record(&name, |trials| trials.check_rerun(world.clone()));
            }
        }
        for call in clean.calls.iter().filter(|call| call.repeats < MOST_REPEATS) {
            for fault in faults_for(call, job) {
                let name = format!("{fault:?} at h{} {} #{}", call.id.host + 1, call.id.name, call.id.number);
                if is_chosen(&name) {
                    trials.record(&name, |trials| trials.check_fault(call, fault));
                }
            }
        }
        trials
    }

    fn record(&mut self, name: &str, trial: impl FnOnce(&mut Self) -> Result<(), String>) {
        self.count += 1;
        if let Err(failure) = trial(self) {
            self.failures.push(format!("{name}: {failure}"));
        }
    }

    fn check_dry_run(&self) -> Result<(), String> {
        let mut command = self.job.command.clone();
        command.is_dry_run = true;
        let run = command.run(&self.job.start, None, false);
        let entries = |world: &World| -> Vec<usize> {
            // etcd puts even a listing of its users through the log, so those entries are allowed.
            let count = |data: &MemberData| {
                data.log.iter().filter(|one| !matches!(one.command, LogCommand::SetAuth(_))).count()
            };
            world.machines.iter().flat_map(|machine| machine.data.values().map(count)).collect()
        };
        require(run.calls.iter().all(|call| call.kind == CallKind::Reading), "it made a change", &run)?;
        require(matches!(run.outcome, Some(Ok(Ending::DryRun))), "it did not end with a plan to carry out", &run)?;
        require(entries(&run.world) == entries(&self.job.start), "it left an entry in the raft log", &run)
    }

    fn check_clean_run(&mut self, run: &FinishedRun) -> Result<(), String> {
        if run.world.machines.iter().any(|machine| machine.rejected_setting.is_some()) {
            return self.check_rollback(run);
        }
        self.check_success(run)?;
        let mut marks = run.world.marks();
        marks.retain(|mark| !self.job.lasting_mark.is_some_and(|path| mark.ends_with(path)));
        require(marks.is_empty(), &format!("it left the marks {marks:?}"), run)?;
        let again = self.job.command.plain().run(&run.world, None, false);
        require(matches!(again.outcome, Some(Ok(Ending::Unchanged))), "a second run found more to do", &again)
    }

    /// Checks a run in which an etcd failed to start. It must leave the cluster working, with the members that it had.
    fn check_rollback(&mut self, run: &FinishedRun) -> Result<(), String> {
        self.check_invariants(run)?;
        require(matches!(run.outcome, Some(Err(_))), "it succeeded though an etcd could not start", run)?;
        let machines = &self.job.start.machines;
        let members: Vec<usize> = (0..machines.len()).filter(|host| machines[*host].process.is_some()).collect();
        run.world.check_finished(&members).or_else(|fault| require(false, &fault, run))?;
        self.check_rerun(run.world.clone())
    }

    fn check_fault(&mut self, call: &Call, fault: Fault) -> Result<(), String> {
        let run = self.job.command.run(&self.job.start, Some((call.id.clone(), fault)), false);
        require(!run.has_missed_fault, "the run never came to that call", &run)?;
        self.check_invariants(&run)?;
        let mut world = run.world.clone();
        if let Fault::PowerCut(host) = fault {
            world.power_on(host);
            world.wait(15);
        } else if matches!(run.outcome, Some(Ok(_))) && !world.checks.is_told_to_run_again {
            return self.check_success(&run);
        }
        self.check_rerun(world).map_err(|failure| format!("{failure}\nThe run before it:\n{}", run.transcript))
    }

    fn check_rerun(&mut self, mut world: World) -> Result<(), String> {
        world.machines.iter_mut().for_each(|machine| machine.rejected_setting = None);
        let fingerprint = fingerprint(&world, &self.job.start);
        if self.finished_from.contains(&fingerprint) {
            return Ok(());
        }
        let command = if world.checks.is_reported_done { &self.job.command.plain() } else { &self.job.command };
        let run = command.run(&world, None, false);
        self.check_success(&run).map_err(|failure| format!("in the next run, {failure}"))?;
        self.finished_from.insert(fingerprint);
        Ok(())
    }

    fn check_invariants(&self, run: &FinishedRun) -> Result<(), String> {
        let checks = &run.world.checks;
        require(checks.violations.is_empty(), &checks.violations.join(", and "), run)?;
        let claims_no_change = matches!(&run.outcome, Some(Err(failure)) if failure.kind != FailureKind::Failed);
        require(!claims_no_change || !checks.has_changed_cluster, "it changed the cluster, but says it didn't", run)
    }

    fn check_success(&self, run: &FinishedRun) -> Result<(), String> {
        self.check_invariants(run)?;
        require(matches!(run.outcome, Some(Ok(_))), "it failed", run)?;
        run.world.check_finished(&self.job.command.members).or_else(|fault| require(false, &fault, run))?;
        require((self.job.is_done)(&run.world), "it succeeded without doing the job", run)
    }
}

fn require(holds: bool, fault: &str, run: &FinishedRun) -> Result<(), String> {
    if holds { Ok(()) } else { Err(format!("{fault}\n{}", run.transcript)) }
}

fn faults_for(call: &Call, job: &Job) -> Vec<Fault> {
    let host = call.id.host;
    let Command { members, .. } = &job.command;
    match call.kind {
        _ if !job.start.machines[host].is_on => Vec::new(),
        CallKind::Reading => vec![Fault::Failure],
        CallKind::Changing => vec![Fault::Failure, Fault::LostAnswer, Fault::PowerCut(host)],
        CallKind::TaskStart => {
            let bystander = members.iter().find(|other| **other != host).map(|other| Fault::PowerCut(*other));
            [Fault::Interruption, Fault::PowerCut(host)].into_iter().chain(bystander).collect()
        }
    }
}

/// Returns a hash of all that decides what the next run does. It leaves out what differs between any two runs: the
/// names of backup folders, the bytes of new keys, and how many writes there have been.
fn fingerprint(world: &World, start: &World) -> u64 {
    thread_local! {
        static STAMP: regex_lite::Regex = regex_lite::Regex::new(r"20\d\d-[\d-]+T[\d.]+Z").unwrap();
    }
    let mut hasher = DefaultHasher::new();
    world.checks.is_reported_done.hash(&mut hasher);
    for (machine, before) in world.machines.iter().zip(&start.machines) {
        (machine.is_on, machine.is_enabled, &machine.client_endpoints).hash(&mut hasher);
        for (path, file) in machine.files.iter().filter(|(path, _)| !path.starts_with("/var/backups/")) {
            if file.text.starts_with("-----BEGIN") {
                let is_as_before = before.read(path).as_ref() == Some(&file.text);
                (path, is_as_before, file.text.matches("-----BEGIN").count()).hash(&mut hasher);
            } else {
                (path, STAMP.with(|stamp| stamp.replace_all(&file.text, "").into_owned())).hash(&mut hasher);
            }
        }
        for (folder, data) in machine.data.iter().filter(|(folder, _)| !folder.starts_with("/var/backups/")) {
            let state =
                machine.process.as_ref().map_or_else(|| data.committed_state(), |process| process.state.clone());
            let has_all_writes =
                world.acknowledged.last().map(|write| write.0) == state.keys.writes.last().map(|write| write.1);
            let members: BTreeSet<_> = state
                .members
                .values()
                .map(|one| (&one.name, &one.peer_urls, &one.client_urls, one.is_learner))
                .collect();
            let settings =
                (state.version, state.downgrade, state.no_space_alarm, &state.auth, state.keys.compacted > 0);
            (
                folder,
                before.data.get(folder).map(|old| old.cluster == data.cluster),
                data.free_bytes,
                has_all_writes,
                members,
                format!("{settings:?}"),
            )
                .hash(&mut hasher);
        }
        let is_old = |pid| before.process.as_ref().is_some_and(|old| old.pid == pid);
        let process = machine.process.as_ref().map(|process| {
            let settings = STAMP.with(|stamp| stamp.replace_all(&format!("{:?}", process.settings), "").into_owned());
            (is_old(process.pid), process.version.to_string(), process.is_ready, process.leader, settings)
        });
        process.hash(&mut hasher);
    }
    hasher.finish()
}
