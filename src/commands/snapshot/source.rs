//! The member that a snapshot comes from, and reading from it.

use aws_lc_rs::digest::{Context, SHA256};
use futures::TryStreamExt;

use crate::etcd::snapshot::Verifier;
use crate::etcd::spool::Spool;
use crate::etcd::{Admission, Client, ClusterFile, Feature, Role, Status};
use crate::host::{Extent, Host};
use crate::model::{Cluster, HostFacts, Installation, Seat, Unit};
use crate::observe::Sighting;
use crate::plan::best_database;
use crate::problem::{Problem, Result};
use crate::report::Report;
use crate::spec::Wish;

const GO_VARIABLES: [&str; 5] = ["GODEBUG", "GOGC", "GOMAXPROCS", "GOMEMLIMIT", "GOTRACEBACK"];

pub struct Source<'a> {
    pub name: String,
    sighting: &'a Sighting,
    cluster: &'a Cluster,
    seat: Option<&'a Seat>,
}

impl<'a> Source<'a> {
    pub fn choose(wish: &Wish, sighting: &'a Sighting, cluster: &'a Cluster, named: Option<&str>) -> Result<Self> {
        let observation = &sighting.observation;
        let name = match named {
            Some(name) => Some(name.to_owned()),
            None if cluster.has_quorum() => healthiest(sighting, cluster).map(Seat::name),
            None => best_database(wish, observation, cluster).map(str::to_owned).or_else(|| {
                let answering = cluster.seats.iter().filter(|seat| seat.status().is_some());
                answering.max_by_key(|seat| seat.status().map(|status| status.revision)).map(Seat::name)
            }),
        };
        let name =
            name.ok_or_else(|| Problem::new("no member's data can be read").remedy("`scaleup status` shows why."))?;
        let source = Self { seat: cluster.seats.iter().find(|seat| seat.name() == name), name, sighting, cluster };
        match source.seat.map(|seat| observation.admission(seat)) {
            // Only a cluster that may have lost quorum is worth a copy from a disk, and only on request if that is unknown.
            Some(Admission::Denied(denial)) if cluster.known_quorum().unwrap_or(named.is_none()) => Err(denial.clone()),
            _ if source.status().is_none() => source.disk().map(|_| ()).map(|()| source),
            _ => Ok(source),
        }
    }

    pub fn status(&self) -> Option<&'a Status> {
        self.seat?.status()
    }

    pub fn is_current(&self) -> bool {
        self.seat.is_some_and(|seat| seat.is_healthy() && !seat.member.is_learner)
    }

    /// Whether other members have other data, and no majority has this one's.
    pub fn is_disputed(&self) -> bool {
        self.seat.is_some_and(|seat| self.cluster.is_odd_one_out(seat))
    }

    pub fn facts(&self) -> Option<&'a HostFacts> {
        self.sighting.observation.host(&self.name)
    }

    fn disk(&self) -> Result<(&'a Host, &'a Installation)> {
        let unseen = self.sighting.observation.hosts.get(&self.name).and_then(|facts| facts.why_unknown().cloned());
        let found = self.sighting.hosts.get(&self.name).zip(self.facts().and_then(HostFacts::installation));
        let absent = || Problem::new("it has no etcd").at(&self.name).remedy("Name another host with --from.");
        found.map(|(host, installation)| (&**host, installation)).ok_or_else(|| unseen.unwrap_or_else(absent))
    }

    /// Passes the snapshot to `write`, and checks its hash. Returns its size and that hash.
    pub async fn read(&self, mut write: impl FnMut(&[u8]) -> Result<()>, report: &Report) -> Result<(u64, String)> {
        let (mut verifier, bar) = (Verifier::default(), report.transfer(self.status().map(|status| status.db_bytes)));
        let mut pass_on = |chunk: &[u8]| {
            verifier.feed(chunk);
            bar.inc(chunk.len() as u64);
            write(chunk)
        };
        let serves_snapshots = |seat: &&Seat| {
            self.sighting.observation.is_admitted(seat)
                && seat
                    .status()
                    .is_some_and(|status| !status.is_learner || status.version.has(Feature::LearnerSnapshots))
        };
        match self.seat.filter(serves_snapshots) {
            Some(seat) => {
                let client = Client::new(self.sighting.route_to(self.cluster, seat)?);
                let mut chunks = std::pin::pin!(client.snapshot().await?);
                while let Some(chunk) = chunks.try_next().await? {
                    pass_on(&chunk)?;
                }
            }
            None => self.copy_from_disk(&mut pass_on).await?,
        }
        let sha256 = verifier.stated_hash();
        Ok((verifier.finish().map_err(|fault| Problem::new(format!("what it sent {fault}")))?, sha256))
    }

    /// A snapshot is the database followed by its hash.
    async fn copy_from_disk(&self, pass_on: &mut impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let (host, installation) = self.disk()?;
        let stored = host.read_storage(installation, Extent::LogAndDatabase).await?;
        let Some(database) = stored.as_ref().and_then(|stored| stored.database.as_ref()) else {
            return Err(match stored.map(|stored| (stored.storage.is_changing, stored.storage.database_damage)) {
                Some((true, _)) => Problem::new("its etcd gives no snapshot, and keeps writing to its database")
                    .remedy("`scaleup status` says why scaleup can't get in. Mend that, or stop etcd there."),
                Some((_, Some(damage))) => Problem::new(damage).remedy("Name another host with --from."),
                _ => Problem::new("it has no data").remedy("Name another host with --from."),
            });
        };
        let mut hash = Context::new(&SHA256);
        for chunk in database.chunks() {
            let chunk = chunk.map_err(Spool::problem)?;
            hash.update(&chunk);
            pass_on(&chunk)?;
        }
        pass_on(hash.finish().as_ref())
    }

    /// What a restore needs that no snapshot holds, and whether some of the v2 keys may be missing from it.
    pub async fn cluster_file(&self, snapshot_sha256: String, report: &Report) -> Result<(ClusterFile, bool)> {
        let (mut file, facts) = (ClusterFile::new(snapshot_sha256), self.facts());
        let logged = || facts?.data().iter().find_map(|folder| folder.owner_ids()).map(|(cluster, _)| cluster);
        let own = self.status().map(|status| status.cluster).or_else(|| Some(facts?.account()?.cluster));
        file.cluster_id = own.or_else(logged);
        file.etcd_version = self.status().map(|status| status.version).or_else(|| facts?.version());
        file.hostname = facts.map(|facts| facts.survey.system.hostname.clone());
        let Ok((host, installation)) = self.disk() else { return Ok((file, true)) };
        let settings = installation.settings();
        // A member that serves only its own host says nothing of how a cluster on the network should be secured.
        file.has_tls = settings
            .has_routable_peer_url()
            .then(|| Role::BOTH.iter().any(|role| settings.listeners(*role).iter().any(|url| url.tls)));
        for (key, path) in settings.iter().filter(|(key, path)| ClusterFile::saves_file_of(key) && !path.is_empty()) {
            let path = installation.readable_path(path);
            if let Some(stored) = host.read_files(&[&path]).await?.get(&path) {
                file.add_file(key, &stored.content);
            }
        }
        file.settings = Some(settings);
        let variables = installation.unit.iter().flat_map(Unit::other_variables);
        file.go_variables = variables.filter(|(name, _)| GO_VARIABLES.contains(&name.as_str())).collect();
        let (keys, damage) = host.read_v2_keys(installation).await?;
        let is_known_to_have_none =
            |facts: &HostFacts| facts.inspection.is_some() && !facts.data().iter().any(|folder| folder.has_v2_keys);
        if let Some(damage) = damage.as_ref().filter(|_| keys.count() > 0 || !facts.is_some_and(is_known_to_have_none))
        {
            let problem = Problem::new(format!("the snapshot MAY LOSE changes to v2 keys, since {damage}"));
            report.warnings(&[problem.at(&self.name)]);
        }
        // A damaged log that shows no key doesn't show that there is none.
        file.v2_keys = Some(keys).filter(|keys| damage.is_none() || keys.count() > 0);
        let is_incomplete = damage.is_some() && file.v2_keys.is_some();
        Ok((file, is_incomplete))
    }
}

/// By choice a follower, so that the leader is spared the work.
fn healthiest<'c>(sighting: &Sighting, cluster: &'c Cluster) -> Option<&'c Seat> {
    let observation = &sighting.observation;
    let merit = |seat: &&Seat| {
        let is_follower = seat.status().is_some_and(|status| !status.is_leader());
        let is_seen = observation.host(&seat.name()).is_some();
        (!cluster.is_odd_one_out(seat), observation.is_admitted(seat), is_seen, is_follower)
    };
    cluster.voters().filter(|seat| seat.is_healthy()).max_by_key(merit)
}
