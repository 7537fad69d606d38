//! Tests that `defrag` frees unused space, and that a full cluster then takes writes again.

use crate::support::*;

const ALL: &str = "h1 h2 h3";
const MEGABYTE: u64 = 1 << 20;

fn cures_nospace(lab: &Lab, hosts: &str) {
    lab.churn("h1", 25).says("space exceeded");
    lab.scaleup("status").exits(3).says("of its quota of 16").says("Run `scaleup defrag`");
    let elections = lab.elections(hosts);
    lab.scaleup("defrag --yes").exits(0).says("~ compact").says("~ defrag").says("clears the NOSPACE alarm");
    assert_eq!(lab.etcdctl("h1", "alarm list").exits(0).stdout, "");
    assert!(hosts.split(' ').all(|host| lab.db_bytes(host) < 3 * MEGABYTE));
    lab.etcdctl("h1", "put cured yes").exits(0);
    lab.assert_elections(hosts, elections);
}

#[test]
fn members_with_much_to_gain_are_defragmented_in_turn_and_nospace_is_cured() {
    let lab = Lab::for_rolls(ALL, ETCD, &format!("ETCD_QUOTA_BACKEND_BYTES={}\n", 16 * MEGABYTE));
    lab.make_leader("h1");
    lab.churn("h1", 5).exits(0);
    lab.compact("h1");
    let (writer, elections) = (lab.keep_writing_to(ALL), lab.elections(ALL));
    lab.etcdctl("h2", "defrag").exits(0);
    eventually("the space is free", || lab.status("h3")["dbSizeInUse"].as_u64() < Some(MEGABYTE));
    lab.scaleup("status").exits(0).says("is free space").says("Run `scaleup defrag`");
    lab.scaleup("defrag --dry-run --exit-code").exits(4).says("h2: skipped: defragmenting would free only");
    assert!(lab.db_bytes("h1") > 4 * MEGABYTE);

    let processes = lab.processes(ALL);
    assert_eq!(lab.scaleup("defrag --yes --output json").exits(0).hosts_in_order("defrag"), ["h3", "h1"]);
    assert!(ALL.split(' ').all(|host| lab.db_bytes(host) < MEGABYTE));
    lab.scaleup("defrag --yes").exits(0).says("Nothing to do");
    let writes = writer.stop();
    assert_eq!((lab.elections(ALL), lab.processes(ALL)), (elections, processes));

    cures_nospace(&lab, ALL);
    writes.assert_kept_on(ALL);

    // Fill the database with live keys, which compaction can't remove.
    let etcdctl = Lab::etcdctl_line(&Lab::endpoint("h1"));
    lab.sh(&format!("for n in $(seq 25); do head -c 750000 /dev/urandom | base64 -w 0 | {etcdctl} put big/$n; done"))
        .says("space exceeded");
    lab.on("h3", "echo ETCD_QUOTA_BACKEND_BYTES=8000000 >>/etc/etcd/etcd.conf; systemctl restart etcd");
    lab.await_serving("h3", &Lab::endpoint("h3"));
    lab.scaleup("defrag --yes").exits(1).says("database still takes").says("raise quota-backend-bytes");
    lab.etcdctl("h1", "alarm list").says("NOSPACE");
    lab.scaleup("--yes -e '{etcd_settings: {quota-backend-bytes: 64000000}}'").exits(0);
    lab.scaleup("defrag --yes").exits(0);
    lab.etcdctl("h1", "put cured again").exits(0);
}

#[test]
fn nospace_is_cured_on_a_sole_member_of_3_2() {
    needs_etcd!(V3_2);
    let lab = Lab::for_rolls("h1", V3_2, &format!("ETCD_QUOTA_BACKEND_BYTES={}\n", 16 * MEGABYTE));
    cures_nospace(&lab, "h1");
    lab.on("h1", "ls /var/backups/scaleup/*/before-defrag-h1.db");
}
