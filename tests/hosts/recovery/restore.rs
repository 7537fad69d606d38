//! Tests restoring a cluster from a snapshot.

use std::process::Stdio;

use crate::support::*;

/// Writes the key `precious`, and saves a snapshot as `etcd.db` with etcdctl.
fn save_snapshot(lab: &Lab, host: &str) {
    lab.etcdctl(host, "put precious yes").exits(0);
    lab.etcdctl(host, "snapshot save etcd.db").exits(0);
}

fn header(lab: &Lab, host: &str, field: &str) -> u64 {
    lab.etcdctl(host, "get x -w json").exits(0).json_lines()[0]["header"][field].as_u64().unwrap()
}

fn a_bad_delete_is_undone_over_a_healthy_cluster(hosts: &str, kind: Kind, version: &str) {
    let lab = Lab::boot(hosts);
    lab.seed_cluster("h1 h2 h3", kind, version, "");
    // etcdctl variables that are set on the hosts must not reach the restore tool.
    lab.on_each("h1 h2 h3", "printf 'ETCDCTL_API=2\\nETCDCTL_DATA_DIR=/tmp/x\\n' >>/etc/environment");
    lab.inventory("h[1:3]", "");
    let writer = lab.keep_writing_to("h1 h2 h3");
    let early_key = writer.last_key();
    save_snapshot(&lab, "h1");
    lab.etcdctl("h1", "del precious").exits(0);
    lab.etcdctl("h1", "put too-late yes").exits(0);
    let (cluster, revision) = (header(&lab, "h1", "cluster_id"), header(&lab, "h1", "revision"));

    let state = || (lab.processes("h1 h2 h3"), lab.disks("h1 h2 h3"));
    let before = state();
    lab.sh("head -c -4096 etcd.db >short.db; cp etcd.db bad.db; echo x | dd of=bad.db bs=1 seek=9000 conv=notrunc")
        .exits(0);
    lab.scaleup("recover --yes --from-snapshot short.db").exits(2).says("short.db: is damaged");
    lab.scaleup("recover --yes --from-snapshot bad.db").exits(2).says("bad.db: is damaged");
    lab.scaleup("recover --dry-run --diff --from-snapshot etcd.db")
        .exits(0)
        .says("DISCARDS every write")
        .says("is at revision");
    assert_eq!(state(), before);

    let ran = lab.scaleup("recover --yes --from-snapshot etcd.db").exits(0);
    if version == ETCD {
        ran.never_says("restart every such client");
        assert!(header(&lab, "h2", "revision") > revision + 1_000_000);
    } else {
        ran.says("restart every such client");
    }
    lab.assert_voters("h1 h2 h3");
    assert_ne!(header(&lab, "h3", "cluster_id"), cluster);
    for host in ["h1", "h2", "h3"] {
        lab.etcdctl(host, "get '' --prefix --keys-only").says("precious").says(&early_key).never_says("too-late");
        lab.on(host, "grep -l too-late /var/backups/scaleup/*/retired/var/lib/etcd/member/wal/*.wal");
    }
    writer.forget_so_far().stop().assert_kept_on("h1 h2 h3");
    lab.assert_survives_reboot("h1");
}

#[test]
fn packages_on_3_2_go_back_to_a_snapshot() {
    needs_etcd!(V3_2);
    a_bad_delete_is_undone_over_a_healthy_cluster("h1:rpm h2:rpm h3:rpm", Rpm, V3_2);
}

#[test]
fn docker_on_current_etcd_goes_back_to_a_snapshot() {
    a_bad_delete_is_undone_over_a_healthy_cluster("h1 h2 h3", Docker, ETCD);
}

#[test]
fn a_watcher_is_cancelled_rather_than_left_waiting_for_revisions_that_went_back() {
    let lab = Lab::boot("h1");
    lab.seed_cluster("h1", Deb, ETCD, "");
    lab.inventory("h1", "");
    save_snapshot(&lab, "h1");
    let etcdctl = Lab::etcdctl_line(&Lab::endpoint("h1"));
    let watch = format!("timeout 300 {etcdctl} watch watched >watch.log 2>&1");
    let mut watcher = lab.command(&["run", "bash", "-c", &watch]).stdout(Stdio::null()).spawn().unwrap();
    eventually("the watcher is ahead of the snapshot", || {
        lab.etcdctl("h1", "put watched before").succeeded() && lab.read("watch.log").matches("before").count() > 5
    });

    lab.scaleup("recover --yes --from-snapshot etcd.db").exits(0);

    eventually("the watcher is told", || lab.read("watch.log").contains("compacted"));
    watcher.wait().unwrap();
}

fn everything_is_restored_onto_blank_hosts(hosts: &str, kind: Kind, version: &str, runtime: &str) {
    let lab = Lab::boot(hosts);
    lab.seed_cluster("h1", kind, version, "");
    lab.inventory("h1", "");
    let writes = lab.keep_writing_to("h1").stop();
    lab.scaleup("snapshot etcd.db --with-ca").exits(0);
    lab.cut_power("h1");
    if runtime != "package" {
        lab.install("h2 h3", kind, version);
    }
    lab.inventory("h2, h3", "");
    lab.add_group("old_etcd", "h1");
    let restore = format!(
        "recover --yes --from-snapshot etcd.db -e 'etcd_runtime={runtime} etcd_image=registry.example.com/etcd'"
    );

    lab.scaleup("--yes").exits(3).says("recover --from-snapshot");
    lab.sh("cp etcd.db alone.db").exits(0);
    lab.scaleup(&restore.replace("etcd.db", "alone.db")).exits(3).says("--assume-dead h1").says("Set etcd_version");
    lab.scaleup(&format!("{restore} --assume-dead h1")).exits(0).says("No cluster was found");

    lab.assert_voters("h2 h3");
    writes.assert_kept_on("h2 h3");
    lab.assert_survives_reboot("h2");

    lab.power_on("h1");
    lab.await_serving("h1", &Lab::endpoint("h1"));
    lab.scaleup("--yes").exits(0).says("--replace h1 to stop");
    lab.scaleup("--yes --replace h1").exits(0);
    lab.assert_retired("h1", kind);
}

#[test]
fn blank_debian_hosts_get_everything_back_on_3_4() {
    everything_is_restored_onto_blank_hosts("h1 h2 h3", Deb, V3_4, "package");
}

#[test]
fn blank_docker_hosts_get_everything_back_on_current_etcd() {
    everything_is_restored_onto_blank_hosts("h1 h2 h3", Docker, ETCD, "docker");
}

#[test]
fn blank_podman_hosts_get_everything_back_on_3_2() {
    needs_etcd!(V3_2);
    everything_is_restored_onto_blank_hosts("h1 h2 h3", Podman, V3_2, "podman");
}

#[test]
fn with_no_ca_left_a_restore_makes_one() {
    let lab = Lab::boot("h1:rpm h2:rpm");
    lab.seed_cluster("h1", Rpm, ETCD, "");
    save_snapshot(&lab, "h1");
    lab.wipe_and_boot("h1:rpm");
    lab.seed_out_of_the_box("h1", Rpm, ETCD);
    lab.inventory("h1", "h2, h3");

    lab.scaleup("recover --yes").exits(3).says("recover --from-snapshot");
    lab.scaleup("recover --yes --from-snapshot etcd.db").exits(3).says("h3 can't be reached");
    lab.scaleup("recover --yes --from-snapshot etcd.db --assume-dead h3").exits(0).says("that no client has yet");

    lab.sh("mv pki old-pki").exits(0);
    lab.fetch_client_cert();
    lab.assert_voters("h1 h2");
    lab.etcdctl("h2", "get precious").says("yes");
}

#[test]
fn a_file_with_a_right_hash_and_no_database_stops_no_member() {
    let lab = Lab::boot("h1");
    lab.seed_cluster("h1", Deb, V3_4, "");
    lab.inventory("h1", "");
    save_snapshot(&lab, "h1");
    lab.sh("{ head -c 20 etcd.db; head -c 32748 /dev/zero; } >hollow.db; openssl sha256 -binary hollow.db >hash; cat hash >>hollow.db").exits(0);

    let before = lab.processes("h1");
    lab.scaleup("recover --yes --from-snapshot hollow.db").exits(2).says("holds a damaged database");
    assert_eq!(lab.processes("h1"), before);
    lab.scaleup("recover --yes --from-snapshot etcd.db").exits(0).says("etcd 3.4.23 can't raise the revision");
    assert_eq!(lab.on("h1", "ls /var/lib/etcd"), "member");
}

#[test]
fn old_members_that_return_after_a_restore_are_never_taken_for_the_cluster() {
    let lab = Lab::boot("h1 h2 h3");
    lab.seed_cluster("h1 h2 h3", Deb, ETCD, "");
    lab.inventory("h[1:3]", "");
    save_snapshot(&lab, "h3");
    ["h1", "h2"].iter().for_each(|host| lab.cut_power(host));

    lab.scaleup("recover --yes --from-snapshot etcd.db").exits(3).says("h1 and h2 can't be reached");
    lab.scaleup("recover --yes --from-snapshot etcd.db --assume-dead h1,h2").exits(0);
    let writer = lab.keep_writing_to("h3");
    lab.power_on("h1 h2");
    for (established, new) in [("h1, h2", "h3"), ("h[1:3]", "")] {
        lab.inventory(established, new);
        lab.assert_refused("h3", "").says("run separate etcd clusters: h1, h2; h3");
    }
    lab.scaleup("--yes --replace h1,h2").exits(0);

    lab.assert_voters("h1 h2 h3");
    writer.stop().assert_kept_on("h1 h2 h3");
}
