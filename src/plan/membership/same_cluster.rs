//! Decides whether the etcd on a host belongs to this cluster or to another one.

use super::classify::ReachableHost;
use crate::etcd::Member;
use crate::model::{EtcdInstance, ObservedMember};
use crate::plan::findings::Findings;
use crate::plan::inputs::Inputs;
use crate::plan::membership::classify::is_to_be_rebuilt;
use crate::plan::{Blocker, MembershipBlocker, Operation, OperationKind, Plan};
use crate::problem::Problem;
use crate::wording::enumerated;

/// Whether the etcd on a host is, or once was, part of this cluster or of the one that it was restored over.
pub fn is_same_cluster(inputs: &Inputs<'_>, host: ReachableHost<'_>) -> bool {
    let settings = host.facts.instance().map(EtcdInstance::settings).unwrap_or_default();
    let (observed, local_view) = (inputs.cluster.member_on(host.name), host.facts.local_view());

    let known_peers: Vec<&str> = match &local_view {
        Some(local_view) => {
            local_view.members.iter().flat_map(|member| &member.peer_urls).map(String::as_str).collect()
        }
        None => settings.initial_peer_urls().collect(),
    };
    let knows_a_member =
        (inputs.cluster.members.iter().filter(|observed| observed.member.routable_peer_url().is_some()))
            .any(|observed| observed.member.peer_urls.iter().any(|url| known_peers.contains(&url.as_str())));
    let has_our_id = local_view.as_ref().is_some_and(|local_view| local_view.cluster == inputs.cluster.id)
        && settings.has_routable_peer_url();
    let mut trusted = inputs
        .cluster
        .members
        .iter()
        .filter_map(|observed| inputs.host_of(observed))
        .flat_map(|member| &member.facts.peer.trust);
    // After a restore onto other hosts, the CA is all that is left in common.
    let has_our_ca = trusted.any(|ca| host.facts.peer.chain.iter().any(|own| own.was_issued_by(ca)));
    let is_related = knows_a_member
        || (has_our_id || has_our_ca) && !host.facts.serves()
        || observed.is_some_and(|observed| {
            local_view.is_none_or(|local_view| local_view.is_of(inputs.cluster.id, &observed.member))
        });
    is_related && !is_member_elsewhere(inputs, host)
}

/// Whether the host's etcd serves another cluster, or belongs to one with members that this cluster doesn't know. A
/// group in the inventory may be left over from long ago, so only `--replace` gives such a member up.
pub fn is_member_elsewhere(inputs: &Inputs<'_>, host: ReachableHost<'_>) -> bool {
    let (Ok(cluster), Some(local_view)) = (&inputs.observation.cluster, host.facts.local_view()) else {
        return false;
    };
    let is_unknown = |other: &Member| {
        other.id != local_view.member
            && cluster.members.iter().all(|observed| observed.member.peer_urls != other.peer_urls)
    };
    let answers_as_ours = cluster.member_on(host.name).is_some_and(|observed| observed.status().is_some());
    host.facts.holds_used_data()
        && !answers_as_ours
        && (host.facts.serves() || local_view.cluster != cluster.id && local_view.members.iter().any(is_unknown))
}

/// Whether the host is the only member of another cluster, and so has the only copy of that cluster's data.
pub fn is_alone_elsewhere(inputs: &Inputs<'_>, host: ReachableHost<'_>) -> bool {
    let (Ok(cluster), Some(local_view)) = (&inputs.observation.cluster, host.facts.local_view()) else {
        return false;
    };
    host.facts.holds_used_data() && local_view.cluster != cluster.id && local_view.members.len() == 1
}

/// Returns the other members of the host's cluster. The list is empty unless that is another cluster.
pub fn peers_elsewhere(inputs: &Inputs<'_>, host: ReachableHost<'_>) -> Vec<String> {
    let Some(local_view) = host.facts.local_view().filter(|_| is_member_elsewhere(inputs, host)) else {
        return Vec::new();
    };
    let mut peers: Vec<String> =
        local_view.members.iter().filter(|one| one.id != local_view.member).map(Member::label).collect();
    peers.sort();
    peers
}

pub fn refuse_members_of_other_clusters(inputs: &Inputs<'_>, findings: &mut Findings) {
    for host in inputs.reachable_hosts() {
        let peers = peers_elsewhere(inputs, host);
        if !peers.is_empty() && inputs.is_wanted(host.name) && !is_to_be_rebuilt(inputs, host) {
            findings.refuse(MembershipBlocker::MemberOfAnotherCluster { host: host.name.to_owned(), peers });
        }
    }
}

/// Says which cluster new hosts would join, if their group under `[etcd]` has no member of it. Two groups there may be
/// meant as two clusters, such as staging and production.
pub fn mention_unrelated_groups(inputs: &Inputs<'_>, findings: &mut Findings, plan: &Plan) {
    let subgroup = |host: &str| inputs.spec.host(host)?.subgroup.as_deref();
    let mut members: Vec<&str> =
        inputs.cluster.members.iter().filter_map(|observed| observed.host.as_deref()).collect();
    members.sort_unstable();
    let is_unrelated =
        |host: &&str| subgroup(host).is_some() && members.iter().all(|member| subgroup(member) != subgroup(host));
    let joins = plan.operations.iter().filter(|operation| operation.kind() == OperationKind::Join);
    let unrelated: Vec<&str> = joins.map(Operation::subject).filter(is_unrelated).collect();
    if !unrelated.is_empty() && !members.is_empty() {
        let cause = format!("{} will join the cluster that runs on {}", enumerated(unrelated), enumerated(members));
        findings
            .warn(Problem::new(cause).remedy("If the groups are separate clusters, set etcd_cluster_name for each."));
    }
}

/// Returns a blocker for each member whose host the inventory lists in another cluster. Even `--prune` must not remove it,
/// since one of the two names is probably misspelt.
pub fn members_listed_elsewhere(inputs: &Inputs<'_>) -> Vec<Blocker> {
    let blocker = |observed: &ObservedMember| {
        let is_unlisted_and_alive = observed.host.is_none() && observed.status().is_some();
        let (host, cluster) = inputs.spec.listed_elsewhere(&observed.member).filter(|_| is_unlisted_and_alive)?;
        Some(MembershipBlocker::ListedInAnotherCluster { host: host.to_owned(), cluster: cluster.to_string() }.into())
    };
    inputs.cluster.members.iter().filter_map(blocker).collect()
}
