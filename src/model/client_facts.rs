//! What was observed of the clients, both those that the inventory lists and the others.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::clients::{ClientDetails, Program, ProgramKind, StoredEtcd};
use crate::model::{HostFacts, Observation, Observed};
use crate::pki::Certificate;
use crate::problem::Problem;

/// kubeadm adds and removes a stacked etcd's members with a certificate of this name.
const KUBEADMS_USER: &str = "kube-etcd-healthcheck-client";

#[derive(Clone, Debug, Default)]
pub struct ClientFacts {
    /// Only `basic_facts.system` is filled in.
    pub host: HostFacts,
    pub programs: Vec<Program>,
    pub details: ClientDetails,
    pub unhealthy: BTreeSet<ProgramKind>,
    pub leading: BTreeSet<ProgramKind>,
    /// This is `None` unless the host has kubeadm's admin kubeconfig, and its cluster has a stored configuration.
    pub kubeadm: Option<Observed<StoredEtcd>>,
}

impl Observation {
    /// The etcd users that the API servers and kubeadm log in as, each with the hosts that use it. A user's name is the
    /// common name of the client's certificate.
    pub fn certificate_users(&self) -> BTreeMap<String, Vec<String>> {
        let mut users = BTreeMap::<String, Vec<String>>::new();
        for (host, facts) in self.clients.iter().filter_map(|(host, facts)| Some((host, facts.known()?))) {
            let is_api_server =
                |program: &&Program| matches!(program.kind, ProgramKind::ApiServer | ProgramKind::OpenShift);
            for program in facts.programs.iter().filter(is_api_server) {
                let chain =
                    program.tls_files.certificate.as_ref().and_then(|path| facts.details.certificates.get(path));
                let leaf = chain.and_then(|chain| chain.first()).filter(|_| self.accepts_client(chain));
                let own = leaf.map_or(Some(program.kind.issued_name(host)), |leaf| leaf.common_name.as_deref());
                let mut stored = facts.kubeadm.iter().filter_map(Observed::known);
                let is_stacked = leaf.is_some() && stored.any(|stored| stored.external.entries.is_empty());
                for name in own.into_iter().chain(is_stacked.then_some(KUBEADMS_USER)) {
                    users.entry(name.to_owned()).or_default().push(host.clone());
                }
            }
        }
        users
    }

    /// Whether a CA that the members trust issued this chain. The name in another cluster's certificate must not get a
    /// user in this one.
    fn accepts_client(&self, chain: Option<&Vec<Certificate>>) -> bool {
        let mut trust = self.known_hosts().flat_map(|(_, facts)| &facts.client.trust);
        trust.any(|ca| chain.into_iter().flatten().any(|link| link.was_issued_by(ca)))
    }
}

/// The clients that the inventory doesn't list. This is empty unless the run may reach a step that can lock a client
/// out.
#[derive(Clone, Debug, Default)]
pub struct OtherClients {
    /// The client facts of each current or joining member's host that is not listed as a client.
    pub hosts: BTreeMap<String, Observed<ClientFacts>>,
    /// The connections to etcd that belong to no program that scaleup has found.
    pub connections: Vec<Connection>,
    /// Why a member's connections could not be listed.
    pub unknown: Vec<Problem>,
}

impl OtherClients {
    /// Adds the clients that were connected earlier, and are not now. After a member's restart, a client may wait for
    /// minutes before it connects again.
    pub fn add_disconnected(&mut self, earlier: &[Connection]) {
        for connection in earlier {
            if !self.connections.iter().any(|now| now.host == connection.host && now.program == connection.program) {
                self.connections.push(connection.clone());
            }
        }
    }
}

#[derive(Clone, Debug)]
pub struct Connection {
    /// The client's inventory name, or else its address.
    pub host: String,
    pub program: Option<String>,
    /// The hosts of the members that it is connected to.
    pub members: BTreeSet<String>,
}
