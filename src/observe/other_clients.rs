//! Finds the clients that the inventory doesn't list: known programs on the members' hosts, and anything that is
//! connected to a client port.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use futures::future::join_all;

use super::ConnectedCluster;
use super::clients::observe_client;
use crate::etcd::Role;
use crate::host::clients::Socket;
use crate::host::{Connections, Host};
use crate::model::clients::ProgramKind;
use crate::model::{ClientFacts, Cluster, Connection, HostFacts, Observation, Observed, OtherClients};
use crate::problem::{Problem, Result};
use crate::spec::{ClientSpec, ClusterSpec, Maintenance};

/// These programs hold the connections of etcd's own gateway and of scaleup, so they don't count as clients.
const OWN_PROGRAMS: [&str; 4] = ["etcd", "scaleup", "sshd", "sshd-session"];

impl Observation {
    /// Whether this run may do something that locks a client out. When in doubt, it returns true.
    fn may_lock_clients_out(&self, spec: &ClusterSpec, cluster: &Cluster) -> bool {
        if spec.observe_options.inspects_all || spec.run_options.maintenance.is_some() {
            return spec.observe_options.inspects_all || spec.run_options.maintenance == Some(Maintenance::DropOldCa);
        }
        let is_wanted = |host: &Option<String>| host.as_ref().is_some_and(|host| spec.members.contains_key(host));
        let has_new_members = spec.members.keys().any(|name| cluster.member_on(name).is_none());
        let mut stored = self.clients.values().filter_map(|facts| facts.known()?.kubeadm.as_ref()?.known());
        cluster.members.iter().any(|observed| !is_wanted(&observed.host))
            || has_new_members && (cluster.members.len() == 1 || self.has_authentication(cluster))
            || spec.auth.is_on == Some(true) && !self.has_authentication(cluster)
            || cluster.users.iter().flat_map(Observed::known).any(|users| users.has_one_that_loses(spec))
            || self.may_roll(spec)
            || stored.any(|stored| stored.external.entries.is_empty())
    }

    fn facts_of_client_or_member(&self, name: &str) -> Option<&HostFacts> {
        self.host(name).or_else(|| Some(&self.clients.get(name)?.known()?.host))
    }

    fn owner_of(&self, address: IpAddr) -> Option<&String> {
        let owns =
            |name: &&String| self.facts_of_client_or_member(name).is_some_and(|facts| facts.owns(&address.into()));
        self.hosts.keys().chain(self.clients.keys()).find(owns)
    }
}

impl ConnectedCluster {
    pub async fn find_other_clients(&mut self, spec: &ClusterSpec, ssh_connections: &Connections) {
        let observation = &self.observation;
        let Some(cluster) = observation.cluster.as_ref().ok().filter(|one| observation.may_lock_clients_out(spec, one))
        else {
            return;
        };
        let members: Vec<&Host> =
            cluster.members.iter().filter_map(|observed| Some(&**self.hosts.get(observed.host.as_ref()?)?)).collect();
        let boot = |facts: &HostFacts| facts.basic_facts.system.boot.clone();
        let listed: Vec<String> =
            observation.clients.values().filter_map(|facts| Some(boot(&facts.known()?.host))).collect();
        let is_listed = |name: &str| {
            spec.clients.contains_key(name) || observation.host(name).is_some_and(|facts| listed.contains(&boot(facts)))
        };
        let new_members = spec.members.keys().filter(|name| cluster.member_on(name).is_none());
        let new_members = new_members.filter_map(|name| Some(&**self.hosts.get(name)?));
        let unlisted = members.iter().copied().chain(new_members).filter(|host| !is_listed(&host.name));
        let plain = &ClientSpec::default();
        let client = &if spec.holds_events_of.is_some() { plain.for_events() } else { plain.clone() };
        let looks = unlisted.map(async |host| (host.name.clone(), observe_client(host, client, false).await.into()));
        let (hosts, (connections, unknown)) =
            tokio::join!(join_all(looks), self.connections(&members, ssh_connections));
        let mut others = OtherClients { hosts: hosts.into_iter().collect(), connections, unknown };
        others.connections.retain(|connection| {
            let facts = observation.clients.get(&connection.host).or(others.hosts.get(&connection.host));
            !facts.and_then(Observed::known).is_some_and(|facts| is_of_a_found_program(connection, facts))
        });
        if let Ok(cluster) = &mut self.observation.cluster {
            cluster.other_clients = others;
        }
    }

    fn client_ports(&self, member: &str) -> Vec<u16> {
        let found = self.observation.host(member).and_then(HostFacts::instance);
        found.iter().flat_map(|found| found.settings().listeners(Role::Client)).map(|url| url.port).collect()
    }

    /// Lists the connections to the members' client ports, and the errors of hosts that couldn't list theirs. The
    /// sockets are listed twice, and a connection that has closed in between doesn't count. The second listing also
    /// asks the hosts at the other end which program owns each connection.
    async fn connections(&self, members: &[&Host], ssh_connections: &Connections) -> (Vec<Connection>, Vec<Problem>) {
        let ports: BTreeSet<u16> = members.iter().flat_map(|host| self.client_ports(&host.name)).collect();
        let ports: &Vec<u16> = &ports.into_iter().collect();
        let sockets_of =
            async |host: &Host| (host.name.clone(), ssh_connections.visit(&host.name, host.sockets(ports)).await);
        let running = members.iter().filter(|host| self.observation.host(&host.name).is_some_and(HostFacts::runs_etcd));
        let first: BTreeMap<_, _> = join_all(running.map(|host| sockets_of(host))).await.into_iter().collect();
        let incoming = self.incoming(&first);
        let involved: BTreeSet<&String> = incoming.iter().flat_map(|(member, client, _)| [*member, client]).collect();
        let hosts = involved.iter().filter_map(|name| self.hosts.get(*name).or(self.client_hosts.get(*name)));
        let second: BTreeMap<_, _> = join_all(hosts.map(|host| sockets_of(host))).await.into_iter().collect();

        let mut found = BTreeMap::<(String, Option<String>), BTreeSet<String>>::new();
        for (member, client, socket) in &incoming {
            let has_closed =
                second.get(*member).is_some_and(|sockets| sockets.as_ref().is_ok_and(|all| !all.contains(socket)));
            let program = other_end(socket, second.get(client)).and_then(|end| end.program.clone());
            if !has_closed && !program.as_deref().is_some_and(|name| OWN_PROGRAMS.contains(&name)) {
                found.entry((client.clone(), program)).or_default().insert((*member).clone());
            }
        }
        let connections = found.into_iter().map(|((host, program), members)| Connection { host, program, members });
        let unknown = first.values().filter_map(|sockets| sockets.as_ref().err());
        (
            connections.collect(),
            unknown.map(|problem| problem.clone().context("this host's connections can't be listed")).collect(),
        )
    }

    /// Returns each connection to a client port as the member's host, the client's host or address, and the socket.
    fn incoming<'s>(
        &self,
        sockets: &'s BTreeMap<String, Result<Vec<Socket>>>,
    ) -> Vec<(&'s String, String, &'s Socket)> {
        let mut incoming = Vec::new();
        for (member, all) in sockets {
            let ports = self.client_ports(member);
            for socket in all.iter().flatten().filter(|socket| ports.contains(&socket.local.port())) {
                let address = socket.remote.ip();
                let owner = if address.is_loopback() { Some(member) } else { self.observation.owner_of(address) };
                let end = other_end(socket, owner.and_then(|owner| sockets.get(owner)));
                if !end.and_then(|end| end.program.as_deref()).is_some_and(|name| OWN_PROGRAMS.contains(&name)) {
                    incoming.push((member, owner.cloned().unwrap_or_else(|| address.to_string()), socket));
                }
            }
        }
        incoming
    }
}

fn other_end<'s>(socket: &Socket, clients_sockets: Option<&'s Result<Vec<Socket>>>) -> Option<&'s Socket> {
    clients_sockets?.iter().flatten().find(|end| end.local == socket.remote)
}

/// Whether a connection belongs to a client program that was found on its host. A program whose config comes from
/// `etcd_client_template` may have any name, so it matches every connection.
fn is_of_a_found_program(connection: &Connection, facts: &ClientFacts) -> bool {
    let name = connection.program.as_deref().unwrap_or_default();
    facts.programs.iter().filter(|program| program.obstacle.is_none()).any(|program| match program.kind {
        ProgramKind::ApiServer => ["kube-apiserver", "hyperkube"].contains(&name),
        ProgramKind::OpenShift => name.starts_with("openshift") || ["hypershift", "hyperkube"].contains(&name),
        ProgramKind::Patroni => name == "patroni",
        ProgramKind::Template => true,
        ProgramKind::Kubeadm => false,
    })
}
