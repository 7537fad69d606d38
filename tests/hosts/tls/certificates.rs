//! Tests where certificates come from, and which are refused.

use crate::support::*;

const BOTH: &str = "serverAuth,clientAuth";

fn has_ca_key(lab: &Lab, host: &str) -> bool {
    let key = lab.read("pki/ca.key");
    lab.try_on(host, &format!("grep -rqF '{}' /etc /var/backups /tmp /root /home", key.lines().nth(3).unwrap()))
        .succeeded()
}

#[test]
fn the_ca_key_is_found_on_whichever_host_has_the_right_one() {
    let lab = Lab::boot("h1 h2 h3 h4");
    lab.seed_cluster("h1 h2 h3", Deb, ETCD, "");
    lab.make_ca("decoy");
    lab.put("h1", "/etc/etcd/ca/ca.key", &lab.read("pki/decoy.key"));
    lab.put("h1", "/etc/etcd/ca/ca.crt", &lab.read("pki/decoy.crt"));
    lab.inventory("h[1:3]", "h4");

    lab.scaleup("--yes --diff -v").exits(0).says("the CA whose key is on h3").never_says("PRIVATE KEY");

    lab.assert_voters("h1 h2 h3 h4");
    assert!(has_ca_key(&lab, "h3") && !has_ca_key(&lab, "h4"));
    lab.sh(
        "ssh h4 cat /etc/etcd/server.crt | openssl verify -CAfile pki/ca.crt -verify_ip 10.77.0.14 -purpose sslclient",
    )
    .exits(0);
}

#[test]
fn a_missing_ca_key_can_come_from_the_operators_machine_and_stays_there() {
    let lab = Lab::boot("h1 h2");
    lab.seed_cluster("h1", Deb, ETCD, "");
    lab.on("h1", "rm /etc/etcd/ca/*");
    lab.make_ca("other");
    lab.inventory("h1", "h2");

    lab.assert_refused("h1", "").says("no listed host has the key of the cluster's CA").says("etcd_ca_key_file");
    lab.scaleup("client-cert app2 --dest-dir out").exits(3).says("no listed host has the key");
    lab.assert_refused("h1", "-e etcd_ca_key_file=pki/other.key -e etcd_ca_cert_file=pki/other.crt")
        .says("not one that the members trust");
    lab.scaleup("--yes -e etcd_ca_key_file=pki/ca.key").exits(0).says("on this machine");

    lab.assert_voters("h1 h2");
    assert!(!has_ca_key(&lab, "h1") && !has_ca_key(&lab, "h2"));
}

#[test]
fn a_plaintext_member_is_converted_with_the_operators_ca() {
    let lab = Lab::boot("h1 h2");
    lab.seed_out_of_the_box("h1", Deb, ETCD);
    lab.make_cluster_ca();
    lab.inventory("h1", "h2");

    lab.scaleup("--yes -e 'etcd_ca_key_file=pki/ca.key etcd_ca_cert_file=pki/ca.crt'").exits(0).never_says("new CA");

    lab.assert_voters("h1 h2");
    assert!(!has_ca_key(&lab, "h1") && !has_ca_key(&lab, "h2"));
}

fn ready_made_certificates_are_checked_and_then_placed(version: &str) {
    let lab = Lab::boot("h1:rpm h2:rpm");
    lab.seed_cluster("h1", Rpm, version, "");
    lab.on("h1", "rm /etc/etcd/ca/*");
    lab.on("h2", "ip address add 10.77.0.22/24 dev eth0");
    lab.make_ca("other");
    lab.inventory("h1", "h2 etcd_certs_dir=certs");
    let own = "IP:10.77.0.12";

    lab.issue("ca", "certs/h2/server", own, "serverAuth", "");
    lab.assert_refused("h1", "").says("certs/h2/peer.crt is missing");
    for (ca, usages, options, complaint) in [
        ("other", BOTH, "", "was not issued by a CA that the members trust"),
        ("ca", "serverAuth", "", "lacks the clientAuth usage"),
        ("ca", BOTH, "-startdate 20900101000000Z -enddate 20910101000000Z", "is not valid until 2090-01-01"),
        ("ca", BOTH, "-startdate 20100101000000Z -enddate 20110101000000Z", "expired on 2011-01-01"),
    ] {
        lab.issue(ca, "certs/h2/peer", own, usages, options);
        lab.assert_refused("h1", "").says(&format!("error: h2: certs/h2/peer.crt {complaint}"));
    }
    lab.issue("ca", "certs/h2/peer", own, BOTH, "");
    lab.write("host_vars/h2/moved.yml", "etcd_access_address: 10.77.0.22\n");
    lab.assert_refused("h1", "").says("server.crt does not name 10.77.0.22").says("peer.crt does not name 10.77.0.22");
    lab.sh("rm -r host_vars/h2").exits(0);

    lab.scaleup("--yes").exits(0).says("warning: h2: certs/h2/server.crt lacks the clientAuth usage");
    lab.assert_voters("h1 h2");
    assert_eq!(lab.on("h2", "cat /etc/etcd/peer.crt"), lab.read("certs/h2/peer.crt").trim());
}

#[test]
fn ready_made_certificates_on_current_etcd() {
    ready_made_certificates_are_checked_and_then_placed(ETCD);
}

#[test]
fn ready_made_certificates_on_3_2() {
    needs_etcd!(V3_2);
    ready_made_certificates_are_checked_and_then_placed(V3_2);
}

#[test]
fn client_cert_prints_an_etcdctl_line_that_works() {
    let lab = Lab::boot("h1");
    lab.seed_cluster("h1", Deb, ETCD, "");
    lab.inventory("h1", "");

    lab.scaleup("client-cert web --dest-dir 'my certs' --dry-run").exits(0).says("Would write");
    lab.sh("test ! -e 'my certs'").exits(0);
    let printed = lab.scaleup("client-cert web --dest-dir 'my certs'").exits(0).stdout;

    lab.sh(&format!("cd /; {}", printed.lines().last().unwrap())).exits(0).says("is healthy");
    assert_eq!(lab.sh("stat -c %a 'my certs/web.key'").stdout, "600\n");
    lab.sh("openssl x509 -in 'my certs/web.crt' -noout -purpose").says("SSL client : Yes").says("SSL server : No");
    lab.scaleup("client-cert web --dest-dir 'my certs'").exits(2).says("already exists");
    lab.scaleup("client-cert db --dest-dir 'my certs'").exits(0);
}

#[test]
fn uri_and_email_names_survive_a_renewal_and_a_rebuild() {
    let lab = Lab::boot("h1 h2");
    lab.seed_cluster("h1 h2", Deb, ETCD, "");
    lab.inventory("h1, h2", "");
    lab.place_certificates("h1", "IP:10.77.0.11,DNS:h1,URI:spiffe://example.com/etcd,email:ops@example.com");
    let certificate = || lab.on("h1", "cat /etc/etcd/server.crt");

    for command in ["rotate-certs --yes", "--yes --replace h1"] {
        let before = certificate();
        lab.scaleup(command).exits(0);
        assert_ne!(certificate(), before);
        lab.write("now.crt", &certificate());
        lab.sh("openssl x509 -in now.crt -noout -text")
            .says("URI:spiffe://example.com/etcd")
            .says("email:ops@example.com");
    }
    lab.assert_voters("h1 h2");
}
