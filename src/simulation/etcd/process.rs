//! How an etcd process starts, from its settings and its data folder, and how it stops.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};

use super::state::{Command, Entry, MemberData, State};
use super::tls::TlsFiles;
use crate::etcd::{ClusterId, Member, MemberId, Role, Settings, Url, Version};
use crate::simulation::host::machine::Machine;
use crate::simulation::world::World;

#[derive(Clone)]
pub struct Process {
    pub pid: u32,
    pub started: Duration,
    pub version: Version,
    pub settings: Settings,
    pub data_dir: String,
    pub cluster: ClusterId,
    pub id: MemberId,
    pub state: State,
    /// The host of the leader that this member follows.
    pub leader: Option<usize>,
    pub leader_changes: u64,
    /// When this member may stand for election, if it has no leader.
    pub election_at: Duration,
    /// Whether it has published its name. Until then it answers nothing on its client port.
    pub is_ready: bool,
    /// Since when each peer's host has been connected without a break.
    pub connected: BTreeMap<usize, Duration>,
    /// The member list that a new member fetched as it started. It uses that until it has a log.
    pub fetched_members: BTreeMap<MemberId, Member>,
    listeners: Vec<(Role, Url)>,
    trusted: Vec<(Role, Arc<str>)>,
}

impl Process {
    pub fn listeners(&self) -> impl Iterator<Item = &Url> {
        self.listeners.iter().map(|(_, url)| url)
    }

    /// Returns the port that serves `url`, if the URL's address is this host's.
    pub fn role_at(&self, url: &Url) -> Option<Role> {
        self.listeners.iter().find(|(_, open)| open.tls == url.tls && is_bound(open, url)).map(|(role, _)| *role)
    }

    pub fn peers(&self) -> &BTreeMap<MemberId, Member> {
        if self.state.members.contains_key(&self.id) { &self.state.members } else { &self.fetched_members }
    }

    pub fn is_voter(&self) -> bool {
        self.state.voters().any(|member| member.id == self.id)
    }
}

/// Whether a socket that is bound to `listener` takes the connections to `url`.
pub fn is_bound(listener: &Url, url: &Url) -> bool {
    let are_loopback = listener.address.is_loopback() && url.address.is_loopback();
    listener.port == url.port && (listener.address.is_wildcard() || are_loopback || listener.address == url.address)
}

fn derived_id(bytes: &[u8]) -> u64 {
    u64::from_be_bytes(*digest(&SHA1_FOR_LEGACY_USE_ONLY, bytes).as_ref().first_chunk().unwrap())
}

pub fn member_id(peer_url: &str, token: &str) -> MemberId {
    MemberId(derived_id(format!("{peer_url}{token}").as_bytes()))
}

/// Returns the data of an initial member. `members` is a value of `initial-cluster`.
pub fn initial_data(name: &str, members: &str, token: &str) -> MemberData {
    let member = |entry: &str| {
        let (name, url) = entry.split_once('=').unwrap();
        Member { id: member_id(url, token), name: name.into(), peer_urls: vec![url.into()], ..Member::default() }
    };
    let mut members: Vec<Member> = members.split(',').map(member).collect();
    members.sort_by_key(|member| member.id);
    let ids: Vec<u8> = members.iter().flat_map(|member| member.id.0.to_be_bytes()).collect();
    MemberData {
        cluster: ClusterId(derived_id(&ids)),
        id: members.iter().find(|member| member.name == name).unwrap().id,
        term: 1,
        committed: members.len(),
        log: members.into_iter().map(|member| Entry { term: 1, command: Command::Add(member) }).collect(),
        ..MemberData::default()
    }
}

impl Machine {
    pub fn tls_files(&self, role: Role) -> Option<TlsFiles> {
        let process = self.process.as_ref()?;
        let read = |setting: &str| self.read(process.settings.get(&role.key(setting))?);
        let trusted = process.trusted.iter().find(|(own, _)| *own == role).map(|(_, pem)| pem.clone());
        Some(TlsFiles { chain: read("cert-file")?, key: read("key-file")?, trusted })
    }
}

impl World {
    /// Starts a host's etcd unless it runs already. If etcd exits at once, the reason goes to the journal.
    pub fn start_etcd(&mut self, host: usize) {
        if self.machines[host].process.is_none() {
            match self.new_process(host) {
                Ok(process) => self.machines[host].process = Some(process),
                Err(reason) => self.machines[host].journal.push(reason),
            }
            self.settle();
        }
    }

    pub fn stop_etcd(&mut self, host: usize) {
        let machine = &mut self.machines[host];
        if let Some(process) = machine.process.take() {
            machine.data.entry(process.data_dir).and_modify(|data| data.committed = process.state.applied);
            self.settle();
        }
    }

    fn new_process(&mut self, host: usize) -> Result<Process, String> {
        let machine = &self.machines[host];
        let (settings, version) = (machine.settings(), machine.installed_version().ok_or("etcd is not installed")?);
        if machine.rejects(&settings) {
            return Err("the simulation has rejected a setting".into());
        }
        let (mut listeners, mut trusted) = (Vec::new(), Vec::new());
        for role in Role::BOTH {
            listeners.extend(settings.listeners(role).into_iter().map(|url| (role, url)));
            for setting in ["cert-file", "key-file", "trusted-ca-file"] {
                let Some(path) = settings.get(&role.key(setting)) else { continue };
                let content = machine.read(path).ok_or(format!("open {path}: no such file or directory"))?;
                if setting == "trusted-ca-file" {
                    trusted.push((role, content));
                }
            }
        }
        if let Some((_, url)) = listeners.iter().find(|(_, url)| url.address.is_routable() && !machine.has_address(url))
        {
            return Err(format!("listen tcp {url}: bind: cannot assign requested address"));
        }
        let data_dir = settings.get("data-dir").unwrap().to_owned();
        let (data, fetched_members) = match machine.data.get(&data_dir) {
            Some(data) => (data.clone(), self.fetch_members(host, &settings).unwrap_or_default().1),
            None => self.first_data(host, &settings)?,
        };
        let state = data.committed_state();
        if state.removed.contains(&data.id) {
            return Err("the member has been permanently removed from the cluster".into());
        }
        if state.version.is_some_and(|cluster| version < cluster) {
            return Err("invalid downgrade; server version is lower than determined cluster version".into());
        }
        let (cluster, id) = (data.cluster, data.id);
        self.machines[host].data.insert(data_dir.clone(), data);
        Ok(Process {
            pid: self.next_number(),
            started: self.now,
            version,
            settings,
            data_dir,
            cluster,
            id,
            state,
            leader: None,
            leader_changes: 0,
            election_at: self.now,
            is_ready: false,
            connected: BTreeMap::new(),
            fetched_members,
            listeners,
            trusted,
        })
    }

    /// Asks the first peer in `initial-cluster` that answers for its cluster's ID and members.
    fn fetch_members(&self, host: usize, settings: &Settings) -> Option<(ClusterId, BTreeMap<MemberId, Member>)> {
        settings.initial_peer_urls().find_map(|url| {
            let url = url.parse().ok()?;
            let peer = self.machines[self.host_at(host, &url)?].process.as_ref()?;
            (peer.role_at(&url) == Some(Role::Peer)).then(|| (peer.cluster, peer.peers().clone()))
        })
    }

    /// Returns the data with which etcd begins in an empty folder, and the members that it has learned of.
    fn first_data(
        &mut self,
        host: usize,
        settings: &Settings,
    ) -> Result<(MemberData, BTreeMap<MemberId, Member>), String> {
        let own_url = settings.advertise_text(Role::Peer);
        let fetched = self.fetch_members(host, settings);
        let has_published = |member: &Member| !member.client_urls.is_empty();
        if settings.get("initial-cluster-state") != Some("existing") {
            let alone = format!("{}={own_url}", settings.name());
            let token = &self.number_of_token(settings.get("initial-cluster-token").unwrap_or("etcd-cluster"));
            let data = initial_data(settings.name(), settings.get("initial-cluster").unwrap_or(&alone), token);
            if fetched.is_some_and(|(_, members)| members.get(&data.id).is_some_and(has_published)) {
                return Err("the member has already been bootstrapped".into());
            }
            return Ok((data, BTreeMap::new()));
        }
        let (cluster, members) = fetched.ok_or("cannot fetch cluster info from peer urls")?;
        let is_listed = |url: &str| members.values().any(|member| member.peer_urls == [url]);
        if members.len() != settings.initial_peer_urls().count() || !settings.initial_peer_urls().all(is_listed) {
            return Err("error validating peerURLs: member count is unequal".into());
        }
        let own = members.values().find(|member| member.peer_urls == [own_url.as_str()]).ok_or("it is no member")?;
        if has_published(own) {
            if !own.is_learner {
                self.violate(format!("{} started as a voter that has lost its log", self.machines[host].name));
            }
            return Err("tocommit is out of range. Was the raft log corrupted, truncated, or lost?".into());
        }
        Ok((MemberData { cluster, id: own.id, ..MemberData::default() }, members))
    }
}
