//! Playbooks, read and validated whole before anything runs.

pub mod builtin;
pub mod check_mode;
mod fields;
mod modules;
mod parse;
#[cfg(test)]
mod proptests;
mod run;
#[cfg(test)]
mod test_walk;

pub use self::modules::{Action, ClientTask, Command, RollingTask, ServiceState};
pub use self::parse::read;
use crate::input::Origin;

pub struct Step {
    pub origin: Origin,
    /// The step's `when` conditions. It runs only if all of them are true.
    pub conditions: Vec<String>,
    pub body: Body,
}

pub enum Body {
    Task(Task),
    Block { tasks: Vec<Step>, rescue: Vec<Step>, always: Vec<Step> },
}

pub struct Task {
    pub name: String,
    pub action: Action,
    pub register: Option<String>,
    pub ignore_errors: bool,
}
