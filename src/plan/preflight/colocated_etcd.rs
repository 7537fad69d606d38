//! Keeps a member from clashing with another etcd, or a duplicate manifest, on the same host.

use crate::etcd::Role;
use crate::model::path::beneath;
use crate::model::{EtcdInstance, is_pod};
use crate::plan::findings::Findings;
use crate::plan::inputs::Inputs;
use crate::plan::membership::classify::ReachableHost;
use crate::plan::tls::certificate_source::Placement;
use crate::plan::tls::policy::Policy;
use crate::plan::{Blocker, MemberConfig, OperationKind, Plan, PreflightBlocker, Provision};
use crate::problem::Problem;
use crate::wording::enumerated;

pub fn refuse_overlap_with_other_etcd(findings: &mut Findings, host: ReachableHost<'_>, config: &MemberConfig) {
    for other_instance in &host.facts.basic_facts.other_instances {
        if let Some(what) = shared_with(config, other_instance) {
            findings.refuse(PreflightBlocker::OtherInstance {
                host: config.host.clone(),
                other_instance: other_instance.label(),
                what,
            });
        }
    }
    let other_pod = host
        .facts
        .instance()
        .and_then(|found| found.unit.as_ref())
        .filter(|unit| is_pod(&unit.name) && is_pod(&config.unit) && unit.name != config.unit && unit.is_active);
    if let Some(unit) = other_pod {
        findings.refuse(PreflightBlocker::DuplicateManifests {
            host: config.host.clone(),
            manifests: vec![unit.name.clone(), config.unit.clone()],
        });
    }
    refuse_duplicate_manifests(findings, host);
}

/// Refuses a host where several manifests define etcd's pod. If scaleup took one away, the kubelet would run
/// another.
pub fn refuse_duplicate_manifests(findings: &mut Findings, host: ReachableHost<'_>) {
    if let Some(blocker) = Blocker::for_duplicate_manifests(host.name, host.facts) {
        findings.refuse(blocker);
    }
}

pub fn mention_other_instances(inputs: &Inputs<'_>, findings: &mut Findings, plan: &Plan) {
    for host in inputs.reachable_hosts() {
        Blocker::for_duplicate_manifests(host.name, host.facts)
            .into_iter()
            .for_each(|blocker| findings.warn(blocker.explain()));
        let is_changed = plan.all_operations().any(|operation| operation.subject() == host.name);
        for other_instance in host.facts.basic_facts.other_instances.iter().filter(|_| is_changed) {
            let trusted = host.facts.instance().map(|found| found.tls_files("trusted-ca-file")).unwrap_or_default();
            let shared = other_instance.tls_files("trusted-ca-file").into_iter().find(|file| trusted.contains(file));
            if let Some(file) =
                shared.filter(|_| plan.has(OperationKind::Trust) && host.spec.ports_of_other_clusters.is_empty())
            {
                let cause = format!(
                    "{} reads {file} too, and will trust the new CA from its next start",
                    other_instance.label()
                );
                findings.warn(Problem::new(cause).at(host.name));
            }
            let mut ports = other_instance.ports();
            if ports.iter().any(|port| host.spec.ports_of_other_clusters.contains(port)) {
                continue;
            }
            ports.dedup();
            let cause = format!("left alone: another etcd, {}, on ports {}", other_instance.label(), enumerated(ports));
            findings.warn(
                Problem::new(cause)
                    .at(host.name)
                    .remedy("If that is the etcd you want to manage, set etcd_client_port."),
            );
        }
    }
}

impl<'a> Placement<'a> {
    /// Adjusts the placement for a key file that another etcd on the host uses. Two clusters from one installer may share a
    /// host's certificate, so it is kept if it comes from this cluster's CA. Otherwise the new one goes in the `usual` place.
    pub fn beside_other_instances(self, host: ReachableHost<'a>, policy: &Policy, usual: Self) -> Self {
        let uses_key = |found: &EtcdInstance| found.tls_files("key-file").contains(&self.key_file);
        if !host.facts.basic_facts.other_instances.iter().any(uses_key) {
            return self;
        }
        if host.facts.instance().is_some_and(uses_key) {
            return Self { present: host.facts.certificates(self.role).chain.first(), ..self };
        }
        let theirs = host.facts.other_instances_tls.certificates.get(&self.cert_file);
        match theirs.filter(|leaf| policy.bundle.iter().any(|ca| leaf.was_issued_by(ca))) {
            Some(shared) => Self { present: Some(shared), earlier: Some(shared), ..self },
            None => Self { trusted_ca_file: self.trusted_ca_file, ..usual },
        }
    }
}

/// Returns the first port, folder or file that both etcds would use, and that they can't share.
fn shared_with(config: &MemberConfig, other_instance: &EtcdInstance) -> Option<String> {
    let unit = other_instance.unit.as_ref();
    let ports = Role::BOTH.map(|role| config.endpoint(role).url.port);
    let port = ports.into_iter().find(|port| other_instance.ports().contains(port)).map(|port| format!("port {port}"));
    let (own, theirs) = (config.host_data_dir(), other_instance.host_data_dir());
    let their_folders = [Some(theirs), other_instance.separate_log()];
    let overlaps = |own: &String| {
        their_folders.iter().flatten().any(|theirs| beneath(own, theirs).or(beneath(theirs, own)).is_some())
    };
    let data = [own].into_iter().chain(config.host_log_dir()).find(overlaps);

    let mut used = other_instance.tls_files("key-file");
    used.extend(unit.iter().flat_map(|unit| {
        let own = unit.own_files.iter().map(|file| &file.path);
        own.chain(&unit.config_file).chain(&unit.program).chain([&unit.name]).cloned()
    }));
    let own_keys = [&config.client.tls, &config.peer.tls]
        .into_iter()
        .flatten()
        .filter(|tls| !matches!(tls.provision, Provision::Keep))
        .map(|tls| config.host_path(&tls.key_file));
    let file = [config.unit.clone(), config.config_file.clone()]
        .into_iter()
        .chain(config.inheritance.files.iter().map(|file| file.path.clone()))
        .chain(own_keys)
        .find(|path| used.contains(path));
    port.or(data).or(file)
}
