//! The one way in which a task restarts or stops a member's etcd.

use crate::engine::Run;
use crate::engine::target::Target;
use crate::gate::StopReason;
use crate::host::Step;
use crate::problem::Result;

/// Returns the reason to give the gate for stopping the target's etcd, which `starts_again` in the same script or not.
pub fn reason_to_stop(target: &Target<'_>, starts_again: bool) -> StopReason {
    match target.progress.member.id.get() {
        None => StopReason::NotAMember,
        Some(member) if starts_again => StopReason::Restart { member, has_snapshot: target.has_snapshot() },
        Some(member) => StopReason::Stop(member),
    }
}

/// Runs steps of which one stops the target's etcd, as one script, and records that for the tasks that follow.
pub async fn run_with_stop(
    run: &Run<'_>,
    target: &Target<'_>,
    unit: &str,
    steps: &[Step<'_>],
    reason: StopReason,
) -> Result<()> {
    let progress = &target.progress;
    let started_at =
        run.gate.stop(&target.host, unit, steps, reason, || progress.service.has_restarted.set(true)).await?;
    progress.service.started_at.set(started_at.or(progress.service.started_at.get()));
    Ok(())
}
