//! `backup verify`: rehearses a restore, without touching the cluster's data.

use futures::stream;

use super::{failed, open_store};
use crate::backup::{Point, Purpose, Rebuilt, Store, VerificationRecord, WRONG_KEY, damaged_segments, now_ms, rebuild};
use crate::cli::Options;
use crate::commands::{Exit, Stop};
use crate::etcd::database::Summary;
use crate::etcd::spool::{self, Spool};
use crate::host::{Connections, ScratchEtcd};
use crate::problem::{Problem, Result};
use crate::report::Report;
use crate::spec::{ClusterSpec, SnapshotFile, local_access};

const THIS_MACHINE: &str = "this machine";

pub async fn run(
    spec: &ClusterSpec,
    point: Point,
    options: &Options,
    connections: &Connections,
    report: &Report,
) -> Result<Exit, Stop> {
    let store = &open_store(spec)?;
    let connections = if options.dry_run { None } else { Some(connections) };
    let verdict = verify(spec, store, point, connections, report).await;
    // `status` reports on the latest backup, so the check of an earlier point is not recorded. Nor is a wrong key, which
    // says nothing about the backup.
    let has_wrong_key = verdict.as_ref().is_err_and(|stop| stop.problems.iter().any(|one| one.code == Some(WRONG_KEY)));
    if point == Point::LATEST && !options.dry_run && !has_wrong_key {
        let record = VerificationRecord { time_ms: now_ms(), has_passed: verdict.is_ok() };
        if let Err(problem) = store.save_verification(record).await {
            report.warnings(&[problem.context("the result is not recorded for `status`")]);
        }
    }
    verdict.map(|()| Exit::Done)
}

async fn verify(
    spec: &ClusterSpec,
    store: &Store,
    point: Point,
    connections: Option<&Connections>,
    report: &Report,
) -> Result<(), Stop> {
    let empty = Spool::new().map_err(failed)?.into_file();
    let rebuilt = rebuild(store, point, empty, Purpose::Verify).await.map_err(failed)?;
    let checking = async {
        let (_, summary) = spool::read_whole(rebuilt.file.try_clone().map_err(Spool::problem)?).await?;
        if summary.revision != rebuilt.revision || summary.wrong_revision.is_some() {
            return Err(Problem::new(format!("the rebuilt database is not whole up to revision {}", rebuilt.revision)));
        }
        let place = match connections {
            Some(connections) => read_with_etcd(spec, connections, &rebuilt, &summary, report).await?,
            None => None,
        };
        Ok((summary, place))
    };
    let (summary, place) =
        checking.await.map_err(|problem| failed(problem.remedy("Run `scaleup backup`, and verify again.")))?;
    report.backup_verified(&rebuilt, summary.key_count, place.as_deref());
    let mut problems = rebuilt.damage;
    if point == Point::LATEST {
        problems.extend(damaged_segments(store).await.map_err(failed)?);
    }
    if problems.is_empty() {
        return Ok(());
    }
    let epilogue = Some("That point can be restored, but parts of the store are damaged.".into());
    Err(Stop { exit: Exit::Failed, problems, epilogue })
}

/// Has a scratch etcd restore and read the snapshot, on the first machine that has a suitable one. Returns that machine.
async fn read_with_etcd(
    spec: &ClusterSpec,
    connections: &Connections,
    rebuilt: &Rebuilt,
    summary: &Summary,
    report: &Report,
) -> Result<Option<String>> {
    let bytes = rebuilt.file.metadata().map_err(Spool::problem)?.len();
    let scratch = ScratchEtcd {
        series: summary.series().unwrap_or(rebuilt.base.etcd_version),
        bytes,
        revision: rebuilt.revision,
    };
    let local = local_access();
    let hosts = spec.members.iter().map(|(name, member)| (name.as_str(), &member.access));
    for (name, access) in [(THIS_MACHINE, &local)].into_iter().chain(hosts) {
        let Ok(host) = connections.connect(name, access, report).await else { continue };
        if !host.can_run_scratch_etcd(&scratch).await.unwrap_or(false) {
            continue;
        }
        let snapshot = stream::iter(SnapshotFile::chunks(&spool::path_of(&rebuilt.file))?);
        let (keys, hash) = host.read_with_scratch_etcd(&scratch, snapshot).await?;
        let has_other_hash = summary.key_count > 0
            && summary.compacted < summary.revision
            && hash.is_some_and(|hash| hash != summary.hash);
        if keys != summary.key_count || has_other_hash {
            let cause =
                format!("a scratch etcd reads other data than the backup holds: {keys} keys, of {}", summary.key_count);
            return Err(Problem::new(cause).at(name));
        }
        return Ok(Some(name.to_owned()));
    }
    Ok(None)
}
