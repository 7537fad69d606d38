//! Finds a flag's or a variable's value in a unit, an env file or a script, as a range of its bytes.

use std::ops::Range;

const QUOTING: [char; 3] = ['"', '\'', '\\'];

/// Every value of `--name`, after `=` or as the next word.
pub fn values(text: &str, name: &str) -> Vec<Range<usize>> {
    let flag = format!("--{name}");
    let value = |end: usize| match text[end..].strip_prefix('=') {
        Some(rest) => Some(word(text, rest.trim_start_matches(QUOTING))),
        None => {
            let rest = text[end..].trim_start_matches(|c: char| c.is_whitespace() || QUOTING.contains(&c));
            (rest.len() < text.len() - end).then(|| word(text, rest))
        }
    };
    ends_of(text, &flag).filter_map(value).collect()
}

/// The value of the last `NAME=` assignment.
pub fn assignment(text: &str, name: &str) -> Option<Range<usize>> {
    let end = ends_of(text, &format!("{name}=")).last()?;
    Some(word(text, text[end..].trim_start_matches(QUOTING)))
}

/// The endpoints that follow each `resource` in a value of `--etcd-servers-overrides`, where commas separate the resources.
pub fn overrides(text: &str, resource: &str) -> Vec<Range<usize>> {
    let value = |(at, _): (usize, &str)| {
        let (line, start) = (text[..at].rsplit('\n').next().unwrap_or_default(), at + resource.len());
        let starts_item = line.chars().next_back().is_none_or(|c| c.is_whitespace() || "\"'=,".contains(c));
        let length = text[start..].find(|c: char| c.is_whitespace() || c == ',' || QUOTING.contains(&c));
        let is_setting = starts_item && !line.trim_start().starts_with(['#', ';']);
        is_setting.then(|| start..length.map_or(text.len(), |length| start + length))
    };
    text.match_indices(resource).filter_map(value).collect()
}

/// The name in a value that is just `$NAME` or `${NAME}`.
pub fn variable(value: &str) -> Option<&str> {
    let name = value.strip_prefix('$')?;
    let name = name.strip_prefix('{').and_then(|name| name.strip_suffix('}')).unwrap_or(name);
    name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_').then_some(name)
}

/// The end offset of each occurrence of `sought` that starts a word outside a comment.
fn ends_of<'t>(text: &'t str, sought: &'t str) -> impl Iterator<Item = usize> + 't {
    text.match_indices(sought).filter_map(move |(at, _)| {
        let line = text[..at].rsplit('\n').next().unwrap_or_default();
        let starts_word = line.chars().next_back().is_none_or(|c| c.is_whitespace() || "\"'=".contains(c));
        (starts_word && !line.trim_start().starts_with(['#', ';'])).then_some(at + sought.len())
    })
}

/// The range in `text` of the first word of `rest`. `rest` must be a suffix of `text`.
fn word(text: &str, rest: &str) -> Range<usize> {
    let start = text.len() - rest.len();
    start..start + rest.find(|c: char| c.is_whitespace() || c == ';' || QUOTING.contains(&c)).unwrap_or(rest.len())
}
