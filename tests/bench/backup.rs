//! Times `backup` and `backup export` with a large database, and measures how far `--follow` lags.

use crate::bulk::{KEYS, fill, snapshot_through_ssh};
use crate::measure::{heading, row, side_by_side, target};
use crate::support::{Lab, Rpm, V3_6, cache, eventually};

const CHANGES: usize = 100_000;
const TIMED_WRITES: usize = 15_000;
/// In writes a second. curl paces itself in whole milliseconds and falls short, so the writers are asked for more.
const LEAST_RATE: f64 = 500.0;
const WRITERS: usize = 4;
const RATE_OF_A_WRITER: usize = 140;
const MOST_MEGABYTES: f64 = 150.0;

pub fn backup_follow_and_export() {
    let lab = Lab::boot("h1:rpm");
    lab.seed_cluster("h1", Rpm, V3_6, "");
    lab.give_credentials("h1", ["/root/pki/ca.crt", "/root/pki/app.crt", "/root/pki/app.key"]);
    let tools = cache().join("share/backup").display().to_string();
    let recipient = lab.sh(&format!("{tools}/age-keygen -o identity; {tools}/age-keygen -y identity")).exits(0).stdout;
    let store = format!("etcd_backup_to=store etcd_backup_identity_file=identity etcd_backup_recipients={recipient}");
    lab.write("hosts", &format!("h1 {store}"));
    let stock = format!(
        "{} | zstd -q | {tools}/age -r {} >piped.age; sync piped.age",
        snapshot_through_ssh(),
        recipient.trim()
    );

    for (keys, changes) in [(0..KEYS / 10, TIMED_WRITES), (KEYS / 10..KEYS, CHANGES)] {
        let is_large = keys.end == KEYS;
        fill(&lab, keys);
        let megabytes = lab.db_bytes("h1") / 1_000_000;
        let [stock, scaleup] = side_by_side(&lab, [&stock, &Lab::scaleup_line("backup")]);
        heading(&format!("A backup of {megabytes} MB"));
        let (stock, scaleup) = (row("etcdctl, ssh, zstd and age", &stock), row("scaleup", &scaleup));
        if is_large {
            target("times the stock tools", scaleup.seconds / stock.seconds, 1.25);
        }
        target("MB of memory", scaleup.megabytes, MOST_MEGABYTES);

        lab.sh("rm -r store piped.age").exits(0);
        heading(&format!("Following {megabytes} MB"));
        follow(&lab, changes);

        let export = format!("rm -f export.db*; {}", Lab::scaleup_line("backup export export.db"));
        let restore = "rm -rf restored; etcdutl snapshot restore export.db --data-dir restored";
        let [export, restore] = side_by_side(&lab, [&export, restore]);
        heading(&format!("An export of {megabytes} MB with {changes} changes"));
        let (restore, export) = (row("etcdutl snapshot restore", &restore), row("scaleup", &export));
        if is_large {
            target("times etcdutl", export.seconds / restore.seconds, 2.0);
        }
        target("MB of memory", export.megabytes, MOST_MEGABYTES);
        lab.sh("rm -r store restored export.db*").exits(0);
    }
}

/// Returns a command that writes small values, and prints each answer on a line as soon as it comes.
fn writes(count: usize, options: &str) -> String {
    format!(
        "curl -sS --fail --no-buffer --cacert pki/ca.crt --cert pki/app.crt --key pki/app.key {options} \
         --json '{{\"key\":\"c21hbGw=\",\"value\":\"{}\"}}' --write-out '%{{stderr}}\\n' '{}/v3/kv/put?[1-{count}]' 2>&1",
        "QUJD".repeat(100),
        Lab::endpoint("h1")
    )
}

/// Writes at a steady rate. Returns each write's revision and the time at which it was acknowledged, in order.
fn timed_writes(lab: &Lab) -> Vec<(i64, f64)> {
    let writer = writes(TIMED_WRITES / WRITERS, &format!("--rate {RATE_OF_A_WRITER}/s"));
    let stamp = r#"while read -r answer; do echo "$EPOCHREALTIME $answer"; done"#;
    let script = format!("for _ in $(seq {WRITERS}); do {writer} | {stamp} & done; wait");
    let parse = |line: &str| {
        let (time, answer) = line.split_once(' ').unwrap();
        let answer: serde_json::Value = serde_json::from_str(answer).unwrap();
        (answer["header"]["revision"].as_str().unwrap().parse().unwrap(), time.parse().unwrap())
    };
    let mut acknowledged: Vec<(i64, f64)> = lab.sh(&script).exits(0).stdout.lines().map(parse).collect();
    assert_eq!(acknowledged.len(), TIMED_WRITES);
    acknowledged.sort_by_key(|(revision, _)| *revision);
    acknowledged
}

/// A write's lag lasts from etcd's acknowledgement until its segment has its name in the store.
fn follow(lab: &Lab, changes: usize) {
    lab.write("follower.log", "");
    let follower = Lab::scaleup_line("backup --follow");
    let follower = lab.in_background(&format!("echo $$ >follower.pid; exec {follower} >follower.log"));
    eventually("the follower has started", || lab.read("follower.log").contains("Saving every change"));
    let acknowledged = timed_writes(lab);
    let ((first, began), (_, ended)) = (acknowledged[0], acknowledged[TIMED_WRITES - 1]);
    if changes > TIMED_WRITES {
        lab.sh(&(writes(changes - TIMED_WRITES, "--parallel --parallel-max 16") + " >/dev/null")).exits(0);
    }
    let last = format!("\"last\":{}", first + changes as i64 - 1);
    let is_saved = format!("head -qn 1 $(ls store/default/timelines/*/changes/* | tail -n 1) | grep -F '{last}'");
    eventually("the last write is saved", || lab.sh(&is_saved).succeeded());
    let peak = lab.sh("awk '/VmHWM/ { print $2 }' /proc/$(cat follower.pid)/status; kill $(cat follower.pid)").stdout;
    follower.end().exits(0);

    let listing = lab.sh("cd store/default/timelines/*/changes; stat -c '%n %.6Z' *").exits(0).stdout;
    let parse = |(first, time): (&str, &str)| (first.parse().unwrap(), time.parse().unwrap());
    let segments: Vec<(i64, f64)> = listing.lines().filter_map(|line| line.split_once(' ')).map(parse).collect();
    let saved_at = |revision: i64| segments[segments.partition_point(|(first, _)| *first <= revision) - 1].1;
    let mut lags: Vec<f64> = acknowledged.iter().map(|(revision, time)| saved_at(*revision) - time).collect();
    lags.sort_by(f64::total_cmp);
    let rate = TIMED_WRITES as f64 / (ended - began);
    assert!(rate >= LEAST_RATE, "the writers made only {rate:.0} writes a second");
    println!("  {rate:.0} writes a second; the longest lag was {:.2} s", lags.last().unwrap());
    target("s of lag at the 99th percentile", lags[lags.len() * 99 / 100], 1.0);
    target("MB of memory", peak.trim().parse::<f64>().unwrap() * 1024.0 / 1e6, MOST_MEGABYTES);
}
