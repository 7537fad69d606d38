//! Jinja, set up as Ansible sets it up.
//!
//! An expression can loop, allocate or recurse without end inside a single filter or operator, where nothing can
//! interrupt it. So all Jinja is compiled and evaluated in a worker process, whose time, memory and stack the kernel
//! limits. If the worker dies, the evaluation fails like any other, and the run goes on to its cleanup.
//!
//! `process`, `scope` and `shared_limit` run in scaleup's own process. `protocol` is what the two say to each other.
//! The other modules run in the worker.

mod compat;
mod depth_limit;
mod evaluation;
mod filters;
mod process;
mod protocol;
mod scope;
mod shared_limit;
mod step_limit;
mod variables;
pub mod worker;

pub use self::evaluation::error;
use self::protocol::Request;
pub use self::protocol::{Entry, MapPath, Template};
pub use self::scope::{Scope, Variables};
pub use self::shared_limit::{each_with_shared_limit, is_shared_limit_spent, with_shared_limit};
use super::{Origin, Value};
use crate::problem::{Problem, Result};

/// Finds a template by the name that an `include` or an `import` gives.
pub type Loader<'a> = &'a dyn Fn(&str) -> Result<Template>;

pub fn is_template(text: &str) -> bool {
    text.contains("{{") || text.contains("{%")
}

/// Whether a variable's value can be used as it stands, with nothing to expand, decrypt or refuse.
pub fn is_plain(value: &Value) -> bool {
    match value {
        Value::Text(text) => !is_template(text) && super::usable(text).is_ok(),
        Value::List(items) => items.iter().all(|item| is_plain(&item.value)),
        Value::Map(entries) => entries.iter().all(|(_, node)| is_plain(&node.value)),
        Value::Encrypted(_) | Value::Verbatim(_) => false,
        Value::Null | Value::Bool { .. } | Value::Number { .. } => true,
    }
}

/// Expands a variable. A scalar keeps its spelling, even through `{{ other_variable }}`.
pub fn variable(name: &str, scope: &Scope) -> Result<Value> {
    process::run(&Request::Variable(name.to_owned()), scope, None)
}

pub fn expand(text: &str, scope: &Scope) -> Result<String> {
    if !is_template(text) {
        return Ok(text.to_owned());
    }
    process::run(&Request::Expand(text.to_owned()), scope, None).map(into_text)
}

/// Evaluates a condition, which is written without braces.
pub fn holds(condition: &str, scope: &Scope) -> Result<bool> {
    process::run(&Request::Condition(condition.to_owned()), scope, None).map(|value| value.as_bool() == Some(true))
}

/// With a `loader`, the template may include others and call the helpers that the worker was started with.
pub fn render(template: &Template, scope: &Scope, loader: Option<Loader<'_>>) -> Result<String> {
    check_encoding(template)?;
    let request = Request::Render { template: template.clone(), has_loader: loader.is_some() };
    process::run(&request, scope, loader).map(into_text).map_err(|problem| problem.at(&template.origin))
}

pub fn check_template(template: &Template) -> Result<()> {
    check_encoding(template)?;
    check(Request::CheckTemplate(template.clone())).map_err(|problem| problem.at(&template.origin))
}

/// Checks text that is to be given to `expand`.
pub fn check_text(text: &str) -> Result<()> {
    super::decoded(text)?;
    if is_template(text) { check(Request::CheckText(text.to_owned())) } else { Ok(()) }
}

pub fn check_condition(condition: &str) -> Result<()> {
    super::decoded(condition)?;
    check(Request::CheckCondition(condition.to_owned()))
}

/// Even a syntax check runs in the worker, since compiling evaluates constant expressions.
fn check(request: Request) -> Result<()> {
    process::run(&request, &Scope::default(), None).map(drop)
}

/// Refuses a template with a byte that could not be decoded, since the host would receive it changed.
fn check_encoding(template: &Template) -> Result<()> {
    template.text.lines().enumerate().try_for_each(|(index, line)| {
        super::decoded(line).map_err(|problem: Problem| problem.at(Origin::new(&template.origin).line(index + 1)))
    })
}

fn into_text(value: Value) -> String {
    if let Value::Text(text) = value { text } else { String::new() }
}
