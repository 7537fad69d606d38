//! Chooses the member that a snapshot comes from, and reads the snapshot from it.

use aws_lc_rs::digest::{Context, SHA256};
use futures::TryStreamExt;

use crate::etcd::snapshot::Verifier;
use crate::etcd::spool::Spool;
use crate::etcd::{AuthStatus, Client, ClusterFile, Feature, Role, Status};
use crate::host::{Extent, Host};
use crate::model::{Cluster, EtcdInstance, HostFacts, ObservedMember, Unit};
use crate::observe::ConnectedCluster;
use crate::plan::best_database;
use crate::problem::{Problem, Result};
use crate::report::Report;
use crate::spec::ClusterSpec;

const GO_VARIABLES: [&str; 5] = ["GODEBUG", "GOGC", "GOMAXPROCS", "GOMEMLIMIT", "GOTRACEBACK"];

pub struct Source<'a> {
    pub name: String,
    connected: &'a ConnectedCluster,
    cluster: &'a Cluster,
    observed: Option<&'a ObservedMember>,
}

impl<'a> Source<'a> {
    pub fn choose(
        spec: &ClusterSpec,
        connected: &'a ConnectedCluster,
        cluster: &'a Cluster,
        named: Option<&str>,
    ) -> Result<Self> {
        let observation = &connected.observation;
        let name = match named {
            Some(name) => Some(name.to_owned()),
            None if cluster.has_quorum() => healthiest(connected, cluster).map(ObservedMember::name),
            None => best_database(spec, observation, cluster).map(str::to_owned).or_else(|| {
                let answering = cluster.members.iter().filter(|observed| observed.status().is_some());
                answering
                    .max_by_key(|observed| observed.status().map(|status| status.revision))
                    .map(ObservedMember::name)
            }),
        };
        let name =
            name.ok_or_else(|| Problem::new("no member's data can be read").remedy("`scaleup status` shows why."))?;
        let source = Self {
            observed: cluster.members.iter().find(|observed| observed.name() == name),
            name,
            connected,
            cluster,
        };
        match source.observed.map(|observed| observation.auth_status(observed)) {
            // If etcd denies access, its database is copied from disk only when quorum is lost, or when quorum is
            // unknown and --from names the host.
            Some(AuthStatus::Denied(denial)) if cluster.known_quorum().unwrap_or(named.is_none()) => {
                Err(denial.clone())
            }
            _ if source.status().is_none() => source.disk().map(|_| ()).map(|()| source),
            _ => Ok(source),
        }
    }

    pub fn status(&self) -> Option<&'a Status> {
        self.observed?.status()
    }

    pub fn client(&self) -> Result<Client> {
        let observed = self.observed.ok_or_else(|| Problem::new("this host is not a member").at(&self.name))?;
        self.connected.route_to(self.cluster, observed).map(Client::new)
    }

    pub fn is_current(&self) -> bool {
        self.observed.is_some_and(|observed| observed.is_healthy() && !observed.member.is_learner)
    }

    /// Whether other members have other data, and no majority has this one's.
    pub fn is_disputed(&self) -> bool {
        self.observed.is_some_and(|observed| self.cluster.is_odd_one_out(observed))
    }

    pub fn facts(&self) -> Option<&'a HostFacts> {
        self.connected.observation.host(&self.name)
    }

    fn disk(&self) -> Result<(&'a Host, &'a EtcdInstance)> {
        let unseen = self.connected.observation.hosts.get(&self.name).and_then(|facts| facts.why_unknown().cloned());
        let found = self.connected.hosts.get(&self.name).zip(self.facts().and_then(HostFacts::instance));
        let absent =
            || Problem::new("no etcd was found on this host").at(&self.name).remedy("Name another host with --from.");
        found.map(|(host, instance)| (&**host, instance)).ok_or_else(|| unseen.unwrap_or_else(absent))
    }

    /// Passes the snapshot to `write`, and checks its hash. Returns its size and that hash.
    pub async fn read(
        &self,
        mut write: impl AsyncFnMut(&[u8]) -> Result<()>,
        report: &Report,
    ) -> Result<(u64, String)> {
        let (mut verifier, bar) = (Verifier::default(), report.transfer(self.status().map(|status| status.db_bytes)));
        let mut pass_on = async |chunk: &[u8]| {
            verifier.feed(chunk);
            bar.inc(chunk.len() as u64);
            write(chunk).await
        };
        let serves_snapshots = |observed: &&ObservedMember| {
            self.connected.observation.is_admitted(observed)
                && observed
                    .status()
                    .is_some_and(|status| !status.is_learner || status.version.has(Feature::LearnerSnapshots))
        };
        match self.observed.filter(serves_snapshots) {
            Some(_) => {
                let client = self.client()?;
                let mut chunks = std::pin::pin!(client.snapshot().await?);
                while let Some(chunk) = chunks.try_next().await? {
                    pass_on(&chunk).await?;
                }
            }
            None => self.copy_from_disk(&mut pass_on).await?,
        }
        let sha256 = verifier.stated_hash();
        Ok((verifier.finish().map_err(|fault| Problem::new(format!("the data that etcd sent {fault}")))?, sha256))
    }

    /// Builds a snapshot from the member's database file. A snapshot is the database followed by its SHA-256 hash.
    async fn copy_from_disk(&self, pass_on: &mut impl AsyncFnMut(&[u8]) -> Result<()>) -> Result<()> {
        let (host, instance) = self.disk()?;
        let stored = host.read_storage(instance, Extent::LogAndDatabase).await?;
        let Some(database) = stored.as_ref().and_then(|stored| stored.database.as_ref()) else {
            return Err(match stored.map(|stored| (stored.storage.is_changing, stored.storage.database_damage)) {
                Some((true, _)) => Problem::new(
                    "etcd on this host does not provide a snapshot, and its database can't be copied while etcd \
                     keeps writing to it",
                )
                .remedy(
                    "`scaleup status` says why scaleup can't connect to etcd. Fix that, or stop etcd on this host.",
                ),
                Some((_, Some(damage))) => Problem::new(damage).remedy("Name another host with --from."),
                _ => Problem::new("this host has no etcd data").remedy("Name another host with --from."),
            });
        };
        let mut hash = Context::new(&SHA256);
        for chunk in database.chunks() {
            let chunk = chunk.map_err(Spool::problem)?;
            hash.update(&chunk);
            pass_on(&chunk).await?;
        }
        pass_on(hash.finish().as_ref()).await
    }

    /// Collects what a restore needs and a snapshot doesn't hold. The flag is true if some v2 keys may be missing.
    pub async fn cluster_file(&self, snapshot_sha256: String, report: &Report) -> Result<(ClusterFile, bool)> {
        let (mut file, facts) = (ClusterFile::new(snapshot_sha256), self.facts());
        let logged = || facts?.data().iter().find_map(|folder| folder.owner_ids()).map(|(cluster, _)| cluster);
        let own = self.status().map(|status| status.cluster).or_else(|| Some(facts?.local_view()?.cluster));
        file.cluster_id = own.or_else(logged);
        file.etcd_version = self.status().map(|status| status.version).or_else(|| facts?.version());
        file.hostname = facts.map(|facts| facts.basic_facts.system.hostname.clone());
        let Ok((host, instance)) = self.disk() else { return Ok((file, true)) };
        let settings = instance.settings();
        // A member with no routable peer URL doesn't show whether a cluster on the network should use TLS.
        file.has_tls = settings
            .has_routable_peer_url()
            .then(|| Role::BOTH.iter().any(|role| settings.listeners(*role).iter().any(|url| url.tls)));
        for (key, path) in settings.iter().filter(|(key, path)| ClusterFile::saves_file_of(key) && !path.is_empty()) {
            let path = instance.readable_path(path);
            if let Some(stored) = host.read_files(&[&path]).await?.get(&path) {
                file.add_file(key, &stored.content);
            }
        }
        file.settings = Some(settings);
        let variables = instance.unit.iter().flat_map(Unit::other_variables);
        file.go_variables = variables.filter(|(name, _)| GO_VARIABLES.contains(&name.as_str())).collect();
        let (keys, damage) = host.read_v2_keys(instance).await?;
        let is_known_to_have_none =
            |facts: &HostFacts| facts.disk_facts.is_some() && !facts.data().iter().any(|folder| folder.has_v2_keys);
        if let Some(damage) = damage.as_ref().filter(|_| keys.count() > 0 || !facts.is_some_and(is_known_to_have_none))
        {
            let problem = Problem::new(format!("the snapshot MAY LOSE changes to v2 keys, since {damage}"));
            report.warnings(&[problem.at(&self.name)]);
        }
        // If the log is damaged and shows no v2 keys, there may still be some, so they are recorded as unknown.
        file.v2_keys = Some(keys).filter(|keys| damage.is_none() || keys.count() > 0);
        let is_incomplete = damage.is_some() && file.v2_keys.is_some();
        Ok((file, is_incomplete))
    }
}

/// Picks the best healthy voter. Other things being equal it picks a follower, to keep the load off the leader.
fn healthiest<'c>(connected: &ConnectedCluster, cluster: &'c Cluster) -> Option<&'c ObservedMember> {
    let observation = &connected.observation;
    let preference = |observed: &&ObservedMember| {
        let is_follower = observed.status().is_some_and(|status| !status.is_leader());
        let is_seen = observation.host(&observed.name()).is_some();
        (!cluster.is_odd_one_out(observed), observation.is_admitted(observed), is_seen, is_follower)
    };
    cluster.voters().filter(|observed| observed.is_healthy()).max_by_key(preference)
}
