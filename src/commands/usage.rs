//! `usage`: shows what fills the database of a live cluster, of a snapshot or of a backup.

use std::fs::File;
use std::path::Path;

use super::backup::point_of;
use super::backup::restore::rebuild_point;
use super::clusters::Selection;
use super::snapshot::Source;
use super::{Exit, Stop};
use crate::cli::{Options, Sources, UsageOptions};
use crate::etcd::database::{Database, Usage};
use crate::etcd::spool::{self, Spool, in_background};
use crate::host::Connections;
use crate::observe::{RaftWrites, observe};
use crate::plan::Blocker;
use crate::problem::{Problem, Result};
use crate::report::{Report, UsageSource};
use crate::spec::{ClusterSpec, SnapshotFile};

pub(super) async fn run(
    sources: &Sources,
    options: &Options,
    asked: &UsageOptions,
    report: &Report,
) -> Result<Exit, Stop> {
    let prefix = asked.prefix.as_deref().unwrap_or_default();
    if let Some(path) = &asked.from_snapshot {
        return show(read_snapshot(path, asked.skip_hash_check).map_err(Stop::mistaken)?, prefix, report).await;
    }
    let selection = Selection::load(sources, report)?;
    if asked.from_backup {
        let rebuilt = rebuild_point(&selection.only("`usage --from-backup`")?, point_of(&asked.point), report).await?;
        let (name, file_bytes) = ("The backup".into(), rebuilt.database.used_bytes());
        return show((UsageSource { name, revision: rebuilt.revision, file_bytes }, rebuilt.database), prefix, report)
            .await;
    }
    let shared = &selection.connections(options, report).await?;
    let work = async |spec: &ClusterSpec, report: &Report| {
        show(read_member(spec, &shared.for_cluster(), report).await?, prefix, report).await
    };
    selection.each_at_once(report, work).await
}

async fn show((source, database): (UsageSource, Database), prefix: &str, report: &Report) -> Result<Exit, Stop> {
    let prefix = prefix.to_owned();
    let usage = in_background(move || Usage::of(&database, prefix.as_bytes())).await;
    report.usage(&source, &usage.map_err(|fault| Stop::new(Exit::Failed, Spool::problem(fault)))?);
    Ok(Exit::Done)
}

fn read_snapshot(path: &Path, skips_hash_check: bool) -> Result<(UsageSource, Database)> {
    let (snapshot, _copy) = SnapshotFile::open_any(path, skips_hash_check)?;
    let file = File::open(&snapshot.path).map_err(|error| Problem::new(error).at(&snapshot.name))?;
    let database = Database::open(file).map_err(|fault| Problem::new(fault).at(&snapshot.name))?;
    let (revision, file_bytes) = (snapshot.contents.revision, database.used_bytes());
    Ok((UsageSource { name: snapshot.name, revision, file_bytes }, database))
}

/// Copies a member's database to this machine, since etcd has no call that shows the history of all keys.
async fn read_member(
    spec: &ClusterSpec,
    connections: &Connections,
    report: &Report,
) -> Result<(UsageSource, Database), Stop> {
    let observing = Box::pin(observe(spec, connections, report, RaftWrites::Forbidden));
    let connected = report.looking(spec.hosts().count(), observing).await.map_err(Stop::refused)?;
    let observation = &connected.observation;
    let cluster = observation.cluster.as_ref().map_err(|_| Stop::blocked(Blocker::for_no_cluster(observation)))?;
    let source = Source::choose(spec, &connected, cluster, None).map_err(Stop::refused)?;
    let copying = async {
        let mut spool = Spool::new()?;
        source.read(async |chunk: &[u8]| spool.write(chunk), report).await?;
        spool::read_whole(spool.into_file()).await
    };
    let (database, summary) = copying.await.map_err(|problem| Stop::new(Exit::Failed, problem.at(&source.name)))?;
    Ok((UsageSource { name: source.name, revision: summary.revision, file_bytes: database.used_bytes() }, database))
}
