//! Chooses the address that a member listens on and the one it advertises.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr};

use crate::address::Address;
use crate::etcd::Url;
use crate::plan::findings::Findings;
use crate::plan::membership::classify::ReachableHost;
use crate::plan::{Blocker, ConfigBlocker};
use crate::wording::{enumerated, joined};

#[derive(Clone)]
pub struct Addresses {
    pub listen: Address,
    pub advertised: Address,
    /// The source addresses of its connections to the other members. etcd checks them against the peer certificate.
    pub sources: BTreeSet<Address>,
}

impl Addresses {
    /// The addresses of an etcd that has no peers and is not on the network.
    pub fn loopback() -> Self {
        let address = Address::from(IpAddr::from(Ipv4Addr::LOCALHOST));
        Self { listen: address.clone(), advertised: address, sources: BTreeSet::new() }
    }

    /// The advertised URL and the local one.
    pub fn urls(&self, tls: bool, port: u16) -> (Url, Url) {
        [&self.advertised, &self.listen].map(|address| Url { tls, address: address.clone(), port }).into()
    }
}

/// Chooses the addresses: from the inventory, else the address already `in_use`, else the one that routes to
/// `others`.
pub fn choose_addresses(
    findings: &mut Findings,
    host: ReachableHost<'_>,
    in_use: Option<Address>,
    others: &[Address],
) -> Option<Addresses> {
    let routes = host
        .facts
        .disk_facts
        .iter()
        .flat_map(|disk_facts| others.iter().filter_map(|other| disk_facts.sources.get(other)));
    let sources: BTreeSet<Address> = routes.copied().map(Address::from).filter(Address::is_routable).collect();
    let unclear = |why: String| Blocker::from(ConfigBlocker::UnclearAddress { host: host.name.to_owned(), why });
    let advertised = host.spec.stated_address().or(in_use);
    let listen = match (host.spec.ip.map(Address::from), advertised.clone().filter(|address| host.facts.owns(address)))
    {
        (Some(ip), _) if !host.facts.owns(&ip) => {
            return findings.block(ConfigBlocker::AddressNotLocal { host: host.name.to_owned(), address: ip });
        }
        (Some(ip), _) | (None, Some(ip)) => ip,
        (None, None) => match sources.iter().collect::<Vec<_>>()[..] {
            [only] => only.clone(),
            [] => return findings.block(unclear(format!("it has no route to {}", joined(others, " or ")))),
            _ => {
                return findings.block(unclear(format!("it reaches the other hosts from {}", enumerated(&sources))));
            }
        },
    };
    Some(Addresses { advertised: advertised.unwrap_or_else(|| listen.clone()), listen, sources })
}
