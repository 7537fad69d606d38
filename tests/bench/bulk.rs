//! Times a snapshot and a join with a large database.

use std::ops::Range;

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::baselines::{Change, Method, install_package};
use crate::measure::{Sample, columns, heading, row, runs, side_by_side, target, time_under};
use crate::support::{Lab, Rpm, V3_5};

/// etcd keeps its last 5,000 log entries. With more keys than that, a new member is sent the database.
pub const KEYS: usize = 8000;
const VALUE_BYTES: usize = 122_000;
/// The random values repeat only after 6 MB, which is further than zstd looks back. So a backup doesn't get smaller.
const DIFFERENT_VALUES: usize = 50;
const SETTINGS: &str = "ETCD_SNAPSHOT_COUNT=1000\n";
const JOIN: Change = Change { members: "h1", new_members: "h2", dead: None };

pub fn snapshot_and_join() {
    let lab = Lab::boot("h1:rpm h2:rpm");
    lab.seed_cluster("h1", Rpm, V3_5, SETTINGS);
    fill(&lab, 0..KEYS / 10);
    let (_, small) = time_snapshots(&lab);
    target("MB of memory", small.megabytes, 50.0);
    fill(&lab, KEYS / 10..KEYS);
    let (piped, large) = time_snapshots(&lab);
    target("times etcdctl", large.seconds / piped.seconds, 1.5);
    target("MB of memory", large.megabytes, 50.0);

    let round = |_| [Method::Floor, Method::Scaleup].map(|method| time_join(&lab, method));
    let [floor, scaleup] = columns(&(0..runs()).map(round).collect::<Vec<_>>());
    heading(&format!("Join with {} MB", lab.db_bytes("h1") / 1_000_000));
    let (floor, scaleup) = (row("the floor", &floor), row("scaleup", &scaleup));
    target("times the floor", scaleup.seconds / floor.seconds, 1.25);
}

pub fn fill(lab: &Lab, keys: Range<usize>) {
    for number in 0..DIFFERENT_VALUES {
        let value: Vec<u8> = std::iter::repeat_with(|| fastrand::u8(..)).take(VALUE_BYTES).collect();
        lab.write(&format!("value{number}"), &format!("\"value\":\"{}\"}}", BASE64_STANDARD.encode(value)));
    }
    let request = |n: usize| {
        format!(
            "url {}/v3/kv/put\njson {{\"key\":\"{}\",\njson @value{}\n\
             cacert pki/ca.crt\ncert pki/app.crt\nkey pki/app.key\nfail\noutput /dev/null\n",
            Lab::endpoint("h1"),
            BASE64_STANDARD.encode(format!("bulk/{n}")),
            n % DIFFERENT_VALUES,
        )
    };
    // Send the writes in batches, because curl keeps every request of a config file in memory.
    for batch in keys.collect::<Vec<_>>().chunks(500) {
        lab.write("batch", &batch.iter().copied().map(request).collect::<Vec<_>>().join("next\n"));
        lab.sh("curl -sS --fail-early --config batch").exits(0);
    }
}

/// Returns a command that writes a snapshot from etcdctl on h1 to standard output.
pub fn snapshot_through_ssh() -> String {
    let etcdctl = Lab::etcdctl_line(&Lab::endpoint("h1"));
    // etcdctl can only write a snapshot to a file, so `tail` sends that file as it grows. Both etcdctl's copy and
    // scaleup's are synced to disk before the clock stops.
    let follow = "tail -c +1 -f -s 0.02 --pid=$! <&3";
    let remote = format!(": >db.part; exec 3<db.part; {etcdctl} snapshot save db >&2 & {follow}; wait $! && rm db");
    format!("ssh h1 '{remote}'")
}

fn time_snapshots(lab: &Lab) -> (Sample, Sample) {
    lab.write("hosts", "h1\n");
    lab.give_credentials("h1", ["/root/pki/ca.crt", "/root/pki/app.crt", "/root/pki/app.key"]);
    let piped = format!("{} >piped.db; sync piped.db", snapshot_through_ssh());
    let [piped, scaleup] = side_by_side(lab, [&piped, &Lab::scaleup_line("snapshot saved.db")]);
    lab.sh("etcdutl snapshot status piped.db && etcdutl snapshot status saved.db && rm piped.db saved.db").exits(0);
    heading(&format!("A snapshot of {} MB", lab.db_bytes("h1") / 1_000_000));
    (row("etcdctl through ssh", &piped), row("scaleup", &scaleup))
}

fn time_join(lab: &Lab, method: Method) -> Sample {
    install_package(lab, "h2");
    let script = method.ready(lab, JOIN, SETTINGS);
    let sample = time_under(lab.keep_writing_to("h1"), lab, &script);
    lab.assert_voters(&JOIN.voters_after());
    let id = lab.member_id("h2");
    crate::support::eventually("h2 is removed", || lab.etcdctl("h1", &format!("member remove {id}")).succeeded());
    lab.sh("rm -f /run/login-h2").exits(0);
    lab.wipe_and_boot("h2:rpm");
    sample
}
