//! Tests `recover` when quorum is lost and a survivor still has data.

use crate::support::*;

fn v2(lab: &Lab, host: &str, arguments: &str) -> CommandOutput {
    let tls = "--ca-file pki/ca.crt --cert-file pki/app.crt --key-file pki/app.key";
    let etcdctl = format!("{}/share/bin/{V3_5}/etcdctl", cache().display());
    lab.sh(&format!("ETCDCTL_API=2 {etcdctl} --no-sync --endpoints {} {tls} {arguments}", Lab::endpoint(host)))
}

/// After a power cut the survivor's log doesn't show its last write as committed.
fn the_last_survivor_keeps_all_that_it_acknowledged(hosts: &str, kind: Kind, version: &str) {
    let lab = Lab::boot(hosts);
    lab.seed_cluster("h1 h2 h3", kind, version, "ETCD_ENABLE_V2=true\n");
    lab.install("h4", kind, version);
    lab.inventory("h[1:3]", "");
    lab.scaleup("recover --yes").exits(3).says("the cluster has quorum");
    lab.make_leader("h3");
    let writes = lab.keep_writing_to("h3").stop();
    let has_v2 = version < "3.6";
    if has_v2 {
        v2(&lab, "h3", "set /last acknowledged").exits(0);
    }
    ["h3", "h1", "h2"].iter().for_each(|host| lab.cut_power(host));
    lab.power_on("h3");
    // The host's boot may wait for quorum, and systemd keeps reporting that on the console. Writes to the console must
    // never block, however long the wait is.
    lab.on("h3", "timeout 60 seq 50000 >/dev/console");
    lab.wipe_and_boot(hosts.split(' ').nth(1).unwrap());
    lab.install("h2", kind, version);
    lab.inventory("h[1:3]", "h4");
    lab.add_group("old_etcd", "h1");
    lab.add_group("masters", "h4");

    // An etcd that has started without quorum answers nobody, so it can't say that it has no leader.
    lab.scaleup("--yes")
        .exits(3)
        .says("unknown whether the cluster has quorum")
        .says("h2: its host has no data")
        .says("`scaleup recover`");
    let disks = lab.disks("h2 h3 h4");
    lab.scaleup("recover --dry-run --exit-code").exits(4).says("h3: term ").says("MAY LOSE").says("+ join");
    assert_eq!(lab.disks("h2 h3 h4"), disks);
    lab.scaleup("recover --yes")
        .exits(0)
        .says("restart every such client")
        .says("and the like, on h4")
        .says("3 voters, tolerates 1");

    writes.assert_kept_on("h2 h3 h4");
    ["h2", "h3", "h4"]
        .iter()
        .filter(|_| has_v2)
        .for_each(|host| drop(v2(&lab, host, "get /last").exits(0).says("acknowledged")));
    lab.on("h3", "ls /var/backups/scaleup/*/before-recover/member/wal/*.wal");
    lab.assert_survives_reboot("h3");
    lab.assert_voters("h2 h3 h4");
}

#[test]
fn the_last_container_on_3_2_keeps_all_that_it_acknowledged() {
    needs_etcd!(V3_2);
    the_last_survivor_keeps_all_that_it_acknowledged("h1 h2 h3 h4", Podman, V3_2);
}

#[test]
fn the_last_package_on_current_etcd_keeps_all_that_it_acknowledged() {
    the_last_survivor_keeps_all_that_it_acknowledged("h1 h2 h3 h4", Deb, ETCD);
}

#[test]
fn the_most_advanced_survivor_is_chosen_and_the_unseen_must_be_vouched_for() {
    let lab = Lab::boot("h1 h2 h3 h4 h5");
    lab.seed_cluster("h1 h2 h3 h4 h5", Deb, ETCD, "");
    lab.make_leader("h5");
    lab.on("h1", "systemctl stop etcd");
    let writer = lab.keep_writing_to("h5");
    ["h2", "h3", "h4"].iter().for_each(|host| lab.cut_power(host));
    lab.inventory("h1, h2, h5", "");
    lab.add_group("old_etcd", "h3");

    let before = lab.processes("h5");
    lab.scaleup("recover --yes --prune")
        .exits(3)
        .says("h2, h3 and h4 can't be reached")
        .says("--assume-dead h2 --assume-dead h3");
    lab.scaleup("recover --yes --assume-dead h7").exits(3).says("neither a listed host nor a member");
    assert_eq!(lab.processes("h5"), before);
    let ran = lab.scaleup("recover --yes --assume-dead h2,h3,h4").exits(0).says("! recover  h5").says("h2: left out");
    assert!(ran.stderr.find("✓ stop    h1").unwrap() < ran.stderr.find("recover h5").unwrap());
    lab.assert_voters("h1 h5");

    lab.power_on("h2");
    lab.scaleup("--yes").exits(0).says("h2: saved data from /var/lib/etcd");
    lab.assert_voters("h1 h2 h5");
    writer.stop().assert_kept_on("h1 h2 h5");
}

#[test]
fn a_majority_behind_a_partition_is_not_split_unless_vouched_for_and_then_the_split_is_seen() {
    let lab = Lab::boot("h1 h2 h3");
    lab.seed_cluster("h1 h2 h3", Deb, ETCD, "");
    let drop_packets_from = |addresses: &str| {
        let chain = "add table inet wall; add chain inet wall in { type filter hook input priority 0; }";
        lab.on_each(
            "h2 h3",
            &format!("nft 'flush ruleset; {chain}; add rule inet wall in ip saddr {{ {addresses} }} drop'"),
        );
    };
    drop_packets_from("10.77.0.1, 10.77.0.11");
    lab.inventory("h1", "");
    lab.add_group("old_etcd", "h2, h3");
    let before = lab.processes("h1 h2 h3");

    lab.scaleup("recover --yes").exits(3).says("h2 and h3 can't be reached, and could still be running as a majority");
    assert_eq!(lab.processes("h1 h2 h3"), before);

    lab.scaleup("recover --yes --assume-dead h2,h3").exits(0);
    drop_packets_from("10.77.0.11");
    lab.inventory("h[1:3]", "");
    lab.assert_refused("h1 h2 h3", "").says("run separate etcd clusters: h1; h2, h3");
    lab.stop_etcd("h1");
    lab.assert_refused("h2 h3", "").says("run separate etcd clusters: h1; h2, h3");
}

#[test]
fn a_cluster_that_only_turns_scaleup_away_is_not_recovered() {
    let lab = Lab::boot("h1 h2");
    lab.seed_cluster("h1 h2", Deb, ETCD, "");
    lab.inventory("h1, h2", "");
    let before = lab.processes("h1 h2");

    lab.on_each("h1 h2", "cd /etc/etcd; mv ca.crt ca.crt.away");
    lab.scaleup("recover --yes").exits(3).says("can't tell whether there is quorum");
    lab.on_each("h1 h2", "cd /etc/etcd; mv ca.crt.away ca.crt");
    for step in ["user add root:secret", "user grant-role root root", "auth enable"] {
        lab.etcdctl("h1", step).exits(0);
    }
    lab.scaleup("recover --yes").exits(3).says("the cluster has quorum");
    lab.on("h2", "rm /etc/etcd/ca/ca.key");
    lab.scaleup("--yes --replace h2").exits(3).says("authentication is on");
    assert_eq!(lab.processes("h1 h2"), before);
}

/// Each member that scaleup joined was once a learner. scaleup must not conclude from its log that it still is one.
#[test]
fn members_that_scaleup_joined_are_started_and_recovered_from() {
    let lab = Lab::boot("h1 h2 h3");
    lab.seed_out_of_the_box("h1", Deb, V3_4);
    lab.install("h3", Podman, V3_4);
    lab.inventory("h1", &format!("h2, h3 etcd_runtime=podman etcd_image={}", image(V3_4)));
    lab.scaleup("--yes").exits(0);
    lab.fetch_client_cert();
    let writer = lab.keep_writing_to("h3");

    lab.stop_etcd("h1 h2 h3");
    lab.scaleup("--yes").exits(0).says("+ start  h3").never_says("join");
    lab.make_leader("h3");
    lab.stop_etcd("h2");
    writer.await_more();
    lab.wipe_and_boot("h1");
    lab.stop_etcd("h3");
    lab.inventory("h1 etcd_runtime=package, h2, h3", "");
    lab.add_group("broken_etcd", "h3");
    lab.scaleup("recover --yes")
        .exits(3)
        .says("h3: this host is in [broken_etcd], but its log is intact and goes further");
    lab.inventory("h1 etcd_runtime=package, h2, h3", "");
    lab.add_group("broken_etcd", "h2");
    lab.scaleup("recover --yes").exits(0).says("! recover  h3");

    lab.assert_voters("h1 h2 h3");
    writer.stop().assert_kept_on("h1 h2 h3");
}

#[test]
fn of_two_members_on_3_2_the_follower_loses_nothing() {
    needs_etcd!(V3_2);
    let lab = Lab::boot("h1:rpm h2:rpm");
    lab.seed_cluster("h1 h2", Rpm, V3_2, "");
    lab.make_leader("h1");
    let writer = lab.keep_writing_to("h1 h2");
    lab.wipe_and_boot("h1:rpm");
    lab.inventory("h1, h2", "");

    lab.scaleup("recover --yes").exits(0).says("loses no acknowledged write").never_says("restart every");

    lab.assert_voters("h1 h2");
    writer.stop().assert_kept_on("h1 h2");
}

#[test]
fn a_learner_recorded_in_a_raft_snapshot_does_not_outlast_a_recovery() {
    let lab = Lab::boot("h1 h2 h3");
    lab.seed_cluster("h1 h2 h3", Docker, ETCD, "ETCD_SNAPSHOT_COUNT=5\n");
    eventually("etcd accepts a learner", || {
        lab.etcdctl("h1", "member add h9 --learner --peer-urls https://10.77.0.19:2380").succeeded()
    });
    lab.make_leader("h3");
    lab.sh(&format!("for n in $(seq 12); do {} put k$n v; done", Lab::etcdctl_line(&Lab::endpoint("h3")))).exits(0);
    let writer = lab.keep_writing_to("h3");
    lab.stop_etcd("h1 h2");
    lab.stop_etcd("h3");
    lab.inventory("h[1:3]", "");

    lab.scaleup("recover --yes --replace h1,h2").exits(0).says("; it is to be rebuilt");

    lab.assert_survives_reboot("h3");
    lab.assert_voters("h1 h2 h3");
    writer.stop().assert_kept_on("h1 h2 h3");
}

#[test]
fn the_corrupt_alarm_does_not_block_a_recovery_but_survivors_that_differ_do() {
    let lab = Lab::boot("h1 h2 h3 h4");
    lab.seed_cluster("h1 h2 h3 h4", Deb, ETCD, CHECK_FOR_CORRUPTION);
    let writer = lab.keep_writing_to("h3");
    lab.corrupt("h2", "h3");
    ["h1", "h4"].iter().for_each(|host| lab.cut_power(host));

    lab.inventory("h2, h3", "");
    lab.add_group("old_etcd", "h1, h4");

    lab.scaleup("recover --yes").exits(3).says("h2 and h3").says("no majority");
    lab.scaleup("recover --yes --replace h2").exits(0).says("! recover  h3").says("✓ disarm");

    assert_eq!(lab.etcdctl("h3", "alarm list").exits(0).stdout, "");
    lab.etcdctl("h2", "get canary").says("genuine");
    writer.stop().assert_kept_on("h2 h3");
}

/// etcd 3.5 raises the alarm without naming a member, and 3.6 names h2.
#[test]
fn the_only_survivor_is_not_recovered_from_while_the_corrupt_alarm_may_mean_it() {
    let lab = Lab::boot("h1 h2 h3");
    lab.seed_cluster("h1 h2 h3", Deb, ETCD, CHECK_FOR_CORRUPTION);
    lab.inventory("h[1:3]", "");
    // After a restore no log has the value, so only the alarm shows that it is wrong.
    lab.put_numbered("h1", 1..=3);
    lab.scaleup("snapshot etcd.db").exits(0);
    lab.scaleup("recover --yes --from-snapshot etcd.db").exits(0);
    lab.make_leader("h3");
    lab.stop_etcd("h2");
    lab.corrupt_value("h2", 2);
    lab.on("h2", "systemctl start etcd");
    eventually("h2 knows of the alarm", || lab.status("h2")["errors"].to_string().contains("CORRUPT"));
    ["h1", "h3"].iter().for_each(|host| lab.cut_power(host));
    lab.inventory("h2", "");
    lab.add_group("old_etcd", "h1, h3");

    let recover = "recover --yes --assume-dead h1,h3";
    lab.scaleup(recover).exits(3).says("no other survivor can confirm").says("`scaleup snapshot FILE --from h2`");
    lab.scaleup("snapshot FILE --from h2").exits(0);
    lab.scaleup(&format!("{recover} --from-snapshot FILE")).exits(0);
    lab.assert_voters("h2");
}

/// `etcdctl migrate` bypasses the log, so a new member that replays the log gets none of the migrated keys.
#[test]
fn a_new_member_that_misses_migrated_keys_is_taken_out_again() {
    needs_etcd!(V3_2);
    let lab = Lab::boot("h1:rpm h2:rpm");
    lab.seed_cluster("h1", Rpm, V3_2, "");
    v2(&lab, "h1", "set /old key").exits(0);
    lab.on("h1", "systemctl stop etcd; runuser -u etcd -- env ETCDCTL_API=3 etcdctl migrate --data-dir /var/lib/etcd; systemctl start etcd");
    lab.inventory("h1", "h2");

    lab.scaleup("--yes").exits(1).says("member's data differs");
    lab.assert_voters("h1");
    lab.etcdctl("h1", "get /old").says("key");
}
