//! Decides where each of a member's certificates comes from, and where it goes.

use super::policy::{Policy, Security};
use crate::address::Address;
use crate::etcd::Role;
use crate::pki::{Certificate, Request, Requirement, Usage};
use crate::plan::findings::Findings;
use crate::plan::member_config::addresses::Addresses;
use crate::plan::membership::classify::ReachableHost;
use crate::plan::tls::blocker::TlsBlocker;
use crate::plan::{Blocker, Provision, Tls};
use crate::problem::Problem;

/// Where one port's files go, and what a member has there now.
pub struct Placement<'a> {
    pub role: Role,
    pub cert_file: String,
    pub key_file: String,
    pub trusted_ca_file: String,
    pub present: Option<&'a Certificate>,
    /// The certificate that is being replaced. The new one takes over its names.
    pub earlier: Option<&'a Certificate>,
    /// Names that existing clients are told to use, which a new certificate must keep.
    pub names_in_use: Vec<Address>,
}

impl<'a> Placement<'a> {
    pub fn usual(role: Role, conf_dir: &str, security: &Security) -> Self {
        let ca = if role == Role::Peer && !security.shares_bundle() { "peer-ca" } else { "ca" };
        let stem = role.file_stem();
        let [cert_file, key_file, trusted_ca_file] =
            [format!("{stem}.crt"), format!("{stem}.key"), format!("{ca}.crt")]
                .map(|name| format!("{conf_dir}/{name}"));
        Self { role, cert_file, key_file, trusted_ca_file, present: None, earlier: None, names_in_use: Vec::new() }
    }

    /// Uses the valid certificate that a former member still has, if there is no CA key and no supplied certificate.
    /// Otherwise returns the placement unchanged.
    pub fn or_left_on(self, host: ReachableHost<'a>, conf_dir: &str, policy: &Policy) -> Self {
        let chain = &host.facts.certificates(self.role).chain;
        let trusted = Requirement {
            trust: policy.signing.anchors.clone(),
            allowed: policy.allowed.clone(),
            ..Requirement::default()
        };
        let is_needed = policy.signing.signer.is_none() && host.spec.certificates.is_none();
        let file = |setting: &str| {
            let instance = host.facts.instance()?;
            let path = instance.absolute(instance.settings().get(&self.role.key(setting))?);
            (path.starts_with(&format!("{conf_dir}/")) && instance.readable_path(&path) == path).then_some(path)
        };
        match file("cert-file").zip(file("key-file")) {
            Some((cert_file, key_file))
                if is_needed && trusted.defects(chain, host.facts.basic_facts.system.clock.now).is_empty() =>
            {
                Self { cert_file, key_file, present: chain.first(), ..self }
            }
            _ => self,
        }
    }
}

pub fn plan_tls(
    findings: &mut Findings,
    host: ReachableHost<'_>,
    name: &str,
    addresses: &Addresses,
    policy: &Policy,
    placement: Placement<'_>,
) -> Tls {
    let role = placement.role;
    let requirement = Requirement {
        trust: policy.signing.anchors.clone(),
        names: [addresses.advertised.clone()].into_iter().chain(placement.names_in_use.clone()).collect(),
        usages: usages(role),
        allowed: policy.allowed.clone(),
    };
    let now = host.facts.basic_facts.system.clock.now;
    let will_do = |present: &Certificate| {
        requirement.names.iter().all(|name| present.covers(name))
            && requirement.usages.iter().all(|usage| present.allows(*usage))
            && requirement.allowed.defects(present).is_empty()
            && present.date_defect(now).is_none()
    };
    let provision = if placement.present.is_some_and(will_do) {
        Some(Provision::Keep)
    } else if host.spec.certificates.is_some() {
        supplied_certificate(findings, host, role, &requirement)
    } else {
        let request = request(host, name, addresses, &requirement, &placement);
        issued_certificate(findings, host, policy, request)
    };
    Tls {
        cert_file: placement.cert_file,
        key_file: placement.key_file,
        trusted_ca_file: (!policy.bundle.is_empty()).then_some(placement.trusted_ca_file),
        client_cert_auth: policy.demands_certificates,
        bundle: policy.bundle.clone(),
        requirement,
        // `provision` is `None` only if a blocker was recorded, so this fallback is never used.
        provision: provision.unwrap_or(Provision::Keep),
    }
}

pub fn supplied_certificate(
    findings: &mut Findings,
    host: ReachableHost<'_>,
    role: Role,
    requirement: &Requirement,
) -> Option<Provision> {
    let supplied = host.spec.certificates.as_ref()?;
    let file = supplied.folder.join(format!("{}.crt", role.file_stem())).display().to_string();
    let Some(identity) = supplied.identity(role) else {
        return findings.block(TlsBlocker::CertificateNotSupplied { host: host.name.to_owned(), file });
    };
    let defects = requirement.defects(&identity.chain, host.facts.basic_facts.system.clock.now);
    if !defects.is_empty() {
        return findings.block(TlsBlocker::UnfitCertificate { host: host.name.to_owned(), file, defects });
    }
    if identity.chain.first().is_some_and(|leaf| !leaf.allows(Usage::Client)) {
        let cause =
            format!("{file} lacks the clientAuth usage, so etcd's JSON gateway will fail; gRPC clients are unaffected");
        findings.warn(Problem::new(cause).at(host.name));
    }
    Some(Provision::Supplied)
}

fn issued_certificate(
    findings: &mut Findings,
    host: ReachableHost<'_>,
    policy: &Policy,
    request: Request,
) -> Option<Provision> {
    let Some(signer) = &policy.signing.signer else { return findings.block(Blocker::missing_ca_key(&policy.signing)) };
    if let Some(defect) = signer.certificate.date_defect(host.facts.basic_facts.system.clock.now) {
        return findings.block(TlsBlocker::UnfitCa {
            host: host.name.to_owned(),
            subject: signer.certificate.subject.clone(),
            defect,
        });
    }
    Some(Provision::Issue { authority: Box::new(signer.certificate.clone()), request })
}

/// Returns the key usages that a port's certificate must have.
pub fn usages(role: Role) -> Vec<Usage> {
    role.pick(vec![Usage::Server], vec![Usage::Server, Usage::Client])
}

/// Builds the request for a member's certificate. It always has both usages, because etcd also presents its server
/// certificate to itself, as a client.
fn request(
    host: ReachableHost<'_>,
    name: &str,
    addresses: &Addresses,
    requirement: &Requirement,
    placement: &Placement<'_>,
) -> Request {
    let loopback = placement.role.pick(&["localhost", "127.0.0.1", "::1"][..], &[]);
    let mut names: Vec<Address> =
        [name, host.name].iter().chain(loopback).filter_map(|text| text.parse().ok()).collect();
    names.extend(
        requirement
            .names
            .iter()
            .chain([&addresses.listen])
            .chain(&addresses.sources)
            .chain(&host.spec.certificate_names)
            .cloned(),
    );
    names.extend(placement.earlier.into_iter().flat_map(|earlier| earlier.names.clone()));
    names.retain(|name| !name.is_wildcard());
    names.sort();
    names.dedup();
    let common_name =
        placement.earlier.and_then(|earlier| earlier.common_name.clone()).unwrap_or_else(|| name.to_owned());
    let other_names = placement.earlier.map(|earlier| earlier.other_names.clone()).unwrap_or_default();
    let usages = vec![Usage::Server, Usage::Client];
    requirement.allowed.fit(Request { common_name, names, other_names, usages, omits_common_name: false })
}
