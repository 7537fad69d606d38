//! Tracks the membership as clients see it, through a plan's operations one by one.

use std::net::IpAddr;

use super::Context;
use crate::address::Address;
use crate::etcd::{Feature, Member, MemberId, Role, Url, Version};
use crate::model::clients::Endpoint;
use crate::model::{Cluster, HostFacts, Observed};
use crate::pki::Certificate;
use crate::plan::{MemberConfig, Operation, Provision, Removal, Renumbering};
use crate::spec::{ClusterSpec, OperationFilter, Purpose};

/// An inventory host, whether or not it votes at this point of the plan, or a member that is on no inventory host.
#[derive(Clone, Default)]
pub struct ProjectedMember {
    pub name: String,
    id: Option<MemberId>,
    pub votes: bool,
    is_healthy: bool,
    /// Its host holds another cluster's data, or may.
    pub is_foreign: bool,
    /// The URL that it advertises to clients, or `None` if it advertises only loopback.
    pub url: Option<Url>,
    /// The URL that it advertises instead, if `url` is `None`. Only clients on its own host can list that.
    loopback_url: Option<Url>,
    pub peer_url: Option<Url>,
    /// Every client URL that it has advertised, or will advertise.
    advertised: Vec<Url>,
    /// The other names and addresses of its host.
    aliases: Vec<Address>,
    /// The addresses that it has moved from. An entry with one of them means this member, but no longer reaches it.
    old_addresses: Vec<Address>,
    /// The names in the certificate that this plan gives it. `None` if it keeps its present certificate.
    certified: Option<Vec<Address>>,
    boot: Option<String>,
    /// Its server certificate, or if that is yet to be issued, its CA.
    pub chain: Vec<Certificate>,
    /// The CAs whose client certificates it accepts.
    pub accepts: Vec<Certificate>,
    /// It has a TLS listener, on the network if it listens there, whatever it advertises.
    serves_tls: bool,
    pub has_client_cert_auth: bool,
    version: Option<Version>,
    pub image: Option<String>,
    /// The age of its etcd process, in seconds. `None` for a member that joins in this plan.
    pub uptime: Option<u64>,
}

#[derive(Clone)]
pub struct ProjectedCluster {
    pub all: Vec<ProjectedMember>,
    /// The inventory asks for TLS, so every plaintext listener will be closed.
    pub ends_plaintext: bool,
    pub demands_login: bool,
    /// etcd's users may not match the inventory yet, so no client may be given a login from the inventory.
    pub awaits_users: bool,
    /// The users whose password in the inventory etcd still rejects.
    pub refused_users: Vec<String>,
    was_seen_to_give_errors_as_messages: bool,
}

impl ProjectedMember {
    pub fn serves(&self) -> bool {
        self.votes && self.is_healthy
    }

    /// Returns the URL that it advertises to clients, even if that is on loopback.
    pub fn client_url(&self) -> Option<&Url> {
        self.url.as_ref().or(self.loopback_url.as_ref())
    }

    /// Whether `entry`, which refers to this member, reaches it as written and so can stay. `resolved` holds the
    /// addresses that the entry's name resolves to.
    pub fn is_reached_by(&self, entry: &Endpoint, resolved: &[IpAddr]) -> bool {
        let Some(url) = &self.url else {
            let needs_tls = self.loopback_url.as_ref().is_some_and(|url| url.tls);
            return entry.address.is_loopback() && !(needs_tls && entry.tls == Some(false));
        };
        let is_certified = self.certified.as_ref().is_none_or(|names| names.contains(&entry.address));
        let is_old = self.old_addresses.contains(&entry.address);
        let leads_here = entry.address.ip().is_some()
            || entry.address.is_loopback()
            || resolved.iter().any(|ip| ip.is_loopback() || self.is_known_as(&(*ip).into()));
        entry.tls.is_none_or(|tls| tls == url.tls)
            && entry.port.unwrap_or(Role::Client.default_port()) == url.port
            && (entry.address == url.address || is_certified && leads_here && !is_old)
    }

    fn is_known_as(&self, address: &Address) -> bool {
        self.aliases.contains(address)
            || self.old_addresses.contains(address)
            || self.advertised.iter().any(|url| url.address == *address)
    }

    /// Whether `entry`'s port may be this member's. Another port on the same host may belong to another cluster.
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
        let system = &facts.basic_facts.system;
        self.aliases.extend(system.addresses.iter().copied().map(Address::from).chain(system.hostname.parse()));
        self.boot = Some(system.boot.clone()).filter(|boot| !boot.is_empty());
        (self.chain, self.accepts) = (facts.client.chain.clone(), facts.client.trust.clone());
        let Some(found) = facts.instance() else { return };
        let settings = found.settings();
        self.serves_tls = settings.outermost_listeners(Role::Client).iter().any(|url| url.tls);
        self.has_client_cert_auth = settings.is_on("client-cert-auth");
        (self.version, self.image) = (facts.version(), found.image().map(str::to_owned));
        self.uptime = found.process.as_ref().map(|process| process.age_seconds);
    }

    fn take_up(&mut self, config: &MemberConfig, spec: &ClusterSpec) {
        self.url = Some(config.client.url.clone()).filter(|url| url.address.is_routable());
        (self.peer_url, self.votes, self.is_healthy) = (Some(config.peer.url.clone()), true, true);
        (self.version, self.image) = (Some(config.version), config.image.clone());
        self.take_up_certificates(config, spec);
    }

    fn take_up_address(&mut self, renumbering: &Renumbering) {
        let client = &renumbering.roll.config.client;
        // A copy is not known by its old addresses, since they are the original's.
        let old: Vec<Address> = renumbering.replacements.keys().filter(|old| self.is_known_as(old)).cloned().collect();
        self.old_addresses.extend(old);
        self.advertised.extend(client.advertise_urls.iter().filter_map(|url| url.parse().ok()));
        self.url = Some(client.url.clone()).filter(|url| url.address.is_routable());
        self.is_healthy |= !renumbering.is_offline;
    }

    fn take_up_certificates(&mut self, config: &MemberConfig, spec: &ClusterSpec) {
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
                    spec.host(&self.name).and_then(|host| host.certificates.as_ref()?.identity(Role::Client));
                self.chain = supplied.map(|identity| identity.chain.clone()).unwrap_or_default();
                self.certified = self.chain.first().map(|leaf| leaf.names.clone());
            }
        }
    }
}

impl ProjectedCluster {
    pub fn new(context: &Context<'_>, cluster: &Cluster, operations: &[Operation]) -> Self {
        let Context { spec, observation, .. } = context;
        let mut projected = Self {
            all: Vec::new(),
            ends_plaintext: spec.tls == Some(true),
            demands_login: context.has_authentication,
            was_seen_to_give_errors_as_messages: cluster.gives_errors_as_messages,
            awaits_users: operations.iter().any(|operation| matches!(operation, Operation::Users(_)))
                || spec.run_options.left_out.contains(&OperationFilter::Auth)
                || !matches!(cluster.users, Some(Observed::Known(_))),
            refused_users: cluster.users.iter().flat_map(Observed::known).flat_map(|all| all.refused(spec)).collect(),
        };
        for (name, host) in spec.hosts() {
            let projected_member = projected.named(name);
            let names = [Some(name), Some(&host.access.destination.host), host.name.as_ref()].into_iter().flatten();
            projected_member.aliases.extend(names.filter_map(|name| name.parse().ok()));
            projected_member.aliases.extend(host.stated_address().into_iter().chain(host.ip.map(Address::from)));
            projected_member
                .old_addresses
                .extend(spec.run_state.old_addresses.get(name).into_iter().flatten().cloned());
            observation.host(name).into_iter().for_each(|facts| projected_member.learn_of_host(facts));
            let is_other = |facts: &HostFacts| {
                facts.holds_used_data()
                    && facts.create_facts.creation_mark.is_none()
                    && facts.local_view().is_some_and(|local_view| local_view.cluster != cluster.id)
            };
            let has_left = context.creates && spec.leaving.contains_key(name) && !host.is_bootstrap;
            // A restored cluster has a new ID, but its clients must treat it as the same cluster.
            projected_member.is_foreign = !context.is_recovering
                && cluster.member_on(name).is_none()
                && (has_left || observation.host(name).is_some_and(is_other));
            spec.run_state
                .former_members
                .get(name)
                .into_iter()
                .for_each(|member| projected_member.learn_of_member(member));
        }
        // The members that copied hosts list are the original's, and its clients must be left alone.
        let is_copy = observation.has_copies();
        for observed in cluster.members.iter().filter(|_| !is_copy) {
            let (member, id) = (&observed.member, observed.member.id);
            // Members that are on no inventory host may share a name, so they go by their IDs.
            let projected_member = projected.named(&observed.host.clone().unwrap_or_else(|| format!("member {id}")));
            projected_member.learn_of_member(member);
            (projected_member.id, projected_member.votes, projected_member.is_healthy) =
                (Some(id), !member.is_pending(), observed.is_healthy());
            projected_member.version = observed.status().map(|status| status.version).or(projected_member.version);
            projected_member.url = member.routable_client_url();
            projected_member.peer_url = member.peer_url();
            projected_member.loopback_url = member.client_urls.iter().find_map(|url| url.parse().ok());
        }
        for operation in operations.iter().filter(|_| !is_copy) {
            let Operation::Renumber(renumbering) = operation else { continue };
            projected.named(operation.subject()).aliases.extend(renumbering.replacements.keys().cloned());
        }
        for config in operations.iter().filter_map(config_of_new_voter) {
            let advertised = config.client.advertise_urls.iter().filter_map(|url| url.parse().ok());
            projected.named(&config.host).advertised.extend(advertised);
        }
        projected.all.sort_by(|a, b| a.name.cmp(&b.name));
        projected.prefer_tls();
        projected
    }

    /// Switches the voters' URLs to TLS once every voter serves it. During the move to TLS, members serve it for a
    /// while before they advertise it, and clients move in that time.
    fn prefer_tls(&mut self) {
        if self.ends_plaintext && self.all.iter().filter(|member| member.votes).all(|member| member.serves_tls) {
            self.all
                .iter_mut()
                .filter(|member| member.votes)
                .flat_map(|member| member.url.iter_mut().chain(&mut member.loopback_url))
                .for_each(|url| url.tls = true);
        }
    }

    pub fn find(&self, name: &str) -> Option<&ProjectedMember> {
        self.all.iter().find(|member| member.name == name)
    }

    pub fn newest_version(&self) -> Option<Version> {
        self.all.iter().filter(|member| member.votes).filter_map(|member| member.version).max()
    }

    /// Whether any voter's version has `feature`.
    pub fn has(&self, feature: Feature) -> bool {
        self.all.iter().any(|member| member.votes && member.version.is_some_and(|version| version.has(feature)))
    }

    /// Whether the JSON gateway puts an error's text in `message`. That depends on how etcd was built, and not on its
    /// version alone.
    pub fn gives_errors_as_messages(&self) -> bool {
        self.was_seen_to_give_errors_as_messages || self.has(Feature::ErrorsAsMessages)
    }

    /// Whether every voter treats a client certificate's common name as a user name.
    pub fn takes_names_for_users(&self) -> bool {
        self.all.iter().filter(|member| member.votes).all(|member| member.has_client_cert_auth)
    }

    fn named(&mut self, name: &str) -> &mut ProjectedMember {
        let at = self.all.iter().position(|member| member.name == name).unwrap_or_else(|| {
            self.all.push(ProjectedMember { name: name.to_owned(), ..ProjectedMember::default() });
            self.all.len() - 1
        });
        &mut self.all[at]
    }

    pub fn pass(&mut self, operation: &Operation, spec: &ClusterSpec) {
        if matches!(operation, Operation::Recover(_) | Operation::Restore(_)) {
            self.all.iter_mut().for_each(|member| member.votes = false);
        }
        if let Some(config) = config_of_new_voter(operation) {
            let member = self.named(&config.host);
            member.take_up(config, spec);
            member.uptime.take_if(|_| !matches!(operation, Operation::Convert(_)));
            // A join ends only once every voter is healthy.
            self.all.iter_mut().for_each(|member| member.is_healthy |= member.votes);
        }
        if let Some(url) = operation.roll().and_then(|roll| roll.new_peer_url.as_ref()) {
            self.named(operation.subject()).peer_url = Some(url.clone());
        }
        match operation {
            Operation::Remove(removal) => {
                self.of_removal(removal).into_iter().for_each(|at| self.all[at].votes = false)
            }
            Operation::Start(_) => self.named(operation.subject()).is_healthy = true,
            Operation::Trust(trust) => self.named(operation.subject()).accepts.extend(trust.added_ca()),
            Operation::Roll(roll) if roll.purpose == Purpose::Certify => {
                self.named(operation.subject()).take_up_certificates(&roll.config, spec);
            }
            Operation::Roll(roll) => {
                let member = self.named(operation.subject());
                (member.version, member.image) = (Some(roll.config.version), roll.config.image.clone());
            }
            Operation::Renumber(renumbering) => self.named(operation.subject()).take_up_address(renumbering),
            Operation::Users(_) => (self.awaits_users, self.refused_users) = (false, Vec::new()),
            Operation::Auth(switch) => self.demands_login = switch.enables,
            _ => {}
        }
        self.prefer_tls();
    }

    pub fn after(mut self, operations: &[Operation], spec: &ClusterSpec) -> Self {
        operations.iter().for_each(|operation| self.pass(operation, spec));
        self
    }

    pub fn of_removal(&self, removal: &Removal) -> Option<usize> {
        self.all.iter().position(|member| member.id == Some(removal.member_id))
    }

    /// Returns the index of the member on the client's own machine, even if the inventory lists that machine under
    /// another name.
    pub fn own(&self, name: &str, facts: &HostFacts) -> Option<usize> {
        let is_same_machine = |member: &ProjectedMember| member.boot.as_ref() == Some(&facts.basic_facts.system.boot);
        self.all.iter().position(|member| member.name == name).or_else(|| self.all.iter().position(is_same_machine))
    }

    /// Returns the index of the member that `entry` refers to. A loopback entry refers to `own`, the member on the
    /// client's machine.
    pub fn meant_by(&self, entry: &Endpoint, resolved: &[IpAddr], own: Option<usize>) -> Option<usize> {
        if entry.address.is_loopback() {
            return own.filter(|at| self.all[*at].may_have_port(entry));
        }
        let best = |is_it: &dyn Fn(&ProjectedMember) -> bool| {
            let found = self.all.iter().enumerate().filter(|(_, member)| is_it(member) && member.may_have_port(entry));
            found.min_by_key(|(_, member)| !member.votes).map(|(at, _)| at)
        };
        let addresses: Vec<Address> =
            resolved.iter().copied().map(Address::from).filter(Address::is_routable).collect();
        best(&|member| member.advertised.iter().any(|url| url.address == entry.address))
            .or_else(|| best(&|member| addresses.iter().any(|address| member.is_known_as(address))))
            .or_else(|| {
                best(&|member| {
                    addresses.is_empty() && entry.address.is_routable() && member.is_known_as(&entry.address)
                })
            })
    }

    /// Returns the indexes of the members that a client may list: the voters with a routable client URL, whether or not
    /// they are up.
    pub fn voters(&self) -> Vec<usize> {
        (0..self.all.len()).filter(|at| self.all[*at].votes && self.all[*at].url.is_some()).collect()
    }

    /// Returns the members that a client on the host of `own` may list: `voters`, and `own` if it votes.
    pub fn voters_seen_from(&self, own: Option<usize>) -> Vec<usize> {
        let may_list = |at: &usize| self.all[*at].votes && (self.all[*at].url.is_some() || own == Some(*at));
        (0..self.all.len()).filter(may_list).collect()
    }

    pub fn count_serving(&self, chosen: &[usize]) -> usize {
        chosen.iter().filter(|at| self.all[**at].serves()).count()
    }

    pub fn has_port(&self, port: u16) -> bool {
        self.all.iter().flat_map(|member| &member.advertised).any(|url| url.port == port)
    }
}

/// Returns the config with which `operation` makes its host a voter, if it does.
fn config_of_new_voter(operation: &Operation) -> Option<&MemberConfig> {
    (operation.sets_up_member() || matches!(operation, Operation::Recover(_) | Operation::Restore(_)))
        .then(|| operation.config())
}
