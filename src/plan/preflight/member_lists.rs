//! Finds running members that disagree on who the members are.
//!
//! From 3.6, etcd reads its member list from the database. A record there may be damaged, or be left over from an older
//! version.

use std::collections::BTreeSet;

use crate::etcd::Member;
use crate::model::{Cluster, ObservedMember};
use crate::plan::PreflightBlocker;
use crate::plan::findings::Findings;
use crate::plan::inputs::Inputs;
use crate::plan::membership::classify::MembershipDiff;
use crate::problem::Problem;
use crate::wording::joined;

fn describe(member: &Member) -> String {
    let role = if member.is_learner { "learner" } else { "voter" };
    let urls = joined(member.peer_urls.iter().chain(&member.client_urls), " ");
    format!("the {role} {} with ID {} at {urls}", member.label(), member.id)
}

/// Returns `None` if the healthy voters all have the same list.
pub fn different_member_lists(cluster: &Cluster) -> Option<Problem> {
    let mut lists: Vec<(String, Vec<Member>)> =
        cluster.members.iter().filter_map(|observed| Some((observed.name(), observed.member_list()?))).collect();
    lists.sort_by(|one, other| one.0.cmp(&other.0));
    let mut odd: Vec<String> = cluster
        .members
        .iter()
        .filter(|observed| cluster.has_odd_member_list(observed))
        .map(ObservedMember::name)
        .collect();
    odd.sort();
    let remedy = match odd.len() {
        0 => return None,
        count if count < lists.len() => {
            format!("Rebuild the members whose list is wrong: `scaleup --replace {}`.", joined(&odd, ","))
        }
        _ => "scaleup can't tell which member list is right. Decide which are wrong, and rebuild those members with \
              `scaleup --replace HOST`."
            .to_owned(),
    };
    let is_disputed = |member: &&Member| lists.iter().any(|(_, list)| !list.contains(member));
    let lines = lists.iter().flat_map(|(host, list)| {
        list.iter().filter(is_disputed).map(move |member| format!("{host} lists {}", describe(member)))
    });
    Some(Problem::new("the members disagree on who the members are").evidence(lines).remedy(remedy))
}

/// Returns a problem if two members have the same peer URL. A member that was removed long ago may still be in the
/// databases, and come back with an upgrade.
pub fn shared_peer_url(cluster: &Cluster) -> Option<Problem> {
    let mut seen = BTreeSet::new();
    let url = cluster.members.iter().flat_map(|observed| &observed.member.peer_urls).find(|url| !seen.insert(*url))?;
    let sharers =
        cluster.members.iter().map(|observed| &observed.member).filter(|member| member.peer_urls.contains(url));
    let remedy = "Rebuild the member that is wrong with `scaleup --replace HOST`, or remove an unlisted member with \
                  `scaleup --prune`.";
    Some(Problem::new("two members have the same peer URL").evidence(sharers.map(describe)).remedy(remedy))
}

/// Refuses the plan if a member with a wrong list is to stay, because a new member believes the first member that
/// answers it.
pub fn check_member_lists(inputs: &Inputs<'_>, findings: &mut Findings, diff: &MembershipDiff<'_>) {
    let cluster = inputs.cluster;
    // `--replace` settles a tie, but doesn't overrule a list that is shown to be right.
    let counts = |observed: &&ObservedMember| {
        !cluster.has_odd_member_list(observed) || !inputs.spec.run_options.replace.contains(&observed.name())
    };
    let lists: Vec<Vec<Member>> =
        cluster.members.iter().filter(counts).filter_map(ObservedMember::member_list).collect();
    let is_disputed = |observed: &ObservedMember| {
        cluster.has_odd_member_list(observed) && lists.iter().any(|list| observed.member_list().as_ref() != Some(list))
    };
    if let Some(problem) = different_member_lists(cluster)
        && diff.staying().any(|member| is_disputed(member.observed))
    {
        findings.refuse(PreflightBlocker::UnsafeData(problem));
    }
}
