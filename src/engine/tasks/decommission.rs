//! Puts a host's etcd out of service.

use crate::engine::Run;
use crate::engine::target::Target;
use crate::gate::StopReason;
use crate::model::BasicFacts;
use crate::plan::{Operation, OperationKind};
use crate::problem::{Problem, Result};

pub async fn stop_for_good(run: &Run<'_>, target: &Target<'_>) -> Result<bool> {
    let basic_facts = target.host.basic_facts().await?;
    let (units, member) = (units_in_use(&basic_facts), target.progress.member.id.get());
    run.gate.stop_and_disable(&target.host, &units, member, stop_reason(run, target)?).await?;
    let found = target.host.basic_facts().await?.instance;
    if found.as_ref().is_some_and(|found| found.process.is_some()) {
        return Err(Problem::new("etcd is still running on this host")
            .remedy("Stop etcd yourself, and make sure that nothing restarts it."));
    }
    // Its data is moved or read next, and its volume may have gone since the plan was made.
    if let Some(found) = &found {
        target.host.require_mounted(found).await?;
    }
    target.progress.service.is_stopped_permanently.set(true);
    Ok(!units.is_empty())
}

/// A member may be stopped permanently only if it has been removed, its cluster has lost quorum, or the data that replaces
/// its own is ready.
fn stop_reason(run: &Run<'_>, target: &Target<'_>) -> Result<StopReason> {
    let (plan, Some(id)) = (run.inputs.plan, target.progress.member.id.get()) else {
        return Ok(StopReason::NotAMember);
    };
    // Copies may be healthy through their original, which doesn't need them.
    if run.inputs.cluster.has_copies() {
        return Ok(StopReason::WholeCluster);
    }
    if plan.has(OperationKind::Restore) {
        let is_set_up_again = plan
            .operations
            .iter()
            .any(|operation| matches!(operation, Operation::Prepare(_)) && operation.subject() == target.host_name());
        if !run.has_unpacked.get() && !is_set_up_again {
            return Err(Problem::new("the snapshot is not unpacked").remedy("Put snapshot_unpack back in unpack.yml."));
        }
        return Ok(StopReason::WholeCluster);
    }
    Ok(if plan.has(OperationKind::Recover) { StopReason::Recovery } else { StopReason::Removed(id) })
}

pub fn units_in_use(basic_facts: &BasicFacts) -> Vec<&str> {
    let own = basic_facts.instance.as_ref().and_then(|found| found.unit.as_ref()).map(|unit| &unit.name);
    let in_use = basic_facts.units.iter().filter(|unit| unit.is_active || unit.is_enabled);
    in_use.filter(|unit| unit.is_usual() || Some(&unit.name) == own).map(|unit| unit.name.as_str()).collect()
}
