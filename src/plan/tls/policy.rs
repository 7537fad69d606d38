//! Decides what each port demands, and which CA signs for it.

use crate::etcd::Role;
use crate::model::{KeyPlace, KnownAuthority};
use crate::pki::{Allowed, Certificate};
use crate::plan::inputs::Inputs;
use crate::plan::membership::classify::{CurrentMember, ReachableHost};
use crate::plan::preflight::etcd_auth::{allowed_names, keeps_names_from_users};
use crate::plan::tls::blocker::TlsBlocker;
use crate::plan::{Blocker, MemberConfig, Provision};

/// The TLS policies of the client port and the peer port. A port without TLS has no policy.
pub struct Security {
    client: Option<Policy>,
    peer: Option<Policy>,
}

#[derive(Clone)]
pub struct Policy {
    /// The trusted CA file's content. Empty when the port has none.
    pub bundle: Vec<Certificate>,
    /// Whether `client-cert-auth` is set. From etcd 3.4, a trusted CA file demands certificates even without it.
    pub demands_certificates: bool,
    pub signing: Signing,
    pub allowed: Allowed,
}

/// The CAs that a port's certificates may come from, and the CA that signs new ones, if its key is available.
#[derive(Clone)]
pub struct Signing {
    pub anchors: Vec<Certificate>,
    pub signer: Option<KnownAuthority>,
}

/// Chooses the CA that signs. It prefers the issuer of a member's `chain`, since that is the CA that clients know.
pub fn signing_for(authorities: &[KnownAuthority], bundle: &[Certificate], chain: &[Certificate]) -> Signing {
    let issued_it = |ca: &Certificate| chain.iter().any(|certificate| certificate.was_issued_by(ca));
    let issuers: Vec<Certificate> =
        authorities.iter().map(|known| &known.certificate).filter(|ca| issued_it(ca)).cloned().collect();
    let anchors = if issuers.is_empty() || bundle.iter().any(issued_it) { bundle.to_vec() } else { issuers };
    let usable =
        authorities.iter().filter(|known| !known.keys.is_empty() && known.is_accepted_by(&anchors, authorities));
    let preference =
        |ca: &Certificate| (chain.first().is_some_and(|leaf| leaf.was_issued_by(ca)), issued_it(ca), ca.not_after);
    let signer = usable.max_by_key(|known| preference(&known.certificate)).cloned();
    Signing { anchors, signer }
}

impl Policy {
    fn adopt(&mut self, authority: &KnownAuthority) {
        self.bundle.extend((!self.bundle.is_empty()).then(|| authority.certificate.clone()));
        self.signing.anchors.push(authority.certificate.clone());
        self.signing.signer = Some(authority.clone());
    }
}

impl Security {
    pub fn decide(
        inputs: &Inputs<'_>,
        reference_member: &CurrentMember<'_>,
        converts: bool,
        new_authority: Option<&KnownAuthority>,
    ) -> Result<Self, Blocker> {
        let client = port_policy(inputs, reference_member, Role::Client, converts, None)?;
        let peer = port_policy(inputs, reference_member, Role::Peer, converts, client.as_ref())?;
        let mut security = Self { client, peer };
        if let Some(new) = new_authority {
            security.client.iter_mut().chain(&mut security.peer).for_each(|policy| policy.adopt(new));
        }
        // A client port with no trusted CA file shows no sign of the CA that `--new-ca` added.
        let added = security.peer.as_ref().and_then(|peer| peer.signing.signer.clone());
        let keyless =
            security.client.as_mut().filter(|client| client.bundle.is_empty() && client.signing.signer.is_none());
        if let Some((client, added)) = keyless.zip(added.filter(|known| known.certificate.is_scaleup_ca())) {
            client.adopt(&added);
        }
        let signers = || security.policies().filter_map(|policy| Some(&policy.signing.signer.as_ref()?.certificate));
        let trusted = || security.policies().flat_map(|policy| policy.signing.anchors.iter().chain(&policy.bundle));
        let anchors = || trusted().chain(signers());
        let supplied = &inputs.spec.authority;
        let key_is_foreign = supplied.key.as_ref().is_some_and(|key| !anchors().any(|ca| key.belongs_to(ca)));
        let is_trusted = |certificate: &Certificate| anchors().any(|ca| ca.has_same_key(certificate));
        let certificate_is_foreign = !supplied.certificates.is_empty() && !supplied.certificates.iter().any(is_trusted);
        if anchors().next().is_some() && (key_is_foreign || certificate_is_foreign) {
            return Err(TlsBlocker::CaNotTrusted.into());
        }
        Ok(security)
    }

    pub fn policy(&self, role: Role) -> Option<&Policy> {
        role.pick(&self.client, &self.peer).as_ref()
    }

    pub fn client_policy_mut(&mut self) -> Option<&mut Policy> {
        self.client.as_mut()
    }

    pub fn lacks_signer(&self) -> bool {
        self.policies().any(|policy| policy.signing.signer.is_none())
    }

    fn policies(&self) -> impl Iterator<Item = &Policy> {
        self.client.iter().chain(&self.peer)
    }

    /// Whether one trusted CA file can serve both ports. It can unless they trust different CAs.
    pub fn shares_bundle(&self) -> bool {
        self.client
            .as_ref()
            .zip(self.peer.as_ref())
            .is_none_or(|(client, peer)| client.bundle.is_empty() || client.bundle == peer.bundle)
    }

    /// Returns the signers whose keys every member keeps: the clients' CA, and then the peers' CA if that is different.
    pub fn kept_authorities(&self) -> Vec<Certificate> {
        let signers = self.policies().filter_map(|policy| policy.signing.signer.as_ref());
        let mut kept: Vec<Certificate> =
            signers.filter(|known| known.is_kept_by_members()).map(|known| known.certificate.clone()).collect();
        kept.dedup();
        kept
    }

    pub fn signers_used(&self, configs: &[&MemberConfig]) -> Vec<KnownAuthority> {
        let issues = |role: &Role| {
            configs
                .iter()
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

fn port_policy(
    inputs: &Inputs<'_>,
    reference_member: &CurrentMember<'_>,
    role: Role,
    converts: bool,
    client: Option<&Policy>,
) -> Result<Option<Policy>, Blocker> {
    let (host, wanted) = (reference_member.host.name.to_owned(), inputs.spec.tls);
    let listeners = reference_member.settings.listeners(role);
    let is_exposed = listeners.iter().any(|url| !url.address.is_loopback());
    let has_tls = listeners.iter().any(|url| url.tls && url.address.is_loopback() != is_exposed);
    let demanded = has_tls && reference_member.settings.demands_certificates(role, reference_member.version);
    if is_exposed && wanted.is_some_and(|wanted| wanted != has_tls) {
        return Err(TlsBlocker::TlsDiffers { host, role, has_tls }.into());
    }
    // A port that listened only on loopback is opened to the network only with client certificates required, unless
    // the inventory turns TLS off.
    let must_demand = !is_exposed && wanted != Some(false);
    let may_change = converts && (role == Role::Peer || !has_tls || wanted == Some(true));
    if must_demand && !demanded && !may_change {
        return Err(TlsBlocker::WouldExposeWithoutTls { host }.into());
    }
    if !has_tls && !must_demand {
        return Ok(None);
    }

    let present = reference_member.host.facts.certificates(role);
    let chain = if has_tls { &present.chain[..] } else { &[] };
    let lacks_trust = present.trust.is_empty() && (demanded || role == Role::Peer && is_exposed);
    if has_tls && (chain.is_empty() || lacks_trust) {
        return Err(TlsBlocker::UnreadableCertificates { host, role }.into());
    }
    let authorities = &inputs.observation.authorities;
    let mut bundle = present.trust.clone();
    if bundle.is_empty() && must_demand {
        let inherited = client
            .map_or_else(|| signing_for(authorities, &[], chain).anchors, |client| client.signing.anchors.clone());
        bundle = if inherited.is_empty() { first_bundle(inputs, reference_member.host) } else { inherited };
    }
    Ok(Some(Policy {
        signing: signing_for(authorities, &bundle, chain),
        bundle,
        demands_certificates: (demanded || must_demand)
            && (converts || !keeps_names_from_users(inputs, reference_member, role)),
        allowed: allowed_names(inputs, reference_member, role)?,
    }))
}

/// Chooses the CAs for a member that trusts none yet: the operator's CA, else that of the cluster being restored,
/// else one that an earlier attempt left on the host, else a new one.
pub fn first_bundle(inputs: &Inputs<'_>, member: ReachableHost<'_>) -> Vec<Certificate> {
    let supplied =
        [Some(&inputs.spec.authority.certificates), member.spec.certificates.as_ref().map(|supplied| &supplied.trust)];
    let saved = inputs.spec.run_options.goal.saved_authorities().iter().map(|authority| &authority.certificates);
    let restores = inputs.spec.run_options.goal.starts_over();
    let of_old_members = inputs.observation.known_hosts().filter(|_| restores).map(|(_, facts)| &facts.client.trust);
    if let Some(bundle) =
        supplied.into_iter().flatten().chain(saved).chain(of_old_members).find(|bundle| !bundle.is_empty())
    {
        return bundle.clone();
    }
    let held = |wanted: &dyn Fn(&KeyPlace) -> bool| {
        inputs
            .observation
            .authorities
            .iter()
            .find(|known| known.certificate.is_scaleup_ca() && known.keys.iter().any(wanted))
    };
    let own = held(&|place| matches!(place, KeyPlace::Host { host, .. } if host == member.name))
        .or_else(|| held(&|place| *place == KeyPlace::Spare));
    own.map(|known| known.certificate.clone()).into_iter().collect()
}
