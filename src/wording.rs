//! Formats numbers, lists, dates and spelling suggestions for messages.

use std::fmt::Display;
use std::time::{Duration, UNIX_EPOCH};

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

pub fn joined<T: Display>(items: impl IntoIterator<Item = T>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}

/// Joins the items as in a sentence: `a, b and c`.
pub fn enumerated<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    let items: Vec<T> = items.into_iter().collect();
    match &items[..] {
        [others @ .., last] if !others.is_empty() => format!("{} and {last}", joined(others, ", ")),
        _ => joined(items, ""),
    }
}

pub fn bytes(size: u64) -> String {
    indicatif::BinaryBytes(size).to_string()
}

pub fn date(unix_seconds: i64) -> String {
    time::OffsetDateTime::from_unix_timestamp(unix_seconds).map_or_else(
        |_| unix_seconds.to_string(),
        |moment| format!("{} {:02}:{:02} UTC", moment.date(), moment.hour(), moment.minute()),
    )
}

/// The known word that `word` was probably meant to be.
pub fn near_miss<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let tolerated = if word.len() < 12 { 1 } else { 2 };
    let word = word.to_lowercase();
    let length = word.chars().count();
    known
        .into_iter()
        // The distance is slow to compute, and is at least the difference in length.
        .filter(|candidate| candidate.chars().count().abs_diff(length) <= tolerated)
        .map(|candidate| (strsim::damerau_levenshtein(&word, candidate), candidate))
        .filter(|(distance, _)| *distance <= tolerated)
        .min()
        .map(|(_, candidate)| candidate)
}

/// Returns the remedy for a `word` that is not one of the `known` choices.
pub fn choices(word: &str, known: &[&str]) -> String {
    match near_miss(word, known.iter().copied()) {
        Some(guess) => format!("Did you mean `{guess}`?"),
        None if known.is_empty() => "Remove it.".to_owned(),
        None => format!("Use one of: {}.", known.join(", ")),
    }
}

/// Quotes a word for a POSIX shell. Returns `None` if it contains a NUL, which can't be passed to any program.
pub fn shell_word(word: &str) -> Option<String> {
    shlex::try_quote(word).ok().map(Into::into)
}

/// Returns a time as `--at-time` takes it.
pub fn moment(unix_milliseconds: i64) -> String {
    // humantime panics on a year after 9999.
    let since_1970 = Duration::from_millis(unix_milliseconds.clamp(0, 253_402_300_799_999) as u64);
    humantime::format_rfc3339_millis(UNIX_EPOCH + since_1970).to_string()
}

/// Returns a length of time in its largest useful unit.
pub fn age(seconds: i64) -> String {
    match seconds.max(0) {
        seconds @ ..120 => format!("{seconds} s"),
        seconds @ ..7200 => format!("{} min", seconds / 60),
        seconds @ ..172_800 => format!("{} h", seconds / 3600),
        seconds => format!("{} d", seconds / 86_400),
    }
}
