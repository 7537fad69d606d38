//! Compares the databases that were read from disk: with each other, and with the members that are running.

use std::collections::BTreeMap;

use futures::future::join_all;

use crate::etcd::comparison::matches_database;
use crate::etcd::database::{Database, Difference, Summary};
use crate::etcd::integrity::{Damage, Storage};
use crate::etcd::{Client, spool};
use crate::host::Extent;
use crate::model::{Cluster, HiddenData, HostFacts, Observed, ObservedMember};
use crate::observe::ConnectedCluster;
use crate::problem::Problem;
use crate::spec::ClusterSpec;

impl ConnectedCluster {
    /// Decides whether to read a host's database as well as its log. While the cluster serves, a database matters only
    /// if its member may be started.
    pub fn extent(&self, spec: &ClusterSpec, host: &str, facts: &HostFacts) -> Extent {
        let serves_with_others =
            |facts: &HostFacts| facts.serves() && facts.answer().is_some_and(|answer| answer.members.len() > 1);
        let is_serving = self.observation.known_hosts().any(|(_, facts)| serves_with_others(facts));
        let is_live_learner = facts.answer().is_some_and(|answer| answer.unhealthy_reason.is_none());
        let will_not_start =
            facts.runs_etcd() || spec.run_options.replace.contains(host) || !spec.members.contains_key(host);
        if !spec.observe_options.reads_databases || is_live_learner || is_serving && will_not_start {
            Extent::Log
        } else {
            Extent::LogAndDatabase
        }
    }

    pub async fn compare_stored(&mut self, databases: &BTreeMap<String, (Database, Summary)>) {
        for (at, (host, own)) in databases.iter().enumerate() {
            for (other, theirs) in databases.iter().skip(at + 1) {
                let state = |summary: &Summary| (summary.revision, summary.compacted, summary.hash);
                let compared = if state(&own.1) == state(&theirs.1) {
                    Ok(Default::default())
                } else {
                    spool::difference(own, theirs).await
                };
                let complete = |difference: Difference| {
                    difference.with_missing_revisions(&own.1, &theirs.1).with_leases_and_users(&own.1, &theirs.1)
                };
                match compared.map(complete) {
                    Ok(difference) if difference.is_any() => {
                        for (one, another) in [(host, other), (other, host)] {
                            let differences = self.storage_mut(one).map(|storage| &mut storage.differences);
                            differences
                                .into_iter()
                                .for_each(|all| drop(all.insert(another.clone(), difference.clone())));
                        }
                    }
                    Ok(_) => {}
                    Err(problem) => {
                        if let Some(Observed::Known(facts)) = self.observation.hosts.get_mut(host) {
                            facts.disk_facts.get_or_insert_default().hidden_data =
                                Some(HiddenData::unreadable(problem));
                        }
                    }
                }
            }
        }
    }

    /// Compares each stopped member's database with the running members. This keeps a member from being started on
    /// wrong data, or rebuilt over writes that only it has.
    pub async fn check_stopped_members(&mut self, cluster: &mut Cluster) {
        let seen = &*cluster;
        let check = async |observed: &ObservedMember| {
            let facts = self.observation.host(observed.host.as_deref()?).filter(|facts| !facts.runs_etcd())?;
            let is_own = facts.database()?.members.iter().any(|member| member.id == observed.member.id);
            let is_unsuspected =
                matches!(facts.storage.as_ref()?.database_damage, None | Some(Damage::LogIsBehind { .. }));
            if is_own && is_unsuspected { self.mismatch(seen, facts.database()?).await } else { None }
        };
        let found = join_all(seen.members.iter().map(check)).await;
        for (observed, damage) in cluster.members.iter_mut().zip(found) {
            let Some((storage, damage)) = self.storage_mut(&observed.name()).zip(damage) else { continue };
            observed.answer = Observed::Unknown(Problem::new(&damage));
            storage.database_damage = Some(damage);
        }
    }

    /// Returns how `database` differs from the healthy voters' data. Returns `None` if one of them agrees with it, or
    /// if none can be compared with it at its revision and compaction.
    async fn mismatch(&self, cluster: &Cluster, database: &Summary) -> Option<Damage> {
        let ask = async |observed: &ObservedMember| {
            let (status, client) = (observed.status()?, Client::new(self.route_to(cluster, observed).ok()?));
            let has_same = matches_database(&client, status.version, database).await;
            Some((status.revision, has_same))
        };
        let answers = join_all(cluster.voters().filter(|observed| observed.is_healthy()).map(ask)).await;
        let answers: Vec<_> = answers.into_iter().flatten().collect();
        let theirs = answers.iter().map(|(revision, _)| *revision).max()?;
        if answers.iter().all(|(_, answer)| answer.as_ref().is_err_and(|error| error.is_future_revision())) {
            return Some(Damage::AheadOfCluster { own: database.revision, theirs });
        }
        let agrees = answers.iter().filter_map(|(_, answer)| *answer.as_ref().ok()?).max()?;
        if agrees { None } else { Some(Damage::DiffersFromCluster(database.revision)) }
    }

    fn storage_mut(&mut self, host: &str) -> Option<&mut Storage> {
        match self.observation.hosts.get_mut(host)? {
            Observed::Known(facts) => facts.storage.as_mut(),
            Observed::Unknown(_) => None,
        }
    }
}
