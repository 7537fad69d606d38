//! Tests the remedies for members that run, but can't be copied, take no writes, or have a wrong member list.

use super::{assert_healthy_with_data, cluster};
use crate::support::*;

const ALL: &str = "h1 h2 h3";

fn cluster_of_version(hosts: &str, version: &str, more_settings: &str) -> Lab {
    let lab = Lab::boot(hosts);
    lab.seed_cluster(hosts, Deb, version, more_settings);
    lab.give_ca_key("h1");
    lab.etcdctl("h1", "put kept yes").exits(0);
    lab.list_as_root(&hosts.replace(' ', ", "));
    lab
}

/// Returns a script that raises a stopped member's consistent index by 65,536, so that etcd skips the next entries.
fn move_database_ahead() -> String {
    format!(r"LC_ALL=C sed -i 's/\(consistent_index\x00\x00\x00\x00\x00\)\x00/\1\x01/g' {MEMBER}/snap/db")
}

/// This runs on etcd 3.5, because a later etcd doesn't serve from a database that is ahead of its log.
#[test]
fn the_one_member_of_three_that_takes_no_writes_is_rebuilt() {
    let lab = cluster_of_version(ALL, V3_5, "");
    lab.stop_etcd("h3");
    lab.on("h3", &format!("{}; systemctl start etcd", move_database_ahead()));

    lab.scaleup("status").exits(3).says("a write would time out on h3").says("run `scaleup --replace h3`");
    lab.scaleup("--yes --replace h3").exits(0);
    assert_healthy_with_data(&lab, ALL);
}

/// This runs on etcd 3.5, because a later etcd doesn't serve from a database that is ahead of its log. The damage is
/// done after scaleup has last checked the disk.
#[test]
fn a_survivor_that_applies_no_request_is_saved_and_restored() {
    let lab = cluster_of_version("h1 h2", V3_5, "");
    lab.on("h2", &format!("systemctl stop etcd; rm -r {MEMBER}"));
    lab.put("h1", "/root/damage.sh", &move_database_ahead());
    lab.insert_task("recover.yml", "Start etcd", "- command: sh /root/damage.sh");

    lab.scaleup("recover --yes --playbooks playbooks")
        .exits(1)
        .says("does not apply new requests")
        .says("`scaleup snapshot FILE`, and run `scaleup recover --from-snapshot FILE`");
    lab.scaleup("snapshot FILE").exits(0);
    lab.scaleup("recover --yes --from-snapshot FILE").exits(0);
    assert_healthy_with_data(&lab, "h1 h2");
}

/// Restarts `host` with a wrong peer URL for `misplaced` in its database. This needs etcd 3.6, which reads its member
/// list from the database at startup.
fn start_with_wrong_peer_url(lab: &Lab, host: &str, misplaced: &str) {
    lab.stop_etcd(host);
    let misplace = format!("LC_ALL=C sed -i s/{0}:2380/{0}:2389/g {MEMBER}/snap/db", ip(misplaced));
    lab.on(host, &format!("{misplace}; systemctl start etcd"));
}

#[test]
fn a_member_with_a_wrong_list_of_members_is_rebuilt() {
    let lab = cluster_of_version(ALL, V3_6, "ETCD_SNAPSHOT_COUNT=10\n");
    lab.put_numbered("h1", 1..=30);
    lab.make_leader("h1");
    start_with_wrong_peer_url(&lab, "h3", "h2");

    for command in ["status", "--yes"] {
        lab.scaleup(command)
            .exits(3)
            .says("the members disagree on who the members are")
            .says("`scaleup --replace h3`");
    }
    lab.scaleup("--yes --replace h1").exits(3).says("the members disagree on who the members are");
    lab.scaleup("--yes --replace h3").exits(0);
    assert_healthy_with_data(&lab, ALL);
    assert_eq!(lab.members("h3"), lab.members("h1"));
}

#[test]
fn a_member_knows_its_own_url_better_than_a_majority_does() {
    let lab = cluster_of_version(ALL, V3_6, "ETCD_SNAPSHOT_COUNT=10\n");
    lab.put_numbered("h1", 1..=30);
    for host in ["h1", "h3"] {
        start_with_wrong_peer_url(&lab, host, "h2");
    }
    lab.make_leader("h1");

    for command in ["status", "--yes", "--yes --replace h2"] {
        lab.scaleup(command).exits(3).says("`scaleup --replace h1,h3`");
    }
    lab.scaleup("--yes --replace h1,h3").exits(0);
    assert_healthy_with_data(&lab, ALL);
}

#[test]
fn of_two_members_with_different_lists_the_one_that_is_named_goes_before_any_joins() {
    let lab = Lab::boot(ALL);
    lab.seed_cluster("h2 h3", Deb, V3_6, "ETCD_SNAPSHOT_COUNT=10\n");
    lab.give_ca_key("h2");
    lab.etcdctl("h2", "put kept yes").exits(0);
    lab.put_numbered("h2", 1..=30);
    start_with_wrong_peer_url(&lab, "h3", "h3");
    lab.make_leader("h3");
    lab.list_as_root("h1, h2, h3");

    lab.scaleup("--yes").exits(3).says("can't tell which member list is right").says(&format!("{}:2389", ip("h3")));
    assert_eq!(lab.members("h2").len(), 2);
    lab.scaleup("--yes --replace h3").exits(0).says("its list of members differs").never_says("separate cluster");
    assert_healthy_with_data(&lab, ALL);
}

#[test]
fn a_busy_member_that_keeps_scaleup_out_is_stopped_and_then_saved() {
    let lab = cluster("h1", "h1");
    lab.on("h1", "mv /etc/etcd/ca.crt /root/");
    let writer = lab.keep_writing_to("h1");

    // scaleup rightly succeeds if it reads the database between two writes, so retry until it doesn't.
    eventually("every reading meets a write", || {
        let ran = lab.sh(&format!("rm -f FILE*; {}", Lab::scaleup_line("snapshot FILE --from h1")));
        ran.stderr.contains("while etcd keeps writing to it") && ran.stderr.contains("or stop etcd on this host")
    });
    let written = writer.stop();
    lab.stop_etcd("h1");
    lab.scaleup("snapshot FILE --from h1").exits(0);

    lab.on("h1", "mv /root/ca.crt /etc/etcd/");
    lab.scaleup("recover --yes --from-snapshot FILE").exits(0);
    assert_healthy_with_data(&lab, "h1");
    written.assert_kept_on("h1");
}

#[test]
fn a_survivor_whose_database_keeps_changing_is_stopped_and_then_recovered_from() {
    let lab = cluster("h1 h2", "h1 h2");
    lab.give_ca_key("h1");
    lab.on("h2", &format!("systemctl stop etcd; rm -r {MEMBER}"));
    // etcd seldom writes without quorum, so a loop keeps changing the file's time. The loop stops when etcd does.
    let keep_touching = format!("while touch {MEMBER}/snap/db; do sleep 0.005; done");
    lab.on("h1", &format!("systemd-run -q -p BindsTo=etcd.service -p After=etcd.service sh -c '{keep_touching}'"));

    eventually("every reading meets a change", || {
        let said = lab.scaleup("recover --dry-run").stderr;
        said.contains("its database keeps changing") && said.contains("Stop etcd there, and run this again")
    });
    lab.stop_etcd("h1");
    lab.scaleup("recover --yes").exits(0);
    assert_healthy_with_data(&lab, "h1 h2");
}
