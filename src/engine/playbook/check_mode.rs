//! Walks the playbooks without changing anything, to list their tasks and to find their mistakes early.

use std::collections::BTreeSet;

use futures::future::join_all;

use crate::engine::Preview;
use crate::engine::Run;
use crate::engine::playbook::modules::Action;
use crate::engine::playbook::step::Position;
use crate::engine::playbook::step::Step;
use crate::engine::playbook::step::Task;
use crate::engine::playbook::step::Walker;
use crate::engine::playbook::step::registered_names;
use crate::engine::target::Target;
use crate::engine::tasks::dispatch;
use crate::engine::tasks::files::PendingFile;
use crate::input::jinja;
use crate::plan::OperationKind;
use crate::problem::{Problem, Result, all_or_problems};

struct Walk<'w, 'a> {
    run: &'w Run<'a>,
    target: &'w Target<'a>,
    /// The variables that tasks `register`. They have values only in a real run, so nothing that uses them is checked.
    registered: Vec<&'w str>,
    expected: Vec<&'w Task>,
}

/// Expands every condition, argument and template, so that a mistake in one shows before anything runs.
pub fn check_playbooks(run: &Run<'_>) -> Result<Vec<Preview>, Vec<Problem>> {
    jinja::each_with_shared_limit(plays(run), |(operation_kind, target)| {
        let tasks = walk_playbook(run, operation_kind, target)?.expected.iter().map(|task| task.name.clone()).collect();
        Ok(Preview {
            operation_kind,
            host: target.operation.subject().to_owned(),
            update_number: target.operation.update_number(),
            tasks,
            files: Vec::new(),
        })
    })
}

/// Adds to each preview the files that would change. A file that two operations write is shown with the first.
pub async fn predict_files(run: &Run<'_>, previews: &mut [Preview]) -> Result<(), Vec<Problem>> {
    let predict = async |operation_kind: OperationKind, target: &Target<'_>| {
        let (walk, mut files) = (walk_playbook(run, operation_kind, target)?, Vec::new());
        for task in walk.expected.iter().filter(|task| walk.is_predictable(&task.action)) {
            files.extend(dispatch::pending_files(run, target, &task.action).await?.iter().map(PendingFile::describe));
        }
        Ok(files)
    };
    let plays = (plays(run).into_iter()).map(|(operation_kind, target)| {
        run.inputs.connections.visit(target.host_name(), predict(operation_kind, target))
    });
    let mut seen = BTreeSet::new();
    for (preview, files) in previews.iter_mut().zip(all_or_problems(join_all(plays).await)?) {
        preview.files = files
            .into_iter()
            .filter(|file| seen.insert((preview.host.clone(), preview.update_number, file.path.clone())))
            .collect();
    }
    Ok(())
}

fn plays<'r, 'a>(run: &'r Run<'a>) -> Vec<(OperationKind, &'r Target<'a>)> {
    run.schedule()
        .into_iter()
        .flat_map(|(operation_kind, targets)| targets.into_iter().map(move |target| (operation_kind, target)))
        .collect()
}

fn walk_playbook<'w, 'a>(
    run: &'w Run<'a>,
    operation_kind: OperationKind,
    target: &'w Target<'a>,
) -> Result<Walk<'w, 'a>> {
    let mut walk = Walk { run, target, registered: Vec::new(), expected: Vec::new() };
    if matches!(operation_kind, OperationKind::Join | OperationKind::Create) {
        walk.registered = registered_names(run.inputs.playbooks.steps(OperationKind::Prepare));
    }
    let steps = run.inputs.playbooks.steps(operation_kind);
    walk.registered.extend(registered_names(steps));
    walk.walk(steps).map(|()| walk)
}

impl Walk<'_, '_> {
    fn mentions_register(&self, text: &str) -> bool {
        text.split(|c: char| !c.is_alphanumeric() && c != '_').any(|word| self.registered.contains(&word))
    }

    fn is_predictable(&self, action: &Action) -> bool {
        let source = action.template_source().and_then(|name| self.run.inputs.playbooks.templates.source(name));
        !action.expressions().into_iter().chain(&source).any(|text| self.mentions_register(text))
    }
}

impl<'w> Walker<'w> for Walk<'w, '_> {
    fn applies(&mut self, step: &'w Step) -> Result<bool> {
        let is_uncertain = step.conditions.iter().any(|condition| self.mentions_register(condition));
        Ok(is_uncertain || step.applies(&self.target.scope())?)
    }

    fn visit(&mut self, step: &'w Step, task: &'w Task, position: Position) -> Result<()> {
        if !position.applies {
            return Ok(());
        }
        if self.is_predictable(&task.action) {
            dispatch::check(self.run, self.target, &task.action)
                .map_err(|problem| problem.at(&step.origin).during(&task.name))?;
        }
        if !position.is_in_rescue {
            self.expected.push(task);
        }
        Ok(())
    }
}
