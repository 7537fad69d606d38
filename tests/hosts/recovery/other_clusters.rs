//! Tests inventories and snapshots that have been mixed up between two clusters.

use crate::support::*;

#[test]
fn no_group_gives_up_a_member_of_another_cluster() {
    let lab = Lab::boot("h1 h2 h3 h4");
    lab.seed_cluster("h1", Deb, ETCD, "");
    lab.seed_under_same_ca("h2 h3 h4", Deb, ETCD, "", ip);
    lab.put_numbered("h2", 1..=3);
    let production = lab.processes("h2 h3 h4");

    lab.inventory("h1", "");
    lab.add_group("broken_etcd", "h2, h3");
    lab.assert_refused("h1", "").says("h2: its etcd is a member of another cluster, with h3 and h4");
    lab.scaleup("snapshot staging.db").exits(0);
    lab.assert_refused("h1", "recover --from-snapshot staging.db").says("member of another cluster");
    lab.inventory("h1", "");
    lab.add_group("old_etcd", "h2, h3");
    lab.scaleup("--yes").exits(0).says("left alone");
    assert_eq!(lab.processes("h2 h3 h4"), production);

    lab.stop_etcd("h2");
    lab.inventory("h1", "");
    lab.add_group("broken_etcd", "h2");
    lab.assert_refused("h1", "").says("--replace h2");
    lab.scaleup("--yes --replace h2").exits(0);
    lab.assert_voters("h1 h2");
    lab.assert_has_numbered("h3 h4", 3);
}

#[test]
fn no_group_gives_up_the_only_member_of_another_cluster_even_if_it_is_stopped() {
    let lab = Lab::boot("h1 h2 h3");
    lab.seed_cluster("h1 h2", Deb, ETCD, "");
    lab.give_ca_key("h1");
    lab.seed_under_same_ca("h3", Deb, ETCD, "", ip);
    lab.put_numbered("h3", 1..=3);
    lab.stop_etcd("h3");
    lab.inventory("h1, h2", "");
    lab.add_group("broken_etcd", "h3");

    lab.assert_refused("h1 h2", "").says("--replace h3");
    lab.scaleup("snapshot own.db").exits(0);
    lab.assert_refused("h1 h2", "recover --from-snapshot own.db").says("--replace h3");
    lab.inventory("h[1:3]", "");
    lab.assert_refused("h1 h2", "recover --from-snapshot own.db").says("--replace").never_says("h1: ");

    lab.on("h3", "systemctl start etcd");
    lab.assert_has_numbered("h3", 3);
}

#[test]
fn another_clusters_snapshot_needs_replace() {
    let lab = Lab::boot("h1 h2 h3");
    lab.seed_cluster("h1", Deb, ETCD, "");
    lab.seed_under_same_ca("h2 h3", Deb, ETCD, "", ip);
    lab.put_numbered("h1", 1..=2);
    lab.put_numbered("h2", 1..=5);
    lab.inventory("h1", "");
    lab.scaleup("snapshot staging.db").exits(0);
    lab.etcdctl("h1", "snapshot save by-etcdctl.db").exits(0);
    lab.inventory("h2, h3", "");

    for arguments in ["staging.db", "by-etcdctl.db", "staging.db --replace h2"] {
        lab.assert_refused("h2 h3", &format!("recover --from-snapshot {arguments}"))
            .says("can't confirm that this snapshot comes from the cluster")
            .says("h1 at https://10.77.0.11:2380");
    }
    lab.assert_has_numbered("h2 h3", 5);
    lab.stop_etcd("h2 h3");
    lab.on_each("h2 h3", &format!("rm -r {MEMBER}/wal"));
    lab.scaleup("recover --yes --from-snapshot staging.db")
        .exits(3)
        .says("can't confirm that this snapshot comes from the");

    lab.scaleup("recover --yes --from-snapshot staging.db --replace h2,h3")
        .exits(0)
        .says(&format!("the snapshot is from etcd {ETCD}, and has 2 keys at revision 3"))
        .says("its members were h1 at https://10.77.0.11:2380");
    lab.assert_has_numbered("h2 h3", 2);
}

#[test]
fn data_that_was_restored_by_hand_and_never_started_is_not_given_up_for_another_clusters_snapshot() {
    let lab = Lab::boot("h1 h2");
    lab.seed_cluster("h1", Deb, ETCD, "");
    lab.seed_under_same_ca("h2", Deb, ETCD, "", ip);
    lab.put_numbered("h2", 1..=5);
    lab.etcdctl("h1", "snapshot save staging.db").exits(0);
    lab.etcdctl("h2", "snapshot save own.db").exits(0);
    lab.sh("ssh root@h2 'cat >own.db' <own.db").exits(0);
    lab.on(
        "h2",
        &format!(
            "systemctl stop etcd; rm -r {MEMBER}; url=https://10.77.0.12:2380
             /lab/bin/{ETCD}/etcdutl snapshot restore /root/own.db --data-dir /root/restored --name h2 \
               --initial-cluster h2=$url --initial-advertise-peer-urls $url
             chown -R etcd: /root/restored; mv /root/restored/member {MEMBER}"
        ),
    );
    lab.inventory("h2", "");

    let restore = "recover --from-snapshot staging.db";
    lab.scaleup(&format!("--yes {restore}")).exits(3).says("add --replace h2");
    lab.on("h2", &format!("grep -q value-0005 {MEMBER}/snap/db"));

    // The data that the killed restore left comes from this snapshot, so the next run doesn't need `--replace` again.
    lab.kill_before("restore.yml", "Start etcd", &format!("{restore} --replace h2"));
    lab.scaleup(&format!("--yes {restore}")).exits(0);
    lab.assert_has_numbered("h2", 0);
}

#[test]
fn two_clusters_that_began_with_etcds_defaults_are_told_apart() {
    let lab = Lab::boot("h1 h2");
    for host in ["h1", "h2"] {
        lab.seed_out_of_the_box(host, Deb, ETCD);
        lab.etcdctl_near(host, PLAIN_LOCALHOST, &format!("put owner {host}")).exits(0);
        lab.inventory(host, "");
        lab.scaleup(&format!("snapshot {host}.db")).exits(0);
    }
    lab.scaleup("recover --yes --from-snapshot h1.db").exits(3).says("--replace h2");
    lab.scaleup("snapshot h1.db").exits(1).says("has other writes at the same revisions");
    lab.scaleup("recover --yes --from-snapshot h2.db").exits(0);
    lab.etcdctl_near("h2", PLAIN_LOCALHOST, "get owner").says("h2");
}

#[test]
fn a_snapshot_of_a_disputed_or_unseen_member_leaves_the_earlier_one_in_being() {
    let lab = Lab::boot("h1 h2");
    lab.seed_cluster("h1 h2", Deb, ETCD, "");
    lab.inventory("h1, h2", "");
    lab.put_numbered("h1", 1..=2);
    lab.scaleup("snapshot a.db").exits(0);
    lab.sh("cp a.db first.db").exits(0);
    lab.put_numbered("h1", 3..=4);
    lab.stop_etcd("h2");
    lab.corrupt_value("h2", 4);
    lab.on("h2", "systemctl start etcd");
    lab.await_serving("h2", &Lab::endpoint("h2"));

    lab.scaleup("snapshot a.db").exits(0).says("the members' data differs").says("kept as a.db.1");
    lab.sh("cmp a.db.1 first.db").exits(0);

    lab.on("h2", "systemctl stop ssh");
    lab.scaleup("snapshot b.db --from h2")
        .exits(1)
        .says("is missing the member's settings")
        .says("name another host with --from");
    lab.scaleup("snapshot c.db --from h1").exits(0);
}

#[test]
fn a_good_snapshot_is_replaced_only_by_a_later_one_of_the_same_history() {
    let lab = Lab::boot("h1");
    lab.seed_cluster("h1", Deb, ETCD, "");
    lab.inventory("h1", "");
    let revision =
        |file: &str| lab.sh(&format!("etcdutl snapshot status {file} -w json")).json_lines()[0]["revision"].clone();
    lab.put_numbered("h1", 1..=5);
    lab.scaleup("snapshot nightly.db").exits(0);
    lab.put_numbered("h1", 6..=10);
    lab.etcdctl("h1", "compact --physical 9").exits(0);
    lab.scaleup("snapshot nightly.db").exits(0);
    assert_eq!(
        (revision("nightly.db"), lab.sh("ls nightly*").stdout.as_str()),
        (11.into(), "nightly.db\nnightly.db.cluster.json\n")
    );
    let good = lab.sh("sha256sum nightly.db nightly.db.cluster.json").stdout;

    // With its data gone, etcd creates an empty cluster with the same IDs, whose revision later passes the old one's.
    lab.on("h1", &format!("systemctl stop etcd; rm -r {MEMBER}; systemctl start etcd"));
    lab.scaleup("snapshot nightly.db").exits(1).says("is at revision 11, but the cluster is only at 1");
    lab.put_numbered("h1", 101..=120);
    lab.scaleup("snapshot nightly.db").exits(1).says("has other writes at the same revisions").says("nightly.db.1");

    assert_eq!(lab.sh("sha256sum nightly.db nightly.db.cluster.json").stdout, good);
    assert_eq!((revision("nightly.db.1"), lab.sh("ls nightly.db.?").stdout.as_str()), (21.into(), "nightly.db.1\n"));
    lab.scaleup("recover --yes --from-snapshot nightly.db").exits(0);
    lab.assert_has_numbered("h1", 10);
}

#[test]
fn status_names_the_hosts_that_a_recovery_gave_up_once_they_serve_again() {
    let lab = Lab::for_guards("h1 h2 h3", ETCD, "");
    ["h2", "h3"].into_iter().for_each(|host| lab.cut_power(host));
    lab.list_as_root("h1");
    lab.add_group("old_etcd", "h2, h3");
    lab.scaleup("recover --yes --assume-dead h2,h3").exits(0);
    // If they could reach h1, it would tell them that they have been removed.
    lab.on("h1", &format!("ip route add blackhole {}; ip route add blackhole {}", ip("h2"), ip("h3")));
    lab.power_on("h2:rpm h3:rpm");
    eventually("the old cluster takes writes", || lab.etcdctl("h2", "put split yes").succeeded());

    lab.scaleup("status").exits(3).says("h2: this former member is SERVING").says("scaleup --replace h3");
    lab.scaleup("--yes --replace h2,h3").exits(0);
    assert!(!lab.runs_etcd("h2") && !lab.runs_etcd("h3"));
    lab.scaleup("status").exits(0);
}
