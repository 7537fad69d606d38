//! Works out which running etcd is the cluster, and which host each member is.
//!
//! IDs alone prove nothing: every all-defaults etcd has the same ones, and keeps them when converted.

use std::collections::BTreeMap;

use super::{Cluster, HostFacts, NoCluster, Observed, Seat};
use crate::etcd::{Answer, Member};
use crate::problem::Problem;
use crate::spec::Wish;

type Hosts = BTreeMap<String, Observed<HostFacts>>;

pub fn identify(wish: &Wish, hosts: &Hosts) -> Result<Cluster, NoCluster> {
    let mut candidates: Vec<_> = (hosts.iter())
        .filter_map(|(name, facts)| {
            let (facts, answer) = (facts.known()?, facts.known()?.answer()?);
            is_eligible(wish, hosts, name, answer.own_record()?).then_some(())?;
            let seats = answer.members.iter().map(|member| seat(wish, hosts, name, answer, member)).collect();
            let cluster = Cluster { id: answer.status.cluster, seats, alarms: None };
            let established = answering_hosts(&cluster)
                .filter(|host| wish.members.get(*host).is_some_and(|member| !member.is_only_new))
                .count();
            Some((
                (facts.holds_used_data(), established, answering_hosts(&cluster).count()),
                answer.status.is_leader(),
                name,
                cluster,
            ))
        })
        .collect();
    candidates.sort_by_key(|(rank, is_leader, ..)| (*rank, *is_leader));
    let (rank, _, name, cluster) = candidates.pop().ok_or(NoCluster::NoneRunning)?;
    let is_rival =
        |other_rank, other: &String| other_rank == rank && !answering_hosts(&cluster).any(|host| host == other);
    let mut rivals: Vec<String> = candidates
        .iter()
        .filter(|(rank, _, name, _)| is_rival(*rank, name))
        .map(|(_, _, name, _)| (*name).clone())
        .collect();
    if rivals.is_empty() {
        return Ok(cluster);
    }
    rivals.push(name.clone());
    rivals.sort();
    Err(NoCluster::Several(rivals))
}

fn answering_hosts(cluster: &Cluster) -> impl Iterator<Item = &String> {
    cluster.seats.iter().filter(|seat| seat.answer.known().is_some()).filter_map(|seat| seat.host.as_ref())
}

fn is_eligible(wish: &Wish, hosts: &Hosts, name: &str, record: &Member) -> bool {
    let is_only_new = |name: &str| wish.members.get(name).is_some_and(|member| member.is_only_new);
    if record.routable_peer_url().is_none() && is_only_new(name) {
        return false;
    }
    // An untouched instance is the cluster only when no real one can be hiding on an established host.
    let may_hold_cluster = |facts: &Observed<HostFacts>| facts.known().is_none_or(HostFacts::holds_used_data);
    hosts.get(name).is_some_and(may_hold_cluster)
        || !hosts.iter().any(|(other, facts)| !is_only_new(other) && may_hold_cluster(facts))
}

fn seat(wish: &Wish, hosts: &Hosts, viewer: &str, view: &Answer, member: &Member) -> Seat {
    let taken = |host: &str, answer| Seat { member: member.clone(), host: Some(host.to_owned()), answer };
    let Some(url) = member.routable_peer_url() else {
        return match member.id == view.status.member {
            true => taken(viewer, Observed::Known(view.clone())),
            false => vacant(member),
        };
    };
    let is_this_member = |answer: &&Answer| {
        (answer.status.cluster, answer.status.member) == (view.status.cluster, member.id)
            && answer.own_record().map_or(answer.status.is_learner, |record| record.peer_urls == member.peer_urls)
    };
    let is_at_address = |name: &str, facts: &Observed<HostFacts>| {
        let stated = wish.members.get(name).and_then(|wanted| wanted.stated_address());
        stated.as_ref() == Some(&url.address) || facts.known().is_some_and(|facts| facts.owns(&url.address))
    };
    // A cloned machine answers just as its original does; only the address tells them apart.
    let claimants =
        hosts.iter().filter_map(|(name, facts)| Some((name, facts, facts.known()?.answer().filter(is_this_member)?)));
    if let Some((name, _, answer)) = claimants.min_by_key(|(name, facts, _)| !is_at_address(name, facts)) {
        return taken(name, Observed::Known(answer.clone()));
    }
    let goes_by_it = |name: &str| {
        let dialled = wish.members.get(name).map(|wanted| wanted.access.destination.host.as_str());
        name == member.name || dialled.into_iter().chain([name]).any(|text| text.parse().as_ref() == Ok(&url.address))
    };
    let found = hosts
        .iter()
        .find(|(name, facts)| is_at_address(name, facts))
        .or_else(|| hosts.iter().find(|(name, _)| goes_by_it(name)));
    found.map_or_else(|| vacant(member), |(name, facts)| taken(name, Observed::Unknown(why_silent(facts))))
}

fn vacant(member: &Member) -> Seat {
    Seat { member: member.clone(), host: None, answer: Observed::Unknown(Problem::new("it does not answer")) }
}

fn why_silent(facts: &Observed<HostFacts>) -> Problem {
    match facts {
        Observed::Unknown(problem) => problem.clone(),
        Observed::Known(facts) => match &facts.answer {
            Some(Observed::Unknown(problem)) => problem.clone(),
            Some(Observed::Known(_)) => Problem::new("the etcd on its host belongs to another cluster"),
            None if facts.data().is_empty() => Problem::new("etcd is not running, and the host has no data"),
            None => Problem::new("etcd is not running"),
        },
    }
}
