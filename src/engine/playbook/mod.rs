//! Playbooks, read and validated whole before anything runs.

mod action;
mod fields;
#[cfg(test)]
mod properties;
mod reader;

pub use action::{Action, ClientTask, Command, ServiceState, UpkeepTask};
pub use reader::read;

use crate::input::Origin;

pub struct Step {
    pub origin: Origin,
    /// All must hold.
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
