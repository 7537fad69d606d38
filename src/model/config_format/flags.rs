//! Settings on the `ExecStart` line of a unit. The rest of the file stays as it is.

use super::{as_flags, must_go};
use crate::etcd::Settings;
use crate::model::env_file::{Variables, can_carry as can_carry_word};
use crate::model::path::name_of;

/// Quotes and escapes one word for a unit's command line, where `%` and `$` would otherwise expand.
pub fn unit_word(word: &str) -> Option<String> {
    if can_carry_word(word)
        && !word.is_empty()
        && word.chars().all(|c| c.is_ascii_alphanumeric() || "/._-:@+=,".contains(c))
    {
        return Some(word.to_owned());
    }
    can_carry_word(word).then(|| quoted(word).replace('$', "$$"))
}

fn quoted(word: &str) -> String {
    format!("\"{}\"", word.replace('\\', "\\\\").replace('"', "\\\"").replace('%', "%%"))
}

/// Splits a unit into directives. Each includes its continuation lines, and any comments among them.
fn directives(unit: &str) -> Vec<String> {
    let mut directives: Vec<String> = Vec::new();
    let mut is_continued = false;
    for line in unit.lines() {
        match directives.last_mut().filter(|_| is_continued) {
            Some(last) => last.extend([line, "\n"]),
            None => directives.push(format!("{line}\n")),
        }
        if !line.trim_start().starts_with(['#', ';']) {
            is_continued = line.trim_end().ends_with('\\');
        }
    }
    directives
}

fn value_of<'d>(directive: &'d str, key: &str) -> Option<&'d str> {
    let value = directive.trim_start().strip_prefix(key)?.trim_start().strip_prefix('=')?;
    Some(value).filter(|value| !value.trim().is_empty())
}

pub fn has_command(unit: &str) -> bool {
    directives(unit).iter().any(|directive| value_of(directive, "ExecStart").is_some())
}

/// The `ExecStart` directive up to and including etcd's program. Returns `None` if a shell runs etcd, since the flags
/// would then go in the wrong place.
fn lead(directive: &str) -> Option<&str> {
    let command = value_of(directive, "ExecStart")?;
    let words = command.split_inclusive(char::is_whitespace).scan(directive.len() - command.len(), |end, word| {
        *end += word.len();
        Some((word.trim_end(), *end))
    });
    let mut previous = "";
    // In a container's command line, an option's value may be named etcd too.
    let (_, end) = words.filter(|(word, _)| !["", "\\"].contains(word)).find(|(word, _)| {
        let is_value = std::mem::replace(&mut previous, word).starts_with('-') && command.contains(" run ");
        name_of(word) == "etcd" && !word.contains([':', '=']) && !is_value
    })?;
    let next = directive[end..].split_whitespace().find(|word| *word != "\\");
    let lead = directive[..end].trim_end();
    let is_plain = lead.matches(['"', '\'']).count().is_multiple_of(2) && !lead.contains("sh -");
    (is_plain && next.is_none_or(|word| word.starts_with(['-', '$', '"', '\'', '#']))).then_some(lead)
}

pub fn can_carry(unit: &str) -> bool {
    let directives = directives(unit);
    directives
        .iter()
        .rfind(|directive| value_of(directive, "ExecStart").is_some())
        .is_some_and(|last| lead(last).is_some())
}

fn assignments(directive: &str) -> Vec<(String, String)> {
    let words = value_of(directive, "Environment").and_then(|value| shlex::split(&value.replace("\\\n", " ")));
    let pair = |word: &String| word.split_once('=').map(|(name, value)| (name.to_owned(), value.to_owned()));
    words.iter().flatten().filter_map(pair).collect()
}

/// What the file's `Environment` lines set.
pub fn environment(unit: &str) -> impl Iterator<Item = (String, String)> + use<> {
    directives(unit).into_iter().flat_map(|directive| assignments(&directive))
}

/// The file without those of its `Environment` assignments that are `unwanted`.
pub fn without_variables(unit: &str, unwanted: impl Fn(&str, &str) -> bool) -> String {
    let thin = |directive: String| {
        let assignments = assignments(&directive);
        if !assignments.iter().any(|(name, value)| unwanted(name, value)) {
            return directive;
        }
        let kept = assignments.iter().filter(|(name, value)| !unwanted(name, value));
        kept.map(|(name, value)| environment_line(name, value).replace("%%", "%")).collect()
    };
    directives(unit).into_iter().map(thin).collect()
}

fn environment_line(name: &str, value: &str) -> String {
    format!("Environment={}\n", quoted(&format!("{name}={value}")))
}

pub fn write(unit: &str, settings: &Settings, others: &Variables) -> Option<String> {
    let unit = without_variables(unit, |name, value| must_go(name, Some(value), settings) || others.contains_key(name));
    let (kept, mut directives): (Vec<String>, _) =
        (environment(&unit).map(|(name, _)| name).collect(), directives(&unit));
    let command = directives.iter_mut().rfind(|directive| value_of(directive, "ExecStart").is_some())?;
    let flags: Option<String> =
        as_flags(settings, &kept).map(|flag| Some(format!(" \\\n  {}", unit_word(&flag)?))).collect();
    let variables: String = others.iter().map(|(name, value)| environment_line(name, value)).collect();
    *command = format!("{variables}{}{}\n", lead(command)?, flags?);
    Some(directives.concat())
}
