//! The JSON events and the metrics that only a run with hosts prints.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use serde_json::json;

use super::{observation_of, pinned, spec_of};
use crate::engine::{Event, FileChange, Listener, Preview, Verdict};
use crate::etcd::Comparison;
use crate::etcd::comparison::Method;
use crate::model::{Cluster, HoldId, Observation, Observed};
use crate::plan;
use crate::plan::{Awaited, Blocker, GuardVerdict, Holds, OperationKind, PreflightBlocker};
use crate::problem::Problem;
use crate::reconcile::Ending;
use crate::report::{Format, GuardStep, Report, SavedSnapshot, Status};
use crate::spec::ClusterSpec;

const IS_PRINTER: &str = "SCALEUP_TEST_IS_PRINTER";

/// A report writes past the harness's capture, so the calling test is run again as a child. That one gets nothing.
fn printed(format: Format, print: impl FnOnce(&Report)) -> Option<String> {
    const FENCE: &str = "\n--------\n";
    if std::env::var_os(IS_PRINTER).is_some() {
        print!("{FENCE}");
        print(&Report::new(format, 0));
        print!("{FENCE}");
        return None;
    }
    let mut child = Command::new(std::env::current_exe().unwrap());
    child.args(["--exact", "--nocapture", std::thread::current().name().unwrap()]).env(IS_PRINTER, "1");
    let output = child.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Some(String::from_utf8(output.stdout).unwrap().split(FENCE).nth(1).unwrap().to_owned())
}

#[track_caller]
fn assert_prints(fixture: &str, print: impl FnOnce(&Report)) {
    if let Some(output) = printed(Format::Json, print) {
        pinned::assert_has_events(fixture, &pinned::json(&format!("events/{fixture}")), &output);
    }
}

fn lab(edits: &[&str]) -> (ClusterSpec, Observation) {
    let (_, spec) = spec_of("[etcd]\nh1\nh2\nh4\n[old_etcd]\nh3\n[masters]\nh4");
    let observation = observation_of(&pinned::facts(&json!(edits)), &spec);
    (spec, observation)
}

fn verified_status() -> Status {
    let (spec, observation) = lab(&["held", "full"]);
    let now = observation.host("h1").unwrap().basic_facts.system.clock.now;
    let values = [("h1".into(), 5), ("h2".into(), 5)].into();
    let comparison = Comparison { revision: 9, method: Method::Hash, values, agree: true, ..Comparison::default() };
    let cluster = Cluster { comparison: Some(Observed::Known(comparison)), ..observation.cluster.clone().unwrap() };
    Status::of(&spec, &observation, &cluster, now)
}

#[test]
fn a_status_has_its_fields() {
    assert_prints("status.json", |report| report.statuses(&[(report, Some(&verified_status()))]));
}

#[test]
fn the_metrics_have_their_names_labels_and_values() {
    let Some(output) = printed(Format::Prometheus, |report| report.statuses(&[(report, Some(&verified_status()))]))
    else {
        return;
    };
    for line in pinned::lines("events/metrics.txt") {
        let is_there =
            |printed: &str| line.strip_suffix("<number>").map_or(printed == line, |s| printed.starts_with(s));
        let name = line.split(['{', ' ']).next().unwrap();
        assert!(output.lines().any(is_there) && output.contains(&format!("# TYPE {name} gauge\n")), "{line}\n{output}");
    }
}

#[test]
fn the_events_of_a_run_have_their_fields() {
    assert_prints("run.json", |report| {
        let (operation_kind, host, task) = (OperationKind::Join, "h4", "Start etcd");
        let (spec, observation) = lab(&[]);
        let plan = plan::plan(&spec, &observation).unwrap();
        let files = vec![FileChange { path: "/etc/etcd/etcd.conf".into(), is_new: true, diff: Some("+a\n".into()) }];
        let preview = Preview { operation_kind, host: host.into(), update_number: 0, tasks: vec![task.into()], files };
        report.plan(&plan.cluster_in(&observation), &plan, &[preview], false);

        report.waiting(host);
        report.awaiting(&[host.into()], Duration::from_secs(600));
        report.on_event(&Event::OperationStarted { operation_kind, host, tasks: 7 });
        report.on_event(&Event::TaskStarted { operation_kind, host, task });
        report.on_event(&Event::Transfer { host, bytes: 1, expected_bytes: 2, attempt: 3 });
        for result in [Verdict::Ok, Verdict::Changed, Verdict::Failed] {
            report.on_event(&Event::TaskFinished { operation_kind, host, task, result });
        }
        report.on_event(&Event::OperationFinished { operation_kind, host, ok: false, seconds: 1.5 });
        report.on_event(&Event::Saved { host, what: "a snapshot", path: "/var/backups/scaleup/a" });
        let problem = Problem::new("cause").at(host).during(task).evidence(["line".into()]).remedy("remedy");
        report.on_event(&Event::Warning(&problem));
        report.warnings(&[Problem::new("cause")]);
        report.stopping();
        report.errors(&[problem], Some("state"), 1);
        report.ending(Ending::Changed { voters: 3, took: Duration::ZERO }, 0);
        for ending in [Ending::Unchanged, Ending::UnchangedWithinLimit, Ending::UnchangedAsChosen, Ending::Unmanaged] {
            report.ending(ending, 0);
        }
        report.bundle(Path::new("bundle.crt"));
        let (path, host) = ("etcd.db".into(), host.into());
        report.snapshot(&SavedSnapshot { path, host, revision: Some(9), possibly_stale: false, bytes: Some(544) });
    });
}

#[test]
fn the_events_of_a_guard_have_their_fields() {
    assert_prints("guard.json", |report| {
        let verdict = GuardVerdict {
            other_clusters: Default::default(),
            host: "h1".into(),
            may_go_down: false,
            role: Some("voter"),
            voters: 4,
            quorum: 3,
            remaining: vec!["h2".into()],
            held: vec!["h3".into()],
            unhealthy: vec!["h4".into()],
            objections: Vec::new(),
            is_final: false,
            transferee: None,
        };
        report.verdict(&verdict, true);
        let hold = &HoldId::parse("0a").unwrap();
        for step in [
            GuardStep::Queued { reason: "reason" },
            GuardStep::Held { hold },
            GuardStep::LeaderMoved { to: "h2" },
            GuardStep::CommandFinished { exit_status: 5 },
            GuardStep::Rebooting,
            GuardStep::Waiting { awaits: Awaited::Command },
            GuardStep::Waiting { awaits: Awaited::Reboot },
            GuardStep::Waiting { awaits: Awaited::Health },
            GuardStep::Released { hold },
        ] {
            report.guard_step("h1", &step);
        }
        report.guard_plan("h1", &["hold it".into()]);
        report.holds(&Holds::of(&lab(&["held"]).1).active);
        report.manifests("kind: Deployment\n");
        report.guard_finished(true, 5);
        report.guard_finished(false, 0);
    });
}

#[test]
fn no_blocker_loses_its_code() {
    let pinned = include_str!("../../tests/surface/blocker-codes.txt").lines();
    let lost: Vec<&str> = pinned.filter(|code| !crate::plan::blocker_codes().contains(code)).collect();
    assert_eq!(lost, Vec::<&str>::new());
    assert_eq!(json!(Blocker::from(PreflightBlocker::NoSpace).explain())["code"], "no_space");
}
