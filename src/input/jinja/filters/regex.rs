//! Filters and tests for regular expressions. There is no look-around, so a search takes time linear in its text.

use minijinja::value::{Kwargs, Rest, ValueOrKwargs, from_args};
use minijinja::{Environment, Error, Value};
use regex_lite::{Captures, Regex, RegexBuilder};

use super::register;
use super::text::text;
use crate::input::jinja::error;

pub fn add_to(env: &mut Environment<'static>) {
    register! { env.add_filter:
        "regex_replace" => replace,
        "regex_search" => search,
        "regex_findall" => find_all,
        "regex_escape" => |value: Value| text(&value).map(|text| regex_lite::escape(&text)),
    }
    register! { env.add_test:
        "match" => |value: Value, pattern: &str, options: Kwargs| finds(&value, &format!("\\A(?:{pattern})"), &options),
        "search" => |value: Value, pattern: &str, options: Kwargs| finds(&value, pattern, &options),
        "regex" => |value: Value, pattern: &str, options: Kwargs| finds(&value, pattern, &options),
    }
}

fn compile(pattern: &str, options: &Kwargs) -> Result<Regex, Error> {
    let is_on = |name| options.get::<Option<Value>>(name).map(|value| value.is_some_and(|value| value.is_true()));
    let mut builder = RegexBuilder::new(pattern);
    builder.case_insensitive(is_on("ignorecase")?).multi_line(is_on("multiline")?);
    options.assert_all_used()?;
    builder
        .build()
        .map_err(|fault| error(format!("`{pattern}` is not a regular expression that scaleup supports: {fault}")))
}

fn finds(value: &Value, pattern: &str, options: &Kwargs) -> Result<bool, Error> {
    let text = text(value)?;
    Ok(compile(pattern, options)?.is_match(&text))
}

/// Parses the group reference after a backslash, such as `1` or `g<name>`. Returns the group's text and the rest of
/// `reference`, or `None` if it names no group.
fn group<'t, 'r>(found: &Captures<'t>, reference: &'r str) -> Result<Option<(&'t str, &'r str)>, Error> {
    let digits = reference.bytes().take(2).take_while(u8::is_ascii_digit).count();
    let named = reference.strip_prefix("g<").and_then(|rest| rest.split_once('>'));
    let Some((name, rest)) = named.or((digits > 0).then(|| reference.split_at(digits))) else { return Ok(None) };
    let part = match name.parse::<usize>() {
        Ok(index) if index >= found.len() => return Err(error(format!("the pattern has no group {index}"))),
        Ok(index) => found.get(index),
        Err(_) => found.name(name),
    };
    Ok(Some((part.map_or("", |part| part.as_str()), rest)))
}

fn replace(value: Value, pattern: &str, replacement: Option<&str>, options: Kwargs) -> Result<String, Error> {
    let (text, mut result, mut copied) = (text(&value)?, String::new(), 0);
    for found in compile(pattern, &options)?.captures_iter(&text) {
        let whole = found.get(0).map_or(0..0, |whole| whole.range());
        result += &text[copied..whole.start];
        copied = whole.end;
        let mut rest = replacement.unwrap_or_default();
        while let Some((plain, escaped)) = rest.split_once('\\') {
            let (inserted, after) = match (group(&found, escaped)?, escaped.split_at_checked(1)) {
                (Some(group), _) => group,
                (_, Some(("n", after))) => ("\n", after),
                (_, Some(("t", after))) => ("\t", after),
                (_, Some(("\\", after))) => ("\\", after),
                _ => ("\\", escaped),
            };
            result.extend([plain, inserted]);
            rest = after;
        }
        result += rest;
    }
    Ok(result + &text[copied..])
}

fn search(value: Value, pattern: &str, more: Rest<ValueOrKwargs>) -> Result<Value, Error> {
    let (text, more) = (text(&value)?, more.into_values());
    let (references, options): (&[Value], Kwargs) = from_args(&more)?;
    let regex = compile(pattern, &options)?;
    let Some(found) = regex.captures(&text) else { return Ok(().into()) };
    if references.is_empty() {
        return Ok(found[0].into());
    }
    let referred = |reference: &Value| {
        let name = reference.as_str().and_then(|text| text.strip_prefix('\\')).unwrap_or_default();
        let (part, _) = group(&found, name)?.ok_or_else(|| error("regex_search takes groups such as '\\1'"))?;
        Ok::<_, Error>(Value::from(part))
    };
    references.iter().map(referred).collect::<Result<Vec<_>, _>>().map(Value::from)
}

fn find_all(value: Value, pattern: &str, options: Kwargs) -> Result<Vec<Value>, Error> {
    let text = text(&value)?;
    let item = |found: Captures<'_>| {
        let part = |index| Value::from(found.get(index).map_or("", |part| part.as_str()));
        if found.len() <= 2 { part(found.len() - 1) } else { (1..found.len()).map(part).collect::<Vec<_>>().into() }
    };
    Ok(compile(pattern, &options)?.captures_iter(&text).map(item).collect())
}
