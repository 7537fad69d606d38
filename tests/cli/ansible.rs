//! Tests that scaleup reads inventories as the real Ansible does. Ansible connects to no host here.

use std::io::Write;
use std::path::Path;

use serde_json::Value;

use super::Workdir;

pub const SAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/inventories");

/// The folder in which `make test` installs a current ansible-core.
const ANSIBLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/target/tools/ansible/bin");

/// Returns whether Ansible is installed. If it isn't, this prints a notice, or fails the test in CI.
pub fn has_ansible() -> bool {
    if Path::new(ANSIBLE).is_dir() {
        return true;
    }
    let notice =
        format!("SKIPPED {}: `make test-tools` has not installed ansible-core", std::thread::current().name().unwrap());
    assert!(std::env::var_os("CI").is_none(), "{notice}");
    // Write to stderr directly, because the test harness would capture `eprintln!`.
    std::io::stderr().write_all(format!("{notice}\n").as_bytes()).unwrap();
    false
}

impl Workdir {
    /// Makes a working folder that holds a copy of one folder of `tests/inventories`.
    pub fn with_sample(name: &str) -> Self {
        let workdir = Self::with(&[]);
        assert!(workdir.command("cp").args(["-R", &format!("{SAMPLES}/{name}/."), "."]).status().unwrap().success());
        workdir
    }

    #[track_caller]
    fn ask(&self, program: &str, arguments: &str) -> String {
        let mut ansible = self.command(&format!("{ANSIBLE}/{program}"));
        ansible.args(shlex::split(arguments).unwrap()).env("ANSIBLE_INVENTORY_ANY_UNPARSED_IS_FAILED", "true");
        let output = ansible.output().unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert!(output.status.success(), "{program} {arguments}\n{stdout}{stderr}");
        stdout
    }

    #[track_caller]
    pub fn assert_agrees_with_ansible(&self, arguments: &str) {
        let mut theirs: Value = serde_json::from_str(&self.ask("ansible-inventory", arguments)).unwrap();
        // `profile` says how Ansible encoded the listing, and is not part of the inventory.
        if let Some(Value::Object(meta)) = theirs.get_mut("_meta") {
            meta.remove("profile");
        }
        let differences = differences("", &self.json(&format!("inventory {arguments}")), &theirs);
        assert!(differences.is_empty(), "{arguments:.200}\n{}", differences.join("\n"));
    }

    /// Returns what Ansible's `debug` module prints for a variable of the `expressions` sample.
    fn debugged(&self, arguments: &str) -> Value {
        let printed =
            self.ask("ansible", &format!("e2.example.com -i expressions/hosts.yml -c local -m debug {arguments}"));
        serde_json::from_str(printed.split_once("=>").unwrap().1).unwrap()
    }
}

fn differences(path: &str, ours: &Value, theirs: &Value) -> Vec<String> {
    match (ours, theirs) {
        _ if ours == theirs => Vec::new(),
        // scaleup omits the `__ansible_unsafe` marker from text that has no Jinja in it.
        (Value::String(text), _) if theirs["__ansible_unsafe"] == *text && !text.contains('{') => Vec::new(),
        (Value::Object(a), Value::Object(b)) => {
            let keys = a.keys().chain(b.keys().filter(|key| !a.contains_key(*key)));
            let within = |key: &String| match (a.get(key), b.get(key)) {
                (Some(ours), Some(theirs)) => differences(&format!("{path}/{key}"), ours, theirs),
                (ours, theirs) => vec![format!("{path}/{key}: {ours:?} here, {theirs:?} in Ansible")],
            };
            keys.flat_map(within).collect()
        }
        _ => vec![format!("{path}: {ours} here, {theirs} in Ansible")],
    }
}

#[test]
fn every_sample_is_listed_as_ansible_lists_it() {
    if !has_ansible() {
        return;
    }
    for sample in Path::new(SAMPLES).read_dir().unwrap().flatten() {
        let arguments = std::fs::read_to_string(sample.path().join("arguments")).unwrap();
        let workdir = Workdir::with_sample(sample.file_name().to_str().unwrap());
        workdir.assert_agrees_with_ansible(&format!("--list {arguments}"));
        if sample.file_name() == "precedence" {
            workdir.assert_agrees_with_ansible(&format!("--host e1 {arguments}"));
        }
    }
}

/// The unit tests check scaleup against the same tables.
#[test]
fn ansible_bears_out_the_tables_of_expressions_and_patterns() {
    if !has_ansible() {
        return;
    }
    let workdir = Workdir::with_sample(".");
    let table = workdir.debugged("-a var=expressions");
    let rows = table["expressions"].as_array().unwrap();
    assert!(rows.len() > 30 && rows.iter().all(|row| row[0] == row[1]), "{table:#}");

    let rows = "{% set rows = [] %}{% for pattern, hosts in patterns.items() %}\
        {% set _ = rows.append([query('inventory_hostnames', pattern), hosts]) %}{% endfor %}{{ rows }}";
    workdir.write("rows.json", serde_json::json!({ "rows": rows }).to_string());
    let table = workdir.debugged("-e @expressions/patterns.yml -e @rows.json -a var=rows");
    assert!(table["rows"].as_array().unwrap().len() > 10);
    for row in table["rows"].as_array().unwrap() {
        let mut hosts: Vec<&str> = row[0].as_array().unwrap().iter().map(|host| host.as_str().unwrap()).collect();
        hosts.sort();
        assert_eq!(hosts.join(" ").replace(".example.com", ""), row[1]);
    }
}
