//! Holds the imports to the code map in docs/architecture.md.

use std::path::{Path, PathBuf};

use regex_lite::Regex;

/// A module may import only those before it.
const LAYERS: [&str; 16] = [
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
    "host",
    "observe",
    "engine",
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
        if path.file_name().unwrap().to_str().unwrap().contains("test") {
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
