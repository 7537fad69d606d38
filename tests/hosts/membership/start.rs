//! Tests that scaleup starts stopped members before it offers a more drastic repair.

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
        lab.stop_etcd(stopped);
        lab.on_each(stopped, &format!("systemctl disable {unit}"));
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
fn stopped_containers_on_current_etcd_are_started_together() {
    stopped_members_are_started_together("h1 h2 h3", Podman, ETCD);
}

/// Returns a cluster of three in which h2 has crashed, and systemd will restart it only in an hour.
fn awaiting_a_restart() -> Lab {
    let lab = Lab::boot("h1 h2 h3");
    lab.seed_cluster("h1 h2 h3", Deb, ETCD, "");
    lab.inventory("h[1:3]", "");
    lab.put("h2", "/etc/systemd/system/etcd.service.d/slow.conf", "[Service]\nRestart=always\nRestartSec=1h\n");
    lab.on("h2", "systemctl daemon-reload; pkill -KILL -x etcd");
    eventually("h2 awaits its restart", || lab.on("h2", "systemctl show etcd -p SubState") == "SubState=auto-restart");
    lab.await_serving("h1", &Lab::endpoint("h1"));
    lab
}

#[test]
fn a_crashed_member_is_started_without_waiting_for_systemd_to_restart_it() {
    let lab = awaiting_a_restart();
    lab.scaleup("--yes").exits(0).says("+ start  h2");
    lab.assert_voters("h1 h2 h3");
}

#[test]
fn stopping_a_crashed_member_calls_off_its_restart() {
    let lab = awaiting_a_restart();
    let tasks = "- service: {state: stopped}\n- command: systemctl show etcd -p SubState\n  register: shown\n\
                 - command: {argv: [tee, /tmp/state], stdin: '{{ shown.stdout }}'}";
    lab.insert_task("start.yml", "Start etcd", tasks);

    lab.scaleup("--yes --playbooks playbooks").exits(0);

    let state = lab.on("h2", "cat /tmp/state");
    assert!(["SubState=dead", "SubState=failed"].contains(&state.as_str()), "{state}");
    lab.assert_voters("h1 h2 h3");
}

#[test]
fn quorum_is_regained_even_if_the_rest_is_blocked_and_one_run_can_do_both() {
    let lab = Lab::boot("h1 h2 h3 h4");
    lab.seed_cluster("h1 h2 h3", Deb, ETCD, "");
    lab.cut_power("h1");
    lab.stop_etcd("h2 h3");
    lab.inventory("h[1:3]", "h4");

    lab.scaleup("status").exits(3).says("no member answers · 3 voters · NO QUORUM");
    lab.scaleup("--yes").exits(1).says("the run will stop early: unreachable").says("3 voters, 2 healthy");
    lab.etcdctl("h2", "put quorum back").exits(0);

    lab.stop_etcd("h2 h3");
    lab.add_group("old_etcd", "h1");
    let ran = lab.on_terminal("", "y").exits(0).says("Then, after checking the cluster again:");
    assert_eq!(ran.stdout.matches("Go ahead?").count(), 1);
    lab.assert_voters("h2 h3 h4");
}

#[test]
fn a_member_that_cannot_start_ends_the_wait_for_quorum() {
    let lab = Lab::boot("h1 h2");
    lab.seed_cluster("h1 h2", Deb, ETCD, "");
    lab.etcdctl("h1", "put precious yes").exits(0);
    lab.stop_etcd("h1 h2");
    lab.on("h2", "echo ETCD_LOG_OUTPUTS=/nowhere/etcd.log >>/etc/default/etcd");
    lab.inventory("h1", "");
    lab.add_group("old_etcd", "h2");

    lab.scaleup("--yes")
        .exits(1)
        .says("h2: Wait for it to be healthy: etcd exited")
        .says("too few of the others have started");
    lab.scaleup("recover --yes --replace h2").exits(0);

    lab.assert_voters("h1");
    lab.etcdctl("h1", "get precious").says("yes");
    lab.assert_retired("h2", Deb);
}

#[test]
fn a_snapshot_file_that_a_crash_cut_short_is_passed_over() {
    let lab = Lab::boot("h1");
    lab.seed_cluster("h1", Deb, ETCD, "ETCD_SNAPSHOT_COUNT=3\n");
    let put = format!("{} put big$n <value", Lab::etcdctl_line(&Lab::endpoint("h1")));
    // Write enough for the log to continue in a second file.
    lab.sh(&format!("head -c 1000000 /dev/urandom | base64 >value; for n in $(seq 55); do {put}; done")).exits(0);
    lab.stop_etcd("h1");
    lab.on("h1", "cd /var/lib/etcd/member; ls wal/*1-*.wal; echo cut >snap/00000000000000ff-00000000000000ff.snap");
    lab.inventory("h1", "");

    lab.scaleup("--yes").exits(0).says("is stopped, with its data intact");
    lab.assert_voters("h1");
}

fn the_advice_follows_from_the_fatal_line(host: &str, kind: Kind, version: &str) {
    let lab = Lab::boot(host);
    lab.seed_cluster("h1", kind, version, "");
    lab.etcdctl("h1", "put kept yes").exits(0);
    lab.stop_etcd("h1");
    lab.inventory("h1", "");
    let config = kind.config_file();
    let fails = |line: &str, advice: &str| {
        lab.scaleup("--yes").exits(1).says(line).says(advice).never_says("damaged");
        lab.stop_etcd("h1");
    };

    // scaleup would correct a peer URL by itself, since it would take the host for one that has moved.
    lab.on("h1", &format!("sed -i /LISTEN_CLIENT/s/{}/10.77.0.99/ {config}", ip("h1")));
    fails("bind: cannot assign requested address", &format!("correct the listen URLs in {config}"));
    lab.on("h1", &format!("sed -i s/10.77.0.99/{}/ {config}", ip("h1")));

    lab.on("h1", "systemd-run -q -u squatter socat TCP-LISTEN:2380,fork,reuseaddr /dev/null");
    eventually("the port is taken", || lab.on("h1", "ss -ltn").contains(":2380"));
    fails("bind: address already in use", "Another program has that port");
    lab.on("h1", "systemctl stop squatter");

    lab.scaleup("--yes").exits(0);
    lab.etcdctl("h1", "get kept").exits(0).says("yes");
}

#[test]
fn the_advice_follows_from_the_fatal_line_of_3_4() {
    the_advice_follows_from_the_fatal_line("h1:rpm", Rpm, V3_4);
}

#[test]
fn the_advice_follows_from_the_fatal_line_of_current_etcd() {
    the_advice_follows_from_the_fatal_line("h1", Deb, ETCD);
}

/// A restore leaves a marker in the database, which counts in etcd's hash.
#[test]
fn a_stopped_member_of_a_restored_cluster_is_found_intact_and_started() {
    let lab = Lab::for_rolls("h1 h2 h3", ETCD, "");
    lab.give_ca_key("h1");
    lab.put_numbered("h1", 1..=3);
    for _ in 0..2 {
        lab.sh("rm -f FILE*").exits(0);
        lab.scaleup("snapshot FILE").exits(0);
        lab.scaleup("recover --yes --from-snapshot FILE").exits(0);
        lab.put_numbered("h1", 3..=3);
        lab.stop_etcd("h3");

        lab.scaleup("--yes").exits(0).says("is stopped, with its data intact");
        lab.assert_has_numbered("h1 h2 h3", 3);
    }

    lab.stop_etcd("h1 h2 h3");
    lab.scaleup("--dry-run").exits(0).never_says("before etcd 3.4");
}

#[test]
fn a_member_that_caught_up_from_the_leaders_snapshot_is_not_taken_for_damaged() {
    let lab = Lab::for_rolls("h1 h2 h3", ETCD, "ETCD_SNAPSHOT_COUNT=10\n");
    lab.put_numbered("h1", 1..=23);
    lab.stop_etcd("h2");
    lab.put_numbered("h1", 24..=36);
    // After a restart, a member has no entries from before its last raft snapshot to send.
    lab.stop_etcd("h1 h3");
    for hosts in ["h1 h3", "h2"] {
        lab.on_each(hosts, "systemctl start --no-block etcd");
        hosts.split(' ').for_each(|host| lab.await_serving(host, &Lab::endpoint(host)));
    }
    lab.assert_has_numbered("h2", 36);
    lab.on("h2", "journalctl -q -u etcd -g 'applied snapshot'");
    lab.stop_etcd("h2");

    lab.scaleup("--yes").exits(0).says("+ start  h2");

    lab.assert_voters("h1 h2 h3");
}
