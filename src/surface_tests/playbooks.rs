//! Playbooks and templates that were written against a release.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;

use super::{observation_of, pinned, spec_of};
use crate::engine::Playbooks;
use crate::engine::playbook::builtin::{PLAYBOOKS, TEMPLATES};
use crate::plan;
use crate::plan::DrainGuard;
use crate::spec::{Goal, Maintenance, RunOptions, SnapshotFile};

fn frozen() -> Playbooks {
    let playbooks = Playbooks::load(Some(&pinned::path("playbooks")), Some(&pinned::path("templates"))).unwrap();
    assert_eq!(playbooks.warnings, []);
    playbooks
}

#[test]
fn every_task_and_keyword_may_stand_where_it_could() {
    let mut texts: BTreeMap<String, String> =
        PLAYBOOKS.iter().map(|(name, _)| (name.to_string(), "- tasks:\n".into())).collect();
    for (task, places) in pinned::table("tasks.txt") {
        let is_place = |name: &str| places.split(' ').any(|place| place == "any" || name == format!("{place}.yml"));
        texts.iter_mut().filter(|(name, _)| is_place(name)).for_each(|(_, text)| *text += &format!("  - {task}\n"));
    }
    let folder = tempfile::tempdir().unwrap();
    texts.iter().for_each(|(name, text)| std::fs::write(folder.path().join(name), text).unwrap());
    Playbooks::load(Some(folder.path()), None).unwrap();
}

/// A file whose name is no longer looked for would be passed over in silence.
#[test]
fn every_playbook_and_template_is_overridden_by_its_name() {
    for (folder, built_in) in [("playbooks", PLAYBOOKS), ("templates", TEMPLATES)] {
        for name in pinned::files_in(folder) {
            assert!(built_in.iter().any(|(known, _)| *known == name), "{name}");
        }
    }
}

fn run_options_of(arguments: &str) -> RunOptions {
    let maintenance = |maintenance| RunOptions { maintenance: Some(maintenance), ..RunOptions::default() };
    let goal = |goal| RunOptions { goal, ..RunOptions::default() };
    match arguments {
        "" => RunOptions::default(),
        "--new-ca" => RunOptions { new_ca: true, ..RunOptions::default() },
        "defrag" => maintenance(Maintenance::Defrag { compacts: false }),
        "rotate-certs" => maintenance(Maintenance::Renew(None)),
        "--bootstrap" => RunOptions { bootstrap: true, ..RunOptions::default() },
        "recover --assume-dead h2,h3" => {
            RunOptions { assume_dead: ["h2".into(), "h3".into()].into(), ..goal(Goal::Recover) }
        }
        "recover --from-snapshot tests/surface/snapshot.db" => {
            goal(Goal::Restore(SnapshotFile::open(&pinned::path("snapshot.db")).unwrap().into()))
        }
        other => panic!("`{other}` has no orders here"),
    }
}

#[test]
fn the_frozen_playbooks_see_the_same_variables_and_come_to_the_same_tasks() {
    let (playbooks, mut unrehearsed) = (frozen(), BTreeSet::from_iter(pinned::files_in("playbooks")));
    for name in pinned::files_in("rehearsals") {
        let case = pinned::json(&format!("plans/{name}"));
        let (inventory, spec) = spec_of(&pinned::inventory_of(&case));
        let spec = spec.with_run_options(run_options_of(case["arguments"].as_str().unwrap())).unwrap();
        let observation = observation_of(&pinned::facts(&case["facts"]), &spec);
        let plan = plan::plan(&spec, &observation).unwrap();
        let operations = playbooks.check_offline(&plan, &plan.cluster_in(&observation), &inventory);
        pinned::assert_keeps(&name, &pinned::json(&format!("rehearsals/{name}")), &json!(operations));
        plan.operations.iter().for_each(|operation| _ = unrehearsed.remove(&format!("{}.yml", operation.kind())));
    }
    assert_eq!(unrehearsed, BTreeSet::new());
}

#[test]
fn the_frozen_guard_template_renders_as_it_did() {
    let guard = DrainGuard {
        image: "example.com/pause".into(),
        namespace: "ops".into(),
        voters: 3,
        quorum: 2,
        nodes: ["a", "b", "c"].map(String::from).into(),
        probe_host: [127, 0, 0, 1].into(),
        probe_port: 2381,
    };
    let manifests = frozen().drain_manifests(&guard).unwrap();
    for part in [
        r#"namespace: "ops""#,
        "replicas: 3",
        r#"image: "example.com/pause""#,
        r#"host: "127.0.0.1", port: 2381"#,
        "minAvailable: 2",
        r#"values: ["a","#,
    ] {
        assert!(manifests.contains(part), "{part} in:\n{manifests}");
    }
}
