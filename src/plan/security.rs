//! Decides what each port demands, which CA signs for it, and where each certificate comes from.

use super::addresses::Addresses;
use super::roster::{Candidate, Settled};
use super::{Blocker, Plan, Planner, Provision, Tls};
use crate::address::Address;
use crate::etcd::Role;
use crate::observe::{KeyPlace, KnownAuthority};
use crate::pki::{Certificate, Request, Requirement, Usage};
use crate::problem::Problem;

/// A port without TLS has no policy.
pub struct Security {
    client: Option<Policy>,
    peer: Option<Policy>,
}

#[derive(Clone)]
pub struct Policy {
    /// The trusted CA file's content. Empty when the port has none.
    bundle: Vec<Certificate>,
    pub demands_certificates: bool,
    signing: Signing,
    common_name: Option<String>,
    allowed_name: Option<Address>,
}

/// The CAs that a port's certificates may come from, and the one of them whose key is at hand.
#[derive(Clone)]
pub struct Signing {
    pub anchors: Vec<Certificate>,
    pub signer: Option<KnownAuthority>,
}

/// Follows the issuer of a member's `chain` where it can, since that is the CA that clients know.
pub fn signing_for(authorities: &[KnownAuthority], bundle: &[Certificate], chain: &[Certificate]) -> Signing {
    let issued_it = |ca: &Certificate| chain.iter().any(|certificate| certificate.was_issued_by(ca));
    let issuers: Vec<Certificate> =
        authorities.iter().map(|known| &known.certificate).filter(|ca| issued_it(ca)).cloned().collect();
    let anchors = if issuers.is_empty() || bundle.iter().any(issued_it) { bundle.to_vec() } else { issuers };
    let usable = authorities.iter().filter(|known| !known.keys.is_empty() && anchors.contains(&known.certificate));
    let signer = usable.max_by_key(|known| (issued_it(&known.certificate), known.certificate.not_after)).cloned();
    Signing { anchors, signer }
}

impl Security {
    pub(super) fn decide(planner: &Planner<'_>, model: &Settled<'_>, converts: bool) -> Result<Self, Blocker> {
        let client = planner.policy(model, Role::Client, converts, None)?;
        let peer = planner.policy(model, Role::Peer, converts, client.as_ref())?;
        let security = Self { client, peer };
        let anchors = || security.policies().flat_map(|policy| policy.signing.anchors.iter().chain(&policy.bundle));
        let supplied = &planner.wish.authority;
        let key_is_foreign = supplied.key.as_ref().is_some_and(|key| !anchors().any(|ca| key.belongs_to(ca)));
        let is_trusted = |certificate: &Certificate| anchors().any(|ca| ca.has_same_key(certificate));
        let certificate_is_foreign = !supplied.certificates.is_empty() && !supplied.certificates.iter().any(is_trusted);
        if anchors().next().is_some() && (key_is_foreign || certificate_is_foreign) {
            return Err(Blocker::ForeignAuthority);
        }
        Ok(security)
    }

    pub fn policy(&self, role: Role) -> Option<&Policy> {
        role.pick(&self.client, &self.peer).as_ref()
    }

    fn policies(&self) -> impl Iterator<Item = &Policy> {
        self.client.iter().chain(&self.peer)
    }

    /// One file serves both ports, unless they trust different CAs.
    pub fn shares_bundle(&self) -> bool {
        self.client
            .as_ref()
            .zip(self.peer.as_ref())
            .is_none_or(|(client, peer)| client.bundle.is_empty() || client.bundle == peer.bundle)
    }

    /// A key from the operator's machine stays there, and another installer's stays where it is.
    pub fn kept_authority(&self) -> Option<Certificate> {
        let mut signers = self.policies().filter_map(|policy| policy.signing.signer.as_ref());
        let own = signers.find(|known| {
            known.certificate.is_scaleup_ca() && known.keys.iter().any(|place| *place != KeyPlace::Operator)
        });
        own.map(|known| known.certificate.clone())
    }

    pub fn signers_used(&self, plan: &Plan) -> Vec<KnownAuthority> {
        let issues = |role: &Role| {
            plan.configs()
                .filter_map(|config| config.endpoint(*role).tls.as_ref())
                .any(|tls| matches!(tls.provision, Provision::Issue { .. }))
        };
        let mut signers: Vec<KnownAuthority> = Role::BOTH
            .iter()
            .filter(|role| issues(role))
            .filter_map(|role| self.policy(*role)?.signing.signer.clone())
            .collect();
        signers.dedup_by(|a, b| a.certificate == b.certificate);
        signers
    }
}

/// Where one port's files go, and what a member has there now.
pub struct Placement<'a> {
    pub role: Role,
    pub cert_file: String,
    pub key_file: String,
    pub trusted_ca_file: String,
    pub present: Option<&'a Certificate>,
    /// Names that existing clients are told to use, which a new certificate must keep.
    pub names_in_use: Vec<Address>,
}

impl Placement<'_> {
    pub fn usual(role: Role, conf_dir: &str, security: &Security) -> Self {
        let ca = if role == Role::Peer && !security.shares_bundle() { "peer-ca" } else { "ca" };
        let stem = role.file_stem();
        let [cert_file, key_file, trusted_ca_file] =
            [format!("{stem}.crt"), format!("{stem}.key"), format!("{ca}.crt")]
                .map(|name| format!("{conf_dir}/{name}"));
        Self { role, cert_file, key_file, trusted_ca_file, present: None, names_in_use: Vec::new() }
    }
}

impl Planner<'_> {
    fn policy(
        &self,
        model: &Settled<'_>,
        role: Role,
        converts: bool,
        client: Option<&Policy>,
    ) -> Result<Option<Policy>, Blocker> {
        let (host, wanted) = (model.host.name.to_owned(), self.wish.tls);
        let listeners = model.settings.listeners(role);
        let is_exposed = listeners.iter().any(|url| !url.address.is_loopback());
        let has_tls = listeners.iter().any(|url| url.tls && url.address.is_loopback() != is_exposed);
        let demanded = has_tls && model.settings.demands_certificates(role, model.version);
        if is_exposed && wanted.is_some_and(|wanted| wanted != has_tls) {
            return Err(Blocker::TlsDiffers { host, role, has_tls });
        }
        // What listened on loopback alone is never opened without certificates, unless the inventory says so.
        let must_demand = !is_exposed && wanted != Some(false);
        let may_change = converts && (role == Role::Peer || !has_tls || wanted == Some(true));
        if must_demand && !demanded && !may_change {
            return Err(Blocker::WouldExpose { host });
        }
        if !has_tls && !must_demand {
            return Ok(None);
        }

        let present = model.host.facts.certificates(role);
        let chain = if has_tls { &present.chain[..] } else { &[] };
        let lacks_trust = present.trust.is_empty() && (demanded || role == Role::Peer && is_exposed);
        if has_tls && (chain.is_empty() || lacks_trust) {
            return Err(Blocker::UnreadableCertificates { host, role });
        }
        let authorities = &self.observation.authorities;
        let mut bundle = present.trust.clone();
        if bundle.is_empty() && must_demand {
            let inherited = client
                .map_or_else(|| signing_for(authorities, &[], chain).anchors, |client| client.signing.anchors.clone());
            bundle = if inherited.is_empty() { self.first_bundle(model.host) } else { inherited };
        }
        let first_allowed = |key: &str| model.settings.get(key).filter(|_| role == Role::Peer)?.split(',').next();
        Ok(Some(Policy {
            signing: signing_for(authorities, &bundle, chain),
            bundle,
            demands_certificates: demanded || must_demand,
            common_name: first_allowed("peer-cert-allowed-cn").map(str::to_owned),
            allowed_name: first_allowed("peer-cert-allowed-hostname").and_then(|name| name.parse().ok()),
        }))
    }

    /// For a member that trusts nothing yet: the operator's CA, else one left there by an earlier try, else a new one.
    fn first_bundle(&self, member: Candidate<'_>) -> Vec<Certificate> {
        let supplied = [
            Some(&self.wish.authority.certificates),
            member.wish.certificates.as_ref().map(|supplied| &supplied.trust),
        ];
        if let Some(bundle) = supplied.into_iter().flatten().find(|bundle| !bundle.is_empty()) {
            return bundle.clone();
        }
        let held = |wanted: &dyn Fn(&KeyPlace) -> bool| {
            self.observation
                .authorities
                .iter()
                .find(|known| known.certificate.is_scaleup_ca() && known.keys.iter().any(wanted))
        };
        let own = held(&|place| matches!(place, KeyPlace::Host { host, .. } if host == member.name))
            .or_else(|| held(&|place| *place == KeyPlace::Spare));
        own.map(|known| known.certificate.clone()).into_iter().collect()
    }

    pub(super) fn tls(
        &mut self,
        host: Candidate<'_>,
        name: &str,
        addresses: &Addresses,
        policy: &Policy,
        placement: Placement<'_>,
    ) -> Tls {
        let role = placement.role;
        let requirement = Requirement {
            trust: policy.signing.anchors.clone(),
            names: [addresses.advertised.clone()]
                .into_iter()
                .chain(policy.allowed_name.clone())
                .chain(placement.names_in_use.clone())
                .collect(),
            usages: role.pick(vec![Usage::Server], vec![Usage::Server, Usage::Client]),
            common_name: policy.common_name.clone(),
        };
        let now = host.facts.survey.system.clock.now;
        let will_do = |present: &Certificate| {
            requirement.names.iter().all(|name| present.covers(name))
                && requirement.usages.iter().all(|usage| present.allows(*usage))
                && present.date_flaw(now).is_none()
        };
        let provision = if placement.present.is_some_and(will_do) {
            Some(Provision::Keep)
        } else if host.wish.certificates.is_some() {
            self.supplied(host, role, &requirement)
        } else {
            let request = request(host, name, addresses, &requirement, &placement);
            self.issued(host, policy, request)
        };
        Tls {
            cert_file: placement.cert_file,
            key_file: placement.key_file,
            trusted_ca_file: (!policy.bundle.is_empty()).then_some(placement.trusted_ca_file),
            client_cert_auth: policy.demands_certificates,
            bundle: policy.bundle.clone(),
            requirement,
            // With none there is a blocker, and this is never used.
            provision: provision.unwrap_or(Provision::Keep),
        }
    }

    fn supplied(&mut self, host: Candidate<'_>, role: Role, requirement: &Requirement) -> Option<Provision> {
        let supplied = host.wish.certificates.as_ref()?;
        let file = supplied.folder.join(format!("{}.crt", role.file_stem())).display().to_string();
        let Some(identity) = supplied.identity(role) else {
            return self.block(Blocker::NotSupplied { host: host.name.to_owned(), file });
        };
        let flaws = requirement.flaws(&identity.chain, host.facts.survey.system.clock.now);
        if !flaws.is_empty() {
            return self.block(Blocker::UnfitCertificate { host: host.name.to_owned(), file, flaws });
        }
        if identity.chain.first().is_some_and(|leaf| !leaf.allows(Usage::Client)) {
            let cause = format!(
                "{file} lacks the clientAuth usage, so etcd's JSON gateway will fail; gRPC clients are unaffected"
            );
            self.warnings.push(Problem::new(cause).at(host.name));
        }
        Some(Provision::Supplied)
    }

    fn issued(&mut self, host: Candidate<'_>, policy: &Policy, request: Request) -> Option<Provision> {
        let Some(signer) = &policy.signing.signer else { return self.block(Blocker::missing_ca_key(&policy.signing)) };
        if let Some(flaw) = signer.certificate.date_flaw(host.facts.survey.system.clock.now) {
            return self.block(Blocker::UnfitAuthority {
                host: host.name.to_owned(),
                subject: signer.certificate.subject.clone(),
                flaw,
            });
        }
        Some(Provision::Issue { authority: Box::new(signer.certificate.clone()), request })
    }
}

/// Both usages always: etcd shows its server certificate to itself, as a client.
fn request(
    host: Candidate<'_>,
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
            .chain(&host.wish.certificate_names)
            .cloned(),
    );
    names.extend(placement.present.into_iter().flat_map(|present| present.names.clone()));
    names.sort();
    names.dedup();
    let common_name = requirement
        .common_name
        .clone()
        .or_else(|| placement.present?.common_name.clone())
        .unwrap_or_else(|| name.to_owned());
    Request { common_name, names, usages: vec![Usage::Server, Usage::Client] }
}
