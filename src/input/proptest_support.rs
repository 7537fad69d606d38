//! What the property tests share: a seeded runner, and generators of awkward text.

use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed, TestCaseResult, TestRunner};
use serde_json::Value as Json;

use crate::wording::joined;

/// Tries the same cases on every run.
#[track_caller]
pub fn check<S: Strategy>(cases: u32, strategy: S, property: impl Fn(S::Value) -> TestCaseResult) {
    let config = Config { cases, rng_seed: RngSeed::Fixed(2379), failure_persistence: None, ..Config::default() };
    if let Err(failure) = TestRunner::new(config).run(&strategy, property) {
        panic!("{failure}");
    }
}

/// Text that means something to a shell, systemd, INI or YAML. It has no NUL.
pub fn awkward() -> impl Strategy<Value = String> + Clone {
    #[rustfmt::skip]
    const PIECES: &[&str] = &[
        "'", "\"", "\\", "$", "$(echo x)", "`echo x`", "${HOME}", "%", "%h", "\n", "\r", "\t", " ", " #", "#", ";", "-",
        "--x", "=", "*", "~", "!", "&", "|", "[", "]", "{a,b}", ": ", ",", "a", "no", "1", "é", "\u{a0}", "\u{ffff}",
    ];
    let piece = prop_oneof![9 => select(PIECES).prop_map(str::to_owned), 1 => any::<char>().prop_map(String::from)];
    vec(piece, 0..7).prop_map(|pieces| pieces.concat().replace(['\0', char::REPLACEMENT_CHARACTER], ""))
}

/// A variable's value, with no Jinja in it.
pub fn value() -> impl Strategy<Value = Json> + Clone {
    let scalar = prop_oneof![
        5 => awkward().prop_map(|text| text.replace("{{", "{ {").replace("{%", "{ %").into()),
        1 => any::<i32>().prop_map(Json::from),
        1 => any::<Option<bool>>().prop_map(Json::from),
    ];
    scalar.prop_recursive(2, 6, 3, |inner| {
        prop_oneof![
            vec(inner.clone(), 0..3).prop_map(Json::from),
            btree_map(awkward().prop_map(|key| format!("k{key}")), inner, 0..3).prop_map(Json::from_iter),
        ]
    })
}

/// In double quotes, as both YAML and Python read them.
pub fn quoted(text: &str) -> String {
    let spell = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        ' '..='~' | 'é' => c.to_string(),
        _ => format!("\\U{:08x}", u32::from(c)),
    };
    format!("\"{}\"", joined(text.chars().map(spell), ""))
}

/// On one line. `null` is YAML's word for it, or Python's.
pub fn flow(value: &Json, null: &str) -> String {
    match value {
        Json::Null => null.to_owned(),
        Json::Bool(value) => if *value { "True" } else { "False" }.to_owned(),
        Json::Number(number) => number.to_string(),
        Json::String(text) => quoted(text),
        Json::Array(items) => format!("[{}]", joined(items.iter().map(|item| flow(item, null)), ", ")),
        Json::Object(entries) => {
            let entry = |(key, value): (&String, &Json)| format!("{}: {}", quoted(key), flow(value, null));
            format!("{{{}}}", joined(entries.iter().map(entry), ", "))
        }
    }
}

/// YAML's block style, to follow a key's colon or a dash.
pub fn block(value: &Json, indent: usize) -> String {
    let line = |lead: &str, value| format!("\n{:indent$}{lead}{}", "", block(value, indent + 2));
    let key = |key: &str| {
        let is_plain =
            key.starts_with(char::is_alphabetic) && key.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        format!("{}:", if is_plain { key.to_owned() } else { quoted(key) })
    };
    match value {
        Json::Array(items) if !items.is_empty() => items.iter().map(|item| line("-", item)).collect(),
        Json::Object(entries) if !entries.is_empty() => {
            entries.iter().map(|(name, value)| line(&key(name), value)).collect()
        }
        _ => format!(" {}", flow(value, "")),
    }
}

/// A sound text with a few slips, which gets further into a parser than noise does.
pub fn damaged(intact: impl Strategy<Value = String>, words: &'static [&'static str]) -> impl Strategy<Value = String> {
    let insertion = prop_oneof![3 => select(words).prop_map(str::to_owned), 1 => awkward()];
    (intact, vec((any::<Index>(), 0..4_usize, insertion), 1..4)).prop_map(|(text, typos)| {
        let mut chars: Vec<char> = text.chars().collect();
        for (place, dropped, inserted) in typos {
            let start = place.index(chars.len() + 1);
            chars.splice(start..chars.len().min(start + dropped), inserted.chars());
        }
        chars.into_iter().collect()
    })
}

/// What `/bin/sh` prints for a script, split at each NUL.
pub fn shell_prints(script: &str) -> Vec<String> {
    // A quoting fault could turn a value into a redirection.
    let folder = tempfile::tempdir().unwrap();
    let mut shell = std::process::Command::new("/bin/sh");
    let output = shell.args(["-c", script]).env_clear().current_dir(folder.path()).output().unwrap();
    String::from_utf8_lossy(&output.stdout).split_terminator('\0').map(str::to_owned).collect()
}
