//! The tasks of a rolling update, and of a defragmentation.

mod downgrade;
mod edit_config;
mod mixed_tls_race;
mod raft_snapshot;
mod restart;
mod stage;
mod stored_members;
mod verify;

pub use self::edit_config::config_edits;
pub use self::stage::replace_on_new_member;
use super::data::defrag;
use super::files;
use super::tls::renew;
pub use super::tls::renew::renewed_files;
use crate::engine::Run;
use crate::engine::playbook::modules::RollingTask;
use crate::engine::target::Target;
use crate::plan::Operation;
use crate::problem::Result;

pub async fn run(run: &Run<'_>, target: &Target<'_>, task: RollingTask) -> Result<bool> {
    match (task, target.operation, target.operation.roll().or(target.operation.marked_roll())) {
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
            target.progress.is_done.set(true);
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
        (RollingTask::EditConfig, Operation::Renumber(renumbering), _) if renumbering.is_offline => {
            let changed = files::write(run, target, config_edits(target).await?).await?;
            edit_config::require_in_effect(target, &renumbering.roll).await?;
            target.progress.is_done.set(true);
            Ok(changed)
        }
        (RollingTask::EditConfig, ..) => files::write(run, target, config_edits(target).await?).await,
        (RollingTask::RestartMember, _, Some(roll)) => restart::restart(run, target, roll).await,
        (RollingTask::VerifyMember, _, Some(roll)) => verify::as_planned(run, target, roll).await.map(|()| false),
        (RollingTask::WaitClusterVersion, ..) => {
            stage::await_cluster_version(run, target.config.version).await.map(|()| false)
        }
    }
}
