//! The files that an observation reads on each host: certificates, keys and marks.

use std::collections::{BTreeMap, BTreeSet};

use super::create_facts::Places;
use super::mark_files::{MarkFiles, trusted_by};
use crate::etcd::Role;
use crate::etcd::wal::Summary;
use crate::host::Host;
use crate::model::OtherInstancesTls;
use crate::model::{
    BasicFacts, BootstrapFiles, CaRotation, CreateFacts, EtcdInstance, HostFacts, KEPT_CA, NEXT_CA, NEXT_PEER_CA,
    OWN_CA, OwedComparison, PEER_CA, Rolling, StaleTrust, StoredFile, Unfinished, require_known_version,
};
use crate::pki::{self, Certificate, PrivateKey};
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

/// These marks belong to the host, and not to one of its clusters.
const MARKS_OF_THE_HOST: [&str; 2] = [StaleTrust::PATH, BootstrapFiles::PATH];
/// A process's age is known only to within this many seconds.
const AGE_ERROR_SECONDS: i64 = 2;

pub struct HostFiles {
    files: BTreeMap<String, StoredFile>,
    pub ca_files: BTreeSet<String>,
    places: Places,
    /// The path of each of this cluster's marks, by its usual path.
    mark_paths: BTreeMap<String, String>,
    rotation_of_another: Option<CaRotation>,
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
    let mark_files = MarkFiles::new(basic_facts, spec);
    let mut paths = [mark_files.candidates(), MARKS_OF_THE_HOST.map(str::to_owned).into()].concat();
    paths.extend(basic_facts.other_instances.iter().flat_map(|other| other.tls_files("cert-file")));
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
    let (mark_paths, rotation_of_another) = (mark_files.paths(&files), mark_files.rotation_of_another(&files));
    let is_a_mark =
        |path: &String| MARKS_OF_THE_HOST.contains(&path.as_str()) || mark_paths.values().any(|own| own == path);
    for (path, file) in files.iter().filter(|(path, _)| is_a_mark(path)) {
        require_known_version(path, &file.content).map_err(|problem| problem.at(&host.name))?;
    }
    host.mark_paths.replace(mark_paths.clone());
    Ok(HostFiles { files, ca_files, places, mark_paths, rotation_of_another, token_key_files })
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
    /// Whether the running etcd started before a CA was added to its trusted CA file. `trust` is what that file holds.
    pub fn has_stale_trust(&self, basic_facts: &BasicFacts, trust: &[Certificate]) -> bool {
        let Some((found, process)) = basic_facts.instance.as_ref().and_then(|one| Some((one, one.process.as_ref()?)))
        else {
            return false;
        };
        // `--new-ca` for another etcd adds to a file that both read, and restarts only that other etcd.
        let own_files = found.tls_files("trusted-ca-file");
        let mut others_files = basic_facts.other_instances.iter().flat_map(|other| other.tls_files("trusted-ca-file"));
        let started = pki::now().saturating_sub_unsigned(process.age_seconds).saturating_add(AGE_ERROR_SECONDS);
        let is_later = |ca: &Certificate| ca.is_scaleup_ca() && ca.not_before.saturating_add(pki::BACKDATE) > started;
        others_files.any(|file| own_files.contains(&file)) && trust.iter().any(is_later)
            || self.files.get(StaleTrust::PATH).is_some_and(|file| StaleTrust::names(&file.content, process.pid))
    }

    pub fn other_instances_tls(&self, basic_facts: &BasicFacts) -> OtherInstancesTls {
        let others = || basic_facts.other_instances.iter();
        let leaf = |path: String| Some((path.clone(), self.certificates(Some(&path)).into_iter().next()?));
        OtherInstancesTls {
            certificates: others().flat_map(|other| other.tls_files("cert-file")).filter_map(leaf).collect(),
            trust: others().flat_map(|other| trusted_by(other, &self.files)).collect(),
            ca_rotation: self.rotation_of_another.clone(),
        }
    }

    fn mark(&self, usual_path: &str) -> Option<&[u8]> {
        Some(&self.files.get(self.mark_paths.get(usual_path)?)?.content)
    }

    pub fn owes_comparison(&self) -> bool {
        self.mark(OwedComparison::PATH).is_some()
    }

    pub fn unfinished(&self) -> Option<Unfinished> {
        Unfinished::parse(self.mark(Unfinished::PATH)?)
    }

    pub fn rolling(&self) -> Option<Rolling> {
        Rolling::parse(self.mark(Rolling::PATH)?)
    }

    pub fn ca_rotation(&self) -> Option<CaRotation> {
        CaRotation::parse(self.mark(CaRotation::PATH)?)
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
