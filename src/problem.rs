//! `Problem`, the one error type that is shown to the operator.

use std::fmt;
use std::fmt::Display;

use serde::{Deserialize, Serialize};

pub type Result<T, E = Problem> = std::result::Result<T, E>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Problem {
    /// A host's inventory name, or a file and line.
    pub place: Option<String>,
    pub task: Option<String>,
    pub cause: String,
    /// Lines quoted from a journal or a command's output.
    pub evidence: Vec<String>,
    pub remedy: Option<String>,
    /// Identifies the kind of problem for programs. It stays the same when the message is reworded.
    #[serde(skip_deserializing, skip_serializing_if = "Option::is_none")]
    pub code: Option<&'static str>,
}

impl Problem {
    pub fn new(cause: impl Display) -> Self {
        Self { cause: cause.to_string(), ..Self::default() }
    }

    /// Names the place, unless a caller closer to the fault already has.
    pub fn at(mut self, place: impl Display) -> Self {
        self.place.get_or_insert_with(|| place.to_string());
        self
    }

    pub fn during(mut self, task: &str) -> Self {
        self.task.get_or_insert_with(|| task.to_owned());
        self
    }

    pub fn remedy(mut self, remedy: impl Display) -> Self {
        self.remedy.get_or_insert_with(|| remedy.to_string());
        self
    }

    pub fn with_code(self, code: &'static str) -> Self {
        Self { code: Some(code), ..self }
    }

    pub fn evidence(mut self, lines: impl IntoIterator<Item = String>) -> Self {
        self.evidence.extend(lines);
        self
    }

    /// Puts a description of what was being attempted in front of the cause.
    pub fn context(mut self, attempt: impl Display) -> Self {
        self.cause = format!("{attempt}: {}", self.cause);
        self
    }

    /// Makes a problem from the innermost error, which is where libraries tend to keep the useful message.
    pub fn root_cause(mut error: &(dyn std::error::Error + 'static)) -> Self {
        while let Some(source) = error.source() {
            error = source;
        }
        Self::new(error)
    }
}

impl Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for part in self.place.iter().chain(&self.task) {
            write!(f, "{part}: ")?;
        }
        f.write_str(&self.cause)
    }
}

impl std::error::Error for Problem {}

/// Returns every value, or every distinct problem if there is one, so that the operator can fix them all at once.
pub fn all_or_problems<T>(results: impl IntoIterator<Item = Result<T>>) -> Result<Vec<T>, Vec<Problem>> {
    let (mut values, mut problems) = (Vec::new(), Vec::new());
    for result in results {
        match result {
            Ok(value) => values.push(value),
            Err(problem) if problems.contains(&problem) => {}
            Err(problem) => problems.push(problem),
        }
    }
    if problems.is_empty() { Ok(values) } else { Err(problems) }
}
