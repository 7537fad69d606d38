//! `backup` and its subcommands, and `recover --from-backup`.

mod export;
mod follow;
mod list;
pub mod restore;
pub mod restore_keys;
pub mod save;
mod verify;

use super::{Exit, Stop, load_spec};
use crate::backup::{Point, Store, Target};
use crate::cli::{BackupCommand, Options, PointInTime, Sources};
use crate::engine::Interruption;
use crate::problem::Problem;
use crate::report::Report;
use crate::spec::{BackupSpec, ClusterSpec};

pub(super) async fn run(
    sources: &Sources,
    options: &Options,
    (command, follows): (Option<&BackupCommand>, bool),
    report: &Report,
    interruption: &Interruption,
) -> Result<Exit, Stop> {
    if follows && (command.is_some() || options.dry_run) {
        let problem = Problem::new("--follow can't be used with --dry-run, `list`, `verify` or `export`");
        return Err(Stop::mistaken(problem.remedy("Leave out --follow.")));
    }
    let (_, spec) = load_spec(sources, report)?;
    match command {
        None => {
            // A dry run doesn't even create the store's folder.
            backup_spec(&spec)?.require_recipients().map_err(Stop::mistaken)?;
            let connections = &super::ask_pass::connections(options, report).await?;
            if options.dry_run {
                return save::dry_run(&spec, connections, options, report).await;
            }
            let store = &Store::open_for_saving(backup_spec(&spec)?).map_err(Stop::mistaken)?;
            let saver = save::Saver { spec: &spec, connections, store, report };
            if follows { follow::run(&saver, interruption).await } else { saver.run().await }
        }
        Some(BackupCommand::List { .. }) => list::run(&open_store(&spec)?, report).await,
        Some(BackupCommand::Verify { point, .. }) => verify::run(&spec, point_of(point), options, report).await,
        Some(BackupCommand::Export { file, with_ca, point, .. }) => {
            export::run(&open_store(&spec)?, point_of(point), (file, *with_ca), options, report).await
        }
    }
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

pub(super) fn point_of(given: &PointInTime) -> Point {
    let target = given.at_time.map(Target::Time).or(given.at_revision.map(Target::Revision));
    Point { target: target.unwrap_or(Target::Latest), timeline: given.timeline }
}

fn failed(problem: Problem) -> Stop {
    Stop::new(Exit::Failed, problem)
}
