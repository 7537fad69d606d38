//! Splits a line into words, and a word into a name and a value.

use crate::problem::{Problem, Result};

/// Far more variables than any host has. The limit is needed because a word takes much more memory than its text.
const MAX_WORDS: usize = 10_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Line {
    /// A host line, split as Python's shlex does: a `#` outside quotes starts a comment, even in the middle of a word.
    Host,
    /// The argument of `-e`. It has no comments, and `{{ … }}` stays one word without quotes.
    ExtraVars,
}

pub fn split(mut rest: &str, kind: Line) -> Result<Vec<String>> {
    let (mut words, mut word, mut quote) = (Vec::new(), None::<String>, None);
    while let Some(next) = rest.chars().next() {
        if words.len() >= MAX_WORDS {
            return Err(Problem::new("this line has more than 10,000 words").remedy("Write one host per line."));
        }
        let may_be_jinja = kind == Line::ExtraVars && quote.is_none() && rest.starts_with("{{");
        if let Some(end) = may_be_jinja.then(|| rest.find("}}")).flatten() {
            word.get_or_insert_default().push_str(&rest[..end]);
            rest = &rest[end..];
            continue;
        }
        rest = &rest[next.len_utf8()..];
        match (quote, next) {
            (Some(open), _) if next == open => quote = None,
            (None, '#') if kind == Line::Host => break,
            (None, ' ' | '\t' | '\r' | '\n') => words.extend(word.take()),
            (None, '\'' | '"') => {
                quote = Some(next);
                word.get_or_insert_default();
            }
            (None | Some('"'), '\\') if quote.is_none() || rest.starts_with(['"', '\\']) => {
                let dangling = || Problem::new("the line ends in a backslash").remedy("Keep a host on one line.");
                let escaped = rest.chars().next().ok_or_else(dangling)?;
                rest = &rest[escaped.len_utf8()..];
                word.get_or_insert_default().push(escaped);
            }
            _ => word.get_or_insert_default().push(next),
        }
    }
    if quote.is_some() {
        return Err(Problem::new("a quote is not closed").remedy("Close it, or quote the whole value."));
    }
    Ok(words.into_iter().chain(word).collect())
}

pub fn assignment(text: &str) -> Result<(&str, &str)> {
    text.split_once('=')
        .map(|(name, value)| (name.trim(), value))
        .filter(|(name, _)| !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "_-.".contains(c)))
        // The text isn't repeated, as it may be half of a password.
        .ok_or_else(|| Problem::new("expected NAME=VALUE").remedy("Put quotes around a value that has spaces."))
}
