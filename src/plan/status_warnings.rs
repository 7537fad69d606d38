//! The warnings that `status` prints, each with its remedy.

use std::collections::{BTreeMap, BTreeSet};

use super::preflight::data_mismatch::{different_data, failed_comparison, no_writes};
use super::preflight::member_lists::{different_member_lists, shared_peer_url};
use super::quorum::VoterCount;
use super::space::{fragmentation, near_quota, never_compacted};
use super::{Blocker, Holds, key_warning};
use crate::etcd::settings::catalogue::{Support, support};
use crate::etcd::upgrade::latest_patch;
use crate::etcd::{Alarm, Role, settings};
use crate::model::redaction::shown;
use crate::model::{Cluster, HostFacts, Observation, ObservedMember};
use crate::pki::Certificate;
use crate::plan::PreflightBlocker;
use crate::plan::inputs::Inputs;
use crate::plan::renumber;
use crate::problem::Problem;
use crate::spec::ClusterSpec;
use crate::wording::{count, date, enumerated, joined, shell_word};

pub(super) const RUN_SCALEUP: &str = "Run `scaleup` without `status` to see the plan.";
const FORMER_MEMBER: &str = "This host is not a member. If it is permanently gone, take it out of [old_etcd].";
pub(super) const EXPIRY_NOTICE_SECONDS: i64 = 30 * 24 * 3600;
/// The clock skew at which etcd itself begins to complain.
const MOST_SKEW_MS: i64 = 1000;
/// The limits for log syncs and database commits. etcd's makers ask for 10 ms and 25 ms, and these are the first
/// histogram buckets above those.
const SLOWEST_SECONDS: [f64; 2] = [0.016, 0.032];

type Member<'a> = (&'a str, &'a ObservedMember, &'a HostFacts);

pub fn diagnose(spec: &ClusterSpec, observation: &Observation, cluster: &Cluster, now: i64) -> Vec<Problem> {
    let seen = |observed| with_facts(observed, observation);
    let mut members: Vec<Member<'_>> = cluster.members.iter().filter_map(seen).collect();
    members.sort_by_key(|(host, ..)| *host);
    // Expired certificates explain whatever else is wrong, so they come first.
    let expiring = |(host, _, facts): &Member<'_>| Some(expiry(facts, now)?.at(host));
    let mut warnings: Vec<Problem> = members.iter().filter_map(expiring).collect();
    warnings.extend(split_off_hosts(observation, cluster).map(|host| {
        Problem::new("this former member is SERVING a separate cluster, and clients may be writing to it")
            .remedy(format!("To stop it and set its data aside, run `scaleup --replace {host}`."))
            .at(host)
    }));
    warnings
        .extend(different_data(cluster).into_iter().chain(different_member_lists(cluster)).chain(no_writes(cluster)));
    warnings.extend(failed_comparison(observation, cluster));
    warnings.extend(renumber::diagnose(&Inputs { spec, observation, cluster }));
    warnings.extend(of_membership(spec, observation, cluster));
    warnings.extend(cluster.has_alarm(Alarm::NoSpace).then(|| Blocker::from(PreflightBlocker::NoSpace).explain()));
    warnings.extend(
        cluster.has_alarm(Alarm::Corrupt).then(|| Problem::new("the CORRUPT alarm is active").remedy(RUN_SCALEUP)),
    );
    warnings.extend(
        shared_peer_url(cluster)
            .into_iter()
            .chain(downgrade(cluster).or_else(|| version_skew(&members)))
            .chain(clock_skew(&members)),
    );
    warnings.extend(differing_settings(&members).into_iter().chain(laxer_ports(&members)));
    if members.iter().any(|(.., facts)| facts.ca_rotation.is_some()) {
        let remedy = "Finish with `scaleup rotate-certs --ca`. When no client needs the old CA, run `scaleup \
                      rotate-certs --drop-old-ca`.";
        warnings.push(Problem::new("the CA is being replaced, and the old one is still trusted").remedy(remedy));
    }
    warnings.extend(never_compacted(&members.iter().map(|(.., facts)| *facts).collect::<Vec<_>>()));
    for (host, observed, facts) in members {
        let own = [near_quota(facts), fragmentation(facts), slow_disk(facts), leftover(host, observed, facts)];
        warnings.extend(own.into_iter().flatten().map(|problem| problem.at(host)));
    }
    warnings
}

/// Returns the hosts that are not members, but serve a cluster that still lists one of the members. That happens when the
/// hosts that a recovery or a restore gave up come back together.
pub fn split_off_hosts<'a>(observation: &'a Observation, cluster: &'a Cluster) -> impl Iterator<Item = &'a String> {
    let has_split_off = |name: &str, facts: &HostFacts| {
        let is_ours = |listed: &crate::etcd::Member| {
            listed.routable_peer_url().is_some_and(|url| cluster.members.iter().any(|own| own.member.is_at(&url)))
        };
        let lists_a_member = facts.answer().is_some_and(|answer| answer.members.iter().any(is_ours));
        lists_a_member && facts.serves() && cluster.member_on(name).is_none()
    };
    let hosts = observation.hosts.iter();
    hosts
        .filter(move |(name, facts)| facts.known().is_some_and(|facts| has_split_off(name, facts)))
        .map(|(name, _)| name)
}

fn with_facts<'a>(observed: &'a ObservedMember, observation: &'a Observation) -> Option<Member<'a>> {
    let host = observed.host.as_deref()?;
    Some((host, observed, observation.host(host)?))
}

fn of_membership(spec: &ClusterSpec, observation: &Observation, cluster: &Cluster) -> Vec<Problem> {
    let matters = |name: &str| spec.bootstrap_host() != Some(name) || cluster.member_on(name).is_some();
    let hosts = observation.hosts.iter().filter(|(name, _)| matters(name));
    let unseen = hosts.filter_map(|(name, facts)| {
        let problem = facts.why_unknown()?.clone();
        let has_left = spec.leaving.contains_key(name) && cluster.member_on(name).is_none();
        Some(if has_left { Problem { remedy: Some(FORMER_MEMBER.into()), ..problem } } else { problem })
    });
    let mut warnings: Vec<Problem> = unseen.collect();
    // The members that copies list are the original's, so no advice applies to them.
    for observed in cluster.members.iter().filter(|_| !cluster.has_copies()) {
        let is_explained = observed.host.as_deref().is_some_and(|host| observation.host(host).is_none());
        // This problem says why scaleup can't ask the member, and may say how to fix that.
        let denial = observed.answer.why_unknown().filter(|_| observed.known_health().is_none() && !is_explained);
        warnings.extend(
            denial.map(|problem| {
                problem.clone().context("its health is unknown").at(observed.label()).remedy(RUN_SCALEUP)
            }),
        );
        let causes = [
            observed.unhealthy_reason().filter(|_| !is_explained && denial.is_none()),
            observed.host.is_none().then(|| "is not on any host in the inventory".to_owned()),
            observed.host.as_ref().and_then(|host| spec.leaving.get(host)).map(|host| {
                let unless_spare = if host.is_bootstrap { "bootstrap_etcd" } else { "old_etcd" };
                let group = if host.is_spare { "spare_etcd" } else { unless_spare };
                format!("is in [{group}], and has yet to be removed")
            }),
            observed.member.is_pending().then(|| "has not finished joining".to_owned()),
        ];
        let remedy = if observed.host.is_none() {
            "List the member's host, or remove the member with `scaleup --prune`."
        } else {
            RUN_SCALEUP
        };
        warnings
            .extend(causes.into_iter().flatten().map(|cause| Problem::new(cause).at(observed.label()).remedy(remedy)));
    }
    let waiting: Vec<&str> = observation
        .known_hosts()
        .map(|(name, _)| name)
        .filter(|name| spec.members.contains_key(*name) && cluster.member_on(name).is_none())
        .collect();
    if !waiting.is_empty() {
        let cause = format!(
            "{} not joined: {}",
            count(waiting.len(), "listed host") + if waiting.len() == 1 { " has" } else { " have" },
            waiting.join(", ")
        );
        warnings.push(Problem::new(cause).remedy(RUN_SCALEUP));
    }
    match cluster.known_quorum() {
        Some(true) => {}
        Some(false) => {
            let remedy =
                "Run `scaleup` without `status`: it starts the members that are stopped, or says how to recover.";
            warnings.push(Problem::new("the cluster has NO QUORUM").remedy(remedy));
        }
        None => warnings.push(
            Problem::new("most of the voters can't be queried, so it is unknown whether the cluster has quorum")
                .remedy(RUN_SCALEUP),
        ),
    }
    warnings.extend(Holds::of(observation).unreadable);
    warnings.extend(observation.denials(cluster));
    warnings.extend(key_warning(observation, cluster));
    warnings.extend(VoterCount::of(cluster).evenness_warning());
    warnings
}

pub(super) fn expiry(facts: &HostFacts, now: i64) -> Option<Problem> {
    let trusted = |one: &&Certificate| !one.is_ca && facts.client.trust.iter().any(|ca| one.was_issued_by(ca));
    let beside = facts
        .installer_files
        .certificates
        .iter()
        .filter(|(_, [path, _])| path.contains("etcd"))
        .map(|(one, _)| one)
        .filter(trusted);
    let at = beside
        .map(|one| one.not_after)
        .chain(facts.certificates_expire())
        .min()
        .filter(|at| *at < now + EXPIRY_NOTICE_SECONDS)?;
    let is_the_cas = Role::BOTH.iter().flat_map(|role| &facts.certificates(*role).trust).any(|ca| ca.not_after == at);
    let remedy = format!("Run `scaleup rotate-certs{}`.", if is_the_cas { " --ca" } else { "" });
    let fate = if at < now { "EXPIRED on" } else { "is valid only until" };
    Some(Problem::new(format!("a certificate {fate} {}", date(at))).remedy(remedy))
}

fn slow_disk(facts: &HostFacts) -> Option<Problem> {
    let metrics = facts.metrics.as_ref()?;
    let figures = [("WAL syncs", metrics.wal_sync_seconds), ("database commits", metrics.commit_seconds)];
    let (what, seconds) = figures.into_iter().zip(SLOWEST_SECONDS).find_map(|((what, seconds), slowest)| {
        seconds.filter(|seconds| *seconds > slowest).map(|seconds| (what, seconds))
    })?;
    // `seconds` is a bucket's upper bound. Each bucket is twice the one before, so the lower bound is half of it.
    let cause = format!("its disk is slow: more than 1% of its {what} have taken over {:.0} ms", seconds * 500.0);
    Some(Problem::new(cause).remedy(
        "See what else uses that disk with `iostat -x 5`, or rebuild the member on a faster disk with --replace.",
    ))
}

fn leftover(host: &str, observed: &ObservedMember, facts: &HostFacts) -> Option<Problem> {
    let unit = facts.instance()?.unit.as_ref()?;
    if unit.settings.is_on("force-new-cluster") {
        let problem = Blocker::from(PreflightBlocker::ForceNewClusterIsSet { host: host.to_owned() }).explain();
        let name = if unit.config_format.is_env_file() { "FORCE_NEW_CLUSTER" } else { "force-new-cluster" };
        // Offer `sed` only for a plain config file. In a unit or a manifest, the line may hold other settings too.
        let file = unit
            .config_file
            .as_deref()
            .filter(|_| unit.frame().is_none() && unit.fixed_settings.get("force-new-cluster").is_none());
        let command = file.and_then(shell_word).map(|file| format!("Run `sed -i /{name}/d {file}` there."));
        return Some(Problem {
            remedy: command.or(Some(format!("Remove the setting from {}.", unit.name))),
            ..problem
        });
    }
    facts.rolling.as_ref().filter(|mark| mark.member_id == observed.member.id)?;
    Some(Problem::new("a rolling update of this member is in progress, or was left unfinished").remedy(RUN_SCALEUP))
}

fn downgrade(cluster: &Cluster) -> Option<Problem> {
    let (target, newest) = (cluster.downgrade_target()?, cluster.versions().max()?);
    let older = cluster.versions().find(|version| version.is_same_series(target)).or(latest_patch(target))?;
    let remedy = format!(
        "To finish the downgrade, run `scaleup -e etcd_version={older}`. To cancel it, run `scaleup -e \
         etcd_version={newest}`."
    );
    Some(Problem::new(format!("a downgrade to etcd {} is under way", target.series())).remedy(remedy))
}

fn version_skew(members: &[Member<'_>]) -> Option<Problem> {
    let versions: BTreeSet<_> =
        members.iter().filter_map(|(_, observed, _)| Some(observed.status()?.version)).collect();
    let remedy = format!("Run `scaleup -e etcd_version={}`, and put that in the inventory.", versions.last()?);
    (versions.len() > 1).then(|| Problem::new(format!("the members run etcd {}", enumerated(&versions))).remedy(remedy))
}

fn clock_skew(members: &[Member<'_>]) -> Option<Problem> {
    let clocks = || members.iter().map(|(host, _, facts)| (*host, facts.basic_facts.system.clock));
    let pairs =
        clocks().flat_map(|(one, its)| clocks().map(move |(other, theirs)| (its.certain_lead_ms(theirs), one, other)));
    let (lead, ahead, behind) = pairs.max().filter(|(lead, ..)| *lead > MOST_SKEW_MS)?;
    let problem = Problem::new(format!("the clock of {ahead} is at least {} s ahead of {behind}'s", lead / 1000));
    Some(
        problem.remedy(
            "Run `timedatectl set-ntp true` on both. If it says that NTP is not supported, install chrony first.",
        ),
    )
}

/// Warns of each setting whose value differs between members. Paths and addresses are skipped because each host has its
/// own, and so is a setting that some member's version lacks.
fn differing_settings(members: &[Member<'_>]) -> Vec<Problem> {
    let running = members
        .iter()
        .filter_map(|(host, observed, facts)| Some((*host, observed.status()?.version, facts.instance()?.settings())));
    let running: Vec<_> = running.collect();
    let is_shared = |key: &&str| {
        let is_own = ["-file", "-urls", "-id", "auth-token"].iter().any(|ending| key.ends_with(ending));
        let is_known = running.iter().all(|(_, version, _)| support(key, *version) == Support::Present);
        is_known && !is_own && !settings::is_for_first_start(key)
    };
    let keys: BTreeSet<&str> =
        running.iter().flat_map(|(.., settings)| settings.iter()).map(|(key, _)| key).filter(is_shared).collect();
    let difference = |key: &str| {
        let mut hosts = BTreeMap::<&str, Vec<&str>>::new();
        running
            .iter()
            .for_each(|(host, _, settings)| hosts.entry(settings.get(key).unwrap_or("unset")).or_default().push(host));
        let values = hosts.iter().map(|(value, hosts)| format!("{} on {}", shown(value), hosts.join(", ")));
        let problem = Problem::new(format!("{key} differs: {}", joined(values, "; ")));
        (hosts.len() > 1).then(|| problem.remedy("Give the setting one value in etcd_settings, and run scaleup."))
    };
    keys.into_iter().filter_map(difference).collect()
}

/// Warns of each member whose port asks for no certificate while the same port of another member does.
fn laxer_ports(members: &[Member<'_>]) -> Vec<Problem> {
    let demands = |(_, observed, facts): &Member<'_>, role| {
        Some(facts.instance()?.settings().demands_certificates(role, observed.status()?.version))
    };
    let strict =
        Role::BOTH.into_iter().filter(|role| members.iter().any(|member| demands(member, *role) == Some(true)));
    let lax = strict.flat_map(|role| {
        members.iter().filter(move |one| demands(one, role) == Some(false)).map(move |one| (one, role))
    });
    let warning = |((host, _, facts), role): (&Member<'_>, Role)| {
        let cause = format!("its {} port does not require a certificate, but another member's does", role.port_name());
        let (switch, ca_file) = (role.key("client-cert-auth"), role.key("trusted-ca-file"));
        // The switch alone would leave etcd with no CA to check against, and lock every caller out.
        let has_ca = facts.instance().is_some_and(|found| found.settings().get(&ca_file).is_some());
        let keys = if has_ca { switch } else { format!("{ca_file} and {switch}") };
        Problem::new(cause).at(host).remedy(format!("Set {keys} in its config, and restart it under `scaleup guard`."))
    };
    lax.map(warning).collect()
}
