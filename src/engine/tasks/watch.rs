//! Notices when etcd exits while a task waits for it, and explains why from its log.

use crate::engine::target::Target;
use crate::engine::tasks::install::convert_container;
use crate::etcd::Url;
use crate::host::{Excerpt, log_place};
use crate::model::{CrashCause, is_pod};
use crate::plan::Operation;
use crate::problem::{Problem, Result};
use std::time::Duration;

const WATCH_INTERVAL: Duration = Duration::from_millis(300);
/// The port of a trial start's made-up peer. Nothing listens on it.
pub const UNUSED_PEER_PORT: u16 = 1;

/// Runs `work`, but fails at once if the unit stops or restarts. Any failure gets the relevant lines of the journal.
pub async fn watched<T>(target: &Target<'_>, work: impl Future<Output = Result<T>>) -> Result<T> {
    let result = tokio::select! {
        biased;
        result = work => result,
        problem = death(target) => Err(problem),
    };
    match result {
        Err(problem) => {
            let Excerpt { lines, cause } = excerpt(target).await;
            Err(problem.evidence(lines).remedy(advice(target, cause)))
        }
        ok => ok,
    }
}

fn advice(target: &Target<'_>, cause: Option<CrashCause>) -> String {
    let (unit, config) = (convert_container::runner(target), target.config);
    let see_log = format!("See {} on the host.", log_place(unit));
    // If this run wrote the config, the fix belongs in the inventory: the file is rolled back, or the next run rewrites
    // it.
    let settings = if target.operation.sets_up_member() || target.operation.roll().is_some() {
        "the inventory"
    } else if config.config_file.is_empty() || is_pod(unit) {
        unit
    } else {
        &config.config_file
    };
    if let Some(remedy) = cause.and_then(|cause| cause.remedy(settings)) {
        return format!("{remedy} {see_log}");
    }
    match way_past_damage(target) {
        Some(way) if cause == Some(CrashCause::DamagedData) => {
            format!("The member's data is damaged: {way}. {see_log}")
        }
        Some(way) => format!("{see_log} If the member's data is damaged, {way}."),
        None => see_log,
    }
}

fn way_past_damage(target: &Target<'_>) -> Option<String> {
    let host = target.host_name();
    let voters =
        target.facts.local_view().map(|local_view| local_view.members.iter().filter(|one| !one.is_learner).count());
    Some(match (target.operation, voters) {
        (Operation::Start(_), Some(1)) => "`scaleup recover --from-snapshot FILE` restores a snapshot".to_owned(),
        (Operation::Start(_), Some(2)) => {
            format!("`scaleup recover --replace {host}` rebuilds it from the other member")
        }
        (Operation::Start(_), _) => format!("--replace {host} rebuilds it from the others"),
        (Operation::Recover(_), _) => format!("`recover --replace {host}` recovers from the next surviving member"),
        _ => return None,
    })
}

async fn death(target: &Target<'_>) -> Problem {
    let mut first_pid = None;
    loop {
        tokio::time::sleep(WATCH_INTERVAL).await;
        let state = match target.host.service_state(convert_container::runner(target)).await {
            Ok(state) => state,
            Err(problem) => return problem.remedy("Check that the host is up."),
        };
        first_pid = first_pid.or(state.main_pid);
        if state.is_down || state.main_pid.is_some_and(|pid| Some(pid) != first_pid) {
            return Problem::new("etcd exited");
        }
    }
}

async fn excerpt(target: &Target<'_>) -> Excerpt {
    let since = target.progress.service.started_at.get().unwrap_or(target.facts.basic_facts.system.clock.now);
    target.host.journal_excerpt(convert_container::runner(target), since, is_trial_noise).await
}

/// Whether a line of the log is one of a trial start's complaints about its missing peer.
pub fn is_trial_noise(line: &str) -> bool {
    let phantom = Url::loopback(false, UNUSED_PEER_PORT).address.with_port(UNUSED_PEER_PORT);
    line.match_indices(&phantom).any(|(at, _)| !line[at + phantom.len()..].starts_with(|c: char| c.is_ascii_digit()))
}
