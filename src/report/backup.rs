//! What the backup commands print. The JSON field names are public.

use std::path::Path;

use serde::Serialize;
use serde_json::{Value, json};

use super::{Report, text};
use crate::backup::{BackupStatus, Changes, Reason, Rebuilt, Snapshot, Span, options_for};
use crate::problem::Problem;
use crate::spec::Location;
use crate::wording::{age, bytes, count, moment};

/// How many keys of each kind a plan lists, unless `-v` is given.
const MOST_KEYS_SHOWN: usize = 20;

#[derive(Serialize)]
pub struct ListedTimeline {
    timeline: String,
    snapshots: Vec<ListedSnapshot>,
    /// The spans in which every revision can be restored.
    spans: Vec<ListedSpan>,
    gaps: Vec<ListedGap>,
}

#[derive(Serialize)]
struct ListedSnapshot {
    time: String,
    revision: i64,
    keys: u64,
    stored_bytes: u64,
    etcd_version: String,
    reason: Reason,
    encrypted: bool,
    object: String,
}

#[derive(Serialize)]
struct ListedSpan {
    first_revision: i64,
    last_revision: i64,
    first_time: String,
    last_time: String,
}

#[derive(Serialize)]
struct ListedGap {
    first_revision: i64,
    last_revision: i64,
}

/// What `--prefix` would do.
#[derive(Serialize)]
pub struct KeyChanges {
    pub missing: Vec<String>,
    pub changed: Vec<String>,
    pub same: usize,
    pub not_in_backup: usize,
}

impl ListedTimeline {
    pub fn of(snapshots: &[Snapshot], changes: &Changes, spans: &[Span<'_>]) -> Self {
        let snapshot = |snapshot: &Snapshot| ListedSnapshot {
            time: moment(snapshot.time_ms),
            revision: snapshot.revision,
            keys: snapshot.keys,
            stored_bytes: snapshot.stored_bytes,
            etcd_version: snapshot.etcd_version.to_string(),
            reason: snapshot.reason,
            encrypted: snapshot.is_encrypted,
            object: snapshot.database_object(),
        };
        let span = |span: &Span<'_>| {
            span.snapshots.first().map(|first| ListedSpan {
                first_revision: first.revision,
                last_revision: span.last.last,
                first_time: moment(first.time_ms),
                last_time: moment(span.last.time_ms),
            })
        };
        // A gap ends with the revision of the snapshot that follows it, which can be restored.
        let gaps = changes.gaps.iter().filter(|(first, last)| *first > 1 && first < last);
        Self {
            timeline: changes.timeline.clone(),
            snapshots: snapshots.iter().map(snapshot).collect(),
            spans: spans.iter().filter_map(span).collect(),
            gaps: gaps.map(|(first, last)| ListedGap { first_revision: *first, last_revision: last - 1 }).collect(),
        }
    }

    fn human(&self) -> String {
        let row = |snapshot: &ListedSnapshot| {
            let note = match snapshot.reason {
                Reason::Regular => "",
                Reason::BeforeUpgrade => "before an upgrade",
                Reason::BeforeRestore => "before a restore",
            };
            let [revision, keys] = [snapshot.revision.to_string(), snapshot.keys.to_string()];
            vec![
                snapshot.time.clone(),
                revision,
                keys,
                bytes(snapshot.stored_bytes),
                snapshot.etcd_version.clone(),
                note.into(),
            ]
        };
        let header = ["SNAPSHOT", "REVISION", "KEYS", "SIZE", "ETCD", ""].map(str::to_owned).to_vec();
        let table = text::table(&[header].into_iter().chain(self.snapshots.iter().map(row)).collect::<Vec<_>>());
        let spans = self.spans.iter().map(|ListedSpan { first_revision, last_revision, first_time, last_time }| {
            (*first_revision, format!("Every revision from {first_revision} to {last_revision} can be restored,\n    from {first_time} to {last_time}."))
        });
        let gaps = self.gaps.iter().map(|ListedGap { first_revision, last_revision }| {
            (
                *first_revision,
                format!(
                    "GAP: revisions {first_revision} to {last_revision} were compacted before they could be saved."
                ),
            )
        });
        let mut lines: Vec<(i64, String)> = spans.chain(gaps).collect();
        lines.sort();
        let lines = table.into_iter().chain(lines.into_iter().map(|(_, line)| line));
        format!(
            "Timeline {}{}",
            text::printable(&self.timeline.trim_start_matches('0').replacen('-', ", of cluster ", 1)),
            lines.map(|line| format!("\n  {}", line.trim_end())).collect::<String>()
        )
    }
}

/// Returns the line of `status` about backups.
pub(super) fn status_line(status: &BackupStatus, now: i64) -> String {
    let ago = |time: i64| format!("{} ago", age(now.saturating_sub(time)));
    let verified = match status.last_verification.zip(status.verification_passed) {
        Some((time, true)) => format!("verified {}", ago(time)),
        Some((time, false)) => format!("its verification FAILED {}", ago(time)),
        None => "never verified".to_owned(),
    };
    match status.last_backup.zip(status.last_revision) {
        Some((time, revision)) => format!("Backup: revision {revision}, saved {}; {verified}.", ago(time)),
        None if status.is_readable => "Backup: none.".to_owned(),
        None => "Backup: unknown.".to_owned(),
    }
}

fn point_fields(rebuilt: &Rebuilt) -> Value {
    json!({
        "timeline": rebuilt.base.timeline,
        "revision": rebuilt.revision,
        "time": moment(rebuilt.time_ms),
        "snapshot_revision": rebuilt.base.revision,
        "hashed_revision": rebuilt.hashed_revision,
    })
}

fn point_text(rebuilt: &Rebuilt) -> String {
    let hash = match rebuilt.hashed_revision {
        Some(revision) => format!("It matches the hash that the cluster gave at revision {revision}."),
        None => "It matches its checksums, but the cluster gave no hash to compare it with.".to_owned(),
    };
    format!("revision {}, saved at {}.\n{hash}", rebuilt.revision, moment(rebuilt.time_ms))
}

impl Report {
    pub fn backup_planned(&self, store: &Location, host: &str, revision: Option<i64>) {
        let fields = json!({ "store": store.to_string(), "host": host, "revision": revision, "written": false });
        self.result("backup", fields, || text::printable(&format!("Would save a snapshot from {host} to {store}.")));
    }

    pub fn backup_saved(&self, store: &Location, snapshot: &Snapshot, host: &str, starts_timeline: bool) {
        let Snapshot { revision, keys, stored_bytes, is_encrypted, has_ca, timeline, reason, .. } = snapshot;
        let fields = json!({
            "store": store.to_string(), "host": host, "revision": revision, "written": true, "keys": keys,
            "stored_bytes": stored_bytes, "encrypted": is_encrypted, "has_ca": has_ca, "timeline": timeline,
            "starts_timeline": starts_timeline, "reason": reason, "object": snapshot.database_object(),
        });
        let protection = match (is_encrypted, has_ca) {
            (true, true) => "encrypted, with the CA",
            (true, false) => "encrypted",
            (false, _) => "not encrypted",
        };
        let timeline =
            if starts_timeline { "\nIt starts a new timeline, since it doesn't continue the last backup." } else { "" };
        let (keys, size) = (count(*keys as usize, "key"), bytes(*stored_bytes));
        let human =
            format!("Saved revision {revision} from {host} to {store}: {keys}, {size}, {protection}.{timeline}");
        self.result("backup", fields, || text::printable(&human));
    }

    pub fn backups_deleted(&self, snapshots: usize) {
        if snapshots > 0 {
            let human = || format!("Deleted {} that retention no longer keeps.", count(snapshots, "snapshot"));
            self.result("retention", json!({ "deleted_snapshots": snapshots }), human);
        }
    }

    pub fn following(&self, host: &str, revision: i64) {
        let human = || text::printable(&format!("Saving every change after revision {revision}, from {host}."));
        self.result("following", json!({ "host": host, "revision": revision }), human);
    }

    pub fn following_stopped(&self, revision: i64) {
        let human = || format!("Stopped. The changes are saved up to revision {revision}.");
        self.result("following_stopped", json!({ "revision": revision }), human);
    }

    pub fn retrying(&self, failure: &str, problem: &Problem) {
        let remedy = format!("scaleup keeps trying. {}", problem.remedy.as_deref().unwrap_or_default());
        let cause = format!("{failure}: {problem}");
        self.warnings(&[Problem::new(cause).evidence(problem.evidence.clone()).remedy(remedy.trim_end())]);
    }

    pub fn backup_gap(&self, first: i64, snapshot_revision: i64) {
        if first < snapshot_revision {
            let last = snapshot_revision - 1;
            let problem =
                Problem::new(format!("revisions {first} to {last} were compacted before they could be saved"));
            self.warnings(&[problem.remedy("The backup has a gap there. Every other revision can be restored.")]);
        }
    }

    pub fn backup_list(&self, store: &Location, timelines: &[ListedTimeline]) {
        self.result("backups", json!({ "store": store.to_string(), "timelines": timelines }), || {
            if timelines.is_empty() {
                return text::printable(&format!("There is no backup in {store}."));
            }
            timelines.iter().map(ListedTimeline::human).collect::<Vec<_>>().join("\n\n")
        });
    }

    pub fn backup_rebuilt(&self, rebuilt: &Rebuilt) {
        self.result("backup_point", point_fields(rebuilt), || {
            let options = options_for(&rebuilt.base.timeline, rebuilt.revision);
            format!("From the backup: {}\nIf you have to run this again, give {options}.\n", point_text(rebuilt))
        });
    }

    pub fn backup_exported(&self, path: &Path, rebuilt: &Rebuilt, is_dry_run: bool) {
        let (mut fields, path) = (point_fields(rebuilt), path.display().to_string());
        (fields["path"], fields["written"]) = (json!(path), json!(!is_dry_run));
        let verb = if is_dry_run { "Would write" } else { "Wrote" };
        self.result("backup_export", fields, || text::printable(&format!("{verb} {path}: {}", point_text(rebuilt))));
    }

    /// `read_on` is the machine on which a scratch etcd has read the backup.
    pub fn backup_verified(&self, rebuilt: &Rebuilt, keys: u64, read_on: Option<&str>) {
        let mut fields = point_fields(rebuilt);
        (fields["keys"], fields["read_on"]) = (json!(keys), json!(read_on));
        let keys = count(keys as usize, "key");
        let reading = match read_on {
            Some(machine) => format!("A scratch etcd on {machine} restored it, and serves its {keys}."),
            None => format!("It has {keys}. No scratch etcd was started to read it."),
        };
        self.result("backup_verified", fields, || {
            text::printable(&format!("Rebuilt {}\n{reading}", point_text(rebuilt)))
        });
    }

    pub fn key_changes(&self, changes: &KeyChanges) {
        let most = if self.verbose { usize::MAX } else { MOST_KEYS_SHOWN };
        let listed = |sign: char, keys: &[String]| {
            let lines = keys.iter().take(most).map(|key| format!("  {sign} {}\n", key.escape_debug()));
            let more =
                (keys.len() > most).then(|| format!("  {sign} and {} more, which -v lists\n", keys.len() - most));
            lines.chain(more).collect::<String>()
        };
        self.result("key_changes", json!(changes), || {
            format!(
                "{}{}\nMissing, and to be put back: {}. Changed, and to be overwritten: {}.\n\
                 The same already: {}. Not in the backup, and left alone: {}.",
                listed('+', &changes.missing),
                listed('~', &changes.changed),
                changes.missing.len(),
                changes.changed.len(),
                changes.same,
                changes.not_in_backup
            )
        });
    }

    pub fn keys_restored(&self, keys: usize, is_pending: bool, exit_status: u8) {
        let (result, human) = match keys {
            0 if is_pending => ("planned", "Nothing was changed.".to_owned()),
            0 => ("unchanged", "Nothing to do. The cluster has those keys as the backup does.".to_owned()),
            _ => ("changed", format!("Put back {}.", count(keys, "key"))),
        };
        self.result("finished", json!({ "result": result, "exit_status": exit_status }), || human);
    }
}
