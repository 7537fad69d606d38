//! Carries out one request in the worker, and puts what went wrong into words.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::LazyLock;

use minijinja::syntax::SyntaxConfig;
use minijinja::value::ValueKind;
use minijinja::{AutoEscape, Captured, Environment, Error, ErrorKind, UndefinedBehavior, Value};

use super::protocol::{Question, Request, Template};
use super::variables::LazyMap;
use super::worker::{AddHelpers, ask};
use super::{compat, depth_limit, filters, is_template, step_limit, variables};
use crate::input;
use crate::input::{Origin, text_size};
use crate::problem::{Problem, Result};

/// The fuel for one template, not counting the variables that it uses.
const FUEL: usize = step_limit::MAX_STEPS / 2;
/// minijinja counts about 6 for a macro and 10 for an include. Each variable in a chain gets the whole limit again,
/// although they all share one stack.
const RECURSION_LIMIT: usize = 100;
/// About what it takes to compile a short expression, in steps.
const COMPILE_COST: usize = 30;

pub const TOO_MUCH: &str = "this takes too many steps to expand, or its result is too large";
pub const TOO_MUCH_REMEDY: &str = "Look for a long loop, a very large number, a value that is put inside itself, or \
                                   variables that each use the next more than once.";

static SHARED: LazyLock<Environment<'static>> = LazyLock::new(environment);

thread_local! {
    /// The file of each template that was included, by the name that it was included under.
    static INCLUDED: RefCell<BTreeMap<String, String>> = RefCell::default();
}

fn environment() -> Environment<'static> {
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
        if let ("index", [wanted], ValueKind::Seq) = (method, arguments, value.kind()) {
            let place = value.try_iter()?.position(|item| item == *wanted);
            return place.map(Value::from).ok_or_else(|| error("the value given to index() is not in the list"));
        }
        minijinja_contrib::pycompat::unknown_method_callback(state, value, method, arguments)
    });
    filters::add_to(&mut env);
    env
}

pub fn error(cause: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidOperation, cause.into())
}

pub fn carry_out(request: Request, add_helpers: AddHelpers) -> Result<input::Value> {
    let result = evaluate(&request, add_helpers)
        .and_then(|value| step_limit::spend(0).and_then(|()| variables::check_none_failed()).map(|()| value));
    let included = INCLUDED.take();
    result.map_err(|fault| {
        let (root, problem) = (innermost(&fault), explain_discreetly(&fault));
        let (Request::Render { template, .. } | Request::CheckTemplate(template)) = &request else { return problem };
        // An error inside a variable has a line number too, but it counts in that variable's text, not in a file.
        let place = causes(&fault).filter_map(|cause| {
            let name = cause.name()?;
            let file = included.get(name).or((name == template.origin).then_some(&template.origin))?;
            Some(Origin::new(file).line(cause.line().or(root.line()).unwrap_or(0)))
        });
        Problem { place: place.last().map(|origin| origin.to_string()), ..problem }
    })
}

fn evaluate(request: &Request, add_helpers: AddHelpers) -> Result<input::Value, Error> {
    let scope = LazyMap::default().to_jinja();
    Ok(match request {
        Request::Variable(name) => {
            let value = LazyMap::default().spelled(name)?.unwrap_or(input::Value::Null);
            value.check_depth().map(|()| value)?
        }
        Request::Expand(text) => input::Value::Text(expand(text, &scope)?.to_string()),
        Request::Condition(condition) => {
            check_expression(condition)?;
            let value = value_of(condition, &scope)?;
            // `-e flag=false` gives text, which would otherwise count as true.
            let holds = input::Value::from_jinja(&value)?.as_bool().unwrap_or(value.is_true());
            input::Value::Bool { value: holds, spelling: holds.to_string() }
        }
        Request::Render { template, has_loader } => {
            let mut environment = SHARED.clone();
            if *has_loader {
                add_helpers(&mut environment);
                environment.set_loader(load);
            }
            admit(&template.text)?;
            let template = environment.template_from_named_str(&template.origin, &template.text)?;
            input::Value::Text(run(&template, &scope)?.into_output())
        }
        Request::CheckTemplate(template) => {
            admit(&template.text)?;
            SHARED.template_from_named_str(&template.origin, &template.text).map(|_| input::Value::Null)?
        }
        Request::CheckText(text) => {
            let text = compat::with_plain_backslashes(text);
            admit(&text)?;
            SHARED.template_from_str(&text).map(|_| input::Value::Null)?
        }
        Request::CheckCondition(condition) => check_expression(condition).map(|()| input::Value::Null)?,
    })
}

fn load(name: &str) -> Result<Option<String>, Error> {
    let template = ask::<Result<Template>>(Question::Template(name.to_owned()))?;
    let Template { origin, text } = template.map_err(|problem| error(problem.to_string()))?;
    INCLUDED.with_borrow_mut(|included| included.insert(name.to_owned(), origin));
    admit(&text).map(|()| Some(text))
}

/// Expands `text`. If it is a single expression, the result keeps its type, so it may be a list or a map.
pub fn expand(text: &str, scope: &Value) -> Result<Value, Error> {
    if !is_template(text) {
        return Ok(text.into());
    }
    let text = compat::with_plain_backslashes(text);
    admit(&text)?;
    let (text, secret_uses) = (compat::with_guarded_paths(&text), variables::secret_uses());
    let sole = text.strip_prefix("{{").and_then(|rest| rest.strip_suffix("}}")).filter(|inner| !inner.contains("{{"));
    let value = match sole {
        Some(expression) if check_expression(expression).is_ok() => value_of(expression, scope)?,
        _ => run(&SHARED.template_from_str(&text)?, scope)?.into_output().into(),
    };
    if let Some(derived) = value.as_str().filter(|_| variables::secret_uses() != secret_uses) {
        variables::note_derived_secret(derived);
    }
    Ok(value)
}

/// Evaluates an expression by wrapping it in a template, since only templates report how much fuel they used.
fn value_of(expression: &str, scope: &Value) -> Result<Value, Error> {
    let source = format!("{{% set __value = ({expression}) %}}");
    let value = run(&SHARED.template_from_str(&source)?, scope)?.state().lookup("__value");
    value.filter(|value| !value.is_undefined()).ok_or_else(|| error(format!("`{}` is undefined", expression.trim())))
}

fn run<'source>(template: &minijinja::Template<'_, 'source>, scope: &Value) -> Result<Captured<'source>, Error> {
    let result = template.render_captured(scope.clone());
    let paid = step_limit::spend(match &result {
        Ok(captured) => captured.state().fuel_levels().map_or(0, |(used, _)| used as usize),
        Err(error) if error.kind() == ErrorKind::OutOfFuel => FUEL,
        Err(_) => 0,
    });
    result.and_then(|captured| paid.map(|()| captured))
}

/// Checks a template's size, and counts the cost of compiling it. Call this before compiling any template.
fn admit(source: &str) -> Result<(), Error> {
    step_limit::spend(COMPILE_COST + text_size(source))?;
    step_limit::spend(depth_limit::check(source, false)?)
}

fn check_expression(expression: &str) -> Result<(), Error> {
    step_limit::spend(depth_limit::check(expression, true)?)?;
    SHARED.compile_expression_owned(expression.to_owned()).map(drop)
}

/// The error and those inside it, outermost first. An include wraps the error inside it.
fn causes(error: &Error) -> impl Iterator<Item = &Error> {
    std::iter::successors(Some(error), |error| std::error::Error::source(*error)?.downcast_ref())
}

fn innermost(error: &Error) -> &Error {
    causes(error).last().unwrap_or(error)
}

/// Like `explain`, but leaves out the details if they could quote decrypted text.
fn explain_discreetly(error: &Error) -> Problem {
    let root = innermost(error);
    if variables::secret_uses() == 0 || root.kind() == ErrorKind::OutOfFuel {
        return explain(error);
    }
    Problem::new(format!("{}, in an expression that uses vaulted text and is therefore not quoted", root.kind()))
}

pub fn explain(error: &Error) -> Problem {
    let root = innermost(error);
    if root.kind() == ErrorKind::OutOfFuel {
        return Problem::new(TOO_MUCH).remedy(TOO_MUCH_REMEDY);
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
    Problem::new(input::shortened(cause))
}
