//! Tests that scaleup never takes damaged data for intact data.

use crate::support::*;

/// Returns a lab in which h1 has 200 keys and h2 only the first 100. Both are stopped, and any other host is powered
/// off.
pub fn with_h1_ahead(hosts: &str) -> Lab {
    with_h1_ahead_on(hosts, ETCD)
}

fn with_h1_ahead_on(hosts: &str, version: &str) -> Lab {
    let lab = Lab::boot(hosts);
    lab.seed_cluster(hosts, Deb, version, "");
    lab.give_ca_key("h1");
    lab.inventory(&hosts.replace(' ', ", "), "");
    lab.make_leader("h1");
    lab.put_numbered("h1", 1..=100);
    lab.await_in_database("h2", 100);
    lab.stop_etcd("h2");
    lab.put_numbered("h1", 101..=200);
    lab.await_in_database("h1", 200);
    lab.kill_etcd("h1");
    hosts.split(' ').skip(2).for_each(|host| lab.cut_power(host));
    lab
}

#[test]
fn a_hole_in_the_newest_log_does_not_make_recover_pick_an_older_one() {
    let lab = with_h1_ahead("h1 h2 h3 h4");
    lab.punch_hole_in_log("h1", 50);

    lab.scaleup("recover --yes --assume-dead h3,h4")
        .exits(3)
        .says("the database of h1 has writes that h2 lacks")
        .says("`scaleup snapshot FILE --from h1`, and then `scaleup recover --from-snapshot FILE`")
        .never_says("loses no acknowledged write");
    assert!(!lab.runs_etcd("h1") && !lab.runs_etcd("h2"));
    lab.scaleup("recover --dry-run --assume-dead h3,h4 --replace h1").exits(0).says("LOSES the committed entries");

    lab.scaleup("snapshot FILE --from h1").exits(0);
    lab.scaleup("recover --yes --from-snapshot FILE --assume-dead h3,h4").exits(0).says("has 200 keys at revision 201");
    lab.assert_voters("h1 h2");
    lab.assert_has_numbered("h1 h2", 200);
}

/// This runs on etcd 3.5, because 3.6 doesn't serve from a database that is ahead of its log.
#[test]
fn a_member_with_a_hole_in_its_log_is_not_started_and_if_systemd_does_the_cluster_is_unhealthy() {
    let lab = with_h1_ahead_on("h1 h2 h3", V3_5);
    lab.punch_hole_in_log("h1", 50);
    lab.scaleup("--yes").exits(3).says("h1: its data is damaged").says("has a hole").never_says("intact");
    assert!(!lab.runs_etcd("h1"));

    lab.zero_log_tail("h1", 40);
    lab.scaleup("--yes").exits(3).says("but its database has applied entry");
    lab.on_each("h1 h2", "systemctl start --no-block etcd");
    lab.await_serving("h2", &Lab::endpoint("h2"));
    lab.await_serving("h1", &Lab::endpoint("h1"));
    assert_eq!((lab.numbered("h1").len(), lab.numbered("h2").len()), (200, 100));
    lab.inventory("h1, h2", "");
    lab.add_group("old_etcd", "h3");

    lab.scaleup("status")
        .exits(3)
        .says("the members' data differs")
        .says("h1 has revisions that the other members don't have");
    lab.assert_refused("h2 h1", "").says("`scaleup snapshot FILE --from h1`");
    lab.follow_advice();
    lab.assert_has_numbered("h1 h2", 200);
}

/// This runs on etcd 3.5, because 3.6 doesn't serve from a database that is ahead of its log.
#[test]
fn a_cluster_that_takes_no_writes_is_unhealthy_even_with_one_member() {
    for hosts in ["h1 h2", "h1"] {
        let lab = Lab::boot(hosts);
        lab.seed_cluster(hosts, Deb, V3_5, "");
        lab.inventory(&hosts.replace(' ', ", "), "");
        lab.put_numbered("h1", 1..=200);
        lab.await_in_database(hosts, 200);
        lab.scaleup("status").exits(0);
        lab.kill_etcd(hosts);
        hosts.split(' ').for_each(|host| lab.zero_log_tail(host, 50));
        lab.on_each(hosts, "systemctl start --no-block etcd");
        hosts.split(' ').for_each(|host| lab.await_serving(host, &Lab::endpoint(host)));
        lab.etcdctl("h1", "put late write --command-timeout 2s").exits(1);

        let ran = lab.scaleup("status").exits(3).says("a write would time out on h1");
        let source = if ran.stderr.contains("--from h1") { "h1" } else { "h2" };
        ran.says(&format!("`scaleup snapshot FILE --from {source}`"));
        lab.scaleup(&format!("snapshot FILE --from {source}")).exits(0);
        lab.scaleup("recover --yes --from-snapshot FILE").exits(0);
        lab.put_numbered("h1", 201..=201);
        lab.assert_has_numbered(hosts, 201);
    }
}

#[test]
fn survivors_are_compared_whether_they_run_or_not() {
    let lab = Lab::boot("h1 h2 h3 h4");
    lab.seed_cluster("h1 h2 h3 h4", Deb, ETCD, "ETCD_SNAPSHOT_COUNT=10\n");
    lab.give_ca_key("h2");
    lab.put_numbered("h1", 1..=50);
    lab.stop_etcd("h1");
    lab.corrupt_value("h1", 7);
    lab.inventory("h[1:4]", "");
    lab.assert_refused("h2 h3 h4", "").says("revision 8 in its database is missing, or is not what was written");
    lab.on("h1", "systemctl start etcd");
    lab.scaleup("status").exits(3).says("key key-0007 differs").says("`scaleup --replace h1`");
    lab.assert_refused("h1 h2 h3 h4", "").says("key key-0007 differs");
    ["h3", "h4"].iter().for_each(|host| lab.cut_power(host));

    let recover = "recover --yes --assume-dead h3,h4";
    for is_running in [true, false] {
        if !is_running {
            lab.kill_etcd("h1 h2");
        }
        lab.scaleup(recover)
            .exits(3)
            .says("no majority has the same data")
            .says("key key-0007 differs")
            .says("--replace h1");
    }
    lab.scaleup(&format!("{recover} --replace h1")).exits(0);
    lab.assert_voters("h1 h2");
    lab.assert_has_numbered("h1 h2", 50);
}

fn the_comparison_after_a_join_is_owed_across_a_kill(hosts: &str, kind: Kind, version: &str) {
    let lab = Lab::boot(hosts);
    lab.seed_cluster("h1", kind, version, "");
    lab.etcdctl("h1", &format!("put key-0001 {}", numbered_value(1))).exits(0);
    lab.stop_etcd("h1");
    lab.corrupt_value("h1", 1);
    lab.on("h1", "systemctl start etcd");
    lab.inventory("h1", "h2");

    lab.kill_before("join.yml", "Compare its data with a member's", "");

    assert_ne!(lab.numbered("h1"), lab.numbered("h2"));
    for _ in 0..2 {
        lab.assert_refused("h1 h2", "").says("key key-0001 differs").says("`scaleup --replace h1`");
    }
    lab.scaleup("--yes --replace h1").exits(0);
    lab.assert_has_numbered("h1 h2", 1);
    lab.on_each("h1 h2", "test ! -e /var/lib/scaleup/owed-comparison.json");
}

#[test]
fn the_comparison_after_a_join_is_owed_across_a_kill_on_current_etcd() {
    the_comparison_after_a_join_is_owed_across_a_kill("h1 h2", Deb, ETCD);
}

#[test]
fn the_comparison_after_a_join_is_owed_across_a_kill_on_3_2_which_has_no_hash() {
    needs_etcd!(V3_2);
    the_comparison_after_a_join_is_owed_across_a_kill("h1:rpm h2:rpm", Rpm, V3_2);
}

#[test]
fn the_comparison_after_a_start_is_owed_across_a_kill() {
    let lab = Lab::boot("h1 h2 h3");
    lab.seed_cluster("h1 h2 h3", Deb, ETCD, "");
    lab.inventory("h[1:3]", "");
    lab.put_numbered("h1", 1..=3);
    lab.stop_etcd("h3");
    lab.kill_before("start.yml", "Start etcd", "");
    lab.corrupt_value("h3", 2);
    lab.on("h3", "systemctl start etcd");

    lab.assert_refused("h1 h2 h3", "").says("key key-0002 differs").says("`scaleup --replace h3`");

    lab.follow_advice();
    lab.assert_has_numbered("h1 h2 h3", 3);
}

#[test]
fn members_that_have_gone_back_in_time_do_not_outvote_the_one_that_has_not() {
    let lab = Lab::boot("h1 h2 h3");
    lab.seed_cluster("h1 h2 h3", Deb, ETCD, "");
    lab.inventory("h[1:3]", "");
    lab.put_numbered("h1", 1..=10);
    lab.await_in_database("h1 h2 h3", 10);
    lab.on_each("h1 h2", &format!("cp -a {MEMBER} /root/earlier"));
    lab.put_numbered("h1", 11..=20);
    lab.await_in_database("h3", 20);
    lab.kill_etcd("h1 h2 h3");
    lab.on_each("h1 h2", &format!("rm -r {MEMBER}; mv /root/earlier {MEMBER}"));

    lab.scaleup("--yes").exits(3).says("h1 and h2 would continue without it");
    lab.on_each("h1 h2", &format!("cp -a {MEMBER} /root/earlier; systemctl start --no-block etcd"));
    ["h1", "h2"].iter().for_each(|host| lab.await_serving(host, &Lab::endpoint(host)));
    lab.inventory("h1, h2", "");
    lab.add_group("broken_etcd", "h3");
    lab.assert_refused("h1 h2", "").says("the running members are only at 11").says("--from h3");
    lab.kill_etcd("h1 h2");
    lab.on_each("h1 h2", &format!("rm -r {MEMBER}; mv /root/earlier {MEMBER}"));
    lab.inventory("h[1:3]", "");

    assert_eq!(lab.follow_advice().commands, ["", "recover", ""]);
    lab.assert_has_numbered("h1 h2 h3", 20);
}

#[test]
fn survivors_that_differ_only_in_a_role_are_not_chosen_between() {
    let lab = Lab::boot("h1 h2");
    lab.seed_cluster("h1 h2", Deb, ETCD, "");
    lab.inventory("h1, h2", "");
    for command in ["role add reader", "role grant-permission reader read /genuine", "lease grant 1", "lease grant 900"]
    {
        lab.etcdctl("h1", command).exits(0);
    }
    lab.put_numbered("h1", 1..=3);
    eventually("the short lease has ended", || lab.etcdctl("h1", "lease list").stdout.contains("found 1 leases"));
    lab.put_numbered("h1", 4..=4);
    lab.await_in_database("h1 h2", 4);
    lab.kill_etcd("h1 h2");
    lab.scaleup("--dry-run").exits(0);
    lab.on("h1", &format!("LC_ALL=C sed -i s/genuine/spoiled/g {MEMBER}/snap/db"));

    lab.scaleup("--yes").exits(3).says("the databases of h1 and h2 differ");
    lab.scaleup("recover --yes").exits(3).says("a lease, a user or a role differs").says("--replace h1");
    lab.scaleup("recover --yes --replace h1").exits(0);
    lab.assert_has_numbered("h1 h2", 4);
    lab.etcdctl("h1", "role get reader").exits(0).says("/genuine");
}

#[test]
fn a_member_whose_database_has_a_wrong_peer_url_is_not_started() {
    let lab = Lab::for_rolls("h1 h2 h3", V3_6, "");
    lab.put_numbered("h1", 1..=3);
    lab.await_in_database("h2", 3);
    lab.kill_etcd("h2");
    lab.scaleup("--dry-run").exits(0);
    lab.on("h2", &format!("LC_ALL=C sed -i 's|{}:2380|{}:2381|g' {MEMBER}/snap/db", ip("h3"), ip("h3")));

    lab.scaleup("--yes").exits(3).says("or disagrees with its log").says("--replace h2");
    assert!(!lab.runs_etcd("h2"));
    lab.scaleup("--yes --replace h2").exits(0);
    lab.assert_voters("h1 h2 h3");
    lab.assert_has_numbered("h1 h2 h3", 3);
    lab.etcdctl("h2", "member list").exits(0).never_says(":2381");
}

#[test]
fn a_member_whose_database_has_a_garbled_id_of_a_removed_member_is_not_started() {
    let lab = Lab::for_rolls("h1 h2 h3", V3_6, "");
    let mut added = serde_json::Value::Null;
    eventually("etcd takes a new member", || {
        let ran =
            lab.etcdctl("h1", &format!("member add gone --learner --peer-urls https://{}:2390 -w json", ip("h1")));
        added = serde_json::from_str(&ran.stdout).unwrap_or_default();
        !added.is_null()
    });
    let id = format!("{:x}", added["member"]["ID"].as_u64().unwrap());
    lab.etcdctl("h1", &format!("member remove {id}")).exits(0);
    lab.put_numbered("h1", 1..=3);
    lab.await_in_database("h2", 3);
    lab.kill_etcd("h2");
    lab.scaleup("--dry-run").exits(0);
    lab.on("h2", &format!("LC_ALL=C sed -i 's|{id}removed|x{}removed|g' {MEMBER}/snap/db", &id[1..]));

    lab.scaleup("--yes").exits(3).says("a record in its bucket members_removed is garbled").says("--replace h2");
    assert!(!lab.runs_etcd("h2"));
    lab.scaleup("--yes --replace h2").exits(0);
    lab.assert_voters("h1 h2 h3");
    lab.assert_has_numbered("h1 h2 h3", 3);
}

#[test]
fn an_emptied_member_is_not_rebuilt_from_members_that_differ() {
    let lab = Lab::boot("h1 h2 h3");
    lab.seed_cluster("h1 h2 h3", Deb, ETCD, "");
    lab.inventory("h[1:3]", "");
    lab.put_numbered("h1", 1..=3);
    lab.stop_etcd("h1");
    lab.corrupt_value("h1", 2);
    lab.on("h1", "systemctl start etcd");
    lab.make_leader("h1");
    lab.on("h3", &format!("systemctl stop etcd; rm -r {MEMBER}"));

    lab.assert_refused("h1 h2", "").says("key key-0002 differs").says("No majority agrees");
}

#[test]
fn recover_gives_up_committed_entries_only_when_it_is_told_to() {
    let lab = with_h1_ahead("h1 h2 h3");
    lab.punch_hole_in_log("h1", 50);
    lab.on("h1", &format!("rm {MEMBER}/snap/db"));

    let recover = "recover --yes --assume-dead h3";
    lab.scaleup(recover).exits(3).says("recovering from h2 MAY LOSE acknowledged writes").says("add --replace h1");
    assert!(!lab.runs_etcd("h2"));

    lab.scaleup(&format!("{recover} --replace h1")).exits(0);
    lab.assert_has_numbered("h1 h2", 100);
}

#[test]
fn recover_cuts_off_the_survivors_own_log_only_when_it_is_told_to() {
    let lab = Lab::boot("h1");
    lab.seed_cluster("h1", Deb, ETCD, "");
    lab.inventory("h1", "");
    lab.put_numbered("h1", 1..=60);
    lab.kill_etcd("h1");
    lab.punch_hole_in_log("h1", 40);
    lab.on("h1", &format!("rm {MEMBER}/snap/db"));
    let log = || lab.on("h1", &format!("cat {MEMBER}/wal/*.wal | cksum"));
    let before = log();

    for arguments in ["", "--truncate-log h2"] {
        lab.scaleup(&format!("recover --yes {arguments}")).exits(3).says("MAY LOSE").says("add --truncate-log h1");
    }
    assert_eq!(log(), before);

    lab.scaleup("recover --yes --truncate-log h1").exits(0);
    let kept = lab.numbered("h1").len();
    assert!((30..40).contains(&kept), "{kept}");
    lab.assert_has_numbered("h1", kept);
}

#[test]
fn data_that_cannot_be_read_is_not_passed_over_and_replace_gives_it_up() {
    let lab = with_h1_ahead("h1 h2 h3");
    let recover = "recover --yes --assume-dead h3";
    let without_room = lab.sh(&format!("TMPDIR=/nowhere {}", Lab::scaleup_line(recover)));
    without_room.exits(3).says("h1: its data can't be checked").says("Set TMPDIR");
    // Reading /proc/self/mem from its start gives an I/O error, as a bad sector does.
    lab.on("h1", &format!("ln -sf /proc/self/mem {MEMBER}/wal/*.wal"));
    lab.scaleup(recover).exits(3).says("h1: its data can't be checked").says("add --replace h1");
    assert!(!lab.runs_etcd("h2"));

    lab.scaleup(&format!("{recover} --replace h1")).exits(0);
    lab.assert_has_numbered("h1 h2", 100);
}

#[test]
fn of_three_databases_that_all_differ_the_one_that_differs_least_is_offered() {
    let lab = Lab::boot("h1 h2 h3");
    lab.seed_cluster("h1 h2 h3", Deb, ETCD, "");
    lab.give_ca_key("h3");
    lab.inventory("h[1:3]", "");
    lab.put_numbered("h1", 1..=10);
    // After a restore the logs no longer show what was written.
    lab.scaleup("snapshot all.db").exits(0);
    lab.scaleup("recover --yes --from-snapshot all.db").exits(0);
    lab.stop_etcd("h1 h2 h3");
    lab.corrupt_value("h1", 7);
    lab.corrupt_value("h2", 9);

    lab.scaleup("recover --yes").exits(3).says("of h3 differs least from the others: to keep it, add --replace h1,h2");

    lab.follow_advice();
    lab.assert_has_numbered("h1 h2 h3", 10);
}

#[test]
fn a_member_that_lost_its_log_rejoins_after_a_recovery() {
    let lab = with_h1_ahead("h1 h2 h3");
    lab.on("h2", &format!("rm -r {MEMBER}/wal"));

    lab.scaleup("recover --yes --assume-dead h3").exits(0);

    lab.assert_voters("h1 h2");
    lab.assert_has_numbered("h1 h2", 200);
}
