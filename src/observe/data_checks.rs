//! Finds out whether the members that serve reads also hold the same data, and take writes.

use std::collections::BTreeMap;

use futures::future::join_all;

use super::{Cluster, Comparison, Observed, Seat, Sighting, Trace, compare};
use crate::etcd::{Alarm, CallError, Client, Status};
use crate::problem::Result;
use crate::spec::{DataCheck, Wish};

/// A member holds up its writes while it hashes its database.
const QUICK_TO_HASH_BYTES: u64 = 128 << 20;
/// An election can lose one request.
const WRITE_TRIES: usize = 2;

impl Sighting {
    pub(super) async fn check_running_members(&self, wish: &Wish, cluster: &mut Cluster, trace: Trace) {
        let check = wish.orders.data_check;
        if check == DataCheck::Never || !cluster.has_quorum() {
            return;
        }
        let healthy: Vec<&Seat> = cluster.voters().filter(|seat| seat.is_healthy()).collect();
        let owes = |seat: &&Seat| self.observation.host(&seat.name()).is_some_and(|facts| facts.owes_comparison);
        let is_thorough = healthy.iter().any(owes) || check == DataCheck::Always;
        // A member must not be rebuilt from, or make way for, one whose data is wrong.
        let changes_members = !wish.orders.replace.is_empty() || !wish.members.keys().eq(&hosts_of(cluster));
        let is_due = is_thorough
            || check == DataCheck::IfQuick && cluster.db_bytes() <= QUICK_TO_HASH_BYTES
            || check == DataCheck::BeforeChanges && changes_members
            || has_uneven_revisions(&healthy);
        let has_others = healthy.len() > 1 || check == DataCheck::Always;

        let comparing = async {
            if is_due && has_others { Some(self.compare_voters(cluster, &healthy, is_thorough).await) } else { None }
        };
        // The request leaves an entry in the log.
        let probed =
            healthy.iter().filter(|_| trace == Trace::Allowed && (is_thorough || check != DataCheck::BeforeChanges));
        let probing = join_all(probed.map(async |seat| (seat.member.id, self.takes_writes(cluster, seat).await)));
        let (comparison, probes) = tokio::join!(comparing, probing);

        cluster.unwritable =
            probes.into_iter().filter(|(_, answer)| *answer == Some(false)).map(|(id, _)| id).collect();
        // Under the alarm, the members that are not healthy have given a fingerprint too.
        if let Some(Ok(comparison)) = comparison.as_ref().filter(|_| !cluster.has_alarm(Alarm::Corrupt)) {
            for seat in &mut cluster.seats {
                seat.fingerprint = comparison.fingerprints.get(&seat.name()).copied();
            }
        }
        cluster.comparison = comparison.map(Observed::from);
    }

    async fn compare_voters(&self, cluster: &Cluster, voters: &[&Seat], is_thorough: bool) -> Result<Comparison> {
        let client = |seat: &&Seat| Ok((seat.name(), Client::new(self.route_to(cluster, seat)?)));
        compare(&voters.iter().map(client).collect::<Result<BTreeMap<_, _>>>()?, is_thorough).await
    }

    /// Listing the alarms goes through the log as a write does, and stores nothing. Nothing if etcd turns it away.
    async fn takes_writes(&self, cluster: &Cluster, seat: &Seat) -> Option<bool> {
        let client = Client::new(self.route_to(cluster, seat).ok()?);
        for _ in 0..WRITE_TRIES {
            match client.list_alarms().await {
                Ok(_) => return Some(true),
                Err(CallError::Refused(_)) => return None,
                Err(CallError::Unknown(_)) => {}
            }
        }
        Some(false)
    }
}

fn hosts_of(cluster: &Cluster) -> Vec<String> {
    let mut hosts: Vec<String> = cluster.seats.iter().map(Seat::name).collect();
    hosts.sort();
    hosts
}

/// A write that was being applied just then looks the same, so this only calls for a comparison.
fn has_uneven_revisions(seats: &[&Seat]) -> bool {
    let statuses = || seats.iter().filter_map(|seat| seat.status());
    let is_uneven =
        |one: &Status, other: &Status| one.applied_index >= other.applied_index && one.revision < other.revision;
    statuses().any(|one| statuses().any(|other| is_uneven(one, other)))
}
