//! Finds certificates and keys on the hosts, and holds the keys apart from the facts.

use std::collections::{BTreeMap, BTreeSet};

use super::facts::RoleCertificates;
use super::{KeyPlace, KnownAuthority};
use crate::etcd::{Role, Route, Url};
use crate::host::{Host, Installation, StaleTrust, StoredFile, Unfinished};
use crate::pki::{self, Authority, Certificate, Identity, PrivateKey, Request, Requirement, Usage};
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

pub(super) struct HostFiles {
    files: BTreeMap<String, StoredFile>,
    ca_files: BTreeSet<String>,
}

pub struct Keyring {
    authorities: Vec<Certificate>,
    authority_keys: Vec<(KeyPlace, PrivateKey)>,
    identities: Vec<(String, Role, Identity)>,
}

pub(super) async fn read_files(
    host: &Host,
    installation: Option<&Installation>,
    wish: &MemberWish,
) -> Result<HostFiles> {
    let mut ca_files: BTreeSet<String> = USUAL_CA_FILES.map(str::to_owned).into();
    ca_files.extend(wish.conf_dir.iter().map(|folder| format!("{folder}/ca/ca.crt")));
    let mut paths = vec![StaleTrust::PATH.to_owned(), Unfinished::PATH.to_owned()];
    for [certificate, key, trust] in Role::BOTH.map(|role| configured_paths(installation, role)) {
        let folders = trust.iter().chain(&certificate).filter_map(|path| Some(path.rsplit_once('/')?.0));
        ca_files.extend(folders.flat_map(|folder| [format!("{folder}/ca.crt"), format!("{folder}/ca/ca.crt")]));
        ca_files.extend(trust);
        paths.extend(certificate.into_iter().chain(key));
    }
    paths.extend(ca_files.iter().flat_map(|file| key_paths(file).into_iter().chain([file.clone()])));
    let files = host.read_files(&paths.iter().map(String::as_str).collect::<Vec<_>>()).await?;
    Ok(HostFiles { files, ca_files })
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

    fn certificates(&self, path: Option<&String>) -> Vec<Certificate> {
        path.and_then(|path| Certificate::parse_all(&self.files.get(path)?.content).ok()).unwrap_or_default()
    }

    fn key(&self, path: &str) -> Option<PrivateKey> {
        PrivateKey::parse(&self.files.get(path)?.content).ok()
    }
}

impl Keyring {
    /// Holds a spare CA from the start, so that the planner can choose a new one and stay pure.
    pub(super) fn new(wish: &Wish) -> Result<Self> {
        let spare = Authority::generate(pki::now())?;
        let supplied = wish
            .members
            .values()
            .filter_map(|member| member.certificates.as_ref())
            .flat_map(|supplied| &supplied.trust);
        let operators = || [&wish.authority].into_iter().chain(wish.orders.goal.saved_authorities());
        let keys = operators().filter_map(|authority| Some((KeyPlace::Operator, authority.key.clone()?)));
        let certificates = operators().flat_map(|authority| &authority.certificates).chain(supplied);
        Ok(Self {
            authorities: certificates.cloned().chain([spare.certificate]).collect(),
            authority_keys: keys.chain([(KeyPlace::Spare, spare.key)]).collect(),
            identities: Vec::new(),
        })
    }

    /// Keeps a host's keys, and gives back its client and peer certificates.
    pub(super) fn absorb(
        &mut self,
        host: &str,
        installation: Option<&Installation>,
        found: &HostFiles,
    ) -> (RoleCertificates, RoleCertificates) {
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

    /// scaleup's own way in to a client port that trusts `trust`: a borrowed certificate, or else one made for the moment.
    pub fn admin_route(
        &self,
        from: &Host,
        url: Url,
        trust: &[Certificate],
        pinned: Option<&Certificate>,
        borrowed: &[Identity],
    ) -> Result<Route> {
        let now = pki::now();
        let acceptable = Requirement { trust: trust.to_vec(), usages: vec![Usage::Client], ..Requirement::default() };
        let mut candidates = borrowed.iter().chain(self.identities.iter().map(|(.., identity)| identity));
        let issue = || {
            let request = Request { common_name: "root".into(), names: Vec::new(), usages: vec![Usage::Client] };
            trust.iter().find_map(|ca| self.authority(ca).and_then(|authority| authority.issue(&request, now)).ok())
        };
        let identity = url
            .tls
            .then(|| {
                candidates.find(|identity| acceptable.flaws(&identity.chain, now).is_empty()).cloned().or_else(issue)
            })
            .flatten();
        let server =
            Requirement { trust: self.authorities.clone(), usages: vec![Usage::Server], ..Requirement::default() };
        Ok(Route {
            from: from.connection.clone(),
            url,
            tls: pki::tls::client_config(server, pinned.cloned(), identity.as_ref())?,
        })
    }
}
