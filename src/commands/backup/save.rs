//! `backup`: streams a snapshot to the store, checks it, and only then makes it a backup.

use tokio::sync::mpsc::channel;

use super::{backup_spec, failed};
use crate::backup::{
    ClusterIdentity, HashRecord, LastSaved, Reason, SavedAuthority, Secrets, Snapshot, SnapshotId, Store,
    apply_retention, checksum_in, now_ms,
};
use crate::cli::Options;
use crate::commands::snapshot::{Source, authorities};
use crate::commands::{Exit, Stop, dry_exit};
use crate::etcd::database::{Database, History, Summary};
use crate::etcd::integrity::Damage;
use crate::etcd::spool::{self, Spool, in_background};
use crate::etcd::{Client, ClusterFile, Feature, MemberId, Settings, Version};
use crate::host::Connections;
use crate::model::Cluster;
use crate::observe::{ConnectedCluster, RaftWrites, observe};
use crate::plan::Blocker;
use crate::problem::{Problem, Result};
use crate::report::Report;
use crate::spec::{ClusterSpec, DataCheck};

pub struct Saver<'a> {
    pub spec: &'a ClusterSpec,
    pub connections: &'a Connections,
    pub store: &'a Store,
    pub report: &'a Report,
    /// Whether to save even if the store has another cluster's backups.
    pub takes_over: bool,
}

pub struct Saved {
    pub snapshot: Snapshot,
    /// The snapshot's database, in an unnamed file on this machine.
    pub database: Database,
    pub compacted: i64,
    /// The member's hash of the snapshot's revision.
    pub hash: Option<HashRecord>,
}

async fn observe_cluster(spec: &ClusterSpec, connections: &Connections, report: &Report) -> Result<ConnectedCluster> {
    let mut spec = spec.clone();
    spec.observe_options.data_check = DataCheck::IfQuick;
    Box::pin(observe(&spec, connections, report, RaftWrites::Forbidden)).await
}

/// Returns the cluster, and the member to take a backup from. A backup must be current, so that needs quorum.
pub fn choose_source<'a>(spec: &ClusterSpec, connected: &'a ConnectedCluster) -> Result<(&'a Cluster, Source<'a>)> {
    let observation = &connected.observation;
    let Ok(cluster) = &observation.cluster else {
        let blockers = Blocker::for_no_cluster(observation);
        return Err(blockers.first().map_or_else(|| Problem::new("no cluster was found"), Blocker::explain));
    };
    if cluster.has_copies() {
        let problem = Problem::new("these hosts are copies of a cluster that still runs");
        return Err(problem.remedy("To make them a cluster of their own, run `scaleup recover`."));
    }
    let instead = "`scaleup status` shows more. To save a member's data as it is, run `scaleup snapshot FILE`.";
    if cluster.known_quorum() == Some(false) {
        return Err(Problem::new("the cluster has NO QUORUM, so a backup could miss its latest writes").remedy(instead));
    }
    let source = Source::choose(spec, connected, cluster, None)?;
    if !source.is_current() || source.is_disputed() {
        return Err(Problem::new("no member is known to have the cluster's current data").remedy(instead));
    }
    Ok((cluster, source))
}

pub(super) async fn dry_run(
    spec: &ClusterSpec,
    connections: &Connections,
    (options, takes_over): (&Options, bool),
    report: &Report,
) -> Result<Exit, Stop> {
    let observing = report.looking(spec.hosts().count(), observe_cluster(spec, connections, report));
    let connected = observing.await.map_err(Stop::refused)?;
    let (cluster, source) = choose_source(spec, &connected).map_err(Stop::refused)?;
    // A store that doesn't exist yet has no other cluster's backups.
    if !takes_over
        && let Ok(store) = Store::open(backup_spec(spec)?)
        && let Some(newest) = LastSaved::read(&store).await.map_err(failed)?.snapshot()
    {
        let identity = ClusterIdentity::of(spec, &connected.observation, cluster);
        identity.require_own(newest, &store.location).map_err(failed)?;
    }
    report.backup_planned(&backup_spec(spec)?.location, &source.name, source.status().map(|status| status.revision));
    Ok(dry_exit(options, true))
}

impl Saver<'_> {
    pub(super) async fn run(&self) -> Result<Exit, Stop> {
        let connected = self.report.looking(self.spec.hosts().count(), self.observe()).await.map_err(Stop::refused)?;
        choose_source(self.spec, &connected).map_err(Stop::refused)?;
        self.save(&connected, Reason::Regular, None).await.map_err(failed)?;
        self.apply_retention().await.map_err(failed)?;
        Ok(Exit::Done)
    }

    pub async fn observe(&self) -> Result<ConnectedCluster> {
        observe_cluster(self.spec, self.connections, self.report).await
    }

    pub async fn apply_retention(&self) -> Result<()> {
        let deleted = apply_retention(self.store, now_ms()).await.map_err(|problem| Problem {
            cause: format!("{}. The new backup is saved, but old ones were not deleted", problem.cause),
            ..problem
        })?;
        self.report.backups_deleted(deleted);
        Ok(())
    }

    /// Saves a snapshot. It doesn't continue `left_timeline`, which the caller has seen the cluster leave.
    pub async fn save(
        &self,
        connected: &ConnectedCluster,
        reason: Reason,
        left_timeline: Option<&str>,
    ) -> Result<Saved> {
        let id = SnapshotId::new()?;
        let saved = Box::pin(self.save_as(id.clone(), connected, reason, left_timeline)).await;
        let (snapshot, rest) = match saved {
            Ok(checked) => checked,
            Err(problem) => {
                self.store.discard_database(&id).await;
                return Err(problem.remedy("No backup was saved. Run this again."));
            }
        };
        if let Some(hash) = rest.hash {
            self.store.save_hash(&snapshot.timeline, hash).await?;
        }
        self.store.finish_snapshot(&snapshot, &rest.cluster_file, &rest.secrets).await?;
        self.report.backup_saved(&self.store.location, &snapshot, &rest.host, rest.starts_timeline);
        Ok(Saved { snapshot, database: rest.database, compacted: rest.compacted, hash: rest.hash })
    }

    async fn save_as(
        &self,
        id: SnapshotId,
        connected: &ConnectedCluster,
        reason: Reason,
        left_timeline: Option<&str>,
    ) -> Result<(Snapshot, CheckedSnapshot)> {
        let (cluster, source) = choose_source(self.spec, connected)?;
        let mut last_saved = LastSaved::read(self.store).await?;
        let identity = ClusterIdentity::of(self.spec, &connected.observation, cluster);
        if let Some(newest) = last_saved.snapshot().cloned()
            && let Err(problem) = identity.require_own(&newest, &self.store.location)
        {
            if !self.takes_over {
                return Err(problem);
            }
            last_saved.close(&newest.timeline);
        }
        left_timeline.into_iter().for_each(|timeline| last_saved.close(timeline));
        // The read in `ask` makes the member catch up with whatever a follower has saved so far.
        let client = &source.client()?;
        let answer = client.ask().await.map_err(|error| Problem::from(error).at(&source.name))?;
        if let Some(reason) = answer.unhealthy_reason {
            return Err(Problem::new(reason).at(&source.name));
        }

        let ((sender, chunks), mut spool, mut time_ms) = (channel(16), Spool::new()?, None);
        let reading = async {
            let sender = sender;
            let pass_on = async |chunk: &[u8]| {
                time_ms.get_or_insert_with(now_ms);
                // If the upload has failed, its own error is the one to report.
                sender.send(chunk.to_vec()).await.ok();
                spool.write(chunk)
            };
            let (bytes, sha256) = source.read(pass_on, self.report).await?;
            drop(sender);
            Ok((bytes, sha256, spool::read_whole(spool.into_file()).await?))
        };
        let reading = async { reading.await.map_err(|problem: Problem| problem.at(&source.name)) };
        let ((bytes, sha256, contents), stored_bytes) =
            tokio::try_join!(reading, self.store.save_database(&id, chunks))?;

        let voters: Vec<MemberId> = answer.members.iter().filter(|one| !one.is_learner).map(|one| one.id).collect();
        let (cluster_id, etcd_version, revision) = (answer.status.cluster, answer.status.version, contents.1.revision);
        let checking =
            async { check(client, etcd_version, &contents).await.map_err(|problem| problem.at(&source.name)) };
        let (hash, (timeline, is_new), revision_checksum, (cluster_file, _)) = tokio::try_join!(
            checking,
            last_saved.timeline_for(cluster_id, &voters, &contents),
            checksum_in(&contents.0, revision, revision),
            source.cluster_file(sha256.clone(), self.report)
        )?;
        if source.facts().is_none() {
            let problem = Problem::new("this host can't be read, so the backup lacks its settings and any v2 keys");
            self.report.warnings(&[problem.at(&source.name).remedy("Give scaleup SSH access to the host.")]);
        }
        let secrets = self.secrets(connected, cluster, &source.name, &cluster_file);
        let (database, Summary { key_count, compacted, .. }) = contents;
        let snapshot = Snapshot {
            id,
            time_ms: time_ms.unwrap_or_else(now_ms),
            reason,
            timeline,
            cluster_id,
            voters,
            addresses: identity.addresses,
            etcd_version,
            revision,
            revision_checksum,
            keys: key_count,
            bytes,
            stored_bytes,
            sha256,
            is_encrypted: self.store.encrypts(),
            has_ca: !secrets.authorities.is_empty(),
            ca_sha256: if self.store.encrypts() { authorities::sha256(connected, cluster) } else { None },
            has_token_keys: !secrets.token_keys().is_empty(),
            has_hash: hash.is_some(),
        };
        let (host, starts_timeline) = (source.name, is_new && last_saved.snapshot().is_some());
        Ok((snapshot, CheckedSnapshot { database, compacted, hash, cluster_file, secrets, host, starts_timeline }))
    }

    fn secrets(&self, connected: &ConnectedCluster, cluster: &Cluster, host: &str, file: &ClusterFile) -> Secrets {
        let mut secrets = Secrets::default();
        if !self.store.encrypts() {
            return secrets;
        }
        secrets.authorities = self.authorities(connected, cluster);
        for (option, path) in file.settings.iter().flat_map(Settings::token_key_files) {
            if let Some(key) = connected.keyring.token_key(host, option) {
                secrets.add_token_key(option, key);
            } else {
                let problem =
                    Problem::new(format!("its auth-token names {path}, which is missing, so the backup lacks it"));
                self.report.warnings(&[problem.at(host).remedy("Put the file back. etcd needs it to start again.")]);
            }
        }
        secrets
    }

    fn authorities(&self, connected: &ConnectedCluster, cluster: &Cluster) -> Vec<SavedAuthority> {
        let as_text = |[certificates, key]: [Vec<u8>; 2]| SavedAuthority {
            certificates: String::from_utf8_lossy(&certificates).into_owned(),
            key: String::from_utf8_lossy(&key).into_owned(),
        };
        let found = authorities::collect(connected, cluster).unwrap_or_else(|problem| {
            let remedy = "Supply it with etcd_ca_key_file. Unless an earlier backup has it, a restore onto blank \
                          hosts makes a new CA.";
            self.report.warnings(&[Problem::new(problem.cause).context("this backup has no CA").remedy(remedy)]);
            Vec::new()
        });
        found.into_iter().map(as_text).collect()
    }
}

/// What goes with a snapshot that has passed its checks.
struct CheckedSnapshot {
    database: Database,
    compacted: i64,
    hash: Option<HashRecord>,
    cluster_file: ClusterFile,
    secrets: Secrets,
    host: String,
    starts_timeline: bool,
}

/// Asks a member for its hash. Returns `None` if that revision has been compacted.
pub async fn live_hash(client: &Client, revision: i64) -> Result<Option<HashRecord>> {
    match client.hash(revision).await {
        Err(error) if error.is_compacted() => Ok(None),
        reply => Ok(reply.map(|(hash, compacted)| Some(HashRecord { revision, compacted: compacted.max(0), hash }))?),
    }
}

/// Checks that the snapshot has no wrong value, and that it matches the member's own hash. Returns that hash.
async fn check(
    client: &Client,
    version: Version,
    (database, summary): &(Database, Summary),
) -> Result<Option<HashRecord>> {
    let rebuild = "Check the member with `scaleup status --verify`, and rebuild it with --replace.";
    if let Some(damage) = summary.wrong_revision.map(Damage::WrongRevision) {
        return Err(Problem::new(format!("its snapshot has a WRONG VALUE: {damage}")).remedy(rebuild));
    }
    let live = if version.has(Feature::HashKv) { live_hash(client, summary.revision).await? } else { None };
    // For the revision of a compaction, etcd gives the hash that it made before compacting. No snapshot can match that.
    let Some(live) = live.filter(|live| live.compacted >= summary.compacted) else { return Ok(None) };
    let own = if live.compacted == summary.compacted && summary.key_count > 0 {
        Some(summary.hash)
    } else {
        let database = database.clone();
        in_background(move || database.hash_at(live.revision, live.compacted)).await.map_err(Spool::problem)?
    };
    if own.is_some_and(|own| own != live.hash) {
        return Err(Problem::new("its snapshot doesn't match its own hash").remedy(rebuild));
    }
    Ok(own.map(|_| live))
}
