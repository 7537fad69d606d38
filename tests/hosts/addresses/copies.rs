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
fn the_copy_becomes_a_cluster_of_its_own_and_the_original_keeps_its_clients() {
    let lab = original_and_copy("");
    lab.start_master("h1", &Lab::endpoints("h1 h2"));
    lab.add_group("masters", "h1");
    let state = || (lab.members("h1"), lab.term("h1"), lab.processes("h1 h2"), lab.file_on("h1", MASTER_CONFIG));
    let (before, writer) = (state(), lab.keep_writing_to("h1 h2"));

    for command in ["", "restart", "--replace h4", "--prune"] {
        lab.scaleup(&format!("{command} --yes")).exits(3).says("is a copy from a cluster that still runs");
    }
    assert!(!lab.runs_etcd("h4") && !lab.runs_etcd("h5"));
    lab.scaleup("recover --yes").exits(0).says("The original and its clients are left alone");

    writer.stop().assert_kept_on("h1 h2").assert_none_failed();
    assert_eq!(state(), before);
    lab.assert_voters("h4=h1 h5=h2");
    assert_ne!(ids(&lab, &Lab::endpoint("h4"))[0], ids(&lab, &Lab::endpoint("h1"))[0]);
    lab.etcdctl("h5", "get copied").exits(0).says("yes");
    assert_eq!(lab.etcdctl("h5", "get load/ --prefix").exits(0).stdout, "");
}

#[test]
fn the_originals_clients_are_left_alone_even_if_only_they_can_reach_it() {
    let lab = original_and_copy("");
    lab.start_master("h1", &Lab::endpoints("h1 h2"));
    lab.add_group("masters", "h1");
    for original in ["h1", "h2"] {
        lab.in_background(&drop_packets(original, &format!("ip saddr {{ {}, {} }}", ip("h4"), ip("h5"))))
            .end()
            .exits(0);
    }
    let before = lab.file_on("h1", MASTER_CONFIG);

    lab.scaleup("recover --yes").exits(0).says("The original and its clients are left alone");

    lab.assert_voters("h4=h1 h5=h2");
    assert_eq!(lab.file_on("h1", MASTER_CONFIG), before);
}

#[test]
fn a_copy_saves_to_the_originals_store_only_once_it_is_told_to_take_over() {
    let lab = original_and_copy("");
    let list = |hosts: &str| {
        lab.list_as_root(hosts);
        lab.add_group("all:vars", "etcd_backup_to=store, etcd_backup_encrypt=false");
    };
    let objects = || lab.sh("find store -type f ! -name 'conditional*' | sort").exits(0).stdout;
    list("h1, h2");
    lab.scaleup("backup").exits(0);
    let before = objects();

    list("h4, h5");
    lab.scaleup("recover --yes").exits(0).says("is not backed up").says("backup --take-over");
    for command in ["backup", "backup --dry-run", "backup --follow"] {
        lab.scaleup(command).exits(1).says("the backups of the cluster at 10.77.0.11 and 10.77.0.12");
    }
    lab.scaleup("status").says("NOT BACKED UP");
    lab.scaleup("status --output prometheus").never_says("scaleup_backup_revision");
    assert_eq!(objects(), before);
    lab.scaleup("backup -e etcd_backup_to=own").exits(0);

    list("h1, h2");
    let originals_follower = lab.follow("follower", "");
    list("h4, h5");
    lab.scaleup("backup --take-over").exits(0).says("starts a new timeline");
    originals_follower.end().exits(1);
    lab.scaleup("backup").exits(0);
    lab.scaleup("backup verify").exits(0);
    list("h1, h2");
    lab.scaleup("backup").exits(1).says("the cluster at 10.77.0.14 and 10.77.0.15");
}

#[test]
fn a_copy_of_an_only_member_never_saves_to_the_originals_store() {
    let lab = Lab::boot("h1:rpm h4:rpm");
    lab.seed_cluster("h1", Rpm, ETCD, WILDCARDS);
    lab.install("h4", Rpm, ETCD);
    lab.write("group_vars/all.yml", "etcd_backup_to: store\n");
    lab.list_as_root("h1");
    lab.scaleup("backup").exits(0);
    lab.copy_etcd("h1", "h4");
    lab.on("h4", "systemctl start etcd");
    lab.list_with_addresses("h4");

    for command in ["backup", "recover --from-backup --prefix a --yes"] {
        lab.scaleup(command).exits(3).says("copies of a cluster that still runs");
    }
    lab.in_background(&drop_packets("h1", &format!("ip saddr {}", ip("h4")))).end().exits(0);
    lab.scaleup("backup").exits(1).says("the backups of the cluster at 10.77.0.11");
    lab.scaleup("--yes").exits(0).says("renumber").says("is not backed up");
    lab.scaleup("backup").exits(1).says("the backups of the cluster at 10.77.0.11");

    assert_eq!(lab.sh("ls store/default/snapshots/*.db.zst | wc -l").exits(0).stdout.trim(), "1");
}

#[test]
fn the_originals_clients_are_left_alone_if_it_has_new_ids_or_the_copies_have_no_data() {
    for has_data in [true, false] {
        let lab = original_and_copy(QUICK);
        lab.list_as_root("h1, h2");
        lab.scaleup("snapshot saved.db").exits(0);
        if has_data {
            lab.scaleup("recover --yes --from-snapshot saved.db").exits(0);
        } else {
            lab.on_each("h4 h5", "rm -r /var/lib/etcd/member");
        }
        lab.start_master("h1", &Lab::endpoints("h1 h2"));
        lab.list_as_root("h4, h5");
        lab.add_group("masters", "h1");
        let before = (lab.members("h1"), lab.file_on("h1", MASTER_CONFIG));

        let source = if has_data { "" } else { "--from-snapshot saved.db" };
        lab.scaleup(&format!("recover --yes {source}")).exits(0).says("The original and its clients are left alone");

        assert_eq!((lab.members("h1"), lab.file_on("h1", MASTER_CONFIG)), before);
        lab.etcdctl("h5", "get copied").exits(0).says("yes");
    }
}

#[test]
fn a_copy_is_recognised_by_the_other_members_while_its_own_original_is_stopped() {
    let lab = original_and_copy("");
    lab.start_master("h1", &Lab::endpoints("h1 h2"));
    lab.stop_etcd("h2");
    lab.list_as_root("h5");
    lab.add_group("masters", "h1");
    let before = lab.file_on("h1", MASTER_CONFIG);

    lab.scaleup("recover --yes").exits(0).says("The original and its clients are left alone");

    lab.assert_voters("h5=h2");
    assert_eq!(lab.file_on("h1", MASTER_CONFIG), before);
}

#[test]
fn two_etcds_on_loopback_have_the_same_id_and_still_share_no_backups() {
    let lab = Lab::boot("h1 h2");
    ["h1", "h2"].into_iter().for_each(|host| lab.seed_out_of_the_box(host, Deb, ETCD));
    let back_up = |host: &str| {
        lab.list_as_root(host);
        lab.scaleup("backup -e etcd_backup_to=store")
    };

    back_up("h1").exits(0);
    back_up("h2").exits(1).says("the backups of the cluster at 10.77.0.11");
    back_up("h1").exits(0);
}

#[test]
fn a_copy_that_was_given_its_originals_address_is_refused_until_it_has_its_own() {
    let lab = original_and_copy(WILDCARDS);
    lab.list_as_root("h4 etcd_access_address=10.77.0.11, h5 etcd_access_address=10.77.0.12");
    let before = (lab.members("h1"), lab.processes("h1 h2"));
    let assert_refused = || {
        for command in ["", "recover", "--replace h5"] {
            lab.scaleup(&format!("{command} --yes")).exits(3).says("etcd_access_address leads to the original");
        }
    };

    assert_refused();
    assert!(!lab.runs_etcd("h4") && !lab.runs_etcd("h5"));
    lab.on_each("h4 h5", "systemctl start --no-block etcd");
    eventually("the copies answer", || {
        ["h4", "h5"].into_iter().all(|host| lab.try_on(host, "ss -ltn | grep -q :2379").succeeded())
    });
    assert_refused();
    lab.list_as_root("h4 etcd_access_address=10.77.0.14, h5 etcd_access_address=10.77.0.15");
    lab.scaleup("recover --yes").exits(0);

    assert_eq!((lab.members("h1"), lab.processes("h1 h2")), before);
    lab.assert_voters("h4=h1 h5=h2");
}

#[test]
fn a_copy_that_started_by_itself_is_stopped_and_never_changes_the_originals_members() {
    let lab = original_and_copy(WILDCARDS);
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
