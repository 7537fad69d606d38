//! Finds the hosts that have no data, but have the config of an etcd that still runs elsewhere. They are copies that
//! were made without their data volumes.

use futures::future::join_all;

use super::stored_addresses::PROBE_DEADLINE;
use crate::etcd::{Role, Url};
use crate::host::{Connections, Host};
use crate::model::{HostFacts, Observed};
use crate::observe::ConnectedCluster;
use crate::spec::{ClusterSpec, Goal};

impl ConnectedCluster {
    /// Only a restore takes such a config for the host's own, so this does nothing for any other run.
    pub async fn find_copied_configs(&mut self, spec: &ClusterSpec, connections: &Connections) {
        let is_listed = |url: &Url| {
            self.observation.known_hosts().any(|(_, facts)| facts.answers_to(&url.address))
                || spec.hosts().any(|(_, host)| host.access_address.as_ref() == Some(&url.address))
        };
        let foreign_url = |(name, facts): (&str, &HostFacts)| {
            let advertised =
                facts.instance().filter(|_| facts.local_view().is_none())?.settings().advertised(Role::Client);
            Some((name.to_owned(), advertised.into_iter().find(|url| url.address.is_routable() && !is_listed(url))?))
        };
        let suspects: Vec<(String, Url)> = self.observation.known_hosts().filter_map(foreign_url).collect();
        if suspects.is_empty() || !matches!(spec.run_options.goal, Goal::Restore(_)) {
            return;
        }
        let dial = async |from: &Host, (name, url): &(String, Url)| {
            from.network.dial_within(&url.address, url.port, PROBE_DEADLINE).await.ok().map(|_| name.clone())
        };
        let visits = self.hosts.iter().chain(&self.client_hosts).map(async |(name, from)| {
            connections.visit(name, join_all(suspects.iter().map(|suspect| dial(from, suspect)))).await
        });
        for name in join_all(visits).await.into_iter().flatten().flatten() {
            if let Some(Observed::Known(facts)) = self.observation.hosts.get_mut(&name) {
                facts.has_copied_config = true;
            }
        }
    }
}
