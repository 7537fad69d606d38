//! Plans the clients' part of `rotate-certs`. Their endpoint lists don't change.

use super::client_state::ClientState;
use super::projected_members::{ProjectedCluster, ProjectedMember};
use super::restriction::Restriction;
use super::tls::TlsChanges;
use super::update::UpdateTime;
use super::{ClientUpdate, Context};
use crate::model::clients::ProgramKind;
use crate::model::{CaRotation, KnownAuthority, Observation, Observed};
use crate::pki::Certificate;
use crate::plan::{Blocker, Operation, Plan};
use crate::problem::Problem;
use crate::spec::ClusterSpec;

pub enum CertificateChange<'a> {
    /// Renew the certificates that expire within `margin` seconds, or all of them if it is `None`.
    Renew { margin: Option<i64> },
    /// Trust the new CA as well as the old, and get a certificate from it.
    Adopt(&'a CaRotation),
    /// Stop trusting the old CAs.
    Drop(&'a CaRotation),
}

/// Returns the new CA and the CAs above it, which clients must trust after the rotation. Unlike Go, OpenSSL accepts a
/// chain only if it trusts the root.
pub fn new_ca_with_issuers(rotation: &CaRotation, known: &[KnownAuthority]) -> Vec<Certificate> {
    let known = known.iter().map(|known| &known.certificate).chain(&rotation.old);
    rotation.new.with_issuers(known).into_iter().cloned().collect()
}

impl CertificateChange<'_> {
    /// Adds to `grant` what this change needs of a client that has the certificate `chain` and trusts the CAs in
    /// `trust`. Fails if a renewal is due and the CA's key is missing.
    pub(super) fn extend(
        &self,
        grant: &mut TlsChanges,
        (chain, trust): (&[Certificate], &[Certificate]),
        known: &[KnownAuthority],
        now: i64,
    ) -> Result<(), String> {
        let signer = match (self, chain) {
            (Self::Drop(rotation), _) => {
                let needed = new_ca_with_issuers(rotation, known);
                let is_dropped = |ca: &&Certificate| rotation.old.contains(ca) && !needed.contains(ca);
                grant.dropped = trust.iter().filter(is_dropped).cloned().collect();
                return Ok(());
            }
            (Self::Adopt(rotation), [leaf, ..]) if !rotation.new_authorities().any(|new| leaf.was_issued_by(new)) => {
                // A CA that issues only clients' certificates is not replaced.
                let old = chain.iter().find_map(|link| rotation.old.iter().find(|ca| link.was_issued_by(ca)));
                let Some(old) = old else { return Ok(()) };
                grant.cross_signer = rotation.is_old_shared.then(|| old.clone().into());
                &rotation.new
            }
            (Self::Renew { margin }, [leaf, ..])
                if margin.is_none_or(|one| leaf.not_after <= now.saturating_add(one)) =>
            {
                let issuer =
                    known.iter().find(|known| !known.keys.is_empty() && leaf.was_issued_by(&known.certificate));
                &issuer.ok_or("no listed host has the key of the CA that issued its certificate")?.certificate
            }
            _ => return Ok(()),
        };
        // If the certificate was already going to be replaced, this is not a renewal, and its names are not kept.
        (grant.renews, grant.signer) = (grant.signer.is_none(), Some(signer.clone().into()));
        Ok(())
    }
}

fn setting_for<'a>(
    spec: &'a ClusterSpec,
    observation: &'a Observation,
    certificate_change: &'a CertificateChange<'a>,
) -> (Context<'a>, ProjectedCluster) {
    let adopted = match certificate_change {
        CertificateChange::Adopt(rotation) => Some(new_ca_with_issuers(rotation, &observation.authorities)),
        _ => None,
    };
    let plan = Plan { client_bundle: adopted, ..Plan::default() };
    let context = Context { certificate_change: Some(certificate_change), ..Context::new(spec, observation, &plan) };
    let projected = ProjectedCluster::new(&context, &plan.cluster_in(observation), &[]);
    (context, projected)
}

/// Returns a blocker for each client outside the inventory that may still depend on the old CA.
pub fn unlisted_with_old_ca(spec: &ClusterSpec, observation: &Observation, rotation: &CaRotation) -> Vec<Blocker> {
    let (certificate_change, restriction) = (CertificateChange::Adopt(rotation), Restriction::DropsOldCa);
    let (context, projected) = setting_for(spec, observation, &certificate_change);
    let mut blockers = context.connections_hit_by(restriction, projected.demands_login);
    for mut client in context.unlisted_clients(&projected) {
        if !matches!(client.next_update(None, &projected, &context, UpdateTime::Any), Ok(None)) {
            blockers.push(restriction.waits_for(client.host, &client.program.kind.to_string()));
        }
    }
    blockers
}

/// Returns the clients' updates, and a problem for each client that can't be updated.
pub fn plan_certificate_change(
    spec: &ClusterSpec,
    observation: &Observation,
    certificate_change: &CertificateChange<'_>,
) -> (Vec<Operation>, Vec<Problem>) {
    let (context, projected) = setting_for(spec, observation, certificate_change);
    let members: Vec<&ProjectedMember> = projected.all.iter().filter(|member| member.votes).collect();
    let changes_ca = !matches!(certificate_change, CertificateChange::Renew { .. });
    let (mut clients, mut obstacles) = (Vec::new(), Vec::new());
    let mut object = |host: &str, why: &str| {
        let problem = Problem::new(format!("this client's certificates can't be updated: {why}")).at(host);
        obstacles
            .push(problem.remedy(format!("Fix that problem, or continue without this client: add --limit '!{host}'.")));
    };
    for (host, client) in
        spec.clients.iter().filter(|(host, _)| !spec.run_options.clients_outside_limit.contains(*host))
    {
        let facts = match observation.clients.get(host) {
            Some(Observed::Known(facts)) => facts,
            Some(Observed::Unknown(problem)) => {
                object(host, &problem.cause);
                continue;
            }
            None => continue,
        };
        for program in facts.programs.iter().filter(|program| program.kind != ProgramKind::Kubeadm) {
            let state = ClientState::new(host, client, facts, program, &projected);
            match &program.obstacle {
                Some(why) => object(host, why),
                None if state.credentials.trusts_only_others(&members) => {}
                None if let Some(sign) = state.sign_of_another_cluster(&projected, &members, false) => {
                    object(host, &format!("it {sign}"));
                }
                None if changes_ca && program.tls_files.ca.is_none() && !state.is_plain() => {
                    object(host, "it names no CA file");
                }
                None => clients.push(state),
            }
        }
    }
    clients.sort_by_key(ClientState::rank);
    // A host's updates need distinct numbers within a plan, so the `Drop` updates are numbered after the `Adopt` ones.
    let first = if matches!(certificate_change, CertificateChange::Drop(_)) { clients.len() } else { 0 };
    let mut updates = Vec::new();
    for state in &mut clients {
        match state.next_update(None, &projected, &context, UpdateTime::Any) {
            Ok(update) => {
                updates.extend(update.map(|update| {
                    Operation::Repoint(ClientUpdate { update_number: first + updates.len() + 1, ..update })
                }))
            }
            Err(why) => object(state.host, &why),
        }
    }
    (updates, obstacles)
}
