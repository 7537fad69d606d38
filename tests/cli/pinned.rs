//! Reads the fixtures in tests/surface, and compares current values with them. The unit tests use this module too.

use std::path::{Path, PathBuf};

use serde_json::Value;

pub fn path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/surface").join(name)
}

#[track_caller]
pub fn text(name: &str) -> String {
    let read = std::fs::read_to_string(path(name));
    assert!(read.is_ok(), "tests/surface/{name}: {read:?}");
    read.unwrap()
}

#[track_caller]
pub fn json(name: &str) -> Value {
    serde_json::from_str(&text(name)).unwrap()
}

/// Returns the relative paths of all the files in a folder and its subfolders.
pub fn files_in(folder: &str) -> Vec<String> {
    let mut files = Vec::new();
    for entry in path(folder).read_dir().unwrap().map(Result::unwrap) {
        let name = entry.file_name().into_string().unwrap();
        if entry.path().is_dir() {
            files.extend(files_in(&format!("{folder}/{name}")).iter().map(|file| format!("{name}/{file}")))
        } else {
            files.push(name)
        }
    }
    files.sort();
    files
}

/// Returns the lines of a fixture that are neither empty nor comments.
pub fn lines(name: &str) -> Vec<String> {
    text(name).lines().filter(|line| !line.is_empty() && !line.starts_with('#')).map(str::to_owned).collect()
}

/// Reads a fixture whose lines are `INPUT => OUTCOME`, and returns those pairs.
pub fn table(name: &str) -> Vec<(String, String)> {
    let halves = |line: &String| line.split_once(" => ").map(|(left, right)| (left.into(), right.into())).unwrap();
    lines(name).iter().map(halves).collect()
}

/// Returns the facts that were recorded in the lab, after applying each of the named `edits` in order.
pub fn facts(edits: &Value) -> Value {
    let (mut facts, known) = (json("facts/lab.json"), json("facts/edits.json"));
    for name in edits.as_array().unwrap() {
        for (pointer, value) in known[name.as_str().unwrap()].as_object().unwrap() {
            *facts["observation"].pointer_mut(pointer).unwrap() = value.clone();
        }
    }
    facts
}

/// Returns the inventory of a test case in plans/.
pub fn inventory_of(case: &Value) -> String {
    case["inventory"].as_array().unwrap().iter().map(|line| format!("{}\n", line.as_str().unwrap())).collect()
}

/// Lists what `pinned` has that is missing or different in `actual`. New keys in a map are allowed.
fn losses(at: &str, pinned: &Value, actual: &Value) -> Vec<String> {
    match (pinned, actual) {
        (Value::Object(pinned), Value::Object(actual)) => {
            let of_key = |(key, pinned): (&String, &Value)| match actual.get(key) {
                Some(actual) => losses(&format!("{at}/{key}"), pinned, actual),
                None => vec![format!("{at}/{key} is gone")],
            };
            pinned.iter().flat_map(of_key).collect()
        }
        (Value::Array(pinned), Value::Array(actual)) if pinned.len() == actual.len() => {
            (0..pinned.len()).flat_map(|n| losses(&format!("{at}/{n}"), &pinned[n], &actual[n])).collect()
        }
        (_, Value::String(_)) if pinned == "<text>" => Vec::new(),
        (_, Value::Number(_)) if pinned == "<number>" => Vec::new(),
        (_, Value::Array(_)) if pinned == "<list>" => Vec::new(),
        _ if pinned == actual => Vec::new(),
        _ => vec![format!("{at} was {pinned}, and is {actual}")],
    }
}

#[track_caller]
pub fn assert_keeps(what: &str, pinned: &Value, actual: &Value) {
    let losses = losses("", pinned, actual);
    assert!(losses.is_empty(), "{what}:\n{}", losses.join("\n"));
}

/// Asserts that `output` has the pinned events in their order. Other events may come between them.
#[track_caller]
pub fn assert_has_events(what: &str, pinned: &Value, output: &str) {
    let events: Vec<Value> = output.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let mut rest = events.iter();
    for pinned in pinned.as_array().unwrap() {
        let found = rest.any(|event| losses("", pinned, event).is_empty());
        let alike = events.iter().filter(|event| event["event"] == pinned["event"]);
        let misses: Vec<_> = alike.map(|event| losses("", pinned, event)).collect();
        assert!(found, "{what}: no such {} event. Those of that name: {misses:#?}", pinned["event"]);
    }
}

#[test]
fn only_an_addition_to_the_surface_is_no_loss() {
    use serde_json::json;

    let pinned = json!({ "a": [{ "b": 1 }], "c": null, "d": "<text>" });
    assert!(losses("", &pinned, &json!({ "a": [{ "b": 1, "new": 2 }], "c": null, "d": "any", "new": 3 })).is_empty());
    for broken in [
        json!({ "a": [{ "b": 1 }], "d": "" }),
        json!({ "a": [{ "b": "1" }], "c": null, "d": "" }),
        json!({ "a": [{ "b": 2 }], "c": null, "d": "" }),
        json!({ "a": [], "c": null, "d": "" }),
        json!({ "a": [{ "b": 1 }], "c": null, "d": 4 }),
    ] {
        assert_eq!(losses("", &pinned, &broken).len(), 1, "{broken}");
    }
}
