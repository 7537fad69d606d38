//! Tests the remedies for a problem on a new member's host, or with a file that a setting names.

use super::{assert_healthy_with_data, cluster, command_in};
use crate::support::*;

#[test]
fn a_new_member_joins_once_its_key_is_known_its_data_is_given_up_and_its_unit_is_unmasked() {
    let lab = cluster("h1 h2", "h1");
    lab.seed_out_of_the_box("h2", Deb, ETCD);
    lab.etcdctl_near("h2", PLAIN_LOCALHOST, "put other data").exits(0);
    lab.inventory("h1", "h2");

    lab.sh(&format!("ssh-keygen -R h2; ssh-keygen -R {}", ip("h2"))).exits(0);
    let ssh = command_in(&lab.assert_refused("h1", "").says("host key of h2 is unknown"), "ssh -p");
    lab.write("agree", "#!/bin/sh\necho yes\n");
    lab.sh(&format!("chmod +x agree; SSH_ASKPASS=./agree SSH_ASKPASS_REQUIRE=force {ssh} true")).exits(0);

    lab.assert_refused("h1", "").says("--replace h2 to stop that etcd and set its data aside");
    lab.on("h2", "systemctl mask etcd; systemctl stop etcd");
    let unmask = command_in(&lab.scaleup("--yes --replace h2"), "systemctl unmask");
    lab.on("h2", &unmask);
    lab.scaleup("--yes --replace h2").exits(0);

    assert_healthy_with_data(&lab, "h1 h2");
    assert_eq!(lab.etcdctl("h2", "get other").exits(0).stdout, "");
}

#[test]
fn a_revocation_list_is_put_in_place_and_one_that_has_gone_is_taken_out_of_the_settings() {
    let lab = cluster("h1 h2", "h1");
    lab.issue("ca", "pki/revoked", "", "clientAuth", "");
    lab.sh("ca='openssl ca -config pki/openssl.cnf -cert pki/ca.crt -keyfile pki/ca.key'; $ca -revoke pki/revoked.crt
            $ca -gencrl -crldays 30 | openssl crl -outform DER -out list")
        .exits(0);

    let lists = "-e '{etcd_settings: {client-crl-file: /etc/etcd/client.crl, peer-crl-file: /etc/etcd/peer.crl}}'";
    lab.assert_refused("h1", lists).says("Put the file there first");
    lab.sh("ssh h1 tee /etc/etcd/client.crl /etc/etcd/peer.crl <list >/dev/null").exits(0);
    lab.scaleup(&format!("--yes {lists}")).exits(0);
    assert_healthy_with_data(&lab, "h1");
    assert!(!lab.ask_as("h1", "pki/revoked", "pki/ca.crt").succeeded());

    lab.on("h1", "rm /etc/etcd/peer.crl");
    lab.list_as_root("h1, h2");
    lab.assert_refused("h1", "")
        .says("remove the setting with etcd_settings={'peer-crl-file': None}")
        .says("first run scaleup with no new host listed");
    for hosts in ["h1", "h1, h2"] {
        lab.list_as_root(hosts);
        lab.add_group("all:vars", "etcd_settings={'peer-crl-file': None}");
        lab.scaleup("--yes").exits(0);
    }
    assert_healthy_with_data(&lab, "h1 h2");
}

#[test]
fn a_folder_that_etcd_may_not_write_to_is_given_to_its_user() {
    let lab = Lab::boot("h1 h2");
    lab.on("h1", "mkdir -m 777 /srv/log");
    lab.seed_cluster("h1", Deb, ETCD, "ETCD_WAL_DIR=/srv/log/wal\n");
    lab.etcdctl("h1", "put kept yes").exits(0);
    lab.on("h2", "mkdir /srv/log; touch /srv/log/notes");
    lab.list_as_root("h1, h2");

    lab.on("h2", &command_in(&lab.assert_refused("h1", "").says("no permission to write to /srv/log"), "chown"));
    lab.scaleup("--yes").exits(0);

    assert_healthy_with_data(&lab, "h1 h2");
    lab.on("h2", "grep -qa written /srv/log/wal/*.wal");
}
