//! Checks whether the cluster's present state allows a change: its quorum, its members' health and its alarms.

use std::collections::BTreeSet;

use crate::etcd::integrity::Damage;
use crate::etcd::{Alarm, Feature};
use crate::model::{NoCluster, Observed, ObservedMember};
use crate::plan::findings::Findings;
use crate::plan::inputs::Inputs;
use crate::plan::membership::classify::{
    MembershipDiff, ReachableHost, awaited_voter, has_intact_data, is_to_be_rebuilt,
};
use crate::plan::membership::same_cluster::{peers_elsewhere, refuse_members_of_other_clusters};
use crate::plan::preflight::data_mismatch::check_data_of_members;
use crate::plan::preflight::etcd_auth::refuse_authentication;
use crate::plan::preflight::member_lists::check_member_lists;
use crate::plan::quorum::quorum;
use crate::plan::recovery::from_database::no_survivor;
use crate::plan::recovery::stored_data::is_outvoted_on_disk;
use crate::plan::renumber::moved::has_lost_its_address;
use crate::plan::rolling::blocker::RollBlocker;
use crate::plan::status_warnings::expiry;
use crate::plan::tls::ca_key::advice_on_key_left_behind;
use crate::plan::{Blocker, MemberConfig, PreflightBlocker, restore_from};
use crate::problem::Problem;
use crate::spec::Goal;

pub fn no_quorum_blocker(inputs: &Inputs<'_>, diff: &MembershipDiff<'_>) -> Blocker {
    let voters = voter_lines(inputs);
    hidden_quorum_blocker(inputs).unwrap_or_else(|| match diff.danger_of_starting.clone() {
        Some(danger) => PreflightBlocker::UnsafeStart { danger, voters }.into(),
        None if inputs.cluster.known_quorum().is_none() => PreflightBlocker::UnknownQuorum { voters }.into(),
        None => PreflightBlocker::NoQuorum { voters }.into(),
    })
}

/// Returns the blockers for when no host can say who the members are. Under `recover`, they also say what data is
/// left.
pub fn no_cluster_blockers(inputs: &Inputs<'_>) -> Vec<Blocker> {
    let mut blockers = Blocker::for_no_cluster(inputs.observation);
    let has_several = matches!(inputs.observation.cluster, Err(NoCluster::Several(_)));
    if has_several {
        // Leave out the advice on damaged data. It depends on which of the clusters the operator means.
        blockers.retain(|one| !matches!(one, Blocker::Preflight(PreflightBlocker::UnsafeData(_))));
    }
    let is_recovering = inputs.spec.run_options.goal.starts_over() && !has_several;
    if is_recovering
        && blockers.iter().any(|one| {
            matches!(
                one,
                Blocker::Preflight(PreflightBlocker::UnsafeData(_))
                    | Blocker::Preflight(PreflightBlocker::HiddenCluster)
            )
        })
    {
        blockers.retain(|one| {
            !matches!(
                one,
                Blocker::Preflight(PreflightBlocker::UnsafeData(_))
                    | Blocker::Preflight(PreflightBlocker::HiddenCluster)
            )
        });
        let damage =
            |host: ReachableHost<'_>| Some(format!("{}: its data is damaged: {}", host.name, host.facts.damage()?));
        blockers.push(no_survivor(inputs, inputs.reachable_hosts().into_iter().filter_map(damage).collect()));
    }
    blockers
}

/// Returns a blocker for each member whose certificates have expired. Starting, recovering or growing from such a
/// member would fail, and even one that still looks healthy accepts no new connection.
pub fn expired_members(inputs: &Inputs<'_>) -> Vec<Blocker> {
    let expired = |observed: &ObservedMember| {
        let host =
            inputs.host_of(observed).filter(|host| inputs.is_wanted(host.name) && !is_to_be_rebuilt(inputs, *host))?;
        let now = host.facts.basic_facts.system.clock.now;
        let has_expired = host.facts.certificates_expire().is_some_and(|at| at < now);
        let problem = expiry(host.facts, now).filter(|_| has_expired)?;
        (observed.is_healthy() || has_intact_data(inputs, host, observed))
            .then(|| PreflightBlocker::CertificateExpired(problem.at(host.name)).into())
    };
    let mut members: Vec<&ObservedMember> = inputs.cluster.members.iter().collect();
    members.sort_by_key(|observed| observed.name());
    members.into_iter().filter_map(expired).collect()
}

/// Returns a blocker if the cluster may have a quorum that scaleup can't see. That is so when most voters are
/// running, and none of those says that it has no leader.
pub fn hidden_quorum_blocker(inputs: &Inputs<'_>) -> Option<Blocker> {
    let may_serve = |observed: &&ObservedMember| {
        let runs = |host: ReachableHost<'_>| {
            host.facts.runs_etcd()
                && has_intact_data(inputs, host, observed)
                && !inputs.spec.run_options.replace.contains(host.name)
                && !has_lost_its_address(inputs, observed)
        };
        inputs.host_of(observed).is_some_and(runs) && observed.status().is_none_or(|status| status.leader.is_some())
    };
    let is_majority = inputs.cluster.voters().filter(may_serve).count() >= quorum(inputs.cluster.voters().count());
    let remedy = |observed: &ObservedMember| observed.answer.why_unknown()?.remedy.clone();
    let remedies: BTreeSet<String> = inputs.cluster.voters().filter(may_serve).filter_map(remedy).collect();
    is_majority.then(|| {
        PreflightBlocker::HiddenQuorum { voters: voter_lines(inputs), remedies: remedies.into_iter().collect() }.into()
    })
}

fn voter_lines(inputs: &Inputs<'_>) -> Vec<String> {
    let line = |observed: &ObservedMember| {
        let is_broken = inputs.host_of(observed).is_some_and(|host| host.spec.is_broken);
        let group = if is_broken { " (in [broken_etcd], so its data isn't used)" } else { "" };
        format!("{}: {}{group}", observed.label(), describe_unhealthy(inputs, observed))
    };
    let mut lines: Vec<String> = inputs.cluster.voters().map(line).collect();
    lines.sort();
    lines
}

fn describe_unhealthy(inputs: &Inputs<'_>, observed: &ObservedMember) -> String {
    match inputs.host_of(observed).filter(|host| is_outvoted_on_disk(inputs, *host)) {
        Some(_) => "its database differs from most of the others'".to_owned(),
        None => observed.unhealthy_reason().unwrap_or_default(),
    }
}

/// Returns the blocker for an unhealthy member. The usual remedy is to rebuild it, but the advice differs if it may
/// have writes that the others lack, or if it can't be asked.
fn unhealthy_blocker(inputs: &Inputs<'_>, host: ReachableHost<'_>, observed: &ObservedMember) -> Blocker {
    let (name, damage) = (host.name, host.facts.storage.as_ref().and_then(|one| one.database_damage.as_ref()));
    match (damage, observed.answer.why_unknown()) {
        (Some(damage @ Damage::AheadOfCluster { .. }), _) => PreflightBlocker::UnsafeData(Problem::new(damage).at(name).remedy(format!(
            "To keep this member's writes, {}. That gives up any data that only the others have. To give up this \
             member's writes instead, add --replace {name}.",
            restore_from(name)
        ))).into(),
        (Some(damage @ Damage::DiffersFromCluster(_)), _) => PreflightBlocker::UnsafeData(Problem::new(damage).at(name).remedy(format!(
            "To rebuild this member from the others, add --replace {name}. If their disks were rolled back, that MAY \
             LOSE writes that only this member has. Its data is set aside, not deleted."
        ))).into(),
        (None, _) if has_lost_its_address(inputs, observed) && has_intact_data(inputs, host, observed) => {
            let problem = Problem::new("this member is down until it has been moved to its new address").at(name);
            RollBlocker::CannotUpdateMember(problem.remedy("Run this again without --limit, --only or --skip.")).into()
        }
        (_, Some(problem)) if observed.known_health().is_none() => {
            PreflightBlocker::HostUnknown(problem.clone().context("this member's health is unknown").at(name).remedy(format!(
                "See etcd's log for why this member doesn't answer. If it can't be repaired, rebuild it from the \
                 others with --replace {name}."
            ))).into()
        }
        _ => PreflightBlocker::MemberUnhealthy { host: name.to_owned(), unhealthy_reason: describe_unhealthy(inputs, observed), is_damaged: host.facts.damage().is_some() }.into(),
    }
}

pub fn check_cluster(inputs: &Inputs<'_>, findings: &mut Findings, diff: &MembershipDiff<'_>) {
    check_unreachable_hosts(inputs, findings);
    refuse_members_of_other_clusters(inputs, findings);
    for observed in &diff.unresolved {
        match &observed.host {
            None if awaited_voter(inputs).is_some() && observed.member.is_pending() => {}
            None if observed.member.is_pending() => {
                findings.refuse(PreflightBlocker::UnknownPendingMember(observed.member.clone()))
            }
            None => findings.refuse(PreflightBlocker::UnlistedMember(observed.member.clone())),
            Some(_) => {
                if let Some(host) = inputs.host_of(observed).filter(|host| peers_elsewhere(inputs, *host).is_empty()) {
                    findings.refuse(unhealthy_blocker(inputs, host, observed));
                }
            }
        }
    }
    check_alarms(inputs, findings, diff);
    let changes_members = !diff.new_members.is_empty() || !diff.departures.is_empty();
    if changes_members || inputs.spec.run_options.new_ca || inputs.cluster.has_alarm(Alarm::Corrupt) {
        refuse_authentication(inputs, findings);
    }
    for member in diff.serving.iter().filter(|_| !diff.new_members.is_empty()) {
        if !member.version.has(Feature::Supported) {
            findings
                .refuse(PreflightBlocker::VersionTooOld { host: member.host.name.to_owned(), version: member.version });
        }
        refuse_force_flag(findings, member.host);
    }
}

pub fn check_unreachable_hosts(inputs: &Inputs<'_>, findings: &mut Findings) {
    for (name, facts) in &inputs.observation.hosts {
        let Some(problem) = facts.why_unknown().cloned() else { continue };
        let note =
            |what: &str, remedy: &str| Problem { remedy: Some(remedy.to_owned()), ..problem.clone().context(what) };
        match (inputs.is_wanted(name), inputs.cluster.member_on(name)) {
            // The bootstrap host is meant to be thrown away, so its absence needs no warning.
            (false, None) if inputs.spec.bootstrap_host() == Some(name) => {}
            (false, _) => {
                let remedy = "Keep this host in [old_etcd], and run scaleup again if it comes back.".to_owned();
                findings.warn(note("not cleaned up", &(remedy + advice_on_key_left_behind(inputs))));
            }
            (true, None) if !matches!(inputs.spec.run_options.goal, Goal::Converge) => {
                let remedy = format!(
                    "Once this host is back or rebuilt, run scaleup without `recover`. After a restore or a change of \
                     addresses, add --replace {name}."
                );
                findings.warn(note("left out", &remedy));
            }
            (true, Some(observed)) if observed.status().is_none() => {
                findings.refuse(PreflightBlocker::MissingMember(problem))
            }
            (true, _) => findings.refuse(PreflightBlocker::HostUnknown(problem)),
        }
    }
}

fn check_alarms(inputs: &Inputs<'_>, findings: &mut Findings, diff: &MembershipDiff<'_>) {
    let cluster = inputs.cluster;
    match &cluster.alarms {
        None => findings.warn(
            Problem::new(
                "a dry run doesn't check for alarms before etcd 3.4, because the check would write to the raft log",
            )
            .remedy("A real run checks for alarms, and so does `scaleup status`."),
        ),
        Some(Observed::Unknown(problem)) if findings.blockers.is_empty() && cluster.has_quorum() => {
            findings.refuse(PreflightBlocker::HostUnknown(
                problem.clone().context("can't list the alarms").remedy("Run this again."),
            ));
        }
        Some(_) => {}
    }
    match (cluster.has_alarm(Alarm::NoSpace), diff.new_members.is_empty()) {
        (true, true) => findings.warn(Blocker::from(PreflightBlocker::NoSpace).explain()),
        (true, false) => findings.refuse(PreflightBlocker::NoSpace),
        (false, _) => {}
    }
    check_data_of_members(inputs, findings, diff, matches!(inputs.spec.run_options.goal, Goal::Converge));
    check_member_lists(inputs, findings, diff);
}

pub fn refuse_force_flag(findings: &mut Findings, host: ReachableHost<'_>) {
    let at_next_start = host
        .facts
        .instance()
        .map(|found| found.unit.as_ref().map_or_else(|| found.settings(), |unit| unit.settings.clone()));
    if at_next_start.is_some_and(|settings| settings.is_on("force-new-cluster")) {
        findings.refuse(PreflightBlocker::ForceNewClusterIsSet { host: host.name.to_owned() });
    }
}

/// Refuses two members with the same name or peer address. `planned` has the members that get a new config.
pub fn refuse_duplicates(findings: &mut Findings, diff: &MembershipDiff<'_>, planned: &[&MemberConfig]) {
    let unchanged = diff.staying().filter(|member| planned.iter().all(|config| config.host != member.host.name));
    let mut all: Vec<_> = unchanged
        .map(|member| {
            (member.host.name, member.observed.member.name.as_str(), member.observed.member.routable_peer_url())
        })
        .collect();
    for config in planned {
        let url = &config.peer.url;
        for (other, name, other_url) in &all {
            let hosts = [(*other).to_owned(), config.host.clone()];
            if *name == config.name {
                findings.refuse(PreflightBlocker::SameName { hosts: hosts.clone(), name: config.name.clone() });
            }
            if other_url.as_ref().is_some_and(|other| other.address == url.address && other.port == url.port) {
                findings.refuse(PreflightBlocker::SameAddress { hosts, address: url.address.clone() });
            }
        }
        all.push((&config.host, &config.name, Some(url.clone())));
    }
}
