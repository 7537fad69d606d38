//! Tests logs that have lost their end, where only the length of a file shows the loss.

use crate::support::*;

/// Writes 30 keys, and rolls h1's whole data folder and h2's database back to key 10, so that only h2's log has the
/// rest. `after_key_20` runs once key 20 is written.
fn with_only_a_log_ahead<T>(after_key_20: impl FnOnce(&Lab) -> T) -> (Lab, T) {
    let lab = Lab::boot("h1 h2");
    lab.seed_cluster("h1 h2", Deb, ETCD, "");
    lab.inventory("h1, h2", "");
    lab.put_numbered("h1", 1..=10);
    lab.await_in_database("h1 h2", 10);
    lab.on_each("h1 h2", &format!("cp -a {MEMBER} /root/earlier"));
    lab.put_numbered("h1", 11..=20);
    let outcome = after_key_20(&lab);
    lab.put_numbered("h1", 21..=30);
    lab.kill_etcd("h1 h2");
    lab.on("h1", &format!("rm -r {MEMBER}; mv /root/earlier {MEMBER}"));
    lab.on("h2", &format!("cp -a /root/earlier/snap/db {MEMBER}/snap/db"));
    (lab, outcome)
}

#[track_caller]
fn assert_loss_is_said_beforehand(lab: &Lab, damage: &str) {
    lab.scaleup("--yes").exits(3).says(damage).says("`scaleup recover`");
    lab.scaleup("recover --yes").exits(0).says("MAY LOSE");
    lab.assert_has_numbered("h1 h2", 20);
}

/// Starts etcd, waits until it has repaired its log, and kills it.
fn let_etcd_repair(lab: &Lab, host: &str) {
    lab.on(host, "systemctl start --no-block etcd");
    eventually("etcd has read its log", || lab.logged(host, "repaired WAL") > 0);
    lab.kill_etcd(host);
    lab.on(host, &format!("ls {MEMBER}/wal/*.broken"));
}

#[test]
fn a_log_that_was_truncated_inside_a_record_is_damaged() {
    let (lab, ()) = with_only_a_log_ahead(|_| ());
    lab.truncate_log("h2", 21);

    assert_loss_is_said_beforehand(&lab, "may have been truncated");
    assert_eq!(lab.on("h2", &format!("stat -c %s {MEMBER}/wal/*.wal")), "64000000");
}

#[test]
fn a_log_that_was_truncated_between_two_records_is_damaged() {
    let (lab, end) = with_only_a_log_ahead(|lab| lab.end_of_log("h2"));
    lab.on("h2", &format!("truncate -s {end} {MEMBER}/wal/*.wal"));

    assert_loss_is_said_beforehand(&lab, &format!("may have been truncated at byte {end}"));
}

#[test]
fn a_log_that_etcd_has_repaired_since_it_was_truncated_is_damaged() {
    let (lab, ()) = with_only_a_log_ahead(|_| ());
    lab.truncate_log("h2", 21);
    let_etcd_repair(&lab, "h2");

    assert_loss_is_said_beforehand(&lab, "may have been truncated");
}

#[test]
fn a_log_whose_newest_file_is_missing_is_damaged() {
    let fill_first_file = |lab: &Lab| {
        // A transaction whose condition fails takes up room in the log, but changes no key.
        let write = format!("{} txn <request", Lab::etcdctl_line(&Lab::endpoint("h1")));
        let request =
            r#"printf 'value("absent") = "x"\n\nput big %s\n\n\n' "$(head -c 1000000 /dev/zero | base64 -w 0)""#;
        lab.sh(&format!("{request} >request; for _ in $(seq 50); do {write}; done")).exits(0);
    };
    let (lab, ()) = with_only_a_log_ahead(fill_first_file);
    lab.on("h2", &format!("rm {MEMBER}/wal/0000000000000001-*.wal"));

    assert_loss_is_said_beforehand(&lab, "the file that should follow it is missing");
}

#[test]
fn a_log_that_etcd_has_repaired_after_a_torn_write_is_intact() {
    let lab = Lab::boot("h1 h2");
    lab.seed_cluster("h1 h2", Deb, ETCD, "");
    lab.inventory("h1, h2", "");
    lab.put_numbered("h1", 1..=3);
    lab.kill_etcd("h1 h2");
    // Simulate a torn write: a record of 4 KiB, of which only the length reached the disk.
    let end = lab.end_of_log("h2");
    lab.on("h2", &format!(r"printf '\0\020' | dd of=$(echo {MEMBER}/wal/*.wal) bs=1 seek={end} conv=notrunc"));
    let_etcd_repair(&lab, "h2");

    lab.scaleup("--yes").exits(0).never_says("truncated");
    lab.assert_has_numbered("h1 h2", 3);
}
