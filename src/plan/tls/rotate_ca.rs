//! Plans `rotate-certs --ca` and `--drop-old-ca`. First members and clients trust both CAs, then they get new
//! certificates, and last the old CA is dropped.

use super::renew::Renewal;
use super::trusted_files::new_authorities;
use crate::etcd::Role;
use crate::model::{CaRotation, KnownAuthority, PeerCaRotation};
use crate::pki::Certificate;
use crate::plan::clients::CertificateChange;
use crate::plan::findings::Findings;
use crate::plan::inputs::Inputs;
use crate::plan::membership::classify::CurrentMember;
use crate::plan::rolling::blocker::RollBlocker;
use crate::plan::rolling::step::checked_roll;
use crate::plan::rolling::{Roll, Source, may_be_rolled, require_all_healthy};
use crate::plan::tls::blocker::TlsBlocker;
use crate::plan::tls::renew::{members_with_tls, plan_revival, revival_roll, signers_of};
use crate::plan::{Blocker, Operation, Plan, clients};
use crate::problem::Problem;
use crate::spec::Purpose;

pub fn plan_ca_rotation(inputs: &Inputs<'_>, findings: &mut Findings, drops_old: bool) -> Option<Plan> {
    let members = members_with_tls(inputs, findings)?;
    if let Some(host) =
        inputs.spec.run_options.outside_limit.iter().find(|host| inputs.cluster.member_on(host).is_some())
    {
        findings.refuse_update(
            host,
            "this host is outside --limit, but a CA rotation must include every member",
            "Add every member to --limit. Only clients may be left out.",
        );
    }
    let (rotation, known) =
        (rotation_under_way(inputs, findings, &members, drops_old)?, &inputs.observation.authorities);
    let trust: Vec<(&CurrentMember<'_>, Roll)> =
        members.iter().map(|member| (member, member.trusting(&rotation, known))).collect();
    let is_dead = |ca: &Certificate| members.iter().any(|member| ca.not_after < member.now());
    let is_stranded = |member: &CurrentMember<'_>| {
        let is_half_revived = member.host.facts.ca_rotation.is_some() && !inputs.cluster.has_quorum();
        (member.has_expired() || is_half_revived) && may_be_rolled(inputs, member, Purpose::Renew)
    };
    let cannot_renew = rotation.old.iter().any(|ca| is_dead(ca) || !has_key_of(inputs, ca));
    if !drops_old && cannot_renew && members.iter().any(is_stranded) {
        return Some(revival_under(inputs, findings, &rotation, trust));
    }
    if let Some(revival) = (!drops_old).then(|| plan_revival(inputs, findings, &members, Some(0))).flatten() {
        return Some(revival);
    }
    require_all_healthy(inputs, findings);
    let is_due = |roll: &Roll| roll.restarts || !roll.authorities.key_files.is_empty();
    let trust = trust.into_iter().filter(|(_, roll)| is_due(roll)).collect::<Vec<_>>();
    let trust: Vec<Operation> =
        trust.into_iter().map(|(member, roll)| checked_roll(inputs, findings, member, roll)).collect();

    // Clients go first, since they must trust the new CA before any member presents a certificate from it.
    let mut reissue = Vec::new();
    if !members.iter().all(|member| member.leaves_certificates_to_main(inputs)) {
        reissue = client_updates(inputs, findings, &CertificateChange::Adopt(&rotation), drops_old);
        reissue.extend(reissues_under(inputs, findings, &members, &rotation, drops_old));
    }
    let drop = if drops_old { plan_drop(inputs, findings, &members, &rotation) } else { Default::default() };
    findings.warn(notice(drops_old));

    let mut parts = [trust, reissue].into_iter().chain(drop).filter(|part| !part.is_empty());
    let (operations, later) = (parts.next().unwrap_or_default(), parts.flatten().collect::<Vec<_>>());
    Some(Plan {
        signers: signers_of(inputs, &[&operations[..], &later].concat()),
        client_bundle: (later.is_empty() && !drops_old).then(|| bundle(&rotation, known)),
        ends_rotation: later.is_empty() && drops_old,
        predicted: (!later.is_empty()).then_some(later),
        operations,
        ..Plan::default()
    })
}

fn reissues_under(
    inputs: &Inputs<'_>,
    findings: &mut Findings,
    members: &[CurrentMember<'_>],
    rotation: &CaRotation,
    drops_old: bool,
) -> Vec<Operation> {
    let reissue = |member: &CurrentMember<'_>| {
        let roll = member.renewing(renewals_under(inputs, findings, member, rotation, drops_old))?;
        Some(checked_roll(inputs, findings, member, roll))
    };
    members.iter().filter_map(reissue).collect()
}

/// Plans the end of a rotation, in two parts that each need their own observation.
///
/// While another etcd trusts the old CA, the shared certificates stay cross-signed, and the clients keep trusting it: they
/// may use that etcd too, with the same files. The last cluster to drop the old CA cleans up for all, in the second part.
fn plan_drop(
    inputs: &Inputs<'_>,
    findings: &mut Findings,
    members: &[CurrentMember<'_>],
    rotation: &CaRotation,
) -> [Vec<Operation>; 2] {
    if members.iter().any(|member| member.trusts_any(&rotation.old)) {
        let waiting = clients::unlisted_with_old_ca(inputs.spec, inputs.observation, rotation);
        waiting.into_iter().for_each(|blocker| findings.refuse(blocker));
    }
    let others_trust_old = members.iter().any(|member| {
        !member.leaves_certificates_to_main(inputs)
            && member.host.facts.other_instances_tls.trust.iter().any(|ca| rotation.old.contains(ca))
    });
    let now = &CaRotation { is_old_shared: rotation.is_old_shared && others_trust_old, ..rotation.clone() };
    let mut distrust = Vec::new();
    for member in members {
        let mut roll = member.distrusting(now, &inputs.observation.authorities);
        roll.authorities.rotation = Some(rotation.clone().into());
        if roll.restarts || !roll.authorities.key_files.is_empty() || !roll.authorities.obsolete_files.is_empty() {
            distrust.push(checked_roll(inputs, findings, member, roll));
        }
    }
    let mut clean_up = Vec::new();
    if rotation.is_old_shared && !now.is_old_shared {
        clean_up = reissues_under(inputs, findings, members, now, true);
    }
    if !now.is_old_shared {
        let last_part = if rotation.is_old_shared { &mut clean_up } else { &mut distrust };
        last_part.extend(client_updates(inputs, findings, &CertificateChange::Drop(now), true));
    }
    [distrust, clean_up]
}

/// Returns the rotation that is recorded on the hosts, or else begins a new one.
fn rotation_under_way(
    inputs: &Inputs<'_>,
    findings: &mut Findings,
    members: &[CurrentMember<'_>],
    drops_old: bool,
) -> Option<CaRotation> {
    let authorities = &inputs.observation.authorities;
    let with_key =
        |ca: &Certificate| authorities.iter().find(|known| known.certificate == *ca && !known.keys.is_empty());
    let is_trusted = |all: &[Certificate]| members.iter().any(|member| member.trusts_any(all));
    let noted = members.iter().filter_map(|member| member.host.facts.ca_rotation.as_ref());
    let mut noted =
        noted.filter(|one| is_trusted(std::slice::from_ref(&one.new)) && (drops_old || is_trusted(&one.old)));
    // A cluster that shares its certificates with another takes part in that one's rotation, so that both get one new CA.
    let sharing = members.iter().filter(|member| member.shares_files_with_other_instance());
    let mut shared = sharing.filter_map(|member| member.host.facts.other_instances_tls.ca_rotation.as_ref());
    let own = noted.clone().find(|one| is_trusted(&one.old)).or_else(|| noted.next());
    if let Some(rotation) = own.or_else(|| shared.find(|one| is_trusted(&one.old))) {
        if let Some(keyless) = rotation.new_authorities().find(|new| with_key(new).is_none()) {
            return findings.block(TlsBlocker::MissingCaKey { subjects: vec![keyless.subject.clone()] });
        }
        return Some(rotation.clone());
    }
    if drops_old {
        let problem = Problem::new("no rotation of the CA is under way");
        return findings.block(RollBlocker::CannotUpdateMember(
            problem.remedy("To start a rotation, run `scaleup rotate-certs --ca`."),
        ));
    }
    let chains =
        || members.iter().flat_map(|member| Role::BOTH.map(|role| &member.host.facts.certificates(role).chain));
    let is_in_use = |ca: &&Certificate| chains().flatten().any(|link| link.was_issued_by(ca));
    let old: Vec<Certificate> = authorities.iter().map(|known| &known.certificate).filter(is_in_use).cloned().collect();
    let supplied = inputs.spec.authority.certificates.iter().filter(|ca| !old.contains(ca)).find_map(with_key);
    let new = supplied.or_else(|| inputs.observation.spare_authority())?;
    let is_old_shared = members.iter().any(CurrentMember::shares_files_with_other_instance);
    members.iter().for_each(|member| require_rotatable(inputs, findings, member, &old, is_old_shared));
    let known = authorities.iter().map(|known| &known.certificate);
    if !new.certificate.with_issuers(known).iter().any(|ca| ca.is_root()) {
        let cause = "the new CA is an intermediate, and clients such as Patroni must also trust its root";
        let remedy = "Add the rest of the CA's chain, up to the root, to the file that etcd_ca_cert_file names.";
        findings.refuse(RollBlocker::CannotUpdateMember(Problem::new(cause).remedy(remedy)));
    }
    let peers = rotation_for_peers(inputs, findings, members, &old);
    Some(CaRotation { version: Default::default(), new: new.certificate.clone(), old, peers, is_old_shared })
}

/// Plans a separate new CA for the peer ports. Returns `None` unless the client ports trust one of the `old` CAs
/// that the peer ports don't.
fn rotation_for_peers(
    inputs: &Inputs<'_>,
    findings: &mut Findings,
    members: &[CurrentMember<'_>],
    old: &[Certificate],
) -> Option<PeerCaRotation> {
    let is_trusted =
        |role, ca: &Certificate| members.iter().any(|member| member.host.facts.certificates(role).trust.contains(ca));
    let peers_old: Vec<Certificate> = old.iter().filter(|ca| is_trusted(Role::Peer, ca)).cloned().collect();
    if peers_old.is_empty() || !old.iter().any(|ca| is_trusted(Role::Client, ca) && !peers_old.contains(ca)) {
        return None;
    }
    let Some(new) = inputs.observation.spare_authorities().nth(1) else {
        let problem = Problem::new("these facts have no new CA for the peers");
        return findings.block(RollBlocker::CannotUpdateMember(problem.remedy("Run `scaleup gather` again.")));
    };
    Some(PeerCaRotation { new: new.certificate.clone(), old: peers_old })
}

fn require_rotatable(
    inputs: &Inputs<'_>,
    findings: &mut Findings,
    member: &CurrentMember<'_>,
    old: &[Certificate],
    is_old_shared: bool,
) {
    let (host, peer) = (member.host.name, &member.host.facts.peer);
    for file in Role::BOTH.into_iter().filter_map(|role| member.own_trust_file(role)) {
        if member.instance.unit.iter().any(|unit| unit.host_path(&file).is_none()) {
            let cause =
                format!("this member needs a trusted CA file of its own, and its container would not see {file}");
            findings.refuse_update(host, cause, "Mount the folder of its certificates from the host.");
        }
    }
    if !member.trusts_any(old) || peer.trust.is_empty() && !peer.chain.is_empty() {
        let cause = "none of this member's trusted CA files has the CA that issued its certificates";
        findings.refuse_update(host, cause, "You can still renew its certificates: run this again without --ca.");
    }
    let has_cross_signer =
        |leaf: &Certificate| old.iter().any(|ca| leaf.was_issued_by(ca) && can_cross_sign(inputs, ca));
    if is_old_shared
        && !member.certificate_files().iter().all(|certificate_file| has_cross_signer(certificate_file.leaf))
    {
        let cause =
            "another etcd shares this member's files and trusts only the old CA, which can't cross-sign a new one";
        findings.refuse_update(
            host,
            cause,
            "Set etcd_ca_key_file, or give that etcd copies of the files under other names.",
        );
    }
}

fn can_cross_sign(inputs: &Inputs<'_>, old: &Certificate) -> bool {
    has_key_of(inputs, old) && old.allows_intermediates
}

fn has_key_of(inputs: &Inputs<'_>, ca: &Certificate) -> bool {
    inputs.observation.authorities.iter().any(|known| known.certificate == *ca && !known.keys.is_empty())
}

fn client_updates(
    inputs: &Inputs<'_>,
    findings: &mut Findings,
    certificate_change: &CertificateChange<'_>,
    is_needed: bool,
) -> Vec<Operation> {
    let (turns, obstacles) = clients::plan_certificate_change(inputs.spec, inputs.observation, certificate_change);
    for problem in obstacles {
        if is_needed { findings.refuse(Blocker::ClientAtRisk(problem)) } else { findings.warn(problem) }
    }
    turns
}

/// Returns the renewals that move a member's certificates to the new CA. A client that trusts only the old CA can
/// verify a new server certificate if the old CA cross-signs the new one. If the old CA can't do that, the
/// certificate is not replaced until the old CA is dropped.
fn renewals_under(
    inputs: &Inputs<'_>,
    findings: &mut Findings,
    member: &CurrentMember<'_>,
    rotation: &CaRotation,
    drops_old: bool,
) -> Vec<Renewal> {
    let new_path = clients::new_ca_with_issuers(rotation, &inputs.observation.authorities);
    let mut renewals = Vec::new();
    for certificate_file in member.certificate_files() {
        let is_new = rotation.new_authorities().any(|new| certificate_file.leaf.was_issued_by(new));
        // A new intermediate may be under an old root, and stays in the chain all the same.
        let mut links = certificate_file.chain.iter().filter(|link| !new_path.contains(link));
        let old = links.find_map(|link| rotation.old.iter().find(|ca| link.was_issued_by(ca)));
        let Some(old) = old.filter(|_| !is_new || drops_old && !rotation.is_old_shared) else { continue };
        let is_checked_by_old = rotation.is_old_shared || certificate_file.ports.contains(&Role::Client) && !drops_old;
        let (needs_cross_signer, can_cross_sign) =
            (is_checked_by_old && old.not_after > member.now(), can_cross_sign(inputs, old));
        if needs_cross_signer && !can_cross_sign && certificate_file.leaf.not_after > member.now() {
            if drops_old {
                let cause = "another etcd shares this member's certificates, and the key of their CA is not available";
                findings.refuse_update(member.host.name, cause, "Give the old CA's key in etcd_ca_key_file.");
            } else {
                let cause = "the old CA can't cross-sign the new one, so the server certificates change only with \
                             --drop-old-ca";
                findings.warn(Problem::new(cause));
            }
            continue;
        }
        let (like, signer) = (certificate_file.leaf.clone().into(), rotation.successor_of(old).clone().into());
        let cross_signer = (needs_cross_signer && can_cross_sign).then(|| old.clone().into());
        let tail = if cross_signer.is_some() { certificate_file.intermediates(member.now()) } else { Vec::new() };
        renewals.push(certificate_file.renewed(Source::Issue { like, signer, tail, cross_signer }));
    }
    renewals
}

/// Plans a rotation where certificates have expired and the old CA can't renew them. Nobody can connect, so the
/// members get the new CA and certificates together, in one restart.
fn revival_under(
    inputs: &Inputs<'_>,
    findings: &mut Findings,
    rotation: &CaRotation,
    trust: Vec<(&CurrentMember<'_>, Roll)>,
) -> Plan {
    let mut operations = Vec::new();
    for (member, roll) in trust {
        if !roll.settings.is_empty() {
            let cause = "other programs may use this member's trusted CA file too";
            findings.refuse_update(member.host.name, cause, "Give etcd a copy of its own, with `etcd` in its path.");
        }
        let renewals = renewals_under(inputs, findings, member, rotation, false);
        operations.push(revival_roll(
            findings,
            member,
            Roll { purpose: Purpose::Renew, restarts: true, pauses_writes: true, renewals, ..roll },
        ));
    }
    let signers = new_authorities(rotation, &inputs.observation.authorities).into_iter().cloned().collect();
    Plan { operations, predicted: Some(Vec::new()), signers, ..Plan::default() }
}

/// Returns the old and new CAs that clients must trust. Clients don't need the peers' CAs.
fn bundle(rotation: &CaRotation, known: &[KnownAuthority]) -> Vec<Certificate> {
    let new = clients::new_ca_with_issuers(rotation, known);
    let old = rotation.old.iter().filter(|old| *rotation.successor_of(old) == rotation.new && !new.contains(old));
    old.chain(&new).cloned().collect()
}

fn notice(drops_old: bool) -> Problem {
    if drops_old {
        Problem::new("any client whose certificate is from the old CA, or that trusts only that CA, is LOCKED OUT")
            .remedy(
                "scaleup updates the clients that it manages. Give the others new certificates with `scaleup \
                 client-cert`.",
            )
    } else {
        Problem::new("the old CA stays trusted").remedy(
            "Give the clients that scaleup doesn't manage the bundle and a certificate from `scaleup client-cert`. \
         Then run `scaleup rotate-certs --drop-old-ca`.",
        )
    }
}
