//! Works out a moved member's new addresses, and the settings that name them.

use std::collections::{BTreeMap, BTreeSet};

use super::moved::MovedHost;
use crate::address::Address;
use crate::etcd::{Role, Settings, Url};
use crate::model::ObservedMember;
use crate::plan::findings::Findings;
use crate::plan::inputs::Inputs;
use crate::plan::member_config::addresses::{Addresses, choose_addresses};
use crate::plan::member_config::new_member::on_same_network;
use crate::wording::joined;

const LISTEN_KEYS: [&str; 4] =
    ["listen-client-urls", "listen-peer-urls", "listen-client-http-urls", "listen-metrics-urls"];
const ADVERTISE_KEYS: [&str; 2] = ["advertise-client-urls", "initial-advertise-peer-urls"];

/// A host that has moved, and where to.
pub struct Move<'a> {
    pub moved: MovedHost<'a>,
    pub to: Addresses,
}

pub fn is_address_setting(key: &str) -> bool {
    LISTEN_KEYS.contains(&key) || ADVERTISE_KEYS.contains(&key) || key == "initial-cluster"
}

/// Chooses each host's new addresses, by the same rules as for a new member.
pub fn choose_destinations<'a>(
    inputs: &Inputs<'a>,
    findings: &mut Findings,
    moved: Vec<MovedHost<'a>>,
) -> Option<Vec<Move<'a>>> {
    let has_moved = |host: &String| moved.iter().any(|one| one.host.name == host);
    let is_there = |observed: &&ObservedMember| inputs.host_of(observed).is_some() || observed.status().is_some();
    let members = inputs.cluster.members.iter().filter(is_there);
    let staying = members.filter(|observed| !observed.host.iter().any(has_moved));
    let staying: Vec<Address> =
        staying.filter_map(|observed| Some(observed.member.routable_peer_url()?.address)).collect();
    let listed = |one: &MovedHost<'_>| one.host.spec.stated_address().or(one.host.facts.ssh_address.map(Address::from));
    let others = if staying.is_empty() { moved.iter().filter_map(listed).collect() } else { staying };
    let chosen: Vec<Option<Move<'a>>> =
        moved.into_iter().map(|one| Move::choose(inputs, findings, one, &others)).collect();
    chosen.into_iter().collect()
}

impl<'a> Move<'a> {
    fn choose(inputs: &Inputs<'_>, findings: &mut Findings, moved: MovedHost<'a>, others: &[Address]) -> Option<Self> {
        let (facts, settings) = (moved.host.facts, moved.configured());
        // A copy may resolve a name to itself, but every name in its config is the original's.
        let is_usable = |address: &Address| {
            address.is_routable()
                && if inputs.cluster.has_copies() { facts.owns(address) } else { facts.answers_to(address) }
        };
        let own = |urls: Vec<Url>| urls.into_iter().map(|url| url.address).find(is_usable);
        let listener = own(settings.listeners(Role::Peer));
        let mut to = choose_addresses(findings, moved.host, own(settings.advertised(Role::Peer)), others)?;
        if moved.keeps_stored_url {
            to.advertised = moved.stored.address.clone();
        }
        if let Some(listener) = listener.filter(|_| moved.host.spec.ip.is_none() && !facts.owns(&to.advertised)) {
            to.listen = listener;
        }
        Some(Self { moved, to })
    }

    pub fn peer_url(&self) -> Url {
        Url { address: self.to.advertised.clone(), ..self.moved.stored.clone() }
    }

    /// Returns each address that the member gives up, with the address of its host that takes over.
    pub fn replacements(&self) -> BTreeMap<Address, Address> {
        let facts = self.moved.host.facts;
        let mut replacements: BTreeMap<Address, Address> = BTreeMap::new();
        for settings in self.all_settings() {
            for lost in Role::BOTH.into_iter().flat_map(|role| facts.lost_listeners(&settings, role)) {
                let is_peers = facts.lost_listeners(&settings, Role::Peer).contains(&lost);
                let nearest = lost.ip().and_then(|ip| on_same_network(ip, &facts.basic_facts.system.addresses));
                replacements.insert(lost, nearest.filter(|_| !is_peers).map_or(self.to.listen.clone(), Address::from));
            }
        }
        // A member that is stored under a name still listens on an IP address, which gives way to the inventory's.
        let listeners = self.moved.configured().listeners(Role::Peer).into_iter().map(|url| url.address);
        let listeners: Vec<Address> = listeners.filter(Address::is_routable).collect();
        if self.moved.host.spec.ip.is_some() && !listeners.contains(&self.to.listen) {
            replacements.extend(listeners.first().map(|old| (old.clone(), self.to.listen.clone())));
        }
        replacements.extend(self.old_peer_addresses().into_iter().map(|old| (old, self.to.listen.clone())));
        replacements
    }

    fn all_settings(&self) -> [Settings; 2] {
        [self.moved.configured(), self.moved.host.facts.instance().map(|found| found.settings()).unwrap_or_default()]
    }

    fn old_peer_addresses(&self) -> BTreeSet<Address> {
        let first = |settings: Settings| settings.advertised(Role::Peer).into_iter().next().map(|url| url.address);
        let advertised = self.all_settings().into_iter().filter_map(first);
        let all = advertised.chain([self.moved.stored.address.clone()]);
        all.filter(|address| address.is_routable() && *address != self.to.advertised).collect()
    }

    /// Returns the settings that name addresses, as they must be once all of `moves` are done.
    pub fn settings(&self, moves: &[Move<'_>]) -> Settings {
        let (configured, replacements, old) = (self.moved.configured(), self.replacements(), self.old_peer_addresses());
        let mut settings = Settings::default();
        for (key, list) in configured.iter().filter(|(key, list)| is_address_setting(key) && !list.is_empty()) {
            let new_address = |address: &Address| {
                let is_advertised = ADVERTISE_KEYS.contains(&key) && old.contains(address);
                if is_advertised { Some(&self.to.advertised) } else { replacements.get(address) }.cloned()
            };
            let rewritten = |entry: &str| match entry.split_once('=').filter(|_| key == "initial-cluster") {
                Some((name, url)) => {
                    let member = moves.iter().find(|one| one.moved.configured().name() == name.trim());
                    let new = |address: &Address| {
                        member
                            .filter(|one| one.old_peer_addresses().contains(address))
                            .map(|one| one.to.advertised.clone())
                    };
                    format!("{name}={}", with_address(url, new))
                }
                None => with_address(entry, new_address),
            };
            let mut seen = BTreeSet::new();
            settings.set(key, joined(list.split(',').map(rewritten).filter(|entry| seen.insert(entry.clone())), ","));
        }
        settings
    }
}

/// Gives a URL the address that `new` returns for its present one. Anything else keeps its spelling.
fn with_address(text: &str, new: impl Fn(&Address) -> Option<Address>) -> String {
    let moved = text.parse::<Url>().ok().and_then(|url| Some(Url { address: new(&url.address)?, ..url }));
    moved.map_or_else(|| text.to_owned(), |url| url.to_string())
}
