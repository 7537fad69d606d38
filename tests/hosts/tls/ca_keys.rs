//! Tests that the CA's key does not stay on a host that has left.

use crate::support::*;

const KEY: &str = "/etc/etcd/ca/ca.key";

/// Lists every file on `host` that contains the key, whatever its name.
fn copies_on(lab: &Lab, host: &str, key: &str) -> String {
    let line = key.lines().nth(2).unwrap();
    lab.on(host, &format!("grep -rlsF -e '{line}' /etc /var/backups /var/lib/scaleup /root /run/scaleup /tmp || true"))
}

#[test]
fn a_retired_host_loses_the_key_and_the_copies_among_its_backups() {
    let lab = Lab::boot("h1:rpm h2:rpm");
    lab.list_as_root("h1, h2");
    lab.scaleup("--yes").exits(0);
    let first_key = lab.file_on("h1", KEY);
    // These two runs leave the new key among each host's backups too.
    lab.scaleup("rotate-certs --yes --ca").exits(0);
    lab.scaleup("rotate-certs --yes --drop-old-ca").exits(0);
    lab.fetch_client_cert();
    let key = lab.file_on("h1", KEY);
    assert!(copies_on(&lab, "h1", &key).contains("/var/backups/scaleup/"));
    lab.on("h2", &format!("rm {KEY}"));
    lab.list_as_root("h2");
    lab.add_group("old_etcd", "h1");

    // The copy of the key that the plan gives h2 disappears just before h1's is to be deleted.
    let spoil = format!("- command: rm {KEY}\n  delegate_to: h2");
    lab.insert_task("delete_ca.yml", "Delete the key", &spoil);
    lab.scaleup("--yes --playbooks playbooks").exits(1).says("no member is confirmed to have the key");
    assert_eq!(lab.file_on("h1", KEY), key);

    lab.scaleup("--yes").exits(0).says("deletes its copy of the CA's key");

    assert_eq!([copies_on(&lab, "h1", &key), copies_on(&lab, "h1", &first_key)], ["", ""]);
    assert_eq!(lab.file_on("h2", KEY), key);
    lab.assert_voters("h2");
    lab.scaleup("--dry-run --exit-code").exits(0).never_says("stays in");
}

#[test]
fn a_bootstrap_host_loses_the_key_as_it_hands_over() {
    let lab = Lab::boot("h1:rpm h2:rpm");
    lab.list_as_root("h2");
    lab.add_group("bootstrap_etcd", "h1");

    lab.on_terminal("", "y").exits(0);

    lab.fetch_client_cert();
    lab.assert_voters("h2");
    assert_eq!(copies_on(&lab, "h1", &lab.file_on("h2", KEY)), "");
}

#[test]
fn an_installers_copy_is_named_and_the_one_that_scaleup_made_of_it_is_deleted() {
    let lab = Lab::boot("h1:rpm h2:rpm h3:rpm");
    lab.seed_cluster("h1", Rpm, ETCD, "");
    let key = lab.file_on("h1", KEY);
    lab.list_as_root("h2");
    lab.add_group("old_etcd", "h1");
    lab.scaleup("--yes").exits(0).says(&format!("h1: the key of the cluster's CA stays in {KEY}"));
    assert_eq!([copies_on(&lab, "h1", &key), copies_on(&lab, "h2", &key)], [KEY; 2]);

    lab.list_as_root("h3");
    lab.add_group("old_etcd", "h2");
    lab.scaleup("--yes").exits(0);

    lab.assert_voters("h3");
    assert_eq!([copies_on(&lab, "h2", &key), copies_on(&lab, "h3", &key)], ["", KEY]);
}

#[test]
fn a_dead_host_is_said_to_keep_the_key() {
    let lab = Lab::boot("h1:rpm h2:rpm h3:rpm");
    lab.list_as_root("h1, h2, h3");
    lab.scaleup("--yes").exits(0);
    lab.cut_power("h3");
    lab.list_as_root("h1, h2");
    lab.scaleup("--dry-run --prune").exits(0).says("may still have the key");
    lab.add_group("old_etcd", "h3");

    lab.scaleup("--yes").exits(0).says("may still have the key").says("rotate-certs --ca");

    lab.scaleup("rotate-certs --yes --ca").exits(0);
}
