//! Tests the remedies for faults of the host itself: a folder that etcd can't enter, a slow disk, a wrong clock, a slow
//! boot, and a leftover command that never ends.

use super::{assert_healthy_with_data, cluster, command_in};
use crate::support::*;

const ALL: &str = "h1 h2 h3";

#[test]
fn a_closed_folder_is_opened_with_setfacl() {
    let lab = cluster("h1 h2", "h1");
    lab.give_ca_key("h1");
    lab.on("h2", "chmod 750 /srv");
    lab.list_as_root("h1, h2 etcd_data_dir=/srv/etcd");

    let refusal = lab.scaleup("--yes").exits(3).says("no permission to enter /srv");
    lab.on("h2", &command_in(&refusal, "setfacl"));
    lab.scaleup("--yes").exits(0);

    assert_healthy_with_data(&lab, "h1 h2");
    lab.on("h2", "test -s /srv/etcd/member/snap/db");
}

#[test]
fn a_member_with_a_slow_disk_is_looked_at_and_rebuilt() {
    let lab = cluster(ALL, ALL);
    lab.give_ca_key("h1");
    let former = lab.member_id("h3");
    let writer = lab.keep_writing_to("h1");

    let warning = lab.status_with_a_slow_disk("h3").says("rebuild the member on a faster disk with --replace");
    let figures = lab.on("h3", &format!("{} 1", command_in(&warning, "iostat")));
    assert!(figures.contains("%util"), "{figures}");
    lab.scaleup("--yes --replace h3").exits(0);

    assert_ne!(lab.member_id("h3"), former);
    writer.stop().assert_kept_on(ALL);
}

/// The hosts share this machine's clock, so the test fakes only `date`, and must not run an NTP client.
#[test]
fn the_advice_on_a_wrong_clock_allows_for_a_host_without_an_ntp_client() {
    let lab = cluster("h1 h2", "h1 h2");
    lab.set_date_back("h2");

    let warning = lab.scaleup("status").says("ahead of h2's").says("If it says that NTP is not supported, install");
    lab.try_on("h2", &command_in(&warning, "timedatectl")).exits(1).says("NTP not supported");

    lab.on("h2", "rm /usr/local/bin/date");
    lab.scaleup("status").exits(0).never_says("clock");
}

#[test]
fn a_host_that_is_slow_to_boot_is_waited_for_and_the_next_guard_waits_longer() {
    let lab = Lab::for_guards(ALL, ETCD, "");
    lab.etcdctl("h1", "put kept yes").exits(0);
    let reboot = |host: &str, timeout: &str| {
        let guard = lab.in_background(&Lab::scaleup_line(&format!("guard {host} --reboot --timeout {timeout}")));
        lab.await_shutdown(host);
        guard
    };

    reboot("h1", "2s").end().exits(1).says("has not rebooted").says("use a longer --timeout next time");
    lab.guard("h2").exits(3).says("held: h1");
    lab.power_on("h1");
    lab.assert_voters(ALL);

    let patient = reboot("h2", "3m");
    lab.power_on("h2");
    patient.end().exits(0).says("h2: released");
    assert_healthy_with_data(&lab, ALL);
}

#[test]
fn work_that_a_killed_run_left_is_found_with_fuser_and_ended() {
    let lab = cluster("h1 h2", "h1");
    lab.give_ca_key("h1");
    lab.list_as_root("h1, h2");
    let work = "- name: Work\n  command: sh -c 'echo $$ >/root/worker; exec sleep 600'";
    lab.insert_task("prepare.yml", "Install the package", work);
    let kill =
        "for _ in $(seq 600); do $LAB_INSIDE on h2 test -s /root/worker && break; sleep 0.1; done; kill -KILL $pid";
    lab.run_with_fault(Moment::Text(r#""task":"Work""#), kill, "--playbooks playbooks").exits(137);

    let next = lab.in_background(&format!("{} >said 2>&1", Lab::scaleup_line("--yes")));
    eventually("the next run waits", || lab.read("said").contains("what that shell runs."));
    let said = lab.read("said");
    let [fuser, pstree] = [1, 3].map(|place| said.split('`').nth(place).unwrap());
    let shell = lab.on("h2", &format!("{fuser} 2>&1 | awk '$NF == \"sh\" {{ print $2; exit }}'"));
    let shown = lab.on("h2", &pstree.replace("PID", &shell));
    let worker = lab.on("h2", "cat /root/worker");
    assert!(shown.contains(&format!("sleep,{worker} 600")), "{shown}");
    lab.on("h2", &format!("kill {worker}"));

    next.end().exits(0);
    assert_healthy_with_data(&lab, "h1 h2");
}
