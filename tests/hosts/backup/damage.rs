//! Tests that damage in the store is named before anyone needs to restore, and that stock tools can read a backup.

use super::support::*;
use crate::support::*;

fn flip_a_byte(file: &str) -> String {
    format!("printf '\\x55\\xaa' | dd of={file} bs=1 seek=$(($(stat -c %s {file}) - 30)) conv=notrunc status=none")
}

#[test]
fn each_missing_or_damaged_object_is_named() {
    let lab = Lab::for_guards("h1", ETCD, "");
    lab.back_up_to("store");
    let follower = lab.follow("follower", "");
    for round in 0..3 {
        lab.put_numbered("h1", round * 10 + 1..=round * 10 + 10);
        lab.await_saved("h1", "");
    }
    let latest = lab.contents("h1", lab.revision("h1"));
    let is_current = format!("\"revision\":{}", latest.revision);
    eventually("the follower records its progress", || {
        lab.read(&format!("{OBJECTS}/follower.json")).contains(&is_current)
    });
    follower.stop();
    lab.sh("cp -a store whole").exits(0);

    let names = |pattern: &str| lab.sh(&format!("ls {OBJECTS}/{pattern}")).exits(0).stdout;
    let segments = names("timelines/*/changes/*");
    let segments: Vec<&str> = segments.lines().collect();
    let (database, settings) = (names("snapshots/*.db.zst.age"), names("snapshots/*.cluster.json.zst.age"));
    let secrets = names("snapshots/*.secrets.json.zst.age");
    for object in [segments[2], segments.last().unwrap(), database.trim(), settings.trim(), secrets.trim()] {
        for (damage, verdict) in [(format!("rm {object}"), "is missing"), (flip_a_byte(object), "is damaged")] {
            lab.sh(&format!("rm -r store; cp -a whole store; {damage}")).exits(0);
            lab.scaleup("backup verify").exits(1).says(&format!("{object}: {verdict}"));
        }
    }
    lab.scaleup("status").exits(0).says("the last verification FAILED");

    lab.sh(&format!("rm -r store; cp -a whole store; rm {}", segments[2])).exits(0);
    let refusal = lab.assert_refused("h1", "recover --from-backup");
    let advice = refusal.stderr.split_once("give --timeline 1 --at-revision ").unwrap().1.split('.').next().unwrap();
    lab.assert_exports(
        &export_line(&format!("--at-revision {advice}")),
        ETCD,
        &lab.contents("h1", advice.parse().unwrap()),
        0,
    );

    lab.sh(&format!(
        "rm -r store; cp -a whole store; sed -i 's/\"hash\":[0-9]*/\"hash\":7/' {OBJECTS}/timelines/*/hashes/*"
    ))
    .exits(0);
    lab.scaleup("backup verify").exits(1).says("DOES NOT MATCH");

    lab.sh(&format!("rm -r store; cp -a whole store; rm {OBJECTS}/timelines/*/hashes/*")).exits(0);
    lab.scaleup("backup verify").exits(1).says("hashes/00000000000000000001.json: is missing");

    // The latest point no longer needs the segments from before a second snapshot, but earlier points do.
    lab.sh("rm -r store; cp -a whole store").exits(0);
    let second = lab.scaleup("backup --output json").exits(0).json_lines()[0]["object"].clone();
    let old = segments[2];
    for (damage, verdict) in [(format!("rm {old}"), "is missing"), (flip_a_byte(old), "is damaged")] {
        lab.sh(&format!("cp {old} whole-segment; {damage}")).exits(0);
        lab.scaleup("backup verify").exits(1).says(&format!("{old}: {verdict}")).says("That point can be restored");
        lab.sh(&format!("cp whole-segment {old}")).exits(0);
    }
    lab.scaleup("backup verify").exits(0);

    // With that snapshot damaged, the first one and the changes since give the same data.
    lab.sh(&flip_a_byte(&format!("{OBJECTS}/{}", second.as_str().unwrap()))).exits(0);
    lab.assert_exports(&export_line(""), ETCD, &latest, 0);
    lab.scaleup("backup verify").exits(1).says(second.as_str().unwrap()).says("That point can be restored");
}

#[test]
fn stock_tools_read_a_snapshot_and_only_an_encrypted_one_has_the_ca() {
    let lab = Lab::for_guards("h1", ETCD, "");
    lab.put_numbered("h1", 1..=5);
    // The last revision has only a delete, and is compacted. So no record in the database shows it.
    lab.etcdctl("h1", "del key-0005").exits(0);
    let revision = lab.revision("h1");
    lab.compact("h1");

    lab.scaleup("backup -e etcd_backup_to=plain --dry-run").exits(0).says("Would save");
    assert!(!lab.has_file("plain"));
    lab.sh("mkdir -m 755 plain; ssh-keygen -q -t ed25519 -N '' -C 'for backups' -f key; ssh-keygen -q -N '' -f other")
        .exits(0);
    lab.scaleup("backup -e etcd_backup_to=plain")
        .exits(0)
        .says(&format!("Saved revision {revision}"))
        .says("not encrypted");
    lab.sh("! zstdcat plain/default/snapshots/*.zst | grep -a 'PRIVATE KEY' || exit 1; stat -c %a plain/default")
        .exits(0)
        .says("700");

    let variables = format!("etcd_backup_to: store\netcd_backup_recipients: ['{}']\n", lab.read("key.pub").trim());
    lab.write("group_vars/all.yml", &variables);
    lab.scaleup("backup").exits(0).says("encrypted, with the CA");
    lab.scaleup("backup verify").exits(1).says("Set etcd_backup_identity_file");
    lab.scaleup("backup verify -e etcd_backup_identity_file=other").exits(1).says("is not encrypted to any key");
    lab.scaleup("status").exits(0).never_says("FAILED");
    lab.scaleup("backup -e etcd_backup_identity_file=other").exits(2).says("could not read this backup");
    lab.sh(&export_line("--with-ca -e etcd_backup_identity_file=key")).exits(0);
    lab.sh("openssl x509 -in export.db.ca.crt -pubkey -noout | cmp - <(openssl pkey -in export.db.ca.key -pubout)")
        .exits(0);

    lab.sh(&format!("{} --decrypt -i key {OBJECTS}/snapshots/*.db.zst.age | zstd -d >stock.db", tool("age"))).exits(0);
    for file in ["stock.db", "export.db"] {
        let read = lab.with_stock_etcd(file, ETCD, |etcdctl| {
            lab.sh(&format!("{etcdctl} get --prefix key- -w json")).json_lines()
        });
        assert_eq!((&read[0]["header"]["revision"], &read[0]["count"]), (&revision.into(), &4.into()));
    }
}

#[test]
fn a_backup_that_fails_says_so_and_deletes_nothing() {
    let lab = Lab::for_guards("h1 h2", ETCD, "");
    lab.back_up_to("store");
    lab.scaleup("backup").exits(0);
    lab.put_numbered("h1", 1..=5);
    lab.scaleup("backup").exits(0);
    let keep_one = "backup -e '{etcd_backup_keep: {hourly: 0, daily: 0, weekly: 0}}'";
    lab.scaleup(keep_one).exits(0).says("Deleted");
    let objects = || lab.sh("find store -type f | sort").stdout;
    let before = objects();
    assert_eq!(before.matches(".db.zst.age").count(), 1);

    lab.sh("mount -o bind,ro store store; mount -o remount,bind,ro store").exits(0);
    lab.scaleup(keep_one).exits(1).says("can't be written").says("Read-only");
    lab.sh("umount store").exits(0);
    lab.stop_etcd("h2");
    lab.scaleup(keep_one).exits(3).says("NO QUORUM");
    assert_eq!(objects(), before);

    lab.sh(&format!("sed -i 's/\"time_ms\":[0-9]*/\"time_ms\":1000/' {OBJECTS}/snapshots/*[0-9a-f].json")).exits(0);
    lab.write(&format!("{OBJECTS}/verification.json"), r#"{"version": 1, "time_ms": 1000, "has_passed": true}"#);
    lab.scaleup("status").says("the last backup is STALE").says("the last verification is STALE");
}

#[test]
fn a_full_store_costs_no_earlier_backup_and_the_follower_waits_for_room() {
    let lab = Lab::for_guards("h1", ETCD, "");
    lab.sh("mkdir store; mount -t tmpfs -o size=16m tmpfs store").exits(0);
    lab.back_up_to("store");
    lab.put_numbered("h1", 1..=5);
    let early = lab.contents("h1", lab.revision("h1"));
    lab.scaleup("backup").exits(0);
    let files = || lab.sh(&format!("find {OBJECTS} -type f -exec sha256sum {{}} + | sort")).exits(0).stdout;
    let before = files();

    // The store fills up in the middle of the snapshot.
    lab.sh("head -c 15M /dev/zero >store/filler").exits(0);
    lab.churn("h1", 3).exits(0);
    let keep_one = "backup -e '{etcd_backup_keep: {hourly: 0, daily: 0, weekly: 0}}'";
    lab.scaleup(keep_one).exits(1).says("No space left on device").says("free space");
    assert_eq!(files(), before);
    lab.assert_exports(&export_line(""), ETCD, &early, 0);

    lab.sh("rm store/filler").exits(0);
    let follower = lab.follow("follower", "");
    lab.sh("cat /dev/zero >store/filler").exits(1);
    // This is more than any temporary file could have freed since.
    lab.churn("h1", 2).exits(0);
    follower.await_saying("No space left on device");
    let during = lab.contents("h1", lab.revision("h1"));
    let metrics = lab.scaleup("status --output prometheus").says("scaleup_backup_revision ");
    metrics.never_says(&format!("scaleup_backup_revision {}\n", during.revision));
    lab.sh("rm store/filler").exits(0);
    lab.await_saved("h1", "");
    follower.stop();
    lab.assert_exports(&export_line(""), ETCD, &during, 0);
    lab.sh("umount store").exits(0);
}

#[test]
fn a_backup_that_lacks_the_ca_key_gets_it_from_an_earlier_one_of_the_same_ca() {
    let lab = Lab::for_guards("h1", ETCD, "");
    lab.back_up_to("store");
    lab.scaleup("backup").exits(0).says("with the CA");
    lab.on("h1", "find /etc/etcd -name ca.key -delete");
    lab.put_numbered("h1", 1..=5);
    let keep_one = "backup -e '{etcd_backup_keep: {hourly: 0, daily: 0, weekly: 0}}'";
    lab.scaleup(keep_one).exits(0).says("this backup has no CA");
    lab.sh(&export_line("--with-ca")).exits(0).says(&format!("revision {}", lab.revision("h1")));
    lab.sh("openssl pkey -in pki/ca.key -pubout | cmp - <(openssl pkey -in export.db.ca.key -pubout)").exits(0);

    // A CA that has been replaced must never come back.
    lab.sh(&format!(r#"sed -i '/"has_ca":true/s/"ca_sha256":"/&0/' {OBJECTS}/snapshots/*.json"#)).exits(0);
    lab.sh(&export_line("--with-ca")).exits(1).says("this backup has no CA");
}
