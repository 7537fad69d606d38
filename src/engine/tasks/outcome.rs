//! What a task did, and the value that `register` stores for it.

use minijinja::Value;

use crate::problem::Problem;
use crate::ssh::Output;

#[derive(Default)]
pub struct Outcome {
    pub changed: bool,
    /// The error of a command that ran and failed. It is kept here because that command still has output to register.
    pub failure: Option<Problem>,
    pub output: Option<Output>,
}

impl Outcome {
    /// Returns the value that `register` stores. `outcome` is `None` if the task ended with an error and no output.
    pub fn registered(outcome: Option<&Self>) -> Value {
        let (changed, failed) = outcome.map_or((false, true), |outcome| (outcome.changed, outcome.failure.is_some()));
        let Some(output) = outcome.and_then(|outcome| outcome.output.as_ref()) else {
            return minijinja::context! { changed, failed, skipped => false };
        };
        let [stdout, stderr] = [&output.stdout, &output.stderr]
            .map(|bytes| String::from_utf8_lossy(bytes).trim_end_matches('\n').to_owned());
        let stdout_lines: Vec<String> = stdout.lines().map(str::to_owned).collect();
        minijinja::context! { changed, failed, skipped => false, rc => output.status, stdout, stderr, stdout_lines }
    }
}
