//! Tests what autopilot leaves alone, and that it says so once.

use super::*;

#[test]
fn without_yes_it_only_reports_and_it_yields_to_unmanaged_a_disabled_unit_a_guard_and_a_run() {
    let lab = cluster(ALL);
    lab.stop_etcd("h3");
    let assert_left_alone = |autopilot: &Daemon<'_>, why: &str| {
        autopilot.await_saying(why);
        let_time_pass();
        assert!(!lab.runs_etcd("h3"), "{}", autopilot.log());
        let alarms = notified(&lab, "alarm");
        assert_eq!(
            alarms.iter().filter(|event| event["summary"].as_str().unwrap().contains(why)).count(),
            1,
            "{alarms:?}"
        );
    };
    let watcher = start(&lab, "watcher", "");
    assert_left_alone(&watcher, "would now start h3");
    watcher.stop();

    lab.on("h3", "systemctl disable -q etcd");
    let autopilot = start(&lab, "autopilot", "--yes");
    assert_left_alone(&autopilot, "its unit is disabled");

    set_variables(&lab, "etcd_management_state: unmanaged\n");
    let_time_pass();
    lab.on("h3", "systemctl enable -q etcd");
    assert_left_alone(&autopilot, "is unmanaged");

    let job = format!("guard h3 -e etcd_management_state=managed -- sh -c 'touch held; {}'", until_file("go"));
    let guard = lab.in_background(&Lab::scaleup_line(&job.replace("guard h3", "guard h3 --timeout 1s")));
    lab.await_file("held");
    set_variables(&lab, "");
    assert_left_alone(&autopilot, "a guard holds this host");

    set_variables(&lab, "etcd_management_state: unmanaged\n");
    let_time_pass();
    lab.write("go", "");
    guard.end();
    let waiting = format!("touch locked; {}; exit 1", until_file("unlock"));
    lab.insert_task("start.yml", "Start etcd", &lab.operator_task(&waiting));
    let run = lab.in_background(&Lab::scaleup_line("--yes --playbooks playbooks -e etcd_management_state=managed"));
    lab.await_file("locked");
    set_variables(&lab, "");
    assert_left_alone(&autopilot, "another run holds the lock");

    lab.write("unlock", "");
    run.end();
    autopilot.await_saying("Done in");
    lab.assert_voters(ALL);
    autopilot.stop();
}

#[test]
fn it_never_shrinks_the_cluster_for_an_unfit_spare_or_for_a_host_that_only_ssh_cannot_reach() {
    let lab = cluster("h1 h2 h3 h4");
    let members = lab.members("h1");
    lab.on("h4", "systemd-run -q -u squatter socat TCP-LISTEN:2380,fork,reuseaddr /dev/null");
    lab.in_background(&drop_packets("h3", "tcp dport { 22, 2379 }")).end().exits(0);
    let autopilot = start(&lab, "autopilot", "--yes");

    autopilot.await_saying("ALARM h3: this host can't be inspected, and nothing shows that its member is dead");
    assert_eq!(notified(&lab, "repairing"), [] as [Value; 0]);
    lab.cut_power("h3");
    autopilot.await_saying("FAILED to put h4 in the place of h3");
    assert_eq!(lab.members("h1"), members);

    lab.on("h4", "systemctl stop squatter");
    autopilot.await_saying("Done in");
    lab.assert_voters("h1 h2 h4");
    autopilot.stop();
}

#[test]
fn a_rebuilt_member_gets_no_edit_of_the_inventory_and_a_mistake_in_it_stops_all_repairs() {
    let lab = cluster("h1 h2 h3 h4");
    lab.list_as_root("h1, h2, h3, h4");
    set_variables(&lab, &format!("etcd_version: {V3_7}\netcd_settings: {{max-txn-ops: 777}}\n"));
    let autopilot = start(&lab, "autopilot", "--yes");

    empty(&lab, "h3");
    autopilot.await_saying("Done in");

    lab.assert_voters(ALL);
    lab.assert_version(ALL, ETCD);
    assert!(!lab.file_on("h3", "/etc/etcd/etcd.conf").contains("777"));
    autopilot.await_saying("ALARM h4: this host is listed and up, but is not a member");

    set_variables(&lab, "etcd_client_port: none\n");
    autopilot.await_saying("does nothing until the inventory is corrected");
    lab.stop_etcd("h3");
    let_time_pass();
    assert!(!lab.runs_etcd("h3"));
    set_variables(&lab, "");
    autopilot.await_count("Done in", 2);
    lab.assert_voters(ALL);
    autopilot.stop();
}
