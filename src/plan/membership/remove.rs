//! Plans taking members out of the cluster, and putting their hosts out of service.

use super::classify::{Departure, MembershipDiff, ReachableHost};
use crate::etcd::{Feature, MemberId};
use crate::plan::findings::Findings;
use crate::plan::inputs::Inputs;
use crate::plan::membership::classify::is_to_be_rebuilt;
use crate::plan::membership::same_cluster::is_same_cluster;
use crate::plan::preflight::colocated_etcd::refuse_duplicate_manifests;
use crate::plan::quorum::{Change, VoterCount};
use crate::plan::tls::ca_key::advice_on_key_left_behind;
use crate::plan::{MemberConfig, MembershipBlocker, Operation};
use crate::problem::Problem;

#[derive(Clone, Debug)]
pub struct Removal {
    /// The config of a member that stays. The playbook runs on that member's host.
    pub config: MemberConfig,
    pub subject: String,
    pub member_id: MemberId,
    pub member_name: String,
    pub peer_urls: Vec<String>,
    pub client_urls: Vec<String>,
    pub is_learner: bool,
    /// True if its host joins again, as a new member.
    pub is_replaced: bool,
    /// True for a serving bootstrap member, which is removed only while every other voter is healthy.
    pub is_bootstrap: bool,
    /// Why the member is unhealthy, or `None` if it is not.
    pub unhealthy_reason: Option<String>,
    pub is_leader: bool,
    pub can_hand_over: bool,
    pub voters_before: usize,
}

#[derive(Clone, Debug)]
pub struct Retirement {
    pub config: MemberConfig,
    /// The folders whose data is set aside.
    pub data: Vec<String>,
    /// True if the host's etcd is serving another cluster.
    pub serves_elsewhere: bool,
    /// The manifests and configs that are removed along with a bootstrap member.
    pub bootstrap_files: Vec<String>,
}

/// Plans the removal of each chosen member, followed by the retirement of its host. The leader goes last.
pub fn plan_departures<'a>(
    inputs: &Inputs<'a>,
    findings: &mut Findings,
    diff: &MembershipDiff<'a>,
    anchor: &MemberConfig,
    is_chosen: impl Fn(&Departure<'_>) -> bool,
) -> Vec<Operation> {
    let mut chosen: Vec<&Departure<'a>> = diff.departures.iter().filter(|one| is_chosen(one)).collect();
    chosen
        .sort_by_key(|one| (one.observed.is_healthy(), one.observed.status().is_some_and(|status| status.is_leader())));
    let mut operations = Vec::new();
    for departure in chosen {
        let (observed, member) = (departure.observed, &departure.observed.member);
        let successor = diff.new_members.iter().find(|one| Some(one.host.name) == observed.host.as_deref());
        let has_odd_data = inputs.cluster.is_odd_one_out(observed);
        let differs = || {
            let what = if has_odd_data { "data" } else { "list of members" };
            (has_odd_data || inputs.cluster.has_odd_member_list(observed))
                .then(|| format!("its {what} differs from the others'"))
        };
        operations.push(Operation::Remove(Removal {
            config: anchor.clone(),
            subject: observed.name(),
            member_id: member.id,
            member_name: member.name.clone(),
            peer_urls: member.peer_urls.clone(),
            client_urls: member.client_urls.clone(),
            is_learner: member.is_learner,
            is_replaced: successor.is_some(),
            is_bootstrap: departure.is_serving
                && observed.host.is_some()
                && observed.host.as_deref() == inputs.spec.bootstrap_host(),
            unhealthy_reason: observed.unhealthy_reason().or_else(differs).filter(|_| !departure.is_serving),
            is_leader: observed.status().is_some_and(|status| status.is_leader()),
            can_hand_over: observed.status().is_some_and(|status| status.version.has(Feature::MoveLeader)),
            voters_before: 0,
        }));
        match (successor, inputs.host_of(observed)) {
            (Some(successor), _) => {
                operations.extend(plan_discard(inputs, findings, successor.host, &successor.discards))
            }
            (None, Some(host)) => operations.extend(retire_leaving_member(inputs, findings, host)),
            (None, None) if observed.host.is_none() => findings.warn(
                Problem::new("not cleaned up: this member is on none of the listed hosts, so its unit and data stay")
                    .at(observed.label())
                    .remedy(format!(
                        "List its host under [old_etcd], and the next run stops and disables its etcd.{}",
                        advice_on_key_left_behind(inputs)
                    )),
            ),
            (None, None) => {}
        }
    }
    operations
}

/// Plans the retirement of hosts that are not members but have an etcd or its data: removed hosts that came back,
/// and new members whose old data must be set aside.
pub fn retire_non_members<'a>(
    inputs: &Inputs<'a>,
    findings: &mut Findings,
    diff: &MembershipDiff<'a>,
) -> Vec<Operation> {
    let mut operations = Vec::new();
    for host in inputs.reachable_hosts().into_iter().filter(|host| inputs.cluster.member_on(host.name).is_none()) {
        operations.extend(match diff.new_members.iter().find(|new_member| new_member.host.name == host.name) {
            Some(new_member) => plan_discard(inputs, findings, host, &new_member.discards),
            None => retire_leaving_member(inputs, findings, host),
        });
    }
    operations
}

/// Plans the retirement of a leaving host. Returns `None` if there is nothing to clean up, or if its etcd now
/// belongs to another cluster and has not been given up.
pub fn retire_leaving_member(
    inputs: &Inputs<'_>,
    findings: &mut Findings,
    host: ReachableHost<'_>,
) -> Option<Operation> {
    let (instance, is_given_up) = (host.facts.instance()?, is_to_be_rebuilt(inputs, host));
    let is_left_on_trial = instance.is_trial() && host.used_data().is_empty();
    if !is_given_up && !is_left_on_trial && !is_same_cluster(inputs, host) {
        let state = if host.facts.serves() { "is SERVING a separate cluster" } else { "belongs to another cluster" };
        let warning = Problem::new(format!("left alone: its etcd {state}")).remedy(format!(
            "If that cluster is no longer needed, add --replace {} to stop this etcd and set its data aside.",
            host.name
        ));
        host.facts.holds_used_data().then(|| findings.warn(warning.at(host.name)));
        return None;
    }
    let (own, mut data) = (host.own_data(), host.used_data());
    data.retain(|path| is_given_up || own.contains(path) || *path == instance.host_data_dir());
    let may_run = host.facts.runs_etcd() || instance.unit.iter().any(|unit| unit.is_active || unit.is_enabled);
    (may_run || !data.is_empty() || !host.facts.create_facts.bootstrap_files.is_empty())
        .then(|| plan_retirement(inputs, findings, host, data))
}

pub fn plan_discard(
    inputs: &Inputs<'_>,
    findings: &mut Findings,
    host: ReachableHost<'_>,
    data: &[String],
) -> Option<Operation> {
    (!data.is_empty()).then(|| plan_retirement(inputs, findings, host, data.to_vec()))
}

pub fn plan_retirement(
    inputs: &Inputs<'_>,
    findings: &mut Findings,
    host: ReachableHost<'_>,
    data: Vec<String>,
) -> Operation {
    require_stoppable(findings, host);
    if let Some(folder) = host.facts.installer_files.data_on_other_disk.as_ref().filter(|_| !data.is_empty()) {
        findings.refuse(MembershipBlocker::DataOnOtherDisk { host: host.name.to_owned(), folder: folder.clone() });
    }
    let serves_elsewhere =
        host.facts.serves() && inputs.cluster.member_on(host.name).is_none_or(|observed| observed.status().is_none());
    let bootstrap_files = host.facts.create_facts.bootstrap_files.clone();
    Operation::Retire(Retirement { config: MemberConfig::as_found(host), data, serves_elsewhere, bootstrap_files })
}

pub fn require_stoppable(findings: &mut Findings, host: ReachableHost<'_>) {
    if host.facts.instance().is_some_and(|found| found.unit.is_none()) {
        findings.refuse(MembershipBlocker::CannotStop { host: host.name.to_owned() });
    }
    refuse_duplicate_manifests(findings, host);
}

/// Checks that each removal that comes before the joins leaves a quorum. Later removals need no check, since every
/// voter is healthy after the joins.
pub fn require_safe_removals(inputs: &Inputs<'_>, findings: &mut Findings, diff: &MembershipDiff<'_>) {
    let voters = || diff.departures.iter().filter(|one| !one.observed.member.is_learner);
    let mut early: Vec<_> = voters().filter(|one| !one.is_serving).map(|one| one.observed).collect();
    early.sort_by_key(|observed| observed.is_healthy());
    let healthy = diff.serving_voters() + early.iter().filter(|observed| observed.is_healthy()).count();
    let mut voter_count = VoterCount { voters: inputs.cluster.voters().count(), healthy };
    for observed in early.into_iter().filter(|_| diff.unresolved.is_empty()) {
        if let Err(violation) = voter_count.permit(Change::RemoveVoter { is_healthy: observed.is_healthy() }, false) {
            return findings.refuse(MembershipBlocker::UnsafeRemoval { member: observed.label(), violation });
        }
        voter_count = VoterCount {
            voters: voter_count.voters - 1,
            healthy: voter_count.healthy - usize::from(observed.is_healthy()),
        };
    }
    // Don't rebuild the only member on a listed host. Only unlisted members would be left meanwhile, so if the run
    // were interrupted, the next one would find no cluster.
    if let ([only], 1) = (&diff.new_members[..], diff.serving.len())
        && diff.replaces_one_by_one(only)
    {
        findings.refuse(MembershipBlocker::LastMember { host: only.host.name.to_owned() });
    }
}
