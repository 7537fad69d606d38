//! Observes the hosts whose programs use the cluster, with two scripts on each host and a request to each program.

use std::collections::BTreeSet;
use std::rc::Rc;

use futures::future::{OptionFuture, join_all};

use super::{ConnectedCluster, RaftWrites, observe};
use crate::address::Address;
use crate::etcd::Client;
use crate::host::clients::StoredConfig;
use crate::host::{Connections, Host};
use crate::model::clients::{Endpoint, PatroniState, Program, ProgramKind, is_paused_by_scaleup};
use crate::model::{ClientFacts, HostFacts, Observed};
use crate::problem::{Problem, Result};
use crate::spec::{ClientSpec, ClusterSpec};
use crate::ssh::Prompt;

/// Observes everything that the planner needs.
pub async fn observe_for_plan(
    spec: &ClusterSpec,
    connections: &Connections,
    prompt: &impl Prompt,
    raft_writes: RaftWrites,
) -> Result<ConnectedCluster> {
    let mut connected = observe_with_clients(spec, connections, prompt, raft_writes).await?;
    connected.ask_for_creation(spec).await;
    Box::pin(connected.read_users(spec)).await;
    Box::pin(connected.find_other_clients(spec, connections)).await;
    Ok(connected)
}

/// Does what `observe` does, and also observes the client hosts.
pub async fn observe_with_clients(
    spec: &ClusterSpec,
    connections: &Connections,
    prompt: &impl Prompt,
    raft_writes: RaftWrites,
) -> Result<ConnectedCluster> {
    let visit = async |(name, client): (&String, &ClientSpec)| {
        let seen = async {
            let host = connections.connect(name, &client.access, prompt).await?;
            Ok::<_, Problem>((observe_client(&host, client, true).await?, host))
        };
        (name.clone(), connections.visit(name, Box::pin(seen)).await)
    };
    let (connected, visits) =
        tokio::join!(observe(spec, connections, prompt, raft_writes), join_all(spec.clients.iter().map(visit)));
    let (mut connected, mut known) = (connected?, BTreeSet::new());
    for (name, visit) in visits {
        let seen = visit.map(|(mut facts, host): (ClientFacts, Rc<Host>)| {
            // A machine may be listed under two names.
            let boot = &facts.host.basic_facts.system.boot;
            facts.programs.retain(|program| known.insert((boot.clone(), program.file.clone())));
            connected.client_hosts.insert(name.clone(), host);
            facts
        });
        connected.observation.clients.insert(name, Observed::from(seen));
    }
    Box::pin(connected.probe_stored_addresses_from_clients(spec, connections)).await;
    Box::pin(connected.probe_unlisted_members(connections)).await;
    Box::pin(connected.find_copied_configs(spec, connections)).await;
    Box::pin(connected.check_patronis()).await;
    Ok(connected)
}

impl ConnectedCluster {
    /// Checks each Patroni against its keys in etcd. A Patroni of this cluster that no longer renews its lease is
    /// locked out, whatever it reports itself. A Patroni that can't be asked is judged by its keys alone. This also
    /// finds out whether an old Patroni would understand etcd's errors.
    async fn check_patronis(&mut self) {
        let Ok(cluster) = &self.observation.cluster else { return };
        let route = cluster
            .voters()
            .find(|observed| observed.is_healthy())
            .and_then(|observed| self.route_to(cluster, observed).ok());
        let Some(route) = &route else { return };
        let client = &Client::new(route.clone());
        let check = async |program: &mut Program| {
            let patroni = program.patroni.as_mut()?;
            if matches!(patroni.state, PatroniState::Unknown(_)) {
                let key = &patroni.config_key;
                let stored = if patroni.uses_v2_api { route.get_v2(key).await } else { client.get(key).await };
                let settings = serde_json::from_slice(&stored.ok()??.value).ok()?;
                patroni.stored.is_paused_by_scaleup = is_paused_by_scaleup(&settings);
                patroni.stored.has_lease = client.lease_age(patroni.leased_key.as_ref()?).await.ok()?.is_some();
            }
            let patroni = program.patroni.as_ref().filter(|_| program.reaches_etcd == Some(true))?;
            let age = client.lease_age(patroni.leased_key.as_ref()?).await.ok()?;
            if age.is_none_or(|age| patroni.state.report().is_some_and(|report| age > report.longest_cycle)) {
                client.get(&patroni.config_key).await.ok()??;
                program.reaches_etcd = Some(false);
            }
            Some(())
        };
        let known = self.observation.clients.values_mut().filter_map(|facts| match facts {
            Observed::Known(facts) => Some(facts),
            Observed::Unknown(_) => None,
        });
        let programs: Vec<&mut Program> = known.flat_map(|facts| &mut facts.programs).collect();
        let has_patroni = programs.iter().any(|program| program.patroni.is_some());
        let asking_gateway = async { has_patroni && route.gives_errors_as_messages().await };
        let (_, gives_errors_as_messages) = tokio::join!(join_all(programs.into_iter().map(check)), asking_gateway);
        if let Ok(cluster) = &mut self.observation.cluster {
            cluster.gives_errors_as_messages = gives_errors_as_messages;
        }
    }

    pub fn client(&self, name: &str) -> Option<(&Rc<Host>, &HostFacts)> {
        Some((self.client_hosts.get(name)?, &self.observation.clients.get(name)?.known()?.host))
    }
}

pub async fn observe_client(host: &Host, spec: &ClientSpec, reads_kubeadm_config: bool) -> Result<ClientFacts> {
    let mut basic_facts = host.find_clients(spec).await?;
    let now = basic_facts.system.clock.now;
    let ask = async |program: &mut Program| {
        if let Some(template) = spec.template.as_ref().filter(|_| program.kind == ProgramKind::Template) {
            program.tls_files = template.tls_files.clone();
        }
        let is_healthy_now = !program.is_running || host.ask_how_client_is(program, now).await.is_ok();
        let leads =
            program.patroni.as_ref().and_then(|patroni| patroni.state.report()).is_some_and(|one| one.is_primary);
        (program.kind, is_healthy_now, leads)
    };
    let read_stored = async {
        let config = OptionFuture::from(
            (reads_kubeadm_config && basic_facts.has_admin_kubeconfig).then(|| host.kubeadm_config()),
        );
        let read = |config: StoredConfig| {
            if spec.uses_events_cluster { config.events_etcd() } else { config.etcd().map(Some) }
        };
        config.await?.transpose()?.and_then(read).transpose().map(Observed::from)
    };
    let (answers, kubeadm) = tokio::join!(join_all(basic_facts.programs.iter_mut().map(ask)), read_stored);

    let stored = kubeadm.iter().filter_map(Observed::known).map(|stored| &stored.external);
    let entries = basic_facts.programs.iter().chain(stored).flat_map(|program| &program.entries);
    let addresses = entries.filter_map(|entry| Some(Endpoint::parse(entry)?.address));
    let names: BTreeSet<Address> =
        addresses.filter(|address| address.ip().is_none() && address.is_routable()).collect();
    let mut facts = HostFacts::default();
    facts.basic_facts.system = basic_facts.system;
    Ok(ClientFacts {
        host: facts,
        details: host.client_details(&basic_facts.programs, &Vec::from_iter(names)).await?,
        programs: basic_facts.programs,
        unhealthy: answers.iter().filter(|(_, is_healthy_now, _)| !is_healthy_now).map(|(kind, ..)| *kind).collect(),
        leading: answers.iter().filter(|(.., leads)| *leads).map(|(kind, ..)| *kind).collect(),
        kubeadm,
    })
}
