//! Tests that, for each kind of broken cluster, scaleup's advice leads to a working one or says that the data is gone.

use crate::support::*;

const KEYS: usize = 30;

fn stopped(hosts: &str, settings: &str) -> Lab {
    let lab = Lab::boot(hosts);
    lab.seed_cluster(hosts, Deb, ETCD, settings);
    lab.give_ca_key("h1");
    lab.inventory(&hosts.replace(' ', ", "), "");
    lab.put_numbered("h1", 1..=KEYS);
    lab.await_in_database(hosts, KEYS);
    lab.kill_etcd(hosts);
    lab.on_each(hosts, &format!("cp -a {MEMBER} /root/sound"));
    lab
}

/// For each script, restores the undamaged data, runs the script on `victims`, follows scaleup's advice, and passes the
/// outcome to `judge`.
fn after_each(lab: &Lab, hosts: &str, victims: &str, scripts: &[&str], judge: impl Fn(&Followed, &str)) {
    for script in scripts {
        lab.kill_etcd(hosts);
        lab.on_each(
            hosts,
            &format!("rm -rf {MEMBER} /var/lib/scaleup /var/backups/scaleup; cp -a /root/sound {MEMBER}"),
        );
        lab.on_each(victims, &format!("cd {MEMBER}; {script}"));
        judge(&lab.follow_advice(), script);
    }
}

const DAMAGED_DATABASE: [&str; 3] =
    ["rm snap/db", "truncate -s 9000 snap/db", "LC_ALL=C sed -i s/value-0007/VALUE-0007/g snap/db"];
const DAMAGED_LOG: [&str; 3] =
    ["rm -r wal", "dd if=/dev/zero of=$(echo wal/*.wal) bs=512 count=1 conv=notrunc", "truncate -s 2048 wal/*.wal"];

#[test]
fn a_sole_member_keeps_every_write_if_its_log_or_its_database_is_left() {
    let lab = stopped("h1", "ETCD_SNAPSHOT_COUNT=10\n");
    after_each(&lab, "h1", "h1", &[DAMAGED_DATABASE, DAMAGED_LOG].concat(), |followed, script| {
        assert!(!followed.needs_backup, "{script}\n{}", followed.transcript);
        lab.assert_has_numbered("h1", KEYS);
    });
}

#[test]
fn a_sole_member_with_neither_is_said_to_be_gone_and_a_backup_brings_it_back() {
    let lab = stopped("h1", "");
    lab.scaleup("snapshot BACKUP").exits(0);
    let scripts = ["rm -r wal; truncate -s 9000 snap/db", "rm snap/db; truncate -s 16 wal/*.wal", "rm -r ../member"];
    after_each(&lab, "h1", "h1", &scripts, |followed, script| {
        assert!(followed.needs_backup, "{script}\n{}", followed.transcript);
        lab.scaleup("recover --yes --from-snapshot BACKUP").exits(0);
        lab.assert_has_numbered("h1", KEYS);
    });
}

#[test]
fn of_three_members_one_two_or_all_may_be_damaged() {
    let lab = stopped("h1 h2 h3", "");
    for (victims, script) in [
        ("h1", DAMAGED_LOG[1]),
        ("h1 h3", DAMAGED_DATABASE[2]),
        ("h1 h2 h3", DAMAGED_DATABASE[1]),
        ("h1 h2 h3", DAMAGED_LOG[0]),
    ] {
        after_each(&lab, "h1 h2 h3", victims, &[script], |followed, _| {
            assert!(!followed.needs_backup, "{}", followed.transcript);
            lab.assert_voters("h1 h2 h3");
            lab.assert_has_numbered("h1 h2 h3", KEYS);
        });
    }
}

#[test]
fn the_last_of_three_hosts_is_recovered_from_its_database() {
    let lab = stopped("h1 h2 h3", "");
    ["h2", "h3"].iter().for_each(|host| lab.cut_power(host));
    lab.inventory("h1", "");
    lab.add_group("old_etcd", "h2, h3");
    lab.punch_hole_in_log("h1", 10);

    assert!(lab.follow_advice().was_warned_of_losing(KEYS + 2));

    lab.assert_voters("h1");
    lab.assert_has_numbered("h1", KEYS);
}

#[test]
fn an_emptied_majority_is_rebuilt_from_the_member_that_is_left() {
    let lab = stopped("h1 h2 h3", "");
    lab.on_each("h1 h2", &format!("rm -r {MEMBER}"));
    lab.follow_advice();
    lab.assert_voters("h1 h2 h3");
    lab.assert_has_numbered("h1 h2 h3", KEYS);
}

#[test]
fn a_member_under_the_corrupt_alarm_is_rebuilt() {
    let lab = Lab::boot("h1 h2 h3");
    lab.seed_cluster("h1 h2 h3", Deb, ETCD, CHECK_FOR_CORRUPTION);
    lab.inventory("h[1:3]", "");
    lab.corrupt("h2", "h3");
    lab.follow_advice();
    lab.etcdctl("h2", "get canary").says("genuine");
    lab.etcdctl("h2", "put again works").exits(0);
}
