//! One entry of a client's endpoint list, with or without a scheme and a port.

use crate::address::Address;
use crate::etcd::Url;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    /// Whether the scheme is https, or `None` if the entry has no scheme.
    pub tls: Option<bool>,
    pub address: Address,
    pub port: Option<u16>,
}

impl Endpoint {
    pub fn parse(text: &str) -> Option<Self> {
        let with_port = |url: Url, tls| Self { tls, address: url.address, port: Some(url.port) };
        let (tls, place) = match text.split_once("://") {
            Some(("https", rest)) => (Some(true), rest),
            Some(("http", rest)) => (Some(false), rest),
            Some(_) => return None,
            None => (None, text),
        };
        let place = place.split('/').next()?;
        match place.parse() {
            Ok(address) => Some(Self { tls, address, port: None }),
            Err(()) => Some(with_port(format!("http://{place}").parse().ok()?, tls)),
        }
    }

    /// Finds every word that could be an endpoint, in a file of unknown format.
    pub fn all_in(text: &str) -> Vec<Self> {
        let words = text.split(|c: char| !c.is_ascii_alphanumeric() && !"._-:/[]".contains(c));
        let parse = |word: &str| {
            let unlisted = word.trim_start_matches('[').trim_end_matches(']');
            Self::parse(word).or_else(|| Self::parse(unlisted))
        };
        words.filter_map(parse).collect()
    }
}
