//! Tests that a member whose host is blank, or whose data is damaged, is rebuilt at the same address.

use crate::support::*;

fn all_three_masters_are_rebuilt_in_turn(family: &str, kind: Kind, version: &str) {
    let lab = Lab::boot(&format!("h1:{family} h2:{family} h3:{family}"));
    lab.seed_cluster("h1 h2 h3", kind, version, "");
    lab.inventory("h[1:3]", "");
    let writer = lab.keep_writing_to("h1 h2 h3");

    for (host, others) in [("h1", "h2 h3"), ("h2", "h1 h3"), ("h3", "h1 h2")] {
        let (old_id, processes) = (lab.member_id(host), lab.processes(others));
        lab.wipe_and_boot(&format!("{host}:{family}"));
        if host == "h2" {
            lab.seed_out_of_the_box(host, kind, version);
        }
        if host == "h3" {
            lab.assert_refused(others, "").says("no listed host has the key");
            lab.scaleup("--yes --new-ca --ca-bundle pki/ca.crt").exits(0);
        } else {
            lab.scaleup("--yes").exits(0).says("to rebuild").says("its host has no data").says("voters 2 → 3");
            assert_eq!(lab.processes(others), processes);
        }
        lab.assert_voters("h1 h2 h3");
        assert_ne!(lab.member_id(host), old_id);
    }
    writer.stop().assert_kept_on("h1 h2 h3");
    lab.scaleup("--dry-run --exit-code").exits(0);
}

#[test]
fn all_three_masters_are_rebuilt_in_turn_on_current_etcd() {
    all_three_masters_are_rebuilt_in_turn("deb", Deb, ETCD);
}

#[test]
fn all_three_masters_are_rebuilt_in_turn_on_3_4() {
    all_three_masters_are_rebuilt_in_turn("deb", Deb, V3_4);
}

#[test]
fn all_three_masters_are_rebuilt_in_turn_on_3_2() {
    needs_etcd!(V3_2);
    all_three_masters_are_rebuilt_in_turn("rpm", Rpm, V3_2);
}

/// The container's unit restarts etcd on the empty data folder, under its old member ID.
#[test]
fn an_emptied_container_rejoins_even_with_no_ca_key() {
    let lab = Lab::boot("h1 h2 h3");
    lab.seed_cluster("h1 h2 h3", Podman, ETCD, "ETCD_INITIAL_CLUSTER_STATE=new\n");
    lab.on("h3", "rm /etc/etcd/ca/ca.key");
    lab.inventory("h[1:3]", "");
    lab.make_leader("h2");
    let writer = lab.keep_writing_to("h2 h3");

    lab.on(
        "h1",
        "systemctl stop etcd_container; rm -r /var/lib/etcd/member; sed -i s/=new/=existing/ /etc/etcd/etcd.conf",
    );
    lab.on("h1", "systemctl start etcd_container");
    eventually("etcd panics", || lab.on("h1", "journalctl -q -u etcd_container").contains("out of range"));
    // Each restart of etcd truncates the log for a moment. This `head` makes scaleup's first two reads see such a log.
    let cutting = r#"#!/bin/sh
        [ "$2" = 4194304 ] && echo >>/run/reads && [ "$(wc -l </run/reads)" -le 2 ] && set -- -c 40 "$3"
        exec /usr/bin/head "$@""#;
    lab.put("h1", "/usr/local/bin/head", cutting);
    lab.on("h1", "chmod +x /usr/local/bin/head");
    lab.scaleup("--yes").exits(0).says("its host has no data").never_says("Certificates:");
    assert!(lab.on("h1", "wc -l </run/reads").parse::<usize>().unwrap() > 2);

    lab.assert_voters("h1 h2 h3");
    writer.stop().assert_kept_on("h1 h2 h3").assert_none_failed();
}

#[test]
fn a_rebuild_that_cannot_be_prepared_does_not_shrink_the_cluster() {
    let lab = Lab::boot("h1 h2 h3");
    lab.seed_cluster("h1 h2 h3", Deb, ETCD, "");
    lab.inventory("h[1:3]", "");
    lab.wipe_and_boot("h1");
    lab.on("h1", "rm /etc/apt/sources.list");

    let state = || (lab.disks("h1 h2 h3"), lab.processes("h2 h3"), lab.members("h2"));
    let before = state();
    lab.scaleup("--dry-run --exit-code --diff --replace h2").exits(4).says("its host has no data").says("- retire  h2");
    assert_eq!(state(), before);

    lab.assert_refused("h2 h3", "").says("can't install etcd");
}

#[test]
fn a_member_is_rebuilt_once_though_the_run_goes_on_to_a_roll() {
    let lab = Lab::for_rolls("h1 h2", ETCD, "");
    let ran = lab.scaleup("--yes --output json --replace h2 -e '{etcd_settings: {max-wals: 4}}'").exits(0);
    assert_eq!([ran.hosts_in_order("remove"), ran.hosts_in_order("roll")], [["h2"], ["h1"]]);
    lab.assert_voters("h1 h2");
    assert_eq!([lab.received("h1", "ETCD_MAX_WALS"), lab.received("h2", "ETCD_MAX_WALS")], ["4", "4"]);
}

#[test]
fn a_member_stays_until_the_software_for_its_rebuild_is_on_its_host() {
    let lab = Lab::boot("h1 h2");
    lab.seed_cluster("h1 h2", Podman, ETCD, "");
    lab.on("h2", "sed -i 's/^RestartSec=5s/&\\nLimitNOFILE=4321/' /etc/systemd/system/etcd_container.service; rm /etc/apt/sources.list");
    lab.install("h2", Podman, V3_4);
    let old_id = lab.member_id("h2");

    for (variables, cause) in [
        (format!("etcd_image=localhost:1/etcd:v{ETCD}"), "podman can't fetch localhost:1/etcd"),
        ("etcd_image=registry.example.com/etcd:stable".to_owned(), "has etcd 3.4.23"),
        ("etcd_runtime=package".to_owned(), "can't install etcd"),
    ] {
        lab.on("h2", &format!("podman tag {} registry.example.com/etcd:stable", image(V3_4)));
        lab.inventory(&format!("h1, h2 {variables}"), "");
        lab.assert_refused("h1 h2", "--replace h2").says(cause);
        assert_eq!(lab.member_id("h2"), old_id);
    }

    lab.inventory("h1, h2", "");
    lab.scaleup("--yes --replace h2").exits(0);
    lab.assert_voters("h1 h2");
    assert_ne!(lab.member_id("h2"), old_id);
    assert_eq!(lab.on("h2", "systemctl show --value -p LimitNOFILE etcd_container"), "4321");
}

fn damaged_or_foreign_data_is_set_aside_on_request(hosts: &str, kind: Kind, version: &str) {
    let lab = Lab::boot(hosts);
    lab.seed_cluster("h1 h2 h3", kind, version, "");
    lab.inventory("h[1:3]", "");
    let (writer, unit) = (lab.keep_writing_to("h1 h3"), kind.unit());
    let damage = |file: &str, offset: u32| {
        let overwrite =
            format!("yes | head -c 9000 | dd of=$(ls /var/lib/etcd/member/{file}) bs=1 seek={offset} conv=notrunc");
        lab.on("h2", &format!("systemctl stop {unit}; {overwrite}"));
    };

    damage("wal/*.wal", 200);
    lab.assert_refused("h1 h3", "").says("h2: this member is unhealthy: its data is damaged").says("--replace h2");
    lab.scaleup("--yes --replace h2").exits(0).says("h2: saved data from /var/lib/etcd");
    lab.on("h2", "grep -c '^y$' /var/backups/scaleup/*/retired/var/lib/etcd/member/wal/*.wal");

    damage("snap/db", 0);
    lab.assert_refused("h1 h3", "").says("its database can't be read").says("--replace h2");
    lab.add_group("broken_etcd", "h2");
    lab.scaleup("--yes").exits(0);
    lab.scaleup("--yes").exits(0).says("Nothing to do");

    lab.inventory("h[1:3]", "");
    lab.on("h2", &format!("systemctl stop {unit}; rm -r /var/lib/etcd/member; echo ETCD_NAME=other >/etc/etcd/etcd.conf
        printf 'ETCD_%s\\n' DATA_DIR=/var/lib/etcd {{LISTEN,ADVERTISE}}_CLIENT_URLS={PLAIN_LOCALHOST} >>/etc/etcd/etcd.conf
        systemctl start {unit}"));
    eventually("another etcd is in use there", || {
        lab.etcdctl_near("h2", PLAIN_LOCALHOST, "put foreign key").succeeded()
    });
    lab.assert_refused("h1 h3", "").says("the data on its host is not this member's");
    lab.scaleup("--yes --replace h2").exits(0);
    lab.on("h2", "grep -l foreign /var/backups/scaleup/*/retired/var/lib/etcd/member/snap/db");

    lab.assert_voters("h1 h2 h3");
    writer.stop().assert_kept_on("h1 h2 h3");
}

#[test]
fn damaged_or_foreign_data_in_a_container_on_current_etcd() {
    damaged_or_foreign_data_is_set_aside_on_request("h1 h2 h3", Docker, ETCD);
}

#[test]
fn damaged_or_foreign_data_of_a_package_on_3_2() {
    needs_etcd!(V3_2);
    damaged_or_foreign_data_is_set_aside_on_request("h1:rpm h2:rpm h3:rpm", Rpm, V3_2);
}

#[test]
fn healthy_members_are_replaced_one_at_a_time() {
    let lab = Lab::boot("h1 h2 h3");
    lab.seed_cluster("h1 h2 h3", Deb, ETCD, "");
    lab.inventory("h[1:3]", "");
    let (writer, before) = (lab.keep_writing_to("h3"), ["h1", "h2"].map(|host| lab.member_id(host)));

    lab.scaleup("--yes --replace h1 --replace h2").exits(0).never_says("→ 1");

    lab.assert_voters("h1 h2 h3");
    assert!(["h1", "h2"].iter().all(|host| !before.contains(&lab.member_id(host))));
    writer.stop().assert_kept_on("h1 h2 h3");
}

#[test]
fn the_corrupt_alarm_is_cleared_only_once_the_odd_member_is_rebuilt() {
    let lab = Lab::boot("h1 h2 h3");
    lab.seed_cluster("h1 h2 h3", Deb, ETCD, CHECK_FOR_CORRUPTION);
    lab.inventory("h[1:3]", "");
    let writer = lab.keep_writing_to("h1 h3");
    lab.corrupt("h2", "h1");

    lab.assert_refused("h1 h2 h3", "").says("the data on h2 differs from the others'").says("--replace h2");
    lab.assert_refused("h1 h2 h3", "--replace h1").says("the data on h2 differs");
    lab.assert_refused("h1 h2 h3", "--replace h1,h3").says("the data on h2 differs");
    lab.scaleup("--yes --replace h2").exits(0).says("clears the CORRUPT alarm");

    assert_eq!(lab.etcdctl("h1", "alarm list").exits(0).stdout, "");
    lab.etcdctl("h2", "get canary").says("genuine");
    writer.stop().assert_kept_on("h1 h2 h3");
}
