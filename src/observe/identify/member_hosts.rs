//! Works out which host each member runs on.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use futures::future::join_all;

use crate::address::Address;
use crate::etcd::{Member, Role};
use crate::host::Connections;
use crate::model::{HostFacts, LocalView, Observed, ObservedMember};
use crate::problem::Problem;
use crate::spec::ClusterSpec;

pub type Hosts = BTreeMap<String, Observed<HostFacts>>;

pub struct MemberHostMatcher<'a> {
    spec: &'a ClusterSpec,
    hosts: &'a Hosts,
    /// The IP addresses at which scaleup tried to reach each host that could not be observed.
    dialled: BTreeMap<&'a str, Vec<IpAddr>>,
    /// The IP addresses that the members' peer addresses resolve to. It is empty if every host was observed.
    resolved: BTreeMap<Address, Vec<IpAddr>>,
}

impl<'a> MemberHostMatcher<'a> {
    pub async fn new(spec: &'a ClusterSpec, hosts: &'a Hosts, connections: &Connections) -> Self {
        let unseen = spec.hosts().filter(|(name, _)| hosts.get(*name).is_none_or(|facts| facts.known().is_none()));
        let dialled =
            join_all(unseen.map(async |(name, host)| (name.as_str(), connections.addresses_of(&host.access).await)))
                .await;
        let members =
            hosts.values().filter_map(|facts| facts.known()?.local_view()).flat_map(|local_view| local_view.members);
        let peers: BTreeSet<Address> = members
            .filter(|_| !dialled.is_empty())
            .filter_map(Member::routable_peer_url)
            .map(|url| url.address)
            .collect();
        let resolved =
            join_all(peers.into_iter().map(async |peer| (peer.clone(), connections.look_up(&peer.to_string()).await)))
                .await;
        Self { spec, hosts, dialled: dialled.into_iter().collect(), resolved: resolved.into_iter().collect() }
    }

    /// Matches `member` to its host and its status. `member` is from `local_view`, which the host `reporting_host` reported.
    pub fn observed(&self, reporting_host: &str, local_view: &LocalView<'_>, member: &Member) -> ObservedMember {
        let host = match member.routable_peer_url() {
            Some(url) => self.host_of(local_view, member, &url.address),
            None => (member.id == local_view.member).then_some(reporting_host),
        };
        let answer = match host.and_then(|host| self.hosts.get(host)) {
            None => Observed::Unknown(Problem::new("it does not answer")),
            Some(Observed::Unknown(problem)) => Observed::Unknown(problem.clone()),
            Some(Observed::Known(facts)) => match facts.answer().filter(|_| claims(facts, local_view, member)) {
                Some(answer) => Observed::Known(answer.clone()),
                None => Observed::Unknown(why_silent(facts, local_view, member)),
            },
        };
        let facts = host.and_then(|host| self.hosts.get(host)?.known());
        let has_confirmed_record = facts.and_then(has_confirmed_record) == Some(true);
        let may_be_healthy = facts.is_none_or(|facts| {
            let has_own_data = facts.local_view().is_none() || claims(facts, local_view, member);
            facts.runs_etcd() && facts.holds_used_data() && facts.damage().is_none() && has_own_data
        });
        ObservedMember {
            member: member.clone(),
            host: host.map(str::to_owned),
            answer,
            kv_hash: None,
            may_be_healthy,
            has_confirmed_record,
        }
    }

    fn host_of(&self, local_view: &LocalView<'_>, member: &Member, address: &Address) -> Option<&str> {
        let evidence = |name: &str, facts: &Observed<HostFacts>| {
            let (spec, facts) = (self.spec.host(name)?, facts.known());
            let is_claimed = facts.is_some_and(|facts| claims(facts, local_view, member));
            let is_at_address =
                spec.stated_address().as_ref() == Some(address) || facts.is_some_and(|facts| facts.answers_to(address));
            let is_dialled_there = self
                .dialled
                .get(name)
                .into_iter()
                .flatten()
                .any(|ip| self.resolved.get(address).is_some_and(|known| known.contains(ip)))
                || [name, &spec.access.destination.host].iter().any(|text| text.parse().as_ref() == Ok(address));
            // A matching name counts only if the host can't be observed or --replace names it. Otherwise the host may
            // merely share its name with a member that is alive elsewhere.
            let has_same_name = spec.name.as_deref().unwrap_or(name) == member.name
                && (facts.is_none() || self.spec.run_options.replace.contains(name));
            // A host that has lost both its address and its data still has its config. A plain run doesn't go by that,
            // since it would remove a member that may be alive elsewhere.
            let has_its_config = self.spec.run_options.goal.starts_over()
                && facts.is_some_and(|facts| facts.local_view().is_none() && facts.is_configured_as(member));
            // A cloned host answers just as its original does, so only the address tells them apart.
            let is_answering = is_claimed && facts.is_some_and(|facts| facts.answer().is_some());
            // Hosts may have swapped addresses, so the address counts for less on a host that holds another member.
            let holds_another = facts.is_some_and(|facts| {
                local_view.members.iter().any(|other| other.id != member.id && claims(facts, local_view, other))
            });
            let is_in_place = is_at_address && !holds_another;
            let signs =
                [is_answering, is_in_place, is_claimed, is_at_address, is_dialled_there, has_its_config, has_same_name];
            signs.contains(&true).then_some((signs, self.spec.members.contains_key(name)))
        };
        let weighed = self.hosts.iter().rev().filter_map(|(name, facts)| Some((evidence(name, facts)?, name)));
        weighed.max_by_key(|(evidence, _)| *evidence).map(|(_, name)| name.as_str())
    }
}

/// Whether this host's etcd is `member`. Matching IDs are not enough: after `recover`, the survivor keeps its IDs but
/// has removed the member that gave us `local_view`, so that view is stale.
pub fn claims(facts: &HostFacts, local_view: &LocalView<'_>, member: &Member) -> bool {
    // Members of one running cluster may disagree on a peer URL, so it is also enough to have a member in common.
    // Unrelated clusters with the same IDs have none in common.
    let serves_with_them = |own: &LocalView<'_>| {
        facts.serves()
            && (own.cluster, own.member) == (local_view.cluster, member.id)
            && own.shares_a_member(local_view.members)
    };
    facts.local_view().is_some_and(|own| own.is_of(local_view.cluster, member) || serves_with_them(&own))
        && !facts.shows_removal_of(local_view.member)
}

/// Whether a member lists itself at the peer URLs that its settings give.
fn has_confirmed_record(facts: &HostFacts) -> Option<bool> {
    let (local_view, urls) = (facts.local_view()?, facts.instance()?.settings().advertised(Role::Peer));
    let record = local_view.own_record()?;
    Some(urls.len() == record.peer_urls.len() && urls.iter().all(|url| record.is_at(url)))
}

fn why_silent(facts: &HostFacts, local_view: &LocalView<'_>, member: &Member) -> Problem {
    match (&facts.answer, &facts.log) {
        _ if let Some(hidden) = facts.hidden_data() => hidden.problem.clone(),
        _ if !facts.holds_used_data() => Problem::new("its host has no data"),
        _ if let Some(damage) = facts.damage() => Problem::new(format!("its data is damaged: {damage}")),
        _ if facts.local_view().is_some() && !claims(facts, local_view, member) => {
            Problem::new("the data on its host is not this member's")
        }
        (_, Some(Ok(log))) if log.is_of_first_start() => {
            Problem::new("its data is from a first start, so its data folder must have been emptied")
        }
        (Some(Observed::Unknown(problem)), _) => problem.clone(),
        _ => Problem::new("etcd is not running"),
    }
}

/// Identifies the cluster without DNS lookups, for tests with made-up hosts.
#[cfg(test)]
pub fn identify_offline(spec: &ClusterSpec, hosts: &Hosts) -> Result<crate::model::Cluster, crate::model::NoCluster> {
    super::identify(
        spec,
        hosts,
        &MemberHostMatcher { spec, hosts, dialled: BTreeMap::new(), resolved: BTreeMap::new() },
    )
}
