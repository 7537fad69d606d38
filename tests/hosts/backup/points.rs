//! Tests that a point in the backup gives exactly what the cluster held then, or is refused.

use super::support::*;
use crate::support::*;

#[test]
fn a_key_whose_lease_has_expired_since_is_there_at_its_revision() {
    let lab = Lab::for_guards("h1", ETCD, "");
    lab.back_up_to("store");
    lab.follow("follower", "").stop();
    let e = Lab::etcdctl_line(&Lab::endpoint("h1"));
    let lease = lab.sh(&format!("{e} lease grant 8 | cut -d ' ' -f 2")).exits(0).stdout;
    lab.sh(&format!("{e} put brief yes --lease {lease}")).exits(0);
    let leased = lab.contents("h1", 2);
    eventually("the lease expires", || lab.revision("h1") == 3);
    lab.etcdctl("h1", "put later yes").exits(0);
    let latest = lab.contents("h1", 4);
    lab.follow("follower", "").stop();

    lab.assert_exports(&export_line("--at-revision 2"), ETCD, &leased, 0);
    // The lease was gone before the follower could ask for its TTL. The key must still expire.
    lab.with_stock_etcd("export.db", ETCD, |etcdctl| {
        lab.sh(&format!("{etcdctl} lease timetolive --keys {lease}")).says("TTL(60s)").says("brief")
    });
    lab.assert_exports(&export_line(""), ETCD, &latest, 0);
}

#[test]
fn a_time_at_which_the_follower_was_suspended_is_refused() {
    let lab = Lab::for_guards("h1", ETCD, "");
    lab.back_up_to("store");
    let follower = lab.follow("follower", "");
    lab.put_numbered("h1", 1..=1);
    lab.await_saved("h1", "");
    follower.signal("STOP");
    lab.etcdctl("h1", "put unseen yes").exits(0);
    let time = lab.sh("sleep 2; date -u +%FT%T.%NZ; sleep 4").stdout;
    follower.signal("CONT");
    lab.await_saved("h1", "");
    follower.stop();
    lab.sh(&export_line(&format!("--at-time {time}"))).exits(1).says("doesn't show what the cluster held");
}

#[test]
fn revisions_that_failed_the_hash_are_used_only_by_their_number() {
    let lab = Lab::for_guards("h1", ETCD, "");
    lab.back_up_to("store");
    let follower = lab.follow("follower", "");
    lab.put_numbered("h1", 1..=5);
    let good = lab.contents("h1", lab.await_hashed("h1"));
    lab.await_in_database("h1", 5);
    lab.corrupt_value_in_place("h1", 2);
    lab.put_numbered("h1", 6..=6);
    follower.await_saying("It starts a new timeline");
    follower.stop();

    let advice = format!("--timeline 1 --at-revision {}", good.revision);
    lab.sh(&export_line("--timeline 1")).exits(1).says("MAY BE WRONG").says(&advice);
    lab.assert_exports(&export_line(&advice), ETCD, &good, 0);
    let mismatched = format!("--timeline 1 --at-revision {}", good.revision + 1);
    lab.sh(&export_line(&mismatched)).exits(0).says("MAY BE WRONG");
    lab.scaleup(&format!("backup verify {mismatched}")).exits(1).says("MAY BE WRONG");
}

#[test]
fn changes_that_outgrow_the_quota_restore_to_a_cluster_that_takes_writes() {
    let lab = Lab::for_guards("h1", ETCD, "ETCD_QUOTA_BACKEND_BYTES=12000000\n");
    lab.back_up_to("store");
    let follower = lab.follow("follower", "");
    for _ in 0..5 {
        lab.churn("h1", 3).exits(0);
        lab.await_saved("h1", "");
        lab.compact("h1");
        lab.etcdctl("h1", "defrag").exits(0);
    }
    lab.put_numbered("h1", 1..=5);
    // A rebuild compacts as far as the last hash says.
    lab.await_hashed("h1");
    follower.stop();

    lab.sh("mkdir small; mount -t tmpfs -o size=1m tmpfs small").exits(0);
    let restore = Lab::scaleup_line("recover --from-backup --yes");
    lab.sh(&format!("export TMPDIR=$PWD/small; {restore}")).exits(3).says("No space left on device").says("TMPDIR");
    lab.sh("umount small").exits(0);

    lab.wipe_and_boot("h1:rpm");
    lab.sh(&restore).exits(0);
    assert_eq!(lab.received("h1", "ETCD_QUOTA_BACKEND_BYTES"), "12000000");
    lab.etcdctl("h1", "del churn").exits(0).says("1");
    lab.put_numbered("h1", 6..=6);
    lab.assert_has_numbered("h1", 6);
}

/// `v2_settings` turns the v2 API on, if this version has one.
fn blank_hosts_get_a_revision_back(version: &str, v2_settings: &str) {
    needs_etcd!(version);
    let lab = Lab::for_guards("h1", version, v2_settings);
    let v2 = |arguments: &str| {
        let curl = "curl -fsS --noproxy '*' --cacert pki/ca.crt --cert pki/app.crt --key pki/app.key";
        lab.sh(&format!("{curl} {}/v2/keys/old {arguments}", Lab::endpoint("h1"))).exits(0)
    };
    if !v2_settings.is_empty() {
        v2("-X PUT -d value=from-v2");
    }
    lab.back_up_to("store");
    let follower = lab.follow("follower", "");
    lab.put_numbered("h1", 1..=10);
    let wanted = lab.contents("h1", lab.await_saved("h1", "") - 3);
    follower.stop();

    lab.wipe_and_boot("h1:rpm");
    lab.install("h1", Rpm, version);
    lab.scaleup(&format!("recover --from-backup --yes --at-revision {}", wanted.revision)).exits(0);
    assert_eq!(lab.etcdctl("h1", "get '' --from-key -w json").exits(0).json_lines()[0]["kvs"], wanted.keys);
    assert_eq!(lab.status("h1")["version"], version);
    if !v2_settings.is_empty() {
        v2("").says("from-v2");
    }
}

#[test]
fn blank_hosts_get_a_revision_and_the_v2_keys_back_on_3_4() {
    blank_hosts_get_a_revision_back(V3_4, "ETCD_ENABLE_V2=true\n");
}

#[test]
fn blank_hosts_get_a_revision_and_the_v2_keys_back_on_3_5() {
    blank_hosts_get_a_revision_back(LAST_3_5, "ETCD_ENABLE_V2=true\n");
}

#[test]
fn blank_hosts_get_a_revision_back_on_3_7() {
    blank_hosts_get_a_revision_back(V3_7, "");
}
