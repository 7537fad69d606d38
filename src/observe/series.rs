//! Checks on a host's data that depend on the etcd series (such as 3.6) that it runs or is to be upgraded to.

use futures::future::join_all;

use super::ConnectedCluster;
use crate::etcd::{Feature, Version};
use crate::model::{HiddenData, HostFacts, Observed};
use crate::problem::Problem;
use crate::spec::ClusterSpec;

impl HostFacts {
    /// Returns the newest version that the host runs or that wrote its data, if this scaleup doesn't know its series.
    pub fn unknown_series(&self) -> Option<Version> {
        let written = [self.log().and_then(|log| log.version), self.database().and_then(|database| database.series())];
        let newest = written.into_iter().chain([self.version()]).flatten().max()?;
        (newest.has(Feature::Supported) && !newest.is_known()).then_some(newest)
    }
}

pub fn allow_for_series(facts: &mut HostFacts) {
    // Data from an unknown series may look damaged only because its format is new.
    let looks_wrong = facts.damage().is_some() || facts.log().is_some_and(|log| log.members.is_empty());
    let Some(version) = facts.unknown_series().filter(|_| looks_wrong && !facts.runs_etcd()) else { return };
    let problem =
        Problem::new(format!("this release of scaleup doesn't know how etcd {} stores its data", version.series()));
    let hidden =
        HiddenData::unreadable(problem.remedy("Start etcd on this host by hand, or use a later release of scaleup."));
    (facts.log, facts.storage) = (None, None);
    facts.disk_facts.iter_mut().for_each(|disk_facts| disk_facts.hidden_data = Some(hidden.clone()));
}

impl ConnectedCluster {
    /// Counts each host's v2 keys, if the inventory asks for a version that has none. This replays the log, since
    /// deleted keys still show up in a search of the files.
    pub async fn count_v2_keys(&mut self, spec: &ClusterSpec) {
        let versions = || spec.members.values().filter_map(|host| host.stated_version());
        if !versions().any(|version| version.has(Feature::NoV2Keys)) {
            return;
        }
        let count = async |(name, facts): (&str, &HostFacts)| {
            if facts.version()?.has(Feature::NoV2Keys) || !facts.data().iter().any(|folder| folder.has_v2_keys) {
                return None;
            }
            let (keys, damage) = self.hosts.get(name)?.read_v2_keys(facts.instance()?).await.ok()?;
            damage.is_none().then(|| (name.to_owned(), keys.count()))
        };
        for (name, count) in join_all(self.observation.known_hosts().map(count)).await.into_iter().flatten() {
            if let Some(Observed::Known(facts)) = self.observation.hosts.get_mut(&name) {
                facts.v2_key_count = Some(count);
            }
        }
    }
}
