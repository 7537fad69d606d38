//! The output of `guard`. The serialized names are public.

use serde::Serialize;
use serde_json::json;

use super::text::printable;
use super::{Format, Report};
use crate::model::{HoldId, Holder};
use crate::plan::{Awaited, GuardVerdict, Hold};

#[derive(Serialize)]
#[serde(tag = "step", rename_all = "snake_case")]
pub enum GuardStep<'a> {
    Queued { reason: &'a str },
    Held { hold: &'a HoldId },
    LeaderMoved { to: &'a str },
    CommandFinished { exit_status: u8 },
    Rebooting,
    Waiting { awaits: Awaited },
    Released { hold: &'a HoldId },
}

/// A hold, as `status` and `guard --release` list it.
#[derive(Serialize)]
pub struct HoldStatus {
    id: HoldId,
    host: String,
    awaits: Awaited,
    holder: Holder,
}

impl HoldStatus {
    pub fn of(hold: &Hold) -> Self {
        Self { id: hold.id.clone(), host: hold.host.clone(), awaits: hold.awaited, holder: hold.record.holder.clone() }
    }

    pub(super) fn human(&self) -> String {
        printable(&format!("{} is held {}: {}.", self.host, self.awaits.until(), self.holder))
    }
}

impl Report {
    /// Prints the verdict. Unless `is_the_result` is set, human output goes to stderr, because stdout belongs to the
    /// command that follows.
    pub fn verdict(&self, verdict: &GuardVerdict, is_the_result: bool) {
        let active = match verdict.role {
            Some("voter") => "",
            Some(_) => " is a learner, and",
            None => " is not a member, and",
        };
        let others = verdict.other_clusters.iter().map(|(label, other)| format!("\nIn {label}, {}.", other.numbers()));
        let others: String = others.collect();
        let human = printable(&format!("{}{active} may go down: {}.{others}", verdict.host, verdict.numbers()));
        match (self.format, verdict.may_go_down) {
            // A refusal is printed as errors, which already give the numbers.
            (Format::Human | Format::Prometheus, false) => {}
            _ if is_the_result => self.result("guard", json!(verdict), || human),
            _ => self.aside("guard", json!(verdict), human),
        }
    }

    pub fn guard_step(&self, host: &str, step: &GuardStep<'_>) {
        let human = match step {
            GuardStep::Queued { reason } => format!("queued: {reason}"),
            GuardStep::Held { .. } => "held".to_owned(),
            GuardStep::LeaderMoved { to } => format!("leadership moved to {to}"),
            GuardStep::CommandFinished { exit_status } => format!("the command ended with status {exit_status}"),
            GuardStep::Rebooting => "rebooting".to_owned(),
            GuardStep::Waiting { awaits } => format!("waiting {}", awaits.until()),
            GuardStep::Released { .. } => "released".to_owned(),
        };
        let mut fields = json!(step);
        fields["host"] = host.into();
        self.aside("guard_step", fields, printable(&format!("{host}: {human}")));
    }

    /// Prints the steps that the guard would take, in order, when it isn't going to take them.
    pub fn guard_plan(&self, host: &str, steps: &[String]) {
        self.result("guard_plan", json!({ "host": host, "steps": steps }), || {
            printable(&format!("Would {}.", steps.join(", then ")))
        });
    }

    pub fn holds(&self, holds: &[Hold]) {
        let holds: Vec<HoldStatus> = holds.iter().map(HoldStatus::of).collect();
        self.result("holds", json!({ "holds": holds }), || match &holds[..] {
            [] => "No guard holds this host.".to_owned(),
            _ => holds.iter().map(HoldStatus::human).collect::<Vec<_>>().join("\n"),
        });
    }

    pub fn manifests(&self, yaml: &str) {
        self.result("manifests", json!({ "yaml": yaml }), || yaml.trim_end().to_owned());
    }

    /// Prints the `finished` event in JSON. Human output needs no closing line.
    pub fn guard_finished(&self, has_acted: bool, exit_status: u8) {
        if self.format == Format::Json {
            let result = if has_acted { "changed" } else { "unchanged" };
            self.result("finished", json!({ "result": result, "exit_status": exit_status }), String::new);
        }
    }
}
