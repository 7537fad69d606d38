//! `backup` and its subcommands, and `recover --from-backup`.

mod export;
mod follow;
mod list;
pub mod restore;
pub mod restore_keys;
pub mod save;
pub mod verify;

use std::time::Duration;

use futures::future::join_all;

use self::save::Saver;
use super::clusters::{Outcomes, SelectedCluster, Selection};
use super::{Exit, Stop};
use crate::backup::{Point, Store, Target};
use crate::cli::{BackupCommand, Options, PointInTime, Sources};
use crate::engine::Interruption;
use crate::host::Connections;
use crate::problem::Problem;
use crate::report::Report;
use crate::spec::{BackupSpec, ClusterSpec};

const FIRST_RESTART_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_RESTART_PAUSE: Duration = Duration::from_secs(300);
/// At the longest pause, this many last for years.
const MOST_RESTARTS: u32 = 1_000_000;

pub(super) struct Request<'a> {
    pub command: Option<&'a BackupCommand>,
    pub follows: bool,
    pub takes_over: bool,
}

pub(super) async fn run(
    sources: &Sources,
    options: &Options,
    Request { command, follows, takes_over }: Request<'_>,
    report: &Report,
    interruption: &Interruption,
) -> Result<Exit, Stop> {
    if follows && (command.is_some() || options.dry_run) {
        let problem = Problem::new("--follow can't be used with --dry-run, `list`, `verify` or `export`");
        return Err(Stop::mistaken(problem.remedy("Leave out --follow.")));
    }
    if takes_over && (command.is_some() || follows) {
        let problem = Problem::new("--take-over can't be used with --follow, `list`, `verify` or `export`");
        return Err(Stop::mistaken(problem.remedy("Run `scaleup backup --take-over` by itself, once.")));
    }
    let mut selection = Selection::load(sources, report)?;
    if takes_over {
        selection.only("--take-over")?;
    }
    if let Some(BackupCommand::Export { file, with_ca, point, .. }) = command {
        let store = &open_store(&selection.only("`backup export`")?)?;
        return export::run(store, point_of(point), (file, *with_ca), options, report).await;
    }
    if let Some(BackupCommand::Verify { point, .. }) = command
        && (point.at_revision.is_some() || point.timeline.is_some())
    {
        selection.only("`backup verify` with a revision or a timeline")?;
    }
    skip_clusters_without_a_store(&mut selection);
    if let Some(BackupCommand::List { .. }) = command {
        return selection.each_at_once(report, async |spec, report| list::run(&open_store(spec)?, report).await).await;
    }

    let shared = &selection.connections(options, report).await?;
    if follows && selection.clusters.len() > 1 {
        return follow_all(&selection, shared, interruption).await;
    }
    let work = async |spec: &ClusterSpec, report: &Report| {
        let connections = &shared.for_cluster();
        match command {
            Some(BackupCommand::Verify { point, .. }) => {
                verify::run(spec, point_of(point), options, connections, report).await
            }
            _ if options.dry_run => {
                // A dry run doesn't even create the store's folder.
                backup_spec(spec)?.require_recipients().map_err(Stop::mistaken)?;
                save::dry_run(spec, connections, (options, takes_over), report).await
            }
            _ if follows => save_and_follow(spec, connections, report, interruption).await,
            _ => Saver { spec, connections, store: &open_store_for_saving(spec)?, report, takes_over }.run().await,
        }
    };
    selection.each_at_once(report, work).await
}

/// Where only some clusters have a store, the others are left out with a warning.
fn skip_clusters_without_a_store(selection: &mut Selection) {
    if selection.specs().any(|spec| spec.backup.is_some()) {
        for cluster in
            selection.clusters.extract_if(.., |cluster| cluster.spec.iter().any(|spec| spec.backup.is_none()))
        {
            let problem = Problem::new("this cluster is left out, because it has no backup store");
            cluster.report.warnings(&[problem.remedy("Set etcd_backup_to for its hosts.")]);
        }
    }
}

/// Saves a snapshot, and then every change until it is interrupted.
pub(super) async fn save_and_follow(
    spec: &ClusterSpec,
    connections: &Connections,
    report: &Report,
    interruption: &Interruption,
) -> Result<Exit, Stop> {
    let store = &open_store_for_saving(spec)?;
    follow::run(&Saver { spec, connections, store, report, takes_over: false }, interruption).await
}

/// Follows several clusters at once. A follower that fails is started again, since the command doesn't end while the
/// others run, and so no service manager would restart it.
async fn follow_all(selection: &Selection, shared: &Connections, interruption: &Interruption) -> Result<Exit, Stop> {
    let keep_following = async |cluster: &SelectedCluster| {
        let spec = cluster.valid_spec().map_err(|stop| cluster.stopped(&stop))?;
        let (mut result, mut pause) = (Ok(Exit::Done), FIRST_RESTART_PAUSE);
        for _ in 0..MOST_RESTARTS {
            let connections = shared.for_cluster();
            connections.forget_failures();
            let following = Box::pin(save_and_follow(&spec, &connections, &cluster.report, interruption));
            result = following.await.map_err(|stop| cluster.stopped(&stop));
            if result != Err(Exit::Failed) || interruption.cuts_short(tokio::time::sleep(pause)).await.is_err() {
                break;
            }
            pause = LONGEST_RESTART_PAUSE.min(2 * pause);
        }
        result
    };
    let (results, mut outcomes) = (join_all(selection.clusters.iter().map(keep_following)).await, Outcomes::default());
    selection.clusters.iter().zip(results).for_each(|(cluster, result)| outcomes.note(cluster, result));
    outcomes.conclusion()
}

fn backup_spec(spec: &ClusterSpec) -> Result<&BackupSpec, Stop> {
    spec.backup.as_ref().ok_or_else(|| {
        let problem = Problem::new("the inventory names no backup store");
        Stop::mistaken(problem.remedy("Set etcd_backup_to to a folder on this machine, or to s3://BUCKET/PREFIX."))
    })
}

fn open_store(spec: &ClusterSpec) -> Result<Store, Stop> {
    Store::open(backup_spec(spec)?).map_err(Stop::mistaken)
}

fn open_store_for_saving(spec: &ClusterSpec) -> Result<Store, Stop> {
    Store::open_for_saving(backup_spec(spec)?).map_err(Stop::mistaken)
}

pub(super) fn point_of(given: &PointInTime) -> Point {
    let target = given.at_time.map(Target::Time).or(given.at_revision.map(Target::Revision));
    Point { target: target.unwrap_or(Target::Latest), timeline: given.timeline }
}

fn failed(problem: Problem) -> Stop {
    Stop::new(Exit::Failed, problem)
}
