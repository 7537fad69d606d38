//! Gives a new member every listener that all members have, and a rebuilt member those that it had.

use std::net::IpAddr;

use super::paths::new_members_path;
use super::reference_member::{ReferenceMember, ReferenceMembers};
use crate::address::Address;
use crate::etcd::settings::socket_path;
use crate::etcd::{Role, Url};
use crate::plan::Endpoint;
use crate::plan::findings::Findings;
use crate::plan::member_config::copy_layout::{Layout, NewMemberIdentity};
use crate::problem::Problem;

/// Two addresses count as being on one network if this many of their leading bits agree.
const IPV4_NETWORK_BITS: u32 = 16;
const IPV6_NETWORK_BITS: u32 = 64;

#[derive(Clone, PartialEq)]
enum Listener {
    Tcp(Url),
    /// A Unix socket's URL, as text.
    Socket(String),
    /// A listener on a network where the new member has no address. Only its scheme and port are compared.
    Unreachable {
        tls: bool,
        port: u16,
    },
}

impl Listener {
    fn has_tls(&self) -> bool {
        match self {
            Self::Tcp(Url { tls, .. }) | Self::Unreachable { tls, .. } => *tls,
            Self::Socket(text) => text.starts_with("unixs:"),
        }
    }
}

/// Works out one new member's listeners.
pub struct Listeners<'a> {
    pub references: &'a ReferenceMembers<'a>,
    pub new_member: &'a NewMemberIdentity<'a>,
    pub layout: &'a Layout<'a>,
}

impl Listeners<'_> {
    /// Translates a comma-separated `list` of the reference member's listeners into the new member's.
    fn moved(&self, reference: &ReferenceMember<'_>, list: &str) -> Vec<Listener> {
        let mut listeners = Vec::new();
        for text in list.split(',').map(str::trim).filter(|text| !text.is_empty()) {
            match text.parse::<Url>() {
                Ok(url) => listeners.extend(self.moved_url(reference, url)),
                Err(()) => listeners.push(Listener::Socket(self.moved_socket(reference, text))),
            }
        }
        listeners
    }

    fn moved_socket(&self, reference: &ReferenceMember<'_>, text: &str) -> String {
        match socket_path(text).and_then(|path| Some((path, new_members_path(reference, path, self.layout)?))) {
            Some((path, moved)) => text.replacen(path, &moved, 1),
            None => reference.substitutions.apply(text),
        }
    }

    fn moved_url(&self, reference: &ReferenceMember<'_>, url: Url) -> Vec<Listener> {
        let (host, listen) = (self.new_member.host, &self.new_member.addresses.listen);
        let at = |address: &Address| Listener::Tcp(Url { address: address.clone(), ..url.clone() });
        let loopback = Listener::Tcp(Url::loopback(url.tls, url.port));
        if url.address.is_wildcard() && host.spec.ip.is_some() && self.references.own.is_none() {
            // The inventory names the address to listen on, so that and loopback replace the wildcard.
            return vec![at(listen), loopback];
        }
        if url.address.is_loopback() && url.address.ip().is_none() {
            return vec![loopback];
        }
        if url.address.is_loopback() || url.address.is_wildcard() {
            return vec![Listener::Tcp(url)];
        }
        let peers =
            reference.settings.listeners(Role::Peer).into_iter().chain(reference.settings.advertised(Role::Peer));
        let mut main_addresses: Vec<Address> =
            peers.map(|peer| peer.address).filter(|one| reference.host.facts.owns(one)).collect();
        if main_addresses.is_empty() {
            main_addresses.push(url.address.clone());
        }
        if main_addresses.first() == Some(&url.address) || !reference.host.facts.owns(&url.address) {
            return vec![at(listen)];
        }
        let nearest = url.address.ip().and_then(|ip| on_same_network(ip, &host.facts.basic_facts.system.addresses));
        vec![nearest.map_or(Listener::Unreachable { tls: url.tls, port: url.port }, |ip| at(&ip.into()))]
    }

    /// Translates the reference member's client or peer listeners. `main` is the listener that the new member must
    /// have.
    fn moved_for_role(&self, reference: &ReferenceMember<'_>, role: Role, main: &Url) -> Vec<Listener> {
        let urls = reference.settings.listeners(role);
        let main_port =
            urls.iter().min_by_key(|url| (url.address.is_loopback(), url.tls != main.tls)).map(|url| url.port);
        let is_on_network = urls.iter().any(|url| !url.address.is_loopback() && url.tls == main.tls);
        let has_main_scheme = urls.iter().any(|url| url.tls == main.tls);
        let mut listeners = self.moved(reference, &reference.settings.listen_text(role));
        for listener in &mut listeners {
            if let Listener::Tcp(url) = listener
                && Some(url.port) == main_port
            {
                // A member that is yet to be converted may not use the new member's scheme. Its listener then shows
                // only that loopback is served, and takes the scheme of `main`.
                (url.port, url.tls) = (main.port, if has_main_scheme { url.tls } else { main.tls });
            }
        }
        listeners.retain(|listener| {
            (role == Role::Client || is_on_network) && (has_main_scheme || listener.has_tls() == main.tls)
        });
        listeners
    }

    fn shared(&self, listeners_of: impl Fn(&ReferenceMember<'_>) -> Vec<Listener>) -> Vec<Listener> {
        let lists: Vec<Vec<Listener>> = self.references.sharers().iter().map(listeners_of).collect();
        let mut shared = Vec::new();
        for listener in lists.iter().flatten() {
            if !shared.contains(listener) && lists.iter().all(|list| list.iter().any(|own| serves(own, listener))) {
                shared.push(listener.clone());
            }
        }
        shared
    }
}

fn serves(listener: &Listener, other: &Listener) -> bool {
    match (listener, other) {
        (Listener::Tcp(url), Listener::Tcp(other)) => url.serves(other),
        _ => listener == other,
    }
}

pub fn on_same_network(theirs: IpAddr, reachable_hosts: &[IpAddr]) -> Option<IpAddr> {
    let common_bits = |own: &IpAddr| match (own, theirs) {
        (IpAddr::V4(own), IpAddr::V4(theirs)) => {
            Some((own.to_bits() ^ theirs.to_bits()).leading_zeros()).filter(|bits| *bits >= IPV4_NETWORK_BITS)
        }
        (IpAddr::V6(own), IpAddr::V6(theirs)) => {
            Some((own.to_bits() ^ theirs.to_bits()).leading_zeros()).filter(|bits| *bits >= IPV6_NETWORK_BITS)
        }
        _ => None,
    };
    reachable_hosts.iter().filter_map(|own| Some((common_bits(own)?, *own))).max().map(|(_, own)| own)
}

/// Merges overlapping listeners. A port that is bound on the wildcard address can't also be bound on a single address,
/// so all its listeners get the wildcard.
fn without_overlaps(listeners: &[Listener]) -> Vec<Listener> {
    let wildcard_on = |port: u16| {
        listeners.iter().find_map(|listener| match listener {
            Listener::Tcp(url) if url.port == port && url.address.is_wildcard() => Some(url.address.clone()),
            _ => None,
        })
    };
    let mut result = Vec::new();
    for listener in listeners {
        let listener = match listener {
            Listener::Tcp(url) => {
                Listener::Tcp(Url { address: wildcard_on(url.port).unwrap_or(url.address.clone()), ..url.clone() })
            }
            other => other.clone(),
        };
        if !result.contains(&listener) {
            result.push(listener);
        }
    }
    result
}

/// Adds the inherited listeners to `endpoint`, which already has those that its advertised URLs need.
pub fn add_listeners(findings: &mut Findings, listeners: &Listeners<'_>, role: Role, endpoint: &mut Endpoint) {
    let main = &endpoint.local_url;
    let mut shared = listeners.shared(|reference| listeners.moved_for_role(reference, role, main));
    let has_certificate = main.tls || listeners.references.all_have(&role.key("auto-tls"));
    shared.retain(|listener| has_certificate || !listener.has_tls());
    let needed = endpoint.listen_urls.iter().filter_map(|url| url.parse().ok()).map(Listener::Tcp);
    endpoint.listen_urls = localized_listener(findings, listeners, role.listen_key(), needed.chain(shared).collect());
}

/// Returns the new member's value for a setting such as `listen-metrics-urls`. It is empty if the members have no
/// listener in common.
pub fn shared_listeners(findings: &mut Findings, listeners: &Listeners<'_>, key: &str) -> String {
    let shared =
        listeners.shared(|reference| listeners.moved(reference, reference.settings.get(key).unwrap_or_default()));
    localized_listener(findings, listeners, key, shared).join(",")
}

fn localized_listener(
    findings: &mut Findings,
    listeners: &Listeners<'_>,
    key: &str,
    all: Vec<Listener>,
) -> Vec<String> {
    let mut texts = Vec::new();
    for listener in without_overlaps(&all) {
        match listener {
            Listener::Tcp(url) => texts.push(url.to_string()),
            Listener::Socket(text) => texts.push(text),
            Listener::Unreachable { port, .. } => {
                let cause = format!("the members' {key} has port {port} on a network where this host has no address");
                findings.warn(Problem::new(cause).at(listeners.new_member.host.name));
            }
        }
    }
    texts
}
