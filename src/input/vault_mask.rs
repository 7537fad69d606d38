//! Keeps decrypted text out of everything that is printed.
//!
//! Text that an expansion takes from a vault is remembered here, and the report masks it wherever it appears. An error
//! about the expansion itself could quote just a part of that text, so its details are left out altogether.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::sync::{Mutex, PoisonError};

use super::Value;

pub const MASK: &str = "(vaulted)";
/// Shorter text is not masked. Masking `1` or `no` everywhere would garble the output, and give the secret away.
const SHORTEST: usize = 4;
/// Text shorter than this is masked only where it is a whole word.
const UNMISTAKABLE: usize = 8;

/// The lines to mask, ordered by length so that a long secret can be masked before a shorter one that is part of it.
static MASKED_LINES: Mutex<BTreeSet<(usize, String)>> = Mutex::new(BTreeSet::new());

thread_local! {
    static MASK_COUNT: Cell<u64> = const { Cell::new(0) };
}

/// Runs `work`, and returns its result and whether it used decrypted text.
pub fn watch<T>(work: impl FnOnce() -> T) -> (T, bool) {
    let before = MASK_COUNT.get();
    (work(), MASK_COUNT.get() != before)
}

pub fn add_secret(text: &str) {
    MASK_COUNT.set(MASK_COUNT.get() + 1);
    let lines = text.lines().map(str::trim).filter(|line| line.len() >= SHORTEST);
    MASKED_LINES.lock().unwrap_or_else(PoisonError::into_inner).extend(lines.map(|line| (line.len(), line.to_owned())));
}

pub fn add_secret_value(value: &Value) {
    match value {
        Value::List(items) => items.iter().for_each(|item| add_secret_value(&item.value)),
        Value::Map(entries) => entries.iter().for_each(|(_, node)| add_secret_value(&node.value)),
        Value::Text(text) | Value::Verbatim(text) | Value::Number { spelling: text, .. } => return add_secret(text),
        Value::Null | Value::Bool { .. } | Value::Encrypted(_) => {}
    }
    add_secret("");
}

pub fn masked(text: &str) -> String {
    let secrets = MASKED_LINES.lock().unwrap_or_else(PoisonError::into_inner);
    secrets.iter().rev().fold(text.to_owned(), |text, (_, secret)| mask(&text, secret))
}

pub fn mask_json(json: &mut serde_json::Value) {
    match json {
        serde_json::Value::String(text) => *text = masked(text),
        serde_json::Value::Array(items) => items.iter_mut().for_each(mask_json),
        serde_json::Value::Object(fields) => fields.values_mut().for_each(mask_json),
        _ => {}
    }
}

fn mask(text: &str, secret: &str) -> String {
    let ends_in_colour = |text: &str| {
        let code = text.strip_suffix('m').map(|text| text.trim_end_matches(|c: char| c.is_ascii_digit() || c == ';'));
        code.is_some_and(|code| code.ends_with("\x1b["))
    };
    let (mut result, mut copied) = (String::new(), 0);
    for (start, _) in text.match_indices(secret) {
        let (before, after) = (&text[..start], &text[start + secret.len()..]);
        let starts_a_word = !before.ends_with(char::is_alphanumeric) || ends_in_colour(before);
        if secret.len() >= UNMISTAKABLE || starts_a_word && !after.starts_with(char::is_alphanumeric) {
            result.extend([&text[copied..start], MASK]);
            copied = start + secret.len();
        }
    }
    result + &text[copied..]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_text_is_masked_as_a_word_and_long_text_anywhere() {
        assert_eq!(mask("root@h rootless \x1b[1mroot", "root"), "(vaulted)@h rootless \x1b[1m(vaulted)");
        assert_eq!(mask("xopen-sesamex", "open-sesame"), "x(vaulted)x");
    }
}
