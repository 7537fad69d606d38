//! `status`: reports the health of each cluster.

use std::time::{Duration, Instant};

use futures::future::join_all;

use super::clusters::{Outcomes, SelectedCluster, Selection};
use super::{Exit, Stop};
use crate::backup::{BackupStatus, ClusterIdentity, Store, now_ms};
use crate::cli::{Options, Sources};
use crate::host::Connections;
use crate::model::{HostFacts, Observation};
use crate::observe::{RaftWrites, observe_with_clients};
use crate::plan::{Blocker, settle_spares};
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

/// One cluster, and what was last read of it.
struct Watched<'a> {
    cluster: &'a SelectedCluster,
    connections: Connections,
    status: Option<Result<Status, Stop>>,
    backup: Option<BackupStatus>,
    last_backup_read: Option<Instant>,
    last_compared: Option<Instant>,
}

pub(super) async fn run(
    sources: &Sources,
    options: &Options,
    verifies: bool,
    watch: Option<Duration>,
    report: &Report,
) -> Result<Exit, Stop> {
    let selection = Selection::load(sources, report)?;
    let shared = selection.connections(options, report).await?;
    let mut all: Vec<Watched<'_>> = selection.clusters.iter().map(|one| Watched::new(one, &shared)).collect();
    let hosts = selection.specs().map(|spec| spec.accesses().len()).sum();
    report.looking(hosts, join_all(all.iter_mut().map(|watched| watched.refresh(verifies)))).await;
    let Some(interval) = watch else {
        show(&all, report);
        return conclude(all);
    };
    for _ in 0..MOST_FRAMES {
        report.next_frame();
        show(&all, report);
        for watched in &all {
            if let Some(Err(stop)) = &watched.status {
                watched.cluster.report.warnings(&stop.problems);
            }
        }
        if has_lost_reader() {
            break;
        }
        tokio::time::sleep(interval.max(SHORTEST_INTERVAL)).await;
        all.iter().for_each(|watched| watched.connections.forget_failures());
        join_all(all.iter_mut().map(|watched| watched.refresh(verifies))).await;
    }
    Ok(Exit::Done)
}

fn show(all: &[Watched<'_>], report: &Report) {
    report.statuses(&all.iter().map(|watched| (&watched.cluster.report, watched.found())).collect::<Vec<_>>());
}

fn conclude(all: Vec<Watched<'_>>) -> Result<Exit, Stop> {
    let (is_alone, mut outcomes) = (all.len() == 1, Outcomes::default());
    for Watched { cluster, status, .. } in all {
        let result = status.transpose().map(|status| match status {
            Some(status) if status.healthy => Exit::Done,
            _ => Exit::Refused,
        });
        if is_alone {
            return result;
        }
        outcomes.note(cluster, result.map_err(|stop| cluster.stopped(&stop)));
    }
    outcomes.conclusion()
}

impl<'a> Watched<'a> {
    fn new(cluster: &'a SelectedCluster, shared: &Connections) -> Self {
        let connections = shared.for_cluster();
        Self { cluster, connections, status: None, backup: None, last_backup_read: None, last_compared: None }
    }

    fn found(&self) -> Option<&Status> {
        self.status.as_ref()?.as_ref().ok()
    }

    async fn refresh(&mut self, verifies: bool) {
        self.status = Some(self.read(verifies).await);
    }

    async fn read(&mut self, verifies: bool) -> Result<Status, Stop> {
        let is_due = |last: Option<Instant>, interval: Duration| last.is_none_or(|at| at.elapsed() >= interval);
        let mut spec = self.cluster.valid_spec()?;
        spec.observe_options.reads_metrics = true;
        spec.observe_options.data_check = if verifies {
            DataCheck::Always
        } else if is_due(self.last_compared, COMPARISON_INTERVAL)
            || self.found().is_some_and(Status::has_different_data)
        {
            self.last_compared = Some(Instant::now());
            DataCheck::IfQuick
        } else {
            DataCheck::OnSuspicion
        };
        let reading_backup = async {
            if is_due(self.last_backup_read, BACKUP_INTERVAL) {
                (self.backup, self.last_backup_read) = (read_backup(&spec).await, Some(Instant::now()));
            }
        };
        let (read, ()) =
            tokio::join!(Box::pin(read_status(&spec, &self.connections, &self.cluster.report)), reading_backup);
        let (status, identity) = read?;
        Ok(status.with_backup(self.backup.clone().map(|backup| backup.for_cluster(&identity))))
    }
}

async fn read_status(
    spec: &ClusterSpec,
    connections: &Connections,
    report: &Report,
) -> Result<(Status, ClusterIdentity), Stop> {
    let connected =
        observe_with_clients(spec, connections, report, RaftWrites::Allowed).await.map_err(Stop::refused)?;
    let (mut status, identity) = status_of(spec, &connected.observation)?;
    let list = async |(name, facts): (&str, &HostFacts)| {
        Some((name.to_owned(), connected.hosts.get(name)?.list_set_aside(&facts.basic_facts).await.ok()?.items))
    };
    status.set_aside = join_all(connected.observation.known_hosts().map(list)).await.into_iter().flatten().collect();
    Ok((status, identity))
}

pub(super) fn status_of(spec: &ClusterSpec, observation: &Observation) -> Result<(Status, ClusterIdentity), Stop> {
    let (mut spec, mut observation) = (spec.clone(), observation.clone());
    let notices = settle_spares(&mut spec, &mut observation);
    let cluster = (observation.cluster.as_ref())
        .map_err(|_| Stop { epilogue: None, ..Stop::blocked(Blocker::for_no_cluster(&observation)) })?;
    let mut status = Status::of(&spec, &observation, cluster, crate::pki::now());
    status.warnings.extend(notices);
    Ok((status, ClusterIdentity::of(&spec, &observation, cluster)))
}

/// A store that is down must not keep `status` from reporting on the cluster.
pub(super) async fn read_backup(spec: &ClusterSpec) -> Option<BackupStatus> {
    let backup = spec.backup.as_ref()?;
    let reading = async { BackupStatus::read(&Store::open(backup)?, now_ms()).await };
    let too_slow =
        || Problem::new("the backup store did not answer in time").at(&backup.location).remedy("Check that it is up.");
    let read = tokio::time::timeout(BACKUP_TIMEOUT, reading).await.unwrap_or_else(|_| Err(too_slow()));
    Some(read.unwrap_or_else(|problem| BackupStatus::unreadable(backup.location.to_string(), problem)))
}
