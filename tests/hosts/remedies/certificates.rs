//! Tests the remedies that concern the CA's key, the CA bundle, and a certificate that etcd loads only at a restart.

use super::{assert_healthy_with_data, cluster};
use crate::support::*;

#[test]
fn the_only_ca_key_is_saved_and_supplied_and_the_ca_is_replaced() {
    let lab = cluster("h1", "h1");
    let assert_saved_key = |file: &str| {
        let public = |key: &str| lab.sh(&format!("openssl pkey -pubout -in {key}")).exits(0).stdout;
        assert_eq!(public(&format!("{file}.ca.key")), public("pki/ca.key"));
    };

    lab.scaleup("status").says("save it with `scaleup snapshot FILE --with-ca`");
    lab.scaleup("snapshot first.db --with-ca").exits(0);
    assert_saved_key("first.db");

    lab.on("h1", "rm /etc/etcd/ca/ca.key");
    lab.scaleup("snapshot second.db --with-ca").says("Supply its key with etcd_ca_key_file, or leave out --with-ca");
    lab.scaleup("snapshot second.db --with-ca -e etcd_ca_key_file=first.db.ca.key").exits(0);
    assert_saved_key("second.db");

    lab.assert_refused("h1", "rotate-certs --drop-old-ca").says("To start a rotation, run `scaleup rotate-certs --ca`");
    lab.write("etcd-ca-bundle.crt", "someone's notes");
    lab.scaleup("rotate-certs --yes --ca").exits(2).says("Name another file with --ca-bundle");
    lab.scaleup("rotate-certs --yes --ca --ca-bundle bundle.crt").exits(0);
    lab.scaleup("rotate-certs --yes --drop-old-ca").exits(0);
    lab.sh("rm -r pki").exits(0);
    lab.fetch_client_cert();
    lab.ask_as("h1", "pki/app", "bundle.crt").exits(0);
    assert_healthy_with_data(&lab, "h1");
}

/// A sole member keeps serving even if its peer certificate has expired.
#[test]
fn an_expired_certificate_that_is_mounted_by_itself_is_gone_after_the_restart() {
    let lab = Lab::boot("h1");
    lab.seed_cluster("h1", Podman, ETCD, "");
    lab.etcdctl("h1", "put kept yes").exits(0);
    lab.list_as_root("h1");
    let long_ago = "-startdate 20200101000000Z -enddate 20210101000000Z";
    lab.issue("ca", "pki/old", &format!("IP:{}", ip("h1")), "serverAuth,clientAuth", long_ago);
    for ending in ["crt", "key"] {
        let path = format!("/etc/etcd/peer.{ending}");
        lab.put("h1", &path, &lab.read(&format!("pki/old.{ending}")));
        lab.on("h1", &format!("sed -i 's|--net=host|& -v {path}:{path}|' /etc/systemd/system/etcd_container.service"));
    }
    lab.on("h1", "systemctl daemon-reload; systemctl restart etcd_container");
    lab.await_serving("h1", &Lab::endpoint("h1"));

    lab.scaleup("rotate-certs --yes").exits(0).says("Run `scaleup restart` afterwards");
    lab.scaleup("restart --yes").exits(0);

    assert_eq!(lab.shown("h1", 2380, "-checkend 86400"), "Certificate will not expire\n");
    assert_healthy_with_data(&lab, "h1");
}
