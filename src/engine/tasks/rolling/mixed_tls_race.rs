//! Works around a race on a client port that serves both with and without TLS. At each start, etcd 3.3, 3.4 or an early
//! 3.5 may hand plaintext gRPC to the TLS server, which hangs up on it. Only another start fixes that.

use crate::engine::Run;
use crate::engine::target::Target;
use crate::engine::tasks::watch::watched;
use crate::etcd::{Client, Route, Url};
use crate::gate::CHANGE_TIMEOUT;
use crate::gate::PollError;
use crate::gate::poll;
use crate::problem::{Problem, Result};

/// A busy host with two CPUs can lose the race three times in a row.
const MOST_STARTS: usize = 10;

/// Restarts a member that has lost the race, until plaintext gRPC works or `MOST_STARTS` is reached. The member must
/// just have been started with these client `listeners`.
pub async fn require_plain_grpc(
    run: &Run<'_>,
    target: &Target<'_>,
    listeners: &[Url],
    restart: impl AsyncFn() -> Result<()>,
) -> Result<()> {
    let is_shared = |url: &&Url| !url.tls && listeners.contains(&Url { tls: true, ..(*url).clone() });
    let Some(url) = listeners.iter().find(is_shared) else { return Ok(()) };
    let route = Route { url: url.dialled_locally(), ..run.inputs.connected.route(target.host_name(), None)? };
    for start in 1..=MOST_STARTS {
        if start > 1 {
            restart().await?;
        }
        if !hangs_up(target, &route).await {
            return Ok(());
        }
    }
    let cause = format!(
        "after each of {MOST_STARTS} starts, etcd closes plaintext gRPC connections at {url}, which also serves TLS"
    );
    Err(Problem::new(cause).remedy(
        "This is a race in etcd that nearly always occurs on hosts with one CPU. Give the host a second CPU, or \
         upgrade to 3.5.16 first.",
    ))
}

/// Whether etcd serves HTTP but hangs up on gRPC. If it doesn't serve at all, the wait for its health reports that.
async fn hangs_up(target: &Target<'_>, route: &Route) -> bool {
    let serving = poll(CHANGE_TIMEOUT, async || route.version().await.map_err(PollError::not_yet));
    watched(target, serving).await.is_ok()
        && Client::new(route.clone()).status().await.is_err_and(|error| error.is_hang_up())
}
