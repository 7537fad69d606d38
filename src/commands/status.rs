//! `status`: how the cluster is doing.

use std::time::Duration;

use super::{Exit, Stop, load_wish};
use crate::cli::{Options, Sources};
use crate::host::Fleet;
use crate::observe::{Trace, observe};
use crate::plan::Blocker;
use crate::report::{Report, Status, has_lost_reader};
use crate::spec::Wish;

/// Each look runs scripts on every host.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(500);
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
    let fleet = super::passwords::fleet(options, report).await?;
    let mut status = report.looking(wish.hosts().count(), look(&wish, &fleet, verifies, report)).await;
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
        status = look(&wish, &fleet, verifies, report).await;
    }
    Ok(Exit::Done)
}

async fn look(wish: &Wish, fleet: &Fleet, verifies: bool, report: &Report) -> Result<Status, Stop> {
    let sighting = observe(wish, fleet, report, Trace::Allowed).await.map_err(Stop::refused)?;
    let observation = &sighting.observation;
    let cluster = (observation.cluster.as_ref())
        .map_err(|_| Stop { epilogue: None, ..Stop::blocked(Blocker::for_no_cluster(observation)) })?;
    let mut status = Status::of(wish, observation, cluster, crate::pki::now());
    if verifies {
        status.note_comparison(sighting.compare(cluster).await);
    }
    Ok(status)
}
