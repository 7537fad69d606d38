//! Reads and writes the record of autopilot's tries, and takes the backup that comes before each.

use futures::TryStreamExt;
use futures::future::join_all;

use crate::backup::Reason;
use crate::engine::Event;
use crate::etcd::Client;
use crate::host::{DiskQuery, Host};
use crate::model::{BACKUP_ROOT, Repair, Tries, require_known_version};
use crate::observe::ConnectedCluster;
use crate::plan::quorum::quorum;
use crate::problem::{Problem, Result};
use crate::reconcile::{Context, Operator};
use crate::spec::ClusterSpec;

/// A snapshot may be on etcd's own disk, so it must leave this much free, besides room for a second copy of the database.
const SPARE_BYTES: u64 = 256 << 20;

pub async fn read(spec: &ClusterSpec, connected: &ConnectedCluster) -> Result<Tries> {
    let (path, mut tries) = (&Tries::path(spec.name.as_str()), Tries::default());
    let cluster = connected.observation.cluster.as_ref().ok();
    let hosts =
        connected.hosts.values().filter(|host| cluster.is_some_and(|cluster| cluster.member_on(&host.name).is_some()));
    for (host, files) in join_all(hosts.map(async |host| (host, host.read_files(&[path]).await))).await {
        let Some(file) = files?.remove(path) else { continue };
        require_known_version(path, &file.content).map_err(|problem| problem.at(&host.name))?;
        tries = tries.merged(Tries::parse(&file.content).unwrap_or_default());
    }
    Ok(tries)
}

/// Writes the record to every host. Fails unless most of the voters' hosts have it, so that any later majority has a copy.
pub async fn write(spec: &ClusterSpec, connected: &ConnectedCluster, tries: &Tries) -> Result<()> {
    let path = &Tries::path(spec.name.as_str());
    let results = join_all(connected.hosts.values().map(async |host| (&host.name, host.note(path, tries).await))).await;
    let voters: Vec<_> =
        connected.observation.cluster.iter().flat_map(|cluster| cluster.voters()).map(|one| one.name()).collect();
    if results.iter().filter(|(host, result)| result.is_ok() && voters.contains(host)).count() >= quorum(voters.len()) {
        return Ok(());
    }
    let failures = results.into_iter().filter_map(|(_, result)| result.err()).map(|problem| problem.to_string());
    Err(Problem::new(format!("{path} can't be written on most of the members' hosts"))
        .evidence(failures)
        .remedy("Check the free space in /var/lib there."))
}

/// Backs the cluster up and records the try, if this is a run of autopilot that has not changed anything yet.
pub async fn begin_try(
    spec: &ClusterSpec,
    connected: &ConnectedCluster,
    context: &Context<'_, impl Operator>,
) -> Result<()> {
    let Some(tries) = context.policy.unrecorded_try.take() else { return Ok(()) };
    let beginning = async {
        // A start changes no data, and may be what brings back the quorum that a backup needs.
        if !matches!(spec.run_options.repair, Some(Repair::Start { .. })) {
            context.interruption.cuts_short(Box::pin(back_up(spec, connected, context.operator))).await??;
        }
        write(spec, connected, &tries).await
    };
    let begun = beginning.await;
    context.policy.unrecorded_try.set(begun.is_err().then_some(tries));
    begun
}

/// Saves a backup to the store. If there is none, or it is down, a snapshot is saved on a member's host instead.
async fn back_up(spec: &ClusterSpec, connected: &ConnectedCluster, operator: &impl Operator) -> Result<()> {
    if spec.backup.is_some() {
        match operator.back_up(spec, connected, Reason::Regular, false).await {
            Ok(()) => return Ok(()),
            Err(problem) => operator.warn(&[problem.context("the backup failed, so a snapshot is saved on a host")]),
        }
    }
    let (path, mut failures) = (&format!("{BACKUP_ROOT}/autopilot-{}.db", spec.name), Vec::new());
    for cluster in connected.observation.cluster.iter() {
        for observed in cluster.voters().filter(|observed| observed.is_healthy() && !cluster.is_odd_one_out(observed)) {
            let Some(host) = connected.hosts.get(&observed.name()) else { continue };
            let saving = async {
                save_on(host, path, &Client::new(connected.route_to(cluster, observed)?), cluster.db_bytes()).await
            };
            match saving.await {
                Ok(()) => {
                    operator.on_event(&Event::Saved { host: &host.name, what: "snapshot", path });
                    return Ok(());
                }
                Err(problem) => failures.push(problem.at(&host.name).to_string()),
            }
        }
    }
    Err(Problem::new("no backup could be saved before the repair")
        .evidence(failures)
        .remedy("Set etcd_backup_to to a store that works, or free some space with `scaleup clean`."))
}

async fn save_on(host: &Host, path: &str, client: &Client, db_bytes: u64) -> Result<()> {
    let disk = host.inspect(&DiskQuery { space_in: vec![BACKUP_ROOT.to_owned()], ..DiskQuery::default() }).await?;
    if disk
        .free_bytes
        .get(BACKUP_ROOT)
        .is_some_and(|free| *free < db_bytes.saturating_mul(2).saturating_add(SPARE_BYTES))
    {
        return Err(Problem::new(format!("{BACKUP_ROOT} has too little room for a snapshot")));
    }
    host.save_snapshot(path, client.snapshot().await?.map_err(Problem::from)).await
}
