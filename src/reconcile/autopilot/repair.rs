//! Makes one repair: takes the run lock, decides again from a new look, and hands over to an ordinary run.

use tokio::time::Instant;

use super::log::{Entry, Log};
use super::{Autopilot, tries};
use crate::host::Lock;
use crate::model::Repair;
use crate::plan::autopilot::{Decision, Fault, decide, narrowed_to};
use crate::problem::Problem;
use crate::reconcile::session::Session;
use crate::reconcile::{Context, Operator, Policy, take_lock};
use crate::spec::ClusterSpec;

pub enum Outcome {
    Repaired,
    /// The fault has gone or changed since the last look. Another autopilot may have repaired it.
    NoLongerDue,
    /// Another run holds the lock.
    Locked(Problem),
    /// Nothing was changed, and no try was used up.
    Refused(Vec<Problem>),
    Failed(Vec<Problem>),
}

pub async fn make<O: Operator + Log>(
    autopilot: &mut Autopilot,
    repair: &Repair,
    reasons: &[Problem],
    spec: &ClusterSpec,
    context: &Context<'_, O>,
) -> Outcome {
    let lock = match context.interruption.cuts_short(take_lock(spec, context)).await {
        Ok(Ok(lock)) => lock,
        Ok(Err(failure)) => {
            let problem = failure.problems.into_iter().next().unwrap_or_default();
            return Outcome::Locked(problem.context(format!("autopilot waits to {repair}")).with_code("locked"));
        }
        Err(_) => return Outcome::NoLongerDue,
    };
    let outcome = lock.while_held(Box::pin(under_lock(autopilot, (repair, reasons), spec, context, &lock))).await;
    context.connections.start_afresh();
    let outcome = outcome.unwrap_or_else(|lost| Outcome::Failed(vec![lost]));
    if let Outcome::Failed(problems) = &outcome {
        context.operator.note(&Entry::Failed { repair, problems });
    }
    outcome
}

async fn under_lock<O: Operator + Log>(
    autopilot: &mut Autopilot,
    (repair, reasons): (&Repair, &[Problem]),
    spec: &ClusterSpec,
    context: &Context<'_, O>,
    lock: &Lock,
) -> Outcome {
    let (log, began) = (context.operator, Instant::now());
    let Ok(look) = autopilot.look(spec, context).await else {
        return Outcome::NoLongerDue;
    };
    let is_due =
        |fault: &&Fault| autopilot.timers.due_at(began, spec.autopilot.grace).any(|due| due.subject == fault.subject);
    let due: Vec<&Fault> = look.faults.iter().filter(is_due).collect();
    let decision = decide(&look.evidence(spec, log.now_ms()), &look.faults, &due, &autopilot.setbacks.refused());
    let (Decision::Repair(decided), Ok(cluster)) = (decision, &look.connected.observation.cluster) else {
        return Outcome::NoLongerDue;
    };
    if decided != *repair {
        return Outcome::NoLongerDue;
    }

    let tries = look.tries.clone().with_try(decided, log.now_ms());
    let policy = Policy { is_approved: true, unrecorded_try: Some(tries.clone()).into(), ..Policy::default() };
    let context = &Context { policy, ..*context };
    // A refusal is reported once, so a repair is announced again only if it is not known to be refused.
    if !autopilot.setbacks.has_been_refused(repair) {
        log.note(&Entry::Repairing { repair, reasons });
    }
    let result =
        Box::pin(Session::new(context, lock, narrowed_to(repair, spec, &look.connected.observation, cluster)).run())
            .await;
    let has_begun = context.policy.unrecorded_try.take().is_none();
    match result {
        Err(failure) if has_begun => return Outcome::Failed(failure.problems),
        Err(failure) => return Outcome::Refused(failure.problems),
        Ok(_) if has_begun => {}
        Ok(_) => {
            let nothing = |reason: &Problem| reason.clone().context(format!("autopilot found no way to {repair}"));
            return Outcome::Refused(reasons.iter().map(nothing).collect());
        }
    }
    let _permit = context.connections.approval.allow_changes();
    log.warn(tries::write(spec, &look.connected, &tries.with_last_finished()).await.err().as_slice());
    log.note(&Entry::Repaired { repair, seconds: began.elapsed().as_secs_f64() });
    Outcome::Repaired
}
