//! Tests that a copy of the hosts, beside an original that still runs, never disturbs the original.

use super::*;

/// Starts a cluster on h1 and h2 that has a client on h1, and copies the two to h4 and h5. The inventory lists the copies.
fn original_and_copy(more_settings: &str) -> Lab {
    let lab = Lab::boot("h1:rpm h2:rpm h4:rpm h5:rpm");
    lab.seed_cluster("h1 h2", Rpm, ETCD, more_settings);
    lab.install("h4 h5", Rpm, ETCD);
    lab.etcdctl("h1", "put copied yes").exits(0);
    lab.copy_etcd("h1", "h4");
    lab.copy_etcd("h2", "h5");
    lab.list_as_root("h4, h5");
    lab
}

#[test]
fn the_copy_becomes_a_cluster_of_its_own_and_the_original_keeps_its_clients_and_backups() {
    let lab = original_and_copy("");
    lab.start_master("h1", &Lab::endpoints("h1 h2"));
    lab.add_group("masters", "h1");
    lab.add_group("all:vars", "etcd_backup_to=store, etcd_backup_encrypt=false");
    let state = || (lab.members("h1"), lab.term("h1"), lab.processes("h1 h2"), lab.file_on("h1", MASTER_CONFIG));
    let (before, writer) = (state(), lab.keep_writing_to("h1 h2"));

    for command in ["", "restart", "--replace h4", "--prune"] {
        lab.scaleup(&format!("{command} --yes")).exits(3).says("is a copy from a cluster that still runs");
    }
    assert!(!lab.runs_etcd("h4") && !lab.runs_etcd("h5"));
    lab.scaleup("recover --yes").exits(0).says("The original and its clients are left alone");

    writer.stop().assert_kept_on("h1 h2").assert_none_failed();
    assert_eq!(state(), before);
    assert!(!lab.has_file("store/default/snapshots"));
    lab.assert_voters("h4=h1 h5=h2");
    assert_ne!(ids(&lab, &Lab::endpoint("h4"))[0], ids(&lab, &Lab::endpoint("h1"))[0]);
    lab.etcdctl("h5", "get copied").exits(0).says("yes");
    assert_eq!(lab.etcdctl("h5", "get load/ --prefix").exits(0).stdout, "");
}

#[test]
fn a_copy_that_started_by_itself_is_stopped_and_never_changes_the_originals_members() {
    let lab =
        original_and_copy("ETCD_LISTEN_CLIENT_URLS=https://0.0.0.0:2379\nETCD_LISTEN_PEER_URLS=https://0.0.0.0:2380\n");
    lab.on_each("h4 h5", "systemctl start --no-block etcd");
    lab.list_with_addresses("h4 h5");
    let before = (lab.members("h1"), lab.processes("h1 h2"));

    lab.scaleup("--yes").exits(3).says("is a copy from a cluster that still runs");
    lab.scaleup("recover --yes").exits(0);

    assert_eq!((lab.members("h1"), lab.processes("h1 h2")), before);
    lab.assert_voters("h4=h1 h5=h2");
    lab.etcdctl("h5", "put only here").exits(0);
    assert_eq!(lab.etcdctl("h1", "get only").exits(0).stdout, "");
}

#[test]
fn an_inventory_that_mixes_originals_and_copies_is_refused() {
    let lab = original_and_copy("");
    lab.list_as_root("h1, h5");

    for command in ["", "recover", "--replace h5"] {
        lab.assert_refused("h1 h2", command).says("List either the originals or their copies");
    }
}

#[test]
fn an_original_that_comes_back_after_the_recovery_stays_apart() {
    let lab = original_and_copy(QUICK);
    ["h1", "h2"].into_iter().for_each(|host| lab.cut_power(host));
    lab.scaleup("recover --yes").exits(0);

    lab.power_on("h1 h2");

    lab.await_serving("h1", &Lab::endpoint("h1"));
    lab.assert_voters("h1 h2");
    lab.assert_voters("h4=h1 h5=h2");
}
