//! Tests saving a snapshot. etcd's own tools check the file.

use crate::support::*;

/// Restores the file with etcdutl, and returns the writer's keys that are in the resulting database.
fn restored(lab: &Lab, file: &str) -> String {
    lab.sh(&format!("rm -rf out; etcdutl snapshot restore {file} --data-dir out >&2; grep -aoh 'load/[0-9]*' out/member/snap/db | sort -u"))
        .exits(0)
        .stdout
}

fn a_snapshot_is_saved_whatever_state_the_cluster_is_in(hosts: &str, kind: Kind, version: &str) {
    let lab = Lab::boot(hosts);
    lab.seed_cluster("h1 h2 h3", kind, version, "");
    lab.inventory("h[1:3]", "");
    lab.make_leader("h3");
    let writer = lab.keep_writing_to("h3");

    lab.scaleup("snapshot a.db --with-ca --dry-run").exits(0).says("Would save a.db").says("Would write a.db.ca.key");
    assert_eq!(lab.sh("ls -A | grep -e a.db -e .scaleup").stdout, "");
    let acknowledged = writer.last_key();
    lab.on_terminal("snapshot a.db --with-ca", "")
        .exits(0)
        .says("iB/s")
        .says("Its hash was verified")
        .never_says("STALE");
    assert!(restored(&lab, "a.db").contains(&acknowledged));
    assert_eq!(lab.sh("stat -c %a a.db a.db.ca.key").stdout, "600\n600\n");
    assert_eq!([lab.read("a.db.ca.key"), lab.read("a.db.ca.crt")], [lab.read("pki/ca.key"), lab.read("pki/ca.crt")]);

    lab.stop_etcd("h1");
    writer.await_more();
    let acknowledged = writer.last_key();
    drop(writer.stop());
    lab.cut_power("h2");
    for still_running in [true, false] {
        if !still_running {
            lab.stop_etcd("h3");
        }
        let saved = lab.scaleup("snapshot a.db --output json").exits(0).json_lines().pop().unwrap();
        assert!(
            saved["host"] == "h3" && saved["possibly_stale"] == true && saved["revision"].as_u64() > Some(1),
            "{saved}"
        );
        assert!(restored(&lab, "a.db").contains(&acknowledged));
    }
    assert!(!restored(&lab, "a.db.1").contains(&acknowledged), "the one from before quorum was lost is kept");
}

#[test]
fn packages_on_current_etcd_give_a_snapshot() {
    a_snapshot_is_saved_whatever_state_the_cluster_is_in("h1 h2 h3", Deb, ETCD);
}

#[test]
fn containers_on_3_2_give_a_snapshot() {
    needs_etcd!(V3_2);
    a_snapshot_is_saved_whatever_state_the_cluster_is_in("h1 h2 h3", Podman, V3_2);
}

#[test]
fn a_large_snapshot_needs_little_memory_and_a_failed_one_leaves_the_last_in_place() {
    let lab = Lab::boot("h1");
    lab.seed_cluster("h1", Deb, ETCD, "");
    lab.inventory("h1", "");
    lab.sh("mkdir small; mount -t tmpfs -o size=4m small small").exits(0);
    lab.scaleup("snapshot small/a.db").exits(0);
    let before = lab.sh("sha256sum small/a.db; ls -A small").stdout;
    let put = format!("{} put big$n <value", Lab::etcdctl_line(&Lab::endpoint("h1")));
    lab.sh(&format!("head -c 1000000 /dev/urandom | base64 >value; for n in $(seq 100); do {put}; done")).exits(0);

    lab.scaleup("snapshot small/a.db").exits(1).says("No space left").says("small/a.db was not changed");
    assert_eq!(lab.sh("sha256sum small/a.db; ls -A small").stdout, before);
    lab.sh(&format!("ulimit -d 65000; {}", Lab::scaleup_line("snapshot big.db"))).exits(0);
    lab.sh("test $(stat -c %s big.db) -gt 130000000; etcdutl snapshot restore big.db --data-dir out").exits(0);
}
