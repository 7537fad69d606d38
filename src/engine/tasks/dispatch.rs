//! Finds the function for a task. A task checks first and then changes. A dry run reaches only `check` and
//! `pending_files`.

use super::clients::kubeadm;
use super::data::{alarm, backup, recovery};
use super::install::{binary, bootstrap_pods, copy_layout, firewall, trial_start};
use super::member::{add_promote, peer_url, remove, undo_join, wait};
use super::tls::{certificates, key_deletion};
use super::{clients, command, decommission, files, rolling, service, users};
use crate::engine::Run;
use crate::engine::playbook::modules::Action;
use crate::engine::playbook::modules::ClientTask;
use crate::engine::playbook::modules::RollingTask;
use crate::engine::target::Target;
use crate::engine::tasks::arguments::flag;
use crate::engine::tasks::arguments::text;
use crate::engine::tasks::files::PendingFile;
use crate::engine::tasks::outcome::Outcome;
use crate::model::Runtime;
use crate::plan::Operation;
use crate::problem::{Problem, Result};

pub async fn run(run: &Run<'_>, target: &Target<'_>, action: &Action) -> Result<Outcome> {
    let connections = run.inputs.connections;
    let changed = match (action, target.operation) {
        (Action::SetAsideData, Operation::Retire(retirement)) => {
            backup::set_aside_retired(run, target, retirement).await?
        }
        (Action::MemberRemove, Operation::Remove(removal)) => remove::remove(run, removal).await?,
        (Action::DeleteCaKey, Operation::DeleteCa(deletion)) => key_deletion::delete(run, target, deletion).await?,
        (Action::ForceSingleMember, Operation::Recover(force_single)) => {
            recovery::force_single_member(run, target, force_single).await?
        }
        (Action::SnapshotUnpack, Operation::Unpack(restoration)) => {
            connections.despite_drops(async || recovery::unpack(run, target, restoration).await).await?
        }
        (Action::SnapshotRestore, Operation::Restore(restoration)) => {
            recovery::restore(run, target, restoration).await?
        }
        (Action::PlacePods, Operation::PlacePods(wanted)) => bootstrap_pods::place(run, target, wanted).await?,
        (Action::WithdrawPods, Operation::Retire(leaving_member)) => {
            bootstrap_pods::withdraw(run, target, &leaving_member.bootstrap_files).await?
        }
        (Action::Client(task), Operation::Repoint(operation)) => {
            clients::updater::ClientUpdater::new(run, target, operation)?.run(*task).await?
        }
        (Action::KubeadmConfig, Operation::Kubeadm(update)) => Box::pin(kubeadm::update(run, target, update)).await?,
        (Action::Users, Operation::Users(changes)) => Box::pin(users::change(run, changes)).await?,
        (Action::Auth, Operation::Auth(switch)) => Box::pin(users::switch(run, switch)).await?,
        (Action::Rolling(task), _) => Box::pin(rolling::run(run, target, *task)).await?,
        (Action::AlarmDisarm, Operation::Disarm(disarming)) => alarm::disarm(run, disarming.alarm).await?,
        (Action::Command(command), _) => return command::run(run, target, command).await,
        _ => run_anywhere(run, target, action).await?,
    };
    if matches!(action, Action::KubeadmConfig | Action::Users | Action::Auth | Action::DeleteCaKey) {
        target.progress.is_done.set(true);
    }
    Ok(Outcome { changed, ..Outcome::default() })
}

/// Runs the tasks that are not tied to one kind of operation. Returns whether anything changed.
async fn run_anywhere(run: &Run<'_>, target: &Target<'_>, action: &Action) -> Result<bool> {
    let config = target.config;
    let replaces_software = target.join().is_some_and(|join| join.replaces_version.is_some());
    Ok(match action {
        Action::Package | Action::Binary if replaces_software => rolling::replace_on_new_member(run, target).await?,
        Action::Package => {
            let needs_restore_tool = matches!(target.operation, Operation::Unpack(_));
            match target.facts.basic_facts.system.package_manager.filter(|_| config.runtime == Runtime::Package) {
                Some(manager) => target.host.install_package(manager, config.version, needs_restore_tool).await?,
                None => false,
            }
        }
        Action::Binary => binary::install(run, target).await?,
        Action::Layout => copy_layout::copy(run, target).await?,
        Action::Image => match config.image.as_ref().filter(|_| config.engine.is_some()) {
            Some(image) => target.host.fetch_image(config.runtime, image).await?,
            None => false,
        },
        Action::Template { .. } | Action::Certificates | Action::CaKey => {
            files::write(run, target, pending_files(run, target, action).await?).await?
        }
        Action::RestoreFiles => files::restore(run, target).await?,
        Action::SetAsideData => backup::set_aside(run, target).await?,
        Action::Snapshot => run.inputs.connections.despite_drops(async || backup::snapshot(run, target).await).await?,
        Action::Service { state, enabled, copy_data } => {
            service::ensure(run, target, *state, *enabled, flag(target, copy_data.as_deref())?).await?
        }
        Action::OpenPorts => firewall::open_ports(run, target).await?,
        Action::TrialStart { src } => trial_start::start(run, target, src).await?,
        Action::TrialStop => trial_start::stop(run, target).await?,
        Action::MemberAdd => add_promote::add(run, target).await?,
        Action::MemberPromote => add_promote::promote(run, target).await?,
        Action::MemberUpdate => peer_url::store(run, target).await?,
        Action::MemberRemove => undo_join::remove(run, target).await?,
        Action::WaitCaughtUp { timeout } => wait::caught_up(run, target, *timeout).await.map(|()| false)?,
        Action::WaitHealthy { timeout } => wait::healthy(run, target, *timeout).await.map(|()| false)?,
        Action::VerifyData => wait::same_data(run, target).await.map(|()| false)?,
        Action::StopForGood => decommission::stop_for_good(run, target).await?,
        Action::Fail { msg } => return Err(Problem::new(text(target, msg.as_deref().unwrap_or_default())?)),
        // `CheckPorts` spans hosts, so playbook/play.rs calls it once for all of them. `run` has handled the rest.
        Action::CheckPorts
        | Action::AlarmDisarm
        | Action::Client(_)
        | Action::Rolling(_)
        | Action::DeleteCaKey
        | Action::KubeadmConfig
        | Action::Users
        | Action::Auth
        | Action::ForceSingleMember
        | Action::SnapshotUnpack
        | Action::SnapshotRestore
        | Action::PlacePods
        | Action::WithdrawPods
        | Action::Command(_) => false,
    })
}

/// Expands every expression and template that the task would, without touching a host.
pub fn check(run: &Run<'_>, target: &Target<'_>, action: &Action) -> Result<()> {
    action.expressions().into_iter().try_for_each(|expression| text(target, expression).map(drop))?;
    let rendered =
        action.template_source().map(|source| run.inputs.playbooks.templates.render(source, &target.scope()));
    let rendered = rendered.transpose()?.unwrap_or_default();
    match action {
        Action::Template { dest, .. } => {
            files::in_its_format(run, target, &files::destination(dest, &target.scope())?, rendered).map(drop)
        }
        Action::PlacePods => bootstrap_pods::pending_files(run, target).map(drop),
        Action::Service { copy_data, .. } => flag(target, copy_data.as_deref()).map(drop),
        Action::Command(command) => {
            command::words(target, command).and(command::delegate(run, target, command)).map(drop)
        }
        _ => Ok(()),
    }
}

/// Returns the files that a task would write, without writing them.
pub async fn pending_files(run: &Run<'_>, target: &Target<'_>, action: &Action) -> Result<Vec<PendingFile>> {
    match action {
        Action::Template { src, dest, mode } => {
            let content = run.inputs.playbooks.templates.render(src, &target.scope())?;
            files::pending_text(run, target, &files::destination(dest, &target.scope())?, content, *mode).await
        }
        Action::Client(ClientTask::Files) => clients::files::pending_files(run, target).await,
        Action::Rolling(RollingTask::EditConfig) => rolling::config_edits(target).await,
        Action::Rolling(RollingTask::RenewCertificates) => Ok(rolling::renewed_files(run, target).await?.0),
        Action::Layout => copy_layout::pending(target).await,
        Action::Certificates => certificates::pending(run, target).await,
        Action::CaKey => certificates::pending_ca_key(run, target).await,
        Action::PlacePods if let Operation::PlacePods(wanted) = target.operation => {
            bootstrap_pods::pending(run, target, wanted).await
        }
        _ => Ok(Vec::new()),
    }
}
