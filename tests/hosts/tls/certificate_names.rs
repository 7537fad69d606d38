//! Tests the subject alternative names in the certificates that scaleup issues.

use crate::support::*;

const NAMES: &str = "-ext subjectAltName";

#[test]
fn a_new_member_has_the_names_that_all_members_share_but_not_those_of_their_hosts() {
    let lab = Lab::boot("h1 h2 h4");
    lab.seed_with(&KUBESPRAY_HOST, "h1 h2", ETCD);
    // Each certificate has every member's name and address, as kubespray's do.
    let shared = "DNS:etcd.kube-system.svc,IP:192.0.2.7,DNS:h1,DNS:h2,IP:10.77.0.11,IP:10.77.0.12,IP:127.0.0.1";
    for (host, names) in [("h1", format!("{shared},DNS:one.example.com")), ("h2", shared.to_owned())] {
        lab.issue("ca", "pki/own", &names, "serverAuth,clientAuth", "");
        lab.put(host, &format!("/etc/ssl/etcd/ssl/member-{host}.pem"), &lab.read("pki/own.crt"));
        lab.put(host, &format!("/etc/ssl/etcd/ssl/member-{host}-key.pem"), &lab.read("pki/own.key"));
    }
    lab.list_as_root("h1, h2, h4");

    lab.scaleup("--yes").exits(0);

    let by_service = "--resolve etcd.kube-system.svc:2379:10.77.0.14 https://etcd.kube-system.svc:2379/version";
    lab.sh(&format!("curl -fsS --cacert pki/ca.crt --cert pki/app.crt --key pki/app.key {by_service}")).exits(0);
    let names = lab.shown("h4", 2379, NAMES);
    assert!(names.contains("192.0.2.7"), "{names}");
    for foreign in ["one.example.com", "DNS:h1", "10.77.0.12"] {
        assert!(!names.contains(foreign), "{names}");
    }
}

#[test]
fn a_name_that_an_error_asks_for_is_added_to_a_members_certificates_before_the_join() {
    let lab = Lab::boot("h1:rpm h2:rpm");
    lab.seed_cluster("h1", Rpm, ETCD, "");
    lab.on(
        "h1",
        "ip address add 10.77.0.31/24 dev eth0
         nft 'add table ip nat; add chain ip nat out { type nat hook postrouting priority 100; }'
         nft 'add rule ip nat out ip daddr 10.77.0.12 tcp dport 2380 snat to 10.77.0.31'",
    );
    lab.list_as_root("h1, h2");
    lab.assert_refused("h1", "").says("If h1's traffic arrives from another address").says("etcd_cert_alt_names");
    let process = lab.processes("h1");

    lab.list_as_root("h1 etcd_cert_alt_names=10.77.0.31, h2");
    lab.scaleup("--yes").exits(0).says("adds 10.77.0.31");

    lab.assert_voters("h1 h2");
    assert_eq!(lab.processes("h1"), process);
    for port in [2379, 2380] {
        let names = lab.shown("h1", port, NAMES);
        assert!(["10.77.0.31", "10.77.0.11", "DNS:h1"].iter().all(|name| names.contains(name)), "{names}");
    }
    lab.scaleup("--dry-run --exit-code").exits(0);
}
