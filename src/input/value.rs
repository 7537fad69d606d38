//! Values that remember their line and their spelling, so that `3.10` stays `3.10`.

use minijinja::value::ValueKind;

#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    pub line: usize,
    pub value: Value,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Null,
    Text(String),
    Bool {
        value: bool,
        spelling: String,
    },
    Number(String),
    List(Vec<Node>),
    Map(Vec<(String, Node)>),
    /// A `!vault` value: harmless until something needs it.
    Encrypted,
    /// An `!unsafe` value that would otherwise be taken for Jinja.
    Verbatim(String),
}

/// What a text counts for in the limits: one value, and another for each 64 bytes.
pub fn text_size(text: &str) -> usize {
    1 + text.len() / 64
}

impl Value {
    /// Types an unquoted YAML 1.1 scalar as Ansible does, for which `y` and `n` are text.
    pub fn from_plain_yaml(text: &str) -> Self {
        let boolean = |value| Self::Bool { value, spelling: text.to_owned() };
        match text {
            "" | "~" | "null" | "Null" | "NULL" => Self::Null,
            "true" | "True" | "TRUE" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" => boolean(true),
            "false" | "False" | "FALSE" | "no" | "No" | "NO" | "off" | "Off" | "OFF" => boolean(false),
            _ => Self::number_or_text(text),
        }
    }

    pub fn number_or_text(text: &str) -> Self {
        let digits = text.strip_prefix('-').unwrap_or(text);
        let numeric = digits.chars().all(|c| c.is_ascii_digit() || c == '.') && text.parse::<f64>().is_ok();
        if numeric { Self::Number(text.to_owned()) } else { Self::Text(text.to_owned()) }
    }

    /// A scalar as it was written.
    pub fn spelling(&self) -> Option<&str> {
        match self {
            Self::Text(text) | Self::Number(text) | Self::Bool { spelling: text, .. } => Some(text),
            _ => None,
        }
    }

    pub fn as_bool(&self) -> Option<bool> {
        match self.spelling()?.to_lowercase().as_str() {
            "true" | "yes" | "on" | "1" | "y" | "t" => Some(true),
            "false" | "no" | "off" | "0" | "n" | "f" => Some(false),
            _ => None,
        }
    }

    /// What it counts for in the limits.
    pub fn size(&self) -> usize {
        match self {
            Self::List(items) => 1 + items.iter().map(|item| item.value.size()).sum::<usize>(),
            Self::Map(entries) => {
                1 + entries.iter().map(|(key, node)| text_size(key) + node.value.size()).sum::<usize>()
            }
            Self::Verbatim(text) => text_size(text),
            _ => self.spelling().map_or(1, text_size),
        }
    }

    pub fn to_json(&self) -> serde_json::Value {
        match self {
            Self::Null => serde_json::Value::Null,
            Self::Encrypted => "!vault".into(),
            Self::Text(text) | Self::Verbatim(text) => text.as_str().into(),
            Self::Bool { value, .. } => (*value).into(),
            Self::Number(text) => serde_json::from_str(text).unwrap_or_else(|_| text.as_str().into()),
            Self::List(items) => items.iter().map(|item| item.value.to_json()).collect(),
            Self::Map(entries) => entries.iter().map(|(key, node)| (key.clone(), node.value.to_json())).collect(),
        }
    }

    /// Converts for Jinja, passing every string through `expand`.
    pub fn to_jinja(
        &self,
        expand: &impl Fn(&str) -> Result<minijinja::Value, minijinja::Error>,
    ) -> Result<minijinja::Value, minijinja::Error> {
        Ok(match self {
            Self::Null => ().into(),
            Self::Encrypted => return Err(super::jinja::error("vault values are not supported")),
            // No argument or environment can hold one, and here it is found before anything has changed.
            Self::Text(text) | Self::Verbatim(text) if text.contains('\0') => {
                return Err(super::jinja::error("a value can't hold a NUL character"));
            }
            Self::Text(text) => expand(text)?,
            Self::Verbatim(text) => text.as_str().into(),
            Self::Bool { value, .. } => (*value).into(),
            Self::Number(text) => match (text.parse::<i64>(), text.parse::<f64>()) {
                (Ok(whole), _) if whole.to_string() == *text => whole.into(),
                (_, Ok(fraction)) if fraction.to_string() == *text => fraction.into(),
                _ => text.as_str().into(),
            },
            Self::List(items) => {
                items.iter().map(|item| item.value.to_jinja(expand)).collect::<Result<Vec<_>, _>>()?.into()
            }
            Self::Map(entries) => minijinja::Value::from_pairs(
                entries.iter().map(|(key, node)| Ok((key.as_str(), node.value.to_jinja(expand)?))).collect::<Result<
                    Vec<_>,
                    minijinja::Error,
                >>(
                )?,
            ),
        })
    }

    /// A list or a map must have passed `budget::spend_on`.
    pub fn from_jinja(value: &minijinja::Value) -> Self {
        let node = |value: &minijinja::Value| Node { line: 0, value: Self::from_jinja(value) };
        let items = || value.try_iter().into_iter().flatten();
        match value.kind() {
            ValueKind::Undefined | ValueKind::None => Self::Null,
            ValueKind::Bool => Self::Bool { value: value.is_true(), spelling: value.is_true().to_string() },
            ValueKind::Number => Self::Number(value.to_string()),
            ValueKind::Seq | ValueKind::Iterable => Self::List(items().map(|item| node(&item)).collect()),
            ValueKind::Map => Self::Map(
                items().map(|key| (key.to_string(), node(&value.get_item(&key).unwrap_or_default()))).collect(),
            ),
            _ => Self::Text(value.to_string()),
        }
    }
}
