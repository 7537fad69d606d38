//! Tests that `backup --follow` saves each revision exactly once, whatever fails.

use super::support::*;
use crate::support::*;

#[track_caller]
fn assert_one_unbroken_chain(lab: &Lab, host: &str) {
    let revision = lab.await_saved(host, "");
    let (timelines, segments) = (lab.timelines(""), lab.segments());
    assert_eq!((timelines.len(), &timelines[0]["gaps"]), (1, &serde_json::json!([])), "{timelines:#?}");
    assert!(segments.windows(2).all(|pair| pair[1].0 == pair[0].1 + 1), "{segments:?}");
    lab.assert_exports(&export_line(""), ETCD, &lab.contents(host, revision), 0);
}

fn source_of(follower: &Daemon<'_>) -> String {
    follower.log().rsplit_once(", from ").unwrap().1[..2].to_owned()
}

#[test]
fn it_survives_the_loss_of_ssh_of_its_member_and_its_own_kill() {
    let lab = Lab::for_guards("h1 h2 h3", ETCD, "");
    lab.back_up_to("store");
    let writer = lab.keep_writing_to("h1 h2 h3");
    let follower = lab.follow("follower", "");
    lab.on_each("h1 h2 h3", "pkill -f 'sshd(-session)?: root' || true");
    follower.await_saying("the changes can't be received");
    lab.await_saved("h1", "");

    follower.kill();
    writer.await_more();
    let follower = lab.follow("follower", "");
    let dead = source_of(&follower);
    let alive = if dead == "h1" { "h2" } else { "h1" };
    lab.cut_power(&dead);
    eventually("it follows another member", || source_of(&follower) != dead);
    writer.stop();
    assert_one_unbroken_chain(&lab, alive);
    follower.stop();
}

#[test]
fn two_followers_and_a_plain_backup_leave_one_chain() {
    let lab = Lab::for_guards("h1", ETCD, "");
    lab.back_up_to("store");
    let writer = lab.keep_writing_to("h1");
    let [first, second] = std::thread::scope(|scope| {
        ["first", "second"].map(|name| scope.spawn(|| lab.follow(name, ""))).map(|starting| starting.join().unwrap())
    });
    lab.scaleup("backup").exits(0).never_says("new timeline");
    first.signal("STOP");
    lab.put_numbered("h1", 1..=200);
    lab.await_saved("h1", "");
    first.signal("CONT");
    lab.put_numbered("h1", 201..=400);
    second.kill();
    writer.stop();
    assert_one_unbroken_chain(&lab, "h1");
    first.stop();
}

#[test]
fn a_compaction_that_overtakes_it_is_recorded_as_a_gap() {
    let lab = Lab::for_guards("h1", ETCD, "");
    lab.back_up_to("store");
    let follower = lab.follow("follower", "");
    lab.put_numbered("h1", 1..=10);
    let before = lab.contents("h1", lab.await_saved("h1", ""));

    // The follower keeps running, but can't reach the host while the history goes by.
    lab.on("h1", "systemctl stop ssh; pkill -f 'sshd(-session)?: root'");
    follower.await_saying("the changes can't be received");
    lab.put_numbered("h1", 11..=30);
    let compacted = lab.revision("h1") - 1;
    lab.etcdctl("h1", &format!("compact --physical {compacted}")).exits(0);
    lab.on("h1", "systemctl start ssh");
    follower.await_saying("were compacted before they could be saved");
    lab.put_numbered("h1", 31..=40);
    let after = lab.contents("h1", lab.await_saved("h1", ""));
    follower.stop();

    let gap = format!("GAP: revisions {} to {compacted}", before.revision + 1);
    lab.scaleup("backup list").exits(0).says(&gap);
    lab.sh(&export_line(&format!("--at-revision {}", before.revision + 5))).exits(1).says("is not in the backup");
    lab.assert_exports(&export_line(&format!("--at-revision {}", before.revision)), ETCD, &before, 0);
    lab.assert_exports(&export_line(""), ETCD, &after, compacted);
}

#[test]
fn a_recovery_and_a_restore_each_start_a_timeline() {
    let lab = Lab::for_guards("h1 h2", ETCD, "");
    lab.back_up_to("store");
    let follower = lab.follow("follower", "");
    lab.put_numbered("h1", 1..=5);
    lab.scaleup("snapshot five.db").exits(0);
    lab.put_numbered("h1", 6..=20);
    let twenty = lab.contents("h1", lab.await_saved("h1", ""));

    lab.stop_etcd("h2");
    lab.list_as_root("h1");
    lab.add_group("old_etcd", "h2");
    lab.scaleup("recover --yes --replace h2").exits(0);
    follower.await_saying("half or more of the voters are gone");
    lab.put_numbered("h1", 21..=25);
    lab.await_saved("h1", "");

    // Stock etcdutl keeps the revision where it was, so the same numbers are used again for other writes.
    lab.stop_etcd("h1");
    lab.sh("scp -q five.db h1:/root/").exits(0);
    let url = format!("https://{}:2380", ip("h1"));
    let restore = format!(
        "cd /var/lib/etcd; rm -rf member; /lab/bin/{V3_6}/etcdutl snapshot restore /root/five.db --data-dir new --name h1 \
         --initial-cluster h1={url} --initial-advertise-peer-urls {url}; mv new/member .; chown -R etcd: .; systemctl start etcd"
    );
    lab.on("h1", &restore);
    lab.etcdctl("h1", "put after restore").exits(0);
    eventually("a third timeline starts", || lab.timelines("").len() == 3);
    lab.etcdctl("h1", "put and more").exits(0);
    let latest = lab.contents("h1", lab.await_saved("h1", ""));
    follower.stop();

    assert!(latest.revision < twenty.revision);
    lab.assert_exports(&export_line(""), ETCD, &latest, 0);
    let revision = format!("--at-revision {}", twenty.revision);
    lab.sh(&export_line(&revision)).exits(1).says("Choose one with --timeline");
    lab.assert_exports(&export_line(&format!("--timeline 1 {revision}")), ETCD, &twenty, 0);
}

#[test]
fn a_revision_larger_than_any_message_is_saved_whole() {
    let lab = Lab::for_guards("h1", ETCD, "ETCD_MAX_REQUEST_BYTES=3000000\n");
    lab.back_up_to("store");
    let follower = lab.follow("follower", "");
    let etcdctl = Lab::etcdctl_line(&Lab::endpoint("h1"));
    lab.on("h1", "systemctl stop ssh; pkill -f 'sshd(-session)?: root'");
    // Eight keys of 600 kB each are written one by one, and deleted in one revision.
    let puts = format!(
        "for n in $(seq 8); do {{ printf '\\nput long/%0600000d v\\n\\n\\n' $n; }} | {etcdctl} txn >/dev/null; done
         {etcdctl} del --prefix long/; {etcdctl} put last yes"
    );
    lab.sh(&puts).exits(0);
    lab.on("h1", "systemctl start ssh");
    assert_one_unbroken_chain(&lab, "h1");
    assert_eq!(follower.stop().matches("Saved revision").count(), 1, "the watch brought it, and no new snapshot");
}

fn a_new_user_is_saved(version: &str) {
    needs_etcd!(version);
    let lab = Lab::for_guards("h1", version, "");
    lab.back_up_to("store");
    let follower = lab.follow("follower", "");
    lab.etcdctl("h1", "user add billing:its-secret").exits(0);
    eventually("a new snapshot is taken", || follower.log().matches("Saving every change").count() == 2);
    follower.stop();
    lab.sh(&export_line("")).exits(0);
    lab.with_stock_etcd("export.db", version, |etcdctl| lab.sh(&format!("{etcdctl} user list")).says("billing"));
}

#[test]
fn a_new_user_is_saved_on_3_4() {
    a_new_user_is_saved(V3_4);
}

#[test]
fn a_new_user_is_saved_on_current_etcd() {
    a_new_user_is_saved(ETCD);
}

#[test]
fn it_starts_again_when_the_store_is_emptied() {
    let lab = Lab::for_guards("h1", ETCD, "");
    lab.back_up_to("store");
    let follower = lab.follow("follower", "");
    lab.sh(&format!("mv {OBJECTS} gone")).exits(0);
    follower.await_saying("the last snapshot is gone");
    lab.put_numbered("h1", 1..=5);
    let contents = lab.contents("h1", lab.await_saved("h1", ""));
    follower.stop();
    lab.assert_exports(&export_line(""), ETCD, &contents, 0);
    lab.sh(&format!("stat -c %a {OBJECTS}")).says("700");
}

#[test]
fn it_moves_to_a_timeline_that_a_plain_backup_has_started() {
    let lab = Lab::for_guards("h1", ETCD, "");
    lab.back_up_to("store");
    let follower = lab.follow("follower", "");
    lab.sh(&format!("for file in {OBJECTS}/timelines/*/changes/*; do echo garbled >$file; done")).exits(0);
    lab.scaleup("backup").exits(0).says("It starts a new timeline");
    lab.put_numbered("h1", 1..=5);
    let contents = lab.contents("h1", lab.await_saved("h1", ""));
    follower.stop();
    lab.assert_exports(&export_line(""), ETCD, &contents, 0);
}

#[test]
fn a_member_whose_data_changes_beneath_it_is_noticed_by_the_hash() {
    let lab = Lab::for_guards("h1", ETCD, "");
    lab.back_up_to("store");
    let follower = lab.follow("follower", "");
    lab.put_numbered("h1", 1..=5);
    let good = lab.contents("h1", lab.await_hashed("h1"));
    lab.stop_etcd("h1");
    lab.corrupt_value("h1", 2);
    lab.on("h1", "chown -R etcd: /var/lib/etcd; systemctl start etcd");
    follower.await_saying("DO NOT MATCH the cluster's hash");
    follower.await_saying("It starts a new timeline");
    follower.stop();
    lab.assert_exports(&export_line("--timeline 1"), ETCD, &good, 0);
}

#[test]
fn a_time_at_which_no_follower_ran_is_refused() {
    let lab = Lab::for_guards("h1", ETCD, "");
    lab.back_up_to("store");
    lab.follow("follower", "").stop();
    lab.etcdctl("h1", "put brief yes").exits(0);
    let (brief, time) = (lab.contents("h1", lab.revision("h1")), lab.sh("sleep 2; date -u +%FT%T.%NZ").stdout);
    lab.etcdctl("h1", "del brief").exits(0);
    let follower = lab.follow("follower", "");
    assert_one_unbroken_chain(&lab, "h1");
    follower.stop();
    lab.sh(&export_line(&format!("--at-time {time}"))).exits(1).says("doesn't show what the cluster held");
    lab.assert_exports(&export_line(&format!("--at-revision {}", brief.revision)), ETCD, &brief, 0);
}
