//! Shows that the simulation can fail, by making the hosts ignore a script on which safety depends. `make mutants` does
//! the same by breaking checks in scaleup's own source.

use super::jobs;
use super::scenario::Job;
use super::trials::Trials;

#[track_caller]
fn assert_caught(mut job: Job, ignored_script: &'static str, fault: &str, failure: &str) {
    job.command.ignored_script = Some(ignored_script);
    let failures = Trials::run(&job, |name| name.starts_with(fault)).failures;
    let summaries: Vec<&str> = failures.iter().filter_map(|failure| failure.lines().next()).collect();
    assert!(summaries.iter().any(|summary| summary.contains(failure)), "{summaries:#?}");
}

#[test]
fn a_sole_member_that_restarts_without_a_snapshot_is_caught() {
    assert_caught(jobs::restart_a_sole_member(), "snapshot_save.sh", "Kill", "cost the cluster its quorum");
}

#[test]
fn a_restore_that_leaves_no_marks_is_caught() {
    assert_caught(jobs::restore(), "write.sh", "Kill", "in the next run");
}

#[test]
fn a_client_that_is_never_reloaded_is_caught() {
    assert_caught(jobs::move_a_member_under_its_client(), "command.sh", "Kill", "left the client on h3 with no member");
}
