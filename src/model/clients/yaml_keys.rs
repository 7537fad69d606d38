//! Sets, renames and removes one key of a YAML file. Every other byte stays as it is.

use super::yaml_spans::{Key, Scalars};

/// Writes a value so that YAML is sure to read it back unchanged, as a string.
pub fn literal(value: &str) -> String {
    let is_path = value.starts_with('/') && value.chars().all(|c| c.is_ascii_alphanumeric() || "/._-@".contains(c));
    if is_path || ["http", "https"].contains(&value) { value.to_owned() } else { serde_json::json!(value).to_string() }
}

/// Sets a key. A new key goes first in its section. A missing section is added, if it belongs at the top level.
pub fn set(text: &str, section: &str, key: &str, value: &str) -> Result<String, String> {
    let (scalars, path) = (Scalars::parse(text)?, format!("{section} {key}"));
    let (literal, ending) = (literal(value), if text.contains("\r\n") { "\r\n" } else { "\n" });
    let edited = if let Some(present) = scalars.key(&path) {
        let end = end_of_value(&scalars, present);
        [&text[..present.span.end], ": ", &literal, &text[end..]].concat()
    } else if let Some(first) = scalars.first_key_in(section) {
        let indent = &text[start_of_line(text, first.span.start)..first.span.start];
        let separator = if first.is_in_flow { ", ".to_owned() } else { format!("{ending}{indent}") };
        [&text[..first.span.start], key, ": ", &literal, &separator, &text[first.span.start..]].concat()
    } else {
        let line_break = if text.is_empty() || text.ends_with('\n') { "" } else { ending };
        format!("{text}{line_break}{section}:{ending}  {key}: {literal}{ending}")
    };
    checked(&scalars, edited, &path, Some(value))
}

pub fn rename(text: &str, path: &str, name: &str) -> Result<String, String> {
    let scalars = Scalars::parse(text)?;
    let key = scalars.key(path).ok_or_else(|| unusual(path))?;
    Ok([&text[..key.span.start], name, &text[key.span.end..]].concat())
}

pub fn remove(text: &str, path: &str) -> Result<String, String> {
    let scalars = Scalars::parse(text)?;
    let Some(key) = scalars.key(path) else { return Ok(text.to_owned()) };
    let (before, after) = (&text[..key.span.start], &text[end_of_value(&scalars, key)..]);
    let edited = if !key.is_in_flow {
        [&text[..start_of_line(text, key.span.start)], after.split_once('\n').map_or("", |(_, rest)| rest)].concat()
    } else if let Some(rest) = after.trim_start().strip_prefix(',') {
        [before, rest.trim_start_matches(' ')].concat()
    } else {
        [before.trim_end().trim_end_matches(','), after].concat()
    };
    checked(&scalars, edited, path, None)
}

fn start_of_line(text: &str, at: usize) -> usize {
    text[..at].rfind('\n').map_or(0, |line_break| line_break + 1)
}

/// The offset at which a key's value ends. If the key has no value, that is just after its colon.
fn end_of_value(scalars: &Scalars, key: &Key) -> usize {
    let value = scalars.at(&key.path).pop().filter(|value| !value.span.is_empty() && value.span.start > key.span.end);
    value.map_or(key.end_of_colon, |value| value.span.end)
}

/// Returns `edited` only if the key at `path` has `value` and no other value has changed. So a syntax that this code
/// overlooks can't produce a wrong file.
fn checked(before: &Scalars, edited: String, path: &str, value: Option<&str>) -> Result<String, String> {
    let after = Scalars::parse(&edited).map_err(|_| unusual(path))?;
    let is_right = after.text(path) == value && before.values_other_than(path).eq(after.values_other_than(path));
    if is_right { Ok(edited) } else { Err(unusual(path)) }
}

fn unusual(path: &str) -> String {
    format!("`{}` is written in a way that can't be edited in place", path.replace(' ', "."))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_set_in_the_style_of_its_section() {
        for (before, after) in [
            ("a:\r\n    # c\r\n    b: [1,\r\n 2]\r\n", "a:\r\n    # c\r\n    k: /v\r\n    b: [1,\r\n 2]\r\n"),
            ("a: {b: 1}  # c", "a: {k: /v, b: 1}  # c"),
            ("a:\n  k: 'old'  # c\nk: 1\n", "a:\n  k: /v  # c\nk: 1\n"),
            ("a:\n  k:\n  b: 1\n", "a:\n  k: /v\n  b: 1\n"),
            ("é: 1", "é: 1\na:\n  k: /v\n"),
        ] {
            assert_eq!(set(before, "a", "k", "/v").unwrap(), after);
        }
    }

    #[test]
    fn a_value_stays_text() {
        for value in ["no", "0123", "a: b # c", "\"'\\", "é *x"] {
            let edited = set("a: {b: 1}", "a", "k", value).unwrap();
            assert_eq!(yaml_serde::from_str::<yaml_serde::Value>(&edited).unwrap()["a"]["k"].as_str(), Some(value));
        }
    }

    #[test]
    fn a_key_is_removed_with_its_line_or_its_comma() {
        for (before, after) in [
            ("a:\n  k: 'x'  # c\n  b: 1\n", "a:\n  b: 1\n"),
            ("a: {k: x, b: 1}", "a: {b: 1}"),
            ("a: {b: 1, k: x}", "a: {b: 1}"),
        ] {
            assert_eq!(remove(before, "a k").unwrap(), after);
        }
    }

    #[test]
    fn an_edit_that_would_change_more_is_refused() {
        for text in ["a: *other", "{b: 1}", "a:\n  k: [x, y]\n", "- a"] {
            assert!(set(text, "a", "k", "/v").is_err(), "{text}");
        }
    }
}
