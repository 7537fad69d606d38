//! Reads every segment in the store, to find damage that the latest point doesn't depend on.

use futures::{StreamExt, stream};

use super::catalog::{Catalog, Changes};
use super::encoding::{WRONG_KEY, is_damage};
use super::segment::segment_name;
use super::store::Store;
use crate::problem::{Problem, Result};

/// Segments are small and many, so the time goes into round trips.
const SEGMENTS_AT_ONCE: usize = 16;
/// After this many in a timeline, the rest is not read.
const MOST_PROBLEMS: usize = 20;

/// Returns a problem for each segment that is damaged, or is missing between two others.
pub async fn damaged_segments(store: &Store) -> Result<Vec<Problem>> {
    let mut damage = Vec::new();
    for (timeline, _) in Catalog::read(store).await?.timelines() {
        let found = damaged_in(store, &Changes::read(store, timeline).await?).await?;
        if found.is_empty() {
            continue;
        }
        // Retention may have deleted the oldest segments meanwhile.
        let oldest = Changes::read(store, timeline).await?.segments.first().copied().unwrap_or(i64::MAX);
        damage.extend(found.into_iter().filter(|(first, _)| *first >= oldest).map(|(first, problem)| {
            problem.remedy(format!(
                "Revisions from {first} up to the next snapshot can't be restored, unless you put back a copy of that \
                 object."
            ))
        }));
    }
    Ok(damage)
}

/// Returns each problem with the first revision of its segment.
async fn damaged_in(store: &Store, changes: &Changes) -> Result<Vec<(i64, Problem)>> {
    let timeline = &changes.timeline;
    let read = async |first: &i64| match store.load_segment(timeline, *first, 0).await {
        // The older segments may be encrypted to a key that has been replaced since.
        Err(problem) if problem.code == Some(WRONG_KEY) => (*first, store.segment_header(timeline, *first).await),
        loaded => (*first, loaded.map(|(header, _)| header)),
    };
    let mut headers = stream::iter(&changes.segments).map(read).buffered(SEGMENTS_AT_ONCE);
    let (mut found, mut expected) = (Vec::new(), None);
    while found.len() < MOST_PROBLEMS
        && let Some((first, header)) = headers.next().await
    {
        if let Some(missing) = expected.take().filter(|expected| *expected < first) {
            found.push((missing, store.missing(&segment_name(timeline, missing))));
        }
        match header {
            Ok(header) => expected = Some(header.last + 1),
            Err(problem) if is_damage(&problem) => found.push((first, problem)),
            Err(problem) => return Err(problem),
        }
    }
    Ok(found)
}
