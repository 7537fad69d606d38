//! Observes every host and the cluster, in parallel, and changes nothing.

mod assumed_hosts;
mod clients;
mod create_facts;
mod host_files;
mod identify;
mod key_copies;
mod keyring;
mod mark_files;
mod members;
mod other_clients;
mod series;

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use futures::future::join_all;

pub use self::assumed_hosts::assume_blank_hosts;
pub use self::clients::{observe_for_plan, observe_with_clients};
use self::identify::member_hosts::MemberHostMatcher;
#[cfg(test)]
pub use self::identify::member_hosts::identify_offline;
pub use self::keyring::Keyring;
pub use self::members::status::ELECTION_TIMEOUT;
use self::members::stored_addresses::may_have_moved_from;
use crate::address::Address;
use crate::etcd::{Alarm, Role, Url};
use crate::host::{Connections, DiskQuery, Host, StoredData};
use crate::model::{
    BACKUP_ROOT, Cluster, DEFAULT_DATA_DIR, DEFAULT_PROGRAM, EtcdInstance, HiddenData, HostFacts, NoCluster,
    Observation, Observed, Runtime,
};
use crate::pki;
use crate::pki::Authority;
use crate::problem::{Problem, Result};
use crate::spec::ClusterSpec;
use crate::ssh::Prompt;
/// How many unrelated etcds on one host can be skipped.
const MOST_UNRELATED_INSTANCES: usize = 4;

/// An `Observation`, together with the keys and connections that must stay out of it.
pub struct ConnectedCluster {
    pub observation: Observation,
    pub keyring: Keyring,
    pub hosts: BTreeMap<String, Rc<Host>>,
    pub client_hosts: BTreeMap<String, Rc<Host>>,
}

/// Whether an observation may leave entries in the raft log. Listing the alarms leaves one. That call is how the alarms
/// are read before 3.4, and how a member is tested for taking writes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RaftWrites {
    Allowed,
    Forbidden,
}

pub async fn observe(
    spec: &ClusterSpec,
    connections: &Connections,
    prompt: &impl Prompt,
    raft_writes: RaftWrites,
) -> Result<ConnectedCluster> {
    // Observe again if a connection dropped, since a member whose answer was cut off would seem unhealthy.
    connections.again_if_dropped(async || observe_once(spec, connections, prompt, raft_writes).await).await
}

async fn observe_once(
    spec: &ClusterSpec,
    connections: &Connections,
    prompt: &impl Prompt,
    raft_writes: RaftWrites,
) -> Result<ConnectedCluster> {
    let mut connected = observe_hosts(spec, connections, prompt).await?;
    for _ in 0..MOST_UNRELATED_INSTANCES {
        if !connected.ignore_unrelated_instances(spec) {
            break;
        }
        connected = observe_hosts(spec, connections, prompt).await?;
    }
    connected.settle_choices(spec);
    connected.find_ca_keys_on_leaving_members(spec).await;
    let mut cluster = connected.find_cluster(spec, connections).await;
    // The membership may have changed between one member's answer and the next, so ask again.
    if cluster.as_ref().is_ok_and(Cluster::has_different_member_lists) {
        connected.ask_hosts(HostFacts::serves, spec.observe_options.reads_metrics).await;
        cluster = connected.find_cluster(spec, connections).await;
    }
    if let Ok(cluster) = &mut cluster {
        connected.find_root_login(spec, cluster).await;
        cluster.alarms = connected.alarms(cluster, raft_writes).await.transpose().map(Observed::from);
        if cluster.has_alarm(Alarm::Corrupt) {
            connected.take_kv_hashes(cluster).await;
        }
        connected.check_running_members(spec, cluster, raft_writes).await;
        connected.check_stopped_members(cluster).await;
    }
    connected.observation.cluster = cluster;
    Ok(connected)
}

async fn observe_hosts(
    spec: &ClusterSpec,
    connections: &Connections,
    prompt: &impl Prompt,
) -> Result<ConnectedCluster> {
    let visits = spec.hosts().map(|(name, member)| async move {
        let host = connections.connect(name, &member.access, prompt).await?;
        host.selector.stated_ports.set([member.client_port, member.peer_port]);
        host.selector.ports_of_other_clusters.replace(member.ports_of_other_clusters.clone());
        let basic_facts = host.basic_facts().await?;
        let found = basic_facts.instance.as_ref();
        let (files, installer_files) = tokio::try_join!(
            host_files::read_files(&host, &basic_facts, member),
            host.installer_files(found, &member.settings)
        )?;
        let firewall = if member.manages_firewall { host.active_firewall().await? } else { None };
        Ok::<_, Problem>((host, basic_facts, files, installer_files, firewall))
    });
    let spares = vec![Authority::generate(pki::now())?, Authority::generate_named("etcd peer CA", pki::now())?];
    let (mut keyring, mut hosts, mut facts) = (Keyring::new(spec, spares), BTreeMap::new(), BTreeMap::new());
    let mut visits: Vec<_> = spec.hosts().zip(join_all(visits).await).collect();
    visits.sort_by_key(|((name, member), _)| (spec.leaving.contains_key(*name), member.is_only_new));
    let mut names_by_boot = BTreeMap::new();
    for ((name, _), visit) in visits {
        // If a machine were listed twice, its second name would seem to be a non-member with the cluster's data.
        let visit = visit.and_then(|visit| match *names_by_boot.entry(visit.1.system.boot.clone()).or_insert(name) {
            first if first == name => Ok(visit),
            first => Err(Problem::new(format!("this is the same machine as {first}"))
                .at(name)
                .remedy("List each machine once.")),
        });
        let seen = visit.map(|(host, basic_facts, files, installer_files, firewall)| {
            let (client, peer) = keyring.absorb(name, basic_facts.instance.as_ref(), &files);
            let (ssh_address, has_stale_trust) = (host.address, files.has_stale_trust(&basic_facts, &peer.trust));
            hosts.insert(name.clone(), host);
            HostFacts {
                ssh_address,
                other_instances_tls: files.other_instances_tls(&basic_facts),
                basic_facts,
                client,
                peer,
                installer_files,
                has_stale_trust,
                unfinished: files.unfinished(),
                rolling: files.rolling(),
                ca_rotation: files.ca_rotation(),
                create_facts: files.create_facts(),
                unreadable_token_key: files.unreadable_token_key(),
                firewall,
                owes_comparison: files.owes_comparison(),
                ..HostFacts::default()
            }
        });
        facts.insert(name.clone(), Observed::from(seen));
    }

    let observation = Observation {
        hosts: facts,
        cluster: Err(NoCluster::NoneRunning),
        authorities: keyring.known_authorities(),
        clients: BTreeMap::new(),
    };
    let mut connected = ConnectedCluster { observation, keyring, hosts, client_hosts: BTreeMap::new() };
    connected.ask_running(spec.observe_options.reads_metrics).await;
    connected.read_disks(spec).await;
    Ok(connected)
}

impl ConnectedCluster {
    async fn find_cluster(&self, spec: &ClusterSpec, connections: &Connections) -> Result<Cluster, NoCluster> {
        let hosts = &self.observation.hosts;
        let mut cluster = identify::identify(spec, hosts, &MemberHostMatcher::new(spec, hosts, connections).await)?;
        self.probe_stored_addresses(spec, &mut cluster).await;
        // The members that a copy lists are the original's, so their answers would say nothing about these hosts.
        if !cluster.has_copies() {
            self.ask_unseen(&mut cluster).await;
        }
        Ok(cluster)
    }

    /// Reads the hosts' data folders, logs and databases. It skips a healthy voter in a cluster of several, unless the
    /// run may change that member.
    async fn read_disks(&mut self, spec: &ClusterSpec) {
        let disk_query = disk_query(spec, &self.observation);
        let may_roll = self.observation.may_roll(spec);
        let is_staying_voter = |name: &str, facts: &HostFacts| {
            let may_go =
                spec.members.get(name).is_none_or(|host| host.is_broken) || spec.run_options.replace.contains(name);
            let is_among_others = facts.answer().is_some_and(|answer| answer.members.len() > 1);
            facts.serves() && is_among_others && !may_go && !spec.run_options.goal.starts_over() && !may_roll
        };
        let look = async |host: &Host, facts: &HostFacts| {
            let reading = async {
                match facts.instance().filter(|found| !found.is_trial() && !facts.serves()) {
                    Some(instance) => host.read_storage(instance, self.extent(spec, &host.name, facts)).await,
                    None => Ok(None),
                }
            };
            let (disk_facts, stored) = tokio::join!(host.inspect(&disk_query), reading);
            let mut disk_facts = disk_facts?;
            if let Err(problem) = &stored {
                disk_facts.hidden_data.get_or_insert_with(|| HiddenData::unreadable(problem.clone()));
            }
            Ok::<_, Problem>((disk_facts, stored.unwrap_or_default()))
        };
        let other_hosts = (self.observation.known_hosts().filter(|(name, facts)| !is_staying_voter(name, facts)))
            .filter_map(|(name, facts)| Some((self.hosts.get(name)?, facts)));
        let seen = join_all(other_hosts.map(async |(host, facts)| (host.name.clone(), look(host, facts).await))).await;
        let mut databases = BTreeMap::new();
        for (name, found) in seen {
            match (self.observation.hosts.get_mut(&name), found) {
                (Some(Observed::Known(facts)), Ok((mut disk_facts, stored))) => {
                    // A separate log folder was not searched, so assume that the data is in use and has v2 keys.
                    if facts.instance().is_some_and(|found| found.stores().len() > 1) {
                        for folder in &mut disk_facts.data {
                            (folder.is_unused, folder.has_v2_keys) = (false, true);
                        }
                    }
                    // If the data is hidden, as by a missing mount, whatever was read in its place is not the member's.
                    let stored = stored.filter(|_| disk_facts.hidden_data.is_none());
                    facts.disk_facts = Some(disk_facts);
                    if let Some(StoredData { log, storage, database }) = stored {
                        databases.extend(database.zip(storage.database.clone()).map(|copy| (name, copy)));
                        (facts.log, facts.storage) = (log, Some(storage));
                    }
                    host_files::note_owner_of_separate_log(facts);
                    series::allow_for_series(facts);
                }
                (Some(facts), Err(problem)) => {
                    *facts = Observed::Unknown(problem);
                    self.hosts.remove(&name);
                }
                _ => {}
            }
        }
        self.compare_stored(&databases).await;
        self.count_v2_keys(spec).await;
    }
}

impl Observation {
    /// Whether this run may restart or reconfigure members, in which case `read_disks` must inspect all of them. When
    /// in doubt, it returns true.
    fn may_roll(&self, spec: &ClusterSpec) -> bool {
        let differs = |(name, facts): (&str, &HostFacts)| {
            let (member, found) = spec.members.get(name).zip(facts.instance().filter(|_| facts.serves()))?;
            let (settings, image) = (found.settings(), found.image());
            let is_plain = |role: &Role| settings.has_plaintext(*role);
            let leaves = || facts.client.chain.first().into_iter().chain(facts.peer.chain.first());
            let stored = facts.local_view().and_then(|own| own.own_record()?.routable_peer_url());
            let is_configured_so = |url: &Url| settings.advertised(Role::Peer).contains(url);
            Some(
                stored.is_some_and(|url| may_have_moved_from(member, facts, &url) || !is_configured_so(&url))
                    || facts.has_lost_peer_listener()
                    || member.stated_version().is_some_and(|version| Some(version) != facts.version())
                    || member.image.is_some() && image.is_some() && member.image.as_deref() != image
                    || found.runtime().and_then(|runtime| member.move_from(runtime)).is_some()
                    || member.settings_beyond(&settings).iter().next().is_some()
                    || member.certificate_names.iter().any(|name| leaves().any(|leaf| !leaf.covers(name)))
                    || spec.tls == Some(true) && Role::BOTH.iter().any(is_plain),
            )
        };
        spec.run_options.maintenance.is_some()
            || spec.observe_options.inspects_all
            || self.known_hosts().any(|host| differs(host) == Some(true))
    }
}

/// Builds a query for every folder, program and address that the planner might choose.
fn disk_query(spec: &ClusterSpec, observation: &Observation) -> DiskQuery {
    let mut folders: BTreeSet<String> = spec.hosts().filter_map(|(_, host)| host.data_dir.clone()).collect();
    let mut addresses: BTreeSet<Address> = spec.hosts().filter_map(|(_, host)| host.stated_address()).collect();
    folders.insert(DEFAULT_DATA_DIR.to_owned());
    let mut programs = BTreeSet::from([DEFAULT_PROGRAM.to_owned()]);
    let former = spec
        .run_state
        .former_members
        .values()
        .flat_map(|member| [member.routable_peer_url(), member.routable_client_url()]);
    addresses.extend(former.flatten().map(|url| url.address));
    for (_, facts) in observation.known_hosts() {
        folders.extend(facts.instance().filter(|found| !found.is_trial()).map(EtcdInstance::host_data_dir));
        programs.extend(
            facts
                .basic_facts
                .units
                .iter()
                .filter(|unit| unit.runtime == Runtime::Binary)
                .flat_map(|unit| unit.program.clone()),
        );
        addresses.extend(facts.ssh_address.map(Address::from));
        let members = facts.answer().map(|answer| &answer.members[..]).unwrap_or_default();
        addresses.extend(members.iter().filter_map(|member| member.routable_peer_url()).map(|url| url.address));
        addresses.extend(members.iter().filter_map(|member| member.routable_client_url()).map(|url| url.address));
        let settings = facts.instance().map(EtcdInstance::settings).unwrap_or_default();
        addresses.extend(Role::BOTH.into_iter().flat_map(|role| settings.advertised(role)).map(|url| url.address));
        addresses.extend(settings.initial_peer_urls().filter_map(|url| url.parse::<Url>().ok()).map(|url| url.address));
        if members.len() == 1 {
            addresses.extend(facts.basic_facts.system.addresses.iter().copied().map(Address::from));
        }
    }
    let instances = observation.known_hosts().filter_map(|(_, facts)| facts.instance());
    let log_folders = instances.filter_map(|found| found.stores().get(1).cloned());
    DiskQuery {
        space_in: folders.iter().cloned().chain(log_folders).chain([BACKUP_ROOT.to_owned()]).collect(),
        data_dirs: folders.into_iter().collect(),
        programs: programs.into_iter().collect(),
        routes_to: addresses.into_iter().filter(Address::is_routable).collect(),
    }
}
