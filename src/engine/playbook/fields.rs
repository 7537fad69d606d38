//! Takes typed fields out of a YAML map, and refuses what is left over.

use crate::input::{Node, Origin, Value, jinja};
use crate::problem::{Problem, Result};
use crate::wording::choices;

pub struct Fields<'a> {
    entries: &'a [(String, Node)],
    pub origin: Origin,
    asked: Vec<&'static str>,
}

impl<'a> Fields<'a> {
    pub fn new(node: &'a Node, file: &Origin, what: &str) -> Result<Self> {
        let origin = file.line(node.line);
        let entries = match &node.value {
            Value::Map(entries) => &entries[..],
            Value::Null => &[],
            _ => {
                return Err(Problem::new(format!("{what} must be a map"))
                    .at(origin)
                    .remedy("Write it as `KEY: VALUE` lines."));
            }
        };
        Ok(Self { entries, origin, asked: Vec::new() })
    }

    pub fn node(&mut self, key: &'static str) -> Option<&'a Node> {
        self.asked.push(key);
        self.entries.iter().find(|(name, _)| name == key).map(|(_, node)| node)
    }

    pub fn typed<T>(
        &mut self,
        key: &'static str,
        what: &str,
        parse: impl Fn(&Value) -> Option<T>,
    ) -> Result<Option<T>> {
        let Some(node) = self.node(key) else { return Ok(None) };
        let wrong = || {
            Problem::new(format!("`{key}` must be {what}")).at(self.origin.line(node.line)).remedy("Correct the value.")
        };
        parse(&node.value).map(Some).ok_or_else(wrong)
    }

    pub fn text(&mut self, key: &'static str) -> Result<Option<String>> {
        self.typed(key, "text", |value| value.spelling().map(str::to_owned))
    }

    pub fn boolean(&mut self, key: &'static str) -> Result<Option<bool>> {
        self.typed(key, "true or false", Value::as_bool)
    }

    /// Reads text that is expanded when the task runs, and checks its Jinja syntax.
    pub fn template(&mut self, key: &'static str) -> Result<Option<String>> {
        let text = self.text(key)?;
        text.as_deref().map(|text| self.checked(jinja::check_text(text))).transpose()?;
        Ok(text)
    }

    /// Reads a list of scalars. A single scalar counts as a list of one.
    pub fn list(&mut self, key: &'static str) -> Result<Option<Vec<String>>> {
        let one = |value: &Value| match value {
            Value::Bool { value, .. } if key == "when" => Some(value.to_string()),
            _ => value.spelling().map(str::to_owned),
        };
        self.typed(key, "a string, or a list of strings", |value| match value {
            Value::List(items) => items.iter().map(|item| one(&item.value)).collect(),
            _ => Some(vec![one(value)?]),
        })
    }

    pub fn required<T>(&self, key: &str, value: Option<T>) -> Result<T> {
        value.ok_or_else(|| Problem::new(format!("`{key}` is missing")).at(&self.origin).remedy("Add that key."))
    }

    pub fn checked(&self, syntax: Result<()>) -> Result<()> {
        syntax.map_err(|problem| problem.at(&self.origin).remedy("Correct the expression. A `when` takes no {{ }}."))
    }

    /// Returns the entries whose keys have not been asked for.
    pub fn rest(&self) -> impl Iterator<Item = &'a (String, Node)> {
        self.entries.iter().filter(|(key, _)| !self.asked.contains(&key.as_str()))
    }

    pub fn unknown(&self, (key, node): &(String, Node), also_known: &[&str]) -> Problem {
        Problem::new(format!("`{key}` is not known here"))
            .at(self.origin.line(node.line))
            .remedy(choices(key, &[&self.asked, also_known].concat()))
    }

    pub fn finish(self) -> Result<()> {
        self.rest().next().map_or(Ok(()), |entry| Err(self.unknown(entry, &[])))
    }
}
