//! Runs a playbook. Several hosts run each task together, and a failure on one host fails the task for all.

use futures::future::join_all;
use tokio::time::Instant;

use crate::engine::Event;
use crate::engine::Preview;
use crate::engine::Run;
use crate::engine::Verdict;
use crate::engine::playbook::modules::Action;
use crate::engine::playbook::step::Body;
use crate::engine::playbook::step::Step;
use crate::engine::playbook::step::Task;
use crate::engine::postconditions::check_postconditions;
use crate::engine::target::Target;
use crate::engine::tasks::dispatch;
use crate::engine::tasks::install::check_ports::check_ports;
use crate::engine::tasks::outcome::Outcome;
use crate::input::jinja;
use crate::plan::OperationKind;
use crate::problem::{Problem, Result, all_or_problems};

const BARE_FAIL: &str = "fail_task";

type Played = Result<(), Vec<Problem>>;

pub async fn play(
    run: &Run<'_>,
    operation_kind: OperationKind,
    targets: &[&Target<'_>],
    previews: &[Preview],
) -> Played {
    let (listener, started) = (run.inputs.listener, Instant::now());
    for (host, update_number) in
        targets.iter().map(|target| (target.operation.subject(), target.operation.update_number()))
    {
        let tasks = previews
            .iter()
            .filter(|preview| {
                preview.operation_kind == operation_kind
                    && preview.host == host
                    && preview.update_number == update_number
            })
            .map(|preview| preview.tasks.len())
            .sum();
        listener.on_event(&Event::OperationStarted { operation_kind, host, tasks });
    }
    // prepare.yml changes no member, so it can be interrupted between any two of its top-level steps.
    let may_stop = operation_kind == OperationKind::Prepare;
    let mut played =
        run_steps(run, operation_kind, run.inputs.playbooks.steps(operation_kind), targets, may_stop).await;
    if played.is_ok() {
        played = all_or_problems(
            join_all(targets.iter().map(|target| check_postconditions(run, operation_kind, target))).await,
        )
        .map(drop);
    }
    for target in targets {
        let (host, seconds) = (target.operation.subject(), started.elapsed().as_millis() as f64 / 1000.0);
        listener.on_event(&Event::OperationFinished { operation_kind, host, ok: played.is_ok(), seconds });
    }
    played
}

async fn run_steps(
    run: &Run<'_>,
    operation_kind: OperationKind,
    steps: &[Step],
    targets: &[&Target<'_>],
    may_stop: bool,
) -> Played {
    for step in steps {
        if may_stop {
            run.inputs.interruption.check().map_err(|problem| vec![problem])?;
        }
        let decided =
            jinja::each_with_shared_limit(targets, |target| Ok(step.applies(&target.scope())?.then_some(*target)))?;
        let chosen: Vec<&Target<'_>> = decided.iter().flatten().copied().collect();
        match &step.body {
            Body::Task(task) => {
                for (skipped, _) in targets.iter().zip(&decided).filter(|(_, choice)| choice.is_none()) {
                    skipped.progress.register_skipped(task);
                }
                run_task(run, operation_kind, task, &chosen).await?;
            }
            Body::Block { .. } if chosen.is_empty() => {}
            Body::Block { tasks, rescue, always } => {
                let run_block = |steps| Box::pin(run_steps(run, operation_kind, steps, &chosen, false));
                let played = match run_block(tasks).await {
                    Err(problems) if !rescue.is_empty() => {
                        run_block(rescue).await.map_err(|more| with_later(problems, more))
                    }
                    played => played,
                };
                match (played, run_block(always).await) {
                    (Err(problems), Err(more)) => return Err(with_later(problems, more)),
                    (played, closing) => played.and(closing)?,
                }
            }
        }
    }
    Ok(())
}

async fn run_task(run: &Run<'_>, operation_kind: OperationKind, task: &Task, targets: &[&Target<'_>]) -> Played {
    if targets.is_empty() {
        return Ok(());
    }
    if let Action::Fail { msg: None } = task.action {
        return Err(vec![rethrown()]);
    }
    let (listener, name) = (run.inputs.listener, task.name.as_str());
    for target in targets {
        tracing::debug!(host = %target.operation.subject(), playbook = %operation_kind, task = name, "task started");
        listener.on_event(&Event::TaskStarted { operation_kind, host: target.operation.subject(), task: name });
    }
    let finish = |target: &Target<'_>, result: Result<Outcome, Vec<Problem>>| {
        let verdict = match &result {
            Ok(outcome) if outcome.failure.is_none() => {
                if outcome.changed {
                    Verdict::Changed
                } else {
                    Verdict::Ok
                }
            }
            _ => Verdict::Failed,
        };
        listener.on_event(&Event::TaskFinished {
            operation_kind,
            host: target.operation.subject(),
            task: name,
            result: verdict,
        });
        let outcome = result.as_ref().ok();
        target.progress.register(task, Outcome::registered(outcome));
        let problems = result.map_or_else(|problems| problems, |outcome| outcome.failure.into_iter().collect());
        problems
            .into_iter()
            .filter(|_| !task.ignore_errors)
            .map(|problem| problem.at(target.operation.subject()).during(name))
            .collect::<Vec<_>>()
    };
    let problems: Vec<Vec<Problem>> = if let Action::CheckPorts = task.action {
        targets.iter().zip(check_ports(run, targets).await).map(|(target, result)| finish(target, result)).collect()
    } else {
        join_all(targets.iter().map(async |target| {
            finish(target, dispatch::run(run, target, &task.action).await.map_err(|problem| vec![problem]))
        }))
        .await
    };
    all_or_problems::<()>(problems.into_iter().flatten().map(Err)).map(drop)
}

/// The error of a `fail` task with no message. At the end of a rescue it is dropped, since the first failure says more.
fn rethrown() -> Problem {
    Problem::new("the playbook reached a `fail` task").with_code(BARE_FAIL)
}

fn with_later(mut problems: Vec<Problem>, later: Vec<Problem>) -> Vec<Problem> {
    problems.extend(
        later
            .into_iter()
            .filter(|problem| problem.code != Some(BARE_FAIL))
            .map(|problem| problem.context("while cleaning up")),
    );
    problems
}
