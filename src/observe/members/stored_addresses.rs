//! Finds out what answers at a member's stored address, if the member's host doesn't have that address. It may be the
//! member itself through NAT, nothing at all, or the original that the host was copied from.

use std::rc::Rc;
use std::time::Duration;

use futures::StreamExt;
use futures::future::{join_all, select_ok};
use futures::stream::FuturesOrdered;
use tokio::time::timeout;

use crate::etcd::{Client, Route, Url};
use crate::host::{Connections, Host};
use crate::model::{AtStoredAddress, Cluster, HostFacts, ObservedMember};
use crate::observe::ConnectedCluster;
use crate::spec::{ClusterSpec, MemberSpec};

/// How long to wait for an answer. An address that is gone seldom refuses a connection, so a run waits this long.
pub const PROBE_DEADLINE: Duration = Duration::from_secs(2);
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

/// A member whose stored address is to be probed.
struct Suspect<'a> {
    observed: &'a ObservedMember,
    host: &'a str,
    facts: &'a HostFacts,
    stored: Url,
    /// True if the inventory gives the stored address as `etcd_access_address`.
    is_stated: bool,
}

impl ConnectedCluster {
    pub async fn probe_stored_addresses(&self, spec: &ClusterSpec, cluster: &mut Cluster) {
        let seen = &*cluster;
        let probe = async |observed: &ObservedMember| {
            let suspect = self.suspect(spec, seen, observed)?;
            let (facts, address) = (suspect.facts, &suspect.stored.address);
            // The disks of a healthy member are not always read, and only then is it known where a name leads.
            let is_foreign = facts.disk_facts.is_some() && !facts.answers_to(address) && !suspect.is_stated;
            // A copy may resolve its own name to itself, while the other hosts resolve it to the original. It may also
            // have been given its original's `etcd_access_address`.
            let may_hide_a_copy = address.ip().is_none() || suspect.is_stated && !facts.owns(address);
            if !(is_foreign || may_hide_a_copy && (spec.observe_options.looks_for_copies || !observed.is_healthy())) {
                return None;
            }
            let found = match self.member_host_that_reaches(&suspect).await {
                Some(from) => self.who_answers(seen, &suspect, from).await,
                None => AtStoredAddress::Nothing,
            };
            (is_foreign || found == AtStoredAddress::Original).then_some((observed.member.id, found))
        };
        cluster.stored_addresses = join_all(seen.members.iter().map(probe)).await.into_iter().flatten().collect();
    }

    /// Has the clients' hosts try the stored addresses at which the members' hosts found nothing. Copies are often cut off
    /// from their original, while its clients still use it.
    pub async fn probe_stored_addresses_from_clients(&mut self, spec: &ClusterSpec, connections: &Connections) {
        let Ok(cluster) = &self.observation.cluster else { return };
        let is_silent =
            |one: &&ObservedMember| cluster.stored_addresses.get(&one.member.id) == Some(&AtStoredAddress::Nothing);
        let silent = cluster.members.iter().filter(is_silent);
        let suspects: Vec<Suspect<'_>> = silent.filter_map(|observed| self.suspect(spec, cluster, observed)).collect();
        if suspects.is_empty() {
            return;
        }
        let probe = async |suspect: &Suspect<'_>, from: &Host| {
            let is_original = self.reaches(from, suspect).await
                && self.who_answers(cluster, suspect, from).await == AtStoredAddress::Original;
            is_original.then_some((suspect.observed.member.id, AtStoredAddress::Original))
        };
        let visits = self.client_hosts.iter().map(async |(name, from)| {
            connections.visit(name, join_all(suspects.iter().map(|suspect| probe(suspect, from)))).await
        });
        let originals: Vec<_> = join_all(visits).await.into_iter().flatten().flatten().collect();
        if let Ok(cluster) = &mut self.observation.cluster {
            cluster.stored_addresses.extend(originals);
        }
    }

    /// Takes hosts that have lost their addresses for copies, if the members that the inventory doesn't list still run. Their
    /// own originals may just be stopped.
    pub async fn probe_unlisted_members(&mut self, connections: &Connections) {
        let Ok(cluster) = &self.observation.cluster else { return };
        let is_silent = |found: &AtStoredAddress| *found == AtStoredAddress::Nothing;
        let is_at_home = |observed: &ObservedMember| {
            self.is_at_its_address(observed) || observed.host.is_some() && observed.is_healthy()
        };
        if !cluster.stored_addresses.values().any(is_silent) || cluster.members.iter().any(is_at_home) {
            return;
        }
        let unlisted =
            cluster.members.iter().filter(|observed| observed.host.is_none()).map(|observed| &observed.member);
        let mut urls: Vec<Url> =
            unlisted.flat_map(|member| [member.routable_peer_url(), member.routable_client_url()]).flatten().collect();
        urls.retain(|url| self.observation.known_hosts().all(|(_, facts)| !facts.owns(&url.address)));
        let visits =
            self.hosts.iter().chain(&self.client_hosts).filter(|_| !urls.is_empty()).map(async |(name, from)| {
                let dials = urls.iter().map(|url| from.network.dial_within(&url.address, url.port, PROBE_DEADLINE));
                connections.visit(name, join_all(dials)).await.iter().any(Result::is_ok)
            });
        if join_all(visits).await.contains(&true)
            && let Ok(cluster) = &mut self.observation.cluster
        {
            cluster
                .stored_addresses
                .values_mut()
                .filter(|found| is_silent(found))
                .for_each(|found| *found = AtStoredAddress::Original);
        }
    }

    /// Returns `None` if the member has no stored address, or if no host that was observed holds its data.
    fn suspect<'a>(
        &'a self,
        spec: &ClusterSpec,
        cluster: &Cluster,
        observed: &'a ObservedMember,
    ) -> Option<Suspect<'a>> {
        let host = observed.host.as_deref()?;
        let (listed, facts) = spec.host(host).zip(self.observation.host(host))?;
        let stored = facts.stored_peer_url(&observed.member, listed.stated_address())?;
        let is_its_host = match facts.local_view() {
            Some(own) => (own.cluster, own.member) == (cluster.id, observed.member.id),
            None => spec.run_options.goal.starts_over() && facts.is_configured_as(&observed.member),
        };
        let is_stated = listed.access_address.as_ref() == Some(&stored.address);
        is_its_host.then_some(Suspect { observed, host, facts, stored, is_stated })
    }

    async fn who_answers(&self, cluster: &Cluster, suspect: &Suspect<'_>, from: &Host) -> AtStoredAddress {
        let Suspect { observed, host, facts, is_stated, .. } = *suspect;
        let ask = async {
            let route = Route { from: from.network.clone(), ..self.route(host, Some(suspect.client_url()?)).ok()? };
            let (client, epoch) = (Client::new(route.clone()), route.leadership_epoch());
            let (status, epoch) = tokio::join!(client.status(), epoch);
            Some((status.ok(), epoch))
        };
        let ask_own = async { self.route(host, None).ok().filter(|_| facts.runs_etcd())?.leadership_epoch().await };
        let (there, here) = tokio::join!(timeout(PROBE_DEADLINE, ask), timeout(PROBE_DEADLINE, ask_own));
        let (status, there) = there.ok().flatten().unwrap_or_default();
        let answers_only_there = status.is_some() && facts.answer().is_none();
        if status.is_some_and(|status| (status.cluster, status.member) != (cluster.id, observed.member.id)) {
            // The original may have been restored or rebuilt since the copies were made. But if any member is still at its
            // address, these hosts are no copies, and another etcd has merely been given this one.
            let is_whole_copy = !is_stated && !cluster.members.iter().any(|member| self.is_at_its_address(member));
            return if is_whole_copy { AtStoredAddress::Original } else { AtStoredAddress::Nothing };
        }
        match there.zip(here.ok().flatten()) {
            Some((there, here)) if there.is_of_same_process(&here) && facts.answers_to(&suspect.stored.address) => {
                AtStoredAddress::Itself
            }
            // A stated address may be a proxy's, which takes connections even while the member is down.
            _ if !is_stated && (!facts.runs_etcd() || facts.has_lost_peer_listener()) => AtStoredAddress::Original,
            Some((there, here)) if there.is_of_same_process(&here) => AtStoredAddress::Itself,
            Some(_) => AtStoredAddress::Original,
            None if answers_only_there => AtStoredAddress::Original,
            None => AtStoredAddress::Unknown,
        }
    }

    fn is_at_its_address(&self, observed: &ObservedMember) -> bool {
        let facts = observed.host.as_deref().and_then(|host| self.observation.host(host));
        facts.zip(observed.member.routable_peer_url()).is_some_and(|(facts, url)| facts.owns(&url.address))
    }

    /// The member's own host comes last: behind NAT it often can't reach its public address, and it may resolve its name
    /// differently from the other hosts.
    async fn member_host_that_reaches(&self, suspect: &Suspect<'_>) -> Option<&Host> {
        let (own, others): (Vec<&Host>, Vec<&Host>) =
            self.hosts.values().map(Rc::as_ref).partition(|host| host.name == suspect.host);
        let mut dials: FuturesOrdered<_> = (others.into_iter().take(MOST_OTHER_HOSTS).chain(own))
            .map(async |host| self.reaches(host, suspect).await.then_some(host))
            .collect();
        while let Some(dialled) = dials.next().await {
            if dialled.is_some() {
                return dialled;
            }
        }
        None
    }

    /// Whether `from` can connect to the peer port or the client port at the stored address. An address that another
    /// listed host has taken over doesn't count.
    async fn reaches(&self, from: &Host, suspect: &Suspect<'_>) -> bool {
        let (address, id) = (&suspect.stored.address, suspect.observed.member.id);
        let is_taken_over =
            |other: &HostFacts| other.owns(address) && other.local_view().is_none_or(|own| own.member != id);
        if self.observation.known_hosts().any(|(_, other)| is_taken_over(other)) {
            return false;
        }
        let ports = suspect.client_url().into_iter().map(|url| url.port).chain([suspect.stored.port]);
        select_ok(ports.map(|port| Box::pin(from.network.dial_within(address, port, PROBE_DEADLINE)))).await.is_ok()
    }
}

impl Suspect<'_> {
    /// A copy that has been started publishes its own client URL, so only the port is taken from that.
    fn client_url(&self) -> Option<Url> {
        self.observed.member.routable_client_url().map(|url| Url { address: self.stored.address.clone(), ..url })
    }
}
