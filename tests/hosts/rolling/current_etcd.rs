//! Tests what etcd 3.6 and 3.7 do differently from earlier versions.

use crate::support::*;

const ALL: &str = "h1 h2 h3";

fn restored_data_is_started_and_recovered_from(version: &str) {
    let lab = Lab::for_rolls("h1 h2", version, "");
    lab.put_numbered("h1", 1..=3);
    lab.scaleup("snapshot etcd.db").exits(0);
    lab.kill_before("join.yml", "Add the member", "recover --from-snapshot etcd.db");
    lab.put_numbered("h1", 4..=6);

    // Running the same command again must not restore the snapshot over those writes.
    lab.stop_etcd("h1");
    lab.scaleup("recover --yes --from-snapshot etcd.db").exits(0).says("has restored this snapshot");
    lab.assert_has_numbered("h1 h2", 6);

    lab.stop_etcd("h2");
    lab.stop_etcd("h1");
    lab.on("h2", &format!("rm -r {MEMBER}"));
    lab.scaleup("recover --yes").exits(0);
    lab.assert_voters("h1 h2");
    lab.assert_has_numbered("h1 h2", 6);
}

#[test]
fn restored_data_is_started_and_recovered_from_on_3_6() {
    restored_data_is_started_and_recovered_from(V3_6);
}

#[test]
fn restored_data_is_started_and_recovered_from_on_3_7() {
    restored_data_is_started_and_recovered_from(V3_7);
}

#[test]
fn on_3_7_a_database_is_made_again_from_a_log_that_records_raft_snapshots() {
    let lab = Lab::for_rolls("h1", V3_7, "ETCD_SNAPSHOT_COUNT=10\n");
    lab.put_numbered("h1", 1..=3);
    lab.stop_etcd("h1");
    lab.on("h1", &format!("cp -a {MEMBER}/snap/db /root/earlier; systemctl start etcd"));
    lab.put_numbered("h1", 4..=40);
    lab.stop_etcd("h1");
    // Versions before 3.7 would continue from the old database, since no raft snapshot file is left to contradict it.
    lab.on("h1", &format!("rm {MEMBER}/snap/*.snap; cp -a /root/earlier {MEMBER}/snap/db"));

    lab.scaleup("--yes").exits(3).says("its database has applied only entry");
    lab.scaleup("recover --yes").exits(0);
    lab.assert_has_numbered("h1", 40);

    lab.put_numbered("h1", 41..=60);
    lab.kill_etcd("h1");
    lab.scaleup("--yes").exits(0);
    lab.assert_has_numbered("h1", 60);
}

#[test]
fn a_log_with_v2_requests_is_not_replayed_by_3_6() {
    let lab = Lab::for_rolls("h1", LAST_3_5, "ETCD_ENABLE_V2=true\nETCD_SNAPSHOT_COUNT=100\n");
    let health = format!("{}/health", Lab::endpoint("h1"));
    lab.sh(&format!("curl -sf --cacert pki/ca.crt --cert pki/app.crt --key pki/app.key {health}")).exits(0);
    lab.scaleup(&format!("--yes -e etcd_version={V3_6}")).exits(0);
    lab.put_numbered("h1", 1..=3);
    lab.scaleup("snapshot BACKUP").exits(0);
    lab.stop_etcd("h1");
    lab.on("h1", &format!("rm {MEMBER}/snap/db"));

    lab.scaleup("recover --yes").exits(3).says("or a log that etcd can make one from");
    for (version, failure) in [(V3_6, "disallowed v2 WAL"), (LAST_3_5, "downgrade")] {
        let copy = format!("cp -a /var/lib/etcd /root/{version}; rm /root/{version}/member/snap/*.snap");
        let replay = format!("timeout 60 /lab/bin/{version}/etcd --data-dir /root/{version} 2>&1 | tail -n 60");
        let last_words = lab.on("h1", &format!("{copy}; {replay}; test ${{PIPESTATUS[0]}} -lt 3"));
        assert!(last_words.contains(failure), "{last_words}");
    }
    lab.scaleup("recover --yes --from-snapshot BACKUP").exits(0);
    lab.assert_has_numbered("h1", 3);
}

#[test]
fn the_v2_api_goes_off_everywhere_and_its_entries_are_left_behind_before_a_member_runs_3_6() {
    let lab = Lab::for_rolls(ALL, LAST_3_5, "ETCD_ENABLE_V2=true\nETCD_SNAPSHOT_COUNT=3000\n");
    let upgrade = format!("-e etcd_version={V3_6}");
    let v2 = |arguments: &str| {
        let tls = "--ca-file pki/ca.crt --cert-file pki/app.crt --key-file pki/app.key";
        let etcdctl = format!("ETCDCTL_API=2 {}/share/bin/{LAST_3_5}/etcdctl", cache().display());
        lab.sh(&format!("{etcdctl} --endpoints {} {tls} {arguments}", Lab::endpoint("h1"))).exits(0)
    };
    v2("set /flannel/config precious");
    lab.assert_refused(ALL, &upgrade).says("holds 2 v2 keys").says("`ETCDCTL_API=2 etcdctl rm --recursive KEY`");
    v2("rm --recursive /flannel");
    lab.assert_refused(ALL, &format!("{upgrade} --limit h1")).says("h2: this member has enable-v2 on");

    let urls: Vec<String> = Lab::endpoints(ALL).iter().map(|url| format!("{url}/health")).collect();
    let prober = lab.in_background(&format!(
        "for _ in $(seq 3000); do [ ! -e done ] || break
           curl -sm 1 --cacert pki/ca.crt --cert pki/app.crt --key pki/app.key {} || true; sleep 0.3
         done >health",
        urls.join(" ")
    ));
    let writer = lab.keep_writing_to(ALL);
    lab.scaleup(&format!("--yes {upgrade}")).exits(0).says("turns the v2 API off");
    lab.write("done", "");
    prober.end().exits(0);

    assert!(lab.read("health").contains("true"));
    lab.assert_version(ALL, V3_6);
    assert_eq!(lab.logged(ALL, "disallowed v2|panic"), 0);
    lab.assert_survives_reboot("h1");
    writer.stop().assert_kept_on(ALL);
}

/// etcd 3.5.16 stores neither a member's client URLs nor its updated peer URLs in the database, where 3.6 reads them.
#[test]
fn members_keep_the_urls_that_an_early_3_5_never_stored() {
    let lab = Lab::for_rolls(ALL, V3_5, "ETCD_SNAPSHOT_COUNT=10\n");
    let list = |host: &str| lab.etcdctl(host, "member list").exits(0).stdout;
    let id = list("h1").lines().find(|line| line.contains(" h1,")).unwrap().split(',').next().unwrap().to_owned();
    lab.etcdctl("h1", &format!("member update {id} --peer-urls https://{0}:2380,https://{0}:2390", ip("h1"))).exits(0);
    lab.make_leader("h3");
    lab.scaleup(&format!("--yes -e etcd_version={LAST_3_5}")).exits(0);
    lab.put_numbered("h1", 1..=30);
    let before = list("h1");
    assert!(before.contains(":2390"), "{before}");

    for limit in ["--limit h3", ""] {
        lab.scaleup(&format!("--yes -e etcd_version={V3_6} {limit}")).exits(0);
        ALL.split(' ').for_each(|host| assert_eq!(list(host), before, "as {host} sees it"));
        lab.scaleup("status").exits(0);
    }
    lab.etcdctl("h1", "endpoint status").exits(0).says(V3_6);
}

#[test]
fn a_revocation_list_that_3_6_cannot_read_stops_the_upgrade_before_any_restart() {
    let lab = Lab::for_rolls("h1", LAST_3_5, "ETCD_PEER_CRL_FILE=/etc/etcd/peer.crl\n");
    let issue_with = |config: &str| {
        lab.sh(&format!(
            "openssl ca -config {config} -cert pki/ca.crt -keyfile pki/ca.key -gencrl -crldays 30 |
               openssl crl -outform DER | ssh root@h1 'cat >/etc/etcd/peer.crl'"
        ))
        .exits(0)
    };
    lab.sh("grep -v crlnumber pki/openssl.cnf >old.cnf").exits(0);
    issue_with("old.cnf");
    lab.assert_refused("h1", &format!("-e etcd_version={V3_6}")).says("set crlnumber");

    issue_with("pki/openssl.cnf");
    lab.scaleup(&format!("--yes -e etcd_version={V3_6}")).exits(0);
    lab.assert_version("h1", V3_6);
}

#[test]
fn a_snapshot_of_3_7_stops_no_member_of_3_6_until_the_inventory_asks_for_3_7() {
    let lab = Lab::for_rolls("h1", V3_7, "");
    lab.put_numbered("h1", 1..=3);
    eventually("it has a storage version", || lab.status("h1")["storageVersion"] == "3.7.0");
    lab.etcdctl("h1", "snapshot save etcd.db").exits(0);
    lab.scaleup(&format!("--yes -e etcd_version={V3_6}")).exits(0);

    lab.assert_refused("h1", "recover --from-snapshot etcd.db").says("from etcd 3.7").says("Set etcd_version to a 3.7");
    lab.scaleup(&format!("recover --yes --from-snapshot etcd.db -e etcd_version={V3_7}")).exits(0);
    lab.assert_version("h1", V3_7);
    lab.assert_has_numbered("h1", 3);
}

#[test]
fn an_image_without_etcdutl_is_restored_into_with_the_hosts_own() {
    let lab = Lab::boot("h1");
    lab.seed_cluster("h1", Podman, V3_6, "");
    lab.on("h1", &format!("podman import -q /lab/images/{V3_6}-no-etcdutl.tar {}", image(V3_6)));
    lab.inventory("h1", "");
    lab.put_numbered("h1", 1..=3);
    lab.scaleup("snapshot etcd.db").exits(0);
    lab.put_numbered("h1", 4..=5);

    let restore = "recover --from-snapshot etcd.db";
    lab.assert_refused("h1", restore).says("put the etcdutl of etcd 3.6 in /usr/local/bin");
    lab.on("h1", &format!("cp /lab/bin/{V3_7}/etcdutl /usr/local/bin/"));
    lab.assert_refused("h1", restore).says("the host has no etcdutl 3.6");
    lab.on("h1", &format!("cp /lab/bin/{V3_6}/etcdutl /usr/local/bin/"));
    lab.scaleup(&format!("--yes {restore}")).exits(0);
    lab.assert_has_numbered("h1", 3);
}

#[test]
fn variables_that_etcd_has_dropped_become_no_flags() {
    needs_kubelet!();
    let lab = Lab::boot("h1:rpm h2");
    lab.seed_cluster(
        "h1",
        Rpm,
        V3_7,
        "ETCD_PROXY=off\nETCD_EXPERIMENTAL_INITIAL_CORRUPT_CHECK=true\nETCD_MAX_WALS=4\n",
    );
    lab.start_kubelet("h1 h2", &format!("{MANIFESTS} {V3_7}"));
    lab.list_as_root("h1, h2");

    lab.scaleup(&format!("--yes -e etcd_runtime=static_pod -e etcd_image={}", image(V3_7))).exits(0);

    lab.assert_voters("h1 h2");
    lab.on_each("h1 h2", &format!("grep -q max-wals=4 {MANIFESTS}/etcd.yaml"));
}

#[test]
fn kubeadms_startup_probe_does_not_kill_a_slow_learner() {
    needs_kubelet!();
    let lab = Lab::boot("h1 h2");
    lab.start_kubelet("h1 h2", &format!("{MANIFESTS} {V3_6}"));
    lab.seed_kubeadm("h1", &ip("h1"), V3_6);
    // Make the startup probe give up after 15 s instead of four minutes.
    let before = lab.processes("h1");
    lab.on("h1", &format!("cd {MANIFESTS}; sed -i '/startupProbe/,$ {{s/failureThreshold: 24/failureThreshold: 5/; s/periodSeconds: 10/periodSeconds: 1/}}' etcd.yaml; grep -q 'failureThreshold: 5' etcd.yaml"));
    eventually("it restarts", || {
        lab.try_on("h1", "ps -o pid=,lstart= -C etcd").stdout.trim().len() > 1 && lab.processes("h1") != before
    });
    lab.await_serving("h1", &Lab::endpoint("h1"));
    lab.inventory("h1", "h2");
    let pid = "$LAB_INSIDE on h2 pgrep -x etcd";
    let stays = format!("before=$({pid}); sleep 25; test \"$before\" = \"$({pid})\"");
    lab.insert_task("join.yml", "Promote it to voter", &lab.operator_task(&stays));

    lab.scaleup("--yes --playbooks playbooks").exits(0);
    lab.assert_voters("h1 h2");
}

/// Only the image's tag says 3.8. The etcd that wrote the data is 3.7, the newest that there is.
#[test]
fn the_log_of_an_unknown_series_is_neither_edited_nor_called_damaged() {
    let lab = Lab::boot("h1 h2");
    lab.seed_cluster("h1 h2", Podman, V3_7, "");
    lab.inventory("h1, h2", "");
    lab.put_numbered("h1", 1..=50);
    lab.stop_etcd("h1 h2");
    lab.on("h2", &format!("rm -r {MEMBER}"));
    lab.on(
        "h1",
        &format!("sed -i s/v{V3_7}/v3.8.0/ /etc/systemd/system/etcd_container.service; systemctl daemon-reload"),
    );
    let log = || lab.on("h1", &format!("cat {MEMBER}/wal/*.wal | cksum"));
    let before = log();

    lab.scaleup("recover --yes").exits(3).says("doesn't know the WAL format of etcd 3.8");
    assert_eq!(log(), before);

    lab.punch_hole_in_log("h1", 20);
    lab.scaleup("recover --yes").exits(3).says("doesn't know how etcd 3.8 stores its data").never_says("is damaged");
}

#[test]
fn a_host_with_no_package_on_offer_is_told_of_the_archive() {
    let lab = Lab::boot("h1:rpm");
    lab.on("h1", "rm /etc/yum.repos.d/lab.repo");
    lab.inventory("h1", "");
    lab.scaleup("--yes").exits(3).says("set etcd_archive");
    lab.scaleup(&format!("--yes -e etcd_version={ETCD}")).exits(3).says("with etcd_archive");

    lab.write_archive(ETCD);
    lab.scaleup(&format!("--yes -e etcd_version={ETCD} -e etcd_archive=etcd-v{ETCD}.tar")).exits(0);
    lab.fetch_client_cert();
    lab.assert_voters("h1");
}
