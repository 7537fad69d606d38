//! Tests the messages that offer to keep a host's data or to give it up. These tests give it up.

use super::{assert_healthy_with_data, cluster};
use crate::recovery::damage::with_h1_ahead;
use crate::support::*;

#[test]
fn a_member_that_is_ahead_of_the_cluster_or_differs_from_it_is_rebuilt() {
    let lab = cluster("h1 h2 h3", "h1 h2 h3");
    for (cause, later_writes) in
        [("the running members are only at", 0), ("differs from those of the running members", 3)]
    {
        lab.kill_etcd("h1 h2 h3");
        lab.on_each("h1 h2 h3", &format!("rm -rf /root/old; cp -a {MEMBER} /root/old; systemctl start etcd"));
        lab.await_serving("h3", &Lab::endpoint("h3"));
        lab.put_numbered("h3", 1..=2);
        lab.await_in_database("h3", 2);
        lab.kill_etcd("h1 h2 h3");
        lab.on_each("h1 h2", &format!("rm -r {MEMBER}; cp -a /root/old {MEMBER}; systemctl start etcd"));
        lab.await_serving("h1", &Lab::endpoint("h1"));
        (0..later_writes).for_each(|_| drop(lab.etcdctl("h1", "put other history").exits(0)));

        lab.assert_refused("h1 h2", "").says(cause).says("add --replace h3");
        lab.scaleup("--yes --replace h3").exits(0);
        assert_healthy_with_data(&lab, "h1 h2 h3");
        assert_eq!(lab.etcdctl("h3", "get key-0001").stdout, "");
    }
}

#[test]
fn the_writes_that_only_a_broken_or_damaged_survivor_has_are_given_up() {
    let lab = with_h1_ahead("h1 h2 h3");
    let (recover, listed) = ("recover --yes --assume-dead h3", lab.read("hosts"));
    lab.add_group("broken_etcd", "h1");
    lab.scaleup(recover).exits(3).says("goes further than any other").says("add --replace h1");
    lab.scaleup(&format!("{recover} --replace h1 --dry-run")).exits(0).says("! recover  h2");
    lab.write("hosts", &listed);

    lab.punch_hole_in_log("h1", 50);
    lab.scaleup(recover).exits(3).says("To give them up, add --replace h1");
    lab.scaleup(&format!("{recover} --replace h1")).exits(0);
    lab.assert_has_numbered("h1 h2", 100);
}

#[test]
fn a_bootstrap_host_that_serves_another_cluster_is_retired() {
    let lab = cluster("h1 h2", "h1");
    lab.seed_under_same_ca("h2", Deb, ETCD, "", ip);
    lab.etcdctl("h2", "put stray yes").exits(0);
    lab.add_group("bootstrap_etcd", "h2");

    lab.assert_refused("h1", "").says("--replace");
    lab.scaleup("--yes --replace h2").exits(0);
    assert_healthy_with_data(&lab, "h1");
    lab.assert_retired("h2", Deb);
}
