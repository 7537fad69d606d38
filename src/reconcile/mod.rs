//! The main loop, which makes a cluster match its spec: take the lock, observe, plan, ask, execute, and observe again.
//!
//! It knows nothing of the command line or the terminal. Whatever it has to say or ask goes to an `Operator`.

pub mod autopilot;
mod context;
mod holds;
mod outcome;
mod session;
mod shown_plan;
mod upgrade;
mod wait_for_hosts;

use futures::future::join_all;

pub use self::context::{Context, Operator, Policy};
pub use self::holds::{record_hold, release_lapsed_holds};
pub use self::outcome::{Ending, Failure, FailureKind};
use self::session::Session;
pub use self::shown_plan::ShownPlan;
pub use self::upgrade::Upgrade;
use self::wait_for_hosts::HostWaiter;
use crate::host::Lock;
use crate::spec::{ClusterSpec, RunState};

pub const LEFT_MID_STEP: &str = "A step may be half done. Any command that is running on a host will run to \
                                 completion there.\n`scaleup status` shows the current state. Run the same command \
                                 again to finish the job.";
const STILL_INCOMPLETE: &str = "Not every wanted host has joined.\nFix the cause, and run the same command again.";

/// Makes the cluster match `spec`. If a new cluster still lacks hosts after that, this waits for them without the lock,
/// and goes on each time that one comes up.
pub async fn reconcile(spec: &ClusterSpec, context: &Context<'_, impl Operator>) -> Result<Ending, Failure> {
    let mut waiter = HostWaiter::within(context.policy.wait);
    let mut outcome = under_lock(spec.clone(), context).await;
    while let Err(failure) = &outcome {
        let arrival = waiter.next(&failure.awaited, spec, context.connections, context.operator);
        if context.interruption.cuts_short(arrival).await != Ok(true) {
            break;
        }
        let has_changed = failure.kind == FailureKind::Failed;
        // The data that --replace gave up is gone by now, and its host is a member, so it must not be replaced again.
        let mut spec = spec.clone();
        spec.run_options.replace.clear();
        spec.run_state = RunState { has_placed_pods: true, has_cluster: true, ..RunState::default() };
        outcome = under_lock(spec, context).await;
        if let Err(failure) = &mut outcome
            && has_changed
            && failure.kind == FailureKind::Refused
        {
            failure.kind = FailureKind::Failed;
            if failure.awaited.is_empty() {
                failure.epilogue = Some(STILL_INCOMPLETE.into());
            }
        }
    }
    outcome
}

/// Shows the plan that `reconcile` would begin with. This takes no lock, and changes nothing.
pub async fn show_plan(spec: &ClusterSpec, context: &Context<'_, impl Operator>) -> Result<ShownPlan, Failure> {
    Box::pin(Session::new(context, &Lock::default(), spec.clone()).show_plan()).await
}

async fn under_lock(spec: ClusterSpec, context: &Context<'_, impl Operator>) -> Result<Ending, Failure> {
    let is_read_only = context.policy.is_dry_run || spec.is_unmanaged;
    let lock = &if is_read_only { Lock::default() } else { take_lock(&spec, context).await? };
    match lock.while_held(Box::pin(Session::new(context, lock, spec).run())).await {
        Ok(outcome) => outcome,
        Err(lost) if context.interruption.is_deferred() => {
            Err(Failure::new(FailureKind::Failed, vec![lost]).with_epilogue(LEFT_MID_STEP))
        }
        Err(lost) => Err(Failure::untouched(vec![lost])),
    }
}

/// Takes the run lock on every host that can be reached. This comes before the first observation, so that scaleup never
/// plans from another run's half-finished work.
async fn take_lock(spec: &ClusterSpec, context: &Context<'_, impl Operator>) -> Result<Lock, Failure> {
    let Context { connections, operator, .. } = *context;
    let connecting = join_all(spec.accesses().into_iter().map(async |(name, access)| {
        let _turn = connections.turn(name).await;
        connections.connect(name, access, operator).await
    }));
    let hosts = operator.while_observing(spec.accesses().len(), connecting).await.into_iter().flatten().collect();
    let taking = Lock::take(connections, hosts, |host| operator.waits_for_earlier_run(host));
    taking.await.map_err(|problem| Failure::untouched(vec![problem]))
}
