//! Tests the remedies for a member whose data passes scaleup's checks, but that still doesn't start.

use super::{add_stray_member, assert_healthy_with_data, cluster};
use crate::support::*;

/// Stops etcd, and puts a folder at `.touch`. etcd writes a file of that name at startup to check that it can write, so
/// it now fails to start.
fn keep_from_starting(lab: &Lab, host: &str) {
    lab.stop_etcd(host);
    lab.on(host, &format!("mkdir -p {MEMBER}/.touch/in-the-way"));
}

#[test]
fn one_of_three_is_rebuilt_and_a_recovery_takes_the_next_survivor() {
    let lab = cluster("h1 h2 h3", "h1 h2 h3");
    lab.give_ca_key("h1");

    keep_from_starting(&lab, "h3");
    lab.scaleup("--yes").exits(1).says("--replace h3 rebuilds it from the others");
    lab.scaleup("--yes --replace h3").exits(0);
    assert_healthy_with_data(&lab, "h1 h2 h3");

    // Two survivors of four voters have no quorum.
    add_stray_member(&lab, "");
    let members = lab.etcdctl("h1", "member list").exits(0).stdout;
    let stray = members.lines().find_map(|line| line.split_once(", unstarted")).unwrap().0;
    // A log shows that an entry was committed only once a later one has been written.
    lab.etcdctl("h1", "put later entry").exits(0);
    lab.stop_etcd("h1 h2 h3");
    lab.on("h3", &format!("rm -r {MEMBER}"));
    let plan = lab.scaleup("recover --dry-run").exits(0);
    let chosen = if plan.stdout.contains("! recover  h1") { "h1" } else { "h2" };
    keep_from_starting(&lab, chosen);
    lab.scaleup("recover --yes")
        .exits(1)
        .says(&format!("`recover --replace {chosen}` recovers from the next surviving member"));
    // The failed attempt has removed the other members from that survivor's log, so the operator must now confirm with
    // `--assume-dead` that the unreachable voter is dead.
    let next = format!("recover --yes --replace {chosen}");
    lab.scaleup(&next).exits(3).says(&format!("add --assume-dead {stray}"));
    lab.scaleup(&format!("{next} --assume-dead {stray}")).exits(0);
    assert_healthy_with_data(&lab, "h1 h2 h3");
}

#[test]
fn one_of_two_is_rebuilt_by_a_recovery_and_a_sole_member_is_restored() {
    let lab = cluster("h1 h2", "h1 h2");

    keep_from_starting(&lab, "h2");
    lab.scaleup("--yes").exits(1).says("`scaleup recover --replace h2` rebuilds it from the other member");
    lab.scaleup("recover --yes --replace h2").exits(0);
    assert_healthy_with_data(&lab, "h1 h2");

    lab.add_group("old_etcd", "h2");
    lab.scaleup("--yes").exits(0);
    lab.scaleup("snapshot FILE").exits(0);
    keep_from_starting(&lab, "h1");
    lab.scaleup("--yes").exits(1).says("`scaleup recover --from-snapshot FILE` restores a snapshot");
    lab.scaleup("recover --yes --from-snapshot FILE").exits(0);
    assert_healthy_with_data(&lab, "h1");
}

#[test]
fn a_member_that_fails_once_the_clusters_version_has_risen_is_rebuilt() {
    let all = "h1 h2 h3";
    let lab = Lab::for_rolls(all, LAST_3_5, "");
    lab.give_ca_key("h1");
    lab.etcdctl("h1", "put kept yes").exits(0);
    let upgrade = format!("--yes -e etcd_version={V3_6}");
    lab.scaleup(&format!("{upgrade} --limit h1,h2")).exits(0);
    let break_h3 = format!(
        "for _ in $(seq 300); do
           curl -s --cacert pki/ca.crt --cert pki/app.crt --key pki/app.key {}/version | grep -q 'cluster\":\"3.6' && break; sleep 0.2
         done
         $LAB_INSIDE on h3 sh -c 'systemctl stop etcd; mkdir -p {MEMBER}/.touch/in-the-way'; exit 1",
        Lab::endpoint("h1")
    );
    lab.insert_task("roll.yml", "Check that it runs as planned", &lab.operator_task(&break_h3));

    lab.scaleup(&format!("{upgrade} --playbooks playbooks"))
        .exits(1)
        .says("can't be rolled back")
        .says("with --replace h3");
    lab.scaleup(&format!("{upgrade} --replace h3")).exits(0);
    assert_healthy_with_data(&lab, all);
    lab.assert_version(all, V3_6);
}
