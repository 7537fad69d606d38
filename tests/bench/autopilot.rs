//! Times a repair by `autopilot`, and measures what it costs while nothing is wrong.

use std::time::{Duration, Instant};

use crate::clusters::many_clusters;
use crate::measure::{heading, runs, target};
use crate::support::{ETCD, Lab, MEMBER};

const GRACE: Duration = Duration::from_secs(30);
const IDLE_CLUSTERS: usize = 10;
/// Linux reports processor time in these units.
const TICKS_A_SECOND: f64 = 100.0;

pub fn repair() {
    heading("From the end of autopilot's grace period to three healthy voters");
    for (fault, voters) in [("an emptied member", "h1 h2 h3"), ("a dead host", "h1 h2 h4")] {
        let mut seconds: Vec<f64> = (0..runs()).map(|_| time_repair(voters)).collect();
        seconds.sort_by(f64::total_cmp);
        target(&format!("{fault}, in seconds"), seconds[seconds.len() / 2], 15.0);
    }
}

fn time_repair(voters: &str) -> f64 {
    let lab = Lab::boot("h1:rpm h2:rpm h3:rpm h4:rpm");
    lab.list_as_root("h1, h2, h3");
    lab.scaleup(&format!("--yes -e etcd_version={ETCD}")).exits(0);
    lab.fetch_client_cert();
    lab.add_group("spare_etcd", "h4");
    let autopilot =
        lab.start_daemon("autopilot", "", &format!("autopilot --yes -e etcd_autopilot_grace={}s", GRACE.as_secs()));
    if voters.contains("h4") {
        lab.cut_power("h3");
    } else {
        lab.on("h3", &format!("systemctl stop etcd; rm -r {MEMBER}"));
    }
    autopilot.await_saying("to see if this lasts");
    let grace_ends = Instant::now() + GRACE;
    // That line comes after the member is promoted and healthy, so the figure errs on the slow side.
    autopilot.await_saying("Done in");
    let seconds = grace_ends.elapsed().as_secs_f64();
    lab.assert_voters(voters);
    autopilot.stop();
    seconds
}

/// `MINUTES` shortens the hour.
pub fn idle() {
    let (lab, minutes) =
        (many_clusters(IDLE_CLUSTERS), std::env::var("MINUTES").map_or(60, |text| text.parse().unwrap()));
    let autopilot = lab.start_daemon("autopilot", "", "autopilot --yes");
    let sample = || {
        let script =
            "cd /proc/$(cat autopilot.pid); awk '{print $14 + $15 + $16 + $17}' stat; awk '/VmRSS/ {print $2}' status";
        let figures: Vec<f64> = lab.sh(script).exits(0).stdout.lines().map(|line| line.parse().unwrap()).collect();
        (figures[0] / TICKS_A_SECOND, figures[1] * 1024.0 / 1e6)
    };
    let mut samples = Vec::new();
    // The first two minutes have the logins, and are left out.
    for seconds in [120].into_iter().chain([60; 1000]).take(minutes + 1) {
        std::thread::sleep(Duration::from_secs(seconds));
        samples.push(sample());
    }
    let log = autopilot.stop();
    assert!(!log.contains("Going to"), "{log}");

    heading(&format!("autopilot on {IDLE_CLUSTERS} healthy clusters of three, for {minutes} minutes"));
    let peak = |samples: &[(f64, f64)]| samples.iter().map(|(_, megabytes)| *megabytes).fold(0.0, f64::max);
    target("percent of a core", (samples[minutes].0 - samples[0].0) / (minutes as f64 * 60.0) * 100.0, 2.0);
    target("most memory, in MB", peak(&samples), 100.0);
    let (first, second) = samples.split_at(samples.len() / 2);
    target("most memory in the second half, times the first", peak(second) / peak(first), 1.05);
}
