//! Puts a host's etcd out of service.

use crate::engine::Run;
use crate::engine::target::Target;
use crate::host::{Host, Step};
use crate::model::{BasicFacts, Unit};
use crate::plan::{Operation, OperationKind};
use crate::problem::{Problem, Result};

pub async fn stop_for_good(run: &Run<'_>, target: &Target<'_>) -> Result<bool> {
    permit_stop(run, target).await?;
    if let Some(id) = target.progress.member_id.get() {
        run.live.forget(id);
        run.touched.set(true);
    }
    let changed = stop_units(&target.host, &units_in_use(&target.host.basic_facts().await?)).await?;
    let found = target.host.basic_facts().await?.instance;
    if found.as_ref().is_some_and(|found| found.process.is_some()) {
        return Err(
            Problem::new("an etcd is still running there").remedy("Stop it yourself, so that it stays stopped.")
        );
    }
    // Its data is moved or read next, and its volume may have gone since the plan was made.
    if let Some(found) = &found {
        target.host.require_mounted(found).await?;
    }
    target.progress.is_stopped_for_good.set(true);
    Ok(changed)
}

/// Allows a member to be stopped only if it has been removed, its cluster has lost quorum, or the data that replaces
/// its own is ready.
async fn permit_stop(run: &Run<'_>, target: &Target<'_>) -> Result<()> {
    let (plan, Some(id)) = (run.inputs.plan, target.progress.member_id.get()) else { return Ok(()) };
    if plan.has(OperationKind::Restore) {
        let is_set_up_anew = plan
            .operations
            .iter()
            .any(|operation| matches!(operation, Operation::Prepare(_)) && operation.subject() == target.host_name());
        let problem = Problem::new("the snapshot is not unpacked").remedy("Put snapshot_unpack back in unpack.yml.");
        return (run.has_unpacked.get() || is_set_up_anew).then_some(()).ok_or(problem);
    }
    let view = run.live.view().await;
    if plan.has(OperationKind::Recover) {
        let problem =
            Problem::new("quorum has come back since the plan was made").remedy("Run scaleup without `recover`.");
        return (!view.answers.keys().any(|id| view.is_healthy(*id))).then_some(()).ok_or(problem);
    }
    view.member(id).is_none().then_some(()).ok_or_else(|| Problem::new("it is still a member"))
}

pub fn units_in_use(basic_facts: &BasicFacts) -> Vec<&Unit> {
    let own = basic_facts.instance.as_ref().and_then(|found| found.unit.as_ref()).map(|unit| &unit.name);
    let in_use = basic_facts.units.iter().filter(|unit| unit.is_active || unit.is_enabled);
    in_use.filter(|unit| unit.is_usual() || Some(&unit.name) == own).collect()
}

pub async fn stop_units(host: &Host, units: &[&Unit]) -> Result<bool> {
    for unit in units {
        host.service(&unit.name, &[Step::Disable, Step::Stop]).await?;
    }
    Ok(!units.is_empty())
}
