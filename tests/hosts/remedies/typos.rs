//! Tests the remedies for command lines that lack a flag, have one too many, or name the wrong host or file.

use super::{assert_healthy_with_data, cluster};
use crate::support::*;

#[test]
fn each_slip_is_corrected_as_its_message_says() {
    let lab = cluster("h1 h2", "h1");
    lab.list_as_root("h1, h2");
    lab.write("not-facts", "text");
    for (slip, status, remedy, corrected) in [
        ("snapshot a.db --from h2", 3, "Name another host with --from", "snapshot a.db --from h1"),
        ("snapshot - --with-ca", 2, "Name a file", "snapshot b.db --with-ca"),
        ("--dry-run --facts not-facts", 2, "`scaleup gather`", "gather facts.tgz"),
        ("--facts facts.tgz", 2, "Add --dry-run", "--facts facts.tgz --dry-run"),
        ("--exit-code --limit h1", 2, "Add --dry-run", "--exit-code --limit h1 --dry-run"),
        ("--dry-run --ca-bundle cas.crt", 2, "Add --new-ca", "--dry-run --ca-bundle cas.crt --new-ca"),
        ("--dry-run --playbooks own/playbooks", 2, "`scaleup init DIR`", "init own"),
        ("--prune restart", 2, "Use them with no command", "--dry-run --prune --playbooks own/playbooks"),
        ("recover --from-snapshot a.db --only join", 2, "Leave out", "recover --yes --from-snapshot a.db"),
    ] {
        lab.scaleup(slip).exits(status).says(remedy);
        lab.scaleup(corrected).exits(0);
    }
    lab.sh("etcdutl snapshot status b.db; test -s b.db.ca.key").exits(0);
    assert_healthy_with_data(&lab, "h1 h2");
}

#[test]
fn a_client_that_cannot_be_seen_is_vouched_for_and_one_that_is_the_last_is_left_for_later() {
    let lab = Lab::boot("h1 h2 h3");
    lab.make_cluster_ca();
    lab.list_as_root("h1");
    lab.add_group(
        "all:vars",
        &format!("etcd_version={ETCD}, etcd_ca_cert_file=pki/ca.crt, etcd_ca_key_file=pki/ca.key"),
    );
    lab.add_group("masters", "h5");
    lab.scaleup("--yes").exits(3).says("add --bootstrap");
    lab.scaleup("--yes --bootstrap").exits(0);
    lab.assert_voters("h1");

    lab.start_master("h3", &Lab::endpoints("h1"));
    lab.add_group("masters", "h3");
    lab.add_group("etcd", "h2");
    let config = lab.file_on("h3", MASTER_CONFIG);
    lab.scaleup("--dry-run").exits(0).says("add --skip clients");
    lab.scaleup("--yes --skip clients").exits(0);
    lab.assert_voters("h1 h2");
    assert_eq!(lab.file_on("h3", MASTER_CONFIG), config);
}
