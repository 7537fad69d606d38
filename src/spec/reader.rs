//! Reads variables by type, and collects what is wrong with them.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use super::variables::Names;
use crate::address::Address;
use crate::input::{Mistakes, Origin, Value, jinja, vault_mask, with_home};
use crate::inventory::HostScope;
use crate::problem::{Problem, Result};
use crate::wording::choices;

/// The limit on the total `Value::size` of the variables read for all hosts. A real host has a few dozen values.
const MAX_SIZE: usize = 250_000;

#[derive(Default)]
pub struct Reader {
    mistakes: Mistakes,
    warnings: Vec<Problem>,
    size: usize,
    /// Definitions that failed to expand for one host, and are not tried for the next.
    failed: BTreeSet<(&'static str, String)>,
}

impl Reader {
    /// Reads and parses the first of `names` that is set, or else its default. Returns `None` if there is no value or
    /// the value is invalid. In the second case the problem is recorded.
    pub fn get<T>(&mut self, scope: &HostScope, names: Names, parse: impl Fn(&Value) -> Result<T>) -> Option<T> {
        scope.check_unsealed().map_err(|problem| self.complain(problem)).ok()?;
        for name in names {
            let Some(origin) = scope.origin(name) else { continue };
            let (value, is_secret) = vault_mask::watch(|| self.expand(scope, name, origin));
            let value = value?;
            if value != Value::Null && value.spelling() != Some("") {
                let parsed =
                    parse(&value).map_err(|problem| if is_secret { unquoted(&value, problem) } else { problem });
                return self.keep(parsed, name, origin);
            }
        }
        let (name, (value, origin)) = names.iter().find_map(|name| Some((name, scope.default(name)?)))?;
        self.keep(parse(value), name, origin)
    }

    fn keep<T>(&mut self, parsed: Result<T>, name: &str, origin: &Origin) -> Option<T> {
        let placed = |problem: Problem| Problem { place: Some(origin.to_string()), ..problem.context(name) };
        parsed.map_err(|problem| self.complain(placed(problem))).ok()
    }

    fn expand(&mut self, scope: &HostScope, name: &'static str, origin: &Origin) -> Option<Value> {
        let definition = (name, origin.to_string());
        if self.mistakes.has_stopped() || self.failed.contains(&definition) {
            return None;
        }
        let value = scope.get(name).unwrap_or_else(|problem| {
            self.failed.insert(definition);
            self.complain(super::connection::discreet(name, problem));
            None
        })?;
        self.size += value.size();
        if self.size > MAX_SIZE {
            let problem = Problem::new("with this, the variables that scaleup uses come to more than 250,000 values");
            self.mistakes.stop(problem.context(name).at(origin).remedy("Shorten it, or set it for fewer hosts."));
            return None;
        }
        Some(value)
    }

    /// Reads a variable that applies to the whole cluster. The hosts that set it must agree.
    pub fn shared<T>(&mut self, scopes: &[HostScope], names: Names, parse: impl Fn(&Value) -> Result<T>) -> Option<T> {
        let mut values: Vec<(&HostScope, Value)> = scopes
            .iter()
            .filter_map(|scope| Some((scope, self.get(scope, names, |value| Ok(value.clone()))?)))
            .collect();
        values.dedup_by(|(_, a), (_, b)| a == b || a.as_bool().is_some() && a.as_bool() == b.as_bool());
        if let [(first, _), (second, _), ..] = values[..] {
            let cause = format!("{} differs between {} and {}", names.join(" or "), first.host(), second.host());
            self.complain(
                Problem::new(cause).remedy("It applies to the whole cluster: set it once, under [all:vars]."),
            );
        }
        self.get(values.first()?.0, names, parse)
    }

    pub fn complain(&mut self, problem: Problem) {
        if jinja::is_shared_limit_spent() { self.mistakes.stop(problem) } else { self.mistakes.note(problem) }
    }

    /// Records a warning, unless another host has already caused the same one.
    pub fn warn(&mut self, warning: Problem) {
        if !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }

    pub fn take_warnings(&mut self) -> Vec<Problem> {
        std::mem::take(&mut self.warnings)
    }

    pub fn finish<T>(self, value: T) -> Result<T, Vec<Problem>> {
        self.mistakes.finish(value)
    }
}

/// Rewrites the error for a vaulted value so that it doesn't quote the value. It still says what was expected, if that
/// part of the message can be separated from the value.
fn unquoted(value: &Value, problem: Problem) -> Problem {
    let verdict = problem.cause.strip_prefix(&expected(value, "").cause).unwrap_or("valid here");
    Problem::new(format!("the vaulted value is not {verdict}")).remedy("Correct it with `ansible-vault`.")
}

pub fn expected(value: &Value, what: &str) -> Problem {
    let shown = value.spelling().map_or_else(|| "this value".to_owned(), |text| format!("`{}`", text.escape_debug()));
    let problem = Problem::new(format!("{shown} is not {what}"));
    match value.spelling() {
        Some(text) if text.contains(" #") || text.contains(" ;") => {
            problem.remedy("Move the comment to a line of its own.")
        }
        _ => problem.remedy("Correct the value."),
    }
}

pub fn parsed<T>(value: &Value, what: &str, parse: impl Fn(&str) -> Option<T>) -> Result<T> {
    value
        .spelling()
        .filter(|text| !text.contains(char::is_control))
        .and_then(parse)
        .ok_or_else(|| expected(value, what))
}

pub fn text(value: &Value) -> Result<String> {
    parsed(value, "one line of text", |text| Some(text.to_owned()))
}

/// Parses text of letters, digits and `punctuation`. It must not start with `-`, so it can't be taken for an option.
pub fn word(value: &Value, what: &str, punctuation: &str) -> Result<String> {
    let fits = |text: &str| {
        !text.starts_with('-') && text.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
    };
    parsed(value, what, |text| fits(text).then(|| text.to_owned()))
}

pub fn boolean(value: &Value) -> Result<bool> {
    value.as_bool().ok_or_else(|| expected(value, "true or false"))
}

pub fn port(value: &Value) -> Result<u16> {
    parsed(value, "a port from 1 to 65535", |text| text.parse().ok().filter(|port| *port != 0))
}

/// Parses a time such as `90s` or `1h 30m`. A bare number is seconds.
pub fn parse_duration(text: &str) -> Option<Duration> {
    const LONGEST: Duration = Duration::from_secs(20 * 365 * 86_400);
    let parsed = text.parse().map(Duration::from_secs).or_else(|_| humantime::parse_duration(text));
    parsed.ok().filter(|duration| *duration <= LONGEST)
}

pub fn address(value: &Value) -> Result<Address> {
    parsed(value, "an address or name that other hosts can reach", |text| {
        text.parse().ok().filter(Address::is_routable)
    })
}

pub fn local_path(value: &Value) -> Result<PathBuf> {
    text(value).map(|path| with_home(&path))
}

/// Parses the path of a folder on a host. scaleup takes the folder over, so shared ones such as `/etc` and
/// `/var` are refused.
pub fn host_folder(value: &Value) -> Result<String> {
    const WHAT: &str = "an absolute path of letters, digits and ._-+@, in a folder for etcd alone";
    const SHARED: [&str; 9] = ["/", "/etc", "/var", "/var/lib", "/usr", "/opt", "/srv", "/home", "/tmp"];
    let path = word(value, WHAT, "/._-+@")?;
    let clean: String = path.split('/').filter(|part| !part.is_empty()).flat_map(|part| ["/", part]).collect();
    let fits = path.starts_with('/')
        && !clean.is_empty()
        && !SHARED.contains(&clean.as_str())
        && !clean.split('/').any(|part| [".", ".."].contains(&part));
    if fits { Ok(clean) } else { Err(expected(value, WHAT)) }
}

pub fn one_of<T: Copy>(value: &Value, options: &[(&str, T)]) -> Result<T> {
    let given = text(value)?;
    options.iter().find(|(name, _)| *name == given).map(|(_, option)| *option).ok_or_else(|| {
        let names: Vec<&str> = options.iter().map(|(name, _)| *name).collect();
        Problem::new(format!("`{given}` is not supported")).remedy(choices(&given, &names))
    })
}
