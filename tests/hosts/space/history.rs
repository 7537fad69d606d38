//! Tests that a cluster's history is compacted, or that the operator hears of it.

use crate::support::*;

#[test]
fn a_new_cluster_keeps_a_day_of_history_unless_the_inventory_says_otherwise_and_a_slow_disk_is_reported() {
    let lab = Lab::boot("h1:rpm h2:rpm h3:rpm");
    let slow_dd = "#!/bin/sh\ncase $* in *oflag=dsync*) sleep 2 ;; esac\nexec /bin/dd \"$@\"\n";
    lab.put("h2", "/usr/local/bin/dd", slow_dd);
    lab.on("h2", "chmod +x /usr/local/bin/dd");
    lab.list_as_root("h1");
    lab.scaleup(&format!("--yes -e etcd_version={ETCD}")).exits(0);
    lab.list_as_root("h1, h2");
    lab.scaleup("--yes").exits(0).says("h2: its disk is slow: a sync in /var/lib/etcd");
    lab.list_as_root("h3");
    lab.scaleup(&format!("--yes -e etcd_version={ETCD} -e '{{etcd_settings: {{auto-compaction-retention: 0}}}}'"))
        .exits(0);

    assert_eq!(["h1", "h2", "h3"].map(|host| lab.received(host, "ETCD_AUTO_COMPACTION_RETENTION")), ["24", "24", "0"]);
    lab.on("h2", "journalctl -q -u etcd -g auto-compaction-retention.:.24h0m0s; ! ls -A /var/lib/etcd | grep sync");
}

#[test]
fn status_warns_of_history_that_nothing_compacts_and_both_remedies_work() {
    let lab = Lab::for_guards("h1", ETCD, "");
    let warning = "nothing compacts the history";
    lab.churn("h1", 8).exits(0);
    lab.scaleup("status").exits(0).never_says(warning);
    let put = "curl -fs --cacert pki/ca.crt --cert pki/app.crt --key pki/app.key -d '{\"key\": \"YQ==\"}'";
    lab.sh(&format!("{put} '{}/v3/kv/put?[1-1000]' >/dev/null", Lab::endpoint("h1"))).exits(0);
    lab.scaleup("status").exits(0).says(warning);

    lab.scaleup("--yes -e '{etcd_settings: {auto-compaction-retention: 24}}'").exits(0);
    lab.scaleup("status").exits(0).never_says(warning);
    lab.scaleup("--yes -e '{etcd_settings: {auto-compaction-retention: 0}}'").exits(0);
    lab.scaleup("status").exits(0).says(warning);
    lab.scaleup("defrag --yes").exits(0);
    lab.etcdctl("h1", "get churn --rev 2 --keys-only").exits(0);
    lab.scaleup("defrag --compact --yes").exits(0).says("DISCARDS all history");

    lab.etcdctl("h1", "get churn --rev 2").says("has been compacted");
    lab.etcdctl("h1", "get churn").says("small");
    assert!(lab.db_bytes("h1") < 1_000_000);
    lab.scaleup("status").exits(0).never_says(warning);
}
