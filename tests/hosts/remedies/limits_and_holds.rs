//! Tests the remedies for runs that are blocked by `--limit`, by a guard, or by an unreachable client.

use super::{add_stray_member, assert_healthy_with_data, cluster};
use crate::support::*;

const ALL: &str = "h1 h2 h3";

#[test]
fn a_limit_is_widened_or_narrowed_and_a_guard_waits() {
    let lab = cluster(ALL, ALL);
    lab.make_leader("h1");

    lab.stop_etcd("h3");
    lab.scaleup("--yes --limit h1").exits(3).says("Add h3 to --limit");
    lab.guard("h2 -- touch ran").exits(3).says("Bring the other members back first, or add --wait");
    let guard = lab.in_background(&Lab::scaleup_line("guard h2 --wait -- touch ran >said 2>&1"));
    eventually("the guard waits", || lab.read("said").contains("h2: "));
    assert!(!lab.has_file("ran"));
    lab.on("h3", "systemctl start etcd");
    guard.end().exits(0);
    assert!(lab.has_file("ran"));

    lab.stop_etcd("h3");
    lab.scaleup("--yes --limit h1,h3").exits(0);
    assert_healthy_with_data(&lab, ALL);

    let before = lab.processes(ALL);
    let guarded = |arguments: &str| lab.guard(&format!("h2 -- {}", Lab::scaleup_line(arguments)));
    guarded("restart --yes").exits(3).says("narrow the run with --limit");
    guarded("restart --yes --limit h2").exits(0);
    let has_restarted: Vec<bool> = lab.processes(ALL).iter().zip(&before).map(|(now, then)| now != then).collect();
    assert_eq!(has_restarted, [false, true, false]);
    assert_healthy_with_data(&lab, ALL);
}

#[test]
fn a_prune_and_an_unfinished_restore_go_ahead_without_the_limit() {
    let lab = cluster("h1 h2", "h1 h2");
    add_stray_member(&lab, "--learner");
    lab.scaleup("--yes --prune --limit h1").exits(2).says("Run it without --limit");
    lab.scaleup("--yes --prune").exits(0);
    assert_healthy_with_data(&lab, "h1 h2");

    let restore = "recover --from-snapshot etcd.db";
    lab.scaleup("snapshot etcd.db").exits(0);
    lab.etcdctl("h1", "del kept").exits(0);
    lab.scaleup(&format!("--yes {restore} --limit h1")).exits(2).says("Run it without --limit");
    lab.kill_before("join.yml", "Add the member", restore);
    lab.scaleup("--yes --limit h1").exits(3).says("Run this again without --limit to finish the recovery");
    lab.scaleup("--yes").exits(0);
    assert_healthy_with_data(&lab, "h1 h2");
}

#[test]
fn a_client_that_is_down_is_left_out_of_a_rebuild_and_of_the_old_cas_end() {
    let lab = cluster("h1 h2", "h1 h2");
    lab.add_group("masters", "h5");

    let former = lab.member_id("h1");
    lab.assert_refused("h1 h2", "--replace h1").says("add --limit '!h5'");
    lab.scaleup("--yes --replace h1 --limit h2").exits(2).says("Add that host to --limit");
    lab.scaleup("--yes --replace h1 --limit '!h5'").exits(0);
    assert_healthy_with_data(&lab, "h1 h2");
    assert_ne!(lab.member_id("h1"), former);

    lab.scaleup("rotate-certs --yes --ca").exits(0);
    lab.assert_refused("h1 h2", "rotate-certs --drop-old-ca").says("add --limit '!h5'");
    lab.scaleup("rotate-certs --yes --drop-old-ca --limit '!h5'").exits(0);
    assert!(!lab.ask_as("h1", "pki/app", "etcd-ca-bundle.crt").succeeded());
    lab.sh("rm -r pki").exits(0);
    lab.fetch_client_cert();
    assert_healthy_with_data(&lab, "h1 h2");
}
