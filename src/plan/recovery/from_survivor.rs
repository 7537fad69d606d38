//! `recover`: plans making the most advanced survivor a cluster of one.

use std::collections::BTreeMap;

use crate::etcd::wal::{Damage, Log, Position};
use crate::etcd::{Alarm, Member};
use crate::model::ObservedMember;
use crate::plan::findings::{Findings, followed_by};
use crate::plan::inputs::Inputs;
use crate::plan::membership::classify::{ReachableHost, classify, has_intact_data, has_own_log, is_to_be_rebuilt};
use crate::plan::membership::same_cluster::is_same_cluster;
use crate::plan::preflight::cluster::{hidden_quorum_blocker, refuse_force_flag};
use crate::plan::preflight::disk_space::require_space_for_backups;
use crate::plan::preflight::etcd_auth::refuse_authentication;
use crate::plan::quorum::quorum;
use crate::plan::recovery::blocker::RecoveryBlocker;
use crate::plan::recovery::from_database::{
    no_survivor, refuse_losing_entries, refuse_newer_database, refuse_truncating_log,
};
use crate::plan::recovery::stored_data::{all_copies, describe_dispute, is_outvoted_on_disk, usable_copies};
use crate::plan::recovery::{is_unaccounted_for, plan_stops, predict_regrowth, require_unseen_minority, unseen_voters};
use crate::plan::renumber::without_quorum::new_identity;
use crate::plan::{
    Blocker, MemberConfig, NewIdentity, Operation, Plan, PreflightBlocker, restart_notice, restore_from,
};
use crate::problem::Problem;

#[derive(Clone, Debug)]
pub struct ForceSingleMember {
    pub config: MemberConfig,
    /// Every member, with the chosen survivor first.
    pub members: Vec<SurvivorRank>,
    /// True if a majority may have acknowledged a write that no survivor holds.
    pub may_lose_writes: bool,
    /// True if the survivor's database is damaged, so that etcd makes a new one from the whole log.
    pub replays_log: bool,
    /// Why the end of the survivor's log is cut off, if it is.
    pub log_damage: Option<String>,
    /// The hosts that show committed entries which the survivor's log lacks, each with the index of the last such
    /// entry.
    pub lost_entries: BTreeMap<String, u64>,
    /// Set if the survivor has a new address.
    pub new_identity: Option<NewIdentity>,
}

#[derive(Clone, Debug)]
pub struct SurvivorRank {
    pub host: String,
    pub position: Option<Position>,
    /// Why this member can't be chosen as the survivor.
    pub drawback: Option<String>,
}

struct Survivor<'a> {
    host: ReachableHost<'a>,
    observed: &'a ObservedMember,
    log: &'a Log,
    replays_log: bool,
}

impl Survivor<'_> {
    /// Whether the log is known to be complete. Only a readable database can show that the log has not lost its end.
    fn has_whole_log(&self) -> bool {
        self.host
            .facts
            .storage
            .as_ref()
            .is_none_or(|storage| storage.log_damage.is_none() && storage.database.is_some())
    }
}

/// Plans a recovery. It chooses the usable survivor whose log goes furthest, and checks what that choice would
/// lose. Then it stops every old member, and makes the survivor a cluster of one. The other hosts' joins are
/// predicted.
pub fn plan_recovery(inputs: &Inputs<'_>, findings: &mut Findings) -> Option<Plan> {
    let (cluster, diff) = (inputs.cluster, classify(inputs));
    if cluster.has_quorum() {
        return findings.block(RecoveryBlocker::HasQuorum);
    }
    if diff.gains_by_starting(cluster) {
        let stopped = diff.stopped().map(|one| one.host.name.to_owned()).collect();
        let given_up = inputs.spec.run_options.replace.iter().cloned().collect();
        return findings.block(RecoveryBlocker::MembersOnlyStopped { stopped, given_up });
    }
    if let Some(hidden) = hidden_quorum_blocker(inputs) {
        return findings.block(hidden);
    }
    refuse_changing_databases(inputs, findings);
    require_unseen_minority(inputs, findings);
    refuse_authentication(inputs, findings);

    let mut survivors: Vec<Survivor<'_>> =
        cluster.members.iter().filter_map(|observed| as_survivor(inputs, observed).ok()).collect();
    drop_corrupt(inputs, findings, &mut survivors);
    let mut members: Vec<SurvivorRank> =
        cluster.members.iter().map(|observed| survivor_row(inputs, observed, &survivors)).collect();
    members.sort_by_key(|one| {
        let is_damaged = inputs.observation.host(&one.host).is_some_and(|facts| facts.damage().is_some());
        (
            one.drawback.is_some(),
            std::cmp::Reverse(one.position),
            is_damaged,
            !inputs.is_wanted(&one.host),
            one.host.clone(),
        )
    });
    let chosen = members.first().and_then(|first| survivors.iter().find(|one| one.host.name == first.host));
    refuse_passing_over(inputs, findings, chosen.map(|survivor| survivor.log.position));
    if chosen.is_none()
        && findings.blockers.iter().any(|one| matches!(one, Blocker::Recovery(RecoveryBlocker::BrokenButAhead { .. })))
    {
        return None;
    }
    let Some(Survivor { host, observed, log, replays_log }) = chosen else {
        let line = |one: &SurvivorRank| format!("{}: {}", one.host, one.drawback.as_deref().unwrap_or_default());
        return findings.block(no_survivor(inputs, members.iter().map(line).collect()));
    };
    let revision = host.facts.database().map(|database| database.revision).filter(|_| !replays_log);
    match describe_dispute(inputs, *host).filter(|_| !replays_log) {
        Some(dispute) => findings.refuse(PreflightBlocker::UnsafeData(dispute)),
        None => refuse_newer_database(inputs, findings, host.name, log.position.index, revision),
    }
    refuse_force_flag(findings, *host);
    if let Some(version) = host.facts.unknown_series() {
        let cause = format!(
            "this release of scaleup doesn't know the WAL format of etcd {}, and so can't edit the WAL",
            version.series()
        );
        let remedy = format!("Use a later release of scaleup. Or {}.", restore_from(host.name));
        findings.refuse(PreflightBlocker::UnsafeData(Problem::new(cause).at(host.name).remedy(remedy)));
    }
    let host_with_removal_in_log = host_that_saw_removal(inputs, observed);
    if let Some(source_host) = host_with_removal_in_log {
        require_all_accounted_for(inputs, findings, host.name, source_host);
    } else if !inputs.is_wanted(host.name) {
        require_wanted_accounted_for(inputs, findings, host.name);
    }
    let is_corrupt = cluster.has_alarm(Alarm::Corrupt) || !cluster.corrupt_alarm_members.is_empty();
    let is_named_by_alarm = cluster.corrupt_alarm_members.contains(&observed.member.id);
    // An alarm that names nobody could mean any member, until the operator names one with --replace.
    let names_nobody = cluster.members.iter().all(|other| !cluster.corrupt_alarm_members.contains(&other.member.id));
    let may_be_meant = is_corrupt && names_nobody && inputs.spec.run_options.replace.is_empty();
    if (is_named_by_alarm || may_be_meant) && survivors.len() == 1 && !replays_log {
        let named = if is_named_by_alarm { "this member" } else { "no member" };
        let cause = format!("the CORRUPT alarm names {named}, and no other survivor can confirm this member's data");
        let remedy = format!(
            "Restore a backup, if you have one. To keep this member's data as it is, {}.",
            restore_from(host.name)
        );
        findings.refuse(PreflightBlocker::UnsafeData(Problem::new(cause).at(host.name).remedy(remedy)));
    } else if is_corrupt {
        let cause =
            "the CORRUPT alarm is active, and without a majority nothing proves that this member's data is sound";
        findings.warn(
            Problem::new(cause)
                .at(host.name)
                .remedy("If this is the damaged member, name it with --replace, or restore a snapshot."),
        );
    }
    require_space_for_backups(findings, *host, host.facts.data_bytes());

    // Every acknowledged write is on a majority, so enough survivors include one that has it.
    // That doesn't hold for the writes made after a survivor was removed.
    let voters = cluster.voters().count();
    let shown = all_copies(inputs).into_iter().map(|copy| (copy.host.name.to_owned(), copy.committed_index(revision)));
    let lost_entries: BTreeMap<String, u64> = shown.filter(|(_, index)| *index > log.position.index).collect();
    refuse_losing_entries(inputs, findings, host.name, log.position.index, &lost_entries);
    refuse_truncating_log(inputs, findings, *host, log.position.index);
    let whole_logs: Vec<&Log> = survivors.iter().filter(|one| one.has_whole_log()).map(|one| one.log).collect();
    // If no whole log has the last entry that is known to be committed, some disk has been rolled back.
    let committed_index = host.facts.storage.as_ref().map_or(0, |storage| storage.committed_index);
    let has_every_write = whole_logs.len() + quorum(voters) > voters
        && whole_logs.iter().any(|log| log.position.index >= committed_index);
    let may_lose_writes = host_with_removal_in_log.is_some() || !has_every_write || !lost_entries.is_empty();
    if may_lose_writes {
        findings.warn(restart_notice(inputs.spec));
    }
    let old_members: Vec<_> = inputs
        .reachable_hosts()
        .into_iter()
        .filter(|one| one.facts.holds_used_data() && is_same_cluster(inputs, *one))
        .collect();
    let config = MemberConfig::as_found(*host);
    let new_identity = new_identity(inputs, findings, observed, &config, &old_members);
    let mut operations = plan_stops(findings, old_members);
    let version = config.version;
    let mut published = Member { name: config.name.clone(), ..observed.member.clone() };
    if let Some(new) = &new_identity {
        (published.peer_urls, published.client_urls) =
            (vec![new.peer_url.to_string()], config.client.advertise_urls.clone());
    }
    // The next plan gives up the data that has the old cluster ID, as `--replace` would.
    let mut spec = inputs.spec.clone();
    spec.run_options.replace.extend(new_identity.iter().flat_map(|new| new.former_peers.clone()));
    let regrowth = predict_regrowth(&Inputs { spec: &spec, ..*inputs }, *host, published, version, is_corrupt);
    let log_damage = host.facts.storage.as_ref().and_then(|one| one.log_damage.as_ref()).map(Damage::to_string);
    let replays_log = *replays_log;
    operations.push(Operation::Recover(ForceSingleMember {
        config,
        members,
        may_lose_writes,
        replays_log,
        log_damage,
        lost_entries,
        new_identity,
    }));
    Some(followed_by(findings, operations, 1, regrowth))
}

fn refuse_changing_databases(inputs: &Inputs<'_>, findings: &mut Findings) {
    for copy in usable_copies(inputs).into_iter().filter(|copy| copy.storage.is_changing) {
        let problem = Problem::new("its database keeps changing, so it can't be compared with the others'");
        findings.refuse(PreflightBlocker::UnsafeData(
            problem.at(copy.host.name).remedy("Stop etcd there, and run this again."),
        ));
    }
}

/// Drops the survivors that are taken to be corrupt, unless that would leave none. Hashes are better evidence than
/// the CORRUPT alarm, but only running members give one.
fn drop_corrupt(inputs: &Inputs<'_>, findings: &mut Findings, survivors: &mut Vec<Survivor<'_>>) {
    let cluster = inputs.cluster;
    let has_majority = cluster.members.iter().any(|observed| cluster.is_outvoted(observed));
    let is_suspect = |one: &Survivor<'_>| {
        if has_majority {
            cluster.is_outvoted(one.observed)
        } else {
            cluster.corrupt_alarm_members.contains(&one.observed.member.id)
        }
    };
    if !survivors.iter().all(is_suspect) {
        survivors.retain(|one| !is_suspect(one));
    }
    let compared: Vec<&ObservedMember> =
        survivors.iter().map(|one| one.observed).filter(|observed| observed.kv_hash.is_some()).collect();
    if compared.windows(2).any(|pair| pair[0].kv_hash != pair[1].kv_hash) {
        let mut suspects: Vec<String> = compared.into_iter().map(ObservedMember::name).collect();
        suspects.sort();
        findings.refuse(PreflightBlocker::Corrupt { suspects, is_outvoted: false });
    }
}

/// Refuses to pass over a `[broken_etcd]` host whose intact log goes further than the chosen one. The group may be
/// left over from an earlier failure, so it is not reason enough to give up writes.
fn refuse_passing_over(inputs: &Inputs<'_>, findings: &mut Findings, chosen: Option<Position>) {
    for observed in
        inputs.cluster.voters().filter(|observed| !inputs.cluster.corrupt_alarm_members.contains(&observed.member.id))
    {
        let Some(host) = inputs.host_of(observed).filter(|host| has_intact_data(inputs, *host, observed)) else {
            continue;
        };
        let is_ahead = host.facts.log().map(|log| log.position) > chosen;
        if is_ahead && host.spec.is_broken && !inputs.spec.run_options.replace.contains(host.name) {
            findings.refuse(RecoveryBlocker::BrokenButAhead { host: host.name.to_owned() });
        }
    }
}

/// Returns a host whose log shows that this member was removed. That host's data has been given up, or its view of
/// the cluster would have been used instead.
fn host_that_saw_removal<'a>(inputs: &Inputs<'a>, observed: &ObservedMember) -> Option<&'a str> {
    let shows_it = |log: &Log| log.cluster == inputs.cluster.id && log.removed.contains(&observed.member.id);
    inputs.observation.known_hosts().find(|(_, facts)| facts.log().is_some_and(shows_it)).map(|(name, _)| name)
}

/// Refuses to recover from a removed member while any voter is unaccounted for. The cluster has shrunk since that
/// member left, so a minority of its old list may be a majority now.
fn require_all_accounted_for(inputs: &Inputs<'_>, findings: &mut Findings, survivor: &str, source_host: &str) {
    let unseen = unseen_voters(inputs);
    if !unseen.is_empty() {
        let reasons = vec![format!(
            "{source_host}'s log shows that {survivor} was removed, so the member list on {survivor} is stale"
        )];
        findings.refuse(RecoveryBlocker::MajorityUnknown { unseen, reasons });
    }
}

/// Refuses to recover from a leaving host while a wanted host is unaccounted for. The leaving host may have been
/// removed long ago, and then its count of the voters means nothing.
fn require_wanted_accounted_for(inputs: &Inputs<'_>, findings: &mut Findings, survivor: &str) {
    let unseen: Vec<String> =
        inputs.spec.members.keys().filter(|name| is_unaccounted_for(inputs, name)).cloned().collect();
    if !unseen.is_empty() {
        let reasons = vec![format!("{survivor} is in [old_etcd], and may have been removed without knowing it")];
        findings.refuse(RecoveryBlocker::MajorityUnknown { unseen, reasons });
    }
}

fn as_survivor<'a>(inputs: &Inputs<'a>, observed: &'a ObservedMember) -> Result<Survivor<'a>, String> {
    let host = inputs.host_of(observed).ok_or("it can't be inspected")?;
    if is_to_be_rebuilt(inputs, host) {
        return Err("it is to be rebuilt".into());
    }
    let storage = host.facts.storage.as_ref();
    let replays_log = host.facts.can_replay_log();
    let has_usable_database = replays_log || storage.is_none_or(|storage| storage.database_damage.is_none());
    match host.facts.log().filter(|_| has_own_log(inputs, host, observed) && has_usable_database) {
        Some(_) if !replays_log && is_outvoted_on_disk(inputs, host) => {
            Err("its database differs from most of the others'".into())
        }
        Some(log) if log.can_force_single_member() => Ok(Survivor { host, observed, log, replays_log }),
        Some(_) => Err("it is not a voter".into()),
        _ if let Some(damage) = host.facts.damage() => Err(format!("its data is damaged: {damage}")),
        _ if host.facts.holds_used_data() => Err("no unit on its host would start with this member's data".into()),
        _ => Err("its host has no data".into()),
    }
}

fn survivor_row<'a>(inputs: &Inputs<'a>, observed: &'a ObservedMember, survivors: &[Survivor<'_>]) -> SurvivorRank {
    let survivor = survivors.iter().find(|survivor| survivor.observed.member.id == observed.member.id);
    let own_log = || inputs.host_of(observed).filter(|host| has_intact_data(inputs, *host, observed))?.facts.log();
    let drawback =
        || as_survivor(inputs, observed).err().unwrap_or_else(|| "it is assumed to be the corrupt member".into());
    SurvivorRank {
        host: observed.name(),
        position: survivor.map(|survivor| survivor.log).or_else(own_log).map(|log| log.position),
        drawback: survivor.is_none().then(drawback),
    }
}
