//! What `autopilot` prints, and its own metrics. The JSON field names and the metrics' names are public.

use console::style;
use serde_json::{Value, json};

use super::status::{NamedStatus, family, metrics};
use super::{JSON_VERSION, Report, Status, text};
use crate::input::vault_mask::{mask_json, masked};
use crate::problem::Problem;
use crate::reconcile::autopilot::Entry;
use crate::spec::ClusterName;
use crate::wording::{age, joined, moment};

/// What is known of one cluster's autopilot, for the metrics.
#[derive(Default)]
pub struct AutopilotStatus {
    pub status: Option<Status>,
    /// The Unix time at which the last look began.
    pub last_look: i64,
    pub alarms: usize,
    pub repairs: u64,
    pub failed_repairs: u64,
}

/// A metric's name, its description, and how to get its value.
type Figure<'a> = (&'a str, &'a str, &'a dyn Fn(&AutopilotStatus) -> f64);

impl Report {
    /// Prints a decision. Returns it as the JSON that the notify command gets.
    pub fn decision(&self, cluster: &ClusterName, entry: &Entry<'_>, now_ms: i64) -> Value {
        let (time, summary) = (moment(now_ms), summary_of(entry));
        let mut fields = json!(entry);
        (fields["time"], fields["summary"], fields["cluster"]) = (json!(time), json!(summary), json!(cluster.as_str()));
        let detailed = |problem: &Problem| text::problem(style(" ").for_stderr(), problem);
        let human = match entry {
            Entry::Alarm { problem } => {
                text::problem(format!("{time} {}", style("ALARM").red().bold().for_stderr()), problem)
            }
            Entry::Failed { repair, problems } => {
                format!("{time} FAILED to {repair}\n{}", joined(problems.iter().map(detailed), "\n"))
            }
            _ => format!("{time} {}", text::printable(&summary)),
        };
        self.aside("autopilot", fields.clone(), human);
        (fields["event"], fields["version"]) = (json!("autopilot"), json!(JSON_VERSION));
        mask_json(&mut fields);
        fields
    }

    pub fn autopilot_started(&self, grace_seconds: u64, makes_repairs: bool) {
        let what = if makes_repairs { "repaired" } else { "reported. Add --yes to have it repaired" };
        let human = format!("Watching. A fault that lasts for {} is {what}.", age(grace_seconds as i64));
        self.aside(
            "autopilot_started",
            json!({ "grace_seconds": grace_seconds, "makes_repairs": makes_repairs }),
            human,
        );
    }
}

fn summary_of(entry: &Entry<'_>) -> String {
    match entry {
        Entry::Waiting { problem, seconds } => {
            format!("Waiting {} to see if this lasts: {problem}", age(*seconds as i64))
        }
        Entry::Cleared { problem } => format!("No longer so: {problem}"),
        Entry::Alarm { problem } => joined([problem.to_string()].into_iter().chain(problem.remedy.clone()), ". "),
        Entry::Repairing { repair, reasons } => format!("Going to {repair}. {}", joined(*reasons, "; ")),
        Entry::Repaired { repair, seconds } => format!("Done in {seconds:.1} s: {repair}"),
        Entry::Failed { repair, problems } => format!("Failed to {repair}. {}", joined(*problems, "; ")),
    }
}

/// Formats the metrics of `status` for each cluster, and then autopilot's own.
pub fn autopilot_metrics(clusters: &[(&ClusterName, &AutopilotStatus)], makes_repairs: bool, now: i64) -> String {
    let named: Vec<NamedStatus<'_>> = clusters.iter().map(|(name, own)| (Some(*name), own.status.as_ref())).collect();
    let mut text = metrics(&named, now);
    let figures: [Figure<'_>; 5] = [
        ("makes_repairs", "Whether autopilot was started with --yes", &|_| u8::from(makes_repairs).into()),
        ("last_look_timestamp_seconds", "When autopilot last inspected the cluster", &|own| own.last_look as f64),
        ("alarms", "How many things autopilot has left to a person", &|own| own.alarms as f64),
        ("repairs_total", "Repairs that have succeeded since autopilot started", &|own| own.repairs as f64),
        ("failed_repairs_total", "Repairs that have failed since autopilot started", &|own| own.failed_repairs as f64),
    ];
    for (name, help, value) in figures {
        let own: Vec<_> = clusters.iter().map(|(cluster, own)| (Some(*cluster), *own)).collect();
        text += &family(&format!("autopilot_{name}"), help, &own, |own| vec![(Vec::new(), value(own))]);
    }
    masked(&text).to_string()
}
