//! Walks the playbooks without changing anything, to list their tasks and to find their mistakes early.

use std::collections::BTreeSet;

use futures::future::join_all;
use serde::Serialize;
use similar::TextDiff;

use super::{Action, Body, Step, Task};
use crate::engine::target::Target;
use crate::engine::{Run, tasks};
use crate::input::jinja;
use crate::model::redaction::without_secrets;
use crate::plan::OperationKind;
use crate::problem::{Problem, Result, all_or_problems};

#[derive(Serialize)]
pub struct Preview {
    #[serde(rename = "operation")]
    pub operation_kind: OperationKind,
    pub host: String,
    #[serde(skip)]
    pub turn: usize,
    pub tasks: Vec<String>,
    pub files: Vec<FileChange>,
}

#[derive(Serialize)]
pub struct FileChange {
    pub path: String,
    pub is_new: bool,
    /// A unified diff. Certificates and keys have none.
    pub diff: Option<String>,
}

impl FileChange {
    /// Describes a change to a file. If `after` is `None`, the change has no diff.
    pub fn of(path: String, before: Option<&[u8]>, after: Option<&[u8]>) -> Self {
        let diff = after.map(|after| {
            let [before, after] = [before.unwrap_or_default(), after].map(without_secrets);
            TextDiff::from_lines(&before, &after).unified_diff().context_radius(2).to_string()
        });
        Self { path, is_new: before.is_none(), diff }
    }
}

struct Walk<'w, 'a> {
    run: &'w Run<'a>,
    target: &'w Target<'a>,
    /// The variables that tasks `register`. They have values only in a real run, so nothing that uses them is checked.
    registered: Vec<&'w str>,
    expected: Vec<&'w Task>,
}

impl<'a> Run<'a> {
    /// Expands every condition, argument and template, so that a mistake in one shows before anything runs.
    pub fn rehearse(&self) -> Result<Vec<Preview>, Vec<Problem>> {
        jinja::each_with_shared_limit(self.plays(), |(operation_kind, target)| {
            let tasks = self.walk(operation_kind, target)?.expected.iter().map(|task| task.name.clone()).collect();
            Ok(Preview {
                operation_kind,
                host: target.operation.subject().to_owned(),
                turn: target.operation.turn(),
                tasks,
                files: Vec::new(),
            })
        })
    }

    /// Adds to each preview the files that would change. A file that two operations write is shown with the first.
    pub async fn foresee_files(&self, previews: &mut [Preview]) -> Result<(), Vec<Problem>> {
        let foresee = async |operation_kind: OperationKind, target: &Target<'a>| {
            let (walk, mut files) = (self.walk(operation_kind, target)?, Vec::new());
            for task in walk.expected.iter().filter(|task| walk.is_foreseeable(&task.action)) {
                files.extend(
                    tasks::pending_files(self, target, &task.action).await?.iter().map(tasks::PendingFile::describe),
                );
            }
            Ok(files)
        };
        let plays = (self.plays().into_iter()).map(|(operation_kind, target)| {
            self.inputs.connections.visit(target.host_name(), foresee(operation_kind, target))
        });
        let mut seen = BTreeSet::new();
        for (preview, files) in previews.iter_mut().zip(all_or_problems(join_all(plays).await)?) {
            preview.files = files
                .into_iter()
                .filter(|file| seen.insert((preview.host.clone(), preview.turn, file.path.clone())))
                .collect();
        }
        Ok(())
    }

    fn plays(&self) -> Vec<(OperationKind, &Target<'a>)> {
        self.schedule()
            .into_iter()
            .flat_map(|(operation_kind, targets)| targets.into_iter().map(move |target| (operation_kind, target)))
            .collect()
    }

    fn walk<'w>(&'w self, operation_kind: OperationKind, target: &'w Target<'a>) -> Result<Walk<'w, 'a>> {
        let mut walk = Walk { run: self, target, registered: Vec::new(), expected: Vec::new() };
        if matches!(operation_kind, OperationKind::Join | OperationKind::Create) {
            walk.note_registers(self.inputs.playbooks.steps(OperationKind::Prepare));
        }
        let steps = self.inputs.playbooks.steps(operation_kind);
        walk.note_registers(steps);
        walk.steps(steps, true).map(|()| walk)
    }
}

impl<'w> Walk<'w, '_> {
    fn note_registers(&mut self, steps: &'w [Step]) {
        for step in steps {
            match &step.body {
                Body::Task(task) => self.registered.extend(task.register.as_deref()),
                Body::Block { tasks, rescue, always } => {
                    [tasks, rescue, always].into_iter().for_each(|steps| self.note_registers(steps))
                }
            }
        }
    }

    fn mentions_register(&self, text: &str) -> bool {
        text.split(|c: char| !c.is_alphanumeric() && c != '_').any(|word| self.registered.contains(&word))
    }

    fn is_foreseeable(&self, action: &Action) -> bool {
        let source = action.template_source().and_then(|name| self.run.inputs.playbooks.templates.source(name));
        !action.expressions().into_iter().chain(&source).any(|text| self.mentions_register(text))
    }

    fn steps(&mut self, steps: &'w [Step], is_expected: bool) -> Result<()> {
        for step in steps {
            let is_certain = !step.conditions.iter().any(|condition| self.mentions_register(condition));
            if is_certain && !step.applies(&self.target.scope())? {
                continue;
            }
            match &step.body {
                Body::Task(task) => {
                    if self.is_foreseeable(&task.action) {
                        tasks::rehearse(self.run, self.target, &task.action)
                            .map_err(|problem| problem.at(&step.origin).during(&task.name))?;
                    }
                    self.expected.extend(is_expected.then_some(task));
                }
                Body::Block { tasks, rescue, always } => {
                    self.steps(tasks, is_expected)?;
                    self.steps(rescue, false)?;
                    self.steps(always, is_expected)?;
                }
            }
        }
        Ok(())
    }
}
