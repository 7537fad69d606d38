//! Tests the remedies for members whose data can't be compared, or differs from a new member's. On etcd 3.2, scaleup
//! compares whole snapshots.

use super::assert_healthy_with_data;
use crate::support::*;

#[test]
fn a_member_with_a_damaged_page_is_passed_over_for_a_snapshot_and_rebuilt() {
    needs_etcd!(V3_2);
    let lab = Lab::for_rolls("h1 h2 h3", V3_2, "");
    let puts: String = (1..=120).map(|number| format!("put key-{number:04} {}\n", numbered_value(number))).collect();
    lab.write("puts", &format!("\n{puts}\n\n"));
    lab.etcdctl("h1", "txn <puts").exits(0);
    lab.await_in_database("h2", 120);
    // etcd has no reason to read the page that is zeroed here, so it keeps serving.
    lab.on(
        "h2",
        &format!(
            "for offset in $(grep -abo value-0060 {MEMBER}/snap/db | cut -d : -f 1); do
               dd if=/dev/zero of={MEMBER}/snap/db bs=4096 seek=$((offset / 4096)) count=1 conv=notrunc
             done"
        ),
    );

    lab.scaleup("snapshot etcd.db --from h2").exits(1).says("Name another host with --from");
    lab.scaleup("snapshot etcd.db --from h1").exits(0);
    lab.sh("etcdutl snapshot status etcd.db").exits(0);

    lab.scaleup("status --verify").says("can't be compared").says("h2").says("`scaleup --replace HOST`");
    lab.scaleup("--yes --replace h2").exits(0);
    lab.assert_voters("h1 h2 h3");
    lab.assert_has_numbered("h1 h2 h3", 120);
    lab.scaleup("status --verify").exits(0).says("Data: the same on 3 members");
}

#[test]
fn migrated_keys_reach_a_new_member_after_a_restore() {
    needs_etcd!(V3_2);
    let lab = Lab::boot("h1:rpm h2:rpm");
    lab.seed_cluster("h1", Rpm, V3_2, "");
    let tls = "--cacert pki/ca.crt --cert pki/app.crt --key pki/app.key";
    lab.sh(&format!("curl -fsS --noproxy '*' {tls} -X PUT {}/v2/keys/old -d value=migrated", Lab::endpoint("h1")))
        .exits(0);
    let migrate = "runuser -u etcd -- env ETCDCTL_API=3 etcdctl migrate --data-dir /var/lib/etcd";
    lab.on("h1", &format!("systemctl stop etcd; {migrate}; systemctl start etcd"));
    lab.etcdctl("h1", "put kept yes").exits(0);
    lab.list_as_root("h1, h2");

    lab.scaleup("--yes")
        .exits(1)
        .says("this member's data differs from that of h1")
        .says("`scaleup snapshot FILE --from h1`, and then `scaleup recover --from-snapshot FILE`");
    lab.scaleup("snapshot FILE --from h1").exits(0);
    lab.scaleup("recover --yes --from-snapshot FILE").exits(0);

    assert_healthy_with_data(&lab, "h1 h2");
    lab.etcdctl("h2", "get /old").exits(0).says("migrated");
}
