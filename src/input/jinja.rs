//! Jinja, set up as Ansible sets it up.

use std::cell::Cell;
use std::sync::LazyLock;

use minijinja::syntax::SyntaxConfig;
use minijinja::value::ValueKind;
use minijinja::{AutoEscape, Captured, Environment, Error, ErrorKind, Template, UndefinedBehavior, Value};

use super::{budget, dialect, filters, secrets, shape, text_size};
use crate::problem::Problem;

/// For one template, without the variables that it draws in.
const FUEL: usize = budget::MAX_STEPS / 2;
/// minijinja counts about 6 for a macro and 10 for an include. Each variable in a chain gets it anew, on one stack.
const RECURSION_LIMIT: usize = 100;
/// About what it takes to compile a short expression, in steps.
const COMPILE_COST: usize = 30;
/// A template that fails doesn't tell what it had used.
const FAILURE_COST: usize = 10_000;

/// Starts each error that comes from opening a vault, and so holds nothing from inside one.
pub const LOCKED: &str = "can't decrypt";
pub const UNLOCK: &str = "Give the vault's password with --vault-password-file FILE or --ask-vault-pass.";

static SHARED: LazyLock<Environment<'static>> = LazyLock::new(environment);

thread_local! {
    /// Why a variable failed that the expansion in hand has drawn in.
    static FAULT: Cell<Option<String>> = const { Cell::new(None) };
}

pub fn environment() -> Environment<'static> {
    let mut env = Environment::new();
    if let Ok(syntax) = SyntaxConfig::builder().trim_blocks(true).keep_trailing_newline(true).build() {
        env.set_syntax(syntax);
    }
    env.set_auto_escape_callback(|_| AutoEscape::None);
    env.set_undefined_behavior(UndefinedBehavior::Strict);
    env.set_debug(true);
    env.set_fuel(Some(FUEL as u64));
    env.set_recursion_limit(RECURSION_LIMIT);
    env.set_unknown_method_callback(|state, value, method, arguments| {
        if method == "format" {
            budget::spend(padding(value.as_str().unwrap_or_default()) / 64)?;
        }
        if let ("index", [wanted], ValueKind::Seq) = (method, arguments, value.kind()) {
            budget::spend_on(value)?;
            let place = value.try_iter()?.position(|item| item == *wanted);
            return place.map(Value::from).ok_or_else(|| error("index() is given what is not in the list"));
        }
        minijinja_contrib::pycompat::unknown_method_callback(state, value, method, arguments)
    });
    filters::add_to(&mut env);
    env
}

/// `'{:999}'.format(x)` makes its padding before it pays for it.
fn padding(format: &str) -> usize {
    let fields = format.split('{').skip(1).filter_map(|rest| rest.split('}').next());
    let numbers = fields.flat_map(|field| field.split(|c: char| !c.is_ascii_digit()));
    numbers.filter_map(|digits| digits.parse().ok()).fold(0, usize::saturating_add)
}

pub fn error(cause: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidOperation, cause.into())
}

pub fn is_template(text: &str) -> bool {
    text.contains("{{") || text.contains("{%")
}

/// Expands `text`. One that is a single expression keeps its type, so it may be a list or a map.
pub fn expand(text: &str, scope: &Value) -> Result<Value, Error> {
    whole(|| expand_lazily(text, scope))
}

pub fn evaluate(expression: &str, scope: &Value) -> Result<Value, Error> {
    whole(|| check_expression(expression).and_then(|()| value_of(expression, scope)))
}

/// Gives a result that is known to be small enough to print or to convert.
pub fn whole(expansion: impl FnOnce() -> Result<Value, Error>) -> Result<Value, Error> {
    guarded(|| expansion().and_then(|value| budget::spend_on(&value).map(|()| value)))
}

/// Runs an expansion within its budget, and withholds an error that could quote decrypted text.
pub fn guarded<T>(expansion: impl FnOnce() -> Result<T, Error>) -> Result<T, Error> {
    FAULT.set(None);
    let (result, is_secret) = secrets::watch(|| budget::within(expansion));
    let result = result.and_then(|value| FAULT.take().map_or(Ok(value), |cause| Err(error(cause))));
    result.map_err(|fault| {
        let root = innermost(&fault);
        if !is_secret || root.kind() == ErrorKind::OutOfFuel || is_locked(root) {
            return fault;
        }
        error(format!("{}, in an expression that uses vaulted text and is therefore not quoted", root.kind()))
    })
}

/// Stands for a variable that failed. A filter would take it for text, so it also fails the expansion as a whole.
pub fn failed(fault: Error) -> Value {
    FAULT.set(FAULT.take().or_else(|| Some(explain(innermost(&fault)).cause)));
    fault.into()
}

fn is_locked(error: &Error) -> bool {
    error.detail().is_some_and(|detail| detail.starts_with(LOCKED))
}

/// For a variable that another expansion draws in, which may need only a part of it.
pub fn expand_lazily(text: &str, scope: &Value) -> Result<Value, Error> {
    if !is_template(text) {
        return Ok(text.into());
    }
    let text = dialect::with_plain_backslashes(text);
    admit(&text)?;
    let (result, is_secret) = secrets::watch(|| expand_admitted(&dialect::with_guarded_paths(&text), scope));
    if let Some(derived) = result.as_ref().ok().and_then(Value::as_str).filter(|_| is_secret) {
        secrets::draw(derived);
    }
    result
}

fn expand_admitted(text: &str, scope: &Value) -> Result<Value, Error> {
    let sole = text.strip_prefix("{{").and_then(|rest| rest.strip_suffix("}}")).filter(|inner| !inner.contains("{{"));
    match sole {
        Some(expression) if check_expression(expression).is_ok() => value_of(expression, scope),
        _ => render(&SHARED.template_from_str(text)?, scope).map(Value::from),
    }
}

/// Through a template, since only those tell how much fuel they used.
fn value_of(expression: &str, scope: &Value) -> Result<Value, Error> {
    let source = format!("{{% set __value = ({expression}) %}}");
    let value = run(&SHARED.template_from_str(&source)?, scope)?.state().lookup("__value");
    value.filter(|value| !value.is_undefined()).ok_or_else(|| error(format!("`{}` is undefined", expression.trim())))
}

pub fn render(template: &Template<'_, '_>, scope: &Value) -> Result<String, Error> {
    guarded(|| run(template, scope).map(Captured::into_output))
}

fn run<'source>(template: &Template<'_, 'source>, scope: &Value) -> Result<Captured<'source>, Error> {
    let result = template.render_captured(scope.clone());
    let paid = budget::spend(match &result {
        Ok(captured) => captured.state().fuel_levels().map_or(0, |(used, _)| used as usize),
        Err(error) if error.kind() == ErrorKind::OutOfFuel => FUEL,
        Err(_) => FAILURE_COST,
    });
    result.and_then(|captured| paid.map(|()| captured))
}

/// Must come before a template is compiled.
pub fn admit(source: &str) -> Result<(), Error> {
    budget::spend(COMPILE_COST + text_size(source))?;
    budget::spend(shape::check(source, false)?)
}

pub fn check_template(text: &str) -> Result<(), Error> {
    let text = &dialect::with_plain_backslashes(text);
    if is_template(text) { admit(text).and_then(|()| SHARED.template_from_str(text).map(drop)) } else { Ok(()) }
}

pub fn check_expression(expression: &str) -> Result<(), Error> {
    budget::spend(shape::check(expression, true)?)?;
    SHARED.compile_expression_owned(expression.to_owned()).map(drop)
}

/// An include wraps the error inside it.
pub fn innermost(mut error: &Error) -> &Error {
    while let Some(inner) = std::error::Error::source(error).and_then(|source| source.downcast_ref()) {
        error = inner;
    }
    error
}

pub fn problem(error: Error) -> Problem {
    explain(innermost(&error))
}

fn explain(root: &Error) -> Problem {
    if root.kind() == ErrorKind::OutOfFuel {
        return Problem::new("this takes too many steps to expand, or its result is too large")
            .remedy("Look for a long loop, a large repetition, or variables that each use the next more than once.");
    }
    if root.detail() == Some("recursion limit exceeded") {
        return Problem::new("macros, includes or loops are nested too deeply")
            .remedy("Look for one that calls or includes itself.");
    }
    let culprit = root.range().zip(root.template_source()).and_then(|(range, source)| source.get(range));
    let cause = match (root.kind(), root.detail(), culprit) {
        (ErrorKind::InvalidOperation, Some(detail), _) => detail.to_owned(),
        (ErrorKind::UndefinedError, _, Some(culprit)) => format!("`{culprit}` is undefined"),
        (kind, Some(detail), _) => format!("{kind}: {detail}"),
        (kind, None, _) => kind.to_string(),
    };
    Problem { remedy: is_locked(root).then(|| UNLOCK.to_owned()), ..Problem::new(cause) }
}
