//! Expands the expressions in a task's arguments.

use crate::engine::target::Target;
use crate::input::jinja;
use crate::input::jinja::Scope;
use crate::problem::{Problem, Result};

pub fn text(target: &Target<'_>, template: &str) -> Result<String> {
    expand(template, &target.scope())
}

pub fn expand(template: &str, scope: &Scope) -> Result<String> {
    jinja::expand(template, scope)
        .map_err(|problem| problem.remedy("Correct the expression, or define the variables that it uses."))
}

pub fn flag(target: &Target<'_>, template: Option<&str>) -> Result<bool> {
    let Some(template) = template else { return Ok(false) };
    let value = text(target, template)?;
    crate::input::Value::Text(value.clone())
        .as_bool()
        .ok_or_else(|| Problem::new(format!("`{value}` is not true or false")).remedy("Correct the task."))
}
