//! Reads and replaces the list of endpoints in a client's config. Every other byte stays as it is.

use std::ops::Range;

use super::flags;
use super::yaml_spans::{Scalar, Scalars};
use crate::etcd::Url;

pub const SERVERS_FLAG: &str = "etcd-servers";
/// In `--etcd-servers-overrides`, this comes before the endpoints for events, which are separated by semicolons.
pub const EVENTS_OVERRIDE: &str = "/events#";
const KUBEADM_ENDPOINTS: &str = "etcd external endpoints";
/// A second list of the same members, where kubeadm asks for their health.
const KUBEADM_HTTP_ENDPOINTS: &str = "etcd external httpEndpoints";

/// Where in a config file the endpoint list is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Syntax {
    /// `--etcd-servers` in a pod's manifest.
    Manifest,
    /// `--etcd-servers` in a unit or an env file.
    Flag,
    /// The variable that gives `--etcd-servers` its value.
    Variable(String),
    /// A YAML list, or a comma-separated string, at this path.
    Yaml(String),
    /// The endpoints for events in `--etcd-servers-overrides`, in a file of any format.
    EventsOverride,
}

/// The list's place in the text: one value with separators, or the items of a YAML list.
enum Slot {
    Separated(Piece),
    FlowList(Vec<Piece>),
    BlockList(Vec<Piece>),
}

struct Piece {
    value: Range<usize>,
    /// Set if the value is an unquoted YAML scalar, or the end of one. It holds the scalar's start, and whether the
    /// scalar stands between brackets.
    plain: Option<(usize, bool)>,
}

/// The new value of kubeadm's `httpEndpoints`. If `old_http` used another port than `old`, the `new` endpoints get the
/// scheme and port of `old_http`. Otherwise they are returned unchanged.
pub fn http_endpoints(old: &[String], old_http: &[String], new: &[String]) -> Vec<String> {
    let first = |list: &[String]| list.first()?.parse::<Url>().ok();
    let apart = first(old_http).filter(|http| first(old).is_some_and(|url| url.port != http.port));
    let moved = |entry: &String| {
        let (http, url) = apart.as_ref().zip(entry.parse::<Url>().ok())?;
        Some(Url { tls: http.tls, port: http.port, ..url }.to_string())
    };
    new.iter().map(|entry| moved(entry).unwrap_or_else(|| entry.clone())).collect()
}

impl Syntax {
    fn separator(&self) -> &'static str {
        if *self == Self::EventsOverride { ";" } else { "," }
    }

    pub fn read(&self, text: &str) -> Result<Vec<String>, String> {
        let entries: Vec<String> = match self.slot(text)? {
            Slot::Separated(piece) => {
                text[piece.value].split(self.separator()).map(|entry| entry.trim().to_owned()).collect()
            }
            Slot::FlowList(items) | Slot::BlockList(items) => {
                items.into_iter().map(|item| text[item.value].to_owned()).collect()
            }
        };
        if entries.iter().any(|entry| entry.is_empty() || entry.contains(['$', '%', '{', ' '])) {
            Err("its endpoint list is empty, is split across lines, or is built from variables".into())
        } else {
            Ok(entries)
        }
    }

    pub fn rewrite(&self, text: &str, entries: &[String]) -> Result<String, String> {
        let rewritten = self.rewrite_list(text, entries)?;
        let http = Self::Yaml(KUBEADM_HTTP_ENDPOINTS.into());
        match http.read(text) {
            Ok(old_http) if *self == Self::Yaml(KUBEADM_ENDPOINTS.into()) && rewritten != text => {
                http.rewrite_list(&rewritten, &http_endpoints(&self.read(text)?, &old_http, entries))
            }
            _ => Ok(rewritten),
        }
    }

    fn rewrite_list(&self, text: &str, entries: &[String]) -> Result<String, String> {
        if self.read(text)? == entries {
            return Ok(text.to_owned());
        }
        let (range, replacement) = match self.slot(text)? {
            Slot::Separated(piece) => {
                let separator = if text[piece.value.clone()].contains(", ") { ", " } else { self.separator() };
                piece.replacement(text, &entries.join(separator))
            }
            Slot::FlowList(items) => flow_list(text, &items, entries),
            Slot::BlockList(items) => block_list(text, &items, entries),
        };
        let rewritten = [&text[..range.start], &replacement, &text[range.end..]].concat();
        // Read the result back, so that a syntax that this code overlooks can't produce a wrong file.
        let is_right = self.read(&rewritten).is_ok_and(|read_back| read_back == entries);
        is_right.then_some(rewritten).ok_or_else(unusual)
    }

    fn slot(&self, text: &str) -> Result<Slot, String> {
        let bare = |value| Piece { value, plain: None };
        match self {
            Self::Flag => only(flags::values(text, SERVERS_FLAG).into_iter().map(bare).collect()),
            Self::Variable(name) => only(flags::assignment(text, name).map(bare).into_iter().collect()),
            Self::EventsOverride => only(flags::overrides(text, EVENTS_OVERRIDE).into_iter().map(bare).collect()),
            Self::Manifest => only(manifest_values(text, &Scalars::parse(text)?, SERVERS_FLAG)?),
            Self::Yaml(path) => {
                let scalars = Scalars::parse(text)?;
                let pieces = |found: &[&Scalar]| -> Result<Vec<Piece>, String> {
                    found.iter().map(|scalar| Piece::of(text, scalar)).collect()
                };
                let items = scalars.at(&format!("{path} -"));
                match items.first() {
                    None => only(pieces(&scalars.at(path))?),
                    Some(first) if first.is_in_flow => Ok(Slot::FlowList(pieces(&items)?)),
                    Some(_) => Ok(Slot::BlockList(pieces(&items)?)),
                }
            }
        }
    }
}

/// The last value of `--name` in a manifest.
pub fn manifest_flag(text: &str, scalars: &Scalars, name: &str) -> Option<String> {
    Some(text[manifest_values(text, scalars, name).ok()?.pop()?.value].to_owned())
}

fn manifest_values(text: &str, scalars: &Scalars, name: &str) -> Result<Vec<Piece>, String> {
    let (words, flag, mut pieces) = (scalars.command_words(), format!("--{name}"), Vec::new());
    for (index, word) in words.iter().enumerate() {
        if word.value == flag {
            pieces.push(Piece::of(text, words.get(index + 1).ok_or_else(unusual)?)?);
        } else if word.value.starts_with(&format!("{flag}=")) {
            let Piece { value, plain } = Piece::of(text, word)?;
            pieces.push(Piece { value: value.start + flag.len() + 1..value.end, plain });
        } else {
            // The word may be a shell script that contains the flag.
            let values = flags::values(text.get(word.span.clone()).unwrap_or_default(), name);
            let shifted = |value: Range<usize>| word.span.start + value.start..word.span.start + value.end;
            pieces.extend(values.into_iter().map(|value| Piece { value: shifted(value), plain: None }));
        }
    }
    Ok(pieces)
}

fn unusual() -> String {
    "its endpoint list is written in a way that can't be edited in place".into()
}

fn only(mut pieces: Vec<Piece>) -> Result<Slot, String> {
    match (pieces.pop(), pieces.is_empty()) {
        (Some(piece), true) => Ok(Slot::Separated(piece)),
        (Some(_), false) => Err("its config has more than one endpoint list".into()),
        (None, _) => Err("it has no list of endpoints".into()),
    }
}

impl Piece {
    fn of(text: &str, scalar: &Scalar) -> Result<Self, String> {
        let value = scalar.literal.clone().ok_or_else(unusual)?;
        let is_plain = !text[..value.start].ends_with(['"', '\'']);
        Ok(Self { plain: is_plain.then_some((value.start, scalar.is_in_flow)), value })
    }

    /// Returns the range to replace and its new text. An unquoted scalar gains quotes if YAML would otherwise read part
    /// of the new value as syntax.
    fn replacement(&self, text: &str, value: &str) -> (Range<usize>, String) {
        let needs_quotes = |(start, is_in_flow): &(usize, bool)| {
            *is_in_flow && value.contains([',', '[']) || *start == self.value.start && value.starts_with('[')
        };
        match self.plain.filter(needs_quotes) {
            Some((start, _)) => (start..self.value.end, format!("\"{}{value}\"", &text[start..self.value.start])),
            None => (self.value.clone(), value.to_owned()),
        }
    }

    fn with_quotes(&self) -> Range<usize> {
        let quote = usize::from(self.plain.is_none());
        self.value.start - quote..self.value.end + quote
    }

    /// Writes `value` as a list item that is quoted like this one.
    fn sibling(&self, text: &str, value: &str) -> String {
        let quote = &text[self.with_quotes().start..self.value.start];
        format!("{quote}{}{quote}", self.replacement(text, value).1)
    }
}

fn flow_list(text: &str, items: &[Piece], entries: &[String]) -> (Range<usize>, String) {
    let (Some(first), Some(last)) = (items.first(), items.last()) else { return (0..0, String::new()) };
    let between = |pair: &[Piece]| text.get(pair[0].with_quotes().end..pair[1].with_quotes().start).unwrap_or(", ");
    let gaps: Vec<&str> = items.windows(2).map(between).collect();
    let usual_gap = gaps.iter().copied().find(|gap| !gap.contains('#')).unwrap_or(", ");
    let mut list = String::new();
    for (index, entry) in entries.iter().enumerate() {
        let model = items.iter().find(|item| text[item.value.clone()] == *entry).unwrap_or(first);
        list.extend(index.checked_sub(1).map(|gap| gaps.get(gap).copied().unwrap_or(usual_gap)));
        list.push_str(&model.sibling(text, entry));
    }
    (first.with_quotes().start..last.with_quotes().end, list)
}

/// Rewrites a block list. An item that stays keeps the comment on its line, and lines between items stay where they
/// are.
fn block_list(text: &str, items: &[Piece], entries: &[String]) -> (Range<usize>, String) {
    let line_of = |item: &Piece| {
        let end = text[item.value.end..].find(['\r', '\n']).map_or(text.len(), |at| item.value.end + at);
        text[..item.value.start].rfind('\n').map_or(0, |at| at + 1)..end
    };
    let (Some(first), Some(last)) = (items.first(), items.last()) else { return (0..0, String::new()) };
    let (range, dash) = (line_of(first).start..line_of(last).end, line_of(first).start..first.with_quotes().start);
    let mut new_lines =
        entries.iter().map(|entry| match items.iter().find(|item| text[item.value.clone()] == *entry) {
            Some(kept) => text[line_of(kept)].to_owned(),
            None => format!("{}{}", &text[dash.clone()], first.sibling(text, entry)),
        });
    let ending = if text[..range.start].ends_with("\r\n") { "\r\n" } else { "\n" };
    let (mut lines, mut start) = (Vec::new(), range.start);
    for line in text[range.clone()].split(ending) {
        let is_item = items.iter().any(|item| line_of(item).start == start);
        lines.extend(if is_item { new_lines.next() } else { Some(line.to_owned()) });
        start += line.len() + ending.len();
    }
    lines.extend(new_lines);
    (range, lines.join(ending))
}
