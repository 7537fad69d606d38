//! Starting and stopping a member's unit, and noticing when it dies.

use std::time::Duration;

use super::install::{convert_container, trial_start};
use super::tls::certificates;
use crate::engine::playbook::ServiceState;
use crate::engine::target::{Start, Target};
use crate::engine::{Event, Run, quorum_gate};
use crate::etcd::settings::variable_name;
use crate::etcd::{Feature, Role, Settings};
use crate::host::{Excerpt, Step, log_place};
use crate::model::{CrashCause, EtcdInstance, Unit, is_pod};
use crate::plan::Operation;
use crate::plan::quorum::Change;
use crate::problem::{Problem, Result};

const WATCH_INTERVAL: Duration = Duration::from_millis(300);

pub async fn unit(target: &Target<'_>) -> Result<Option<Unit>> {
    Ok(target.host.basic_facts().await?.units.into_iter().find(|unit| unit.name == target.config.unit))
}

/// The `service` task: starts, stops, enables or disables the member's unit, with a quorum check before any stop. With
/// `copy_data`, the data is copied while etcd is stopped. Returns whether anything changed.
pub async fn ensure(
    run: &Run<'_>,
    target: &Target<'_>,
    wanted: Option<ServiceState>,
    enabled: Option<bool>,
    copy_data: bool,
) -> Result<bool> {
    let (config, progress) = (target.config, &target.progress);
    let state = target.host.service_state(&config.unit).await?;
    let stays_down = state.is_down && !state.awaits_restart;
    let stops = wanted == Some(ServiceState::Restarted) || wanted == Some(ServiceState::Stopped) && !stays_down;
    let starts = wanted == Some(ServiceState::Restarted) || wanted == Some(ServiceState::Started) && state.is_down;
    // Only files that this run wrote are checked against the plan.
    let is_set_up_now = target.conversion().is_some() || target.join().is_some_and(|join| !join.has_own_data);
    let is_initial_member = matches!(target.operation, Operation::Create(_));
    // An initial member's first start changes its `initial-cluster-state`, so its config is not checked after that.
    let has_founded = is_initial_member && progress.has_started.get();
    let runs_our_config = is_set_up_now && !progress.has_old_files_back.get() && !has_founded;
    let replaced_container = convert_container::replaced_container(target).filter(|_| stops && starts);
    if replaced_container.is_some() && runs_our_config {
        convert_container::write_unit(run, target).await?;
    }
    // A reload of systemd is slow, so skip it if the trial start has already loaded this unit.
    let is_loaded = target.join().is_some() && progress.started_at.get().is_some() && state.is_as_loaded;
    if starts && runs_our_config && !is_loaded {
        target.host.service(&config.unit, &[Step::Reload]).await?;
    }
    let unit = if starts && runs_our_config { Some(verified_unit(target, &target.start()).await?) } else { None };

    let (data_dir, copy) = (config.host_data_dir(), format!("{}/data", run.backups));
    let members_own = target.facts.instance().filter(|_| target.join().is_none()).map(EtcdInstance::stores);
    let stores = members_own.unwrap_or_else(|| vec![format!("{data_dir}/member")]);
    let mut steps = Vec::new();
    let change = if starts {
        |is_healthy| Change::RestartVoter { is_healthy }
    } else {
        |is_healthy| Change::StopVoter { is_healthy }
    };
    let clear_the_way = async || if stops { quorum_gate::before_stop(run, target, change).await } else { Ok(()) };
    clear_the_way().await?;
    if stops {
        progress.has_restarted.set(true);
        match replaced_container {
            Some(container) => steps.extend(convert_container::steps_in_place_of_a_stop(target, container)),
            None => steps.push(Step::Stop),
        }
        steps.extend(stores.iter().filter(|_| copy_data).map(|folder| Step::Copy { folder, into: &copy }));
    }
    steps.extend(unit.as_ref().filter(|_| target.join().is_some()).map(|unit| own_data_dir(unit, &data_dir)));
    // The unit itself may be among the files that were put back.
    steps.extend((starts && progress.has_old_files_back.get()).then_some(Step::Reload));
    let may_be_empty = target.join().is_some_and(|join| !join.has_own_data) || is_initial_member;
    steps.extend(starts.then_some(if may_be_empty { Step::FirstStart } else { Step::Start }));
    steps.extend(
        enabled
            .filter(|enabled| *enabled != state.is_enabled)
            .map(|enabled| if enabled { Step::Enable } else { Step::Disable }),
    );
    // Set `initial-cluster-state` to `existing` in the same script, which runs to its end even if scaleup is killed.
    let log_folder = config.host_log_folder();
    if is_initial_member && (starts || wanted == Some(ServiceState::Started)) {
        steps.push(Step::EndFounding { log_folder: &log_folder, config_file: &config.config_file });
    }
    if steps.is_empty() {
        return Ok(false);
    }
    if let Some(id) = progress.member_id.get().filter(|_| starts && target.join().is_none()) {
        let route_as_found = || run.inputs.connected.route(target.host_name(), None);
        let route = match target.operation {
            Operation::Restore(_) => certificates::admin_route(run, target, config.client.local_url.clone()).await?,
            _ if runs_our_config => certificates::admin_route(run, target, route_as_found()?.url).await?,
            _ => route_as_found()?,
        };
        run.live.enrol(id, route, true);
    }
    run.touched.set(run.touched.get() || stops || starts);
    progress.has_started.set(progress.has_started.get() || starts);
    let started_at = target.host.service_checked(&config.unit, &steps, clear_the_way).await?;
    progress.started_at.set(started_at.or(progress.started_at.get()));
    if stops && copy_data {
        run.inputs.listener.hear(&Event::Saved {
            host: target.host_name(),
            what: "copy of the data, with the v2 keys",
            path: &copy,
        });
    }
    Ok(true)
}

pub fn own_data_dir<'a>(unit: &'a Unit, path: &'a str) -> Step<'a> {
    Step::OwnFolder { path, user: unit.user.as_deref().unwrap_or("root") }
}

/// Returns the unit, after checking that it would start etcd with the planned settings. A drop-in, a flag or a template
/// could override them.
pub async fn verified_unit(target: &Target<'_>, start: &Start<'_>) -> Result<Unit> {
    let config = start.config;
    let missing = || {
        Problem::new(format!("{} is missing or masked", config.unit))
            .remedy(format!("If it is masked, run `systemctl unmask {}`.", config.unit))
    };
    let unit = unit(target).await?.ok_or_else(missing)?;

    let mut wanted = Settings::default();
    wanted.set("name", &config.name);
    wanted.set("data-dir", &config.data_dir);
    wanted.set("initial-advertise-peer-urls", &config.peer.url);
    wanted.set("initial-cluster", &start.initial_cluster);
    wanted.set("initial-cluster-state", start.state);
    wanted.set("config-file", "");
    let mut actual = unit.settings.clone();
    actual.set("data-dir", EtcdInstance { unit: Some(unit.clone()), process: None }.data_dir());
    let mut differences: Vec<String> =
        (wanted.iter().filter(|(key, value)| actual.get(key).unwrap_or_default() != *value))
            .map(|(key, value)| {
                format!("{} would be `{}`, not `{value}`", variable_name(key), actual.get(key).unwrap_or_default())
            })
            .collect();
    let doubled = unit.doubled_settings.iter().filter(|_| config.version.has(Feature::StrictFlags));
    differences
        .extend(doubled.map(|key| format!("--{key} and {} would both be set, which etcd refuses", variable_name(key))));
    differences.extend(actual.is_on("force-new-cluster").then(|| "force-new-cluster would be on".to_owned()));
    for role in Role::BOTH
        .into_iter()
        .filter(|role| config.endpoint(*role).tls.as_ref().is_some_and(|tls| tls.client_cert_auth))
    {
        differences.extend(
            (!actual.demands_certificates(role, config.version))
                .then(|| format!("the {} port would ask for no certificate", role.port_name())),
        );
    }
    if differences.is_empty() {
        target.host.let_in(&unit, &config.conf_dir, &config.paths_read()).await?;
        return Ok(unit);
    }
    Err(Problem::new(format!(
        "{} would not start etcd with the settings written to {}",
        config.unit, config.config_file
    ))
    .evidence(differences)
    .remedy(match is_pod(&config.unit) {
        true => "Remove what overrides them, in the manifest or in a template of your own.".to_owned(),
        false => format!("Remove what overrides them: see `systemctl cat {}`, `systemctl show-environment`, and any template of your own.", config.unit),
    }))
}

/// Runs `work`, but fails at once if the unit stops or restarts. Any failure gets the relevant lines of the journal.
pub async fn watched<T>(target: &Target<'_>, work: impl Future<Output = Result<T>>) -> Result<T> {
    let result = tokio::select! {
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
        Some(way) if cause == Some(CrashCause::DamagedData) => format!("Its data is damaged: {way}. {see_log}"),
        Some(way) => format!("{see_log} If its data is damaged, {way}."),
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
        (Operation::Recover(_), _) => format!("`recover --replace {host}` takes the next survivor"),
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
    let since = target.progress.started_at.get().unwrap_or(target.facts.basic_facts.system.clock.now);
    target.host.journal_excerpt(convert_container::runner(target), since, trial_start::is_noise).await
}
