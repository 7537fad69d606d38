//! Runs the files in `tests/scenarios`. Each has a state, a line `----`, and the expected plan or refusal.
//!
//! `SCALEUP_REWRITE_SCENARIOS=1` rewrites the expected halves. `model/notation.rs` defines how a state is written. Its
//! command may end in `--limit h1,h2`.

use std::fs;
use std::path::{Path, PathBuf};

use super::limit;
use super::model::Model;
use super::model::notation::parse;
use super::model::run::run;
use crate::plan::Operation;
use crate::problem::Problem;
use crate::wording::{count, joined};

const DIVIDER: &str = "\n----\n";
const REWRITE: &str = "SCALEUP_REWRITE_SCENARIOS";

fn operation_line(operation: &Operation) -> String {
    let note = |is_so: bool, text: &str| is_so.then(|| text.to_owned());
    let notes = match operation {
        Operation::Join(join) => vec![
            Some(format!("voters {} → {}", join.voters_before, join.voters_before + 1)),
            note(join.as_learner, "as a learner first"),
            note(join.is_registered, "resumed"),
            note(join.costs_quorum, "no quorum until it is up"),
        ],
        Operation::Remove(removal) => vec![
            Some(if removal.is_learner {
                "a learner".into()
            } else {
                format!("voters {} → {}", removal.voters_before, removal.voters_before - 1)
            }),
            note(removal.is_leader, "the leader"),
            removal.unhealthy_reason.clone(),
        ],
        Operation::Convert(conversion) => vec![
            Some(format!("{} → {}", conversion.stored_peer_url, conversion.config.peer.url)),
            note(conversion.needs_restart, "restarts"),
        ],
        Operation::Retire(retirement) => {
            retirement.data.iter().map(|path| Some(format!("sets {path} aside"))).collect()
        }
        Operation::Start(start) => vec![note(start.is_running, "already running")],
        Operation::Recover(force_single) => vec![note(force_single.may_lose_writes, "may lose writes")],
        _ => Vec::new(),
    };
    let line = format!("{:7} {}  {}", operation.kind(), operation.subject(), joined(notes.into_iter().flatten(), "; "));
    line.trim_end().to_owned()
}

fn problem_lines(label: &str, problem: &Problem) -> Vec<String> {
    let evidence = problem.evidence.iter().map(|line| format!("  | {line}"));
    let remedy = problem.remedy.iter().map(|remedy| format!("  {remedy}"));
    [format!("{label}: {problem}")].into_iter().chain(evidence).chain(remedy).collect()
}

fn outcome(model: &Model, outside_limit: &[usize]) -> Vec<String> {
    let plan = match model.plan_with_limit(outside_limit) {
        Ok(plan) => plan,
        Err(blockers) => return blockers.iter().flat_map(|one| problem_lines("refused", &one.explain())).collect(),
    };
    let mut lines: Vec<String> = plan.all_operations().map(operation_line).collect();
    if plan.all_operations().count() > plan.operations.len() {
        lines.insert(plan.operations.len(), "then, after checking the cluster again:".into());
    }
    lines.push(format!("afterwards: {}", count(plan.voters_after, "voter")));
    lines.extend(plan.warnings.iter().flat_map(|warning| problem_lines("warning", warning)));
    lines
}

/// Returns what is wrong with a scenario, or `None` if it passes.
fn fault(path: &Path) -> Option<String> {
    let (name, text) = (path.file_name().unwrap().display(), fs::read_to_string(path).unwrap());
    let Some((state, expected)) = text.split_once(DIVIDER) else { return Some(format!("{name} has no line ----")) };
    let (unlimited, chosen) = state.rsplit_once(" --limit ").unzip();
    let model = parse(unlimited.unwrap_or(state));
    let outside_limit = chosen.map(|chosen| limit::outside_limit(&model, chosen)).unwrap_or_default();
    // Check the safety rules first, so that a rewrite never records an unsafe plan as expected.
    if let Err(rule) =
        run(&model).and_then(|_| chosen.map(|_| limit::run_with_limit(&model, &outside_limit)).transpose())
    {
        return Some(format!("{name} breaks a rule: {rule}"));
    }
    let actual = outcome(&model, &outside_limit).join("\n") + "\n";
    if std::env::var_os(REWRITE).is_some() {
        fs::write(path, [state, DIVIDER, &actual].concat()).unwrap();
        return None;
    }
    let diff = similar::TextDiff::from_lines(expected, &actual).unified_diff().to_string();
    (actual != expected).then(|| format!("{name} differs; if that is right, set {REWRITE}=1\n{diff}"))
}

#[test]
fn each_scenario_gets_the_plan_that_is_written_in_it() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/scenarios");
    let mut paths: Vec<PathBuf> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    assert!(!paths.is_empty(), "there are no scenarios");
    let faults: Vec<String> = paths.iter().filter_map(|path| fault(path)).collect();
    assert!(faults.is_empty(), "\n{}", faults.join("\n"));
}
