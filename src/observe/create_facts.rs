//! Gathers the facts needed to create a cluster: signs of an earlier cluster, the marks of an unfinished attempt, the
//! available packages and the DNS records.

use std::collections::BTreeMap;

use futures::future::join_all;

use super::ConnectedCluster;
use crate::etcd::Settings;
use crate::model::env_file::Dialect;
use crate::model::{
    BootstrapFiles, CreateFacts, Creating, DEFAULT_DATA_DIR, EtcdInstance, HostFacts, Observed, StoredFile,
};
use crate::spec::{ClusterSpec, Goal, MemberSpec};

/// Where installers keep a member's certificates and settings. These files may remain after its unit is removed.
const USUAL_CERTIFICATES: [&str; 6] = [
    "/etc/etcd/server.crt",
    "/etc/etcd/peer.crt",
    "/etc/etcd/pki/peer.crt",
    "/etc/etcd/tls/server.crt",
    "/etc/kubernetes/pki/etcd/server.crt",
    "/etc/kubernetes/pki/etcd/peer.crt",
];
const USUAL_CONFIGS: [&str; 4] = ["/etc/etcd/etcd.conf", "/etc/default/etcd", "/etc/etcd.env", "/etc/etcd/etcd.env"];

/// The files that `CreateFacts` are read from.
pub struct Places {
    marks: Vec<String>,
    leftover_files: Vec<String>,
}

impl Places {
    pub fn on(host: &str, spec: &MemberSpec, instance: Option<&EtcdInstance>) -> Self {
        let planned = spec.data_dir.clone().unwrap_or_else(|| DEFAULT_DATA_DIR.to_owned());
        let folders = [planned].into_iter().chain(instance.map(EtcdInstance::host_data_dir));
        let own = spec.conf_dir.iter().flat_map(|folder| ["server", "peer"].map(|stem| format!("{folder}/{stem}.crt")));
        let usual = USUAL_CERTIFICATES.into_iter().chain(USUAL_CONFIGS).map(str::to_owned);
        let leftover_files = usual.chain(own).chain([format!("/etc/ssl/etcd/ssl/member-{host}.pem")]);
        let is_set_up = instance.is_some_and(|found| found.settings().has_routable_peer_url());
        Self {
            marks: folders.map(|folder| Creating::path(&folder)).collect(),
            leftover_files: leftover_files.filter(|_| !is_set_up).collect(),
        }
    }

    pub fn all(&self) -> impl Iterator<Item = String> {
        self.marks.iter().chain(&self.leftover_files).cloned()
    }

    pub fn read(&self, files: &BTreeMap<String, StoredFile>) -> CreateFacts {
        let is_a_members = |path: &&String| {
            files.get(*path).is_some_and(|file| {
                let variables = || Dialect::Systemd.parse(&String::from_utf8_lossy(&file.content));
                !USUAL_CONFIGS.contains(&path.as_str()) || Settings::from_variables(&variables()).are_a_members()
            })
        };
        let placed = files.get(BootstrapFiles::PATH).and_then(|file| BootstrapFiles::parse(&file.content));
        CreateFacts {
            creation_mark: self.marks.iter().find(|path| files.contains_key(*path)).cloned(),
            leftover_files: self.leftover_files.iter().filter(is_a_members).cloned().collect(),
            bootstrap_files: placed.unwrap_or_default(),
            ..CreateFacts::default()
        }
    }
}

impl ConnectedCluster {
    /// Asks which etcd versions the package managers offer, and looks up the SRV records. Both are slow, so this is
    /// done only if a cluster may have to be created.
    pub async fn ask_for_creation(&mut self, spec: &ClusterSpec) {
        let is_in_use = |facts: &HostFacts| facts.holds_used_data() && facts.create_facts.creation_mark.is_none();
        let hosts = || self.observation.known_hosts();
        if !matches!(spec.run_options.goal, Goal::Converge)
            || hosts().any(|(_, facts)| is_in_use(facts) || facts.holds_used_data() && facts.serves())
        {
            return;
        }
        let lacks_version = spec.hosts().all(|(_, host)| host.stated_version().is_none())
            && hosts().all(|(_, facts)| facts.version().is_none());
        let ask = async |name: &str, facts: &HostFacts| {
            let (host, member) = self.hosts.get(name).zip(spec.host(name))?;
            let offered = match facts.basic_facts.system.package_manager.filter(|_| lacks_version) {
                Some(manager) => host.available_versions(manager).await.unwrap_or_default(),
                None => Vec::new(),
            };
            let records = match spec.bootstrap.discovery_srv.as_ref().filter(|_| spec.members.contains_key(name)) {
                Some(domain) => Some(host.service_records(&member.settings.discovery_services(domain)).await.into()),
                None => None,
            };
            Some((name.to_owned(), offered, records))
        };
        let answers = join_all(hosts().map(|(name, facts)| ask(name, facts))).await;
        for (name, offered, records) in answers.into_iter().flatten() {
            if let Some(Observed::Known(facts)) = self.observation.hosts.get_mut(&name) {
                (facts.create_facts.available_versions, facts.create_facts.service_records) = (offered, records);
            }
        }
    }
}
