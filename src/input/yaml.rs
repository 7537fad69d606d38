//! Builds a tree from YAML events. Serde's readers drop quoting and position, and both matter here.

use std::collections::HashMap;

use granit_parser::{Event, Parser, ScalarStyle, Tag};

use super::value::{UNSAFE_KEY, VAULT_KEY};
use super::{Node, Origin, Value, jinja};
use crate::problem::{Problem, Result};

pub const MAX_DEPTH: usize = 64;
/// Aliases can multiply a small file into a huge tree. See `Value::size`.
const MAX_SIZE: usize = 2_000_000;

pub fn parse(text: &str, origin: &Origin) -> Result<Node> {
    parse_part(text, origin, &mut 0)
}

/// Parses one of several files that share a size limit. `size` is their running total.
pub fn parse_part(text: &str, origin: &Origin, size: &mut usize) -> Result<Node> {
    // Ansible tries JSON first, in which `1e3` is a number.
    let is_json = serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok();
    let mut tree = Tree { open: Vec::new(), anchors: HashMap::new(), size, root: None, is_json };
    for item in Parser::new_from_str(text) {
        let (event, span) = item.map_err(|error| {
            Problem::new(format!("not valid YAML: {}", error.info()))
                .at(origin.line(error.marker().line()))
                .remedy(syntax_remedy(text))
        })?;
        let line = span.start.line();
        tree.take(event, line).map_err(|fault| fault.explain().at(origin.line(line)))?;
    }
    Ok(tree.root.unwrap_or(Node { line: 1, value: Value::Null }))
}

/// Suggests a fix for a syntax error. The parser's own message doesn't mention characters that an editor hides.
fn syntax_remedy(text: &str) -> String {
    let first = |is_odd: fn(&str) -> bool| text.lines().position(is_odd).map(|index| index + 1);
    if let Some(line) = first(|line| line.contains('\u{a0}')) {
        return format!("Line {line} has a no-break space, which YAML does not treat as a space. Retype it.");
    }
    if let Some(line) = first(|line| line.starts_with("```")) {
        return format!("Remove the Markdown fence on line {line}.");
    }
    if let Some(line) = first(|line| line.trim_start_matches(' ').starts_with('\t')) {
        return format!("Line {line} is indented with a tab. Use spaces, and check the quotes.");
    }
    "Check the indentation and quotes there. A value that starts with {{ needs quotes.".into()
}

pub(super) enum Fault {
    Malformed(&'static str),
    TooDeep,
    TooLarge,
}

impl Fault {
    pub(super) fn explain(self) -> Problem {
        match self {
            Self::Malformed(cause) => Problem::new(cause).remedy("Correct that line."),
            Self::TooDeep => Problem::new("nested more than 64 levels deep").remedy("Flatten it."),
            Self::TooLarge => Problem::new("expands to more than 2,000,000 values")
                .remedy("Repeat less through aliases and imports, or leave out what scaleup doesn't need."),
        }
    }
}

struct Collection {
    is_map: bool,
    is_unsafe: bool,
    line: usize,
    anchor: usize,
    items: Vec<Node>,
}

struct Tree<'a> {
    open: Vec<Collection>,
    anchors: HashMap<usize, Node>,
    size: &'a mut usize,
    root: Option<Node>,
    is_json: bool,
}

impl Tree<'_> {
    fn take(&mut self, event: Event<'_>, line: usize) -> Result<(), Fault> {
        match event {
            Event::Scalar { value, style, anchor_id, tag, .. } => {
                let value = match tag.as_deref() {
                    Some(tag) if tag.suffix() == "vault" => Value::Encrypted(value.into_owned()),
                    tag if self.is_unsafe(tag) && jinja::is_template(&value) => Value::Verbatim(value.into_owned()),
                    Some(tag) if ["int", "float", "bool", "null"].contains(&tag.suffix()) => self.typed(&value),
                    None if matches!(style, ScalarStyle::Plain { .. }) => self.typed(&value),
                    _ => Value::Text(value.into_owned()),
                };
                grow(self.size, value.size())?;
                self.add(Node { line, value }, anchor_id)
            }
            Event::Alias { anchor_id, .. } => {
                let node = self.anchors.get(&anchor_id).ok_or(Fault::Malformed("an alias refers to itself"))?;
                grow(self.size, node.value.size())?;
                if self.open.len() + node.value.depth() > MAX_DEPTH {
                    return Err(Fault::TooDeep);
                }
                self.add(node.clone(), 0)
            }
            Event::SequenceStart { anchor_id, tag, .. } => self.begin(false, tag.as_deref(), line, anchor_id),
            Event::MappingStart { anchor_id, tag, .. } => self.begin(true, tag.as_deref(), line, anchor_id),
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => {
                let done = self.open.pop().ok_or(Fault::Malformed("unbalanced collection"))?;
                let value =
                    if done.is_map { pair_up(done.items).map_err(Fault::Malformed)? } else { Value::List(done.items) };
                let value = if self.is_json { untagged(value) } else { value };
                self.add(Node { line: done.line, value }, done.anchor)
            }
            _ => Ok(()),
        }
    }

    fn typed(&self, text: &str) -> Value {
        match Value::from_plain_yaml(text) {
            Value::Text(_) if self.is_json => Value::number_or_text(text.parse().ok(), text),
            value => value,
        }
    }

    fn is_unsafe(&self, tag: Option<&Tag>) -> bool {
        tag.is_some_and(|tag| tag.suffix() == "unsafe") || self.open.last().is_some_and(|outer| outer.is_unsafe)
    }

    fn begin(&mut self, is_map: bool, tag: Option<&Tag>, line: usize, anchor: usize) -> Result<(), Fault> {
        if self.open.len() >= MAX_DEPTH {
            return Err(Fault::TooDeep);
        }
        self.open.push(Collection { is_map, is_unsafe: self.is_unsafe(tag), line, anchor, items: Vec::new() });
        grow(self.size, 1)
    }

    fn add(&mut self, node: Node, anchor: usize) -> Result<(), Fault> {
        if anchor != 0 {
            // An anchor keeps a copy, whether or not it is used.
            grow(self.size, node.value.size())?;
            self.anchors.insert(anchor, node.clone());
        }
        match self.open.last_mut() {
            Some(collection) => collection.items.push(node),
            None if self.root.is_none() => self.root = Some(node),
            None if node.value == Value::Null => {}
            None => return Err(Fault::Malformed("a second YAML document starts here")),
        }
        Ok(())
    }
}

fn untagged(value: Value) -> Value {
    let Value::Map(entries) = &value else { return value };
    match &entries[..] {
        [(key, Node { value: Value::Text(text), .. })] if key == VAULT_KEY => Value::Encrypted(text.clone()),
        [(key, Node { value: Value::Text(text), .. })] if key == UNSAFE_KEY => Value::Verbatim(text.clone()),
        _ => value,
    }
}

pub(super) fn grow(size: &mut usize, more: usize) -> Result<(), Fault> {
    *size += more;
    if *size > MAX_SIZE { Err(Fault::TooLarge) } else { Ok(()) }
}

/// Makes a map in which a repeated key's last value wins, and `<<` supplies defaults.
fn pair_up(items: Vec<Node>) -> Result<Value, &'static str> {
    let (mut merged, mut own) = (Vec::new(), Vec::new());
    let mut items = items.into_iter();
    while let (Some(key), Some(node)) = (items.next(), items.next()) {
        let name = key.value.spelling().ok_or("a key must be plain text (a value that starts with {{ needs quotes)")?;
        if name != "<<" {
            own.push((name.to_owned(), Node { line: key.line, value: node.value }));
            continue;
        }
        let sources = if let Value::List(sources) = node.value { sources } else { vec![node] };
        for source in sources.into_iter().rev() {
            let Value::Map(entries) = source.value else { return Err("<< takes a map or a list of maps") };
            merged.extend(entries);
        }
    }
    let mut seen = std::collections::HashSet::new();
    let mut entries: Vec<_> = merged.into_iter().chain(own).rev().filter(|(key, _)| seen.insert(key.clone())).collect();
    entries.reverse();
    Ok(Value::Map(entries))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(text: &str) -> Result<serde_json::Value> {
        parse(text, &Origin::new("f")).map(|node| node.value.to_json())
    }

    #[test]
    fn quoting_decides_the_type() {
        assert_eq!(read("[no, 'no', y, 7, '7', ~]").unwrap(), json!([false, "no", "y", 7, "7", null]));
    }

    #[test]
    fn merge_keys_supply_defaults() {
        assert_eq!(read("a: &a {x: 1, z: 2}\nb: {x: 3, <<: *a}").unwrap()["b"], json!({"x": 3, "z": 2}));
    }

    #[test]
    fn an_error_names_its_line() {
        assert_eq!(read("a: 1\nb: c: d\n").unwrap_err().place.unwrap(), "f:2");
    }

    #[test]
    fn deep_nesting_is_refused() {
        let text = format!("{}{}", "[".repeat(100), "]".repeat(100));
        assert!(read(&text).unwrap_err().cause.contains("levels deep"));
    }
}
