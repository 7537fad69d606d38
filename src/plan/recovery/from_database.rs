//! Refuses a recovery when no member can be started on the newest data, and advises restoring the best database that
//! can be read.

use std::collections::BTreeMap;

use super::stored_data::DataCopy;
use crate::etcd::integrity::Damage;
use crate::model::{Cluster, HostFacts, Observation};
use crate::plan::findings::Findings;
use crate::plan::inputs::Inputs;
use crate::plan::membership::classify::{ReachableHost, is_to_be_rebuilt};
use crate::plan::membership::same_cluster::is_same_cluster;
use crate::plan::recovery::stored_data::{all_copies, describe_dispute, is_outvoted_on_disk, usable_copies};
use crate::plan::{Blocker, PreflightBlocker};
use crate::problem::Problem;
use crate::spec::ClusterSpec;
use crate::wording::{count, enumerated, joined};

/// The two commands that make one host's database the whole cluster's.
pub fn restore_from(host: &str) -> String {
    format!("run `scaleup snapshot FILE --from {host}`, and then `scaleup recover --from-snapshot FILE`")
}

/// Returns the advice for a log that only another version of etcd can make a database from, as after a rollback.
fn replay_with_other_version(host: &str, facts: &HostFacts) -> Option<String> {
    let version = facts.other_version_for_replay()?;
    Some(format!(
        "etcd {version} can make a new database from the log of {host}, but the etcd that is installed there can't. \
         Install that version there by hand, and run this again."
    ))
}

/// The host whose disk has the best database, if any can be read.
pub fn best_database<'a>(spec: &'a ClusterSpec, observation: &'a Observation, cluster: &'a Cluster) -> Option<&'a str> {
    let inputs = &Inputs { spec, observation, cluster };
    best_of(inputs, all_copies(inputs)).map(|copy| copy.host.name)
}

fn is_trusted(inputs: &Inputs<'_>, copy: DataCopy<'_>) -> bool {
    !copy.storage.has_wrong_value() && !is_outvoted_on_disk(inputs, copy.host)
}

fn best_of<'a>(inputs: &Inputs<'a>, copies: Vec<DataCopy<'a>>) -> Option<DataCopy<'a>> {
    let readable = copies.into_iter().rev().filter(|copy| copy.revision().is_some());
    readable.max_by_key(|copy| (is_trusted(inputs, *copy), copy.revision()))
}

/// Refuses to recover from a log that ends at `index`, if another host's database has writes from beyond it.
pub fn refuse_newer_database(
    inputs: &Inputs<'_>,
    findings: &mut Findings,
    survivor: &str,
    index: u64,
    revision: Option<i64>,
) {
    let is_newer = |copy: &DataCopy<'_>| {
        copy.revision() > revision && copy.storage.database.as_ref().is_some_and(|one| one.consistent_index > index)
    };
    let newer = usable_copies(inputs).into_iter().filter(|copy| is_newer(copy) && is_trusted(inputs, *copy)).collect();
    let Some(best) = best_of(inputs, newer) else { return };
    let name = best.host.name;
    let cause = format!(
        "the database of {name} has writes that {survivor} lacks, and {name} can't be started on that database"
    );
    let remedy = format!("To keep those writes, {}. To give them up, add --replace {name}.", restore_from(name));
    findings
        .refuse(PreflightBlocker::UnsafeData(Problem::new(cause).evidence(salvage_lines(inputs, best)).remedy(remedy)));
}

/// Refuses a recovery that would lose committed entries, unless `--replace` gives them up. `lost` has the hosts
/// that show committed entries beyond `index`, each with the index of the last one.
pub fn refuse_losing_entries(
    inputs: &Inputs<'_>,
    findings: &mut Findings,
    survivor: &str,
    index: u64,
    lost: &BTreeMap<String, u64>,
) {
    let is_at_stake = |host: &&String| *host != survivor && !inputs.spec.run_options.replace.contains(*host);
    let hosts: Vec<&String> = lost.keys().filter(is_at_stake).collect();
    // Another refusal may offer a way to keep them.
    if hosts.is_empty()
        || findings
            .blockers
            .iter()
            .any(|blocker| matches!(blocker, Blocker::Preflight(PreflightBlocker::UnsafeData(_))))
    {
        return;
    }
    let cause = format!(
        "recovering from {survivor} MAY LOSE acknowledged writes: its log ends at entry {index}, and later ones were \
         committed"
    );
    let line = |host: &&String| {
        let damage = inputs.observation.host(host).and_then(HostFacts::damage);
        let drawback = damage.map(|damage| format!(", but {damage}")).unwrap_or_default();
        format!("{host} shows entry {}{drawback}", lost[*host])
    };
    let to_keep = hosts.iter().find_map(|host| replay_with_other_version(host, inputs.observation.host(host)?));
    let to_keep = to_keep.unwrap_or_else(|| {
        "scaleup can't bring those entries back. If you have a later snapshot, restore that.".into()
    });
    let remedy = format!("{to_keep} To give up those entries, add --replace {}.", joined(&hosts, ","));
    findings.refuse(PreflightBlocker::UnsafeData(Problem::new(cause).evidence(hosts.iter().map(line)).remedy(remedy)));
}

/// Refuses to cut off the survivor's own log at `index` while there are entries beyond the damage.
pub fn refuse_truncating_log(inputs: &Inputs<'_>, findings: &mut Findings, survivor: ReachableHost<'_>, index: u64) {
    let Some(storage) = survivor.facts.storage.as_ref().filter(|storage| storage.last_index > index) else {
        return;
    };
    let (name, last) = (survivor.name, storage.last_index);
    let is_refused =
        findings.blockers.iter().any(|blocker| matches!(blocker, Blocker::Preflight(PreflightBlocker::UnsafeData(_))));
    if is_refused || inputs.spec.run_options.truncate_log.as_deref() == Some(name) {
        return;
    }
    let cause = format!(
        "recovering from {name} MAY LOSE acknowledged writes: its log can be read only up to entry {index} of {last}"
    );
    let remedy = format!(
        "scaleup can't bring the later entries back. If you have a later snapshot, restore that. To give up those \
         entries, add --truncate-log {name}."
    );
    let evidence = storage.damage().map(Damage::to_string);
    findings.refuse(PreflightBlocker::UnsafeData(Problem::new(cause).evidence(evidence).remedy(remedy)));
}

/// Returns the blocker for a cluster that has no voter left to recover from. `members` has a line for each member
/// that says why it can't be used.
pub fn no_survivor(inputs: &Inputs<'_>, members: Vec<String>) -> Blocker {
    let problem = Problem::new("no voter with intact data is left").evidence(members);
    let best = best_of(inputs, usable_copies(inputs)).or_else(|| best_of(inputs, all_copies(inputs)));
    let is_unread = |host: &ReachableHost<'_>| {
        host.facts.holds_used_data()
            && host.facts.storage.is_none()
            && is_same_cluster(inputs, *host)
            && host.facts.data().iter().any(|folder| folder.db_bytes > 0)
    };
    let unread: Vec<&str> = inputs.reachable_hosts().into_iter().filter(is_unread).map(|host| host.name).collect();
    let replayable = all_copies(inputs)
        .into_iter()
        .find(|copy| copy.host.facts.can_replay_log() && is_to_be_rebuilt(inputs, copy.host));
    let by_other_version =
        usable_copies(inputs).into_iter().find_map(|copy| replay_with_other_version(copy.host.name, copy.host.facts));
    PreflightBlocker::UnsafeData(match best {
        Some(best) => {
            let restore = format!("A database can still be read. To keep it, {}.", restore_from(best.host.name));
            problem.evidence(salvage_lines(inputs, best)).remedy(joined(by_other_version.iter().chain([&restore]), " "))
        }
        None if let Some(remedy) = by_other_version => problem.remedy(remedy),
        None if let Some(copy) = replayable => problem.remedy(format!(
            "The log of {} can still be used. Take that host out of --replace and [broken_etcd], and run this again.",
            copy.host.name
        )),
        None if !unread.is_empty() => problem.remedy(format!(
            "There is a database on {} that no unit uses as its data. Restore the member's unit and config, and run \
             this again.",
            enumerated(unread)
        )),
        None => problem.remedy(
            "No reachable host has a usable database, or a log that etcd can make one from. The data on those hosts \
             is gone, except for what can be extracted from the damaged files by hand. Restore a backup with `scaleup \
             recover --from-snapshot BACKUP`.",
        ),
    })
    .into()
}

/// Describes what restoring this database keeps, and what it may lose.
fn salvage_lines<'a>(inputs: &Inputs<'a>, best: DataCopy<'a>) -> Vec<String> {
    let Some(database) = &best.storage.database else { return Vec::new() };
    let (name, revision) = (best.host.name, database.revision);
    let mut lines = vec![
        format!("{name} has {} at revision {revision}", count(database.key_count as usize, "key")),
        format!("restoring it MAY LOSE acknowledged writes from after revision {revision}"),
    ];
    let agrees =
        |other: &DataCopy<'_>| other.host.name != name && !best.storage.differences.contains_key(other.host.name);
    let confirmed = all_copies(inputs).into_iter().filter(agrees).filter_map(DataCopy::revision).max().unwrap_or(1);
    if confirmed < revision {
        lines.push(format!(
            "no other database confirms its values beyond revision {confirmed}, so a damaged value would go unnoticed"
        ));
    }
    for other in all_copies(inputs) {
        let later = other.storage.last_index.saturating_sub(database.consistent_index);
        lines.extend((later > 0).then(|| format!("{} shows {later} more log entries", other.host.name)));
    }
    lines.extend(
        best.storage
            .database_damage
            .iter()
            .filter(|_| best.storage.has_wrong_value())
            .map(|damage| format!("{name}: {damage}, so the restored cluster would have a WRONG VALUE")),
    );
    lines.extend(describe_dispute(inputs, best.host).into_iter().flat_map(|dispute| dispute.evidence));
    lines
}
