//! `status`: reports the health of the cluster.

use std::time::{Duration, Instant};

use super::{Exit, Stop, load_spec};
use crate::backup::{BackupStatus, Store, now_ms};
use crate::cli::{Options, Sources};
use crate::host::Connections;
use crate::observe::{RaftWrites, observe_with_clients};
use crate::plan::Blocker;
use crate::problem::Problem;
use crate::report::{Report, Status, has_lost_reader};
use crate::spec::{ClusterSpec, DataCheck};

/// The interval has a minimum because each observation runs scripts on every host.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(500);
/// Hashing delays a member's writes, so `--watch` doesn't compare the data for every frame.
const COMPARISON_INTERVAL: Duration = Duration::from_secs(60);
/// How often `--watch` reads the backup store, and how long any read of it may take.
const BACKUP_INTERVAL: Duration = Duration::from_secs(30);
const BACKUP_TIMEOUT: Duration = Duration::from_secs(10);
/// This many frames last about three weeks at the default interval.
const MOST_FRAMES: usize = 1_000_000;

pub(super) async fn run(
    sources: &Sources,
    options: &Options,
    verifies: bool,
    watch: Option<Duration>,
    report: &Report,
) -> Result<Exit, Stop> {
    let (_, mut spec) = load_spec(sources, report)?;
    spec.observe_options.reads_metrics = true;
    let connections =
        super::ask_pass::connections(options, report).await?.queueing(spec.client_only_hosts(), options.forks);
    let data_check = if verifies { DataCheck::Always } else { DataCheck::IfQuick };
    spec.observe_options.data_check = data_check;
    let reading = async { tokio::join!(read_status(&spec, &connections, report), read_backup(&spec)) };
    let (status, mut backup) = report.looking(spec.accesses().len(), reading).await;
    let mut status = status.map(|status| status.with_backup(backup.clone()));
    let mut last_backup_read = Instant::now();
    let mut last_compared = Instant::now();
    let Some(interval) = watch else {
        report.status(status.as_ref().ok());
        return Ok(if status?.healthy { Exit::Done } else { Exit::Refused });
    };
    for _ in 0..MOST_FRAMES {
        report.next_frame();
        report.status(status.as_ref().ok());
        status.as_ref().err().into_iter().for_each(|stop| report.warnings(&stop.problems));
        if has_lost_reader() {
            break;
        }
        tokio::time::sleep(interval.max(SHORTEST_INTERVAL)).await;
        connections.forget_failures();
        let compares = verifies
            || last_compared.elapsed() >= COMPARISON_INTERVAL
            || status.as_ref().is_ok_and(Status::has_different_data);
        if compares {
            last_compared = Instant::now();
        }
        spec.observe_options.data_check = if compares { data_check } else { DataCheck::OnSuspicion };
        if last_backup_read.elapsed() >= BACKUP_INTERVAL {
            (backup, last_backup_read) = (read_backup(&spec).await, Instant::now());
        }
        status = read_status(&spec, &connections, report).await.map(|status| status.with_backup(backup.clone()));
    }
    Ok(Exit::Done)
}

async fn read_status(spec: &ClusterSpec, connections: &Connections, report: &Report) -> Result<Status, Stop> {
    let connected =
        observe_with_clients(spec, connections, report, RaftWrites::Allowed).await.map_err(Stop::refused)?;
    let observation = &connected.observation;
    let cluster = (observation.cluster.as_ref())
        .map_err(|_| Stop { epilogue: None, ..Stop::blocked(Blocker::for_no_cluster(observation)) })?;
    Ok(Status::of(spec, observation, cluster, crate::pki::now()))
}

/// A store that is down must not keep `status` from reporting on the cluster.
async fn read_backup(spec: &ClusterSpec) -> Option<BackupStatus> {
    let backup = spec.backup.as_ref()?;
    let reading = async { BackupStatus::read(&Store::open(backup)?, now_ms()).await };
    let too_slow =
        || Problem::new("the backup store did not answer in time").at(&backup.location).remedy("Check that it is up.");
    let read = tokio::time::timeout(BACKUP_TIMEOUT, reading).await.unwrap_or_else(|_| Err(too_slow()));
    Some(read.unwrap_or_else(|problem| BackupStatus::unreadable(backup.location.to_string(), problem)))
}
