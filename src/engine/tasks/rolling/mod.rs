//! The tasks of a rolling update, and of a defragmentation.

mod downgrade;
mod edit_config;
mod mixed_tls_race;
mod raft_snapshot;
mod restart;
mod stage;
mod stored_members;
mod verify;

use std::cell::{Cell, RefCell};

pub use self::edit_config::config_edits;
pub use self::stage::replace_on_newcomer;
pub use self::verify::store_peer_url;
use super::data::defrag;
pub use super::tls::renew::renewed_files;
use super::tls::{certificates, renew};
use super::{files, member_id};
use crate::engine::Run;
use crate::engine::playbook::RollingTask;
use crate::engine::target::Target;
use crate::etcd::Role;
use crate::host::{Step, Switch};
use crate::model::{BasicFacts, CaRotation, Rolling, is_pod, waiting_place};
use crate::pki::Certificate;
use crate::plan::{Operation, Roll};
use crate::problem::Result;

#[derive(Default)]
pub struct RollProgress {
    has_begun: Cell<bool>,
    /// The roll's marker. It is set for as long as the host may have it.
    mark: RefCell<Option<Rolling>>,
    /// The certificate that each port must present from now on.
    pub renewed: RefCell<Vec<(Role, Certificate)>>,
    /// True once the operation's essential task has succeeded.
    pub is_done: Cell<bool>,
}

pub async fn run(run: &Run<'_>, target: &Target<'_>, task: RollingTask) -> Result<bool> {
    match (task, target.operation, target.operation.roll()) {
        (RollingTask::Compact, ..) => defrag::compact(run).await,
        (RollingTask::Defragment, ..) => defrag::defragment(run, target).await,
        (RollingTask::RaftSnapshot, ..) => raft_snapshot::take(run, target).await,
        (RollingTask::DowngradeEnable, Operation::Downgrade(operation), _) => {
            downgrade::enable(run, target, operation).await
        }
        (RollingTask::DowngradeEnable, ..) => Ok(false),
        (RollingTask::DowngradeCancel, ..) => downgrade::cancel(run, target).await,
        (RollingTask::InstallSoftware, ..) => {
            stage::install(run, target).await?;
            target.progress.roll.is_done.set(true);
            Ok(true)
        }
        (RollingTask::PutBack, Operation::Settle(resumed_roll), _) => {
            restart::put_back(run, target, &resumed_roll.mark).await
        }
        (RollingTask::PutBack, ..) => match target.progress.roll.mark.take() {
            Some(mark) => restart::put_back(run, target, &mark).await,
            None => Ok(false),
        },
        (RollingTask::StageSoftware, _, None) => stage::fetch_for_rebuild(run, target).await,
        (.., None) => Ok(false),
        (RollingTask::StageSoftware, _, Some(roll)) => stage::stage(run, target, roll).await,
        (RollingTask::RenewCertificates, _, Some(roll)) => renew::renew(run, target, roll).await,
        (RollingTask::EditConfig, ..) => files::write(run, target, config_edits(target).await?).await,
        (RollingTask::RestartMember, _, Some(roll)) => restart::restart(run, target, roll).await,
        (RollingTask::VerifyMember, _, Some(roll)) => verify::as_planned(run, target, roll).await.map(|()| false),
        (RollingTask::WaitClusterVersion, ..) => {
            stage::await_cluster_version(run, target.config.version).await.map(|()| false)
        }
    }
}

/// Writes the roll's marker and saves what a rollback needs. Every task calls this before it changes the host in a
/// roll, and only the first call does anything.
pub async fn begin(run: &Run<'_>, target: &Target<'_>) -> Result<()> {
    let (host, progress) = (&target.host, &target.progress.roll);
    let (Operation::Roll(roll) | Operation::Revive(roll)) = target.operation else { return Ok(()) };
    if progress.has_begun.replace(true) {
        return Ok(());
    }
    if let Some(rotation) = &roll.authorities.rotation {
        host.note(CaRotation::PATH, rotation).await?;
    }
    if matches!(target.operation, Operation::Roll(_)) {
        let basic_facts = host.basic_facts().await?;
        let mark = mark(run, target, roll, &basic_facts)?;
        progress.mark.replace(Some(mark.clone()));
        host.note(Rolling::PATH, &mark).await?;
        if is_pod(&roll.before.unit) && roll.restarts {
            // A rollback restores the old manifest to its `waiting_place`, where any manifest waits for a start.
            let copy = format!("{}{}", mark.backups, waiting_place(&roll.before.unit));
            host.service(&roll.before.unit, &[Step::Switch(Switch::Keep { file: &roll.before.unit, copy: &copy })])
                .await?;
        }
        if let Some((program, process)) = running_program(&basic_facts).filter(|_| roll.changes_software && !roll.moves)
        {
            // Copy the running program from /proc, since the file on disk may have been replaced after etcd started.
            let (file, copy) = (format!("/proc/{process}/exe"), format!("{}{program}", mark.backups));
            host.service(&roll.before.unit, &[Step::Switch(Switch::Keep { file: &file, copy: &copy })]).await?;
        }
        if roll.moves {
            host.service(&target.config.unit, &[Step::Switch(Switch::Unmask)]).await?;
        }
    }
    run.touched.set(true);
    Ok(())
}

/// Returns the path and the process ID of the running etcd, or `None` if it is stopped or runs in a container.
fn running_program(basic_facts: &BasicFacts) -> Option<(&str, u32)> {
    let found = basic_facts.instance.as_ref().filter(|found| found.runtime().is_some_and(|one| !one.is_container()))?;
    found.process.as_ref().map(|process| (process.program.as_str(), process.pid))
}

fn mark(run: &Run<'_>, target: &Target<'_>, roll: &Roll, basic_facts: &BasicFacts) -> Result<Rolling> {
    Ok(Rolling {
        member_id: member_id(target)?,
        backups: files::backup_folder(run),
        process: Rolling::process_in(basic_facts),
        before: roll.before.clone(),
        after: target.config.setup(),
        owned: if roll.moves { target.config.owned_paths() } else { Vec::new() },
        is_forward_only: roll.is_forward_only,
        image_before: roll.image_before.clone(),
        snapshot: run.first_snapshot().map(str::to_owned),
        ..Rolling::default()
    })
}

/// From now on, connects to the member with its planned URL and CAs.
pub async fn enrol_as_planned(run: &Run<'_>, target: &Target<'_>) -> Result<()> {
    let route = certificates::admin_route(run, target, target.config.client.local_url.clone()).await?;
    run.live.enrol(member_id(target)?, route, true);
    Ok(())
}
