//! Each test provokes a message that names a command or a flag, does what it says, and checks the outcome with etcdctl.

mod alarms;
mod certificates;
mod comparison;
mod failed_start;
mod giving_up;
mod hosts;
mod limits_and_holds;
mod logins;
mod lost_new_member;
mod members;
mod new_members;
mod runtimes;
mod sole_member;
mod stuck_members;
mod typos;
mod users;

use crate::support::*;

/// Boots the hosts in `booted`, and starts a Debian cluster on `members` that holds the key `kept`. The inventory lists
/// only those members.
fn cluster(booted: &str, members: &str) -> Lab {
    let lab = Lab::boot(booted);
    lab.seed_cluster(members, Deb, ETCD, "");
    lab.etcdctl("h1", "put kept yes").exits(0);
    lab.list_as_root(&members.replace(' ', ", "));
    lab
}

/// Asserts that exactly these hosts are voters, and that each has the key `kept` and takes a write.
#[track_caller]
fn assert_healthy_with_data(lab: &Lab, hosts: &str) {
    lab.assert_voters(hosts);
    for host in hosts.split(' ') {
        assert_eq!(lab.etcdctl(host, "get kept").exits(0).stdout, "kept\nyes\n", "on {host}");
        lab.etcdctl(host, "put written again").exits(0);
    }
}

/// Returns the first command in backticks on stderr that starts with `start`.
#[track_caller]
fn command_in(ran: &CommandOutput, start: &str) -> String {
    let command = ran.stderr.split('`').skip(1).step_by(2).find(|quoted| quoted.starts_with(start));
    command.unwrap_or_else(|| panic!("expected `{start} …` in:\n{}", ran.transcript())).to_owned()
}

/// Adds a member whose host doesn't exist. This retries, because etcd refuses until its members have been connected for
/// a while.
fn add_stray_member(lab: &Lab, options: &str) {
    let add = format!("member add stray --peer-urls https://10.77.0.19:2380 {options}");
    eventually("the member is added", || lab.etcdctl("h1", &add).succeeded());
}
