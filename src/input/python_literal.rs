//! Python's literals, as `ast.literal_eval` reads the values of an INI inventory.

use indexmap::IndexMap;

use super::yaml::{Fault, MAX_DEPTH, grow};
use super::{Node, Value, number};
use crate::problem::Result;

const NO_LITERAL: Fault = Fault::Malformed("not a Python literal");

/// Returns `None` if `text` is not a literal, or is one with no JSON form, such as a set. Fails if it
/// is too deep or too large.
pub fn parse(text: &str) -> Result<Option<Value>> {
    let mut parser = Parser { rest: text, size: 0 };
    match parser.tuple(None, 0) {
        Ok(value) => Ok(Some(value)),
        Err(Fault::Malformed(_)) => Ok(None),
        Err(fault) => Err(fault.explain()),
    }
}

struct Parser<'a> {
    rest: &'a str,
    size: usize,
}

fn node(value: Value) -> Node {
    Node { line: 0, value }
}

impl Parser<'_> {
    fn peek(&mut self) -> Option<char> {
        self.rest = self.rest.trim_start_matches([' ', '\t']);
        self.rest.chars().next().filter(|next| *next != '#')
    }

    /// Consumes `expected` if it comes next, and returns whether it did. `None` stands for the end of the text.
    fn take(&mut self, expected: Option<char>) -> bool {
        let is_next = self.peek() == expected;
        if is_next {
            self.rest = &self.rest[expected.map_or(0, char::len_utf8)..];
        }
        is_next
    }

    /// Reads entries between commas up to `close`, and says whether there was a comma.
    fn entries(
        &mut self,
        close: Option<char>,
        mut entry: impl FnMut(&mut Self) -> Result<(), Fault>,
    ) -> Result<bool, Fault> {
        let mut has_comma = false;
        while !self.take(close) {
            entry(self)?;
            if !self.take(Some(',')) {
                return self.take(close).then_some(has_comma).ok_or(NO_LITERAL);
            }
            has_comma = true;
        }
        Ok(has_comma)
    }

    fn list(&mut self, close: Option<char>, depth: usize) -> Result<(Vec<Node>, bool), Fault> {
        let mut items = Vec::new();
        let has_comma = self.entries(close, |parser| parser.value(depth).map(|value| items.push(node(value))))?;
        Ok((items, has_comma))
    }

    /// Without a comma, parentheses only group.
    fn tuple(&mut self, close: Option<char>, depth: usize) -> Result<Value, Fault> {
        match self.list(close, depth)? {
            (items, _) if items.is_empty() && close.is_none() => Err(NO_LITERAL),
            (mut items, false) if items.len() == 1 => Ok(items.remove(0).value),
            (items, _) => Ok(Value::List(items)),
        }
    }

    fn dict(&mut self, depth: usize) -> Result<Value, Fault> {
        let mut entries = IndexMap::new();
        self.entries(Some('}'), |parser| {
            let key = match parser.value(depth)? {
                Value::Text(text) => text,
                Value::List(_) | Value::Map(_) => return Err(NO_LITERAL),
                scalar => scalar.to_json().to_string(),
            };
            parser.take(Some(':')).then_some(()).ok_or(NO_LITERAL)?;
            entries.insert(key, node(parser.value(depth)?));
            Ok(())
        })?;
        Ok(Value::Map(entries.into_iter().collect()))
    }

    fn value(&mut self, depth: usize) -> Result<Value, Fault> {
        grow(&mut self.size, 1)?;
        match self.peek().ok_or(NO_LITERAL)? {
            '(' | '[' | '{' if depth >= MAX_DEPTH => Err(Fault::TooDeep),
            _ if self.take(Some('(')) => self.tuple(Some(')'), depth + 1),
            _ if self.take(Some('[')) => Ok(Value::List(self.list(Some(']'), depth + 1)?.0)),
            _ if self.take(Some('{')) => self.dict(depth + 1),
            _ if self.string_prefix().is_some() => self.strings().map(Value::Text).ok_or(NO_LITERAL),
            _ => self.word().ok_or(NO_LITERAL),
        }
    }

    fn word(&mut self) -> Option<Value> {
        let start = self.rest;
        let is_negative = self.take(Some('-'));
        let is_signed = is_negative || self.take(Some('+'));
        let opened = std::iter::from_fn(|| (is_signed && self.take(Some('('))).then_some(())).count();
        self.peek()?;
        let (word, rest) = self.rest.split_at(self.rest.find(|c| " \t,:#)]}".contains(c)).unwrap_or(self.rest.len()));
        self.rest = rest;
        if !(0..opened).all(|_| self.take(Some(')'))) {
            return None;
        }
        let spelling = start[..start.len() - self.rest.len()].to_owned();
        match word {
            "True" | "False" if !is_signed => Some(Value::Bool { value: word == "True", spelling }),
            "None" if !is_signed => Some(Value::Null),
            _ => Some(Value::Number { value: number::in_python(is_negative, word)?, spelling }),
        }
    }

    fn string_prefix(&mut self) -> Option<String> {
        self.peek()?;
        let length = self.rest.bytes().take(3).position(|byte| b"'\"".contains(&byte))?;
        let prefix = self.rest[..length].to_ascii_lowercase();
        ["", "r", "u", "b", "br", "rb"].contains(&prefix.as_str()).then_some(prefix)
    }

    /// Reads adjacent string literals, which Python joins into one.
    fn strings(&mut self) -> Option<String> {
        let mut text = String::new();
        while let Some(prefix) = self.string_prefix() {
            let opened = &self.rest[prefix.len()..];
            let quote = ["'''", "\"\"\"", "'", "\""].into_iter().find(|quote| opened.starts_with(quote))?;
            self.rest = &opened[quote.len()..];
            while !self.rest.starts_with(quote) {
                match self.next()? {
                    '\\' if prefix.contains('r') => text.extend(['\\', self.next()?]),
                    '\\' => text.push(self.escape()?),
                    other => text.push(other),
                }
            }
            self.rest = &self.rest[quote.len()..];
        }
        Some(text)
    }

    fn next(&mut self) -> Option<char> {
        let next = self.rest.chars().next()?;
        self.rest = &self.rest[next.len_utf8()..];
        Some(next)
    }

    /// Reads the escape after a backslash. If what follows is not an escape, the backslash stands for itself.
    fn escape(&mut self) -> Option<char> {
        let before = self.rest;
        Some(match self.next()? {
            same @ ('\\' | '\'' | '"') => same,
            'a' => '\x07',
            'b' => '\x08',
            'f' => '\x0c',
            'n' => '\n',
            'r' => '\r',
            't' => '\t',
            'v' => '\x0b',
            'x' => self.code(2, 16)?,
            'u' => self.code(4, 16)?,
            'U' => self.code(8, 16)?,
            'N' => return None,
            _ => {
                self.rest = before;
                match before.chars().take(3).take_while(|c| c.is_digit(8)).count() {
                    0 => '\\',
                    digits => self.code(digits, 8)?,
                }
            }
        })
    }

    fn code(&mut self, digits: usize, radix: u32) -> Option<char> {
        char::from_u32((0..digits).try_fold(0, |code, _| Some(code * radix + self.next()?.to_digit(radix)?))?)
    }
}
