//! The URLs that etcd listens on and advertises.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr};
use std::str::FromStr;

use crate::address::Address;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Url {
    pub tls: bool,
    pub address: Address,
    pub port: u16,
}

impl Url {
    pub fn loopback(tls: bool, port: u16) -> Self {
        Self { tls, address: IpAddr::from(Ipv4Addr::LOCALHOST).into(), port }
    }

    /// Whether a listener at this URL accepts connections that arrive as `other`.
    pub fn serves(&self, other: &Self) -> bool {
        self.tls == other.tls
            && self.port == other.port
            && (self.address.is_wildcard() || self.address == other.address)
    }

    /// Where to dial this listener from its own host.
    pub fn dialled_locally(&self) -> Self {
        if self.address.is_wildcard() { Self::loopback(self.tls, self.port) } else { self.clone() }
    }
}

impl FromStr for Url {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let (scheme, rest) = text.trim().split_once("://").ok_or(())?;
        let (host, port) = rest.trim_end_matches('/').rsplit_once(':').ok_or(())?;
        let host = if host.is_empty() { "0.0.0.0" } else { host };
        let tls = match scheme {
            "http" => false,
            "https" => true,
            _ => return Err(()),
        };
        Ok(Self { tls, address: host.parse()?, port: port.parse().map_err(drop)? })
    }
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}", if self.tls { "https" } else { "http" }, self.address.with_port(self.port))
    }
}

serialize_as_text!(Url);
deserialize_from_text!(Url);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ipv6_is_bracketed_and_compared_in_canonical_form() {
        let long: Url = "https://[2001:0db8:0:0:0:0:0:1]:2380".parse().unwrap();
        assert_eq!(long.to_string(), "https://[2001:db8::1]:2380");
        assert_eq!(long, "https://[2001:db8::1]:2380".parse().unwrap());
    }
}
