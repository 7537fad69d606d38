//! Values that remember their line and their spelling, so that `3.10` stays `3.10`.

use minijinja::value::ValueKind;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::number;
use super::yaml::MAX_DEPTH;

/// How Ansible writes `!vault` and `!unsafe` in JSON.
pub(super) const VAULT_KEY: &str = "__ansible_vault";
pub(super) const UNSAFE_KEY: &str = "__ansible_unsafe";

type Expansion = Result<minijinja::Value, minijinja::Error>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Node {
    pub line: usize,
    pub value: Value,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Value {
    Null,
    Text(String),
    Bool {
        value: bool,
        spelling: String,
    },
    Number {
        value: serde_json::Number,
        spelling: String,
    },
    List(Vec<Node>),
    Map(Vec<(String, Node)>),
    /// A `!vault` value, still encrypted. It is decrypted only when something needs it.
    Encrypted(String),
    /// An `!unsafe` value that would otherwise be taken for Jinja.
    Verbatim(String),
}

/// Returns a text's size for the purpose of the limits: 1, plus 1 for each 64 bytes.
pub fn text_size(text: &str) -> usize {
    1 + text.len() / 64
}

/// Refuses text with a NUL or an undecodable byte, so that the mistake is found before anything has changed. No
/// argument or environment variable can hold a NUL.
pub fn usable(text: &str) -> Result<&str, minijinja::Error> {
    match text.chars().find(|c| ['\0', char::REPLACEMENT_CHARACTER].contains(c)) {
        None => Ok(text),
        Some('\0') => Err(super::jinja::error("a value can't hold a NUL character")),
        Some(_) => Err(super::jinja::error("the value has bytes that are not UTF-8, so save its file as UTF-8")),
    }
}

impl Value {
    /// Types an unquoted YAML 1.1 scalar as Ansible does, for which `y` and `n` are text.
    pub fn from_plain_yaml(text: &str) -> Self {
        let boolean = |value| Self::Bool { value, spelling: text.to_owned() };
        match text {
            "" | "~" | "null" | "Null" | "NULL" => Self::Null,
            "true" | "True" | "TRUE" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" => boolean(true),
            "false" | "False" | "FALSE" | "no" | "No" | "NO" | "off" | "Off" | "OFF" => boolean(false),
            _ => Self::number_or_text(number::in_yaml(text), text),
        }
    }

    pub fn number_or_text(number: Option<serde_json::Number>, text: &str) -> Self {
        number.map_or_else(|| Self::Text(text.to_owned()), |value| Self::Number { value, spelling: text.to_owned() })
    }

    /// A scalar as it was written.
    pub fn spelling(&self) -> Option<&str> {
        match self {
            Self::Text(text) | Self::Number { spelling: text, .. } | Self::Bool { spelling: text, .. } => Some(text),
            _ => None,
        }
    }

    pub fn as_bool(&self) -> Option<bool> {
        if let Self::Bool { value, .. } = self {
            return Some(*value);
        }
        match self.spelling()?.to_lowercase().as_str() {
            "true" | "yes" | "on" | "1" | "y" | "t" => Some(true),
            "false" | "no" | "off" | "0" | "n" | "f" => Some(false),
            _ => None,
        }
    }

    /// Returns the value's size for the purpose of the limits. See `text_size`.
    pub fn size(&self) -> usize {
        match self {
            Self::List(items) => 1 + items.iter().map(|item| item.value.size()).sum::<usize>(),
            Self::Map(entries) => {
                1 + entries.iter().map(|(key, node)| text_size(key) + node.value.size()).sum::<usize>()
            }
            Self::Verbatim(text) | Self::Encrypted(text) => text_size(text),
            _ => self.spelling().map_or(1, text_size),
        }
    }

    /// Converts the value to JSON, as `ansible-inventory` prints it.
    pub fn to_json(&self) -> serde_json::Value {
        match self {
            Self::Null => serde_json::Value::Null,
            Self::Encrypted(text) => json!({ VAULT_KEY: text }),
            Self::Verbatim(text) => json!({ UNSAFE_KEY: text }),
            Self::Text(text) => text.as_str().into(),
            Self::Bool { value, .. } => (*value).into(),
            Self::Number { value, .. } => value.clone().into(),
            Self::List(items) => items.iter().map(|item| item.value.to_json()).collect(),
            Self::Map(entries) => entries.iter().map(|(key, node)| (key.clone(), node.value.to_json())).collect(),
        }
    }

    /// Converts for Jinja, passing every string through `expand`, and every vaulted one through `decrypt`.
    pub fn to_jinja(&self, expand: &impl Fn(&str) -> Expansion, decrypt: &impl Fn(&str) -> Expansion) -> Expansion {
        let convert = |node: &Node| node.value.to_jinja(expand, decrypt);
        Ok(match self {
            Self::Null => ().into(),
            Self::Encrypted(text) => decrypt(text)?,
            Self::Text(text) => expand(usable(text)?)?,
            Self::Verbatim(text) => usable(text)?.into(),
            Self::Bool { value, .. } => (*value).into(),
            // Pass it as text, since as a number `3.10` or `0123` would be printed differently.
            Self::Number { value, spelling }
                if spelling.chars().all(|c| c.is_ascii_digit() || c == '.') && value.to_string() != *spelling =>
            {
                spelling.as_str().into()
            }
            Self::Number { value, .. } => value.as_i128().map_or_else(|| value.as_f64().into(), Into::into),
            Self::List(items) => items.iter().map(convert).collect::<Result<Vec<_>, _>>()?.into(),
            Self::Map(entries) => {
                let pairs = entries.iter().map(|(key, node)| convert(node).map(|value| (key.as_str(), value)));
                minijinja::Value::from_pairs(pairs.collect::<Result<Vec<_>, _>>()?)
            }
        })
    }

    pub fn from_jinja(value: &minijinja::Value) -> Result<Self, minijinja::Error> {
        Self::from_jinja_at(value, 0)
    }

    fn from_jinja_at(value: &minijinja::Value, depth: usize) -> Result<Self, minijinja::Error> {
        let node =
            |value: &minijinja::Value| Self::from_jinja_at(value, depth + 1).map(|value| Node { line: 0, value });
        let items = || value.try_iter().into_iter().flatten();
        Ok(match value.kind() {
            ValueKind::Undefined | ValueKind::None => Self::Null,
            ValueKind::Bool => Self::Bool { value: value.is_true(), spelling: value.is_true().to_string() },
            ValueKind::Number => Self::number_or_text(value.to_string().parse().ok(), &value.to_string()),
            ValueKind::Seq | ValueKind::Iterable | ValueKind::Map if depth >= MAX_DEPTH => return Err(too_deep()),
            ValueKind::Seq | ValueKind::Iterable => {
                Self::List(items().map(|item| node(&item)).collect::<Result<_, _>>()?)
            }
            ValueKind::Map => {
                let entry = |key: minijinja::Value| Ok((key.to_string(), node(&value.get_item(&key)?)?));
                Self::Map(items().map(entry).collect::<Result<_, minijinja::Error>>()?)
            }
            _ => Self::Text(value.to_string()),
        })
    }

    /// How many lists and maps lie one inside another.
    pub fn depth(&self) -> usize {
        match self {
            Self::List(items) => 1 + items.iter().map(|item| item.value.depth()).max().unwrap_or(0),
            Self::Map(entries) => 1 + entries.iter().map(|(_, node)| node.value.depth()).max().unwrap_or(0),
            _ => 0,
        }
    }

    pub fn check_depth(&self) -> Result<(), minijinja::Error> {
        if self.depth() > MAX_DEPTH { Err(too_deep()) } else { Ok(()) }
    }
}

fn too_deep() -> minijinja::Error {
    super::jinja::error("the result is nested more than 64 levels deep")
}
