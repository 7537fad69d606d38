//! Holds the imports to the code map in docs/architecture.md.

use std::path::{Path, PathBuf};

use regex_lite::Regex;

/// A module may import only those before it.
const LAYERS: [&str; 20] = [
    "problem",
    "wording",
    "address",
    "input",
    "inventory",
    "ssh",
    "pki",
    "etcd",
    "model",
    "spec",
    "plan",
    "formats",
    "backup",
    "host",
    "observe",
    "gate",
    "engine",
    "reconcile",
    "report",
    "cli",
];
const PURE_MODULES: [&str; 2] = ["model", "plan"];
/// What reads or changes anything outside the process, or tells the time.
const IMPURE: &str = r"\b(tokio|async|std::(fs|env|process|io)|Instant|SystemTime|now_utc|pki::now|crate::(ssh|inventory|input)|etcd::(rpc|spool))\b|use crate::etcd::[^;]*\b(Client|Route)\b";

/// Each file that is not a test, with its top-level module and its code without comments and tests.
fn sources(folder: &Path) -> Vec<(PathBuf, String, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut found = Vec::new();
    for path in root.join(folder).read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        let name = path.strip_prefix(&root).unwrap().to_owned();
        if path.file_name().unwrap().to_str().unwrap().contains("test") || name == Path::new("simulation") {
            continue;
        }
        if path.is_dir() {
            found.extend(sources(&name));
        } else if path.extension().unwrap() == "rs" {
            let text = std::fs::read_to_string(&path).unwrap();
            let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap().lines();
            let code: Vec<&str> = code.filter(|line| !line.trim_start().starts_with("//")).collect();
            let module = name.with_extension("").iter().next().unwrap().to_str().unwrap().to_owned();
            found.push((name, module, code.join("\n")));
        }
    }
    found
}

/// `commands` and `main.rs` are above every layer.
fn height(module: &str) -> usize {
    LAYERS.iter().position(|layer| *layer == module).unwrap_or(LAYERS.len())
}

#[test]
fn imports_point_one_way() {
    let import = Regex::new(r"\bcrate::(\w+|\{[^}]*)").unwrap();
    let (mut wrong, mut seen) = (Vec::new(), 0);
    for (file, module, code) in sources(Path::new("")) {
        assert!(LAYERS.contains(&&*module) || ["commands", "main"].contains(&&*module), "{module} is in no layer");
        for found in import.captures_iter(&code) {
            let imported = found[1].split(['{', ',', ' ', '\n']).filter(|name| !name.is_empty());
            seen += 1;
            for name in imported.filter(|name| height(name) > height(&module)) {
                // Unit tests have no binary to start as the Jinja worker, and so set one up themselves.
                if !(name == "engine" && file.ends_with("input/jinja/process.rs")) {
                    wrong.push(format!("{} imports {name}", file.display()));
                }
            }
        }
    }
    assert!(seen > 1000 && wrong.is_empty(), "of {seen} imports: {wrong:#?}");
}

#[test]
fn the_planner_and_its_data_do_no_io() {
    let impure = Regex::new(IMPURE).unwrap();
    let uses = |module: &str| -> Vec<String> {
        let found = |(file, _, code): (PathBuf, String, String)| {
            Some(format!("{} uses {}", file.display(), impure.find(&code)?.as_str()))
        };
        sources(Path::new(module)).into_iter().filter_map(found).collect()
    };
    assert_eq!(PURE_MODULES.map(uses).concat(), Vec::<String>::new());
    assert!(!uses("observe").is_empty());
}

/// Returns the files whose code matches `pattern`.
fn files_with(pattern: &str) -> Vec<String> {
    let pattern = Regex::new(pattern).unwrap();
    let matching = sources(Path::new("")).into_iter().filter(|(_, _, code)| pattern.is_match(code));
    let mut files: Vec<String> = matching.map(|(file, ..)| file.display().to_string()).collect();
    files.sort();
    files
}

#[test]
fn only_the_gate_stops_etcd_or_sends_it_a_change() {
    assert_eq!(files_with(r"\.service_with_stop\("), ["gate/stop.rs", "host/service/mod.rs"]);
    let reading = "Range|Status|MemberList|Hash|HashKV|Snapshot|Authenticate|AuthStatus|UserList|UserGet|RoleGet|RoleList|Alarm|LeaseTimeToLive|Watch";
    let call = Regex::new(r#""/etcdserverpb\.\w+/(\w+)""#).unwrap();
    let mut changing = 0;
    for (file, module, code) in sources(Path::new("")) {
        for found in call.captures_iter(&code).filter(|found| !reading.split('|').any(|name| name == &found[1])) {
            assert_eq!(module, "gate", "{} calls {}", file.display(), &found[1]);
            changing += 1;
        }
    }
    assert!(changing > 10);
    // The reader of the log only recognizes that request.
    assert_eq!(files_with("proto::CLEAR_ALARM"), ["etcd/wal/membership.rs", "gate/request.rs"]);
}

/// Expands `a::{b, c::{d, e}}` into `a::b`, `a::c::d` and `a::c::e`.
fn imported_paths(tree: &str) -> Vec<String> {
    let (mut paths, mut prefixes) = (Vec::new(), Vec::new());
    for piece in tree.split_inclusive(['{', '}', ',']) {
        let name = piece.trim_end_matches(['{', '}', ',']).split_whitespace().next().unwrap_or_default();
        if piece.ends_with('{') {
            prefixes.push(name);
            continue;
        }
        if !name.is_empty() {
            paths.push(prefixes.concat() + name);
        }
        if piece.ends_with('}') {
            prefixes.pop();
        }
    }
    paths
}

/// A name that a `mod.rs` only passes on counts as an import of that `mod.rs`, whose `pub use` lines are not followed.
#[test]
fn the_engine_has_no_import_cycle() {
    let import = Regex::new(r"(?m)^use ([^;]+);").unwrap();
    let inline = Regex::new(r"\b(super|crate)(::\w+)+").unwrap();
    let module_of = |file: &Path| file.with_extension("").to_str().unwrap().trim_end_matches("/mod").to_owned();
    let files = sources(Path::new("engine"));
    let modules: Vec<String> = files.iter().map(|(file, ..)| module_of(file)).collect();
    let resolve = |from: &str, path: &str| {
        let mut found = PathBuf::from(from);
        for part in path.split("::") {
            match part {
                "crate" => found.clear(),
                "super" => drop(found.pop()),
                "self" => {}
                name => found.push(name),
            }
        }
        found.ancestors().find_map(|module| modules.iter().find(|known| Path::new(known) == module))
    };
    let mut imports: Vec<(&String, Vec<&String>)> = Vec::new();
    for (module, (_, _, code)) in modules.iter().zip(&files) {
        let mut paths: Vec<String> = import.captures_iter(code).flat_map(|found| imported_paths(&found[1])).collect();
        paths.extend(inline.find_iter(&import.replace_all(code, "")).map(|found| found.as_str().to_owned()));
        let imported = paths.iter().filter_map(|path| resolve(module, path));
        imports.push((module, imported.filter(|other| *other != module).collect()));
    }
    assert!(imports.iter().map(|(_, imported)| imported.len()).sum::<usize>() > 200);

    // Take away each module that imports none of those that are left. What remains is in a cycle, or imports one.
    let is_left =
        |imports: &[(&String, Vec<&String>)], module: &String| imports.iter().any(|(left, _)| *left == module);
    while let Some(at) = imports.iter().position(|(_, imported)| !imported.iter().any(|one| is_left(&imports, one))) {
        imports.remove(at);
    }
    assert_eq!(imports.iter().map(|(module, _)| *module).collect::<Vec<_>>(), Vec::<&String>::new());
}
