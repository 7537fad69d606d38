//! Times commands, and prints the medians beside their targets.

use crate::support::{Lab, Writer};

#[derive(Clone, Copy, Default)]
pub struct Sample {
    pub seconds: f64,
    pub megabytes: f64,
    /// The writer's longest stall in seconds, and the number of writes that failed. `None` if there was no writer.
    pub writes: Option<(f64, usize)>,
}

impl Sample {
    pub fn stall(&self) -> f64 {
        self.writes.unwrap().0
    }

    pub fn failed_writes(&self) -> usize {
        self.writes.unwrap().1
    }
}

pub fn runs() -> usize {
    std::env::var("RUNS").map_or(5, |runs| runs.parse().expect("RUNS is a number"))
}

/// Times a script. The clock runs inside the lab, so the time that it takes to enter the lab is not counted.
pub fn time(lab: &Lab, script: &str) -> Sample {
    lab.write("timed.sh", script);
    let timing = r#"set -o pipefail; began=$EPOCHREALTIME
        stamp() { while read -r line; do printf '%6d ms  %s\n' $(((${EPOCHREALTIME/./} - ${began/./}) / 1000)) "$line"; done; }
        /usr/bin/time -f %M -o memory bash -e timed.sh 2>&1 | stamp >&2
        echo $began $EPOCHREALTIME $(cat memory)"#;
    let ran = lab.sh(timing).exits(0);
    if std::env::var_os("VERBOSE").is_some() {
        eprint!("{}", ran.stderr);
    }
    let numbers: Vec<f64> = ran.stdout.split_whitespace().map(|number| number.parse().unwrap()).collect();
    Sample { seconds: numbers[1] - numbers[0], megabytes: numbers[2] * 1024.0 / 1e6, writes: None }
}

pub fn time_under(writer: Writer<'_>, lab: &Lab, script: &str) -> Sample {
    let writer = writer.forget_so_far();
    let sample = time(lab, script);
    let writes = writer.stop();
    Sample { writes: Some((writes.longest_stall, writes.failures.len())), ..sample }
}

/// Times the scripts in turn over several rounds, so that a slow period on the machine affects them all.
pub fn side_by_side<const N: usize>(lab: &Lab, scripts: [&str; N]) -> [Vec<Sample>; N] {
    let rounds: Vec<[Sample; N]> = (0..runs()).map(|_| scripts.map(|script| time(lab, script))).collect();
    columns(&rounds)
}

pub fn columns<const N: usize>(rounds: &[[Sample; N]]) -> [Vec<Sample>; N] {
    std::array::from_fn(|column| rounds.iter().map(|round| round[column]).collect())
}

pub fn heading(work: &str) {
    println!("\n{work}");
}

/// Prints one row of results for `samples`, and returns their medians.
pub fn row(name: &str, samples: &[Sample]) -> Sample {
    let sorted = |figure: fn(&Sample) -> f64| {
        let mut figures: Vec<f64> = samples.iter().map(figure).collect();
        figures.sort_by(f64::total_cmp);
        figures
    };
    let median = |figure| sorted(figure)[samples.len() / 2];
    let writes = samples[0].writes.map(|_| (median(Sample::stall), samples.iter().map(Sample::failed_writes).sum()));
    let sample = Sample { seconds: median(|one| one.seconds), megabytes: median(|one| one.megabytes), writes };
    let times = sorted(|one| one.seconds);
    let beside = match writes {
        Some((stall, failed)) => format!("stall {stall:.2} s, {failed} failed"),
        None => format!("{:.0} MB", sample.megabytes),
    };
    println!("  {name:<24}{:6.2} s ({:.2} to {:.2})  {beside}", sample.seconds, times[0], times[times.len() - 1]);
    sample
}

pub fn target(what: &str, measured: f64, most: f64) {
    println!("  {:<7}{what}: {measured:.2}, at most {most:.2}", if measured <= most { "met" } else { "MISSED" });
}
