//! Times growing a cluster, replacing a member and converting one, while a client keeps writing.

use std::time::Duration;

use crate::baselines::{Change, Method, install_package};
use crate::measure::{Sample, columns, heading, row, runs, target, time_under};
use crate::support::{Lab, Rpm, V3_5};

/// etcd refuses a membership change until its members have been connected for 5 s. Each measurement waits this long
/// first, so that it doesn't include that delay.
const SETTLING: Duration = Duration::from_millis(5500);
const CONNECT_TIMEOUT: f64 = 5.0;
/// A restart waits for an election. With a long election timeout, its random part would hide the difference that is
/// being measured.
const SHORT_ELECTIONS: &str = "ETCD_HEARTBEAT_INTERVAL=50\nETCD_ELECTION_TIMEOUT=250\n";

const CHANGES: [(&str, Change); 3] = [
    ("1 → 3", Change { members: "h1", new_members: "h2 h3", dead: None }),
    ("Replace a dead member of three", Change { members: "h1 h2", new_members: "h4", dead: Some("h3") }),
    ("3 → 5", Change { members: "h1 h2 h4", new_members: "h5 h6", dead: None }),
];

pub fn grow_and_replace() {
    let rounds: Vec<[[Sample; 3]; 3]> = (0..runs()).map(|_| Method::ALL.map(make_changes)).collect();
    for (index, (work, change)) in CHANGES.iter().enumerate() {
        heading(work);
        let samples = columns(&rounds.iter().map(|round| round.map(|all| all[index])).collect::<Vec<_>>());
        let [floor, scaleup, _] = std::array::from_fn(|at| row(Method::ALL[at].name(), &samples[at]));
        if change.dead.is_some() {
            target("seconds", scaleup.seconds, 1.5 * floor.seconds + CONNECT_TIMEOUT);
        } else {
            target("times the floor", scaleup.seconds / floor.seconds, 1.25);
            target("failed writes", scaleup.failed_writes() as f64, 0.0);
        }
    }
}

fn make_changes(method: Method) -> [Sample; 3] {
    let lab = Lab::boot("h1:rpm h2:rpm h3:rpm h4:rpm h5:rpm h6:rpm");
    lab.seed_cluster("h1", Rpm, V3_5, "");
    install_package(&lab, "h2 h3 h4 h5 h6");
    CHANGES.map(|(_, change)| {
        let script = method.ready(&lab, change, "");
        change.dead.inspect(|host| lab.cut_power(host));
        if change.members.contains(' ') {
            std::thread::sleep(SETTLING);
        }
        let sample = time_under(lab.keep_writing_to("h1"), &lab, &script);
        lab.assert_voters(&change.voters_after());
        sample
    })
}

pub fn convert() {
    let round = |_| {
        let lab = Lab::boot("h1:rpm h2:rpm");
        lab.seed_localhost("h1", Rpm, V3_5, SHORT_ELECTIONS);
        install_package(&lab, "h2");
        lab.write("hosts", "[etcd]\nh1\n[new_etcd]\nh2\n");
        let samples = ["ssh h1 systemctl restart etcd", &Lab::scaleup_line("--yes")]
            .map(|script| time_under(lab.keep_writing("h1", "https://localhost:2379"), &lab, script));
        lab.assert_voters("h1=default h2");
        samples
    };
    let [bare, scaleup] = columns(&(0..runs()).map(round).collect::<Vec<_>>());
    heading("Convert a localhost member, and join one");
    let (bare, scaleup) = (row("a bare restart", &bare), row("scaleup", &scaleup));
    target("seconds of further stall", scaleup.stall() - bare.stall(), 0.5);
}
