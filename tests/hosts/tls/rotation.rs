//! Tests renewing certificates, replacing the CA, and recovering after they have expired.

use crate::support::*;

const ALL: &str = "h1 h2 h3";
const NAMES: &str = "-subject -ext subjectAltName";
const MASTERS_CERTIFICATE: &str = "/etc/origin/master/master.etcd-client.crt";
const LONG_AGO: &str = "-startdate 20200101000000Z -enddate 20210101000000Z";

fn on_each_port(lab: &Lab, options: &str) -> Vec<String> {
    ALL.split(' ').flat_map(|host| [2379, 2380].map(|port| lab.shown(host, port, options))).collect()
}

#[test]
fn certificates_are_renewed_without_a_restart_and_the_ca_is_replaced_in_two_steps() {
    let lab = Lab::for_rolls(ALL, ETCD, "");
    lab.start_master("h3", &Lab::endpoints("h3 h1 h2"));
    lab.add_group("masters", "h3");
    // Some installers protect a key with this owner and mode.
    lab.on("h1", "chown root:etcd /etc/etcd/*.key; chmod 640 /etc/etcd/*.key");
    lab.reissue("h2", "-days 9");
    let (writer, elections, processes) = (lab.keep_writing_to(ALL), lab.elections(ALL), lab.processes(ALL));
    let masters = |options: &str| lab.on("h3", &format!("openssl x509 -noout {options} -in {MASTERS_CERTIFICATE}"));
    let (names, mut keys, masters_key) = (on_each_port(&lab, NAMES), on_each_port(&lab, "-pubkey"), masters("-pubkey"));
    let mut renewed = || {
        let before = std::mem::replace(&mut keys, on_each_port(&lab, "-pubkey"));
        before.iter().zip(&keys).map(|(before, now)| if before == now { '-' } else { '+' }).collect::<String>()
    };

    lab.scaleup("status").exits(0).says("h2: a certificate is valid only until").says("`scaleup rotate-certs`");
    let disks = lab.disks(ALL);
    for flags in ["", "--ca", "--ca --diff"] {
        lab.scaleup(&format!("rotate-certs --dry-run --exit-code {flags}")).exits(4);
    }
    lab.assert_refused(ALL, "rotate-certs --drop-old-ca").says("no rotation of the CA is under way");
    lab.scaleup("rotate-certs --yes --expiring-within 3d").exits(0).says("Nothing to do");
    assert_eq!(lab.disks(ALL), disks);
    lab.scaleup("rotate-certs --yes --expiring-within 30d").exits(0).never_says("repoint");
    assert_eq!(renewed(), "--++--");
    lab.scaleup("rotate-certs --yes").exits(0);
    assert_eq!((renewed().as_str(), lab.processes(ALL)), ("++++++", processes));
    assert_ne!(masters("-pubkey"), masters_key);
    lab.assert_master_lists("h3", &Lab::endpoints("h3 h1 h2"));

    // The writer trusts only the old CA, and has a certificate from it.
    lab.scaleup("rotate-certs --yes --ca").exits(0).says("the old CA stays trusted");
    assert_eq!(renewed(), "++++++");
    assert!(on_each_port(&lab, "-issuer").iter().chain([&masters("-issuer")]).all(|issuer| issuer.contains("scaleup")));
    lab.assert_master_lists("h3", &Lab::endpoints("h3 h1 h2"));
    lab.scaleup("rotate-certs --dry-run --exit-code --ca").exits(0);
    lab.scaleup("status").exits(0).says("the old one is still trusted");
    lab.scaleup("client-cert app --dest-dir new").exits(0);
    for host in ALL.split(' ') {
        lab.ask_as(host, "pki/app", "pki/ca.crt").exits(0);
        lab.ask_as(host, "new/app", "etcd-ca-bundle.crt").exits(0);
    }
    let writes = writer.stop();

    lab.scaleup("rotate-certs --drop-old-ca").exits(2).says("LOCKED OUT").says("no terminal to ask for confirmation");
    lab.sh("mv pki old; cp -r new pki").exits(0);
    let writer = lab.keep_writing_to(ALL);
    lab.scaleup("rotate-certs --drop-old-ca --yes --assume-ready 10.77.0.1").exits(0);
    for host in ALL.split(' ') {
        assert!(!lab.ask_as(host, "old/app", "etcd-ca-bundle.crt").succeeded());
        assert_eq!(
            lab.on(host, "grep -c BEGIN /etc/etcd/ca.crt; ls /etc/etcd/ca /var/lib/scaleup | xargs"),
            "1\n/etc/etcd/ca: ca.crt ca.key /var/lib/scaleup:"
        );
    }
    assert_eq!(lab.on("h3", "grep -c BEGIN /etc/origin/master/master.etcd-ca.crt"), "1");
    lab.assert_master_lists("h3", &Lab::endpoints("h3 h1 h2"));
    assert_eq!((on_each_port(&lab, NAMES), masters("-subject").replace(' ', "")), (names, "subject=CN=lab".into()));
    writes.assert_kept_on(ALL);
    writer.stop().assert_kept_on(ALL);
    lab.assert_elections(ALL, elections);
    lab.scaleup("rotate-certs --yes").exits(0).says("whose key is on h1, h2, h3");
}

#[test]
fn a_cluster_whose_certificates_or_ca_have_expired_is_revived() {
    let lab = Lab::for_rolls(ALL, V3_4, "");
    lab.etcdctl("h1", "put kept yes").exits(0);
    let restart = |running: &str| {
        lab.stop_etcd(ALL);
        lab.on_each(running, "systemctl start --no-block etcd");
    };
    ALL.split(' ').for_each(|host| lab.reissue(host, LONG_AGO));
    restart("h1 h2");
    assert!(!lab.etcdctl("h1", "--command-timeout 1s get kept").succeeded());
    lab.scaleup("status").exits(3).says("`scaleup rotate-certs`");

    let processes = lab.processes("h1 h2");
    lab.scaleup("rotate-certs --yes --expiring-within 30d").exits(0).says("~ revive");
    lab.assert_voters(ALL);
    assert_eq!(lab.processes("h1 h2"), processes);

    let expire = "cd pki; openssl x509 -in ca.crt -key ca.key -days -1 -out expired.crt";
    lab.sh(expire).exits(0);
    for host in ALL.split(' ') {
        lab.put(host, "/etc/etcd/ca.crt", &lab.read("pki/expired.crt"));
    }
    lab.put("h3", "/etc/etcd/ca/ca.crt", &lab.read("pki/expired.crt"));
    restart(ALL);
    lab.scaleup("rotate-certs --yes").exits(3).says("rotate-certs --ca");
    lab.scaleup("rotate-certs --yes --ca").exits(0).says("all restart together");
    lab.sh("rm -r pki").exits(0);
    lab.fetch_client_cert();
    lab.assert_voters(ALL);
    lab.etcdctl("h2", "get kept").exits(0).says("yes");
}

#[test]
fn with_the_old_cas_key_lost_the_servers_certificates_wait_for_the_drop() {
    let lab = Lab::for_rolls("h1", ETCD, "");
    lab.on("h1", "rm /etc/etcd/ca/*");
    lab.assert_refused("h1", "rotate-certs").says("etcd_certs_dir");
    lab.issue("ca", "certs/h1/server", &format!("IP:{}", ip("h1")), "serverAuth,clientAuth", "");
    lab.issue("ca", "certs/h1/peer", &format!("IP:{}", ip("h1")), "serverAuth,clientAuth", "");
    lab.scaleup("rotate-certs --yes -e etcd_certs_dir=certs").exits(0);
    let supplied = lab.sh("openssl x509 -noout -serial -in certs/h1/server.crt").stdout;
    assert_eq!(lab.shown("h1", 2379, "-serial"), supplied);

    lab.scaleup("rotate-certs --yes --ca").exits(0).says("change only with --drop-old-ca");
    assert_eq!(lab.shown("h1", 2379, "-serial"), supplied);
    lab.assert_voters("h1");
    lab.scaleup("rotate-certs --yes --drop-old-ca").exits(0);
    assert!(lab.shown("h1", 2379, "-issuer").contains("scaleup"));
    lab.sh("rm -r pki").exits(0);
    lab.fetch_client_cert();
    lab.assert_voters("h1");
}
