//! Tests that the current binary still accepts files that were written for a release, or stored by one. The fixtures
//! are in tests/surface.

use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use super::{Workdir, pinned};

impl Workdir {
    /// Makes a working folder that holds copies of these folders of fixtures.
    fn with_pinned(folders: &[&str]) -> Self {
        let workdir = Self::with(&[]);
        for folder in folders {
            for name in pinned::files_in(folder).iter().map(|name| format!("{folder}/{name}")) {
                workdir.write(&name, pinned::text(&name));
            }
        }
        workdir
    }

    #[track_caller]
    fn emits(&self, arguments: &str, exit_status: i64, events: &Value) {
        let (status, stdout, stderr) = self.run(&format!("--output json {arguments}"));
        assert_eq!(i64::from(status), exit_status, "{arguments}\n{stdout}{stderr}");
        pinned::assert_has_events(arguments, events, &stdout);
    }

    #[track_caller]
    fn content(&self, path: &str) -> String {
        std::fs::read_to_string(self.0.path().join(path)).unwrap_or_else(|error| format!("{path}: {error}"))
    }
}

#[test]
fn stored_facts_replay_to_the_same_plans_and_exit_statuses() {
    let workdir = Workdir::with(&[]);
    // The cases give paths relative to the top of the repository, because the unit tests run there.
    std::os::unix::fs::symlink(concat!(env!("CARGO_MANIFEST_DIR"), "/tests"), workdir.0.path().join("tests")).unwrap();
    for name in pinned::files_in("plans") {
        let case = pinned::json(&format!("plans/{name}"));
        workdir.write("hosts", pinned::inventory_of(&case));
        workdir.write(&name, pinned::facts(&case["facts"]).to_string());
        let arguments = format!("-i hosts --dry-run --facts {name} {}", case["arguments"].as_str().unwrap());
        workdir.emits(&arguments, case["exit_status"].as_i64().unwrap(), &case["events"]);
    }
}

#[test]
fn a_stored_archive_replays_as_its_facts_do() {
    let case = pinned::json("plans/replace-a-dead-member.json");
    let facts = pinned::text("facts/lab.json");
    let workdir = Workdir::with(&[("hosts", &pinned::inventory_of(&case)), ("etcd-gather/facts.json", &facts)]);
    workdir.write("etcd-gather/status.txt", "");
    assert!(workdir.command("tar").args(["-czf", "etcd.tar.gz", "etcd-gather"]).status().unwrap().success());
    workdir.emits("-i hosts --dry-run --facts etcd.tar.gz", 0, &case["events"]);
}

#[test]
fn the_frozen_playbooks_and_templates_render_the_same_files() {
    let workdir = Workdir::with_pinned(&["site", "playbooks", "templates"]);
    // With this record of an earlier render, scaleup must keep its token and withdraw the file that it lists.
    workdir.write("trees/.scaleup/render.json", pinned::text("site/render.json"));
    workdir.write("trees/gone/etc/etcd/etcd.conf", "");
    let render = "-i site/hosts.yml --playbooks playbooks --templates templates render --dest-dir trees";
    let rendered = |written: bool, old_files: Value| {
        json!([{
            "event": "rendered", "version": 1, "files": "<list>", "withdrawn": ["trees/gone/etc/etcd/etcd.conf"],
            "old_files": old_files, "written": written,
        }])
    };
    workdir.emits(&format!("{render} --dry-run --exit-code"), 4, &rendered(false, Value::Null));
    workdir.emits(render, 0, &rendered(true, "<text>".into()));
    for name in pinned::files_in("trees").iter().map(|name| format!("trees/{name}")) {
        assert_eq!(workdir.content(&name), pinned::text(&name), "{name}");
    }

    // scaleup must find the CA in the place where an earlier render stored it.
    for name in ["ca.crt", "ca.key"] {
        workdir.write(&format!("other/.scaleup/{name}"), workdir.content(&format!("trees/.scaleup/{name}")));
    }
    assert_eq!(workdir.run("-i site/hosts.yml render --dest-dir other").0, 0);
    assert_eq!(workdir.content("other/package/etc/etcd/ca.crt"), workdir.content("trees/package/etc/etcd/ca.crt"));
}

#[test]
fn a_playbook_of_ones_own_has_its_keywords_and_helpers() {
    let workdir = Workdir::with_pinned(&["site", "own"]);
    let (status, _, stderr) = workdir.run("-i site/hosts.yml --playbooks own --templates own render --dest-dir trees");
    assert_eq!(status, 0, "{stderr}");
    let folder = workdir.0.path().join("trees/package/own");
    let mut written: Vec<_> = folder.read_dir().unwrap().map(|entry| entry.unwrap().file_name()).collect();
    written.sort();
    assert_eq!(written, ["always", "block", "helpers", "imported", "registered", "when"]);
    assert_eq!(workdir.content("trees/package/own/helpers"), pinned::text("own/helpers.txt"));
    assert_eq!(folder.join("helpers").metadata().unwrap().permissions().mode() & 0o777, 0o640);
    workdir.rejects(
        "-i site/hosts.yml --playbooks own --templates own -e stop=yes render --dest-dir trees",
        &["told to: yes"],
    );
}

#[test]
fn expressions_have_their_values() {
    let table = pinned::table("expressions.txt");
    let mut variables = json!({ "port": 7 });
    for (n, (expression, _)) in table.iter().enumerate() {
        variables[format!("v{n}")] = format!("{{{{ {expression} }}}}").into();
    }
    let lines: String = (0..table.len()).map(|n| format!("{{{{ v{n} | tojson }}}}\n")).collect();
    let workdir = Workdir::with(&[
        ("hosts.yml", &json!({ "etcd": { "hosts": { "h.example.com": variables } } }).to_string()),
        ("own/prepare.yml", "- tasks: [template: {src: values.j2, dest: /values}]"),
        ("own/values.j2", &lines),
    ]);
    let workdir = workdir.exporting("COLOUR", "red");
    let (status, _, stderr) = workdir.run("-i hosts.yml --playbooks own --templates own render --dest-dir trees");
    assert_eq!(status, 0, "{stderr}");
    let values = workdir.content("trees/h.example.com/values");
    assert_eq!(values.lines().count(), table.len());
    for ((expression, outcome), value) in table.iter().zip(values.lines()) {
        pinned::assert_keeps(expression, &outcome.parse().unwrap(), &value.parse().unwrap());
    }
}

#[test]
fn commands_that_need_no_host_have_their_events_and_exit_statuses() {
    let workdir =
        Workdir::with(&[("hosts", "a.example.com"), ("own/prepare.yml", "- tasks: [template: {src: a.j2, dest: /a}]")]);
    workdir.write("own/a.j2", "{{ word | default('a') }}\n");
    for case in pinned::json("events/commands.json").as_array().unwrap() {
        workdir.emits(case["arguments"].as_str().unwrap(), case["exit_status"].as_i64().unwrap(), &case["events"]);
    }
}

#[test]
fn a_stored_backup_is_listed_verified_and_exported() {
    let folder = pinned::path("backup").display().to_string();
    let variables = json!({ "etcd_backup_to": format!("{folder}/store"), "etcd_backup_identity_file": format!("{folder}/identity") });
    let workdir = Workdir::with(&[("hosts", "a.example.com"), ("group_vars/all.json", &variables.to_string())]);
    for case in pinned::json("events/backup.json").as_array().unwrap() {
        workdir.emits(&format!("-i hosts {}", case["arguments"].as_str().unwrap()), 0, &case["events"]);
    }
    assert!(workdir.content("etcd.db.ca.crt").starts_with("-----BEGIN CERTIFICATE-----"));
}
