//! `status`: how the cluster is doing.

use std::time::{Duration, Instant};

use super::{Exit, Stop, load_wish};
use crate::cli::{Options, Sources};
use crate::host::Fleet;
use crate::observe::{Trace, observe_with_clients};
use crate::plan::Blocker;
use crate::report::{Report, Status, has_lost_reader};
use crate::spec::{DataCheck, Wish};

/// Each look runs scripts on every host.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(500);
/// Hashing holds up a member's writes, so a watch doesn't do it for every frame.
const COMPARISON_INTERVAL: Duration = Duration::from_secs(60);
/// Three weeks, at the usual interval.
const MOST_FRAMES: usize = 1_000_000;

pub(super) async fn run(
    sources: &Sources,
    options: &Options,
    verifies: bool,
    watch: Option<Duration>,
    report: &Report,
) -> Result<Exit, Stop> {
    let (_, mut wish) = load_wish(sources, report)?;
    wish.orders.takes_vitals = true;
    let fleet = super::ask_pass::fleet(options, report).await?.queueing(wish.mere_clients(), options.forks);
    let data_check = if verifies { DataCheck::Always } else { DataCheck::IfQuick };
    wish.orders.data_check = data_check;
    let mut status = report.looking(wish.accesses().len(), look(&wish, &fleet, report)).await;
    let mut last_compared = Instant::now();
    let Some(interval) = watch else {
        report.status(status.as_ref().ok());
        return Ok(if status?.healthy { Exit::Done } else { Exit::Refused });
    };
    for _ in 0..MOST_FRAMES {
        report.next_frame();
        report.status(status.as_ref().ok());
        status.as_ref().err().into_iter().for_each(|stop| report.warnings(&stop.problems));
        if has_lost_reader() {
            break;
        }
        tokio::time::sleep(interval.max(SHORTEST_INTERVAL)).await;
        fleet.forget_failures();
        let compares = verifies
            || last_compared.elapsed() >= COMPARISON_INTERVAL
            || status.as_ref().is_ok_and(Status::has_different_data);
        if compares {
            last_compared = Instant::now();
        }
        wish.orders.data_check = if compares { data_check } else { DataCheck::OnSuspicion };
        status = look(&wish, &fleet, report).await;
    }
    Ok(Exit::Done)
}

async fn look(wish: &Wish, fleet: &Fleet, report: &Report) -> Result<Status, Stop> {
    let sighting = observe_with_clients(wish, fleet, report, Trace::Allowed).await.map_err(Stop::refused)?;
    let observation = &sighting.observation;
    let cluster = (observation.cluster.as_ref())
        .map_err(|_| Stop { epilogue: None, ..Stop::blocked(Blocker::for_no_cluster(observation)) })?;
    Ok(Status::of(wish, observation, cluster, crate::pki::now()))
}
