//! The membership as a client sees it, followed through a plan job by job.

use std::net::IpAddr;

use super::Setting;
use crate::address::Address;
use crate::etcd::{Feature, Member, MemberId, Role, Url, Version};
use crate::model::clients::Endpoint;
use crate::model::{Cluster, HostFacts, Observed};
use crate::pki::Certificate;
use crate::plan::{Job, MemberConfig, Provision, Removal};
use crate::spec::{Kind, Purpose, Wish};

/// A listed host, or a member that is none, whether or not it votes at the moment.
#[derive(Clone, Default)]
pub struct Post {
    pub name: String,
    id: Option<MemberId>,
    pub votes: bool,
    is_healthy: bool,
    /// Its host holds another cluster's data, or may.
    pub is_foreign: bool,
    /// What it advertises to clients. Nothing if that is only loopback.
    pub url: Option<Url>,
    pub peer_url: Option<Url>,
    /// Every place that it has advertised, or will.
    advertised: Vec<Url>,
    /// Whatever else its host is known by.
    aliases: Vec<Address>,
    /// Once it has joined in this plan: the only addresses that it is known to have a certificate for.
    certified: Option<Vec<Address>>,
    boot: Option<String>,
    /// Its server certificate, or if that is yet to be issued, its CA.
    pub chain: Vec<Certificate>,
    /// The CAs whose client certificates it takes.
    pub accepts: Vec<Certificate>,
    /// It has a TLS listener on the network, whatever it advertises.
    serves_tls: bool,
    pub has_client_cert_auth: bool,
    version: Option<Version>,
    pub image: Option<String>,
    /// Of its etcd's process, in seconds. Nothing for one that joins in this plan.
    pub uptime: Option<u64>,
}

#[derive(Clone)]
pub struct Posts {
    pub all: Vec<Post>,
    /// The inventory asks for TLS, so every plaintext listener is to go.
    pub ends_plaintext: bool,
    pub demands_login: bool,
    /// The inventory's users are not yet as it says, so no client may be given one's login.
    pub awaits_users: bool,
    /// The users whose password in the inventory etcd turns down so far.
    pub refused_users: Vec<String>,
    was_seen_to_give_errors_as_messages: bool,
}

impl Post {
    pub fn serves(&self) -> bool {
        self.votes && self.is_healthy
    }

    /// Whether an entry that means this post can stay as it is spelled. `resolved` is what its name stands for.
    pub fn is_reached_by(&self, entry: &Endpoint, resolved: &[IpAddr]) -> bool {
        let Some(url) = &self.url else { return entry.address.is_loopback() };
        let is_certified = self.certified.as_ref().is_none_or(|names| names.contains(&entry.address));
        let leads_here = entry.address.ip().is_some()
            || entry.address.is_loopback()
            || resolved.iter().any(|ip| ip.is_loopback() || self.is_known_as(&(*ip).into()));
        entry.tls.is_none_or(|tls| tls == url.tls)
            && entry.port.unwrap_or(Role::Client.default_port()) == url.port
            && (entry.address == url.address || is_certified && leads_here)
    }

    fn is_known_as(&self, address: &Address) -> bool {
        self.aliases.contains(address) || self.advertised.iter().any(|url| url.address == *address)
    }

    /// Another port of the same host may be another cluster's.
    fn may_have_port(&self, entry: &Endpoint) -> bool {
        let has = |port: u16| self.advertised.iter().any(|url| url.port == port);
        self.advertised.is_empty() || entry.port.is_none_or(has)
    }

    fn learn_of_member(&mut self, member: &Member) {
        self.advertised.extend(member.client_urls.iter().filter_map(|url| url.parse().ok()));
        self.aliases.extend(member.routable_peer_url().map(|url| url.address));
        self.aliases.extend(member.name.parse());
    }

    fn learn_of_host(&mut self, facts: &HostFacts) {
        let system = &facts.survey.system;
        self.aliases.extend(system.addresses.iter().copied().map(Address::from).chain(system.hostname.parse()));
        self.boot = Some(system.boot.clone()).filter(|boot| !boot.is_empty());
        (self.chain, self.accepts) = (facts.client.chain.clone(), facts.client.trust.clone());
        let Some(found) = facts.installation() else { return };
        let settings = found.settings();
        self.serves_tls = settings.listeners(Role::Client).iter().any(|url| url.tls && !url.address.is_loopback());
        self.has_client_cert_auth = settings.is_on("client-cert-auth");
        (self.version, self.image) = (facts.version(), found.image().map(str::to_owned));
        self.uptime = found.process.as_ref().map(|process| process.age_seconds);
    }

    fn take_up(&mut self, config: &MemberConfig, wish: &Wish) {
        self.url = Some(config.client.url.clone()).filter(|url| url.address.is_routable());
        (self.peer_url, self.votes, self.is_healthy) = (Some(config.peer.url.clone()), true, true);
        (self.version, self.image) = (Some(config.version), config.image.clone());
        self.take_up_certificates(config, wish);
    }

    fn take_up_certificates(&mut self, config: &MemberConfig, wish: &Wish) {
        let Some(tls) = &config.client.tls else { return };
        (self.serves_tls, self.has_client_cert_auth) = (true, tls.client_cert_auth);
        if !tls.bundle.is_empty() {
            self.accepts.clone_from(&tls.bundle);
        }
        match &tls.provision {
            Provision::Keep => {}
            Provision::Issue { authority, request } => {
                (self.chain, self.certified) = (vec![(**authority).clone()], Some(request.names.clone()));
            }
            Provision::Supplied => {
                let supplied =
                    wish.host(&self.name).and_then(|host| host.certificates.as_ref()?.identity(Role::Client));
                self.chain = supplied.map(|identity| identity.chain.clone()).unwrap_or_default();
                self.certified = self.chain.first().map(|leaf| leaf.names.clone());
            }
        }
    }
}

impl Posts {
    pub fn new(setting: &Setting<'_>, cluster: &Cluster, jobs: &[Job]) -> Self {
        let Setting { wish, observation, .. } = setting;
        let mut posts = Self {
            all: Vec::new(),
            ends_plaintext: wish.tls == Some(true),
            demands_login: setting.has_authentication,
            was_seen_to_give_errors_as_messages: cluster.gives_errors_as_messages,
            awaits_users: jobs.iter().any(|job| matches!(job, Job::Users(_)))
                || wish.orders.left_out.contains(&Kind::Auth)
                || !matches!(cluster.users, Some(Observed::Known(_))),
            refused_users: cluster.users.iter().flat_map(Observed::known).flat_map(|all| all.refused(wish)).collect(),
        };
        for (name, host) in wish.hosts() {
            let post = posts.named(name);
            let names = [Some(name), Some(&host.access.destination.host), host.name.as_ref()].into_iter().flatten();
            post.aliases.extend(names.filter_map(|name| name.parse().ok()));
            post.aliases.extend(host.stated_address().into_iter().chain(host.ip.map(Address::from)));
            observation.host(name).into_iter().for_each(|facts| post.learn_of_host(facts));
            let is_other = |facts: &HostFacts| {
                facts.holds_used_data()
                    && facts.beginnings.creation_mark.is_none()
                    && facts.account().is_some_and(|account| account.cluster != cluster.id)
            };
            let has_left = setting.creates && wish.leaving.contains_key(name) && !host.is_bootstrap;
            // A restored cluster has a new ID, and is the same to its clients.
            post.is_foreign = !setting.is_recovering
                && cluster.seat_of(name).is_none()
                && (has_left || observation.host(name).is_some_and(is_other));
            wish.orders.former_members.get(name).into_iter().for_each(|member| post.learn_of_member(member));
        }
        for seat in &cluster.seats {
            let (member, id) = (&seat.member, seat.member.id);
            // Members that are no listed host may share a name.
            let post = posts.named(&seat.host.clone().unwrap_or_else(|| format!("member {id}")));
            post.learn_of_member(member);
            (post.id, post.votes, post.is_healthy) = (Some(id), !member.is_pending(), seat.is_healthy());
            post.version = seat.status().map(|status| status.version).or(post.version);
            (post.url, post.peer_url) = (member.routable_client_url(), member.routable_peer_url());
        }
        for config in jobs.iter().filter_map(seated) {
            let advertised = config.client.advertise_urls.iter().filter_map(|url| url.parse().ok());
            posts.named(&config.host).advertised.extend(advertised);
        }
        posts.all.sort_by(|a, b| a.name.cmp(&b.name));
        posts.prefer_tls();
        posts
    }

    /// On the way to TLS, members serve it for a while before they advertise it. Clients move once all members do.
    fn prefer_tls(&mut self) {
        if self.ends_plaintext && self.all.iter().filter(|post| post.votes).all(|post| post.serves_tls) {
            self.all.iter_mut().filter(|post| post.votes).flat_map(|post| &mut post.url).for_each(|url| url.tls = true);
        }
    }

    pub fn find(&self, name: &str) -> Option<&Post> {
        self.all.iter().find(|post| post.name == name)
    }

    pub fn newest_version(&self) -> Option<Version> {
        self.all.iter().filter(|post| post.votes).filter_map(|post| post.version).max()
    }

    /// Whether any voter has it.
    pub fn has(&self, feature: Feature) -> bool {
        self.all.iter().any(|post| post.votes && post.version.is_some_and(|version| version.has(feature)))
    }

    /// This depends on how etcd was built, and not on its version alone.
    pub fn gives_errors_as_messages(&self) -> bool {
        self.was_seen_to_give_errors_as_messages || self.has(Feature::ErrorsAsMessages)
    }

    /// Whether every voter takes a certificate's common name for a user.
    pub fn takes_names_for_users(&self) -> bool {
        self.all.iter().filter(|post| post.votes).all(|post| post.has_client_cert_auth)
    }

    fn named(&mut self, name: &str) -> &mut Post {
        let at = self.all.iter().position(|post| post.name == name).unwrap_or_else(|| {
            self.all.push(Post { name: name.to_owned(), ..Post::default() });
            self.all.len() - 1
        });
        &mut self.all[at]
    }

    pub fn pass(&mut self, job: &Job, wish: &Wish) {
        if matches!(job, Job::Recover(_) | Job::Restore(_)) {
            self.all.iter_mut().for_each(|post| post.votes = false);
        }
        if let Some(config) = seated(job) {
            let post = self.named(&config.host);
            post.take_up(config, wish);
            post.uptime.take_if(|_| !matches!(job, Job::Convert(_)));
            // A join ends only once every voter is healthy.
            self.all.iter_mut().for_each(|post| post.is_healthy |= post.votes);
        }
        match job {
            Job::Remove(removal) => self.of_removal(removal).into_iter().for_each(|at| self.all[at].votes = false),
            Job::Start(_) => self.named(job.subject()).is_healthy = true,
            Job::Trust(trust) => self.named(job.subject()).accepts.extend(trust.added_ca()),
            Job::Roll(roll) if roll.purpose == Purpose::Certify => {
                self.named(job.subject()).take_up_certificates(&roll.config, wish);
            }
            Job::Roll(roll) => {
                let post = self.named(job.subject());
                (post.version, post.image) = (Some(roll.config.version), roll.config.image.clone());
            }
            Job::Users(_) => (self.awaits_users, self.refused_users) = (false, Vec::new()),
            Job::Auth(switch) => self.demands_login = switch.enables,
            _ => {}
        }
        self.prefer_tls();
    }

    pub fn after(mut self, jobs: &[Job], wish: &Wish) -> Self {
        jobs.iter().for_each(|job| self.pass(job, wish));
        self
    }

    pub fn of_removal(&self, removal: &Removal) -> Option<usize> {
        self.all.iter().position(|post| post.id == Some(removal.member_id))
    }

    /// The post on a client's own machine, under whatever name that is listed.
    pub fn own(&self, name: &str, facts: &HostFacts) -> Option<usize> {
        let is_same_machine = |post: &Post| post.boot.as_ref() == Some(&facts.survey.system.boot);
        self.all.iter().position(|post| post.name == name).or_else(|| self.all.iter().position(is_same_machine))
    }

    /// Whom an entry means. Loopback and a host's own address are one member.
    pub fn meant_by(&self, entry: &Endpoint, resolved: &[IpAddr], own: Option<usize>) -> Option<usize> {
        if entry.address.is_loopback() {
            return own.filter(|at| self.all[*at].may_have_port(entry));
        }
        let best = |is_it: &dyn Fn(&Post) -> bool| {
            let found = self.all.iter().enumerate().filter(|(_, post)| is_it(post) && post.may_have_port(entry));
            found.min_by_key(|(_, post)| !post.votes).map(|(at, _)| at)
        };
        let addresses: Vec<Address> =
            resolved.iter().copied().map(Address::from).filter(Address::is_routable).collect();
        best(&|post| post.advertised.iter().any(|url| url.address == entry.address))
            .or_else(|| best(&|post| addresses.iter().any(|address| post.is_known_as(address))))
            .or_else(|| {
                best(&|post| addresses.is_empty() && entry.address.is_routable() && post.is_known_as(&entry.address))
            })
    }

    /// Those that a list may name: never a learner, and whether or not they are up.
    pub fn voters(&self) -> Vec<usize> {
        (0..self.all.len()).filter(|at| self.all[*at].votes && self.all[*at].url.is_some()).collect()
    }

    pub fn count_serving(&self, chosen: &[usize]) -> usize {
        chosen.iter().filter(|at| self.all[**at].serves()).count()
    }

    pub fn has_port(&self, port: u16) -> bool {
        self.all.iter().flat_map(|post| &post.advertised).any(|url| url.port == port)
    }
}

/// The config with which a job makes its host a voter.
fn seated(job: &Job) -> Option<&MemberConfig> {
    (job.sets_up_member() || matches!(job, Job::Recover(_) | Job::Restore(_))).then(|| job.config())
}
