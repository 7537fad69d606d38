//! Tests the remedies for one member of several that is stray, has an insecure port, hangs, or has lost its log.

use super::{add_stray_member, assert_healthy_with_data, cluster};
use crate::support::*;

const ALL: &str = "h1 h2 h3";

#[test]
fn a_stray_learner_is_pruned_and_a_lax_port_is_closed_under_a_guard() {
    let lab = cluster(ALL, ALL);

    add_stray_member(&lab, "--learner");
    lab.scaleup("status").says("remove the member with `scaleup --prune`");
    lab.assert_refused(ALL, "").says("Finish that join, or remove the member with --prune");
    lab.scaleup("--yes --prune").exits(0);
    assert_healthy_with_data(&lab, ALL);

    let anonymous = format!("etcdctl --endpoints {} --cacert pki/ca.crt get kept", Lab::endpoint("h2"));
    let loosen = "sed -i '/^ETCD_CLIENT_CERT_AUTH/d; /^ETCD_TRUSTED_CA_FILE/d' /etc/default/etcd";
    lab.on("h2", &format!("{loosen}; systemctl restart etcd"));
    eventually("h2 lets anyone in", || lab.sh(&anonymous).succeeded());
    lab.scaleup("status")
        .says("h2: its client port does not require a certificate")
        .says("Set trusted-ca-file and client-cert-auth in its config, and restart it under `scaleup guard`");
    lab.on("h2", r"printf 'ETCD_TRUSTED_CA_FILE=/etc/etcd/ca.crt\nETCD_CLIENT_CERT_AUTH=true\n' >>/etc/default/etcd");
    lab.guard("h2 -- ssh h2 systemctl restart etcd").exits(0);
    assert_healthy_with_data(&lab, ALL);
    assert!(!lab.sh(&anonymous).succeeded());
}

#[test]
fn a_member_is_rebuilt_that_has_no_log_or_hangs_or_is_given_up_while_all_are_stopped() {
    let lab = cluster(ALL, ALL);
    lab.give_ca_key("h1");

    lab.on("h1", &format!("rm -r {MEMBER}/wal"));
    lab.scaleup("restart --yes --limit h1").says("would create an empty cluster").says("with --replace h1");
    lab.scaleup("--yes --replace h1").exits(0);
    assert_healthy_with_data(&lab, ALL);
    lab.on("h1", &format!("grep -qa kept {MEMBER}/wal/*.wal"));

    lab.make_leader("h1");
    lab.on("h2", "pkill -STOP -x etcd");
    lab.scaleup("--yes").exits(3).says("h2: this member's health is unknown").says("with --replace h2");
    lab.scaleup("--yes --replace h2").exits(0);
    assert_healthy_with_data(&lab, ALL);

    let former = lab.member_id("h3");
    lab.stop_etcd(ALL);
    lab.scaleup("recover --yes --replace h3").exits(3).says("Run `scaleup --replace h3`, without `recover`");
    lab.scaleup("--yes --replace h3").exits(0);
    assert_healthy_with_data(&lab, ALL);
    assert_ne!(lab.member_id("h3"), former);
}
