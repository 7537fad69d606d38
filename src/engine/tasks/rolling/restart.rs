//! Restarts a member into its new setup, or back into its old one. Either is one script, which runs to its end.

use super::{edit_config, mixed_tls_race, stage, stored_members};
use crate::engine::Run;
use crate::engine::target::Target;
use crate::engine::tasks::begin_roll::begin_roll;
use crate::engine::tasks::member::wait;
use crate::engine::tasks::restart::reason_to_stop;
use crate::engine::tasks::restart::run_with_stop;
use crate::engine::tasks::tls::certificates;
use crate::etcd::{Role, Url};
use crate::gate::StopReason;
use crate::host::{Step, Switch};
use crate::model::{Rolling, Runtime, Unit};
use crate::plan::{Operation, Roll};
use crate::problem::{Problem, Result};

pub async fn restart(run: &Run<'_>, target: &Target<'_>, roll: &Roll) -> Result<bool> {
    let (host, config) = (&target.host, target.config);
    stored_members::refresh(run, target, roll).await?;
    begin_roll(run, target).await?;
    if roll.moves {
        host.provide_for_unit(config.user.as_deref(), None).await?;
    } else if !roll.settings.is_empty() {
        edit_config::require_in_effect(target, roll).await?;
    }
    if roll.moves || !roll.settings.is_empty() {
        let unit = Unit { name: config.unit.clone(), user: config.user.clone(), ..Unit::default() };
        host.grant_access(&unit, &config.conf_dir, &config.paths_read()).await?;
    }

    let (backups, version) = (&run.backup_folder(), &config.version.to_string());
    let (staged, owned) = (stage::staging_folder(config), config.owned_paths());
    let mut switches = Vec::new();
    if roll.moves {
        let old_unit = target.facts.instance().and_then(|found| found.unit.as_ref());
        let written = target.progress.files.written.borrow();
        let old = old_unit
            .iter()
            .flat_map(|unit| &unit.own_files)
            .filter(|file| !file.is_script && !written.contains(&file.path));
        switches.push(Switch::Retire);
        switches.extend(old.map(|file| Switch::Drop { file: &file.path, backups }));
        switches.push(Switch::Unit(&config.unit));
    }
    switches.extend(stage::installing(target, version, staged.as_deref(), backups).filter(|_| roll.changes_software));
    switches.extend(owner_changes(&owned, config.user.as_deref().filter(|_| roll.moves)));

    // The quorum check is skipped when all members move to a new CA together because the old one can issue nothing.
    // No member could then rejoin the others by itself.
    let restarts_all = matches!(target.operation, Operation::Revive(_)) && roll.pauses_writes;
    let reason = if restarts_all { StopReason::WholeCluster } else { reason_to_stop(target, true) };
    switch_and_restart(run, target, &roll.before.unit, (switches, roll.moves), reason).await?;
    certificates::connect_as_planned(run, target).await?;
    let listeners: Vec<Url> = config.client.listen_urls.iter().filter_map(|url| url.parse().ok()).collect();
    let again = async || switch_and_restart(run, target, &config.unit, (Vec::new(), false), reason).await;
    mixed_tls_race::require_plain_grpc(run, target, &listeners, again).await.map(|()| true)
}

fn owner_changes<'a>(paths: &'a [String], user: Option<&'a str>) -> impl Iterator<Item = Switch<'a>> {
    user.into_iter().flat_map(|user| paths.iter().map(move |path| Switch::ChangeOwner { path, user }))
}

/// Stops `unit`, applies `switches` and starts etcd, all in one script. If the member `moves` to another runtime, the
/// switches stop the old unit and select the new one.
async fn switch_and_restart(
    run: &Run<'_>,
    target: &Target<'_>,
    unit: &str,
    (switches, moves): (Vec<Switch<'_>>, bool),
    reason: StopReason,
) -> Result<()> {
    let steps: Vec<Step<'_>> = ((!moves).then_some(Step::Stop).into_iter())
        .chain(switches.into_iter().map(Step::Switch))
        .chain([Step::Reload])
        .chain(moves.then_some(Step::Enable))
        .chain([Step::Start])
        .collect();
    run_with_stop(run, target, unit, &steps, reason).await
}

/// Rolls a member back to the setup that `mark` records. It is restarted unless its old process still runs. Fails if
/// the cluster's version has risen, since the old etcd would not start.
pub async fn put_back(run: &Run<'_>, target: &Target<'_>, mark: &Rolling) -> Result<bool> {
    let (host, Rolling { before, after, backups, .. }) = (&target.host, mark);
    let unrestored =
        |problem: Problem| problem.remedy(format!("The next run tries again. The old files are in {backups}."));
    let basic_facts = host.basic_facts().await.map_err(unrestored)?;
    if mark.has_same_process(&basic_facts) && !mark.is_forward_only {
        let steps = [Step::Switch(Switch::Restore { backups }), Step::Reload];
        host.service(&before.unit, &steps).await.map_err(unrestored)?;
    } else if mark.is_forward_only || has_version_risen(run, target, mark).await {
        return go_forward(target, mark).await;
    } else {
        let (moves, version) = (before.runtime != after.runtime, &before.etcd_version.to_string());
        let mut switches =
            if moves { vec![Switch::Retire, Switch::Unit(&before.unit), Switch::Retire] } else { Vec::new() };
        let has_new_package = !moves && before.runtime == Runtime::Package && before.etcd_version != after.etcd_version;
        let manager = basic_facts.system.package_manager.filter(|_| has_new_package);
        switches.extend(manager.map(|manager| Switch::OldPackage { manager, version }));
        switches.push(Switch::Restore { backups });
        switches.extend(owner_changes(&mark.owned, before.user.as_deref()));
        switch_and_restart(run, target, &after.unit, (switches, moves), reason_to_stop(target, true))
            .await
            .map_err(unrestored)?;
    }
    target.progress.files.are_rolled_back.set(true);
    run.gate.live.add_route(target.member_id()?, run.inputs.connected.route(target.host_name(), None)?, true);
    if let Some(found) = target.facts.instance().filter(|_| target.progress.service.has_restarted.get()) {
        let again = async || {
            switch_and_restart(run, target, &before.unit, (Vec::new(), false), reason_to_stop(target, true)).await
        };
        mixed_tls_race::require_plain_grpc(run, target, &found.settings().listeners(Role::Client), again).await?;
    }
    // The cluster's version may have risen while the member was being stopped.
    let may_be_stranded = target.progress.service.has_restarted.get() && mark.is_to_next_series();
    if may_be_stranded && wait::healthy(run, target, None).await.is_err() && has_version_risen(run, target, mark).await
    {
        return go_forward(target, mark).await;
    }
    host.unmark(Rolling::PATH).await.map(|()| true)
}

/// Records that the roll can't be undone. Always returns an error, which tells the operator how to go forward.
async fn go_forward(target: &Target<'_>, mark: &Rolling) -> Result<bool> {
    target.host.note(Rolling::PATH, &Rolling { is_forward_only: true, ..mark.clone() }).await?;
    let series = mark.after.etcd_version.series();
    let problem = Problem::new(format!("the cluster's version has risen to {series}, so no older etcd would start"));
    Err(problem.remedy(format!(
        "The member can't be rolled back. Fix the cause, and run this again. To remove a bad setting, set it to null \
         in etcd_settings. Or rebuild the member with --replace {}.",
        target.host_name()
    )))
}

/// Whether the cluster's version has risen to the roll's new series. The members are asked first. If none answers, this
/// member's own log is read.
async fn has_version_risen(run: &Run<'_>, target: &Target<'_>, mark: &Rolling) -> bool {
    if !mark.is_to_next_series() {
        return false;
    }
    let logged = async { target.host.read_log(target.facts.instance()?).await.ok()??.ok()?.version };
    let version = match run.gate.live.cluster_version().await {
        None => logged.await,
        told => told,
    };
    version.is_some_and(|version| version >= mark.after.etcd_version.without_patch())
}
