//! `backup list`: the times and revisions that can be restored.

use super::failed;
use crate::backup::{Catalog, Changes, Store};
use crate::commands::{Exit, Stop};
use crate::report::{ListedTimeline, Report};

pub async fn run(store: &Store, report: &Report) -> Result<Exit, Stop> {
    let catalog = Catalog::read(store).await.map_err(failed)?;
    let (mut timelines, mut damage) = (Vec::new(), catalog.damage.clone());
    for (timeline, snapshots) in catalog.timelines() {
        let changes = Changes::read(store, timeline).await.map_err(failed)?;
        let spans = changes.spans(store, snapshots).await.unwrap_or_else(|problem| {
            damage.push(problem);
            Vec::new()
        });
        timelines.push(ListedTimeline::of(snapshots, &changes, &spans));
    }
    report.backup_list(&store.location, &timelines);
    report.warnings(&damage);
    Ok(Exit::Done)
}
