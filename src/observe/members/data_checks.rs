//! Finds out whether the members that serve reads also hold the same data, and take writes.

use futures::future::join_all;

use crate::etcd::Comparison;
use crate::etcd::comparison::compare;
use crate::etcd::comparison::{Clients, revision_leads};
use crate::etcd::{Alarm, CallError, Client, Status};
use crate::model::{Cluster, Observed, ObservedMember};
use crate::observe::{ConnectedCluster, RaftWrites};
use crate::problem::Result;
use crate::spec::{ClusterSpec, DataCheck};

/// The largest database that counts as quick to hash. A member delays its writes while it hashes its database.
const QUICK_TO_HASH_BYTES: u64 = 128 << 20;
/// The write probe is tried twice, since an election can lose one request.
const WRITE_TRIES: usize = 2;

impl ConnectedCluster {
    pub async fn check_running_members(&self, spec: &ClusterSpec, cluster: &mut Cluster, raft_writes: RaftWrites) {
        let check = spec.observe_options.data_check;
        if check == DataCheck::Never || !cluster.has_quorum() {
            return;
        }
        let healthy: Vec<&ObservedMember> = cluster.voters().filter(|observed| observed.is_healthy()).collect();
        let owes = |observed: &&ObservedMember| {
            self.observation.host(&observed.name()).is_some_and(|facts| facts.owes_comparison)
        };
        let is_thorough = healthy.iter().any(owes) || check == DataCheck::Always;
        let is_before_change = check == DataCheck::BeforeChanges && may_change_members(spec, cluster);
        let is_quick = check != DataCheck::OnSuspicion && cluster.db_bytes() <= QUICK_TO_HASH_BYTES;
        let client = |observed: &ObservedMember| Ok((observed.name(), Client::new(self.route_to(cluster, observed)?)));
        let comparison = match healthy.iter().copied().map(client).collect::<Result<Clients>>() {
            _ if healthy.len() == 1 && check != DataCheck::Always => None,
            Ok(clients) if is_thorough || is_before_change => Some(compare_thoroughly(spec, clients).await),
            Ok(clients) if is_quick || lacks_revisions(&clients, &healthy).await => {
                Some(compare(&clients, false).await)
            }
            Ok(_) => None,
            Err(problem) => Some(Err(problem)),
        };

        // The write probe leaves an entry in the raft log, so it needs `RaftWrites::Allowed`.
        let probed = healthy
            .iter()
            .filter(|_| raft_writes == RaftWrites::Allowed && (is_thorough || check != DataCheck::BeforeChanges));
        let probes =
            join_all(probed.map(async |observed| (observed.member.id, self.takes_writes(cluster, observed).await)))
                .await;

        cluster.unwritable =
            probes.into_iter().filter(|(_, answer)| *answer == Some(false)).map(|(id, _)| id).collect();
        // Under a CORRUPT alarm, keep the hashes from `take_kv_hashes`, which cover unhealthy members too.
        if let Some(Ok(comparison)) = comparison.as_ref().filter(|_| !cluster.has_alarm(Alarm::Corrupt)) {
            for observed in &mut cluster.members {
                observed.kv_hash = comparison.kv_hashes.get(&observed.name()).copied();
            }
        }
        cluster.comparison = comparison.map(Observed::from);
    }

    /// Tests whether a member takes writes by listing the alarms, which goes through the raft log as a write does but
    /// stores nothing. Returns `None` if the member can't be asked or refuses the request.
    async fn takes_writes(&self, cluster: &Cluster, observed: &ObservedMember) -> Option<bool> {
        let client = Client::new(self.route_to(cluster, observed).ok()?);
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

/// Whether this run may add, remove or rebuild a member. If so, the data is compared first: a member must not be
/// rebuilt from, or removed in favour of, one whose data is wrong. Any unhealthy member may be rebuilt.
fn may_change_members(spec: &ClusterSpec, cluster: &Cluster) -> bool {
    let mut hosts: Vec<String> = cluster.members.iter().map(ObservedMember::name).collect();
    hosts.sort();
    !spec.run_options.replace.is_empty()
        || !spec.members.keys().eq(&hosts)
        || cluster.members.iter().any(|observed| !observed.is_healthy() || observed.member.is_pending())
}

/// Compares all members. If that fails, it tries again without those that `--replace` names, so that a member whose
/// data can't even be hashed doesn't block its own rebuild.
async fn compare_thoroughly(spec: &ClusterSpec, mut clients: Clients) -> Result<Comparison> {
    let (all, count) = (compare(&clients, true).await, clients.len());
    clients.retain(|host, _| !spec.run_options.replace.contains(host));
    if all.is_err() && (1..count).contains(&clients.len()) { compare(&clients, true).await } else { all }
}

/// Whether some member lacks revisions that another has. This makes no calls if the members were at the same revision,
/// and only a few otherwise.
async fn lacks_revisions(clients: &Clients, voters: &[&ObservedMember]) -> bool {
    let status = |host: &String| voters.iter().find(|observed| observed.name() == *host)?.status().cloned();
    let statuses: Vec<Status> = clients.keys().filter_map(status).collect();
    revision_leads(clients, &statuses).await.is_ok_and(|leads| leads.iter().any(|lead| *lead > 0))
}
