//! The `service` task, which starts and stops a member's unit.

use crate::engine::tasks::verify_unit::own_data_dir;
use crate::engine::tasks::verify_unit::verified_unit;

use super::install::convert_container;
use super::tls::certificates;
use crate::engine::Event;
use crate::engine::Run;
use crate::engine::playbook::modules::ServiceState;
use crate::engine::target::Target;
use crate::engine::tasks::restart::reason_to_stop;
use crate::engine::tasks::restart::run_with_stop;
use crate::etcd::Route;
use crate::host::Step;
use crate::model::EtcdInstance;
use crate::plan::{Operation, OperationKind};
use crate::problem::Result;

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
    let has_started_cluster = is_initial_member && progress.service.has_started.get();
    let runs_our_config = is_set_up_now && !progress.files.are_rolled_back.get() && !has_started_cluster;
    let replaced_container = convert_container::replaced_container(target).filter(|_| stops && starts);
    if replaced_container.is_some() && runs_our_config {
        convert_container::write_unit(run, target).await?;
    }
    // A reload of systemd is slow, so skip it if the trial start has already loaded this unit.
    let is_loaded = target.join().is_some() && progress.service.started_at.get().is_some() && state.is_as_loaded;
    if starts && runs_our_config && !is_loaded {
        target.host.service(&config.unit, &[Step::Reload]).await?;
    }
    let unit = if starts && runs_our_config { Some(verified_unit(target, &target.start()).await?) } else { None };

    let (data_dir, copy) = (config.host_data_dir(), format!("{}/data", run.backups));
    let members_own = target.facts.instance().filter(|_| target.join().is_none()).map(EtcdInstance::stores);
    let stores = members_own.unwrap_or_else(|| vec![format!("{data_dir}/member")]);
    let mut steps = Vec::new();
    if stops {
        match replaced_container {
            Some(container) => steps.extend(convert_container::steps_in_place_of_a_stop(target, container)),
            None => steps.push(Step::Stop),
        }
        steps.extend(stores.iter().filter(|_| copy_data).map(|folder| Step::Copy { folder, into: &copy }));
    }
    steps.extend(unit.as_ref().filter(|_| target.join().is_some()).map(|unit| own_data_dir(unit, &data_dir)));
    // The unit itself may be among the files that were put back.
    steps.extend((starts && progress.files.are_rolled_back.get()).then_some(Step::Reload));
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
        steps.push(Step::EndInitialState { log_folder: &log_folder, config_file: &config.config_file });
    }
    if steps.is_empty() {
        return Ok(false);
    }
    // The quorum check still uses the old route, so the new one is only prepared here.
    let new_route = match progress.member.id.get() {
        Some(id) if starts && target.join().is_none() => {
            Some((id, route_after_start(run, target, runs_our_config).await?))
        }
        _ => None,
    };
    progress.service.has_started.set(progress.service.has_started.get() || starts);
    let outcome = if stops {
        run_with_stop(run, target, &config.unit, &steps, reason_to_stop(target, starts)).await
    } else {
        if starts {
            run.gate.note_change();
        }
        let started = target.host.service(&config.unit, &steps).await;
        started.map(|started_at| progress.service.started_at.set(started_at.or(progress.service.started_at.get())))
    };
    if let Some((id, route)) = new_route
        && (!stops || progress.service.has_restarted.get())
    {
        run.gate.live.add_route(id, route, true);
    }
    outcome?;
    if stops && copy_data {
        run.inputs.listener.on_event(&Event::Saved {
            host: target.host_name(),
            what: "copy of the data, with the v2 keys",
            path: &copy,
        });
    }
    Ok(true)
}

async fn route_after_start(run: &Run<'_>, target: &Target<'_>, runs_our_config: bool) -> Result<Route> {
    let route_as_found = || run.inputs.connected.route(target.host_name(), None);
    let route_as_planned = || certificates::admin_route(run, target, target.config.client.local_url.clone());
    let has_new_address = run.inputs.plan.has(OperationKind::Renumber);
    match target.operation {
        Operation::Restore(_) => route_as_planned().await,
        Operation::Recover(_) if has_new_address => route_as_planned().await,
        _ if runs_our_config => certificates::admin_route(run, target, route_as_found()?.url).await,
        _ => route_as_found(),
    }
}
