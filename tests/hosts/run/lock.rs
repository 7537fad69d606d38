//! Tests the lock that allows only one run at a time to change a cluster.

use crate::support::*;

const BUSY: &str = "another run holds the lock";

fn lab_of(hosts: &str) -> Lab {
    let lab = Lab::boot(hosts);
    lab.seed_cluster("h1", Deb, ETCD, "");
    lab.inventory("h1", &hosts[3..].replace(' ', ", "));
    lab
}

/// Runs scaleup with `arguments`, runs `script` while scaleup waits for confirmation, and then types `answers`.
fn during_the_question(lab: &Lab, arguments: &str, script: &str, answers: &str) -> CommandOutput {
    lab.write(
        "terminal.sh",
        &format!("echo $$ >asker; USER=alice SUDO_USER=alice exec {}", Lab::scaleup_line(arguments)),
    );
    lab.write("meanwhile.sh", &format!("LAB_INSIDE={}/tests/lab/inside.sh\n{script}", env!("CARGO_MANIFEST_DIR")));
    lab.sh(&format!(
        "rm -f screen
         {{ timeout 60 sh -c 'until grep -qs \"Go ahead\" screen; do sleep 0.1; done'; bash meanwhile.sh >meanwhile 2>&1; printf '{answers}'; }} |
           TERM=dumb script -qefc 'bash terminal.sh' screen"
    ))
}

fn second_run(arguments: &str) -> String {
    format!("{}; echo exit $?", Lab::scaleup_line(arguments))
}

#[test]
fn the_second_run_is_told_who_holds_the_lock_and_looking_takes_none() {
    let lab = lab_of("h1 h2");
    // Another operator has other names for the hosts.
    lab.write("theirs", "[etcd]\nz ansible_host=h1\n[new_etcd]\na ansible_host=h2\n");
    let theirs = second_run("--yes").replace("--inventory hosts", "--inventory theirs");
    let script = format!("{theirs}\n{}\n{}", second_run("--dry-run --exit-code"), second_run("status"));

    during_the_question(&lab, "", &script, r"y\n").exits(0).never_says("changed while");

    let (seen, machine) = (lab.read("meanwhile"), lab.sh("uname -n").stdout);
    let holder = format!("{BUSY}: alice on {} (process {}), since 20", machine.trim(), lab.read("asker").trim());
    assert!(seen.contains(&holder), "{seen}");
    assert_eq!(
        seen.lines().filter(|line| line.starts_with("exit ")).collect::<Vec<_>>(),
        ["exit 3", "exit 4", "exit 0"]
    );
    lab.assert_voters("h1 h2");
}

#[test]
fn the_lock_needs_no_quorum_no_room_in_the_database_and_no_cluster() {
    let lab = Lab::boot("h1 h2");
    lab.seed_cluster("h1 h2", Deb, ETCD, "ETCD_QUOTA_BACKEND_BYTES=200000\n");
    lab.etcdctl("h1", "snapshot save etcd.db").exits(0);
    lab.inventory("h1, h2", "");
    let assert_locked = |arguments: &str| {
        during_the_question(&lab, arguments, &second_run(&format!("--yes {arguments}")), r"n\n")
            .exits(3)
            .says("Go ahead?");
        assert!(lab.read("meanwhile").contains(BUSY), "{}", lab.read("meanwhile"));
    };

    eventually("the database is full", || !lab.etcdctl("h1", "put big $(printf %099999d 0)").succeeded());
    lab.etcdctl("h1", "alarm list").says("NOSPACE");
    lab.add_group("old_etcd", "h2");
    assert_locked("");

    lab.inventory("h1, h2", "");
    lab.wipe_and_boot("h2");
    assert_locked("recover");

    lab.wipe_and_boot("h1");
    assert_locked(&format!("recover --from-snapshot etcd.db -e etcd_version={ETCD}"));
}

#[test]
fn of_two_runs_that_start_together_exactly_one_proceeds() {
    let lab = lab_of("h1 h2 h3");
    lab.write("theirs", "[etcd]\nz ansible_host=h1\n[new_etcd]\ny ansible_host=h2\nx ansible_host=h3\n");
    // The run that gets the lock keeps it until the other run has ended.
    let hold = "echo >>proceeded; timeout 30 sh -c 'until [ -e ended ]; do sleep 0.05; done'; false";
    lab.insert_task(
        "prepare.yml",
        "Install the package",
        &format!("{}\n  when: member.peer.url is endingwith('12:2380')", lab.operator_task(hold)),
    );
    let ours = Lab::scaleup_line("--yes --playbooks playbooks");
    let theirs = ours.replace("--inventory hosts", "--inventory theirs");

    for _ in 0..4 {
        let ran = lab
            .sh(&format!("rm -f ended proceeded; {{ {ours} || touch ended; }} & {{ {theirs} || touch ended; }}; wait"));
        assert_eq!((lab.read("proceeded").len(), ran.stderr.matches(BUSY).count()), (1, 1), "{}", ran.transcript());
    }
}

#[test]
fn a_plan_that_the_cluster_has_outgrown_is_asked_about_again() {
    let lab = Lab::boot("h1 h2 h3");
    lab.seed_cluster("h1 h2 h3", Deb, ETCD, "");
    lab.inventory("h1, h2", "");
    lab.add_group("old_etcd", "h3");
    let stop_another = "$LAB_INSIDE on h2 systemctl stop etcd";

    let ran = during_the_question(&lab, "", stop_another, r"y\nn\n").exits(3).says("changed after its plan was shown");
    assert_eq!(ran.says("+ start").stdout.matches("Go ahead?").count(), 2);
    assert_eq!((lab.members("h1").len(), lab.runs_etcd("h2")), (3, false));
}

#[test]
fn a_killed_run_frees_the_lock_and_the_next_waits_for_the_work_that_it_left() {
    let lab = lab_of("h1 h2");
    let work = "- name: Work\n  command: sh -c 'touch /root/begun; until [ -e /root/go ]; do sleep 0.1; done; echo >>/root/ended'";
    lab.insert_task("prepare.yml", "Install the package", work);
    let kill = "until $LAB_INSIDE on h2 test -e /root/begun; do sleep 0.1; done; kill -KILL $pid";
    lab.run_with_fault(Moment::Text(r#""task":"Work""#), kill, "--playbooks playbooks").exits(137);

    let ran = lab.run_with_fault(
        Moment::Event(1),
        "sleep 2; $LAB_INSIDE on h2 sh -c 'test ! -e /usr/bin/etcd; touch /root/go'",
        "",
    );
    let first = ran.exits(0).json_lines().remove(0);
    assert_eq!((first["event"].as_str(), first["host"].as_str()), (Some("waiting"), Some("h2")));
    lab.on("h2", "test /root/ended -ot /etc/etcd/peer.crt");
    lab.assert_voters("h1 h2");
}

#[test]
fn a_vanished_run_loses_the_lock_and_changes_nothing_when_it_is_back() {
    let lab = lab_of("h1 h2 h3");
    let other = Lab::scaleup_line("--yes").replace("--inventory hosts", "--inventory theirs");
    lab.write("theirs", "[etcd]\nh1\nh2\n");
    lab.insert_task("join.yml", "Add the member", &lab.operator_task("kill -STOP $PPID"));
    // Each refusal takes two seconds, so thirty attempts last a minute.
    let meanwhile = format!(
        "until grep -q '^State:.T' /proc/$pid/status; do sleep 0.1; done
         for try in $(seq 30); do ! {other} >>theirs.log 2>&1 || break; done; kill -CONT $pid"
    );

    let ran = lab.run_with_fault(Moment::Text("\"join\",\"task\""), &meanwhile, "--playbooks playbooks");
    ran.exits(1).says("the lock was lost").never_says(r#""task":"Add the member""#);
    assert!(lab.read("theirs.log").contains(BUSY));
    lab.assert_voters("h1 h2");
}

#[test]
fn a_run_that_is_overtaken_while_its_connection_is_down_stops() {
    let lab = lab_of("h1 h2");
    let other = Lab::scaleup_line("--yes").replace("--inventory hosts", "--inventory theirs");
    lab.write("theirs", "h1\n");
    let script = format!("kill -STOP $PPID; {}; {other}; kill -CONT $PPID", drop_ssh("h1 h2"));
    lab.insert_task("join.yml", "Add the member", &lab.operator_task(&script));

    // scaleup runs under a shell of its own, because nsenter would otherwise stop when scaleup is stopped.
    let line = format!("{} || exit $?", Lab::scaleup_line("--yes --playbooks playbooks"));
    lab.sh(&line).exits(1).says("h1: the lock was lost: another run has taken it");
    lab.assert_voters("h1");
}
