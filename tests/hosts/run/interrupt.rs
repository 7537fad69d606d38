//! Tests Ctrl-C, and hosts that fail in the middle of a change.

use crate::support::*;

const CTRL_C: &str = "kill -INT $PPID";

fn lab_of_three() -> Lab {
    let lab = Lab::boot("h1 h2 h3");
    lab.seed_cluster("h1", Deb, ETCD, "");
    lab.inventory("h1", "h2, h3");
    lab
}

#[test]
fn the_first_ctrl_c_finishes_or_undoes_the_step_in_hand_and_the_second_leaves() {
    let lab = lab_of_three();
    let writer = lab.keep_writing_to("h1");
    let interrupted_before = |playbook: &str, task: &str, script: &str| {
        lab.sh("rm -rf playbooks").exits(0);
        lab.insert_task(playbook, task, &format!("{}\n  when: member.host == 'h2'", lab.operator_task(script)));
        lab.scaleup("--yes --playbooks playbooks").says("error: ").says("interrupted")
    };

    interrupted_before("prepare.yml", "Check both ports, both ways", CTRL_C).exits(3).says("untouched");
    assert!(!lab.runs_etcd("h2") && !lab.runs_etcd("h3"));

    // After Ctrl-C, scaleup removes a learner that might take long to catch up.
    let slow = format!("{}; {CTRL_C}", drop_packets("h2", "tcp sport 2380"));
    interrupted_before("join.yml", "Start etcd", &slow).exits(1).says("1 voter, 1 healthy").says("again to continue");
    lab.assert_voters("h1");
    lab.on("h2", "nft flush ruleset");

    let twice = format!("{CTRL_C}; sleep 1; {CTRL_C}; sleep 20");
    interrupted_before("join.yml", "Promote it to voter", &twice).exits(1).says("may be half done");
    assert_eq!(lab.members("h1")[1], "h2 https://10.77.0.12:2380 learner");

    interrupted_before("join.yml", "Promote it to voter", CTRL_C)
        .exits(1)
        .says("✓ join    h2")
        .says("2 voters, 2 healthy");
    lab.assert_voters("h1 h2");

    lab.scaleup("--yes").exits(0);
    writer.stop().assert_kept_on("h1 h2 h3").assert_none_failed();
}

#[test]
fn ctrl_c_never_leaves_a_restore_with_every_member_stopped() {
    let lab = Lab::boot("h1 h2");
    lab.seed_cluster("h1 h2", Deb, ETCD, "");
    lab.inventory("h1, h2", "");
    lab.etcdctl("h1", "snapshot save etcd.db").exits(0);

    lab.run_with_fault(
        Moment::Text(r#""operation":"stop","task""#),
        "kill -TERM $pid",
        "recover --from-snapshot etcd.db",
    )
    .exits(1)
    .says("1 voter, 1 healthy");
    lab.assert_voters("h1");

    let writer = lab.keep_writing_to("h1");
    lab.scaleup("recover --from-snapshot etcd.db --yes").exits(0).says("has restored this snapshot");
    writer.stop().assert_kept_on("h1 h2");
    lab.scaleup("recover --from-snapshot etcd.db --dry-run").exits(0).says("DISCARDS");
}

#[test]
fn ctrl_c_at_the_question_leaves_at_once() {
    let lab = lab_of_three();
    lab.write("terminal.sh", &format!("exec {}", Lab::scaleup_line("")));
    let type_ctrl_c = r#"timeout 60 sh -c 'until grep -qs "Go ahead" screen; do sleep 0.1; done; printf "\003"
                         until grep -q interrupted screen; do sleep 0.1; done'"#;

    lab.sh(&format!("{type_ctrl_c} | script -qefc 'exec bash terminal.sh' screen")).exits(3).says("interrupted");
    lab.assert_voters("h1");
}

#[test]
fn a_learner_whose_power_is_cut_is_removed_and_joins_when_it_is_back() {
    let lab = lab_of_three();
    let writer = lab.keep_writing_to("h1");
    lab.insert_task("join.yml", "Wait for it to catch up", &lab.operator_task("$LAB_INSIDE cut h2"));

    lab.scaleup("--yes --playbooks playbooks").exits(1).says("1 voter, 1 healthy");
    lab.assert_voters("h1");

    lab.power_on("h2");
    lab.scaleup("--yes").exits(0);
    writer.stop().assert_kept_on("h1 h2 h3").assert_none_failed();
}

#[test]
fn a_join_goes_on_when_the_leader_dies() {
    let lab = Lab::boot("h1 h2 h3 h4");
    lab.seed_cluster("h1 h2 h3", Deb, ETCD, "");
    lab.make_leader("h1");
    lab.inventory("h[1:3]", "h4");
    let writer = lab.keep_writing_to("h2 h3");
    lab.insert_task("join.yml", "Start etcd", &lab.operator_task("$LAB_INSIDE on h1 pkill -KILL -x etcd"));

    lab.scaleup("--yes --playbooks playbooks").exits(0);
    lab.assert_voters("h1 h2 h3 h4");
    writer.stop().assert_kept_on("h1 h2 h3 h4");
}

#[test]
fn a_sole_member_that_restarts_while_it_awaits_its_second_gets_quorum_from_the_same_command() {
    needs_etcd!(V3_2);
    let lab = Lab::boot("h1:rpm h2:rpm");
    lab.seed_cluster("h1", Rpm, V3_2, "");
    lab.inventory("h1", "h2");
    let writer = lab.keep_writing_to("h1");

    lab.kill_before("join.yml", "Start etcd", "");
    lab.cut_power("h1");
    lab.power_on("h1");
    eventually("h1 runs etcd", || lab.runs_etcd("h1"));

    lab.scaleup("--yes").exits(0).says("resumes an unfinished join");
    writer.stop().assert_kept_on("h1 h2");
}

#[test]
fn the_same_replace_rebuilds_each_host_once_and_a_blank_one_keeps_its_name() {
    let lab = Lab::boot("h1 h2 h3");
    lab.seed_cluster("h1 h2 h3", Deb, ETCD, "");
    let names = "a ansible_host=h1, b ansible_host=h2, c ansible_host=h3";
    lab.inventory(names, "");

    lab.wipe_and_boot("h1");
    lab.kill_before("join.yml", "Add the member", "");
    lab.wipe_and_boot("h1");
    lab.scaleup("--yes").exits(0);
    lab.assert_voters("h1 h2 h3");

    lab.run_with_fault(
        Moment::Text(r#""operation_finished","host":"a","ok":true,"operation":"join""#),
        "kill -KILL $pid",
        "--replace a,b",
    )
    .exits(137);
    let ids = ["h1", "h2"].map(|host| lab.member_id(host));
    lab.scaleup("--yes --replace a,b").exits(0).says("a: an unfinished run has rebuilt this member already");
    assert!(lab.member_id("h1") == ids[0] && lab.member_id("h2") != ids[1]);
    lab.assert_voters("h1 h2 h3");
}

#[test]
fn a_restore_is_not_done_again_when_the_restored_host_dies() {
    let lab = Lab::boot("h1 h2 h3");
    lab.seed_cluster("h1 h2 h3", Deb, ETCD, "");
    lab.inventory("h[1:3]", "");
    lab.etcdctl("h1", "snapshot save etcd.db").exits(0);
    lab.insert_task(
        "join.yml",
        "Compare its data with a member's",
        &format!("{}\n  when: member.host == 'h3'", lab.operator_task("kill -9 $PPID")),
    );
    lab.sh(&format!("{} || exit $?", Lab::scaleup_line("recover --from-snapshot etcd.db --yes --playbooks playbooks")))
        .exits(137);
    let writer = lab.keep_writing_to("h2 h3");
    lab.cut_power("h1");

    lab.scaleup("recover --from-snapshot etcd.db --yes").exits(3).says("has restored this snapshot");
    lab.power_on("h1");
    lab.scaleup("recover --from-snapshot etcd.db --yes").exits(0);
    writer.stop().assert_kept_on("h1 h2 h3");
}

#[test]
fn a_backup_that_runs_out_of_room_never_takes_the_place_of_the_config() {
    let lab = Lab::boot("h1 h2");
    lab.seed_out_of_the_box("h1", Deb, ETCD);
    lab.inventory("h1", "h2");
    lab.on("h1", "mount -t tmpfs -o size=40m small /var/backups");
    let before = lab.on("h1", "cat /etc/default/etcd");
    lab.insert_task("convert.yml", "Write the config", "- command: sh -c 'cat /dev/zero >/var/backups/filler; true'");

    lab.scaleup("--yes --playbooks playbooks").exits(1).says("No space left");
    assert_eq!(lab.on("h1", "cat /etc/default/etcd"), before);

    lab.on("h1", "rm /var/backups/filler");
    lab.scaleup("--yes").exits(0);
    lab.fetch_client_cert();
    lab.assert_voters("h1 h2");
}
