//! Tests SSH connections that drop, fall silent, or have no session left for another command.

use crate::support::*;

fn lab_with_task(task: &str) -> Lab {
    let lab = Lab::boot("h1 h2");
    lab.seed_cluster("h1", Deb, ETCD, "");
    lab.inventory("h1", "h2");
    lab.insert_task("prepare.yml", "Install the package", task);
    lab
}

/// Returns two tasks: a command that records each of its runs and prints nothing for `seconds`, and a task that fails
/// unless that command's output and exit status arrived.
fn silent_command(seconds: u32) -> String {
    format!(
        "- name: Be silent\n  command:\n    cmd: sh -c 'echo >>/root/runs; sleep {seconds}; echo answer; exit 7'\n    timeout: 900\n  \
         register: result\n  ignore_errors: true\n- fail:\n  when: result.rc | default(0) != 7 or result.stdout != 'answer'"
    )
}

fn interrupt_the_silent_command(lab: &Lab, fault: &str) -> CommandOutput {
    let begun = "until $LAB_INSIDE on h2 test -e /root/runs; do sleep 0.1; done";
    let ran = lab.run_with_fault(
        Moment::Text(r#""task":"Be silent""#),
        &format!("{begun}; {fault}"),
        "--playbooks playbooks",
    );
    assert_eq!(lab.on("h2", "wc -l </root/runs; rm /root/runs"), "1", "{}", ran.transcript());
    ran
}

#[test]
fn a_command_that_loses_its_connection_runs_once_and_its_outcome_is_read_back() {
    let lab = lab_with_task(&silent_command(3));
    interrupt_the_silent_command(&lab, &drop_ssh("h1 h2")).exits(0);
    lab.assert_voters("h1 h2");
}

fn a_silent_command_outlasts_its_connection(seconds: u32) {
    let lab = lab_with_task(&silent_command(seconds));
    // Drop the packets of the open connections only, as a NAT does when it has forgotten them. A new connection works.
    let ports = "$(ss -Htn dst 10.77.0.12:22 | awk '{ sub(/.*:/, \"\", $4); print $4 }' | paste -sd,)";
    interrupt_the_silent_command(&lab, &drop_packets("h2", &format!("tcp sport {{ '{ports}' }}"))).exits(0);
    lab.assert_voters("h1 h2");
}

#[test]
fn a_connection_that_falls_silent_is_replaced() {
    a_silent_command_outlasts_its_connection(5);
}

#[test]
#[ignore = "make soak"]
fn a_connection_that_falls_silent_is_replaced_during_five_minutes_of_silence() {
    a_silent_command_outlasts_its_connection(300);
}

#[test]
#[ignore = "make soak"]
fn five_minutes_of_silence_on_a_good_link_cost_neither_the_connection_nor_the_lock() {
    let lab = lab_with_task(&silent_command(300));
    let logins =
        || lab.on("h2", "journalctl --sync; journalctl -q -u ssh | grep -c Accepted").parse::<usize>().unwrap();
    let before = logins();
    interrupt_the_silent_command(&lab, "true").exits(0);
    assert_eq!(logins(), before + 1);
}

#[test]
fn an_outcome_that_cannot_be_read_back_is_called_unknown() {
    let lab = lab_with_task("- name: Be silent\n  command: sh -c 'echo >>/root/runs; sleep 200'");
    interrupt_the_silent_command(&lab, "$LAB_INSIDE cut h2; $LAB_INSIDE up h2").exits(3).says("the host has restarted");
    interrupt_the_silent_command(&lab, &drop_packets("h2", "tcp dport 22"))
        .exits(3)
        .says("command's outcome is unknown");
    lab.assert_voters("h1");
}

fn commands_that_time_out_leave_room_for_the_next(sessions: u32) {
    let sleepers = "- command: {cmd: sleep 777, timeout: 1}\n  ignore_errors: true\n".repeat(12);
    let lab = lab_with_task(&sleepers);
    lab.on_each(
        "h1 h2",
        &format!("echo MaxSessions {sessions} >/etc/ssh/sshd_config.d/few.conf; systemctl restart ssh"),
    );

    let ran = lab.scaleup("--yes -v --playbooks playbooks").exits(0);
    assert_eq!(ran.stderr.matches("command: failed").count(), 12);
    assert!(!lab.try_on("h2", "pgrep -f '^sleep 777'").succeeded());
    lab.assert_voters("h1 h2");
}

#[test]
fn two_sessions_a_connection_are_enough() {
    commands_that_time_out_leave_room_for_the_next(2);
}

#[test]
fn one_session_a_connection_is_enough() {
    commands_that_time_out_leave_room_for_the_next(1);
}

#[test]
fn a_runaway_command_fills_neither_the_host_nor_the_operators_machine() {
    let lab = lab_with_task("- command: sh -c 'yes >&2 & yes; kill $!; df --output=used /run | tail -n 1 >/root/used'");
    lab.scaleup("--yes --playbooks playbooks").exits(3).says("more than 32 MiB");
    assert!(lab.on("h2", "cat /root/used").parse::<u32>().unwrap() < 100 << 10);
}

#[test]
fn a_command_whose_child_keeps_its_output_open_has_not_finished() {
    let quiet = "- command: {cmd: sh -c 'sleep 600 >/dev/null 2>&1 &', timeout: 60}";
    let lab = lab_with_task(&format!("{quiet}\n- name: Linger\n  command: {{cmd: sh -c 'sleep 600 &', timeout: 2}}"));
    lab.scaleup("--yes --playbooks playbooks").exits(3).says("Linger: the command did not finish within 2 s");
    // Neither of the leftover `sleep` processes holds the lock.
    lab.scaleup("--yes").exits(0).never_says("waiting for work");
}
