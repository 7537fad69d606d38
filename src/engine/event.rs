//! The events that a run reports as it goes. They make up the JSON stream, so their names are public.

use serde::Serialize;

use crate::plan::OperationKind;
use crate::problem::Problem;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Ok,
    Changed,
    Failed,
}

#[derive(Debug, Serialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum Event<'a> {
    OperationStarted {
        #[serde(rename = "operation")]
        operation_kind: OperationKind,
        host: &'a str,
        /// How many tasks the operation has if nothing fails.
        tasks: usize,
    },
    TaskStarted {
        #[serde(rename = "operation")]
        operation_kind: OperationKind,
        host: &'a str,
        task: &'a str,
    },
    TaskFinished {
        #[serde(rename = "operation")]
        operation_kind: OperationKind,
        host: &'a str,
        task: &'a str,
        result: Verdict,
    },
    OperationFinished {
        #[serde(rename = "operation")]
        operation_kind: OperationKind,
        host: &'a str,
        ok: bool,
        seconds: f64,
    },
    /// A member is being sent the database.
    Transfer {
        host: &'a str,
        bytes: u64,
        expected_bytes: u64,
        /// The number of this transfer. It is more than 1 if the transfer had to start over.
        attempt: usize,
    },
    Warning(&'a Problem),
    /// A backup, a snapshot or old data was saved on a host, and the operator should know where.
    Saved {
        host: &'a str,
        what: &'a str,
        path: &'a str,
    },
}

pub trait Listener {
    fn on_event(&self, event: &Event<'_>);
}
