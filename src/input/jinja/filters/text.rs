//! Filters and tests for paths, encodings and versions.

use std::cmp::Ordering;

use base64::prelude::{BASE64_STANDARD, Engine};
use minijinja::value::Kwargs;
use minijinja::{Environment, Error, Value};

use super::{defined, register};
use crate::input;
use crate::input::jinja::error;
use crate::input::{Origin, yaml};
use crate::wording::shell_word;

pub fn add_to(env: &mut Environment<'static>) {
    register! { env.add_filter:
        "quote" => |value: Value| shell_word(&text(&value)?).ok_or_else(|| error("can't quote a NUL")),
        "dirname" => dirname,
        "basename" => |path: &str| path.rsplit_once('/').map_or(path, |(_, name)| name).to_owned(),
        "expanduser" => |path: &str| input::with_home(path).display().to_string(),
        "path_join" => path_join,
        "b64encode" => |value: Value| text(&value).map(|text| BASE64_STANDARD.encode(text)),
        "b64decode" => b64decode,
        "to_json" => to_json,
        "from_json" => from_yaml,
        "from_yaml" => from_yaml,
    }
    register! { env.add_test:
        "version" => version,
        "version_compare" => version,
    }
}

pub(super) fn text(value: &Value) -> Result<String, Error> {
    defined(value).map(Value::to_string)
}

fn dirname(path: &str) -> String {
    let folder = &path[..path.rfind('/').map_or(0, |slash| slash + 1)];
    Some(folder.trim_end_matches('/')).filter(|trimmed| !trimmed.is_empty()).unwrap_or(folder).to_owned()
}

fn path_join(parts: Value) -> Result<String, Error> {
    if let Some(path) = defined(&parts)?.as_str() {
        return Ok(path.to_owned());
    }
    Ok(parts.try_iter()?.map(|part| part.to_string()).collect::<std::path::PathBuf>().display().to_string())
}

fn b64decode(value: Value) -> Result<String, Error> {
    let bytes = BASE64_STANDARD.decode(text(&value)?.replace(char::is_whitespace, "")).ok();
    bytes.and_then(|bytes| String::from_utf8(bytes).ok()).ok_or_else(|| error("b64decode needs text in base64"))
}

fn to_json(value: Value) -> Result<String, Error> {
    Ok(spaced_json(&input::Value::from_jinja(defined(&value)?)?.to_json()))
}

/// Formats JSON with a space after each comma and colon, as Python does.
fn spaced_json(json: &serde_json::Value) -> String {
    let entry = |(key, value): (&String, _)| format!("{}: {}", serde_json::json!(key), spaced_json(value));
    match json {
        serde_json::Value::Array(items) => {
            format!("[{}]", items.iter().map(spaced_json).collect::<Vec<_>>().join(", "))
        }
        serde_json::Value::Object(map) => format!("{{{}}}", map.iter().map(entry).collect::<Vec<_>>().join(", ")),
        scalar => scalar.to_string(),
    }
}

fn from_yaml(value: Value) -> Result<Value, Error> {
    let source = text(&value)?;
    let root = yaml::parse(&source, &Origin::new("")).map_err(|problem| error(problem.cause))?;
    root.value.to_jinja(&|text| Ok(text.into()), &|_| Err(error("a !vault value can't be read from text")))
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum VersionPart {
    Number(u128),
    Word(String),
}

/// Splits a version as Python's `LooseVersion` does.
fn version_parts(version: &str) -> Vec<VersionPart> {
    let kind = |byte: &u8| (byte.is_ascii_digit(), byte.is_ascii_lowercase());
    let runs = version.split('.').flat_map(|part| part.as_bytes().chunk_by(move |a, b| kind(a) == kind(b)));
    let part = |run: String| run.parse().map_or(VersionPart::Word(run), VersionPart::Number);
    runs.map(|run| part(String::from_utf8_lossy(run).into_owned())).collect()
}

fn version(value: Value, other: Value, operator: Option<&str>, options: Kwargs) -> Result<bool, Error> {
    let named = options.get::<Option<&str>>("operator")?;
    options.assert_all_used()?;
    let holds = match operator.or(named).unwrap_or("eq") {
        "==" | "=" | "eq" => Ordering::is_eq,
        "!=" | "<>" | "ne" => Ordering::is_ne,
        "<" | "lt" => Ordering::is_lt,
        "<=" | "le" => Ordering::is_le,
        ">" | "gt" => Ordering::is_gt,
        ">=" | "ge" => Ordering::is_ge,
        unknown => return Err(error(format!("`{unknown}` is not an operator for comparing versions"))),
    };
    let (own, other) = (version_parts(&text(&value)?), version_parts(&text(&other)?));
    match own.iter().zip(&other).find(|(a, b)| a != b) {
        Some((a, b)) if std::mem::discriminant(a) != std::mem::discriminant(b) => {
            Err(error("these versions can't be compared: one has letters where the other has a number"))
        }
        _ => Ok(holds(own.cmp(&other))),
    }
}
