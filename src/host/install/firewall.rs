//! Opens etcd's ports in firewalld or ufw.

use std::collections::BTreeSet;
use std::net::IpAddr;

use crate::address::Address;
use crate::host::Host;
use crate::host::exec::{Records, Script};
use crate::model::Firewall;
use crate::problem::{Problem, Result};

const FIND: Script = Script::reading(source!("find_firewall.sh"), 60);
const ZONES: Script = Script::reading(source!("firewall_zones.sh"), 120);
const OPEN: Script = Script::changing(source!("open_ports.sh"), 180);

impl Host {
    pub async fn active_firewall(&self) -> Result<Option<Firewall>> {
        let records = self.run(FIND, &[]).await?;
        Ok([Firewall::Firewalld, Firewall::Ufw].into_iter().find(|firewall| records.has(&firewall.to_string())))
    }

    /// Opens the ports, both now and permanently. With ufw they are opened on the address that etcd listens on, and
    /// with firewalld in the zones that traffic from `peers` arrives in. Returns true if a rule had to be added.
    pub async fn open_ports(
        &self,
        firewall: Firewall,
        ports: [u16; 2],
        listener: &Address,
        peers: &BTreeSet<Address>,
    ) -> Result<bool> {
        let explain = |problem: Problem| {
            problem
                .context(format!("{firewall} can't open the ports"))
                .remedy("Open them yourself, and unset etcd_manage_firewall.")
        };
        let places = match firewall {
            Firewall::Ufw => [listener.to_string()].into(),
            Firewall::Firewalld => self.zones(listener, peers).await.map_err(explain)?,
        };
        let words: Vec<String> =
            [firewall.to_string()].into_iter().chain(ports.map(|port| port.to_string())).chain(places).collect();
        let records = self.run(OPEN, &words.iter().map(String::as_str).collect::<Vec<_>>()).await.map_err(explain)?;
        Ok(records.has("changed"))
    }

    async fn zones(&self, listener: &Address, peers: &BTreeSet<Address>) -> Result<BTreeSet<String>> {
        let words: Vec<String> = [listener].into_iter().chain(peers).map(Address::to_string).collect();
        let records = self.run(ZONES, &words.iter().map(String::as_str).collect::<Vec<_>>()).await?;
        let zones = Zones::parse(&records);
        let arrival = |peer: Records| zones.of(peer.text("peer").parse().ok(), peer.text("interface"));
        let mut arrivals: Vec<Option<&str>> = records.sections("peer").map(arrival).collect();
        if arrivals.is_empty() {
            arrivals.push(zones.of(None, records.text("own_interface")));
        }
        Ok(arrivals.into_iter().flatten().map(str::to_owned).collect())
    }
}

/// The sources and interfaces by which firewalld assigns packets to zones, each paired with its zone.
#[derive(Default)]
struct Zones<'a> {
    sources: Vec<(&'a str, &'a str)>,
    interfaces: Vec<(&'a str, &'a str)>,
    default: &'a str,
}

impl<'a> Zones<'a> {
    fn parse(records: &'a Records) -> Self {
        let pairs = |key| records.all(key).filter_map(|pair| pair.split_once(' ')).collect();
        Self { sources: pairs("by_source"), interfaces: pairs("by_interface"), default: records.text("default") }
    }

    /// The zone that a sender's packets arrive in. Returns `None` if the sender's address is in the drop or block zone,
    /// since opening that zone would let in every other blocked sender.
    fn of(&self, sender: Option<IpAddr>, interface: &str) -> Option<&'a str> {
        let by_source = self.sources.iter().filter(|(network, _)| sender.is_some_and(|ip| contains(network, ip)));
        let by_interface = || {
            let is_it = |name: &str| {
                name == interface || name.strip_suffix('+').is_some_and(|stem| interface.starts_with(stem))
            };
            self.interfaces.iter().find(|(name, _)| is_it(name)).map_or(self.default, |(_, zone)| *zone)
        };
        // If several zones match, firewalld takes the first by name.
        match by_source.map(|(_, zone)| *zone).min() {
            Some("drop" | "block") => None,
            zone => Some(zone.unwrap_or_else(by_interface)),
        }
    }
}

/// `network` is an address, with or without a prefix length or a mask.
fn contains(network: &str, ip: IpAddr) -> bool {
    let bits = |ip: IpAddr| match ip {
        IpAddr::V4(ip) => u128::from(ip.to_bits()) << 96,
        IpAddr::V6(ip) => ip.to_bits(),
    };
    let (base, length) = network.split_once('/').unwrap_or((network, "128"));
    let length = length.parse().ok().or_else(|| Some(bits(length.parse().ok()?).leading_ones()));
    let base = base.parse::<IpAddr>().ok().filter(|base| base.is_ipv4() == ip.is_ipv4());
    base.zip(length).is_some_and(|(base, length)| (bits(base) ^ bits(ip)).leading_zeros() >= length)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_source_outranks_an_interface_and_that_the_default() {
        let zones = Zones {
            sources: vec![
                ("192.0.2.0/25", "work"),
                ("192.0.2.7", "drop"),
                ("192.0.2.192/255.255.255.192", "home"),
                ("2001:db8::/32", "dmz"),
                ("02:00:00:00:00:01", "trusted"),
            ],
            interfaces: vec![("eth1", "internal"), ("bond+", "external")],
            default: "public",
        };
        for (sender, interface, zone) in [
            ("192.0.2.127", "eth1", Some("work")),
            ("192.0.2.128", "eth1", Some("internal")),
            ("192.0.2.128", "bond0", Some("external")),
            ("192.0.2.128", "eth0", Some("public")),
            ("192.0.2.200", "eth0", Some("home")),
            ("2001:db8::1", "eth0", Some("dmz")),
            ("192.0.2.7", "eth1", None),
        ] {
            assert_eq!(zones.of(sender.parse().ok(), interface), zone, "{sender} on {interface}");
        }
    }
}
