//! Builds a tree from YAML events. Serde's readers drop quoting and position, and both matter here.

use std::collections::HashMap;

use granit_parser::{Event, Parser, ScalarStyle};

use super::{Node, Origin, Value};
use crate::problem::{Problem, Result};

pub const MAX_DEPTH: usize = 64;
/// Aliases can multiply a small file into a huge tree.
const MAX_NODES: usize = 2_000_000;

pub fn parse(text: &str, origin: &Origin) -> Result<Node> {
    let mut tree = Tree::default();
    for item in Parser::new_from_str(text) {
        let (event, span) = item.map_err(|error| {
            Problem::new(format!("not valid YAML: {}", error.info()))
                .at(origin.line(error.marker().line()))
                .remedy("Check the indentation and quotes there. A value that starts with {{ needs quotes.")
        })?;
        let line = span.start.line();
        tree.take(event, line)
            .map_err(|cause| Problem::new(cause).at(origin.line(line)).remedy("Correct that line."))?;
    }
    Ok(tree.root.unwrap_or(Node { line: 1, value: Value::Null }))
}

struct Collection {
    is_map: bool,
    line: usize,
    anchor: usize,
    nodes_before: usize,
    items: Vec<Node>,
}

#[derive(Default)]
struct Tree {
    open: Vec<Collection>,
    /// Each anchored node, with the number of nodes in it.
    anchors: HashMap<usize, (Node, usize)>,
    nodes: usize,
    root: Option<Node>,
}

impl Tree {
    fn take(&mut self, event: Event<'_>, line: usize) -> Result<(), &'static str> {
        match event {
            Event::Scalar { value, style, anchor_id, tag, .. } => {
                let value = match tag {
                    Some(tag) if tag.suffix() == "vault" => Value::Encrypted,
                    None if matches!(style, ScalarStyle::Plain { .. }) => Value::from_plain_yaml(&value),
                    _ => Value::Text(value.into_owned()),
                };
                self.add(Node { line, value }, anchor_id, self.nodes)
            }
            Event::Alias { anchor_id, .. } => {
                let (node, size) = self.anchors.get(&anchor_id).cloned().ok_or("an alias refers to itself")?;
                if self.open.len() + depth_of(&node) > MAX_DEPTH {
                    return Err("nested more than 64 levels deep");
                }
                self.nodes += size;
                self.add(node, 0, self.nodes)
            }
            Event::SequenceStart { anchor_id, .. } => self.begin(false, line, anchor_id),
            Event::MappingStart { anchor_id, .. } => self.begin(true, line, anchor_id),
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => {
                let done = self.open.pop().ok_or("unbalanced collection")?;
                let value = if done.is_map { pair_up(done.items)? } else { Value::List(done.items) };
                self.add(Node { line: done.line, value }, done.anchor, done.nodes_before)
            }
            _ => Ok(()),
        }
    }

    fn begin(&mut self, is_map: bool, line: usize, anchor: usize) -> Result<(), &'static str> {
        if self.open.len() >= MAX_DEPTH {
            return Err("nested more than 64 levels deep");
        }
        self.open.push(Collection { is_map, line, anchor, nodes_before: self.nodes, items: Vec::new() });
        Ok(())
    }

    fn add(&mut self, node: Node, anchor: usize, nodes_before: usize) -> Result<(), &'static str> {
        self.nodes += 1;
        if self.nodes > MAX_NODES {
            return Err("expands to more than 2,000,000 values");
        }
        if anchor != 0 {
            self.anchors.insert(anchor, (node.clone(), self.nodes - nodes_before));
        }
        match self.open.last_mut() {
            Some(collection) => collection.items.push(node),
            None if self.root.is_none() => self.root = Some(node),
            None if node.value == Value::Null => {}
            None => return Err("a second YAML document starts here"),
        }
        Ok(())
    }
}

fn depth_of(node: &Node) -> usize {
    match &node.value {
        Value::List(items) => 1 + items.iter().map(depth_of).max().unwrap_or(0),
        Value::Map(entries) => 1 + entries.iter().map(|(_, node)| depth_of(node)).max().unwrap_or(0),
        _ => 0,
    }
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
