//! The files that a look reads on each host: certificates, keys and marks.

use std::collections::{BTreeMap, BTreeSet};

use super::create_facts::Places;
use crate::etcd::Role;
use crate::etcd::wal::Summary;
use crate::host::Host;
use crate::model::{
    Beginnings, BootstrapFiles, CaRotation, HostFacts, Installation, KEPT_CA, NEXT_CA, NEXT_PEER_CA, OWN_CA,
    OwedComparison, PEER_CA, Rolling, StaleTrust, StoredFile, Survey, Unfinished, require_known_version,
};
use crate::pki::{Certificate, PrivateKey};
use crate::problem::Result;
use crate::spec::MemberWish;

/// Where installers keep a CA certificate, with its key beside it.
const USUAL_CA_FILES: [&str; 6] = [
    "/etc/etcd/ca/ca.crt",
    "/etc/etcd/ca.crt",
    "/etc/etcd/pki/ca.crt",
    "/etc/etcd/tls/ca.crt",
    "/etc/ssl/etcd/ssl/ca.pem",
    "/etc/kubernetes/pki/etcd/ca.crt",
];

const MARKS: [&str; 6] =
    [StaleTrust::PATH, OwedComparison::PATH, Unfinished::PATH, Rolling::PATH, CaRotation::PATH, BootstrapFiles::PATH];

pub struct HostFiles {
    files: BTreeMap<String, StoredFile>,
    pub ca_files: BTreeSet<String>,
    places: Places,
    /// By their options in `auth-token`.
    pub token_key_files: Vec<(String, String)>,
}

pub async fn read_files(host: &Host, survey: &Survey, wish: &MemberWish) -> Result<HostFiles> {
    let installation = survey.installation.as_ref();
    let mut ca_files: BTreeSet<String> = USUAL_CA_FILES.map(str::to_owned).into();
    ca_files.extend(wish.conf_dir.iter().map(|folder| format!("{folder}/ca/ca.crt")));
    // Once a member has a trusted CA file of its own, the CA that it shared with these is found only here.
    ca_files.extend(survey.neighbours.iter().flat_map(|neighbour| neighbour.tls_files("trusted-ca-file")));
    let mut paths = MARKS.map(str::to_owned).to_vec();
    for [certificate, key, trust] in Role::BOTH.map(|role| configured_paths(installation, role)) {
        let folders = trust.iter().chain(&certificate).filter_map(|path| Some(path.rsplit_once('/')?.0));
        let stems = ["ca", KEPT_CA, OWN_CA, NEXT_CA, PEER_CA, NEXT_PEER_CA];
        ca_files.extend(folders.flat_map(|folder| stems.map(|stem| format!("{folder}/{stem}.crt"))));
        ca_files.extend(trust);
        paths.extend(certificate.into_iter().chain(key));
    }
    paths.extend(ca_files.iter().flat_map(|file| key_paths(file).into_iter().chain([file.clone()])));
    let token_key_files = installation.map(token_key_files).unwrap_or_default();
    paths.extend(token_key_files.iter().map(|(_, path)| path.clone()));
    let places = Places::on(&host.name, wish, installation);
    paths.extend(places.all());
    let files = host.read_files(&paths.iter().map(String::as_str).collect::<Vec<_>>()).await?;
    for (path, file) in files.iter().filter(|(path, _)| MARKS.contains(&path.as_str())) {
        require_known_version(path, &file.content).map_err(|problem| problem.at(&host.name))?;
    }
    Ok(HostFiles { files, ca_files, places, token_key_files })
}

/// A data folder's owner is read from the log in it. If the log is kept apart, etcd or that log must say whose it is.
pub fn note_owner_of_separate_log(facts: &mut HostFacts) {
    let apart = facts.installation().filter(|found| found.separate_log().is_some() && !found.is_trial());
    let Some((path, account)) = apart.map(Installation::host_data_dir).zip(facts.account()) else { return };
    let owner = Summary { cluster: account.cluster, member: account.member, is_idle: false };
    let folders = facts.inspection.iter_mut().flat_map(|inspection| &mut inspection.data);
    folders.filter(|folder| folder.path == path).for_each(|folder| folder.owner = Some(owner.clone()));
}

fn token_key_files(installation: &Installation) -> Vec<(String, String)> {
    let readable = |(option, path): (&str, &str)| (option.to_owned(), installation.readable_path(path));
    installation.settings().token_key_files().into_iter().map(readable).collect()
}

/// The role's certificate, key and trusted CA.
pub fn configured_paths(installation: Option<&Installation>, role: Role) -> [Option<String>; 3] {
    let Some(installation) = installation else { return Default::default() };
    let settings = installation.settings();
    [settings.get(&role.key("cert-file")), settings.get(&role.key("key-file")), settings.trust_file(role)]
        .map(|path| Some(installation.readable_path(path?)))
}

pub fn key_paths(ca_file: &str) -> [String; 2] {
    let stem = ca_file.rsplit_once('.').map_or(ca_file, |(stem, _)| stem);
    [format!("{stem}.key"), format!("{stem}-key.pem")]
}

impl HostFiles {
    pub fn has_stale_trust(&self, installation: Option<&Installation>) -> bool {
        let mark = self.files.get(StaleTrust::PATH).zip(installation.and_then(|found| found.process.as_ref()));
        mark.is_some_and(|(file, process)| StaleTrust::names(&file.content, process.pid))
    }

    pub fn owes_comparison(&self) -> bool {
        self.files.contains_key(OwedComparison::PATH)
    }

    pub fn unfinished(&self) -> Option<Unfinished> {
        Unfinished::parse(&self.files.get(Unfinished::PATH)?.content)
    }

    pub fn rolling(&self) -> Option<Rolling> {
        Rolling::parse(&self.files.get(Rolling::PATH)?.content)
    }

    pub fn ca_rotation(&self) -> Option<CaRotation> {
        CaRotation::parse(&self.files.get(CaRotation::PATH)?.content)
    }

    pub fn beginnings(&self) -> Beginnings {
        self.places.read(&self.files)
    }

    pub fn unreadable_token_key(&self) -> Option<String> {
        self.token_key_files.iter().map(|(_, path)| path).find(|path| self.token_key(path).is_none()).cloned()
    }

    pub fn token_key(&self, path: &str) -> Option<&[u8]> {
        self.files.get(path).map(|file| &file.content[..])
    }

    pub fn certificates(&self, path: Option<&String>) -> Vec<Certificate> {
        path.and_then(|path| Certificate::parse_all(&self.files.get(path)?.content).ok()).unwrap_or_default()
    }

    pub fn key(&self, path: &str) -> Option<PrivateKey> {
        PrivateKey::parse(&self.files.get(path)?.content).ok()
    }
}
