//! The files that an observation reads on each host: certificates, keys and marks.

use std::collections::{BTreeMap, BTreeSet};

use super::create_facts::Places;
use crate::etcd::Role;
use crate::etcd::wal::Summary;
use crate::host::Host;
use crate::model::{
    BasicFacts, BootstrapFiles, CaRotation, CreateFacts, EtcdInstance, HostFacts, KEPT_CA, NEXT_CA, NEXT_PEER_CA,
    OWN_CA, OwedComparison, PEER_CA, Rolling, StaleTrust, StoredFile, Unfinished, require_known_version,
};
use crate::pki::{Certificate, PrivateKey};
use crate::problem::Result;
use crate::spec::MemberSpec;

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
    /// The key files that `auth-token` names, as pairs of option and path.
    pub token_key_files: Vec<(String, String)>,
}

pub async fn read_files(host: &Host, basic_facts: &BasicFacts, spec: &MemberSpec) -> Result<HostFiles> {
    let instance = basic_facts.instance.as_ref();
    let mut ca_files: BTreeSet<String> = USUAL_CA_FILES.map(str::to_owned).into();
    ca_files.extend(spec.conf_dir.iter().map(|folder| format!("{folder}/ca/ca.crt")));
    // Another etcd on the host may share this member's CA. Once the member has a trusted CA file of its own, that
    // shared CA is found only in the other etcd's files.
    ca_files.extend(
        basic_facts.other_instances.iter().flat_map(|other_instance| other_instance.tls_files("trusted-ca-file")),
    );
    let mut paths = MARKS.map(str::to_owned).to_vec();
    for [certificate, key, trust] in Role::BOTH.map(|role| configured_paths(instance, role)) {
        let folders = trust.iter().chain(&certificate).filter_map(|path| Some(path.rsplit_once('/')?.0));
        let stems = ["ca", KEPT_CA, OWN_CA, NEXT_CA, PEER_CA, NEXT_PEER_CA];
        ca_files.extend(folders.flat_map(|folder| stems.map(|stem| format!("{folder}/{stem}.crt"))));
        ca_files.extend(trust);
        paths.extend(certificate.into_iter().chain(key));
    }
    paths.extend(ca_files.iter().flat_map(|file| key_paths(file).into_iter().chain([file.clone()])));
    let token_key_files = instance.map(token_key_files).unwrap_or_default();
    paths.extend(token_key_files.iter().map(|(_, path)| path.clone()));
    let places = Places::on(&host.name, spec, instance);
    paths.extend(places.all());
    let files = host.read_files(&paths.iter().map(String::as_str).collect::<Vec<_>>()).await?;
    for (path, file) in files.iter().filter(|(path, _)| MARKS.contains(&path.as_str())) {
        require_known_version(path, &file.content).map_err(|problem| problem.at(&host.name))?;
    }
    Ok(HostFiles { files, ca_files, places, token_key_files })
}

/// Records which member owns the data folder when the write-ahead log is kept elsewhere. The owner is normally read
/// from the log in that folder, so here it comes from the running etcd or from the separate log.
pub fn note_owner_of_separate_log(facts: &mut HostFacts) {
    let apart = facts.instance().filter(|found| found.separate_log().is_some() && !found.is_trial());
    let Some((path, local_view)) = apart.map(EtcdInstance::host_data_dir).zip(facts.local_view()) else { return };
    let owner = Summary { cluster: local_view.cluster, member: local_view.member, is_idle: false };
    let folders = facts.disk_facts.iter_mut().flat_map(|disk_facts| &mut disk_facts.data);
    folders.filter(|folder| folder.path == path).for_each(|folder| folder.owner = Some(owner.clone()));
}

fn token_key_files(instance: &EtcdInstance) -> Vec<(String, String)> {
    let readable = |(option, path): (&str, &str)| (option.to_owned(), instance.readable_path(path));
    instance.settings().token_key_files().into_iter().map(readable).collect()
}

/// Returns the paths of the role's certificate, key and trusted CA file, in that order.
pub fn configured_paths(instance: Option<&EtcdInstance>, role: Role) -> [Option<String>; 3] {
    let Some(instance) = instance else { return Default::default() };
    let settings = instance.settings();
    [settings.get(&role.key("cert-file")), settings.get(&role.key("key-file")), settings.trust_file(role)]
        .map(|path| Some(instance.readable_path(path?)))
}

pub fn key_paths(ca_file: &str) -> [String; 2] {
    let stem = ca_file.rsplit_once('.').map_or(ca_file, |(stem, _)| stem);
    [format!("{stem}.key"), format!("{stem}-key.pem")]
}

impl HostFiles {
    pub fn has_stale_trust(&self, instance: Option<&EtcdInstance>) -> bool {
        let mark = self.files.get(StaleTrust::PATH).zip(instance.and_then(|found| found.process.as_ref()));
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

    pub fn create_facts(&self) -> CreateFacts {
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
