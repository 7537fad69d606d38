//! Finds certificates and keys on the hosts, and holds the keys apart from the facts.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use secrecy::{ExposeSecret, SecretSlice};

use super::beginnings::{Beginnings, Places};
use super::facts::RoleCertificates;
use super::{KeyPlace, KnownAuthority};
use crate::etcd::{Password, Role, Settings};
use crate::host::{CaRotation, Host, Installation, Rolling, StaleTrust, StoredFile, Unfinished};
use crate::pki::{Allowed, Authority, Certificate, Identity, PrivateKey};
use crate::problem::{Problem, Result};
use crate::spec::{MemberWish, Wish};

/// Where installers keep a CA certificate, with its key beside it.
const USUAL_CA_FILES: [&str; 6] = [
    "/etc/etcd/ca/ca.crt",
    "/etc/etcd/ca.crt",
    "/etc/etcd/pki/ca.crt",
    "/etc/etcd/tls/ca.crt",
    "/etc/ssl/etcd/ssl/ca.pem",
    "/etc/kubernetes/pki/etcd/ca.crt",
];

/// In the folder of a member's certificates: a new CA and its key, until the old one is dropped.
pub const NEXT_CA: &str = "ca/next";

pub(super) struct HostFiles {
    files: BTreeMap<String, StoredFile>,
    ca_files: BTreeSet<String>,
    places: Places,
    /// By their options in `auth-token`.
    token_key_files: Vec<(String, String)>,
}

pub struct Keyring {
    pub(super) authorities: Vec<Certificate>,
    authority_keys: Vec<(KeyPlace, PrivateKey)>,
    pub(super) identities: Vec<(String, Role, Identity)>,
    pub(super) root_identity: Option<Identity>,
    pub(super) root_password: Option<Arc<Password>>,
    /// What each host asks of a client's certificate, beyond its CA.
    pub(super) allowed_clients: Vec<Allowed>,
    token_keys: BTreeMap<(String, String), SecretSlice<u8>>,
}

pub(super) async fn read_files(
    host: &Host,
    installation: Option<&Installation>,
    wish: &MemberWish,
) -> Result<HostFiles> {
    let mut ca_files: BTreeSet<String> = USUAL_CA_FILES.map(str::to_owned).into();
    ca_files.extend(wish.conf_dir.iter().map(|folder| format!("{folder}/ca/ca.crt")));
    let mut paths = [StaleTrust::PATH, Unfinished::PATH, Rolling::PATH, CaRotation::PATH].map(str::to_owned).to_vec();
    for [certificate, key, trust] in Role::BOTH.map(|role| configured_paths(installation, role)) {
        let folders = trust.iter().chain(&certificate).filter_map(|path| Some(path.rsplit_once('/')?.0));
        ca_files.extend(folders.flat_map(|folder| ["ca", "ca/ca", NEXT_CA].map(|stem| format!("{folder}/{stem}.crt"))));
        ca_files.extend(trust);
        paths.extend(certificate.into_iter().chain(key));
    }
    paths.extend(ca_files.iter().flat_map(|file| key_paths(file).into_iter().chain([file.clone()])));
    let token_key_files = installation.map(token_key_files).unwrap_or_default();
    paths.extend(token_key_files.iter().map(|(_, path)| path.clone()));
    let places = Places::on(&host.name, wish, installation);
    paths.extend(places.all());
    let files = host.read_files(&paths.iter().map(String::as_str).collect::<Vec<_>>()).await?;
    Ok(HostFiles { files, ca_files, places, token_key_files })
}

fn token_key_files(installation: &Installation) -> Vec<(String, String)> {
    let readable = |(option, path): (&str, &str)| (option.to_owned(), installation.readable_path(path));
    installation.settings().token_key_files().into_iter().map(readable).collect()
}

fn allowed_clients(settings: &Settings) -> Allowed {
    let names = settings.get("client-cert-allowed-hostname").unwrap_or_default().split(',');
    Allowed { names: names.filter_map(|name| name.parse().ok()).collect(), ..Allowed::default() }
}

/// The role's certificate, key and trusted CA.
fn configured_paths(installation: Option<&Installation>, role: Role) -> [Option<String>; 3] {
    let Some(installation) = installation else { return Default::default() };
    let settings = installation.settings();
    [settings.get(&role.key("cert-file")), settings.get(&role.key("key-file")), settings.trust_file(role)]
        .map(|path| Some(installation.readable_path(path?)))
}

fn key_paths(ca_file: &str) -> [String; 2] {
    let stem = ca_file.rsplit_once('.').map_or(ca_file, |(stem, _)| stem);
    [format!("{stem}.key"), format!("{stem}-key.pem")]
}

/// The file that a CA's certificate usually has, beside its key.
pub fn certificate_beside(key_file: &str) -> Option<String> {
    let with = |ending: &str, other: &str| Some(format!("{}{other}", key_file.strip_suffix(ending)?));
    with(".key", ".crt").or_else(|| with("-key.pem", ".pem"))
}

impl HostFiles {
    pub(super) fn has_stale_trust(&self, installation: Option<&Installation>) -> bool {
        let mark = self.files.get(StaleTrust::PATH).zip(installation.and_then(|found| found.process.as_ref()));
        mark.is_some_and(|(file, process)| StaleTrust::names(&file.content, process.pid))
    }

    pub(super) fn unfinished(&self) -> Option<Unfinished> {
        Unfinished::parse(&self.files.get(Unfinished::PATH)?.content)
    }

    pub(super) fn rolling(&self) -> Option<Rolling> {
        Rolling::parse(&self.files.get(Rolling::PATH)?.content)
    }

    pub(super) fn ca_rotation(&self) -> Option<CaRotation> {
        CaRotation::parse(&self.files.get(CaRotation::PATH)?.content)
    }

    pub(super) fn beginnings(&self) -> Beginnings {
        self.places.read(&self.files)
    }

    pub(super) fn unreadable_token_key(&self) -> Option<String> {
        self.token_key_files.iter().map(|(_, path)| path).find(|path| self.token_key(path).is_none()).cloned()
    }

    /// Files are read as text, which an HMAC key of raw bytes doesn't survive.
    fn token_key(&self, path: &str) -> Option<&[u8]> {
        self.files.get(path).map(|file| &file.content[..]).filter(|content| content.is_ascii())
    }

    fn certificates(&self, path: Option<&String>) -> Vec<Certificate> {
        path.and_then(|path| Certificate::parse_all(&self.files.get(path)?.content).ok()).unwrap_or_default()
    }

    fn key(&self, path: &str) -> Option<PrivateKey> {
        PrivateKey::parse(&self.files.get(path)?.content).ok()
    }
}

impl Keyring {
    /// Holds a spare CA from the start, so that the planner can choose a new one and stay pure.
    pub(super) fn new(wish: &Wish, spare: Authority) -> Self {
        let supplied = wish
            .members
            .values()
            .filter_map(|member| member.certificates.as_ref())
            .flat_map(|supplied| &supplied.trust);
        let operators = || [&wish.authority].into_iter().chain(wish.orders.goal.saved_authorities());
        let keys = operators().filter_map(|authority| Some((KeyPlace::Operator, authority.key.clone()?)));
        let certificates = operators().flat_map(|authority| &authority.certificates).chain(supplied);
        Self {
            authorities: certificates.cloned().chain([spare.certificate]).collect(),
            authority_keys: keys.chain([(KeyPlace::Spare, spare.key)]).collect(),
            identities: Vec::new(),
            root_identity: wish.root.identity.clone(),
            root_password: wish.root.password.clone().map(|secret| Arc::new(Password::new(secret))),
            allowed_clients: wish.members.values().map(|member| allowed_clients(&member.settings)).collect(),
            token_keys: BTreeMap::new(),
        }
    }

    /// Keeps a host's keys, and gives back its client and peer certificates.
    pub(super) fn absorb(
        &mut self,
        host: &str,
        installation: Option<&Installation>,
        found: &HostFiles,
    ) -> (RoleCertificates, RoleCertificates) {
        self.allowed_clients.extend(installation.map(|found| allowed_clients(&found.settings())));
        for (option, path) in &found.token_key_files {
            self.token_keys
                .extend(found.token_key(path).map(|key| ((host.to_owned(), option.clone()), key.to_vec().into())));
        }
        for file in &found.ca_files {
            self.authorities.extend(found.certificates(Some(file)));
            let keys = key_paths(file).into_iter().filter_map(|path| Some((found.key(&path)?, path)));
            self.authority_keys.extend(keys.map(|(key, path)| (KeyPlace::Host { host: host.to_owned(), path }, key)));
        }
        (Role::BOTH.map(|role| {
            let [certificate, key, trust] = configured_paths(installation, role);
            let chain = found.certificates(certificate.as_ref());
            let identity = key.and_then(|path| Identity::new(chain.clone(), found.key(&path)?).ok());
            self.identities.extend(identity.map(|identity| (host.to_owned(), role, identity)));
            RoleCertificates { chain, trust: found.certificates(trust.as_ref()) }
        }))
        .into()
    }

    pub(super) fn known_authorities(&self) -> Vec<KnownAuthority> {
        let mut known: Vec<KnownAuthority> = Vec::new();
        for certificate in self.authorities.iter().filter(|certificate| certificate.is_ca) {
            if known.iter().all(|seen| seen.certificate != *certificate) {
                let keys = self
                    .authority_keys
                    .iter()
                    .filter(|(_, key)| key.belongs_to(certificate))
                    .map(|(place, _)| place.clone());
                known.push(KnownAuthority { certificate: certificate.clone(), keys: keys.collect() });
            }
        }
        known
    }

    pub fn authority(&self, certificate: &Certificate) -> Result<Authority> {
        let (_, key) = (self.authority_keys.iter().find(|(_, key)| key.belongs_to(certificate)))
            .ok_or_else(|| Problem::new(format!("the key of the CA {} was not found", certificate.subject)))?;
        Ok(Authority { certificate: certificate.clone(), key: key.clone() })
    }

    pub fn identity(&self, host: &str, role: Role) -> Option<&Identity> {
        self.identities.iter().find(|(owner, kind, _)| owner == host && *kind == role).map(|(.., identity)| identity)
    }

    pub fn identities_of(&self, host: &str) -> Vec<Identity> {
        Role::BOTH.iter().filter_map(|role| self.identity(host, *role)).cloned().collect()
    }

    /// The content of a key file that a host's `auth-token` names, by its option.
    pub fn token_key(&self, host: &str, option: &str) -> Option<&[u8]> {
        self.token_keys.get(&(host.to_owned(), option.to_owned())).map(ExposeSecret::expose_secret)
    }
}
