//! Tests the repairs that autopilot makes.

use super::*;

#[test]
fn a_stopped_an_emptied_and_an_outvoted_member_are_repaired_and_then_the_days_tries_are_spent() {
    let lab = cluster(ALL);
    let (autopilot, writer, id) = (start(&lab, "autopilot", "--yes"), lab.keep_writing_to(ALL), lab.member_id("h1"));

    lab.stop_etcd("h1");
    autopilot.await_count("Done in", 1);
    assert_eq!(lab.member_id("h1"), id);
    empty(&lab, "h2");
    autopilot.await_count("Done in", 2);
    lab.assert_voters(ALL);
    lab.corrupt_value_in_place("h3", 2);
    autopilot.await_count("Done in", 3);

    lab.assert_voters(ALL);
    assert_sound(&lab, ALL);
    writer.stop().assert_kept_on(ALL);
    assert!(
        ALL.split(' ').any(|host| lab.try_on(host, "test -s /var/backups/scaleup/autopilot-default.db").succeeded())
    );
    lab.on_each(ALL, "! ls /var/lib/scaleup/owed-comparison.json");
    autopilot.stop();
    let repairs: Vec<Value> =
        notified(&lab, "repaired").into_iter().map(|event| event["repair"]["kind"].clone()).collect();
    assert_eq!(repairs, ["start", "replace", "replace"]);

    let autopilot = start(&lab, "restarted", "--yes");
    lab.stop_etcd("h1");
    autopilot.await_saying("3 tries within a day");
    let_time_pass();
    assert!(!lab.runs_etcd("h1"));
    assert_eq!(notified(&lab, "alarm").len(), 1);
    lab.scaleup("--yes").exits(0);
    lab.assert_voters(ALL);
    autopilot.stop();
}

#[test]
fn a_damaged_member_is_rebuilt_by_one_of_two_autopilots() {
    let lab = cluster(ALL);
    let autopilots = ["one", "two"].map(|name| start(&lab, name, "--yes"));
    lab.stop_etcd("h2");
    lab.on("h2", &format!("truncate -s 5000 {MEMBER}/snap/db"));

    eventually("a repair begins", || !notified(&lab, "repairing").is_empty());
    eventually("the repair ends", || !notified(&lab, "repaired").is_empty());
    let id = lab.member_id("h2");
    let_time_pass();

    let logs = autopilots.map(Daemon::stop).concat();
    assert_eq!((logs.matches("Going to rebuild h2").count(), lab.member_id("h2")), (1, id), "{logs}");
    lab.assert_voters(ALL);
    assert_sound(&lab, ALL);
}

#[test]
fn a_spare_stands_in_for_a_dead_host_until_that_is_back_or_retired() {
    let lab = cluster("h1 h2 h3 h4");
    lab.start_master("h1", &Lab::endpoints(ALL));
    lab.add_group("masters", "h1");
    lab.scaleup("--dry-run --exit-code").exits(0);
    let (autopilot, writer) = (start(&lab, "autopilot", "--yes"), lab.keep_writing_to("h1 h2"));

    lab.cut_power("h3");
    autopilot.await_saying("Done in");

    lab.assert_voters("h1 h2 h4");
    lab.assert_master_lists("h1", &Lab::endpoints("h1 h2 h4"));
    lab.scaleup("--yes").exits(0).says("the spare h4 stands in").says("Nothing to do");
    lab.scaleup("status").exits(0).says("the spare h4 stands in");
    let retired = lab.read("hosts") + "[old_etcd]\nh3\n";
    lab.write("retired", &retired);
    lab.scaleup("-i retired --dry-run").exits(0).says("remove   h4");

    lab.power_on("h3");
    autopilot.await_saying("ALARM h3: this host is listed and up, but is not a member");
    lab.assert_voters("h1 h2 h4");
    lab.scaleup("--yes").exits(0);
    lab.assert_voters(ALL);
    lab.assert_retired("h4", Rpm);
    lab.assert_master_lists("h1", &Lab::endpoints(ALL));
    writer.stop().assert_kept_on(ALL);
    autopilot.stop();
}

#[test]
fn a_rebuild_that_was_killed_after_the_removal_is_finished_by_the_next_autopilot() {
    let lab = cluster(ALL);
    lab.insert_task("join.yml", "Add the member", &lab.operator_task("kill -9 $PPID"));
    let killed = start(&lab, "killed", "--yes --playbooks playbooks");
    empty(&lab, "h3");
    killed.end().exits(137);
    lab.assert_voters("h1 h2");

    let autopilot = start(&lab, "autopilot", "--yes");
    autopilot.await_saying("Done in");

    lab.assert_voters(ALL);
    autopilot.stop();
}

#[test]
fn it_defragments_before_the_quota_renews_certificates_and_keeps_a_verified_backup() {
    let lab = Lab::for_guards(ALL, ETCD, "ETCD_QUOTA_BACKEND_BYTES=60000000\n");
    set_variables(&lab, "etcd_backup_to: store\n");
    lab.churn("h1", 30).exits(0);
    eventually("the database is near its quota", || lab.churn("h1", 1).succeeded() && lab.db_bytes("h1") > 48_500_000);
    lab.compact("h1");
    lab.reissue("h2", "-days 9");
    let expiry = lab.shown("h2", 2379, "-enddate");

    let autopilot = start(&lab, "autopilot", "--yes");
    autopilot.await_count("Done in", 2);

    assert!(ALL.split(' ').all(|host| lab.db_bytes(host) < 5_000_000));
    assert_ne!(lab.shown("h2", 2379, "-enddate"), expiry);
    lab.etcdctl("h1", "put followed yes").exits(0);
    lab.await_saved("h1", "");
    eventually("the backup is verified", || {
        lab.read("store/default/verification.json").contains(r#""has_passed":true"#)
    });
    autopilot.stop();
    assert_eq!(notified(&lab, "alarm"), [] as [Value; 0]);
}

#[test]
fn a_patroni_that_a_killed_defragmentation_left_paused_is_resumed_though_a_renewal_is_refused() {
    let lab = Lab::boot("h1:rpm h2");
    lab.seed_cluster("h1", Rpm, ETCD, "");
    start_patroni(&lab, "h2", "h1");
    lab.list_as_root("h1");
    lab.add_group("etcd_clients", "h2");
    set_variables(&lab, "");
    lab.reissue("h1", "-days 9");
    lab.on("h1", "rm /etc/etcd/ca/ca.key");
    lab.churn("h1", 110).exits(0);
    lab.compact("h1");
    lab.insert_task("defrag.yml", "Defragment its database", &lab.operator_task("kill -9 $PPID"));
    let killed = start(&lab, "killed", "--yes --playbooks playbooks");
    killed.await_saying("Going to defragment");
    killed.end().exits(137);
    assert_eq!(lab.patronis_status("h2")["pause"], true);

    let autopilot = start(&lab, "autopilot", "--yes");

    eventually("Patroni is resumed", || lab.patronis_status("h2")["pause"].is_null());
    eventually("the database has shrunk", || lab.db_bytes("h1") < 5_000_000);
    autopilot.await_saying("ALARM");
    assert_eq!(autopilot.stop().matches("ALARM").count(), 1);
}
