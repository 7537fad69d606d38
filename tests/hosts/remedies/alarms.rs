//! Tests the remedies for the NOSPACE and CORRUPT alarms.

use super::{assert_healthy_with_data, cluster};
use crate::support::*;

/// Raises an alarm with the same request that a member sends when it finds the fault.
fn raise(lab: &Lab, alarm: &str) {
    let member = &lab.status("h1")["header"]["member_id"];
    lab.sh(&format!(
        r#"curl -fsS --noproxy '*' --cacert pki/ca.crt --cert pki/app.crt --key pki/app.key {}/v3/maintenance/alarm \
             --data '{{"action": "ACTIVATE", "memberID": "{member}", "alarm": "{alarm}"}}'"#,
        Lab::endpoint("h1")
    ))
    .exits(0);
    assert!(!lab.etcdctl("h1", "put refused yes").succeeded());
}

#[test]
fn nospace_is_cured_once_the_dead_member_is_removed_and_then_its_successor_joins() {
    let lab = cluster("h1 h2 h3", "h1 h2 h3");
    lab.give_ca_key("h1");
    lab.make_leader("h1");
    raise(&lab, "NOSPACE");
    lab.cut_power("h3");
    lab.power_on("h4");
    let list = |wanted: &str| {
        lab.list_as_root(wanted);
        lab.add_group("old_etcd", "h3");
    };

    list("h1, h2, h4");
    lab.assert_refused("h1 h2", "").says("Run `scaleup defrag`").says("with no new host listed");
    list("h1, h2");
    lab.scaleup("--yes").exits(0);
    lab.scaleup("defrag --yes").exits(0);
    assert_healthy_with_data(&lab, "h1 h2");

    list("h1, h2, h4");
    lab.scaleup("--yes").exits(0);
    assert_healthy_with_data(&lab, "h1 h2 h4");
}

#[test]
fn a_sole_members_corrupt_alarm_is_disarmed_or_ends_with_a_restore() {
    let lab = cluster("h1", "h1");
    lab.scaleup("snapshot BACKUP").exits(0);

    raise(&lab, "CORRUPT");
    lab.scaleup("--yes").exits(3).says("run `etcdctl alarm disarm`");
    lab.etcdctl("h1", "alarm disarm").exits(0);
    lab.scaleup("--yes").exits(0);
    assert_healthy_with_data(&lab, "h1");

    raise(&lab, "CORRUPT");
    lab.scaleup("--yes").exits(3).says("`scaleup recover --from-snapshot BACKUP`");
    lab.scaleup("recover --yes --from-snapshot BACKUP").exits(0);
    assert_healthy_with_data(&lab, "h1");
}

#[test]
fn a_survivor_that_is_doubted_under_the_corrupt_alarm_is_passed_over() {
    let lab = cluster("h1 h2 h3 h4", "h1 h2 h3 h4");
    lab.give_ca_key("h2");
    raise(&lab, "CORRUPT");
    ["h1", "h4"].iter().for_each(|host| lab.cut_power(host));
    lab.list_as_root("h2, h3");
    lab.add_group("old_etcd", "h1, h4");

    let plan = lab.scaleup("recover --dry-run").exits(0).says("If this is the damaged member, name it with --replace");
    let (doubted, other) = if plan.stdout.contains("! recover  h2") { ("h2", "h3") } else { ("h3", "h2") };
    lab.scaleup(&format!("recover --yes --replace {doubted}")).exits(0).says(&format!("! recover  {other}"));
    assert_healthy_with_data(&lab, "h2 h3");
}
