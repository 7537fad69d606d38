//! Finds every cluster that has a member on the guarded host, whether or not the inventory names it.

use std::collections::BTreeSet;
use std::rc::Rc;

use futures::future::{join_all, try_join_all};

use super::GuardContext;
use crate::commands::Stop;
use crate::commands::clusters::Selection;
use crate::etcd::{Member, Role};
use crate::host::{Connections, HoldStep};
use crate::model::{EtcdInstance, HoldId, HostFacts};
use crate::observe::{ConnectedCluster, RaftWrites, observe};
use crate::problem::{Problem, Result};
use crate::reconcile::record_hold;
use crate::spec::{ClusterSpec, MemberSpec};
use crate::wording::choices;

pub(super) struct GuardedCluster {
    /// The cluster's name, or the unit of an etcd that the inventory doesn't name.
    pub label: String,
    pub spec: ClusterSpec,
    /// The guarded host's name in this cluster.
    pub host: String,
    pub connections: Connections,
    pub is_listed: bool,
}

pub(super) struct ObservedCluster {
    pub cluster: Rc<GuardedCluster>,
    pub connected: ConnectedCluster,
}

/// The clusters on the guarded host. `main` is the one that the command names the host in.
pub(super) struct ObservedClusters {
    pub main: ObservedCluster,
    pub others: Vec<ObservedCluster>,
}

impl ObservedClusters {
    pub fn all(&self) -> impl Iterator<Item = &ObservedCluster> {
        [&self.main].into_iter().chain(&self.others)
    }
}

impl ObservedCluster {
    pub fn host_facts(&self) -> Option<&HostFacts> {
        self.connected.observation.host(&self.cluster.host)
    }

    pub fn member(&self) -> Option<&Member> {
        Some(&self.connected.observation.cluster.as_ref().ok()?.member_on(&self.cluster.host)?.member)
    }

    /// Records a hold's stage on this cluster's hosts. Returns the hosts that recorded it, and the errors of the others.
    pub async fn record(&self, id: &HoldId, step: HoldStep<'_>) -> (BTreeSet<String>, Vec<Problem>) {
        record_hold(&self.cluster.connections, &self.connected, id, step).await
    }

    /// Whether taking the host down could cost this cluster anything.
    fn is_affected(&self) -> bool {
        let observation = &self.connected.observation;
        let is_member = self.member().is_some();
        match self.host_facts() {
            // A listed cluster counts even while its member is down, as the main cluster does.
            Some(facts) => facts.runs_etcd() && facts.holds_used_data() || self.cluster.is_listed && is_member,
            None => {
                is_member || observation.cluster.is_err() && observation.known_hosts().any(|(_, one)| one.runs_etcd())
            }
        }
    }
}

/// Returns the first selected cluster that lists `host`. With `accepts_any`, a host that none lists gives the only cluster.
pub(super) fn cluster_of(selection: &Selection, host: &str, accepts_any: bool) -> Result<ClusterSpec, Stop> {
    if let Some(spec) = selection.specs().find(|spec| spec.host(host).is_some()) {
        return Ok(spec.clone());
    }
    selection.clusters.iter().try_for_each(|cluster| cluster.valid_spec().map(drop))?;
    if accepts_any {
        return selection.only_with_its_events("`guard --release` for a host that is not listed");
    }
    if let Some(other) = selection.listed.iter().flat_map(|one| &one.spec).find(|spec| spec.host(host).is_some()) {
        let problem = Problem::new(format!("{host} is in the cluster {}, which --cluster doesn't name", other.name));
        return Err(Stop::mistaken(problem.remedy("Leave out --cluster.")));
    }
    Err(not_listed(host, selection.specs()))
}

/// Refuses a host that is not in the inventory. A misspelt name would otherwise count as a host with no member.
pub(super) fn not_listed<'a>(host: &str, specs: impl Iterator<Item = &'a ClusterSpec>) -> Stop {
    let mut listed: Vec<&str> = specs.flat_map(ClusterSpec::hosts).map(|(name, _)| name.as_str()).collect();
    listed.sort_unstable();
    listed.dedup();
    Stop::mistaken(Problem::new(format!("{host} is not one of the etcd hosts")).remedy(choices(host, &listed)))
}

/// Returns the inventory's other clusters that list the same machine, whatever `--cluster` says.
pub(super) fn listed_beside(main: &GuardedCluster, selection: &Selection) -> Vec<Rc<GuardedCluster>> {
    let machine = main.spec.host(&main.host).map(|host| host.access.machine());
    let beside = |spec: &ClusterSpec| {
        let (host, _) = spec.hosts().find(|(_, host)| Some(host.access.machine()) == machine)?;
        let (label, connections) = (spec.name.to_string(), main.connections.for_cluster());
        Some(Rc::new(GuardedCluster { label, spec: spec.clone(), host: host.clone(), connections, is_listed: true }))
    };
    let specs = selection.listed.iter().flat_map(|cluster| &cluster.spec);
    specs.filter(|spec| spec.name != main.spec.name).filter_map(beside).collect()
}

impl GuardedCluster {
    /// Describes the cluster of an etcd that the inventory doesn't name. Its members are looked for on this cluster's
    /// hosts, by their ports.
    fn for_unlisted(&self, instance: &EtcdInstance, is_on_guarded_host: bool) -> Self {
        let [client_port, peer_port] = Role::BOTH.map(|role| Some(instance.settings().local_url(role)?.port));
        let mut spec = ClusterSpec { authority: self.spec.authority.clone(), ..ClusterSpec::default() };
        for (name, host) in self.spec.hosts() {
            let member = MemberSpec {
                access: host.access.clone(),
                ports_of_other_clusters: Role::BOTH.map(Role::default_port).into(),
                client_port,
                peer_port,
                ..MemberSpec::default()
            };
            // The other hosts may run unrelated etcds on the same ports. As leaving hosts, they are not taken for the cluster.
            let group = if is_on_guarded_host && *name != self.host { &mut spec.leaving } else { &mut spec.members };
            group.insert(name.clone(), member);
        }
        let (host, connections) = (self.host.clone(), self.connections.for_cluster());
        Self { label: instance.label(), spec, host, connections, is_listed: false }
    }

    fn has_port_of(&self, instance: &EtcdInstance) -> bool {
        let stated = self.spec.host(&self.host).into_iter().flat_map(|host| [host.client_port, host.peer_port]);
        stated.flatten().any(|port| instance.ports().contains(&port))
    }
}

impl GuardContext<'_> {
    /// Observes the same clusters again, whether or not their members on the host are running.
    pub(super) async fn observe_again(&self, earlier: &ObservedClusters) -> Result<ObservedClusters> {
        let others = try_join_all(earlier.others.iter().map(|other| self.observe(&other.cluster)));
        let looking = async { tokio::try_join!(self.observe(&self.main), others) };
        let (main, others) = self.report.looking(self.main.spec.hosts().count(), looking).await?;
        Ok(ObservedClusters { main, others })
    }

    /// Observes the clusters that taking the host down would affect.
    pub(super) async fn observe_clusters(&self) -> Result<ObservedClusters> {
        let looking = async {
            let known = self.others.borrow().clone();
            let (main, others) =
                tokio::join!(self.observe(&self.main), join_all(known.iter().map(|one| self.observe(one))));
            let mut observed = ObservedClusters { main: main?, others: others.into_iter().collect::<Result<_>>()? };
            for found in join_all(self.add_unlisted(&observed).iter().map(|one| self.observe(one))).await {
                observed.others.push(found?);
            }
            observed.others.retain(ObservedCluster::is_affected);
            Ok(observed)
        };
        self.report.looking(self.main.spec.hosts().count(), looking).await
    }

    async fn observe(&self, cluster: &Rc<GuardedCluster>) -> Result<ObservedCluster> {
        let observing = observe(&cluster.spec, &cluster.connections, self.report, RaftWrites::Forbidden);
        Ok(ObservedCluster { cluster: cluster.clone(), connected: Box::pin(observing).await? })
    }

    /// Adds a cluster for each etcd on the host that no known cluster accounts for, and returns those. If the host can't be
    /// read, the other hosts show which clusters it may be in.
    fn add_unlisted(&self, observed: &ObservedClusters) -> Vec<Rc<GuardedCluster>> {
        let (own, observation) = (observed.main.host_facts(), &observed.main.connected.observation);
        let hosts: Vec<&HostFacts> =
            own.map_or_else(|| observation.known_hosts().map(|(_, facts)| facts).collect(), |own| vec![own]);
        let is_selected = |instance: &EtcdInstance| {
            let selected = observed.others.iter().filter_map(|other| other.host_facts()?.instance());
            selected.into_iter().any(|other| other.shares_a_port(instance))
        };
        let (mut known, mut added) = (self.others.borrow_mut(), Vec::new());
        for instance in hosts.into_iter().flat_map(|facts| &facts.basic_facts.other_instances) {
            let is_running = instance.process.is_some() && !instance.is_trial();
            if is_running && !is_selected(instance) && !known.iter().any(|cluster| cluster.has_port_of(instance)) {
                let cluster = Rc::new(self.main.for_unlisted(instance, own.is_some()));
                known.push(cluster.clone());
                added.push(cluster);
            }
        }
        added
    }

    /// Lets hosts that were down be tried again, and forgets the locks.
    pub(super) fn start_afresh(&self) {
        self.others.borrow().iter().chain([&self.main]).for_each(|cluster| cluster.connections.start_afresh());
    }
}
