//! Chooses the snapshot that a point in time is rebuilt from, and refuses to give other data than was asked for.

use super::catalog::{Catalog, Changes};
use super::records::FollowerRecord;
use super::segment::segment_name;
use super::snapshot::{Reason, Snapshot};
use super::store::Store;
use super::timeline::number_of;
use crate::problem::{Problem, Result};
use crate::wording::{enumerated, moment};

pub(super) const SEE_LIST: &str = "`scaleup backup list` shows what can be restored.";
/// A time that is copied from `backup list` without its milliseconds, and rounded up, still means that point.
const SAME_TIME_MS: i64 = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    Latest,
    /// Unix time in milliseconds.
    Time(i64),
    Revision(i64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Point {
    pub target: Target,
    /// The number of the only timeline to look in.
    pub timeline: Option<u32>,
}

/// How far the saved revisions lead from a snapshot towards the target.
#[derive(Clone, Copy)]
pub(super) struct Reached {
    pub revision: i64,
    pub time_ms: i64,
    /// Whether the next revision is known to have been written after the target time.
    pub is_next_too_late: bool,
}

/// Returns the options that name exactly one point.
pub fn options_for(timeline: &str, revision: i64) -> String {
    format!("--timeline {} --at-revision {revision}", number_of(timeline))
}

pub(super) fn whole_up_to(problem: Problem, timeline: &str, revision: i64) -> Problem {
    problem.remedy(format!(
        "The backup is whole up to revision {revision}. To use that, give {}.",
        options_for(timeline, revision)
    ))
}

pub(super) fn missing_after(store: &Store, timeline: &str, revision: i64) -> Problem {
    whole_up_to(store.missing(&segment_name(timeline, revision + 1)), timeline, revision)
}

impl Point {
    pub const LATEST: Self = Self { target: Target::Latest, timeline: None };

    fn allows(self, timeline: &str) -> bool {
        self.timeline.is_none_or(|number| number == number_of(timeline))
    }

    /// Returns the last snapshot before the point, and its timeline's changes.
    pub(super) async fn nearest<'c>(self, store: &Store, catalog: &'c Catalog) -> Result<(&'c Snapshot, Changes)> {
        let refusal = |cause: String, remedy: &str| {
            Problem::new(cause)
                .at(&store.location)
                .evidence(catalog.damage.iter().map(Problem::to_string))
                .remedy(remedy)
        };
        let Some(last) = catalog.snapshots.iter().rfind(|snapshot| self.allows(&snapshot.timeline)) else {
            return Err(match self.timeline {
                Some(number) => refusal(format!("there is no backup in timeline {number}"), SEE_LIST),
                None => refusal("there is no backup".into(), "Check etcd_backup_to. `scaleup backup` saves one."),
            });
        };
        let mut restorable = catalog.restorable().filter(|snapshot| self.allows(&snapshot.timeline));
        let snapshot = match self.target {
            Target::Latest => restorable.next_back().ok_or_else(|| {
                let remedy = format!("To use it, give {}.", options_for(&last.timeline, last.revision));
                refusal("the only backup is of data that a restore has replaced".into(), &remedy)
            })?,
            Target::Time(time) => restorable.rfind(|snapshot| snapshot.time_ms <= time).ok_or_else(|| {
                let first = catalog.restorable().find(|snapshot| self.allows(&snapshot.timeline)).unwrap_or(last);
                let options = options_for(&first.timeline, first.revision);
                let remedy = format!("The earliest is from {}. To use that, give {options}.", moment(first.time_ms));
                refusal(format!("there is no backup from before {}", moment(time)), &remedy)
            })?,
            Target::Revision(revision) => {
                let mut found = self.with_revision(store, catalog, revision).await?;
                if found.len() > 1 {
                    let numbers = enumerated(found.iter().map(|(snapshot, _)| number_of(&snapshot.timeline)));
                    let cause =
                        format!("revision {revision} is in the timelines {numbers}, and may differ between them");
                    return Err(refusal(cause, &format!("Choose one with --timeline NUMBER. {SEE_LIST}")));
                }
                return found
                    .pop()
                    .ok_or_else(|| refusal(format!("revision {revision} is not in the backup"), SEE_LIST));
            }
        };
        Ok((snapshot, Changes::read_since(store, &snapshot.timeline, snapshot.revision).await?))
    }

    /// Returns the nearest snapshot of each timeline that has this revision.
    async fn with_revision<'c>(
        self,
        store: &Store,
        catalog: &'c Catalog,
        revision: i64,
    ) -> Result<Vec<(&'c Snapshot, Changes)>> {
        let mut found = Vec::new();
        for (timeline, snapshots) in catalog.timelines().filter(|(timeline, _)| self.allows(timeline)) {
            let earlier = snapshots.iter().rfind(|one| one.reason != Reason::BeforeRestore && one.revision <= revision);
            let changes = Changes::read_since(store, timeline, earlier.map_or(revision, |one| one.revision)).await?;
            let nearest = snapshots.iter().rfind(|snapshot| snapshot.revision == revision);
            let nearest = match nearest {
                Some(exact) => Some(exact),
                None => changes.base_for(store, snapshots, revision).await?,
            };
            found.extend(nearest.map(|nearest| (nearest, changes)));
        }
        Ok(found)
    }

    /// Fails unless what was reached is the point that was asked for, as far as the store can show.
    pub(super) async fn confirm(
        self,
        store: &Store,
        catalog: &Catalog,
        (timeline, reached): (&str, Reached),
        followed: Option<&FollowerRecord>,
    ) -> Result<()> {
        let own_record = followed.filter(|record| record.timeline == timeline);
        let in_timeline = || catalog.restorable().filter(|snapshot| snapshot.timeline == timeline);
        let idle_until = (own_record.map(|record| (record.revision, record.time_ms)).into_iter())
            .chain(in_timeline().map(|snapshot| (snapshot.revision, snapshot.time_ms)))
            .filter(|(revision, _)| *revision == reached.revision);
        let current_until = idle_until.map(|(_, time)| time).fold(reached.time_ms, i64::max);
        let older = format!("revision {} of {}", reached.revision, moment(reached.time_ms));
        let refuse = |cause: String| {
            let remedy = format!("To use {older}, give {}. {SEE_LIST}", options_for(timeline, reached.revision));
            Err(Problem::new(cause)
                .at(&store.location)
                .evidence(catalog.damage.iter().map(Problem::to_string))
                .remedy(remedy))
        };
        match self.target {
            Target::Revision(revision) if revision != reached.revision => {
                Err(missing_after(store, timeline, reached.revision))
            }
            Target::Time(time) if !reached.is_next_too_late && time > current_until.saturating_add(SAME_TIME_MS) => {
                refuse(format!(
                    "the backup doesn't show what the cluster held at {}, or at any time just after {}",
                    moment(time),
                    moment(current_until)
                ))
            }
            // No segment follows a lost last one to show that it is missing, but the follower's record does.
            Target::Latest if own_record.is_some_and(|record| record.revision > reached.revision) => {
                Err(missing_after(store, timeline, reached.revision))
            }
            Target::Latest if self.timeline.is_none() => {
                if catalog.damaged.iter().any(|id| id.time_ms().is_none_or(|time| time + SAME_TIME_MS > current_until))
                {
                    return refuse("the newest backup is damaged".into());
                }
                if let Some(other) =
                    followed.filter(|record| record.timeline != timeline && record.time_ms > current_until)
                {
                    return refuse(format!(
                        "a follower has saved later data in timeline {}",
                        number_of(&other.timeline)
                    ));
                }
                for later in
                    store.list_folders("timelines").await?.iter().filter(|one| number_of(one) > number_of(timeline))
                {
                    if !Changes::read(store, later).await?.segments.is_empty() {
                        return refuse(format!("the newest timeline, {}, has lost its snapshots", number_of(later)));
                    }
                }
                Ok(())
            }
            _ => Ok(()),
        }
    }
}

/// Returns the problem with a point that is rebuilt from revisions that failed the comparison with the cluster's hash.
/// The point is known to be right up to `proved`.
pub(super) fn mismatch_of(store: &Store, changes: &Changes, proved: i64, revision: i64) -> Option<Problem> {
    let (first, last) =
        changes.mismatches.iter().find(|(first, last)| *first <= revision && revision.min(*last) > proved)?;
    let cause = format!(
        "revisions {first} to {last} MAY BE WRONG: after them, the saved changes did not match the cluster's hash"
    );
    let remedy = format!(
        "To use the last point before them, give {}. One of them is used only if you name it with --at-revision.",
        options_for(&changes.timeline, proved.max(first - 1))
    );
    Some(Problem::new(cause).at(&store.location).remedy(remedy))
}
