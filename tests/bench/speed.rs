//! Compares scaleup's speed with its baselines, on lab hosts. docs/speed.md describes the method.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

#[allow(dead_code, unused_imports, unused_macros, reason = "the tests use the rest")]
#[path = "../hosts/support/mod.rs"]
mod support;

mod autopilot;
mod backup;
mod baselines;
mod bulk;
mod clusters;
mod growth;
mod measure;
mod read_only;

const BENCHMARKS: [(&str, fn()); 9] = [
    ("grow", growth::grow_and_replace),
    ("convert", growth::convert),
    ("look", read_only::at_members),
    ("clients", read_only::at_clients),
    ("clusters", clusters::status),
    ("bulk", bulk::snapshot_and_join),
    ("backup", backup::backup_follow_and_export),
    ("repair", autopilot::repair),
    ("idle", autopilot::idle),
];

fn main() {
    let chosen: Vec<String> = std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    let names = BENCHMARKS.map(|(name, _)| name);
    assert!(chosen.iter().all(|name| names.contains(&name.as_str())), "the benchmarks are {names:?}");
    println!("Medians of {}. Failed writes are the sum over all runs.", measure::runs());
    for (name, benchmark) in BENCHMARKS {
        if chosen.is_empty() || chosen.iter().any(|one| one == name) {
            benchmark();
        }
    }
}
