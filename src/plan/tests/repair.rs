use super::*;
use crate::etcd::KvHash;
use crate::etcd::wal::{Log, Position};
use crate::model::DataFolder;
use crate::problem::Problem;
use crate::spec::Goal;

const V: &str = "3.5.16";

fn under_alarm(hashes: &[u32]) -> World {
    let mut world = World::new(&vec![V; hashes.len()], 0);
    for (observed, hash) in world.members.iter_mut().zip(hashes) {
        observed.kv_hash = Some(KvHash { revision: 1, hash: *hash });
    }
    world
}

#[test]
fn the_dead_go_before_the_joins_and_the_healthy_after_with_the_leader_last() {
    let mut world = World::new(&[V; 5], 2);
    world.kill("h3");
    ["h1", "h2", "h3"].iter().for_each(|host| world.dismiss(host));
    world.spec.run_options.replace.insert("h4".into());
    assert_eq!(world.outline(), "remove h3, join h6, join h7, remove h4, join h4, remove h2, remove h1");
    assert_eq!(world.joins().iter().map(|join| join.voters_before).collect::<Vec<_>>(), [4, 5, 5]);
    assert_eq!(world.plan().unwrap().voters_after, 4);
}

#[test]
fn an_unreachable_member_that_is_wanted_blocks_even_another_ones_removal() {
    let mut world = World::new(&[V; 5], 0);
    ["h4", "h5"].iter().for_each(|host| world.kill(host));
    world.dismiss("h5");
    world.spec.run_options.prune = true;
    world.spec.run_options.replace.insert("h4".into());
    assert_eq!(world.refusal(), "h4: unreachable");
}

#[test]
fn the_only_member_is_never_replaced() {
    let mut world = World::new(&[V], 0);
    world.spec.run_options.replace.insert("h1".into());
    assert!(world.refusal().starts_with("h1: this is the only member"));
}

#[test]
fn an_outvoted_member_never_becomes_the_only_copy() {
    let mut world = under_alarm(&[1, 2, 1]);
    ["h1", "h3"].iter().for_each(|host| world.dismiss(host));
    assert!(world.refusal().ends_with("the data on h2 differs from the others'"));
}

#[test]
fn between_two_that_differ_only_replace_decides() {
    let mut world = under_alarm(&[1, 2]);
    world.spec.members.get_mut("h2").unwrap().is_broken = true;
    assert!(world.refusal().ends_with("h1 and h2 have no majority with the same data"));
    world.spec.run_options.replace.insert("h2".into());
    assert_eq!(world.outline(), "remove h2, join h2, disarm h1");

    let mut world = under_alarm(&[1, 2]);
    world.dismiss("h1");
    assert!(world.refusal().ends_with("h1 and h2 have no majority with the same data"));
}

#[test]
fn an_alarm_that_outlasted_its_cause_is_cleared_unless_there_is_nothing_to_compare() {
    assert_eq!(under_alarm(&[1, 1, 1]).outline(), "disarm h1");
    assert!(under_alarm(&[1]).refusal().contains("doesn't show which member is right"));
}

/// Builds a cluster of seven voters of which only h1 to h3 are left, each with a log that ends at the given index.
fn without_quorum(indexes: [u64; 3]) -> World {
    let mut world = World::new(&[V; 7], 0);
    let members: Vec<Member> = world.members.iter().map(|observed| observed.member.clone()).collect();
    for (member, index) in members.iter().zip(indexes) {
        let log = Log::of_members(ClusterId(1), member.id, Position { term: 1, index }, members.clone());
        let facts = world.host(&member.name);
        facts.log = Some(Ok(log));
        facts.disk_facts.as_mut().unwrap().data.push(DataFolder { path: "/data".into(), ..DataFolder::default() });
    }
    world.members.iter_mut().for_each(|observed| observed.answer = Observed::Unknown(Problem::new("it is down")));
    ["h4", "h5", "h6", "h7"].iter().for_each(|host| world.kill(host));
    world.spec.run_options.assume_dead.insert("h4".into());
    world.spec.run_options.goal = Goal::Recover;
    world
}

fn survivor(world: &World) -> String {
    world.plan().unwrap().operations.last().unwrap().subject().to_owned()
}

#[test]
fn the_furthest_log_wins_unless_the_alarm_names_it() {
    let mut world = without_quorum([5, 9, 7]);
    assert_eq!(survivor(&world), "h2");
    world.corrupt_alarm_members.insert(MemberId(2));
    assert_eq!(survivor(&world), "h3");
}

#[test]
fn the_unseen_must_be_a_minority_and_a_leaving_member_is_recovered_from_only_if_all_are_vouched_for() {
    let mut world = without_quorum([5, 9, 7]);
    world.dismiss("h2");
    assert!(world.refusal().starts_with("h5, h6 and h7 can't be reached"));
    let mut world = without_quorum([5, 9, 7]);
    world.spec.run_options.assume_dead.clear();
    assert!(world.refusal().starts_with("h4, h5, h6 and h7 can't be reached"));
}
