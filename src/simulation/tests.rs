//! One test for each job, and one that says which playbooks the jobs run.

use std::collections::BTreeSet;

use super::jobs;
use super::scenario::Job;
use super::trials::Trials;
use crate::plan::OperationKind;

fn simulate(job: &Job) {
    let chosen = std::env::var("TRIAL").unwrap_or_default();
    let trials = Trials::run(job, |name| name.contains(&chosen));
    let names: Vec<&str> = trials.failures.iter().filter_map(|failure| failure.lines().next()).collect();
    println!("{} trials", trials.count);
    assert!(names.is_empty(), "{}\n\nTRIAL=text runs only some. The first:\n{}", names.join("\n"), trials.failures[0]);
}

macro_rules! simulate_each {
    ($($job:ident),+ $(,)?) => {
        const JOBS: &[fn() -> Job] = &[$(jobs::$job),+];

        $(#[test]
        fn $job() {
            simulate(&jobs::$job());
        })+
    };
}

simulate_each!(
    create,
    convert_and_grow,
    grow_without_learners,
    shrink_to_one,
    replace_a_dead_host,
    replace_a_healthy_host,
    start_stopped_members,
    rebuild_an_emptied_member,
    rebuild_a_member_with_wrong_data,
    recover,
    restore,
    change_a_setting,
    restart_a_sole_member,
    upgrade,
    downgrade,
    free_space,
    move_to_tls,
    renew_certificates,
    rotate_the_ca,
    drop_the_old_ca,
    grow_with_a_new_ca,
    turn_authentication_on,
    move_a_member_under_its_client,
    move_to_another_network,
    move_a_member_that_lost_its_address,
    recover_at_new_addresses,
    restore_at_new_addresses,
    recover_a_copy,
    replace_a_host_beside_another_cluster,
    roll_back_a_join,
    roll_back_a_join_without_learners,
    roll_back_a_conversion,
    roll_back_a_setting,
);

/// A new playbook needs a job, or a place in this list and in docs/lab.md.
#[test]
fn the_jobs_run_every_playbook_but_these() {
    let run = |job: Job| job.command.run(&job.start, None, false).playbooks;
    let covered: BTreeSet<OperationKind> = JOBS.iter().flat_map(|job| run(job())).collect();
    let others = OperationKind::ALL.iter().filter(|kind| !covered.contains(kind)).map(ToString::to_string);
    // `settle` runs only after a fault.
    assert_eq!(others.collect::<Vec<_>>().join(" "), "place_pods copy_ca kubeadm reinstall settle revive");
}
