//! Finds out what answers at a member's stored address, if the member's host doesn't have that address. It may be the
//! member itself through NAT, nothing at all, or the original that the host was copied from.

use std::rc::Rc;
use std::time::Duration;

use futures::StreamExt;
use futures::future::join_all;
use futures::stream::FuturesOrdered;
use tokio::time::timeout;

use crate::etcd::{Client, Route, Url};
use crate::host::Host;
use crate::model::{AtStoredAddress, Cluster, HostFacts, ObservedMember};
use crate::observe::ConnectedCluster;
use crate::spec::{ClusterSpec, MemberSpec};

/// How long to wait for an answer. An address that is gone seldom refuses a connection, so a run waits this long.
const PROBE_DEADLINE: Duration = Duration::from_secs(2);
/// How many hosts try to connect, besides the member's own.
const MOST_OTHER_HOSTS: usize = 3;

/// Whether the inventory or the host suggests that `stored` is no longer the member's address.
pub fn may_have_moved_from(spec: &MemberSpec, facts: &HostFacts, stored: &Url) -> bool {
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
            let (host, facts) = spec.host(name).zip(self.observation.host(name))?;
            let stored = facts.stored_peer_url(&observed.member, host.stated_address())?;
            let is_its_host = match facts.local_view() {
                Some(own) => (own.cluster, own.member) == (seen.id, observed.member.id),
                None => spec.run_options.goal.starts_over() && facts.is_configured_as(&observed.member),
            };
            // The disks of a healthy member are not always read, and only then is it known where a name leads.
            let is_foreign = facts.disk_facts.is_some() && !facts.answers_to(&stored.address);
            // A copy may resolve its own name to itself, while the other hosts resolve it to the original. That is
            // checked for a healthy member only if the run may change something.
            let is_name_to_check = stored.address.ip().is_none()
                && (!observed.is_healthy()
                    || spec.observe_options.reads_databases && !spec.observe_options.reads_metrics);
            let is_stated = host.access_address.as_ref() == Some(&stored.address);
            if !is_its_host || is_stated || !is_foreign && !is_name_to_check {
                return None;
            }
            let found = self.who_answers(seen, observed, (name, facts), &stored).await;
            (is_foreign || found == AtStoredAddress::Original).then_some((observed.member.id, found))
        };
        cluster.stored_addresses = join_all(seen.members.iter().map(probe)).await.into_iter().flatten().collect();
    }

    async fn who_answers(
        &self,
        cluster: &Cluster,
        observed: &ObservedMember,
        (name, facts): (&str, &HostFacts),
        stored: &Url,
    ) -> AtStoredAddress {
        let is_reassigned = self.observation.known_hosts().any(|(_, other)| {
            other.owns(&stored.address) && other.local_view().is_none_or(|own| own.member != observed.member.id)
        });
        if is_reassigned {
            return AtStoredAddress::Nothing;
        }
        let Some(from) = self.host_that_reaches(stored, name).await else { return AtStoredAddress::Nothing };
        // A copy that has been started publishes its own client URL, so only the port is taken from that.
        let client_url =
            observed.member.routable_client_url().map(|url| Url { address: stored.address.clone(), ..url });
        let ask = async {
            let route = Route { from: from.network.clone(), ..self.route(name, Some(client_url?)).ok()? };
            let (client, epoch) = (Client::new(route.clone()), route.leadership_epoch());
            let (status, epoch) = tokio::join!(client.status(), epoch);
            Some((status.ok(), epoch))
        };
        let ask_own = async { self.route(name, None).ok().filter(|_| facts.runs_etcd())?.leadership_epoch().await };
        let (there, here) = tokio::join!(timeout(PROBE_DEADLINE, ask), timeout(PROBE_DEADLINE, ask_own));
        let (status, there) = there.ok().flatten().unwrap_or_default();
        let answers_only_there = status.is_some() && facts.answer().is_none();
        if status.is_some_and(|status| (status.cluster, status.member) != (cluster.id, observed.member.id)) {
            return AtStoredAddress::Nothing;
        }
        match there.zip(here.ok().flatten()) {
            _ if !facts.runs_etcd() || facts.has_lost_peer_listener() => AtStoredAddress::Original,
            Some((there, here)) if there.is_of_same_process(&here) => AtStoredAddress::Itself,
            Some(_) => AtStoredAddress::Original,
            None if answers_only_there => AtStoredAddress::Original,
            None => AtStoredAddress::Unknown,
        }
    }

    /// Returns a host that can connect to `url`. The member's `own` host comes last: behind NAT it often can't reach its
    /// public address, and it may resolve its name differently from the other hosts.
    async fn host_that_reaches(&self, url: &Url, own: &str) -> Option<&Host> {
        let (own, others): (Vec<&Host>, Vec<&Host>) =
            self.hosts.values().map(Rc::as_ref).partition(|host| host.name == own);
        let mut dials: FuturesOrdered<_> = (others.into_iter().take(MOST_OTHER_HOSTS).chain(own))
            .map(async |host| host.network.dial_within(&url.address, url.port, PROBE_DEADLINE).await.ok().map(|_| host))
            .collect();
        while let Some(dialled) = dials.next().await {
            if dialled.is_some() {
                return dialled;
            }
        }
        None
    }
}
