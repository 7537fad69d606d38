//! `status`: how the cluster is doing.

use super::{Exit, Stop, load_wish};
use crate::cli::{Options, Sources};
use crate::observe::{Trace, observe};
use crate::plan::Blocker;
use crate::report::{Report, Status};

pub(super) async fn run(sources: &Sources, options: &Options, report: &Report) -> Result<Exit, Stop> {
    let (_, wish) = load_wish(sources, report)?;
    let fleet = super::passwords::fleet(options, report).await?;
    let observation = report
        .looking(wish.hosts().count(), observe(&wish, &fleet, report, Trace::Allowed))
        .await
        .map_err(Stop::refused)?
        .observation;
    let cluster = observation
        .cluster
        .as_ref()
        .map_err(|_| Stop { epilogue: None, ..Stop::blocked(Blocker::for_no_cluster(&observation)) })?;
    let status = Status::of(&wish, &observation, cluster, crate::pki::now());
    report.status(&status);
    Ok(if status.healthy { Exit::Done } else { Exit::Refused })
}
