//! Stopped members are started before anything harsher is offered.

use crate::support::*;

fn stopped_members_are_started_together(hosts: &str, kind: Kind, version: &str) {
    let lab = Lab::boot(hosts);
    lab.seed_cluster("h1 h2 h3", kind, version, "ETCD_SNAPSHOT_COUNT=10\n");
    lab.inventory("h[1:3]", "");
    let (writer, unit) = (lab.keep_writing_to("h1 h2 h3"), kind.unit());
    let ids = || ["h1", "h2", "h3"].map(|host| lab.member_id(host));
    let before = ids();

    for (stopped, plan) in
        [("h1 h2 h3", "+ start  h1  is stopped"), ("h2 h3", "+ start  h1  is running"), ("h2", "+ start  h2")]
    {
        lab.on_each(stopped, &format!("systemctl disable --now {unit}"));
        if stopped != "h2" {
            lab.scaleup("recover --yes").exits(3).says("would bring quorum back");
        }
        lab.scaleup("--yes").exits(0).says(plan).never_says("remove");
        lab.assert_voters("h1 h2 h3");
    }
    assert_eq!((ids(), lab.on("h3", &format!("systemctl is-enabled {unit}")).as_str()), (before, "enabled"));
    writer.stop().assert_kept_on("h1 h2 h3");
}

#[test]
fn stopped_packages_on_3_2_are_started_together() {
    needs_etcd!(V3_2);
    stopped_members_are_started_together("h1:rpm h2:rpm h3:rpm", Rpm, V3_2);
}

#[test]
fn stopped_containers_on_3_5_are_started_together() {
    stopped_members_are_started_together("h1 h2 h3", Podman, V3_5);
}

#[test]
fn quorum_is_regained_even_if_the_rest_is_blocked_and_one_run_can_do_both() {
    let lab = Lab::boot("h1 h2 h3 h4");
    lab.seed_cluster("h1 h2 h3", Deb, V3_5, "");
    lab.cut_power("h1");
    lab.on_each("h2 h3", "systemctl stop etcd");
    lab.inventory("h[1:3]", "h4");

    lab.scaleup("status").exits(3).says("no member answers · 3 voters · NO QUORUM");
    lab.scaleup("--yes").exits(1).says("the run will stop short: unreachable").says("3 voters, 2 healthy");
    lab.etcdctl("h2", "put quorum back").exits(0);

    lab.on_each("h2 h3", "systemctl stop etcd");
    lab.add_group("old_etcd", "h1");
    let ran = lab.on_terminal("", "y").exits(0).says("Then, after another look:");
    assert_eq!(ran.stdout.matches("Go ahead?").count(), 1);
    lab.assert_voters("h2 h3 h4");
}
