//! Times the runs that change nothing.

use crate::measure::{Sample, heading, row, side_by_side, target};
use crate::support::{Lab, Rpm, V3_5};

const MEMBERS: &str = "h1 h2 h3 h4 h5";
const LOGINS: &str = "printf '%s\\n' h1 h2 h3 h4 h5 | xargs -P 5 -I HOST ssh HOST true";
const COMMANDS: [(&str, &str); 3] = [("a dry run", "--dry-run"), ("status", "status"), ("nothing to do", "--yes")];

pub fn at_members() {
    let lab = Lab::for_rolls(MEMBERS, V3_5, "");
    lab.scaleup("--dry-run --exit-code").exits(0);
    heading("Looking at five members");
    let (logins, looks) = time_commands(&lab);
    for ((name, _), look) in COMMANDS.iter().zip(looks) {
        target(&format!("{name}, times the logins"), look.seconds / logins.seconds, 2.0);
    }

    let delaying = format!("{}/tests/bench/delay.sh 25", env!("CARGO_MANIFEST_DIR"));
    let round_trip: f64 = lab.sh(&delaying).exits(0).stdout.trim().parse().unwrap();
    heading(&format!("The same, at a round trip of {round_trip:.0} ms"));
    let (logins, looks) = time_commands(&lab);
    for ((name, _), look) in COMMANDS.iter().zip(looks) {
        target(&format!("{name}, further round trips"), (look.seconds - logins.seconds) * 1000.0 / round_trip, 12.0);
    }
}

fn time_commands(lab: &Lab) -> (Sample, [Sample; 3]) {
    let [dry_run, status, idle] = COMMANDS.map(|(_, arguments)| Lab::scaleup_line(arguments));
    let [logins, looks @ ..] = side_by_side(lab, [LOGINS, &dry_run, &status, &idle]);
    (row("five `ssh host true`", &logins), std::array::from_fn(|at| row(COMMANDS[at].0, &looks[at])))
}

/// Times a plan with many clients. The lab has only nine hosts, so the clients are five machines under many names.
/// scaleup logs in to and inspects each name separately.
pub fn at_clients() {
    const COUNTS: [usize; 3] = [10, 40, 100];
    const FORKS: usize = 10;
    const NOISE: f64 = 0.1;
    let lab = Lab::boot("h1:rpm h2:rpm h3:rpm h4 h5 h6 h7 h8");
    lab.seed_cluster("h1 h2 h3", Rpm, V3_5, "");
    ["h4", "h5", "h6", "h7", "h8"].iter().for_each(|host| lab.start_master(host, &Lab::endpoints("h1 h2")));
    let scripts = COUNTS.map(|count| {
        let clients: String = (0..count).map(|n| format!("master-{n} ansible_host=h{}\n", 4 + n % 5)).collect();
        lab.write(&format!("hosts-{count}"), &format!("[etcd]\nh[1:3]\n[masters]\n{clients}"));
        format!("{} -i hosts-{count} --dry-run --forks {FORKS}", env!("CARGO_BIN_EXE_scaleup"))
    });

    heading("A plan with many clients");
    let samples = side_by_side(&lab, scripts.each_ref().map(String::as_str));
    let medians: [Sample; 3] = std::array::from_fn(|at| row(&format!("{} clients", COUNTS[at]), &samples[at]));
    // Use the differences between runs. They leave out the fixed cost of the members, which would hide a steeper rise.
    let per_client = |at: usize| (medians[at + 1].seconds - medians[at].seconds) / (COUNTS[at + 1] - COUNTS[at]) as f64;
    target("time for a later client over an earlier", per_client(1) / per_client(0), 1.0 + NOISE);
    let growth = COUNTS[2] as f64 / COUNTS[0] as f64;
    target("growth of memory", medians[2].megabytes / medians[0].megabytes, growth);
    target("connections to clients at once", lab.most_connections(&scripts[2], "h4 h5 h6 h7 h8") as f64, FORKS as f64);
}
