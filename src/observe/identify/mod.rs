//! Works out which host's view of the cluster is the current one.
//!
//! IDs alone prove nothing: every etcd with default settings has the same IDs, and keeps them when it is converted.

mod instance;
pub mod member_hosts;

use self::member_hosts::{Hosts, MemberHostMatcher, claims};
use crate::model::{Cluster, HostFacts, LocalView, NoCluster, Observed, ObservedMember};
use crate::spec::ClusterSpec;
use crate::wording::joined;

/// The cluster according to one host's view.
struct Candidate<'a> {
    name: &'a str,
    facts: &'a HostFacts,
    local_view: LocalView<'a>,
    cluster: Cluster,
    /// The hosts whose running etcd or stored data confirms this view.
    confirming_hosts: Vec<String>,
    /// False if the operator has given up this host's data, with `--replace` or `[broken_etcd]`.
    is_trusted: bool,
}

pub fn identify(spec: &ClusterSpec, hosts: &Hosts, matcher: &MemberHostMatcher<'_>) -> Result<Cluster, NoCluster> {
    let all: Vec<Candidate<'_>> =
        hosts.iter().filter_map(|(name, facts)| Candidate::new(spec, hosts, matcher, name, facts.known()?)).collect();
    let current = || all.iter().filter(|one| !all.iter().any(|other| other.outdates(one)));
    let best = current()
        .max_by_key(|one| {
            (one.rank(spec), one.facts.answer().map(|answer| answer.status.is_leader()), one.is_routable())
        })
        .ok_or(NoCluster::NoneRunning)?;
    let mut sides: Vec<String> = current()
        .filter(|one| one.rivals(best, spec))
        .chain([best])
        .map(|one| joined(&one.confirming_hosts, ", "))
        .collect();
    sides.sort();
    sides.dedup();
    if sides.len() == 1 { Ok(best.cluster.clone()) } else { Err(NoCluster::Several(sides)) }
}

impl<'a> Candidate<'a> {
    fn new(
        spec: &ClusterSpec,
        hosts: &Hosts,
        matcher: &MemberHostMatcher<'_>,
        name: &'a str,
        facts: &'a HostFacts,
    ) -> Option<Self> {
        let local_view = facts.local_view()?;
        let is_localhost = local_view.own_record()?.routable_peer_url().is_none();
        // An unused etcd counts as the cluster only if no established host could hold a real one.
        let may_hold_cluster = |facts: &Observed<HostFacts>| facts.known().is_none_or(HostFacts::holds_used_data);
        let is_last_resort = || {
            facts.answer().is_some()
                && !hosts.iter().any(|(other, facts)| !is_only_new(spec, other) && may_hold_cluster(facts))
        };
        if is_localhost && is_only_new(spec, name) || !facts.holds_used_data() && !is_last_resort() {
            return None;
        }
        let members: Vec<ObservedMember> =
            local_view.members.iter().map(|member| matcher.observed(name, &local_view, member)).collect();
        let confirms = |observed: &ObservedMember| {
            let host = observed.host.as_ref()?;
            claims(hosts.get(host)?.known()?, &local_view, &observed.member).then(|| host.clone())
        };
        let mut confirming_hosts: Vec<String> = members.iter().filter_map(confirms).collect();
        confirming_hosts.sort();
        let is_suspect = spec.run_options.replace.contains(name) || spec.host(name).is_some_and(|host| host.is_broken);
        let by_status =
            members.iter().filter_map(ObservedMember::status).flat_map(|status| &status.corrupt_alarm_members);
        let corrupt_alarm_members =
            by_status.chain(facts.log().into_iter().flat_map(|log| &log.corrupt_alarm_members)).copied().collect();
        let cluster = Cluster { id: local_view.cluster, members, corrupt_alarm_members, ..Cluster::default() };
        Some(Self { name, facts, local_view, cluster, confirming_hosts, is_trusted: !is_suspect })
    }

    fn rank(&self, spec: &ClusterSpec) -> (bool, bool, usize, usize) {
        let established = self.confirming_hosts.iter().filter(|host| is_established(spec, host)).count();
        (self.facts.holds_used_data(), self.is_trusted, established, self.confirming_hosts.len())
    }

    /// Whether this view is newer than `other`. A member that is down, or was removed, still describes the cluster
    /// as it last knew it.
    fn outdates(&self, other: &Self) -> bool {
        let position = |one: &Self| one.facts.log().map(|log| log.position);
        let is_further = other.is_removed_according_to(self) || position(self) > position(other);
        !other.facts.serves()
            && self.local_view.cluster == other.local_view.cluster
            && self.local_view.shares_a_member(other.local_view.members)
            && !self.is_removed_according_to(other)
            && (self.facts.serves() || self.is_trusted && is_further)
    }

    /// Whether the log of the stopped member `other` says that this member was removed.
    fn is_removed_according_to(&self, other: &Self) -> bool {
        other
            .facts
            .log()
            .is_some_and(|log| log.cluster == self.local_view.cluster && log.removed.contains(&self.local_view.member))
    }

    /// Whether this view is a separate cluster that may be meant instead of `best`. After a restore, or a recovery that
    /// left a majority behind, only the operator knows which side is right.
    fn rivals(&self, best: &Self, spec: &ClusterSpec) -> bool {
        let (serves, best_serves) = (self.facts.serves(), best.facts.serves());
        let is_wanted = spec.members.contains_key(self.name);
        let has_a_case = if is_wanted {
            serves || !best_serves || best.is_removed_according_to(self)
        } else {
            serves && !(best_serves && best.confirming_hosts.iter().any(|host| is_established(spec, host)))
        };
        let is_in_real_use = self.is_routable() && self.is_trusted && has_a_case;
        // Whatever the groups and flags say, a localhost-only etcd can't win over a routable cluster if it is stopped,
        // or is on the host of one of that cluster's members.
        let is_superseded =
            self.is_routable() && !best.is_routable() && (!best_serves || self.cluster.member_on(best.name).is_some());
        let is_minor_leaving_member = !is_wanted && (serves, self.is_routable()) < (best_serves, best.is_routable());
        let is_level = self.rank(spec) == best.rank(spec) && !is_minor_leaving_member;
        !best.confirming_hosts.iter().any(|host| host == self.name) && (is_level || is_in_real_use || is_superseded)
    }

    fn is_routable(&self) -> bool {
        self.local_view.own_record().is_some_and(|record| record.routable_peer_url().is_some())
    }
}

fn is_only_new(spec: &ClusterSpec, name: &str) -> bool {
    spec.members.get(name).is_some_and(|member| member.is_only_new)
}

fn is_established(spec: &ClusterSpec, name: &str) -> bool {
    spec.members.get(name).is_some_and(|member| !member.is_only_new)
}
