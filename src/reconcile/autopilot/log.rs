//! What autopilot says of its decisions.

use serde::Serialize;

use crate::model::Repair;
use crate::problem::Problem;

/// The serialized names are public.
#[derive(Serialize)]
#[serde(tag = "decision", rename_all = "snake_case")]
pub enum Entry<'a> {
    /// A fault has appeared, and its grace period begins.
    Waiting {
        problem: &'a Problem,
        seconds: u64,
    },
    /// A fault has gone.
    Cleared {
        problem: &'a Problem,
    },
    /// Something is left to a person.
    Alarm {
        problem: &'a Problem,
    },
    Repairing {
        repair: &'a Repair,
        reasons: &'a [Problem],
    },
    Repaired {
        repair: &'a Repair,
        seconds: f64,
    },
    Failed {
        repair: &'a Repair,
        problems: &'a [Problem],
    },
}

/// Where autopilot's decisions go, and its calendar: the terminal and the notify command, or the simulation.
pub trait Log {
    fn note(&self, entry: &Entry<'_>);

    /// Returns the Unix time in milliseconds.
    fn now_ms(&self) -> i64;
}
