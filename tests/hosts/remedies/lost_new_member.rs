//! Tests the remedy for a second member that is lost permanently as it joins. Before etcd 3.4, that costs quorum.

use super::assert_healthy_with_data;
use crate::support::*;

#[test]
fn the_first_member_is_recovered_whether_its_second_never_started_or_had_led() {
    needs_etcd!(V3_3);
    let lab = Lab::boot("h1:rpm h2:rpm");
    lab.seed_cluster("h1", Rpm, V3_3, "");
    lab.etcdctl("h1", "put kept yes").exits(0);
    lab.list_as_root("h1, h2");

    lab.kill_before("join.yml", "Start etcd", "");
    lab.cut_power("h2");
    lab.scaleup("--yes")
        .exits(3)
        .says("until this host finishes joining")
        .says("permanently gone, run `scaleup recover`");
    lab.scaleup("recover --yes").exits(0);
    assert_healthy_with_data(&lab, "h1");

    lab.wipe_and_boot("h2:rpm");
    let etcdctl = Lab::etcdctl_line(&Lab::endpoint("h1"));
    let script =
        format!("{etcdctl} move-leader $({etcdctl} member list | grep h2 | cut -d, -f1); $LAB_INSIDE cut h2; false");
    lab.insert_task("join.yml", "Compare its data with a member's", &lab.operator_task(&script));
    lab.scaleup("--yes --playbooks playbooks").exits(1).says("the cluster has no quorum, run `scaleup recover`");
    lab.scaleup("recover --yes").exits(0);
    assert_healthy_with_data(&lab, "h1");
}
