//! Handles Ctrl-C and SIGTERM. Once changes have begun, the first signal lets the current step end, and the
//! second exits at once.

use tokio::signal::unix::{Signal, SignalKind, signal};

use super::{Exit, LEFT_MID_STEP, Stop};
use crate::engine::Interruption;
use crate::report::Report;

/// Returns when a signal means that the command must be dropped at once.
pub(super) async fn watch(interruption: &Interruption, report: &Report) -> Stop {
    // Let the command read its input before the handlers are installed. Reading can block on a prompt or a program, and
    // a caught signal would go unnoticed meanwhile.
    tokio::task::yield_now().await;
    let (Ok(mut interrupt), Ok(mut terminate)) = (signal(SignalKind::interrupt()), signal(SignalKind::terminate()))
    else {
        return std::future::pending().await;
    };
    let stop = |exit, state: &str| Stop { epilogue: Some(state.into()), ..Stop::new(exit, Interruption::problem()) };
    next(&mut interrupt, &mut terminate).await;
    if !interruption.is_deferred() {
        return stop(Exit::Refused, "Nothing in the cluster was changed.");
    }
    interruption.request();
    report.stopping();
    next(&mut interrupt, &mut terminate).await;
    stop(Exit::Failed, LEFT_MID_STEP)
}

async fn next(one: &mut Signal, other: &mut Signal) {
    tokio::select! {
        _ = one.recv() => {}
        _ = other.recv() => {}
    }
}
