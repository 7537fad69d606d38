//! Tests that a join which fails is undone.

use crate::support::*;

/// This task empties the peer key, so that a new member that has passed its trial start fails to start for real.
const CORRUPT_THE_KEY: &str = "- command: truncate -s 0 /etc/etcd/peer.key";

#[test]
fn a_learner_that_cannot_start_is_removed_and_nobody_else_is_added() {
    let lab = Lab::boot("h1 h2 h3");
    lab.seed_cluster("h1", Deb, ETCD, "");
    let (writer, before) = (lab.keep_writing("h1", &Lab::endpoint("h1")), lab.processes("h1"));
    lab.inventory("h1", "h2, h3");

    lab.insert_task("join.yml", "Start etcd", CORRUPT_THE_KEY);
    lab.scaleup("--yes --playbooks playbooks")
        .exits(1)
        .says("h2: Wait for it to catch up: etcd exited")
        .says("key input")
        .never_says("join    h3");
    lab.assert_voters("h1");
    assert!(!lab.runs_etcd("h2"));
    assert_eq!(lab.try_on("h2", "systemctl is-enabled etcd").stdout, "disabled\n");

    lab.scaleup("--yes").exits(0);
    lab.assert_voters("h1 h2 h3");
    writer.stop().assert_kept_on("h1 h2 h3").assert_none_failed();
    assert_eq!(lab.processes("h1"), before);
}

#[test]
fn a_new_member_that_fails_after_it_has_come_to_lead_hands_over_and_leaves() {
    let lab = Lab::boot("h1 h2");
    lab.seed_cluster("h1", Deb, ETCD, "");
    let writer = lab.keep_writing("h1", &Lab::endpoint("h1"));
    lab.inventory("h1", "h2");

    let etcdctl = Lab::etcdctl_line(&Lab::endpoint("h1"));
    let hook =
        lab.operator_task(&format!("{etcdctl} move-leader $({etcdctl} member list | grep h2 | cut -d, -f1); exit 7"));
    lab.insert_task("join.yml", "Compare its data with a member's", &hook);
    lab.scaleup("--yes --playbooks playbooks")
        .exits(1)
        .says("exited with status 7")
        .says("h2: saved data from /var/lib/etcd")
        .never_says("cleaning up");

    lab.assert_voters("h1");
    writer.stop().assert_kept_on("h1");
    lab.on("h2", "ls /var/backups/scaleup/*/failed-join/var/lib/etcd/member/snap/db; test ! -e /var/lib/etcd/member");
}

fn a_sole_member_comes_back_by_itself(hosts: &str, kind: Kind, version: &str) {
    let lab = Lab::boot(hosts);
    lab.seed_cluster("h1", kind, version, "");
    lab.install("h2", kind, version);
    let config = || lab.on("h1", "cat /etc/etcd/etcd.conf");
    let (writer, before) = (lab.keep_writing("h1", &Lab::endpoint("h1")), config());
    lab.inventory("h1", "h2");

    lab.insert_task("join.yml", "Start etcd", CORRUPT_THE_KEY);
    lab.scaleup("--yes --playbooks playbooks")
        .exits(1)
        .says("before the forced restart")
        .says("1 voter, 1 healthy")
        .never_says("cleaning up");
    lab.assert_voters("h1");
    assert_eq!(config(), before);

    lab.scaleup("--yes").exits(0);
    lab.on("h1", &format!("systemctl restart --no-block {}", kind.unit()));
    eventually("h1 runs without the force flag", || {
        lab.try_on("h1", "p=$(pgrep -x etcd); ! grep -q FORCE /proc/$p/environ").succeeded()
    });
    writer.stop().assert_kept_on("h1 h2");
    lab.assert_voters("h1 h2");
}

#[test]
fn a_sole_rpm_member_on_3_2_comes_back_when_its_second_fails() {
    needs_etcd!(V3_2);
    a_sole_member_comes_back_by_itself("h1:rpm h2:rpm", Rpm, V3_2);
}

#[test]
fn a_sole_container_on_3_3_comes_back_when_its_second_fails() {
    needs_etcd!(V3_3);
    a_sole_member_comes_back_by_itself("h1 h2", Podman, V3_3);
}

#[test]
fn a_sole_member_on_3_2_comes_back_when_its_second_loses_power() {
    needs_etcd!(V3_2);
    let lab = Lab::boot("h1:rpm h2:rpm");
    lab.seed_cluster("h1", Rpm, V3_2, "");
    let writer = lab.keep_writing("h1", &Lab::endpoint("h1"));
    lab.inventory("h1", "h2");

    lab.insert_task("join.yml", "Start etcd", &lab.operator_task("$LAB_INSIDE cut h2"));
    lab.scaleup("--yes --playbooks playbooks").exits(1).says("1 voter, 1 healthy");
    lab.assert_voters("h1");

    lab.power_on("h2");
    lab.scaleup("--yes").exits(0);
    writer.stop().assert_kept_on("h1 h2");
}

#[test]
fn a_fourth_voter_that_cannot_start_is_removed_without_a_restart() {
    needs_etcd!(V3_2);
    let lab = Lab::boot("h1:rpm h2:rpm h3:rpm h4:rpm");
    lab.seed_cluster("h1 h2 h3", Rpm, V3_2, "");
    let (writer, before) = (lab.keep_writing("h1", &Lab::endpoint("h1")), lab.processes("h1 h2 h3"));
    lab.inventory("h[1:3]", "h4");

    lab.insert_task("join.yml", "Start etcd", CORRUPT_THE_KEY);
    lab.scaleup("--yes --playbooks playbooks").exits(1).says("3 voters, 3 healthy");

    lab.assert_voters("h1 h2 h3");
    writer.stop().assert_kept_on("h1 h2 h3").assert_none_failed();
    assert_eq!(lab.processes("h1 h2 h3"), before);
}

#[test]
fn a_new_member_whose_data_differs_never_votes() {
    let lab = Lab::boot("h1 h2");
    lab.seed_cluster("h1", Deb, ETCD, "");
    // Give h1 a key that is in its database but not in its log, as an offline migration does.
    lab.on("h1", "systemctl stop etcd; cp -a /var/lib/etcd/member /root/before; systemctl start etcd");
    lab.etcdctl("h1", "put migrated yes").exits(0);
    let go_back = "systemctl stop etcd; mv /var/lib/etcd/member /root/after; mv /root/before /var/lib/etcd/member";
    lab.on("h1", &format!("{go_back}; systemctl start etcd"));
    lab.sh(&format!("for n in 1 2 3 4 5; do {} put k v; done", Lab::etcdctl_line(&Lab::endpoint("h1")))).exits(0);
    lab.on("h1", "systemctl stop etcd; cp -a /root/after/snap/db /var/lib/etcd/member/snap/; systemctl start etcd");
    lab.etcdctl("h1", "get migrated").says("yes");
    lab.inventory("h1", "h2");

    lab.scaleup("--yes").exits(1).says("member's data differs").never_says("Promote");
    lab.assert_voters("h1");
}

const KILL_THE_NEW_MEMBER: &str = "$LAB_INSIDE on h2 sh -c 'truncate -s 0 /etc/etcd/peer.key; systemctl stop etcd'";

#[test]
fn a_sole_member_on_3_2_comes_back_when_its_second_dies_after_starting() {
    needs_etcd!(V3_2);
    let lab = Lab::boot("h1:rpm h2:rpm");
    lab.seed_cluster("h1", Rpm, V3_2, "");
    let writer = lab.keep_writing("h1", &Lab::endpoint("h1"));
    lab.inventory("h1", "h2");

    lab.insert_task("join.yml", "Wait for it to be healthy", &lab.operator_task(KILL_THE_NEW_MEMBER));
    lab.scaleup("--yes --playbooks playbooks").exits(1).says("1 voter, 1 healthy").never_says("cleaning up");

    lab.assert_voters("h1");
    writer.stop().assert_kept_on("h1");
}

#[test]
fn a_sole_member_is_never_forced_once_its_second_has_led() {
    needs_etcd!(V3_3);
    let lab = Lab::boot("h1:rpm h2:rpm");
    lab.seed_cluster("h1", Rpm, V3_3, "");
    let (writer, before) = (lab.keep_writing("h1", &Lab::endpoint("h1")), lab.processes("h1"));
    lab.inventory("h1", "h2");

    let etcdctl = Lab::etcdctl_line(&Lab::endpoint("h1"));
    let script =
        format!("{etcdctl} move-leader $({etcdctl} member list | grep h2 | cut -d, -f1); $LAB_INSIDE cut h2; false");
    lab.insert_task("join.yml", "Compare its data with a member's", &lab.operator_task(&script));
    lab.scaleup("--yes --playbooks playbooks").exits(1).says("NO QUORUM").says("Get etcd running on h2");
    assert_eq!(lab.processes("h1"), before);

    lab.power_on("h2");
    writer.stop().assert_kept_on("h1 h2");
}

#[test]
fn quorum_comes_back_even_when_the_copy_before_it_has_no_room() {
    needs_etcd!(V3_2);
    let lab = Lab::boot("h1:rpm h2:rpm");
    lab.seed_cluster("h1", Rpm, V3_2, "");
    let writer = lab.keep_writing("h1", &Lab::endpoint("h1"));
    lab.inventory("h1", "h2");

    let fill = "- command: mount -t tmpfs -o size=8k full /var/backups/scaleup\n  delegate_to: h1";
    lab.insert_task("join.yml", "Start etcd", &format!("{CORRUPT_THE_KEY}\n{fill}"));
    lab.scaleup("--yes --playbooks playbooks").exits(1).says("warning: h1: this member's data could not be copied");

    lab.assert_voters("h1");
    writer.stop().assert_kept_on("h1");
}

#[test]
fn a_power_cut_during_the_forced_restart_loses_nothing() {
    needs_etcd!(V3_2);
    let lab = Lab::boot("h1:rpm h2:rpm");
    lab.seed_cluster("h1", Rpm, V3_2, "");
    let writer = lab.keep_writing("h1", &Lab::endpoint("h1"));
    lab.inventory("h1", "h2");
    let slow_start = "[Service]\nExecStartPre=/bin/sh -c '[ ! -e /run/slow ] || sleep 50'\n";
    lab.put("h1", "/etc/systemd/system/etcd.service.d/slow.conf", slow_start);
    lab.on("h1", "systemctl daemon-reload && touch /run/slow");
    lab.insert_task("join.yml", "Start etcd", CORRUPT_THE_KEY);

    let cut = "until $LAB_INSIDE on h1 pgrep -fx 'sleep 50'; do kill -0 $pid; sleep 0.1; done
               $LAB_INSIDE cut h1; kill -KILL $pid";
    lab.run_with_fault(Moment::Text("Take the member out again"), cut, "--playbooks playbooks").exits(137);
    lab.power_on("h1");
    eventually("h1 runs etcd", || lab.runs_etcd("h1"));

    lab.scaleup("--yes").exits(0);
    lab.assert_voters("h1 h2");
    writer.stop().assert_kept_on("h1 h2");
}

#[test]
fn a_run_that_is_killed_with_the_first_member_stopped_is_finished_by_the_next() {
    needs_etcd!(V3_2);
    let lab = Lab::boot("h1:rpm h2:rpm");
    lab.seed_cluster("h1", Rpm, V3_2, "");
    let writer = lab.keep_writing("h1", &Lab::endpoint("h1"));
    lab.inventory("h1", "h2");
    let slow_stop = "[Service]\nExecStopPost=+/bin/sh -c '[ ! -e /run/slow ] || { rm /run/slow; sleep 5; }'\n";
    lab.put("h1", "/etc/systemd/system/etcd.service.d/slow.conf", slow_stop);
    lab.on("h1", "systemctl daemon-reload && touch /run/slow");
    lab.insert_task("join.yml", "Start etcd", CORRUPT_THE_KEY);

    let kill = "while $LAB_INSIDE on h1 test -e /run/slow; do kill -0 $pid; sleep 0.1; done; kill -KILL $pid";
    lab.run_with_fault(Moment::Text("Take the member out again"), kill, "--playbooks playbooks").exits(137);
    assert!(!lab.runs_etcd("h1"));

    lab.scaleup("--yes").exits(0).says("+ start  h1");
    lab.assert_voters("h1 h2");
    writer.stop().assert_kept_on("h1 h2");
}
