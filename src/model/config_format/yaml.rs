//! etcd's own config file. Its keys are the flags' names, except that each port's TLS settings have a section.

use yaml_serde::{Mapping, Value};

use crate::etcd::settings::catalogue::literals::{parse_duration, parse_integer, parse_switch, spell_duration};
use crate::etcd::settings::catalogue::{Type, type_of};
use crate::etcd::{Role, Settings};

/// Each key of a section, and its flag for the client port.
const SECTION_KEYS: [(&str, &str); 11] = [
    ("skip-client-san-verification", "skip-client-san-verification"),
    ("cert-file", "cert-file"),
    ("key-file", "key-file"),
    ("client-cert-file", "client-cert-file"),
    ("client-key-file", "client-key-file"),
    ("client-cert-auth", "client-cert-auth"),
    ("trusted-ca-file", "trusted-ca-file"),
    ("ca-file", "ca-file"),
    ("auto-tls", "auto-tls"),
    ("allowed-cn", "cert-allowed-cn"),
    ("allowed-hostname", "cert-allowed-hostname"),
];
const LISTS: [&str; 4] = ["log-outputs", "cipher-suites", "allowed-cn", "allowed-hostname"];

fn section(role: Role) -> String {
    format!("{}-transport-security", role.port_name())
}

fn flag_of(role: Role, flag: &str) -> String {
    if role == Role::Client && flag.starts_with("cert-allowed") { format!("client-{flag}") } else { role.key(flag) }
}

/// Returns `None` if the text is not a YAML map. That includes the empty text of a missing file.
pub fn read(text: &str) -> Option<Settings> {
    let document: Value = yaml_serde::from_str(text).ok()?;
    let top =
        document.as_mapping()?.iter().filter_map(|(key, value)| Some((key.as_str()?.to_owned(), spelling(value)?)));
    let nested = Role::BOTH.into_iter().flat_map(|role| {
        let section = &document[section(role)];
        SECTION_KEYS.iter().filter_map(move |(key, flag)| Some((flag_of(role, flag), spelling(&section[*key])?)))
    });
    Some(top.chain(nested).filter(|(_, value)| !value.is_empty()).map(as_for_a_flag).collect())
}

/// The file gives a duration in nanoseconds, where a flag needs a unit.
fn as_for_a_flag((key, value): (String, String)) -> (String, String) {
    match (type_of(&key), value.parse()) {
        (Some(Type::Duration), Ok(nanoseconds)) => (key, spell_duration(nanoseconds)),
        _ => (key, value),
    }
}

fn spelling(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Bool(value) => Some(value.to_string()),
        Value::Number(number) => Some(number.to_string()),
        Value::Sequence(items) => Some(items.iter().filter_map(spelling).collect::<Vec<_>>().join(",")),
        _ => None,
    }
}

pub fn write(settings: &Settings) -> Option<String> {
    let mut document = Value::Mapping(Mapping::new());
    for (flag, text) in settings.iter() {
        let nested = Role::BOTH.into_iter().find_map(|role| {
            SECTION_KEYS.iter().find(|(_, known)| flag_of(role, known) == flag).map(|(key, _)| (role, *key))
        });
        match nested {
            Some((role, key)) => document[section(role)][key] = typed(key, text),
            None => document[flag] = typed(flag, text),
        }
    }
    emit(&document).map(|body| format!("{}\n{body}", signature(&body)))
}

fn signature(body: &str) -> String {
    format!(
        "# Written by scaleup ({:08x}). Earlier versions are under /var/backups/scaleup.",
        crc32c::crc32c(body.as_bytes())
    )
}

/// Whether the file is exactly as scaleup wrote it, judging by the checksum in its first line.
pub fn is_own(text: &str) -> bool {
    text.split_once('\n').is_some_and(|(first, body)| first == signature(body))
}

fn typed(key: &str, text: &str) -> Value {
    let value = match type_of(key) {
        _ if LISTS.contains(&key) => Some(text.split(',').collect()),
        Some(Type::Switch) => parse_switch(text).map(Value::from),
        Some(Type::Integer(..)) => parse_integer(text).and_then(|number| i64::try_from(number).ok()).map(Value::from),
        Some(Type::Duration) => parse_duration(text).map(Value::from),
        Some(_) => None,
        None if key == "name" => None,
        None => text.parse::<bool>().map(Value::from).or_else(|_| text.parse::<i64>().map(Value::from)).ok(),
    };
    value.unwrap_or_else(|| text.into())
}

/// Writes YAML, and quotes words such as `on` and `no`. etcd and the kubelet read YAML 1.1, where those are booleans,
/// and the emitter doesn't know that.
pub fn emit(document: &Value) -> Option<String> {
    let quote = |line: &str| match line.rsplit_once(": ") {
        Some((key, word)) if ["on", "off", "yes", "no", "y", "n"].contains(&word.to_lowercase().as_str()) => {
            format!("{key}: '{word}'\n")
        }
        _ => format!("{line}\n"),
    };
    Some(yaml_serde::to_string(document).ok()?.lines().map(quote).collect())
}
