//! Looks at every host and at the cluster, in parallel, and changes nothing.

mod facts;
mod identify;
mod keyring;

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

pub use facts::{Cluster, HostFacts, KeyPlace, KnownAuthority, NoCluster, Observation, Observed, Seat};
use futures::future::join_all;
pub use keyring::Keyring;

use crate::address::Address;
use crate::etcd::{Alarm, Answer, Client, Feature, Role, Route, Url};
use crate::host::{BACKUP_ROOT, Fleet, Host, Inquiry, Installation};
use crate::problem::{Problem, Result};
use crate::spec::Wish;
use crate::ssh::UnknownKeyPrompt;

/// Where a newcomer's data goes when nothing says otherwise.
pub const DEFAULT_DATA_DIR: &str = "/var/lib/etcd";

/// The facts, and beside them what must stay out of facts: keys and connections.
pub struct Sighting {
    pub observation: Observation,
    pub keyring: Keyring,
    pub hosts: BTreeMap<String, Rc<Host>>,
}

/// Before 3.4, listing the alarms leaves an entry in the raft log.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Trace {
    Allowed,
    Forbidden,
}

pub async fn observe(wish: &Wish, fleet: &Fleet, prompt: &impl UnknownKeyPrompt, trace: Trace) -> Result<Sighting> {
    let visits = wish.members.iter().map(|(name, member)| async move {
        let host = fleet.connect(name, &member.access, prompt).await?;
        let survey = host.survey().await?;
        let files = keyring::read_files(&host, survey.installation.as_ref(), member).await?;
        Ok::<_, Problem>((host, survey, files))
    });
    let (mut keyring, mut hosts, mut facts) = (Keyring::new(wish)?, BTreeMap::new(), BTreeMap::new());
    let mut visits: Vec<_> = wish.members.iter().zip(join_all(visits).await).collect();
    visits.sort_by_key(|((_, member), _)| member.is_only_new);
    let mut names_by_boot = BTreeMap::new();
    for ((name, _), visit) in visits {
        // Seen twice, a member would look like a stranger that holds the cluster's data.
        let visit = visit.and_then(|visit| match *names_by_boot.entry(visit.1.system.boot.clone()).or_insert(name) {
            first if first == name => Ok(visit),
            first => Err(Problem::new(format!("this is the same machine as {first}"))
                .at(name)
                .remedy("List each machine once.")),
        });
        let seen = visit.map(|(host, survey, files)| {
            let (client, peer) = keyring.absorb(name, survey.installation.as_ref(), &files);
            let ssh_address = host.connection.address;
            hosts.insert(name.clone(), host);
            HostFacts { ssh_address: Some(ssh_address), survey, client, peer, answer: None, inspection: None }
        });
        facts.insert(name.clone(), Observed::from(seen));
    }

    let observation =
        Observation { hosts: facts, cluster: Err(NoCluster::NoneRunning), authorities: keyring.known_authorities() };
    let mut sighting = Sighting { observation, keyring, hosts };
    sighting.ask_running().await;
    sighting.inspect_unsettled(wish).await;
    let mut cluster = identify::identify(wish, &sighting.observation.hosts);
    if let Ok(cluster) = &mut cluster {
        sighting.ask_unseen(cluster).await;
        cluster.alarms = sighting.alarms(cluster, trace).await.transpose().map(Observed::from);
    }
    sighting.observation.cluster = cluster;
    Ok(sighting)
}

impl Sighting {
    /// The way to the etcd that runs on a host, or for `url` as seen from there.
    pub fn route(&self, name: &str, url: Option<Url>) -> Result<Route> {
        let unseen = || Problem::new("no etcd was seen running").at(name);
        let (host, facts) = self.hosts.get(name).zip(self.observation.host(name)).ok_or_else(unseen)?;
        let url = url.map_or_else(|| local_client_url(facts.installation().ok_or_else(unseen)?), Ok)?;
        self.keyring.admin_route(
            host,
            url,
            &facts.client.trust,
            facts.client.chain.first(),
            &self.keyring.identities_of(name),
        )
    }

    async fn ask(&self, name: &str, url: Option<Url>) -> Observed<Answer> {
        let asking = async { Ok(Client::new(self.route(name, url)?).ask().await?) };
        asking.await.map_err(|problem: Problem| problem.context("etcd does not answer").at(name)).into()
    }

    async fn ask_running(&mut self) {
        let is_running =
            |facts: &HostFacts| facts.installation().is_some_and(|found| found.process.is_some() && !found.is_trial());
        let running = self.observation.known_hosts().filter(|(_, facts)| is_running(facts));
        let answers = join_all(running.map(async |(name, _)| (name.to_owned(), self.ask(name, None).await))).await;
        for (name, answer) in answers {
            if let Some(Observed::Known(facts)) = self.observation.hosts.get_mut(&name) {
                facts.answer = Some(answer);
            }
        }
    }

    /// A voter among others is left as it is, so only the rest need the closer look.
    async fn inspect_unsettled(&mut self, wish: &Wish) {
        let inquiry = inquiry(wish, &self.observation);
        let is_settled = |name: &str| {
            self.observation.host(name).and_then(HostFacts::answer).is_some_and(|answer| answer.members.len() > 1)
        };
        let unsettled = self.hosts.values().filter(|host| !is_settled(&host.name));
        let inspections = join_all(unsettled.map(async |host| (host.name.clone(), host.inspect(&inquiry).await))).await;
        for (name, inspection) in inspections {
            match (self.observation.hosts.get_mut(&name), inspection) {
                (Some(Observed::Known(facts)), Ok(mut inspection)) => {
                    // A log that is kept apart was not read, so assume the most of it.
                    if facts.installation().is_some_and(|found| found.stores().len() > 1) {
                        inspection
                            .data
                            .iter_mut()
                            .for_each(|folder| (folder.is_unused, folder.has_v2_keys) = (false, true));
                    }
                    facts.inspection = Some(inspection);
                }
                (Some(facts), Err(problem)) => *facts = Observed::Unknown(problem),
                _ => {}
            }
        }
    }

    /// A member whose host is unlisted, or has no SSH, may still be well: ask it from another's host.
    async fn ask_unseen(&self, cluster: &mut Cluster) {
        let Some(witness) =
            cluster.seats.iter().find(|seat| seat.answer.known().is_some()).and_then(|seat| seat.host.clone())
        else {
            return;
        };
        let is_unseen =
            |seat: &&mut Seat| seat.host.as_deref().is_none_or(|name| self.observation.host(name).is_none());
        let (id, witness) = (cluster.id, &witness);
        join_all(cluster.seats.iter_mut().filter(is_unseen).map(async |seat| {
            let Some(url) = seat.member.routable_client_url() else { return };
            let answer = self.ask(witness, Some(url)).await;
            if answer
                .known()
                .is_some_and(|answer| (answer.status.cluster, answer.status.member) == (id, seat.member.id))
            {
                seat.answer = answer;
            }
        }))
        .await;
    }

    async fn alarms(&self, cluster: &Cluster, trace: Trace) -> Result<Option<BTreeSet<Alarm>>> {
        let statuses = || cluster.seats.iter().filter_map(Seat::status);
        if statuses().any(|status| status.version.has(Feature::AlarmsInStatus)) {
            return Ok(Some(statuses().flat_map(|status| status.alarms.clone()).collect()));
        }
        if trace == Trace::Forbidden {
            return Ok(None);
        }
        let healthy = cluster
            .seats
            .iter()
            .filter(|seat| seat.is_healthy())
            .find_map(|seat| self.route(seat.host.as_deref()?, None).ok())
            .map(Client::new);
        Ok(Some(healthy.ok_or_else(|| Problem::new("there is no quorum"))?.list_alarms().await?.into_iter().collect()))
    }
}

/// Plain text first, since it needs no certificate.
fn local_client_url(installation: &Installation) -> Result<Url> {
    let settings = installation.settings();
    if let Some(file) = settings.get("config-file") {
        return Err(Problem::new(format!(
            "it takes its settings from {file}, and YAML config files are not supported"
        ))
        .remedy("Move the settings to the unit's environment file."));
    }
    let listener = settings.listeners(Role::Client).into_iter().min_by_key(|url| url.tls);
    listener.map(|url| url.dialled_locally()).ok_or_else(|| Problem::new("it has no TCP client listener"))
}

/// Asks about every folder and address that the planner might settle on.
fn inquiry(wish: &Wish, observation: &Observation) -> Inquiry {
    let mut folders: BTreeSet<String> = wish.members.values().filter_map(|member| member.data_dir.clone()).collect();
    let mut addresses: BTreeSet<Address> = wish.members.values().filter_map(|member| member.stated_address()).collect();
    folders.insert(DEFAULT_DATA_DIR.to_owned());
    for (_, facts) in observation.known_hosts() {
        folders.extend(facts.installation().filter(|found| !found.is_trial()).map(Installation::host_data_dir));
        addresses.extend(facts.ssh_address.map(Address::from));
        let members = facts.answer().map(|answer| &answer.members[..]).unwrap_or_default();
        addresses.extend(members.iter().filter_map(|member| member.routable_peer_url()).map(|url| url.address));
        if members.len() == 1 {
            addresses.extend(facts.survey.system.addresses.iter().copied().map(Address::from));
        }
    }
    Inquiry {
        space_in: folders.iter().cloned().chain([BACKUP_ROOT.to_owned()]).collect(),
        data_dirs: folders.into_iter().collect(),
        routes_to: addresses.into_iter().filter(Address::is_routable).collect(),
    }
}
