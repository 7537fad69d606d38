//! Plans `--new-ca`, which makes the members trust a new CA beside the one whose key is lost.

use crate::etcd::Role;
use crate::model::{KeyPlace, KnownAuthority};
use crate::pki::Certificate;
use crate::plan::MemberConfig;
use crate::plan::Roll;
use crate::plan::findings::Findings;
use crate::plan::inputs::Inputs;
use crate::plan::membership::classify::{CurrentMember, MembershipDiff};
use crate::plan::preflight::cluster::refuse_force_flag;
use crate::plan::preflight::restartable::not_mounted;
use crate::plan::rolling::blocker::RollBlocker;
use crate::plan::tls::blocker::TlsBlocker;
use crate::plan::tls::ca_key::cas_to_keep;
use crate::problem::Problem;
use crate::spec::Purpose;

pub struct TrustRoll {
    pub authority: KnownAuthority,
    pub members: Vec<Roll>,
}

impl CurrentMember<'_> {
    /// A port that has no trusted CA file counts as trusting any.
    fn trusts(&self, role: Role, ca: &Certificate) -> bool {
        let trust = &self.host.facts.certificates(role).trust;
        trust.is_empty() || trust.contains(ca)
    }

    fn has_loaded(&self, ca: &Certificate) -> bool {
        Role::BOTH.iter().all(|role| self.trusts(*role, ca)) && !self.host.facts.has_stale_trust
    }
}

impl Roll {
    /// Returns the CA that a roll for `--new-ca` adds.
    pub fn added_ca(&self) -> Option<Certificate> {
        self.config.kept_cas.first().map(|kept| kept.certificate.clone())
    }
}

pub fn trust_roll(inputs: &Inputs<'_>, findings: &mut Findings, diff: &MembershipDiff<'_>) -> Option<TrustRoll> {
    let (members, authorities) = (&diff.serving, &inputs.observation.authorities);
    let at_hand = || authorities.iter().filter(|known| !known.keys.is_empty());
    let accepts = |member: &CurrentMember<'_>, role: Role, known: &KnownAuthority| {
        member.trusts(role, &known.certificate)
            || known.is_accepted_by(&member.host.facts.certificates(role).trust, authorities)
    };
    let can_sign_for = |role: &Role| at_hand().any(|known| members.iter().all(|one| accepts(one, *role, known)));
    if Role::BOTH.iter().all(can_sign_for) && !members.iter().any(|member| member.host.facts.has_stale_trust) {
        if inputs.spec.run_options.new_ca && plan_client_bundle(inputs, diff).is_none() {
            findings.warn(Problem::new("--new-ca is not needed: there is no CA whose key is missing"));
        }
        return None;
    }
    // An earlier run may have created a CA and added it to only some of the members.
    let is_on_a_member =
        |known: &&KnownAuthority| members.iter().any(|member| known.key_hosts().contains(member.host.name));
    let begun = at_hand().filter(|known| known.certificate.is_scaleup_ca()).filter(is_on_a_member);
    let trusting =
        |known: &KnownAuthority| members.iter().filter(|member| member.trusts(Role::Peer, &known.certificate)).count();
    let begun = begun.max_by_key(|known| trusting(known));
    if !inputs.spec.run_options.new_ca {
        let is_half_done = begun.is_some_and(|known| trusting(known) > 0) && !diff.new_members.is_empty();
        return is_half_done.then(|| findings.block(TlsBlocker::NewCaUnfinished))?;
    }
    let authority = begun.or_else(|| inputs.observation.spare_authority())?.clone();
    let mut waiting: Vec<&CurrentMember<'_>> =
        members.iter().filter(|member| !member.has_loaded(&authority.certificate)).collect();
    waiting.sort_by_key(|member| member.observed.status().is_some_and(|status| status.is_leader()));
    let pauses_writes = diff.serving_voters() <= 2;
    let trust = |member: &CurrentMember<'_>| Roll {
        config: config_trusting(inputs, findings, member, &authority.certificate),
        pauses_writes,
        takes_snapshot: pauses_writes,
        ..Roll::new(member, Purpose::Trust)
    };
    Some(TrustRoll { members: waiting.into_iter().map(trust).collect(), authority: authority.clone() })
}

fn config_trusting(
    inputs: &Inputs<'_>,
    findings: &mut Findings,
    member: &CurrentMember<'_>,
    ca: &Certificate,
) -> MemberConfig {
    let mut config = MemberConfig { version: member.version, ..MemberConfig::as_found(member.host) };
    config.kept_cas = cas_to_keep(inputs, member.host, &config, std::slice::from_ref(ca));
    let mut written = vec![config.conf_dir.clone()];
    for tls in [&mut config.client.tls, &mut config.peer.tls].into_iter().flatten() {
        tls.trusted_ca_file.take_if(|_| tls.bundle.is_empty());
        written.extend(tls.trusted_ca_file.clone());
        if !tls.bundle.contains(ca) {
            tls.bundle.push(ca.clone());
        }
    }
    let hidden = written.iter().find(|path| config.kept_unit.iter().any(|unit| unit.host_path(path).is_none()));
    let hidden = hidden.map(|path| not_mounted(&config.unit, path));
    if let Some(why) = member.why_restart_is_unsafe(false).or(hidden) {
        findings.refuse(RollBlocker::CannotRestart { host: config.host.clone(), why });
    }
    refuse_key_in_the_way(inputs, findings, &config);
    refuse_force_flag(findings, member.host);
    config
}

pub fn refuse_key_in_the_way(inputs: &Inputs<'_>, findings: &mut Findings, config: &MemberConfig) {
    for kept in &config.kept_cas {
        let place = KeyPlace::Host { host: config.host.clone(), path: kept.key_file.clone() };
        let mut others = inputs.observation.authorities.iter().filter(|other| other.certificate != kept.certificate);
        if others.any(|other| other.keys.contains(&place)) {
            findings.refuse(TlsBlocker::KeyInTheWay { host: config.host.clone(), path: kept.key_file.clone() });
        }
    }
}

/// Returns the CAs that clients must trust once `--new-ca` has added one: every CA that a member's server
/// certificate may come from.
pub fn plan_client_bundle(inputs: &Inputs<'_>, diff: &MembershipDiff<'_>) -> Option<Vec<Certificate>> {
    let member = diff.reference_member().filter(|_| inputs.spec.run_options.new_ca)?.host.facts;
    let is_added =
        |ca: &&Certificate| ca.is_scaleup_ca() && (member.client.trust.len() > 1 || member.peer.trust.len() > 1);
    member.client.trust.iter().chain(&member.peer.trust).find(is_added)?;
    let servers = || diff.serving.iter().flat_map(|member| &member.host.facts.client.chain);
    let is_needed = |ca: &Certificate| {
        member.client.trust.contains(ca)
            || member.peer.trust.contains(ca) && ca.is_scaleup_ca()
            || servers().any(|certificate| certificate.was_issued_by(ca))
    };
    let known = inputs.observation.authorities.iter().map(|known| &known.certificate);
    Some(known.filter(|ca| is_needed(ca)).cloned().collect())
}
