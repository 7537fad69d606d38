//! The tasks of a roll, and of a defragmentation.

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
use crate::engine::playbook::UpkeepTask;
use crate::engine::target::Target;
use crate::etcd::Role;
use crate::host::{Step, Switch};
use crate::model::{CaRotation, Rolling, Survey, is_pod, waiting_place};
use crate::pki::Certificate;
use crate::plan::{Job, Roll};
use crate::problem::Result;

#[derive(Default)]
pub struct RollProgress {
    has_begun: Cell<bool>,
    /// Set while the host may have it.
    mark: RefCell<Option<Rolling>>,
    /// What each port must show from now on.
    pub renewed: RefCell<Vec<(Role, Certificate)>>,
    /// The task that the operation can't do without has succeeded.
    pub is_done: Cell<bool>,
}

pub async fn run(run: &Run<'_>, target: &Target<'_>, task: UpkeepTask) -> Result<bool> {
    match (task, target.job, target.job.roll()) {
        (UpkeepTask::Compact, ..) => defrag::compact(run).await,
        (UpkeepTask::Defragment, ..) => defrag::defragment(run, target).await,
        (UpkeepTask::RaftSnapshot, ..) => raft_snapshot::take(run, target).await,
        (UpkeepTask::DowngradeEnable, Job::Downgrade(job), _) => downgrade::enable(run, target, job).await,
        (UpkeepTask::DowngradeEnable, ..) => Ok(false),
        (UpkeepTask::DowngradeCancel, ..) => downgrade::cancel(run, target).await,
        (UpkeepTask::InstallSoftware, ..) => {
            stage::install(run, target).await?;
            target.progress.roll.is_done.set(true);
            Ok(true)
        }
        (UpkeepTask::PutBack, Job::Settle(settlement), _) => restart::put_back(run, target, &settlement.mark).await,
        (UpkeepTask::PutBack, ..) => match target.progress.roll.mark.take() {
            Some(mark) => restart::put_back(run, target, &mark).await,
            None => Ok(false),
        },
        (UpkeepTask::StageSoftware, _, None) => stage::fetch_for_rebuild(run, target).await,
        (.., None) => Ok(false),
        (UpkeepTask::StageSoftware, _, Some(roll)) => stage::stage(run, target, roll).await,
        (UpkeepTask::RenewCertificates, _, Some(roll)) => renew::renew(run, target, roll).await,
        (UpkeepTask::EditConfig, ..) => files::write(run, target, config_edits(target).await?).await,
        (UpkeepTask::RestartMember, _, Some(roll)) => restart::restart(run, target, roll).await,
        (UpkeepTask::VerifyMember, _, Some(roll)) => verify::as_planned(run, target, roll).await.map(|()| false),
        (UpkeepTask::WaitClusterVersion, ..) => {
            stage::await_cluster_version(run, target.config.version).await.map(|()| false)
        }
    }
}

/// Comes before any change that a roll makes on its host, whichever task makes it.
pub async fn begin(run: &Run<'_>, target: &Target<'_>) -> Result<()> {
    let (host, progress) = (&target.host, &target.progress.roll);
    let (Job::Roll(roll) | Job::Revive(roll)) = target.job else { return Ok(()) };
    if progress.has_begun.replace(true) {
        return Ok(());
    }
    if let Some(rotation) = &roll.authorities.rotation {
        host.note(CaRotation::PATH, rotation).await?;
    }
    if matches!(target.job, Job::Roll(_)) {
        let survey = host.survey().await?;
        let mark = mark(run, target, roll, &survey)?;
        progress.mark.replace(Some(mark.clone()));
        host.note(Rolling::PATH, &mark).await?;
        if is_pod(&roll.before.unit) && roll.restarts {
            // The old manifest goes back by way of the waiting place, like any other.
            let copy = format!("{}{}", mark.backups, waiting_place(&roll.before.unit));
            host.service(&roll.before.unit, &[Step::Switch(Switch::Keep { file: &roll.before.unit, copy: &copy })])
                .await?;
        }
        if let Some((program, process)) = running_program(&survey).filter(|_| roll.changes_software && !roll.moves) {
            // The file on disk may have been replaced since it started.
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

/// Its path and its process, unless it is in a container.
fn running_program(survey: &Survey) -> Option<(&str, u32)> {
    let found = survey.installation.as_ref().filter(|found| found.runtime().is_some_and(|one| !one.is_container()))?;
    found.process.as_ref().map(|process| (process.program.as_str(), process.pid))
}

fn mark(run: &Run<'_>, target: &Target<'_>, roll: &Roll, survey: &Survey) -> Result<Rolling> {
    Ok(Rolling {
        member_id: member_id(target)?,
        backups: files::backup_folder(run),
        process: Rolling::process_in(survey),
        before: roll.before.clone(),
        after: target.config.setup(),
        owned: if roll.moves { target.config.owned_paths() } else { Vec::new() },
        is_forward_only: roll.is_forward_only,
        image_before: roll.image_before.clone(),
        snapshot: run.first_snapshot().map(str::to_owned),
        ..Rolling::default()
    })
}

/// With the URL and the CAs that the member has from now on.
pub async fn enrol_as_planned(run: &Run<'_>, target: &Target<'_>) -> Result<()> {
    let route = certificates::admin_route(run, target, target.config.client.local_url.clone()).await?;
    run.live.enrol(member_id(target)?, route, true);
    Ok(())
}
