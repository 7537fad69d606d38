//! Tests that the v2 keys, the version and the settings, which no snapshot holds, are saved beside it and restored.

use serde_json::Value;

use crate::support::*;

/// Sends a request to the v2 API. `arguments` is a path under /v2/keys, followed by curl's options.
fn v2(lab: &Lab, host: &str, arguments: &str) -> Value {
    let curl = "curl -sS --noproxy '*' --max-time 20 --cacert pki/ca.crt --cert pki/app.crt --key pki/app.key";
    lab.sh(&format!("{curl} {}/v2/keys{arguments}", Lab::endpoint(host))).exits(0).json_lines().remove(0)
}

/// Returns the v2 keys with their indexes and expiry times. The hidden key is fetched by name, as no listing shows it.
fn v2_keys(lab: &Lab, host: &str) -> String {
    fn without_countdown(node: &mut Value) {
        node.as_object_mut().unwrap().remove("ttl");
        node.get_mut("nodes").and_then(Value::as_array_mut).into_iter().flatten().for_each(without_countdown);
    }
    let mut nodes =
        ["'?recursive=true&sorted=true&quorum=true'", "/_hidden"].map(|what| v2(lab, host, what)["node"].clone());
    nodes.iter_mut().for_each(without_countdown);
    serde_json::to_string_pretty(&nodes).unwrap()
}

/// Sends every kind of v2 request, including some that etcd rejects.
fn write_v2_keys(lab: &Lab, host: &str, round: usize) {
    let index =
        v2(lab, host, &format!("/flannel/{round}/config -XPUT -d value=first"))["node"]["modifiedIndex"].clone();
    for request in [
        format!("/flannel/{round}/config -XPUT -d value=swapped -d prevIndex={index}"),
        format!("/flannel/{round}/config -XPUT -d value=stale -d prevIndex={index}"),
        format!("/flannel/{round}/config -XPUT -d value=again -d prevExist=false"),
        format!("/flannel/{round}/config/beneath -XPUT -d value=impossible"),
        format!("/flannel/{round} -XDELETE"),
        format!("/leader{round} -XPUT -d value=h1 -d ttl=2000"),
        format!("/leader{round} -XPUT -d refresh=true -d ttl=3000 -d prevExist=true"),
        format!("/empty{round} -XPUT -d dir=true"),
        format!("/empty{round} -XPUT -d dir=true -d ttl=3000 -d prevExist=true"),
        "/queue -XPOST -d value=job".to_owned(),
        "/gone/deep/key -XPUT -d value=x".to_owned(),
        "/gone?recursive=true -XDELETE".to_owned(),
        format!("/_hidden -XPUT -d value={round}"),
        "/brief -XPUT -d value=x -d ttl=1".to_owned(),
    ] {
        v2(lab, host, &request);
    }
    eventually("a key expires", || v2(lab, host, "/brief")["errorCode"] == 100);
    v2(lab, host, "/queue -XPOST -d value=last");
}

fn all_comes_back_onto_blank_hosts(hosts: &str, kind: Kind, version: &str, settings: &str) {
    let lab = Lab::boot(hosts);
    let settings = format!(
        "ETCD_ENABLE_V2=true\nETCD_QUOTA_BACKEND_BYTES=4294967296\nETCD_AUTO_COMPACTION_RETENTION=7\n{settings}"
    );
    lab.seed_cluster("h1", kind, version, &settings);
    lab.inventory("h1", "");
    write_v2_keys(&lab, "h1", 1);
    lab.on("h1", "systemctl restart etcd");
    write_v2_keys(&lab, "h1", 2);
    lab.etcdctl("h1", "put precious yes").exits(0);
    let before = v2_keys(&lab, "h1");
    assert!(before.contains("swapped") && before.contains("/queue/"), "{before}");

    lab.scaleup("snapshot - >lost.db").exits(1).says("the cluster has v2 keys");
    lab.scaleup("snapshot etcd.db --with-ca").exits(0);
    assert_eq!(
        lab.sh("stat -c %a etcd.db.cluster.json; etcdutl snapshot restore etcd.db --data-dir out >&2").exits(0).stdout,
        "600\n"
    );
    lab.cut_power("h1");
    lab.inventory("h2, h3", "");
    lab.scaleup("recover --yes --from-snapshot etcd.db").exits(0).says("v2 keys, counting folders");

    for host in ["h2", "h3"] {
        assert_eq!(v2_keys(&lab, host), before, "on {host}");
        assert_eq!(lab.status(host)["version"], version);
        assert_eq!(lab.received(host, "ETCD_QUOTA_BACKEND_BYTES"), "4294967296");
        assert_eq!(lab.received(host, "ETCD_AUTO_COMPACTION_RETENTION"), "7");
    }
    assert_eq!(v2(&lab, "h2", "'/queue?wait=true&waitIndex=9'")["errorCode"], 401, "an old watcher must start over");
    lab.assert_survives_reboot("h2");
    assert_eq!(v2_keys(&lab, "h2"), before);
    lab.etcdctl("h3", "get precious").says("yes");
}

#[test]
fn v2_keys_from_the_log_and_the_settings_come_back_on_3_4() {
    all_comes_back_onto_blank_hosts("h1 h2 h3", Deb, V3_4, "");
}

#[test]
fn v2_keys_from_a_raft_snapshot_and_the_settings_come_back_on_3_2() {
    needs_etcd!(V3_2);
    all_comes_back_onto_blank_hosts("h1:rpm h2:rpm h3:rpm", Rpm, V3_2, "ETCD_SNAPSHOT_COUNT=25\n");
}

#[test]
fn a_snapshot_from_etcdctl_leaves_the_v2_keys_as_they_are_and_a_separate_log_stays_separate() {
    let lab = Lab::boot("h1 h2");
    lab.on("h1", "install -d -m 777 /srv/log");
    lab.seed_cluster("h1", Deb, V3_5, "ETCD_ENABLE_V2=true\nETCD_WAL_DIR=/srv/log/wal\n");
    lab.etcdctl("h1", "snapshot save etcd.db").exits(0);
    write_v2_keys(&lab, "h1", 1);
    // Membership changes count towards the v2 indexes too.
    lab.inventory("h1", "h2");
    lab.scaleup("--yes").exits(0);
    lab.inventory("h1", "");
    lab.add_group("old_etcd", "h2");
    lab.scaleup("--yes").exits(0);
    write_v2_keys(&lab, "h1", 2);
    let before = v2_keys(&lab, "h1");

    let restore = "recover --from-snapshot etcd.db";
    lab.scaleup(&format!("--dry-run {restore}")).exits(0).says("those that h1 has now are kept");
    lab.kill_before("restore.yml", "Move the unpacked data into place", restore);
    lab.scaleup(&format!("--yes {restore}")).exits(0);

    assert_eq!(v2_keys(&lab, "h1"), before);
    lab.on("h1", "test ! -e /var/lib/scaleup/v2-keys.json");
    lab.on("h1", &format!("ls /srv/log/wal/*.wal; test ! -e {MEMBER}/wal"));
}

#[test]
fn a_restore_that_cannot_work_stops_no_member() {
    let lab = Lab::boot("h1");
    lab.seed_cluster("h1", Deb, ETCD, "");
    lab.inventory("h1", "");
    lab.put_numbered("h1", 1..=3);
    lab.scaleup("snapshot - >piped.db").exits(0).says("Saved to standard output");
    lab.sh("etcdutl snapshot restore piped.db --data-dir out; test ! -e ./-").exits(0);
    lab.scaleup("snapshot etcd.db").exits(0);
    lab.sh(
        "cp etcd.db.cluster.json piped.db.cluster.json; sed -i 's/\"snapshot_sha256\": \"/&0/' piped.db.cluster.json",
    )
    .exits(0);
    lab.scaleup("recover --yes --from-snapshot piped.db").exits(2).says("was saved with another snapshot");

    lab.wipe_and_boot("h1");
    lab.seed_cluster("h1", Deb, V3_4, "");
    lab.assert_refused("h1", "recover --from-snapshot etcd.db")
        .says(&format!("the snapshot is from etcd {}", &ETCD[..3]));
    lab.wipe_and_boot("h1");
    let small = r#"-e '{"etcd_settings": {"quota-backend-bytes": 4096}}'"#;
    lab.scaleup(&format!("recover --yes --from-snapshot etcd.db {small}")).exits(3).says("no write would succeed");
}

#[test]
fn saved_v2_keys_are_replaced_only_by_later_ones_and_a_hole_in_the_log_is_not_their_end() {
    let lab = Lab::boot("h1");
    lab.seed_cluster("h1", Deb, V3_5, "ETCD_ENABLE_V2=true\n");
    lab.inventory("h1", "");
    for value in ["first", "precious"] {
        v2(&lab, "h1", &format!("/flannel/config -XPUT -d value={value}"));
        lab.scaleup("snapshot nightly.db").exits(0);
    }
    assert_eq!(lab.sh("ls nightly*").stdout, "nightly.db\nnightly.db.cluster.json\n");

    // With its data gone, etcd creates an empty cluster that has the same IDs and the same revision.
    lab.on("h1", &format!("systemctl stop etcd; rm -r {MEMBER}; systemctl start etcd"));
    lab.scaleup("snapshot nightly.db").exits(1).says("has v2 keys from another history");
    for value in 0..5 {
        v2(&lab, "h1", &format!("/other -XPUT -d value={value}"));
    }
    lab.scaleup("snapshot nightly.db").exits(0).says("the earlier snapshot is kept as nightly.db.2");
    lab.scaleup("recover --yes --from-snapshot nightly.db.2").exits(0);
    assert_eq!(v2(&lab, "h1", "/flannel/config")["node"]["value"], "precious");

    lab.put_numbered("h1", 1..=50);
    lab.stop_etcd("h1");
    lab.punch_hole_in_log("h1", 20);
    lab.scaleup("snapshot salvaged.db --from h1").exits(0).says("MAY LOSE changes to v2 keys");
}

#[test]
fn the_log_folder_the_listeners_and_gos_variables_come_back_on_blank_hosts() {
    let lab = Lab::boot("h1 h2 h3");
    lab.on("h1", "install -d -m 777 /srv/log");
    let listeners = format!("ETCD_LISTEN_CLIENT_URLS={},http://127.0.0.1:4001", Lab::endpoint("h1"));
    lab.seed_cluster("h1", Deb, ETCD, &format!("ETCD_WAL_DIR=/srv/log/wal\nGOGC=50\n{listeners}\n"));
    lab.inventory("h1", "");
    lab.etcdctl("h1", "put precious yes").exits(0);
    lab.scaleup("snapshot etcd.db --with-ca").exits(0);
    lab.cut_power("h1");
    lab.inventory("h2, h3", "");

    lab.scaleup("recover --yes --from-snapshot etcd.db").exits(0).never_says("is not used");

    lab.assert_voters("h2 h3");
    for host in ["h2", "h3"] {
        lab.etcdctl_near(host, "http://127.0.0.1:4001", "get precious").exits(0).says("yes");
        lab.on(host, &format!("ls /srv/log/wal/*.wal; test ! -e {MEMBER}/wal"));
        assert_eq!(lab.received(host, "GOGC"), "50");
    }
}
