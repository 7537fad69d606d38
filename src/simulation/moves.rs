//! The simulated jobs in which members move to new addresses.

use std::net::IpAddr;

use super::jobs::{CURRENT, PLAIN, THREE, TLS, cluster, restore};
use super::scenario::{Command, Job};
use super::world::World;
use crate::spec::{Goal, RunOptions};

/// Gives each host the address that `new_address` returns, as its `ip`.
const NEW_IPS: &str = "ip={{ansible_host|replace('192.0.2.','198.51.100.')}}";

fn new_address(host: usize) -> IpAddr {
    [198, 51, 100, host as u8 + 1].into()
}

/// Cuts the hosts' power, and boots them with only their new addresses.
fn renumber(world: &mut World, hosts: &[usize]) {
    hosts.iter().for_each(|host| world.power_off(*host));
    for host in hosts {
        world.machines[*host].address = new_address(*host);
        world.power_on(*host);
    }
    world.wait(60);
}

/// Each member must be stored and published at the address that its host got last.
fn until_moved(job: Job) -> Job {
    job.until_each(|world, host| {
        let (machine, process) = (&world.machines[host], world.process(host));
        let (member, address) =
            (&process.state.members[&process.id], machine.second_address.unwrap_or(machine.address));
        member.peer_urls.iter().chain(&member.client_urls).all(|url| url.contains(&format!("//{address}:")))
    })
}

fn recovery(members: &[usize], variables: &str) -> Command {
    Command::new(members, &[], variables).with(RunOptions { goal: Goal::Recover, ..RunOptions::default() })
}

pub fn move_to_another_network() -> Job {
    let mut world = cluster(THREE, CURRENT, PLAIN);
    (0..3).for_each(|host| world.machines[host].second_address = Some(new_address(host)));
    until_moved(Job::new(world, Command::new(THREE, &[], &format!("{PLAIN}\n{NEW_IPS}"))))
}

pub fn move_a_member_that_lost_its_address() -> Job {
    let mut world = cluster(THREE, CURRENT, TLS);
    renumber(&mut world, &[1]);
    until_moved(Job::new(world, Command::new(THREE, &[], TLS)))
}

pub fn recover_at_new_addresses() -> Job {
    let mut world = cluster(&[1, 2], CURRENT, PLAIN);
    renumber(&mut world, &[0, 1]);
    until_moved(Job::new(world, recovery(&[1, 2], &format!("{PLAIN}\n{NEW_IPS}"))))
}

pub fn restore_at_new_addresses() -> Job {
    let mut job = restore();
    renumber(&mut job.start, &[0, 1, 2]);
    job
}

/// The first two hosts are copied to the fourth and the fifth, and keep running.
pub fn recover_a_copy() -> Job {
    let mut world = cluster(&[1, 2], CURRENT, PLAIN);
    for (original, copy) in [(0, 3), (1, 4)] {
        let (files, data) = (world.machines[original].files.clone(), world.machines[original].data.clone());
        let machine = &mut world.machines[copy];
        (machine.files, machine.data, machine.is_enabled) = (files, data, true);
    }
    (world.checks.originals, world.checks.replaced_cluster) = (vec![0, 1], Some(world.process(0).cluster));
    let original = |world: &World| {
        [0, 1].map(|host| world.process(host)).map(|one| (one.pid, one.leader_changes, one.state.members.clone()))
    };
    let (before, copied) = (original(&world), world.process(0).state.keys.writes.clone());
    Job::new(world, recovery(&[4, 5], PLAIN)).until_each(move |world, host| {
        let process = world.process(host);
        let is_apart = process.cluster != world.process(0).cluster;
        is_apart && original(world) == before && process.state.keys.writes.starts_with(&copied)
    })
}
