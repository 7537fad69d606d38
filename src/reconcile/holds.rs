//! Records on the hosts what has become of the holds of `guard`.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::future::join_all;

use crate::host::{Connections, HoldStep};
use crate::model::HoldId;
use crate::observe::ConnectedCluster;
use crate::plan::Holds;
use crate::problem::Problem;

/// How long to wait for one host to record a hold's stage. A host that has just gone down must not delay
/// the guard for long.
const NOTE_DEADLINE: Duration = Duration::from_secs(15);

/// Records the next stage of a hold on every host that can be reached. Returns the hosts that recorded it, and the
/// errors of the others.
pub async fn record_hold(
    connections: &Connections,
    connected: &ConnectedCluster,
    id: &HoldId,
    step: HoldStep<'_>,
) -> (BTreeSet<String>, Vec<Problem>) {
    let notes = connected.hosts.iter().map(async |(name, host)| {
        let noting = connections.despite_drops(async || host.advance_hold(id, step).await);
        let noted = tokio::time::timeout(NOTE_DEADLINE, noting).await;
        noted.unwrap_or_else(|_| Err(Problem::new("no answer came").at(name))).map(|()| name.clone())
    });
    let results = join_all(notes).await;
    (results.iter().flatten().cloned().collect(), results.into_iter().filter_map(Result::err).collect())
}

/// Records the release of holds that have lapsed, and returns their IDs. A lapse is only inferred from the observation,
/// so without this the hold would come back if its host died or left the inventory.
pub async fn release_lapsed_holds(connections: &Connections, connected: &ConnectedCluster) -> Vec<HoldId> {
    let lapsed = Holds::of(&connected.observation).lapsed;
    for id in &lapsed {
        record_hold(connections, connected, id, HoldStep::Release).await;
    }
    lapsed
}
