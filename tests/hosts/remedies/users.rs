//! Tests the remedies that concern etcd's own authentication: adding a user for a new certificate, and turning
//! authentication off for an upgrade.

use super::command_in;
use crate::support::*;

fn with_authentication(version: &str) -> Lab {
    let lab = Lab::for_rolls("h1", version, "");
    for step in [
        "put kept yes",
        "user add root:secret",
        "user grant-role root root",
        "role add reader",
        "role grant-permission reader read kept",
        "auth enable",
    ] {
        lab.etcdctl("h1", step).exits(0);
    }
    lab
}

/// Runs a command that starts with `etcdctl`, as etcd's root user and with the etcdctl of `version`.
fn as_root(lab: &Lab, version: &str, command: &str) -> CommandOutput {
    let line = Lab::etcdctl_line(&Lab::endpoint("h1"));
    let (folder, arguments) = (cache().join("share/bin").join(version), command.strip_prefix("etcdctl ").unwrap());
    lab.sh(&format!("echo typed | ETCDCTL_API=3 {}/{line} --user root:secret {arguments}", folder.display()))
}

fn assert_a_new_certificate_gets_its_user(lab: &Lab, version: &str) {
    let issued = lab.scaleup("client-cert billing --dest-dir issued").exits(0);
    let tls = "--cacert issued/ca.crt --cert issued/billing.crt --key issued/billing.key";
    let read = || lab.sh(&format!("etcdctl --endpoints {} {tls} get kept", Lab::endpoint("h1")));
    read().exits(1).says("permission denied");

    // There is no terminal, so etcdctl must read any password that it asks for from standard input.
    as_root(lab, version, &format!("{} --interactive=false", command_in(&issued, "etcdctl user add"))).exits(0);
    as_root(lab, version, "etcdctl user grant-role billing reader").exits(0);
    read().exits(0).says("yes");
}

#[test]
fn a_new_certificate_gets_its_user_on_3_3() {
    needs_etcd!(V3_3);
    assert_a_new_certificate_gets_its_user(&with_authentication(V3_3), V3_3);
}

#[test]
fn a_new_certificate_gets_its_user_on_3_4_and_authentication_is_off_for_the_upgrade() {
    let lab = with_authentication(V3_4);
    assert_a_new_certificate_gets_its_user(&lab, V3_4);

    let upgrade = format!("--yes -e etcd_version={V3_5}");
    let option = command_in(&lab.scaleup(&upgrade).exits(3), "-e etcd_auth=false");
    lab.scaleup(&format!("{upgrade} {option}")).exits(0);
    lab.scaleup("--yes -e etcd_auth=true -e etcd_root_password=secret").exits(0);

    as_root(&lab, V3_5, "etcdctl endpoint status").exits(0).says(V3_5);
    as_root(&lab, V3_5, "etcdctl get kept").exits(0).says("yes");
    lab.etcdctl("h1", "get kept").exits(1).says("permission denied");
}
