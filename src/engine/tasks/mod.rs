//! What each task does. A task checks first and then changes; a dry run reaches only `rehearse` and `pending_files`.

pub mod clients;
mod command;
pub mod data;
mod decommission;
pub mod files;
pub mod install;
mod member;
pub mod rolling;
mod service;
pub mod tls;
mod users;

use minijinja::Value;

pub use self::clients::ClientProgress;
use self::clients::kubeadm;
use self::data::{alarm, backup, recovery};
pub use self::files::PendingFile;
pub use self::install::check_ports::check_ports;
use self::install::{binary, bootstrap_pods, copy_layout, firewall, trial_start};
pub use self::member::wait::same_data;
use self::member::{add_promote, remove, undo_join, wait};
pub use self::tls::certificates::issue_ahead;
use self::tls::{certificates, key_deletion};
use super::Run;
use super::playbook::{Action, ClientTask, RollingTask};
pub use super::quorum_gate::{CHANGE_TIMEOUT, SEE_STATUS};
use super::target::Target;
use crate::etcd::MemberId;
use crate::input::jinja;
use crate::model::Runtime;
use crate::plan::Operation;
use crate::problem::{Problem, Result};
use crate::ssh::Output;

#[derive(Default)]
pub struct Outcome {
    pub changed: bool,
    /// The error of a command that ran and failed. It is kept here because that command still has output to register.
    pub failure: Option<Problem>,
    output: Option<Output>,
}

impl Outcome {
    /// Returns the value that `register` stores. `outcome` is `None` if the task ended with an error and no output.
    pub fn registered(outcome: Option<&Self>) -> Value {
        let (changed, failed) = outcome.map_or((false, true), |outcome| (outcome.changed, outcome.failure.is_some()));
        let Some(output) = outcome.and_then(|outcome| outcome.output.as_ref()) else {
            return minijinja::context! { changed, failed, skipped => false };
        };
        let [stdout, stderr] = [&output.stdout, &output.stderr]
            .map(|bytes| String::from_utf8_lossy(bytes).trim_end_matches('\n').to_owned());
        let stdout_lines: Vec<String> = stdout.lines().map(str::to_owned).collect();
        minijinja::context! { changed, failed, skipped => false, rc => output.status, stdout, stderr, stdout_lines }
    }
}

pub async fn run(run: &Run<'_>, target: &Target<'_>, action: &Action) -> Result<Outcome> {
    let connections = run.inputs.connections;
    let changed = match (action, target.operation) {
        (Action::SetAsideData, Operation::Retire(retirement)) => {
            backup::set_aside_retired(run, target, retirement).await?
        }
        (Action::MemberRemove, Operation::Remove(removal)) => remove::remove(run, target, removal).await?,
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
        (Action::WithdrawPods, Operation::Retire(leaver)) => {
            bootstrap_pods::withdraw(run, target, &leaver.bootstrap_files).await?
        }
        (Action::Client(task), Operation::Repoint(operation)) => {
            clients::Turn::new(run, target, operation)?.run(*task).await?
        }
        (Action::KubeadmConfig, Operation::Kubeadm(update)) => Box::pin(kubeadm::update(run, target, update)).await?,
        (Action::Users, Operation::Users(changes)) => Box::pin(users::change(run, changes)).await?,
        (Action::Auth, Operation::Auth(switch)) => Box::pin(users::switch(run, switch)).await?,
        (Action::Rolling(task), _) => Box::pin(rolling::run(run, target, *task)).await?,
        (Action::MemberUpdate, Operation::Roll(roll)) => rolling::store_peer_url(run, target, roll).await?,
        (Action::AlarmDisarm, Operation::Disarm(disarming)) => alarm::disarm(run, disarming.alarm).await?,
        (Action::Command(command), _) => return command::run(run, target, command).await,
        _ => run_anywhere(run, target, action).await?,
    };
    if matches!(action, Action::KubeadmConfig | Action::Users | Action::Auth | Action::DeleteCaKey) {
        target.progress.has_done_its_task.set(true);
    }
    Ok(Outcome { changed, ..Outcome::default() })
}

/// Runs the tasks that are not tied to one kind of operation. Returns whether anything changed.
async fn run_anywhere(run: &Run<'_>, target: &Target<'_>, action: &Action) -> Result<bool> {
    let config = target.config;
    let replaces_software = target.join().is_some_and(|join| join.replaces_version.is_some());
    Ok(match action {
        Action::Package | Action::Binary if replaces_software => rolling::replace_on_newcomer(run, target).await?,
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
        Action::TrialStop => trial_start::stop(target).await?,
        Action::MemberAdd => add_promote::add(run, target).await?,
        Action::MemberPromote => add_promote::promote(run, target).await?,
        Action::MemberUpdate => add_promote::update(run, target).await?,
        Action::MemberRemove => undo_join::remove(run, target).await?,
        Action::WaitCaughtUp { timeout } => wait::caught_up(run, target, *timeout).await.map(|()| false)?,
        Action::WaitHealthy { timeout } => wait::healthy(run, target, *timeout).await.map(|()| false)?,
        Action::VerifyData => wait::same_data(run, target).await.map(|()| false)?,
        Action::StopForGood => decommission::stop_for_good(run, target).await?,
        Action::Fail { msg } => return Err(Problem::new(text(target, msg.as_deref().unwrap_or_default())?)),
        // `CheckPorts` spans hosts, so playbook/run.rs calls it once for all of them. `run` has handled the rest.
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
pub fn rehearse(run: &Run<'_>, target: &Target<'_>, action: &Action) -> Result<()> {
    action.expressions().into_iter().try_for_each(|expression| text(target, expression).map(drop))?;
    let rendered =
        action.template_source().map(|source| run.inputs.playbooks.templates.render(source, &target.scope()));
    let rendered = rendered.transpose()?.unwrap_or_default();
    match action {
        Action::Template { dest, .. } => {
            files::in_its_format(run, target, &files::destination(dest, &target.scope())?, rendered).map(drop)
        }
        Action::PlacePods => bootstrap_pods::foreseen(run, target).map(drop),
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
        Action::Client(ClientTask::Files) => clients::files::foreseen(run, target).await,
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

fn text(target: &Target<'_>, template: &str) -> Result<String> {
    expand(template, &target.scope())
}

pub fn expand(template: &str, scope: &jinja::Scope) -> Result<String> {
    jinja::expand(template, scope).map_err(|problem| problem.remedy("Correct the expression, or define what it needs."))
}

fn flag(target: &Target<'_>, template: Option<&str>) -> Result<bool> {
    let Some(template) = template else { return Ok(false) };
    let value = text(target, template)?;
    crate::input::Value::Text(value.clone())
        .as_bool()
        .ok_or_else(|| Problem::new(format!("`{value}` is not true or false")).remedy("Correct the task."))
}

fn member_id(target: &Target<'_>) -> Result<MemberId> {
    target
        .progress
        .member_id
        .get()
        .ok_or_else(|| Problem::new("this host is not a member yet").remedy("Put member_add before this task."))
}
