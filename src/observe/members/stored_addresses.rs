//! Finds out what answers at a member's stored address, if the member's host doesn't have that address. It may be the
//! member itself through NAT, nothing at all, or the original that the host was copied from.

use std::time::Duration;

use futures::future::{join_all, select_ok};
use tokio::time::timeout;

use crate::etcd::{Client, Role, Url};
use crate::model::{AtStoredAddress, Cluster, HostFacts, ObservedMember};
use crate::observe::ConnectedCluster;
use crate::spec::{ClusterSpec, MemberSpec};

/// How long to wait for an answer. An address that is gone seldom refuses a connection, so a run waits this long.
const PROBE_DEADLINE: Duration = Duration::from_secs(2);

/// Whether the inventory or the host suggests that `stored` is no longer the member's address.
pub fn is_in_doubt(spec: &MemberSpec, facts: &HostFacts, stored: &Url) -> bool {
    let is_foreign_ip = stored.address.ip().is_some() && !facts.owns(&stored.address);
    match &spec.access_address {
        Some(stated) => *stated != stored.address,
        None => is_foreign_ip || stored.address.ip().zip(spec.ip).is_some_and(|(stored, stated)| stored != stated),
    }
}

impl ConnectedCluster {
    pub async fn probe_stored_addresses(&self, spec: &ClusterSpec, cluster: &mut Cluster) {
        let seen = &*cluster;
        let probe = async |observed: &ObservedMember| {
            let name = observed.host.as_deref()?;
            let (host, facts, stored) =
                (spec.host(name)?, self.observation.host(name)?, observed.member.routable_peer_url()?);
            let is_its_host = match facts.local_view() {
                Some(own) => (own.cluster, own.member) == (seen.id, observed.member.id),
                None => spec.run_options.goal.starts_over() && facts.is_configured_as(&observed.member),
            };
            // The disks of a healthy member are not always read, and only then is it known where a name leads.
            let is_foreign = facts.disk_facts.is_some() && !facts.answers_to(&stored.address);
            if !is_its_host || !is_foreign || host.access_address.as_ref() == Some(&stored.address) {
                return None;
            }
            Some((observed.member.id, self.who_answers(seen, observed, (name, host, facts), &stored).await))
        };
        cluster.stored_addresses = join_all(seen.members.iter().map(probe)).await.into_iter().flatten().collect();
    }

    async fn who_answers(
        &self,
        cluster: &Cluster,
        observed: &ObservedMember,
        (name, spec, facts): (&str, &MemberSpec, &HostFacts),
        stored: &Url,
    ) -> AtStoredAddress {
        let is_reassigned = self.observation.known_hosts().any(|(_, other)| {
            other.owns(&stored.address) && other.local_view().is_none_or(|own| own.member != observed.member.id)
        });
        if is_reassigned || !self.is_open(stored).await {
            return AtStoredAddress::Nothing;
        }
        // A copy that has been started publishes its own client URL, so only the port is taken from that.
        let client_url =
            observed.member.routable_client_url().map(|url| Url { address: stored.address.clone(), ..url });
        let ask = async {
            let route = self.route(name, Some(client_url?)).ok()?;
            let status = Client::new(route.clone()).status().await.ok();
            Some((status, route.leadership_epoch().await))
        };
        let ask_own = async { self.route(name, None).ok().filter(|_| facts.runs_etcd())?.leadership_epoch().await };
        let (there, here) = tokio::join!(timeout(PROBE_DEADLINE, ask), timeout(PROBE_DEADLINE, ask_own));
        let (status, there) = there.ok().flatten().unwrap_or_default();
        let answers_only_there = status.is_some() && facts.answer().is_none();
        if status.is_some_and(|status| (status.cluster, status.member) != (cluster.id, observed.member.id)) {
            return AtStoredAddress::Nothing;
        }
        let is_itself = match there.zip(here.ok().flatten()) {
            Some((there, here)) => there.is_of_same_process(&here),
            // The two can't be compared. A running etcd is taken to be behind NAT, unless something says otherwise.
            None => {
                let settings = facts.instance().map(|found| found.settings()).unwrap_or_default();
                facts.runs_etcd()
                    && !answers_only_there
                    && spec.access_address.is_none()
                    && !facts.has_lost_peer_listener()
                    && settings.advertised(Role::Peer).contains(stored)
            }
        };
        if is_itself { AtStoredAddress::Itself } else { AtStoredAddress::Original }
    }

    /// Whether any host can connect to `url`. Behind NAT, a host often can't reach its own public address.
    async fn is_open(&self, url: &Url) -> bool {
        let dials: Vec<_> = (self.hosts.values())
            .map(|host| Box::pin(host.network.dial_within(&url.address, url.port, PROBE_DEADLINE)))
            .collect();
        !dials.is_empty() && select_ok(dials).await.is_ok()
    }
}
