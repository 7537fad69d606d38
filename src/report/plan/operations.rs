//! Describes each operation in a plan.

use console::style;

use super::rolling;
use crate::etcd::{Alarm, Url};
use crate::model::path::name_of;
use crate::plan::{
    Conversion, ForceSingleMember, InitialMember, Join, MemberConfig, Operation, ProgramSource, Removal, Restoration,
};
use crate::report::text::{PAUSE, Words};
use crate::wording::{bytes, count, date, enumerated, joined};

pub struct Entry {
    pub mark: String,
    pub what: String,
    pub effect: String,
    pub notes: Vec<String>,
}

/// Describes one operation. Addresses are padded to `address_width`, so that the joins line up.
pub fn entry(operation: &Operation, address_width: usize) -> Entry {
    let plain = |what: &str| (what.to_owned(), String::new(), Vec::new());
    let (what, effect, notes) = match operation {
        Operation::Prepare(one) => (placement(&one.config, address_width), String::new(), join_notes(one).collect()),
        Operation::Convert(one) => conversion(one),
        Operation::Create(one) => initial_member(one, address_width),
        Operation::PlacePods(one) => {
            let names = one.manifests.iter().map(|path| name_of(path));
            let notes = [
                (!one.configs.is_empty())
                    .then(|| format!("with {} in {}", count(one.configs.len(), "config"), one.config_dir)),
                (!one.outdated.is_empty()).then(|| format!("withdraws {}", enumerated(&one.outdated))),
            ];
            (joined(names, ", "), String::new(), notes.into_iter().flatten().collect())
        }
        Operation::Join(one) => {
            let voters = format!("voters {} → {}", one.voters_before, one.voters_before + 1);
            (placement(&one.config, address_width), voters, join_notes(one).collect())
        }
        Operation::Start(one) if one.is_running => plain("is running, and waits for the others"),
        Operation::Start(_) => plain("is stopped, with its data intact"),
        Operation::Remove(one) => removal(one),
        Operation::Retire(one) => {
            let notes = [
                one.serves_elsewhere
                    .then(|| "it is SERVING a separate cluster, whose writes this cluster doesn't have".to_owned()),
                (!one.bootstrap_files.is_empty()).then(|| "withdraws the bootstrap pods".to_owned()),
                (!one.data.is_empty()).then(|| format!("sets aside the data in {}", enumerated(&one.data))),
            ];
            ("stops and disables etcd".into(), String::new(), notes.into_iter().flatten().collect())
        }
        Operation::CopyCa(one) => (
            format!("gets the CA's key from {}", one.from),
            String::new(),
            vec![format!("no remaining member has the key; it is copied to {}", one.path)],
        ),
        Operation::DeleteCa(one) => ("deletes its copy of the CA's key".into(), String::new(), one.paths.clone()),
        Operation::Trust(one) => {
            let note = one.pauses_writes.then(|| PAUSE.to_owned());
            ("adds a new CA to those it trusts".into(), "restarts etcd once".into(), note.into_iter().collect())
        }
        Operation::Repoint(one) => super::clients::client_update(one),
        Operation::Kubeadm(one) => super::clients::kubeadm_update(one),
        Operation::Users(one) => super::users::changes(one),
        Operation::Auth(one) => super::users::switch(one),
        Operation::Disarm(one) if one.alarm == Alarm::Corrupt => plain("clears the CORRUPT alarm, if all hashes agree"),
        Operation::Disarm(_) => plain("clears the NOSPACE alarm, if all are below their quota"),
        Operation::Stage(one) => plain(&format!("fetches {}", rolling::software(&one.config))),
        Operation::RaftSnapshot(one) => (
            format!("moves the raft log past any v2 entries, which etcd {} can crash on", one.config.version.series()),
            "no restart".into(),
            vec!["if a log has v2 entries, empty entries are sent until each member takes a raft snapshot".into()],
        ),
        Operation::Downgrade(one) if one.enables => (
            format!("lowers the cluster's version to {}", one.target.series()),
            "no restart".into(),
            vec!["takes a snapshot first".into()],
        ),
        Operation::Downgrade(one) => plain(&format!("ends the downgrade to {}", one.target.series())),
        Operation::Roll(one) | Operation::Revive(one) | Operation::Reinstall(one) => rolling::roll(one),
        Operation::Renumber(one) => rolling::renumbering(one),
        Operation::Settle(one) => rolling::resumed_roll(one),
        Operation::Compact(_) => plain("DISCARDS all history but the latest revision"),
        Operation::Defrag(one) => rolling::defragmentation(one),
        Operation::Stop(_) => plain("stops and disables etcd"),
        Operation::Recover(one) => ("becomes a cluster of one".into(), String::new(), force_single_notes(one)),
        Operation::Unpack(one) => plain(&format!("gets the snapshot ({})", bytes(one.snapshot_bytes))),
        Operation::Restore(one) => ("starts a cluster of one from it".into(), String::new(), restoration_notes(one)),
    };
    let operation_kind = operation.kind();
    let mark = match operation {
        Operation::Create(_)
        | Operation::PlacePods(_)
        | Operation::Join(_)
        | Operation::Prepare(_)
        | Operation::Start(_) => style(format!("+ {operation_kind}")).green(),
        Operation::Remove(_) | Operation::Retire(_) | Operation::DeleteCa(_) | Operation::Stop(_) => {
            style(format!("- {operation_kind}")).red()
        }
        Operation::Recover(_) | Operation::Restore(_) => style(format!("! {operation_kind}")).red().bold(),
        _ => style(format!("~ {operation_kind}")).yellow(),
    };
    Entry { mark: mark.to_string(), what, effect, notes }
}

fn placement(config: &MemberConfig, address_width: usize) -> String {
    format!("{:address_width$}  {:7} {}", config.peer.url.address.to_string(), config.runtime, config.version)
}

fn initial_member(initial_member: &InitialMember, address_width: usize) -> Words {
    let mut notes: Vec<String> = if initial_member.join.is_registered {
        vec!["resumes an unfinished start".to_owned()]
    } else {
        join_notes(&initial_member.join).collect()
    };
    notes.extend(
        initial_member.discovery_srv.iter().map(|domain| format!("finds the others in the SRV records of {domain}")),
    );
    notes
        .extend(initial_member.is_bootstrap.then(|| "starts alone, and leaves when the others are healthy".to_owned()));
    (placement(&initial_member.join.config, address_width), String::new(), notes)
}

fn conversion(conversion: &Conversion) -> Words {
    let config = &conversion.config;
    let stored = conversion.stored_peer_url.parse::<Url>().ok().filter(|url| !url.address.is_loopback());
    let change = match stored {
        Some(stored) if stored != config.peer.url => format!("{stored} → {}", config.peer.url),
        _ => format!("localhost → {}", config.peer.url.address),
    };
    let cost = if conversion.needs_restart { "restarts etcd once" } else { "no restart" };
    let mut notes =
        vec![format!("takes a snapshot first{}", if conversion.needs_restart { "; writes pause briefly" } else { "" })];
    notes.extend(
        (conversion.has_v2_keys && conversion.needs_restart).then(|| "copies the data folder, for v2 keys".to_owned()),
    );
    match config.client.listen_urls.iter().find(|url| url.starts_with("http://")) {
        Some(plain) if config.client.url.tls => notes.push(format!("keeps {plain} for existing clients")),
        Some(_) => notes.push("serves clients on the network without TLS".to_owned()),
        None => {}
    }
    (change, cost.to_owned(), notes)
}

fn join_notes(join: &Join) -> impl Iterator<Item = String> {
    let config = &join.config;
    let notes = [
        (config.name != config.host).then(|| format!("named {}", config.name)),
        (config.peer.url != config.peer.local_url).then(|| format!("listens on {}", config.peer.local_url.address)),
        config.image.as_ref().map(|image| format!("runs {image}")),
        config.program_source.as_ref().map(|source| match source {
            ProgramSource::Archive(archive) => {
                format!("gets etcd from {}, unless it is already installed", archive.place)
            }
            ProgramSource::Member { host, .. } if *host == config.host => {
                "gets the etcd binary that an upgrade saved in this host's backups".to_owned()
            }
            ProgramSource::Member { host, .. } => format!("copies etcd from {host}"),
        }),
        config.inheritance.shared_key.as_ref().map(|_| "gets the CA's key, because every member has it".to_owned()),
        join.restarts_for_tokens.then(|| {
            let pause = if join.costs_quorum { "; writes pause again" } else { "" };
            format!("restarts once it has caught up, so that it accepts logins{pause}")
        }),
        join.replaces_version.map(|version| format!("replaces the etcd {version} that is installed there")),
        join.is_registered.then(|| "resumes an unfinished join".to_owned()),
        (!join.unused_data.is_empty())
            .then(|| format!("sets aside the unused etcd in {}", enumerated(&join.unused_data))),
        (join.costs_quorum && !join.is_registered)
            .then(|| "no learners before 3.4: writes stop until it is up; takes a snapshot first".to_owned()),
    ];
    notes.into_iter().flatten()
}

fn removal(removal: &Removal) -> Words {
    let voters = if removal.is_learner {
        "a learner".to_owned()
    } else {
        format!("voters {} → {}", removal.voters_before, removal.voters_before.saturating_sub(1))
    };
    let leadership = removal.is_leader.then_some(if removal.can_hand_over {
        "it is the leader, so leadership moves first"
    } else {
        "it is the leader, and before 3.3 etcd can't transfer leadership: writes pause for an election"
    });
    let notes = removal.unhealthy_reason.clone().into_iter().chain(leadership.map(str::to_owned)).collect();
    let purpose = if removal.is_replaced { ", to rebuild" } else { "" };
    let member = format!("member {:.8}{purpose}", removal.member_id.to_string());
    (if removal.is_bootstrap { "the bootstrap member".to_owned() } else { member }, voters, notes)
}

fn force_single_notes(force_single: &ForceSingleMember) -> Vec<String> {
    let standings = force_single.members.iter().enumerate().map(|(index, member)| {
        let position = member.position.map(|at| format!("term {}, index {}", at.term, at.index));
        let verdict = member.drawback.clone().or((index == 0).then(|| "the most advanced".to_owned()));
        format!("{}: {}", member.host, position.into_iter().chain(verdict).collect::<Vec<_>>().join("; "))
    });
    let host = &force_single.config.host;
    let mut notes: Vec<String> = standings.collect();
    notes.push("backs its data up, and keeps all that its log holds, v2 keys too".to_owned());
    notes.extend(
        force_single
            .new_identity
            .iter()
            .map(|new| format!("stores {} as its peer URL, and gets the new cluster ID {}", new.peer_url, new.cluster)),
    );
    notes.extend(
        force_single.replays_log.then(|| "its database is damaged, so etcd makes a new one from the log".to_owned()),
    );
    notes.extend(
        force_single.log_damage.iter().map(|damage| format!("truncates its log where it is damaged: {damage}")),
    );
    for (other, index) in &force_single.lost_entries {
        notes.push(format!(
            "LOSES the committed entries up to {index} that {other} shows, which are missing from the log of {host}"
        ));
    }
    notes.push(if force_single.may_lose_writes {
        format!("MAY LOSE acknowledged writes that are not in the log of {host}")
    } else {
        "loses no acknowledged write: each reached one of the survivors".to_owned()
    });
    notes
}

fn restoration_notes(restoration: &Restoration) -> Vec<String> {
    let present = restoration
        .present_revision
        .map(|revision| format!("the cluster is at revision {revision} now; its data is set aside, not deleted"));
    let revisions = if restoration.bumps_revision {
        "raises the revision and marks the history compacted, so watchers resync".to_owned()
    } else {
        format!("etcd {} can't raise the revision, so it may go backwards", restoration.config.version)
    };
    let discarded = format!("DISCARDS every write made since the snapshot (dated {})", date(restoration.snapshot_time));
    let contents = [
        format!(
            "the snapshot is from etcd {}, and has {} at revision {}",
            restoration.snapshot_version.as_deref().unwrap_or("of an unknown version"),
            count(restoration.snapshot_keys as usize, "key"),
            restoration.snapshot_revision
        ),
        format!("its members were {}", enumerated(&restoration.snapshot_members)),
        discarded,
    ];
    let v2_keys = match (&restoration.keeps_v2_keys_of, restoration.snapshot_v2_keys) {
        (Some(host), _) => {
            Some(format!("no v2 keys were saved with the snapshot, so those that {host} has now are kept"))
        }
        (None, Some(saved @ 1..)) => Some(format!("restores {}, counting folders", count(saved, "v2 key"))),
        (None, _) => None,
    };
    contents.into_iter().chain(v2_keys).chain(present).chain([revisions]).collect()
}
