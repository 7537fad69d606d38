//! Works out the values for the Kubernetes manifests that keep a node drain from breaking quorum.

use std::net::{IpAddr, Ipv4Addr};

use crate::etcd::{Feature, Url};
use crate::model::{HostFacts, Observation, ObservedMember};
use crate::plan::quorum::quorum;
use crate::plan::{Blocker, PreflightBlocker};
use crate::problem::{Problem, all_or_problems};
use crate::spec::PdbSpec;
use crate::wording::count;

const METRICS_SETTING: &str = "listen-metrics-urls";
const USUAL_LISTENER: &str = "http://127.0.0.1:2381";

/// The values for the manifests. The template sees them as `guard`, so the field names are public.
#[derive(Debug)]
pub struct DrainGuard {
    pub image: String,
    pub namespace: String,
    pub voters: usize,
    pub quorum: usize,
    pub nodes: Vec<String>,
    pub probe_host: IpAddr,
    pub probe_port: u16,
}

pub fn drain_guard(spec: &PdbSpec, observation: &Observation) -> Result<DrainGuard, Vec<Problem>> {
    let no_cluster = |_| Blocker::for_no_cluster(observation).iter().map(Blocker::explain).collect::<Vec<_>>();
    let cluster = observation.cluster.as_ref().map_err(no_cluster)?;
    let mut voters = all_or_problems(cluster.voters().map(|observed| host_of(observed, observation)))?;
    voters.sort_by_key(|(name, _)| *name);

    // One pod template serves every node, so all voters need the same listener. Choose the one that most of them have.
    let offered: Vec<(IpAddr, u16)> = voters.iter().flat_map(|(_, facts)| listeners(facts)).collect();
    let best = offered.iter().copied().max_by_key(|one| offered.iter().filter(|other| *other == one).count());
    let probe = |(name, facts): &(&str, &HostFacts)| {
        best.filter(|best| listeners(facts).contains(best)).ok_or_else(|| no_listener(facts, best).at(name))
    };
    let probes = all_or_problems(voters.iter().map(probe))?;
    let &(probe_host, probe_port) = probes.first().ok_or_else(|| vec![Problem::new("the cluster has no voter")])?;

    let mut nodes = Vec::new();
    for (name, facts) in &voters {
        let node = spec.nodes.get(*name).cloned().unwrap_or_else(|| facts.basic_facts.system.hostname.to_lowercase());
        if nodes.contains(&node) {
            let problem = Problem::new(format!("another voter's node is named {node} too")).at(name);
            return Err(vec![
                problem.remedy("Set etcd_guard_node on each of these hosts to its kubernetes.io/hostname label."),
            ]);
        }
        nodes.push(node);
    }
    let (image, namespace) = (spec.image.clone(), spec.namespace.clone());
    Ok(DrainGuard { image, namespace, voters: nodes.len(), quorum: quorum(nodes.len()), nodes, probe_host, probe_port })
}

impl DrainGuard {
    pub fn warning(&self) -> Option<Problem> {
        let cause = format!(
            "with {}, this PodDisruptionBudget lets none of their nodes be drained",
            count(self.voters, "voter")
        );
        (self.voters == self.quorum)
            .then(|| Problem::new(cause).remedy("A cluster needs three voters to keep quorum with one down."))
    }
}

fn host_of<'a>(
    observed: &'a ObservedMember,
    observation: &'a Observation,
) -> Result<(&'a str, &'a HostFacts), Problem> {
    let unlisted = || Blocker::from(PreflightBlocker::UnlistedMember(observed.member.clone())).explain();
    let name = observed.host.as_deref().ok_or_else(unlisted)?;
    let facts = observation.hosts.get(name).ok_or_else(unlisted)?;
    facts.known().map(|facts| (name, facts)).ok_or_else(|| facts.why_unknown().cloned().unwrap_or_else(unlisted))
}

/// Returns the metrics listeners that the kubelet can probe on loopback. One with TLS is left out, because it would ask
/// for a certificate that can also read etcd's keys.
fn listeners(facts: &HostFacts) -> Vec<(IpAddr, u16)> {
    let settings = facts.instance().map(|found| found.settings()).unwrap_or_default();
    let urls = settings.get(METRICS_SETTING).unwrap_or_default().split(',').filter_map(|url| url.parse::<Url>().ok());
    let local = urls.map(|url| url.dialled_locally()).filter(|url| !url.tls && url.address.is_loopback());
    local.map(|url| (url.address.ip().unwrap_or(Ipv4Addr::LOCALHOST.into()), url.port)).collect()
}

fn no_listener(facts: &HostFacts, others: Option<(IpAddr, u16)>) -> Problem {
    if facts.version().is_some_and(|version| !version.has(Feature::MetricsListener)) {
        return Problem::new(
            "before 3.3 etcd has no metrics listener, so a probe would need a key that gives access to the data",
        )
        .remedy("Upgrade etcd, and meanwhile drain with `scaleup guard HOST -- kubectl drain …`.");
    }
    let url =
        others.map_or(USUAL_LISTENER.to_owned(), |(ip, port)| Url { tls: false, address: ip.into(), port }.to_string());
    Problem::new(format!("this member has no metrics listener at {url} for the probe")).remedy(format!(
        "Put etcd_settings={{'{METRICS_SETTING}': '{url}'}} in the inventory, keeping any listener that the setting \
         has now, and run scaleup."
    ))
}
