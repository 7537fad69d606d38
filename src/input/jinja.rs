//! Jinja, set up as Ansible sets it up.

use std::sync::LazyLock;

use minijinja::syntax::SyntaxConfig;
use minijinja::{AutoEscape, Environment, Error, ErrorKind, UndefinedBehavior, Value};

use crate::problem::Problem;
use crate::wording::shell_word;

static SHARED: LazyLock<Environment<'static>> = LazyLock::new(environment);

pub fn environment() -> Environment<'static> {
    let mut env = Environment::new();
    if let Ok(syntax) = SyntaxConfig::builder().trim_blocks(true).keep_trailing_newline(true).build() {
        env.set_syntax(syntax);
    }
    env.set_auto_escape_callback(|_| AutoEscape::None);
    env.set_undefined_behavior(UndefinedBehavior::Strict);
    env.set_debug(true);
    env.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    // The built-in `bool` takes "no" for true.
    env.add_filter("bool", |value: Value| super::Value::from_jinja(&value).as_bool().unwrap_or(false));
    env.add_filter("quote", |value: Value| shell_word(&value.to_string()).ok_or_else(|| error("can't quote a NUL")));
    env.add_filter("dirname", |path: &str| path.rsplit_once('/').map_or("", |(folder, _)| folder).to_owned());
    env.add_filter("basename", |path: &str| path.rsplit_once('/').map_or(path, |(_, name)| name).to_owned());
    env.add_function("lookup", |kind: &str, name: &str| match kind {
        "env" => Ok(std::env::var(name).unwrap_or_default()),
        _ => Err(error(format!("lookup('{kind}') is not supported, only lookup('env')"))),
    });
    env
}

pub fn error(cause: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidOperation, cause.into())
}

pub fn is_template(text: &str) -> bool {
    text.contains("{{") || text.contains("{%")
}

/// Expands `text`. One that is a single expression keeps its type, so it may be a list or a map.
pub fn expand(text: &str, scope: &Value) -> Result<Value, Error> {
    if !is_template(text) {
        return Ok(text.into());
    }
    let sole = text.strip_prefix("{{").and_then(|rest| rest.strip_suffix("}}")).filter(|inner| !inner.contains("{{"));
    match sole {
        Some(expression) if SHARED.compile_expression_owned(expression.to_owned()).is_ok() => {
            evaluate(expression, scope)
        }
        _ => SHARED.render_str(text, scope.clone()).map(Value::from),
    }
}

pub fn evaluate(expression: &str, scope: &Value) -> Result<Value, Error> {
    let value = SHARED.compile_expression_owned(expression.to_owned())?.eval(scope.clone())?;
    if value.is_undefined() { Err(error(format!("`{}` is undefined", expression.trim()))) } else { Ok(value) }
}

pub fn check_template(text: &str) -> Result<(), Error> {
    SHARED.template_from_str(text).map(drop)
}

pub fn check_expression(expression: &str) -> Result<(), Error> {
    SHARED.compile_expression_owned(expression.to_owned()).map(drop)
}

pub fn problem(error: Error) -> Problem {
    let culprit = error.range().zip(error.template_source()).and_then(|(range, source)| source.get(range));
    let cause = match (error.kind(), error.detail(), culprit) {
        (ErrorKind::InvalidOperation, Some(detail), _) => detail.to_owned(),
        (ErrorKind::UndefinedError, _, Some(culprit)) => format!("`{culprit}` is undefined"),
        (kind, Some(detail), _) => format!("{kind}: {detail}"),
        (kind, None, _) => kind.to_string(),
    };
    Problem::new(cause)
}
