//! Generates a playbook, writes it as YAML, and compares the steps that are read with it.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use serde_json::{Value as Json, json};

use super::builtin::{FileSource, TEMPLATES};
use crate::engine::playbook::modules::Action;
use crate::engine::playbook::step::Body;
use crate::engine::playbook::step::Step;
use crate::engine::templates::Templates;
use crate::input::proptest_support::{awkward, block, check, damaged};
use crate::plan::OperationKind;
use crate::problem::Problem;
use crate::wording::{joined, shell_word};

fn read(text: &str) -> Result<Vec<Step>, Vec<Problem>> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("join.yml"), text).unwrap();
    let templates = Templates::new(FileSource::new(TEMPLATES, None).unwrap());
    super::parse::read(OperationKind::Join, &FileSource::new(&[], Some(folder.path())).unwrap(), &templates)
}

fn playbook(tasks: &Json) -> String {
    block(&json!([{ "tasks": tasks }]), 0)
}

/// Text with no Jinja in it.
fn plain() -> impl Strategy<Value = String> + Clone {
    awkward().prop_map(|text| text.replace('{', "("))
}

/// Generates tasks in their longest form, which is the form that `spelled` returns.
fn tasks() -> impl Strategy<Value = Json> {
    let text = prop_oneof![3 => plain(), 1 => Just("{{ member.name | default('a b') }}".to_owned())];
    let when = vec(select(&["member.runtime == 'package'", "not done.failed", "x is defined"][..]), 0..3);
    let command = (vec(text.clone(), 1..4), text.clone(), 1..=86_400, any::<bool>());
    let command = command.prop_map(|(argv, stdin, timeout, ignore)| {
        let arguments = json!({ "argv": argv, "stdin": stdin, "timeout": timeout });
        json!({ "command": arguments, "ignore_errors": ignore })
    });
    let template = (text.clone(), 0..=0o777).prop_map(
        |(dest, mode)| json!({ "template": { "src": "etcd.conf.j2", "dest": dest, "mode": format!("{mode:04o}") } }),
    );
    let action = prop_oneof![
        command,
        template,
        text.prop_map(|msg| json!({ "fail": { "msg": msg } })),
        Just(json!({ "member_add": null })),
    ];
    let task = (action, awkward(), when.clone()).prop_map(|(mut task, name, when)| {
        (task["name"], task["when"]) = (name.into(), when.into());
        task
    });
    let step = task.prop_recursive(3, 8, 2, move |step| {
        (vec(step.clone(), 0..3), vec(step.clone(), 0..2), vec(step, 0..2), when.clone()).prop_map(
            |(tasks, rescue, always, when)| json!({ "block": tasks, "rescue": rescue, "always": always, "when": when }),
        )
    });
    vec(step, 1..3).prop_map(Json::from)
}

fn spelled(steps: &[Step]) -> Json {
    let one = |step: &Step| {
        let mut fields = match &step.body {
            Body::Block { tasks, rescue, always } => {
                json!({ "block": spelled(tasks), "rescue": spelled(rescue), "always": spelled(always) })
            }
            Body::Task(task) => match &task.action {
                Action::Command(command) => {
                    let timeout = command.timeout.map(|timeout| timeout.as_secs());
                    let arguments = json!({ "argv": command.words, "stdin": command.stdin, "timeout": timeout });
                    json!({ "name": task.name, "command": arguments, "ignore_errors": task.ignore_errors })
                }
                Action::Template { src, dest, mode } => {
                    let mode = mode.map(|mode| format!("{mode:04o}"));
                    json!({ "name": task.name, "template": { "src": src, "dest": dest, "mode": mode } })
                }
                Action::Fail { msg } => json!({ "name": task.name, "fail": { "msg": msg } }),
                Action::MemberAdd => json!({ "name": task.name, "member_add": null }),
                _ => json!({}),
            },
        };
        fields["when"] = json!(step.conditions);
        fields
    };
    steps.iter().map(one).collect()
}

#[test]
fn a_playbook_reads_back() {
    check(128, tasks(), |tasks| {
        prop_assert_eq!(read(&playbook(&tasks)).map(|steps| spelled(&steps)), Ok(tasks));
        Ok(())
    });
}

#[test]
fn a_command_line_splits_into_the_words_that_were_quoted() {
    const EXPRESSION: &str = "{{ x | join(\"' \") }}";
    check(256, vec((plain(), select(&["", EXPRESSION][..])), 1..5), |words| {
        let line = joined(words.iter().map(|(text, tail)| shell_word(text).unwrap() + tail), " ");
        let words: Vec<String> = words.into_iter().map(|(text, tail)| text + tail).collect();
        let read = read(&playbook(&json!([{ "command": line }])));
        prop_assert_eq!(read.map(|steps| spelled(&steps)[0]["command"]["argv"].clone()), Ok(json!(words)));
        Ok(())
    });
}

#[test]
fn a_damaged_playbook_is_read_or_its_mistakes_are_placed() {
    #[rustfmt::skip]
    const WORDS: &[&str] = &[
        "\n", "  ", "- ", ": ", "{{", "}}", "{%", "&a ", "*a", "[", "-1", "99999999999999999999", "!vault ", "\u{e000}",
        "\n    - import_tasks: join.yml\n", "\n    - service: {state: x}\n", "\n    - command: a '{{\n", "",
    ];
    check(384, damaged(tasks().prop_map(|tasks| playbook(&tasks)), WORDS), |text| {
        for problem in read(&text).err().unwrap_or_default() {
            prop_assert!(problem.place.is_some() && problem.remedy.is_some(), "{:?}", problem);
        }
        Ok(())
    });
}

#[test]
fn braces_that_start_no_expression_are_text() {
    assert!(read("- tasks: [command: 'sh -c \"echo ${#HOME}\"']").is_ok());
}
