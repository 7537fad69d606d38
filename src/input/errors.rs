//! Collects the mistakes in an input, up to a limit.

use crate::problem::Problem;

const MAX_MISTAKES: usize = 100;
/// Longer causes are shortened. A cause quotes the input, where one line may be as long as the whole file.
const MAX_CAUSE_CHARS: usize = 600;

#[derive(Default)]
pub struct Mistakes {
    problems: Vec<Problem>,
    has_stopped: bool,
}

impl Mistakes {
    pub fn note(&mut self, mut problem: Problem) {
        problem.cause = shortened(problem.cause);
        if self.has_stopped || self.problems.contains(&problem) {
            return;
        }
        if self.problems.len() < MAX_MISTAKES {
            self.problems.push(problem);
        } else {
            self.stop(
                Problem::new("there are more than 100 errors, so the rest was not read")
                    .remedy("Check that this is the right file, and correct the errors above."),
            );
        }
    }

    /// Notes a mistake after which there is no sense in reading on.
    pub fn stop(&mut self, problem: Problem) {
        if !std::mem::replace(&mut self.has_stopped, true) {
            self.problems.push(problem);
        }
    }

    pub fn has_stopped(&self) -> bool {
        self.has_stopped
    }

    pub fn finish<T>(self, value: T) -> Result<T, Vec<Problem>> {
        if self.problems.is_empty() { Ok(value) } else { Err(self.problems) }
    }
}

/// Cuts the middle out of a long cause. Both ends are kept, since the words around a quotation say what is wrong.
pub fn shortened(cause: String) -> String {
    let starts = || cause.char_indices().map(|(index, _)| index);
    match (starts().nth(MAX_CAUSE_CHARS / 2), starts().nth_back(MAX_CAUSE_CHARS / 2)) {
        (Some(head), Some(tail)) if head < tail => format!("{}…{}", &cause[..head], &cause[tail..]),
        _ => cause,
    }
}
