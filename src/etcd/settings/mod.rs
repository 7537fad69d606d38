//! etcd's settings by flag name, however they were given.

mod auth_token;
pub mod catalogue;
pub mod translation;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use self::catalogue::is_same_value;
use self::catalogue::literals::parse_integer;
use super::{Feature, Url, Version};
use crate::address::Address;
use crate::problem::Problem;
use crate::wording::bytes;

/// etcd's two ports, each with its own URLs and TLS files.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Client,
    Peer,
}

impl Role {
    pub const BOTH: [Self; 2] = [Self::Client, Self::Peer];

    /// Returns this port's name for a TLS setting: `cert-file` for the client port, `peer-cert-file` for the peer port.
    pub fn key(self, setting: &str) -> String {
        self.pick(setting.to_owned(), format!("peer-{setting}"))
    }

    pub fn listen_key(self) -> &'static str {
        self.pick("listen-client-urls", "listen-peer-urls")
    }

    pub fn advertise_key(self) -> &'static str {
        self.pick("advertise-client-urls", "initial-advertise-peer-urls")
    }

    pub fn default_port(self) -> u16 {
        self.pick(2379, 2380)
    }

    pub fn port_name(self) -> &'static str {
        self.pick("client", "peer")
    }

    /// The usual stem of this port's certificate and key files.
    pub fn file_stem(self) -> &'static str {
        self.pick("server", "peer")
    }

    pub fn pick<T>(self, client: T, peer: T) -> T {
        if self == Self::Client { client } else { peer }
    }
}

const DEFAULT_QUOTA_BYTES: u64 = 2 << 30;
/// A quota must leave room for one request of the largest size that etcd takes by default.
const QUOTA_HEADROOM_BYTES: u64 = 2 << 20;
const TLS_SETTINGS: [&str; 5] = ["cert-file", "key-file", "ca-file", "trusted-ca-file", "client-cert-auth"];
const IDENTITY_SETTINGS: [&str; 10] = [
    "name",
    "data-dir",
    "listen-client-urls",
    "listen-peer-urls",
    "advertise-client-urls",
    "initial-advertise-peer-urls",
    "initial-cluster",
    "initial-cluster-state",
    "force-new-cluster",
    "config-file",
];

/// Whether scaleup decides this setting for each member.
pub fn is_managed(key: &str) -> bool {
    IDENTITY_SETTINGS.contains(&key) || TLS_SETTINGS.contains(&key.strip_prefix("peer-").unwrap_or(key))
}

/// Whether a member's setting goes into a config that scaleup writes. etcd refuses discovery beside a member list.
pub fn is_carried_over(key: &str) -> bool {
    !is_managed(key) && !key.starts_with("discovery")
}

/// Whether the setting names a file that etcd reads, other than its config and the certificates that scaleup places.
pub fn names_a_file(key: &str) -> bool {
    key.ends_with("-file") && !is_managed(key)
}

/// Returns the socket file of a listener such as `unix:///run/etcd/etcd.sock`, or `None` if the listener is not a Unix
/// socket or its path is relative.
pub fn socket_path(url: &str) -> Option<&str> {
    let (scheme, path) = url.trim().split_once("://")?;
    Some(path).filter(|path| scheme.starts_with("unix") && path.starts_with('/'))
}

/// Whether etcd reads this setting only when it starts with no data.
pub fn is_for_first_start(key: &str) -> bool {
    key.starts_with("initial-cluster") || key.starts_with("discovery")
}

pub fn variable_name(key: &str) -> String {
    format!("ETCD_{}", key.to_uppercase().replace('-', "_"))
}

/// Returns the setting that an environment variable stands for, or `None` if it is not a setting. Variables with
/// `PASSWORD` in their name belong to other tools.
pub fn key_of_variable(name: &str) -> Option<String> {
    let key = name.strip_prefix("ETCD_")?.to_lowercase().replace('_', "-");
    // The kubelet gives each pod variables such as `ETCD_PORT` if there is a Service named etcd.
    let is_service_link =
        key.split('-').any(|word| word == "port") && key != "socket-reuse-port" || key.ends_with("service-host");
    (!key.contains("password") && !is_service_link && !["version", "unsupported-arch"].contains(&key.as_str()))
        .then_some(key)
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Settings(BTreeMap<String, String>);

impl Settings {
    pub fn from_environment<'a>(variables: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        let set = variables.into_iter().filter(|(_, value)| !value.is_empty());
        set.filter_map(|(name, value)| Some((key_of_variable(name)?, value.to_owned()))).collect()
    }

    pub fn from_variables(variables: &BTreeMap<String, String>) -> Self {
        Self::from_environment(variables.iter().map(|(name, value)| (name.as_str(), value.as_str())))
    }

    /// Reads `--key=value`, `--key value` and a bare `--switch`, with one dash or two.
    pub fn from_flags(words: &[String]) -> Self {
        let mut words = words.iter().peekable();
        let mut settings = Self::default();
        while let Some(word) = words.next() {
            let Some(flag) = word.strip_prefix('-').map(|flag| flag.trim_start_matches('-')) else { continue };
            match flag.split_once('=') {
                Some((key, value)) => settings.set(key, value),
                None => settings.set(flag, words.next_if(|next| !next.starts_with('-')).map_or("true", String::as_str)),
            }
        }
        settings
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str).filter(|value| !value.is_empty())
    }

    pub fn set(&mut self, key: &str, value: impl ToString) {
        self.0.insert(key.to_owned(), value.to_string());
    }

    pub fn is_on(&self, key: &str) -> bool {
        self.get(key).is_some_and(|value| ["true", "t", "1"].contains(&value.to_lowercase().as_str()))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(key, value)| (key.as_str(), value.as_str()))
    }

    pub fn overlaid_with(mut self, other: &Self) -> Self {
        self.0.extend(other.0.clone());
        self
    }

    pub fn filtered(&self, keep: impl Fn(&str, &str) -> bool) -> Self {
        self.iter()
            .filter(|(key, value)| keep(key, value))
            .map(|(key, value)| (key.to_owned(), value.to_owned()))
            .collect()
    }

    /// Returns the database size at which etcd raises the NOSPACE alarm, or `None` if there is no limit.
    pub fn quota_bytes(&self) -> Option<u64> {
        match self.get("quota-backend-bytes").and_then(parse_integer).unwrap_or(0) {
            0 => Some(DEFAULT_QUOTA_BYTES),
            bytes => bytes.try_into().ok(),
        }
    }

    /// Fails if a member with these settings and a database of this size would raise the NOSPACE alarm at once.
    pub fn check_quota(&self, db_bytes: u64) -> Result<(), Problem> {
        let least = db_bytes.saturating_add(QUOTA_HEADROOM_BYTES);
        let Some(quota) = self.quota_bytes().filter(|quota| *quota < least) else { return Ok(()) };
        let cause = format!(
            "quota-backend-bytes would be {quota} ({}), which leaves no room for writes: the database takes {}",
            bytes(quota),
            bytes(db_bytes)
        );
        let roomy = least.saturating_mul(2).max(DEFAULT_QUOTA_BYTES);
        Err(Problem::new(cause).remedy(format!(
            "It is in bytes. Set quota-backend-bytes in etcd_settings to well over {least}, such as {roomy} ({}).",
            bytes(roomy)
        )))
    }

    /// Whether the setting has this value, in any spelling. An empty `value` matches a setting that is unset.
    pub fn has_value(&self, key: &str, value: &str) -> bool {
        is_same_value(key, self.get(key).unwrap_or_default(), value)
    }

    pub fn name(&self) -> &str {
        self.get("name").unwrap_or("default")
    }

    /// The listen URLs as written, since some may be Unix sockets.
    pub fn listen_text(&self, role: Role) -> String {
        self.get(role.listen_key()).map_or_else(|| default_url(role), str::to_owned)
    }

    pub fn listeners(&self, role: Role) -> Vec<Url> {
        parse_urls(&self.listen_text(role))
    }

    /// Returns the port's listeners on the network, or if it has none, those on loopback.
    pub fn outermost_listeners(&self, role: Role) -> Vec<Url> {
        let (loopback, network): (Vec<Url>, Vec<Url>) =
            self.listeners(role).into_iter().partition(|url| url.address.is_loopback());
        if network.is_empty() { loopback } else { network }
    }

    /// Whether this port has a plain-text listener, on the network or on loopback.
    pub fn has_plaintext(&self, role: Role) -> bool {
        let mut listeners = self.listeners(role);
        if role == Role::Client {
            listeners.extend(parse_urls(self.get("listen-client-http-urls").unwrap_or_default()));
        }
        listeners.iter().any(|url| !url.tls)
    }

    /// Returns the URL at which to reach a port from its own host. Plain text is preferred, as it needs no certificate.
    pub fn local_url(&self, role: Role) -> Option<Url> {
        self.local_url_avoiding(role, |_| false)
    }

    /// Like `local_url`, but an address that the host has lost is the last choice.
    pub fn local_url_avoiding(&self, role: Role, is_lost: impl Fn(&Address) -> bool) -> Option<Url> {
        self.listeners(role)
            .into_iter()
            .min_by_key(|url| (is_lost(&url.address), url.tls))
            .map(|url| url.dialled_locally())
    }

    /// The advertised URLs as written, or etcd's default.
    pub fn advertise_text(&self, role: Role) -> String {
        self.get(role.advertise_key()).map_or_else(|| default_url(role), str::to_owned)
    }

    pub fn advertised(&self, role: Role) -> Vec<Url> {
        parse_urls(self.get(role.advertise_key()).unwrap_or_default())
    }

    /// Whether this etcd is set up to have peers, unlike an instance that only advertises localhost.
    pub fn has_routable_peer_url(&self) -> bool {
        self.advertised(Role::Peer).iter().any(|url| url.address.is_routable())
    }

    /// Whether these look like a cluster member's settings: they have a certificate, or an address beyond loopback. No
    /// package's default config has either.
    pub fn are_a_members(&self) -> bool {
        let is_opened = |role: &Role| {
            self.get(&role.key("cert-file")).is_some()
                || self.listeners(*role).iter().any(|url| !url.address.is_loopback())
        };
        self.has_routable_peer_url() || Role::BOTH.iter().any(is_opened)
    }

    /// Returns the DNS SRV names under which etcd looks up its peers: first with TLS, then without.
    pub fn discovery_services(&self, domain: &Address) -> [String; 2] {
        let suffix = self.get("discovery-srv-name").map(|name| format!("-{name}")).unwrap_or_default();
        ["-ssl", ""].map(|security| format!("_etcd-server{security}{suffix}._tcp.{domain}"))
    }

    pub fn initial_peer_urls(&self) -> impl Iterator<Item = &str> {
        self.get("initial-cluster").unwrap_or_default().split(',').filter_map(|entry| Some(entry.split_once('=')?.1))
    }

    pub fn trust_file(&self, role: Role) -> Option<&str> {
        self.get(&role.key("trusted-ca-file")).or_else(|| self.get(&role.key("ca-file")))
    }

    pub fn demands_certificates(&self, role: Role, version: Version) -> bool {
        let implying = if version.has(Feature::TrustImpliesClientAuth) { "trusted-ca-file" } else { "ca-file" };
        self.is_on(&role.key("client-cert-auth")) || self.get(&role.key(implying)).is_some()
    }
}

impl FromIterator<(String, String)> for Settings {
    fn from_iter<I: IntoIterator<Item = (String, String)>>(pairs: I) -> Self {
        Self(pairs.into_iter().collect())
    }
}

fn default_url(role: Role) -> String {
    format!("http://localhost:{}", role.default_port())
}

fn parse_urls(list: &str) -> Vec<Url> {
    list.split(',').filter_map(|url| url.parse().ok()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flags_come_in_three_forms() {
        let settings =
            Settings::from_flags(&["--name=a", "-data-dir", "/d", "--debug", "--cors", "*"].map(String::from));
        assert_eq!(
            settings.iter().collect::<Vec<_>>(),
            [("cors", "*"), ("data-dir", "/d"), ("debug", "true"), ("name", "a")]
        );
    }

    #[test]
    fn the_meaning_of_a_ca_file_flips_at_3_4() {
        for (variable, before, after) in [("ETCD_CA_FILE", true, false), ("ETCD_TRUSTED_CA_FILE", false, true)] {
            let settings = Settings::from_environment([(variable, "/ca")]);
            let demands = |version: &str| settings.demands_certificates(Role::Client, version.parse().unwrap());
            assert_eq!((demands("3.3.15"), demands("3.4.0")), (before, after), "{variable}");
        }
    }
}
