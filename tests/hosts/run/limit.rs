//! Tests `--limit`, with a site's own inventory folder.

use crate::support::*;

const VAULT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/inventories/vault");

/// This script makes a host count every incoming attempt at a TCP connection.
const COUNT_CONNECTIONS: &str = "nft 'add table inet door; add counter inet door knocks
    add chain inet door in { type filter hook input priority 0; }
    add rule inet door in tcp flags syn counter name knocks'";

#[test]
fn a_limit_narrows_what_is_changed_and_only_etcd_hosts_are_contacted() {
    let lab = Lab::boot("h1 h2 h3");
    lab.seed_cluster("h1", Deb, ETCD, "");
    lab.install("h2 h3", Deb, ETCD);
    lab.on("h3", COUNT_CONNECTIONS);
    let connection_count = || lab.on("h3", "nft list counter inet door knocks");
    let config = format!("[defaults]\ninventory = site\nremote_user = admin\nvault_password_file = {VAULT}/password\n");
    lab.sh("mv ~/.ssh/id_ed25519 site-key; rm ~/.ssh/id_ed25519.pub").exits(0);
    lab.write("ansible.cfg", &format!("{config}private_key_file = site-key\n[privilege_escalation]\nbecome = yes\n"));
    lab.write("site/1-static", &format!("[etcd]\nh1\n[nodes]\nweb[1:10000] ansible_host={}\n", ip("h3")));
    lab.write("site/2-dynamic", "#!/bin/sh\necho '{\"new_etcd\": [\"h2\"], \"_meta\": {\"hostvars\": {}}}'\n");
    lab.write("site/host_vars/h2.yml", "etcd_data_dir: /var/lib/{{ hidden }}\n");
    lab.sh(&format!("chmod +x site/2-dynamic; mkdir site/group_vars; cp {VAULT}/sealed-vars.yml site/group_vars/all"))
        .exits(0);
    let scaleup = |arguments: &str| lab.sh(&format!("{} {arguments}", env!("CARGO_BIN_EXE_scaleup")));

    let ran = scaleup("--dry-run --diff").exits(0).says("+ join").says("ETCD_DATA_DIR=");
    ran.says("(vaulted)").never_says("swordfish");
    scaleup("--dry-run --diff --output json").exits(0).says("(vaulted)").never_says("swordfish");
    assert!(connection_count().contains("packets 0 "), "none of the 10,000 other hosts is contacted");

    lab.write("site/3-more.yml", "new_etcd:\n  hosts:\n    h3:\n");
    let before = (lab.disks("h3"), lab.processes("h1 h3"));
    let ran = scaleup("--yes -v --limit 'new_etcd:!h3'").exits(0).says("voters 1 → 2");
    ran.says("still to join: h3").says("2 voters").never_says("swordfish");
    lab.assert_voters("h1 h2");
    assert_eq!(lab.received("h2", "ETCD_DATA_DIR"), "/var/lib/swordfish-42");
    assert_eq!((lab.disks("h3"), lab.processes("h1 h3")), before);
    assert!(!connection_count().contains("packets 0 "), "a host outside --limit is still looked at");
    scaleup("--dry-run --exit-code --limit h2").exits(0).says("Nothing to do within --limit");

    lab.write("site/4-leaving", "[old_etcd]\nh1\n");
    scaleup("--dry-run --limit h1,h3")
        .exits(3)
        .says("h2: this host is outside --limit, but it must take over the CA's key");

    lab.write("site/4-leaving", "[old_etcd]\nh2\n");
    scaleup("--yes --limit h2").exits(3).says("before its replacement has joined").says("Add h3 to --limit");
    scaleup("--yes --limit h3").exits(0).says("voters 2 → 3").says("still to be removed: h2");
    lab.assert_voters("h1 h2 h3");
    scaleup("--yes --limit old_etcd").exits(0).says("voters 3 → 2");
    lab.assert_voters("h1 h3");

    lab.on("h1", "find /etc/etcd -name ca.key -delete");
    scaleup("--dry-run --new-ca --limit h3")
        .exits(3)
        .says("h1: this host is outside --limit, but every member must restart");
}
