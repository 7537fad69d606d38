//! A YAML file as a flat list of its scalars, each with its place in the text.

use std::ops::Range;

use granit_parser::{Event, Parser, StructureStyle};

/// Stands in a path for any item of a list.
const ITEM: &str = "-";

pub struct Scalar {
    /// The keys that lead to the scalar, joined by spaces, with `-` for a list item.
    pub path: String,
    pub value: String,
    /// The scalar's range in the text, including its quotes.
    pub span: Range<usize>,
    /// The range of the bare value in the text, or `None` if it has escapes or line breaks, or is an alias.
    pub literal: Option<Range<usize>>,
    pub is_in_flow: bool,
}

pub struct Key {
    /// The path of the key's value.
    pub path: String,
    pub span: Range<usize>,
    pub end_of_colon: usize,
    pub is_in_flow: bool,
}

pub struct Scalars(Vec<Scalar>, Vec<Key>);

struct Open {
    is_map: bool,
    is_flow: bool,
    /// In a map, the key whose value is being read. It is `None` while the parser waits for the next key.
    key: Option<String>,
}

impl Scalars {
    /// Collects the scalars and keys of every document in `text`.
    pub fn parse(text: &str) -> Result<Self, String> {
        let (mut open, mut scalars, mut keys) = (Vec::<Open>::new(), Vec::new(), Vec::new());
        for item in Parser::new_from_str(text) {
            let (event, span) = item.map_err(|error| format!("line {} is not valid YAML", error.marker().line()))?;
            let value = match event {
                Event::Scalar { value, .. } => value.into_owned(),
                Event::Alias { .. } => String::new(),
                Event::SequenceStart { style, .. } | Event::MappingStart { style, .. } => {
                    let is_map = matches!(event, Event::MappingStart { .. });
                    open.push(Open { is_map, is_flow: style == StructureStyle::Flow, key: None });
                    continue;
                }
                Event::SequenceEnd { .. } | Event::MappingEnd { .. } => {
                    open.pop();
                    open.last_mut().into_iter().for_each(|parent| parent.key = None);
                    continue;
                }
                _ => continue,
            };
            let path: Vec<&str> = open.iter().map(|one| one.key.as_deref().unwrap_or(ITEM)).collect();
            let path = path.join(" ");
            let Some(parent) = open.last_mut() else { continue };
            let span = span.byte_range().unwrap_or_default();
            if parent.is_map && parent.key.take().is_none() {
                let path = format!("{}{value}", path.strip_suffix(ITEM).unwrap_or_default());
                let colon = text.get(span.end..).and_then(|rest| rest.find(':'));
                let end_of_colon = colon.map_or(span.end, |at| span.end + at + 1);
                keys.push(Key { path, span, end_of_colon, is_in_flow: parent.is_flow });
                parent.key = Some(value);
                continue;
            }
            let bare = value.trim_ascii();
            let start = text.get(span.clone()).and_then(|raw| raw.find(bare)).filter(|_| !bare.is_empty());
            let literal = start.map(|start| span.start + start..span.start + start + bare.len());
            scalars.push(Scalar { path, value, span, literal, is_in_flow: parent.is_flow });
        }
        Ok(Self(scalars, keys))
    }

    pub fn at<'s>(&'s self, path: &str) -> Vec<&'s Scalar> {
        self.0.iter().filter(|scalar| scalar.path == path).collect()
    }

    pub fn text(&self, path: &str) -> Option<&str> {
        self.at(path).last().map(|scalar| scalar.value.as_str()).filter(|value| !value.is_empty())
    }

    pub fn key(&self, path: &str) -> Option<&Key> {
        self.1.iter().rfind(|key| key.path == path)
    }

    pub fn first_key_in(&self, section: &str) -> Option<&Key> {
        self.1.iter().find(|key| key.path.strip_prefix(section).is_some_and(|rest| rest.starts_with(' ')))
    }

    /// The path and value of every scalar that is not at `path`.
    pub fn values_other_than<'s>(&'s self, path: &'s str) -> impl Iterator<Item = (&'s str, &'s str)> {
        self.0.iter().filter(move |scalar| scalar.path != path).map(|scalar| (&*scalar.path, &*scalar.value))
    }

    /// Whether there is anything at `path`, or beneath it.
    pub fn has(&self, path: &str) -> bool {
        let is_there = |rest: &str| rest.is_empty() || rest.starts_with(' ');
        self.0.iter().any(|scalar| scalar.path.strip_prefix(path).is_some_and(is_there))
    }

    /// The words of every container's command line.
    pub fn command_words(&self) -> Vec<&Scalar> {
        let paths = ["spec containers - command -", "spec containers - args -"];
        self.0.iter().filter(|scalar| paths.contains(&scalar.path.as_str())).collect()
    }
}
