//! Describes a roll or a defragmentation in a plan.

use std::collections::BTreeSet;

use crate::etcd::Feature;
use crate::model::path::name_of;
use crate::model::redaction::shown;
use crate::plan::{Defragmentation, MemberConfig, Renumbering, ResumedRoll, Roll};
use crate::report::text::{PAUSE, Words};
use crate::spec::Purpose;
use crate::wording::{bytes, count, enumerated, joined};

pub fn software(config: &MemberConfig) -> String {
    config.image.clone().unwrap_or_else(|| format!("etcd {} as a {}", config.version, config.runtime))
}

pub fn roll(roll: &Roll) -> Words {
    let (config, before) = (&roll.config, &roll.before);
    let what = match roll.purpose {
        Purpose::Restart => "with no change".to_owned(),
        Purpose::Reconfigure => {
            let changes = [
                roll.moves.then(|| format!("{} → {}", before.runtime, config.runtime)),
                (before.etcd_version != config.version)
                    .then(|| format!("{} → {}", before.etcd_version, config.version)),
                (!roll.settings.is_empty()).then(|| count(roll.settings.len(), "setting")),
            ];
            let otherwise = if roll.changes_software { "another image" } else { "with no change" };
            Some(joined(changes.into_iter().flatten(), ", ")).filter(|all| !all.is_empty()).unwrap_or(otherwise.into())
        }
        Purpose::DisableV2 => "turns the v2 API off".to_owned(),
        Purpose::Certify => "gets certificates".to_owned(),
        Purpose::Encrypt => "switches to TLS".to_owned(),
        Purpose::ClosePlaintext => "closes its plaintext port".to_owned(),
        Purpose::Trust => "trusts the new CA too".to_owned(),
        Purpose::Renew => format!("renews {}", count(roll.renewals.len(), "certificate")),
        Purpose::Distrust => "drops the old CA".to_owned(),
        Purpose::Renumber => format!("moves to {}", config.peer.url.address),
    };
    let mut notes = Vec::new();
    for change in &roll.settings {
        let line = |sign: char, value: &String| format!("{sign} {}={}", change.key, shown(value));
        notes.extend(
            change.before.iter().map(|value| line('-', value)).chain(change.after.iter().map(|value| line('+', value))),
        );
    }
    let renewed = roll.renewals.iter().map(|renewal| name_of(&renewal.cert_file));
    let added_names: BTreeSet<_> = roll.renewals.iter().flat_map(|renewal| &renewal.added_names).collect();
    let others = [
        (!roll.renewals.is_empty()).then(|| joined(renewed, ", ")),
        (!added_names.is_empty()).then(|| format!("adds {}", enumerated(added_names))),
        (roll.moves && before.unit != config.unit)
            .then(|| format!("{} takes over its data from {}", config.unit, before.unit)),
        (!roll.authorities.key_files.is_empty()).then(|| {
            format!("puts the new CA's key in {}", enumerated(roll.authorities.key_files.iter().map(|(_, path)| path)))
        }),
        (!roll.authorities.obsolete_files.is_empty())
            .then(|| format!("sets aside {}", enumerated(&roll.authorities.obsolete_files))),
        roll.new_peer_url.as_ref().map(|url| format!("stores {url} as its peer URL")),
        roll.is_forward_only.then(|| "resumes an upgrade that can't be undone".to_owned()),
        match (roll.takes_snapshot, roll.pauses_writes) {
            (true, true) => Some(PAUSE.to_owned()),
            (true, false) => Some("takes a snapshot first".to_owned()),
            (false, true) => Some("no member could rejoin by itself, so all restart together".to_owned()),
            (false, false) => None,
        },
        (roll.restarts && !before.etcd_version.has(Feature::MoveLeader)).then(|| {
            "if it is the leader, writes may pause: before 3.3 etcd transfers leadership only as it stops".to_owned()
        }),
        roll.raises_cluster_version.then(|| {
            let way_back = if config.version.has(Feature::Downgrade) { "" } else { ": NO WAY BACK but a restore" };
            format!("the cluster's version then rises{way_back}")
        }),
    ];
    notes.extend(others.into_iter().flatten());
    (what, effect(roll.restarts), notes)
}

pub fn renumbering(renumbering: &Renumbering) -> Words {
    let (what, effect, mut notes) = roll(&renumbering.roll);
    let new = &renumbering.roll.config.peer.url.address;
    let what = if renumbering.old_address == *new { what } else { format!("{} → {new}", renumbering.old_address) };
    if !renumbering.is_offline && !renumbering.can_be_undone {
        notes.push("it doesn't work at its old address, so a failed move is not rolled back".to_owned());
    }
    (what, if renumbering.is_offline { "stays stopped".to_owned() } else { effect }, notes)
}

fn effect(restarts: bool) -> String {
    if restarts { "restarts etcd" } else { "no restart" }.to_owned()
}

pub fn resumed_roll(resumed_roll: &ResumedRoll) -> Words {
    let what = if resumed_roll.puts_back {
        "undoes an unfinished update"
    } else {
        "keeps the changes of an unfinished update"
    };
    let pause = resumed_roll.pauses_writes.then(|| PAUSE.to_owned());
    (
        what.to_owned(),
        effect(resumed_roll.restarts),
        pause.into_iter().chain(["the rest is planned after checking the cluster again".to_owned()]).collect(),
    )
}

pub fn defragmentation(operation: &Defragmentation) -> Words {
    let size = match operation.reclaimable_bytes {
        Some(gain) => {
            format!("{} → about {}", bytes(operation.db_bytes), bytes(operation.db_bytes.saturating_sub(gain)))
        }
        None => format!("{} now", bytes(operation.db_bytes)),
    };
    let note = operation.pauses_writes.then(|| "takes a snapshot first; writes may pause meanwhile".to_owned());
    (size, "serves no clients meanwhile".to_owned(), note.into_iter().collect())
}
