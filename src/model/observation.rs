//! What was observed of the hosts and the cluster. It is plain data, with no secrets and no connections.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use crate::address::Address;
use crate::etcd::database::Summary;
use crate::etcd::integrity::Storage;
use crate::etcd::wal::{Damage, Log};
use crate::etcd::{Answer, AuthStatus, ClusterId, Member, MemberId, Metrics, Role, Settings, Url, Version};
use crate::model::{
    BasicFacts, CaKeyFile, CaRotation, ClientFacts, Cluster, CreateFacts, DataFolder, DiskFacts, EtcdInstance,
    Firewall, InstallerFiles, NoCluster, Rolling, Runtime, Unfinished,
};
use crate::pki::Certificate;
use crate::problem::{Problem, Result};

/// A value, or the reason why it could not be learned. An unknown value is never taken to mean "empty" or "dead".
#[derive(Clone, Debug)]
pub enum Observed<T> {
    Known(T),
    Unknown(Problem),
}

impl<T> Observed<T> {
    pub fn known(&self) -> Option<&T> {
        if let Self::Known(value) = self { Some(value) } else { None }
    }

    pub fn why_unknown(&self) -> Option<&Problem> {
        if let Self::Unknown(problem) = self { Some(problem) } else { None }
    }
}

impl<T> From<Result<T>> for Observed<T> {
    fn from(result: Result<T>) -> Self {
        result.map_or_else(Self::Unknown, Self::Known)
    }
}

#[derive(Clone, Debug)]
pub struct Observation {
    pub hosts: BTreeMap<String, Observed<HostFacts>>,
    pub cluster: Result<Cluster, NoCluster>,
    pub authorities: Vec<KnownAuthority>,
    /// The facts of each client host. This is empty unless the clients were observed.
    pub clients: BTreeMap<String, Observed<ClientFacts>>,
}

#[derive(Clone, Debug, Default)]
pub struct HostFacts {
    pub ssh_address: Option<IpAddr>,
    pub basic_facts: BasicFacts,
    pub client: RoleCertificates,
    pub peer: RoleCertificates,
    pub installer_files: InstallerFiles,
    pub other_instances_tls: OtherInstancesTls,
    /// The answer of the host's etcd, or `None` if no etcd is running.
    pub answer: Option<Observed<Answer>>,
    /// This is `None` if the disks were not read, as for a healthy voter that stays in a cluster of several members.
    pub disk_facts: Option<DiskFacts>,
    /// The write-ahead log, or `None` if there is none or if etcd is healthy and can be asked instead. See also
    /// `damage`.
    pub log: Option<Result<Log, Damage>>,
    /// What else is on the disk, and whether that agrees with the log. This is `None` if the log was not looked for.
    pub storage: Option<Storage>,
    /// The number of v2 keys. They are counted only before an upgrade to an etcd that can't hold any, and only if the
    /// member's files may have some.
    pub v2_key_count: Option<usize>,
    /// True if the member has joined or started, and its data has yet to be compared with the other members'.
    pub owes_comparison: bool,
    /// True if the host has no data, and an etcd on an unlisted host runs at the address in its config.
    pub has_copied_config: bool,
    /// True if scaleup added a CA to the trusted CA file after the running etcd had read that file.
    pub has_stale_trust: bool,
    pub unfinished: Option<Unfinished>,
    pub rolling: Option<Rolling>,
    pub ca_rotation: Option<CaRotation>,
    /// etcd's metrics. They are fetched only if they are to be reported or acted on.
    pub metrics: Option<Metrics>,
    pub create_facts: CreateFacts,
    pub auth_status: AuthStatus,
    /// A key file that the `auth-token` setting names, and that can't be copied.
    pub unreadable_token_key: Option<String>,
    /// The active firewall. It is looked for only if scaleup is to open ports.
    pub firewall: Option<Firewall>,
    /// The CA keys on the host. They are looked for only on a host that is to leave.
    pub ca_key_files: Option<Observed<Vec<CaKeyFile>>>,
}

#[derive(Clone, Debug, Default)]
pub struct RoleCertificates {
    pub chain: Vec<Certificate>,
    pub trust: Vec<Certificate>,
}

/// The TLS files of the host's other etcds, which this one may share.
#[derive(Clone, Debug, Default)]
pub struct OtherInstancesTls {
    /// The certificates that they present, by their paths on the host.
    pub certificates: BTreeMap<String, Certificate>,
    pub trust: Vec<Certificate>,
    /// The CA rotation that one of their clusters has begun.
    pub ca_rotation: Option<CaRotation>,
}

impl OtherInstancesTls {
    pub fn is_empty(&self) -> bool {
        self.certificates.is_empty() && self.trust.is_empty() && self.ca_rotation.is_none()
    }
}

#[derive(Clone, Debug)]
pub struct KnownAuthority {
    pub certificate: Certificate,
    /// Every place where the CA's key was found.
    pub keys: Vec<KeyPlace>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum KeyPlace {
    Operator,
    Host {
        host: String,
        path: String,
    },
    /// The CA was generated for this run, in case the plan needs a new one.
    Spare,
}

/// What a host's etcd says of its cluster, or would say if it ran.
pub struct LocalView<'a> {
    pub cluster: ClusterId,
    pub member: MemberId,
    pub members: &'a [Member],
}

impl LocalView<'_> {
    pub fn own_record(&self) -> Option<&Member> {
        self.members.iter().find(|member| member.id == self.member)
    }

    /// Whether this view belongs to `member` of `cluster`. The IDs and the peer URLs must match. A member that hasn't
    /// caught up with its own registration has no peer URLs to compare, so its IDs are enough.
    pub fn is_of(&self, cluster: ClusterId, member: &Member) -> bool {
        (self.cluster, self.member) == (cluster, member.id)
            && self.own_record().is_none_or(|record| record.peer_urls == member.peer_urls)
    }

    pub fn shares_a_member<'m>(&self, others: impl IntoIterator<Item = &'m Member>) -> bool {
        others.into_iter().any(|other| self.members.iter().any(|own| own.is_surely(other)))
    }
}

impl KnownAuthority {
    /// Whether a port that trusts `trust` accepts what this CA issues. An intermediate need not be in `trust` itself.
    pub fn is_accepted_by(&self, trust: &[Certificate], all: &[Self]) -> bool {
        self.certificate.leads_to(trust, all.iter().map(|known| &known.certificate))
    }

    pub fn key_files_on(&self, name: &str) -> Vec<String> {
        let own = self.keys.iter().filter_map(|place| match place {
            KeyPlace::Host { host, path } if host == name => Some(path.clone()),
            _ => None,
        });
        // One key may have been found beside several CA files.
        own.collect::<BTreeSet<String>>().into_iter().collect()
    }

    pub fn key_hosts(&self) -> BTreeSet<&str> {
        self.keys.iter().filter_map(KeyPlace::host).collect()
    }
}

impl KeyPlace {
    pub fn host(&self) -> Option<&str> {
        if let Self::Host { host, .. } = self { Some(host) } else { None }
    }
}

impl Observation {
    pub fn host(&self, name: &str) -> Option<&HostFacts> {
        self.hosts.get(name)?.known()
    }

    /// Whether any host is a copy of one that still runs, with or without its data.
    pub fn has_copies(&self) -> bool {
        self.cluster.as_ref().is_ok_and(Cluster::has_copies)
            || self.known_hosts().any(|(_, facts)| facts.has_copied_config)
    }

    pub fn spare_authority(&self) -> Option<&KnownAuthority> {
        self.spare_authorities().next()
    }

    /// The CAs that were generated for this run. The second is for peers that are to have a CA of their own.
    pub fn spare_authorities(&self) -> impl Iterator<Item = &KnownAuthority> {
        self.authorities.iter().filter(|known| known.keys.contains(&KeyPlace::Spare))
    }

    pub fn known_hosts(&self) -> impl Iterator<Item = (&str, &HostFacts)> {
        self.hosts.iter().filter_map(|(name, facts)| Some((name.as_str(), facts.known()?)))
    }
}

impl HostFacts {
    pub fn instance(&self) -> Option<&EtcdInstance> {
        self.basic_facts.instance.as_ref()
    }

    pub fn answer(&self) -> Option<&Answer> {
        self.answer.as_ref()?.known()
    }

    pub fn runs_etcd(&self) -> bool {
        self.instance().is_some_and(|found| found.process.is_some() && !found.is_trial())
    }

    /// Whether its etcd is a healthy voter, in whatever cluster.
    pub fn serves(&self) -> bool {
        self.answer().is_some_and(|answer| answer.unhealthy_reason.is_none() && !answer.status.is_learner)
    }

    pub fn log(&self) -> Option<&Log> {
        self.log.as_ref()?.as_ref().ok()
    }

    pub fn damage(&self) -> Option<&Damage> {
        let found = self.storage.as_ref().and_then(Storage::damage).or_else(|| self.log.as_ref()?.as_ref().err());
        found.filter(|_| self.holds_used_data())
    }

    /// What its database holds, if that was read from its disk.
    pub fn database(&self) -> Option<&Summary> {
        self.storage.as_ref()?.database.as_ref()
    }

    /// Whether this host shows that `member` was removed. Only evidence that can't be out of date counts: a healthy
    /// voter's member list, or a removal in the log.
    pub fn shows_removal_of(&self, member: MemberId) -> bool {
        match self.answer().filter(|_| self.serves()) {
            Some(answer) => answer.members.iter().all(|other| other.id != member),
            None => self.log().is_some_and(|log| log.removed.contains(&member)),
        }
    }

    pub fn local_view(&self) -> Option<LocalView<'_>> {
        match (self.answer(), self.log()) {
            (Some(Answer { status, members, .. }), log) => {
                // A learner refuses to list the members, so take the list from its log.
                let members = log.filter(|_| members.is_empty()).map_or(members, |log| &log.members);
                Some(LocalView { cluster: status.cluster, member: status.member, members })
            }
            (None, log) => log.map(|log| LocalView { cluster: log.cluster, member: log.member, members: &log.members }),
        }
    }

    /// The version of the host's etcd, from its answer, or else from what is installed, or else from its log.
    pub fn version(&self) -> Option<Version> {
        let installed = || match self.instance().and_then(EtcdInstance::image) {
            Some(image) => Version::of_image(image),
            None => {
                let (disk_facts, unit) =
                    (self.disk_facts.as_ref()?, self.instance().and_then(|found| found.unit.as_ref()));
                match unit.filter(|unit| unit.runtime == Runtime::Binary).and_then(|unit| unit.program.as_ref()) {
                    Some(program) => disk_facts.versions.get(program).copied(),
                    None => disk_facts.package_version,
                }
            }
        };
        self.answer().map(|answer| answer.status.version).or_else(installed).or_else(|| self.log()?.version)
    }

    /// Whether its etcd can make a new database from its log, in place of a damaged one.
    pub fn can_replay_log(&self) -> bool {
        let replay = self.storage.as_ref().and_then(|storage| storage.replay);
        replay.is_some_and(|replay| self.version().is_none_or(|version| replay.works_with(version)))
    }

    /// A version of etcd that can rebuild the database from the log, if the host's own version can't.
    pub fn other_version_for_replay(&self) -> Option<Version> {
        self.storage.as_ref()?.replay.filter(|_| !self.can_replay_log())?.suitable_version()
    }

    /// How much of its database's file holds data.
    pub fn db_used_bytes(&self) -> Option<u64> {
        self.answer()?.status.db_used_bytes.or_else(|| self.metrics.as_ref()?.db_used_bytes)
    }

    /// The earliest expiry among the member's own certificates and their CAs.
    pub fn certificates_expire(&self) -> Option<i64> {
        let in_use = Role::BOTH.map(|role| self.certificates(role)).into_iter().flat_map(|own| {
            // If the leaf's issuer is trusted directly, the rest of the chain is not needed and doesn't count.
            let issuer = own.trust.iter().filter(|ca| own.chain.first().is_some_and(|leaf| leaf.was_issued_by(ca)));
            let roots = own.trust.iter().filter(|ca| own.chain.iter().any(|link| link.was_issued_by(ca)));
            match issuer.max_by_key(|ca| ca.not_after) {
                Some(issuer) => own.chain.first().into_iter().chain([issuer]).collect::<Vec<_>>(),
                None => own.chain.iter().chain(roots).collect(),
            }
        });
        in_use.map(|certificate| certificate.not_after).min()
    }

    pub fn data_bytes(&self) -> u64 {
        self.data().iter().fold(0, |sum: u64, folder| sum.saturating_add(folder.bytes))
    }

    pub fn certificates(&self, role: Role) -> &RoleCertificates {
        role.pick(&self.client, &self.peer)
    }

    pub fn data(&self) -> &[DataFolder] {
        self.disk_facts.as_ref().map(|disk_facts| &disk_facts.data[..]).unwrap_or_default()
    }

    pub fn owns(&self, address: &Address) -> bool {
        address.ip().is_some_and(|ip| self.basic_facts.system.addresses.contains(&ip))
    }

    /// Like `owns`, but it also accepts a name that resolves to this host.
    pub fn answers_to(&self, address: &Address) -> bool {
        self.owns(address) || self.disk_facts.as_ref().is_some_and(|found| found.own_addresses.contains(address))
    }

    /// Returns the routable peer URL of this host's `member`. Of several, it is the one at the `stated` address, or else
    /// one that the host has.
    pub fn stored_peer_url(&self, member: &Member, stated: Option<Address>) -> Option<Url> {
        let urls = member.peer_urls.iter().filter_map(|url| url.parse::<Url>().ok());
        let routable = urls.filter(|url| url.address.is_routable());
        routable.min_by_key(|url| (stated.as_ref() != Some(&url.address), !self.owns(&url.address)))
    }

    /// Whether its etcd has the name and the peer URL of `member`, whatever data it has.
    pub fn is_configured_as(&self, member: &Member) -> bool {
        let Some(settings) = self.instance().map(EtcdInstance::settings) else { return false };
        settings.name() == member.name && settings.advertised(Role::Peer).iter().any(|url| member.is_at(url))
    }

    /// Returns the IP addresses that `settings` listen on, and that the host doesn't have.
    pub fn lost_listeners(&self, settings: &Settings, role: Role) -> Vec<Address> {
        let listeners = settings.listeners(role).into_iter().map(|url| url.address);
        listeners.filter(|address| self.has_lost(address)).collect()
    }

    /// Whether etcd could not listen on `address`. Nothing is lost on a host whose addresses could not be listed.
    pub fn has_lost(&self, address: &Address) -> bool {
        let is_known = !self.basic_facts.system.addresses.is_empty();
        is_known && address.ip().is_some() && address.is_routable() && !self.owns(address)
    }

    /// Whether its etcd listens for peers, or would at its next start, on an address that the host doesn't have.
    pub fn has_lost_peer_listener(&self) -> bool {
        let Some(instance) = self.instance() else { return false };
        let mut all = instance.unit.iter().map(|unit| unit.settings.clone()).chain([instance.settings()]);
        all.any(|settings| !self.lost_listeners(&settings, Role::Peer).is_empty())
    }

    /// Whether the host has any data beyond that of a package's auto-started, untouched etcd. This is assumed if its
    /// disks were not read.
    pub fn holds_used_data(&self) -> bool {
        self.disk_facts.is_none()
            || self.data().iter().any(|folder| !folder.is_unused)
            || self.answer.is_some() && self.data().is_empty()
    }
}
