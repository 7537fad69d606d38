//! A playbook as it has been read: tasks and blocks, each with its conditions.

use crate::engine::playbook::modules::Action;
use crate::input::{Origin, jinja};
use crate::problem::Result;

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

impl Step {
    pub fn applies(&self, scope: &jinja::Scope) -> Result<bool> {
        for condition in &self.conditions {
            if !jinja::holds(condition, scope)
                .map_err(|problem| problem.at(&self.origin).remedy("Correct the condition."))?
            {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

/// Where a walk through a playbook has got to.
#[derive(Clone, Copy)]
pub struct Position {
    /// True if the conditions of the task, and of every block around it, hold.
    pub applies: bool,
    /// True inside a `rescue`, which runs only if a task fails.
    pub is_in_rescue: bool,
}

/// Goes through a playbook without running it. A dry run, `render` and the tests of the public surface all do that.
pub trait Walker<'p> {
    /// Whether a step's own conditions hold. This is not asked inside a block that doesn't apply.
    fn applies(&mut self, step: &'p Step) -> Result<bool>;

    /// This is called for every task in order, whether or not it applies.
    fn visit(&mut self, step: &'p Step, task: &'p Task, position: Position) -> Result<()>;

    /// Whether to go into each `rescue` too.
    fn enters_rescues(&self) -> bool {
        true
    }

    fn walk(&mut self, steps: &'p [Step]) -> Result<()> {
        self.walk_from(steps, Position { applies: true, is_in_rescue: false })
    }

    fn walk_from(&mut self, steps: &'p [Step], outer: Position) -> Result<()> {
        for step in steps {
            let position = Position { applies: outer.applies && self.applies(step)?, ..outer };
            match &step.body {
                Body::Task(task) => self.visit(step, task, position)?,
                Body::Block { tasks, rescue, always } => {
                    self.walk_from(tasks, position)?;
                    if self.enters_rescues() {
                        self.walk_from(rescue, Position { is_in_rescue: true, ..position })?;
                    }
                    self.walk_from(always, position)?;
                }
            }
        }
        Ok(())
    }
}

/// Returns the names that the tasks `register`.
pub fn registered_names(steps: &[Step]) -> Vec<&str> {
    let names_in = |step| match step {
        &Step { body: Body::Task(ref task), .. } => task.register.as_deref().into_iter().collect(),
        Step { body: Body::Block { tasks, rescue, always }, .. } => {
            [tasks, rescue, always].map(|steps| registered_names(steps)).concat()
        }
    };
    steps.iter().flat_map(names_in).collect()
}
