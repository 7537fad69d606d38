//! Reissues a member's certificates when `etcd_cert_alt_names` has a name that they lack.

use super::renew::{CertificateFile, Renewal};
use crate::address::Address;
use crate::plan::Operation;
use crate::plan::findings::Findings;
use crate::plan::inputs::Inputs;
use crate::plan::membership::classify::CurrentMember;
use crate::plan::rolling::step::checked_roll;
use crate::plan::rolling::{Source, may_be_rolled, wanted_members};
use crate::problem::Problem;
use crate::spec::{OperationFilter, Purpose};
use crate::wording::enumerated;

/// Returns the rolls that add the missing names. They come before any join, since a missing name may make a
/// new member reject the member.
pub fn rolls_for_alt_names(
    inputs: &Inputs<'_>,
    findings: &mut Findings,
    is_set_up_again: impl Fn(&str) -> bool,
) -> Vec<Operation> {
    let mut operations = Vec::new();
    if inputs.spec.run_options.left_out.contains(&OperationFilter::Roll)
        || !inputs.cluster.voters().all(|observed| observed.is_healthy())
    {
        return operations;
    }
    for member in wanted_members(inputs) {
        if may_be_rolled(inputs, &member, Purpose::Renew) && !is_set_up_again(member.host.name) {
            let roll = member.renewing(renewals_with_alt_names(inputs, findings, &member));
            operations.extend(roll.map(|roll| checked_roll(inputs, findings, &member, roll)));
        }
    }
    operations
}

fn renewals_with_alt_names(inputs: &Inputs<'_>, findings: &mut Findings, member: &CurrentMember<'_>) -> Vec<Renewal> {
    let mut renewals = Vec::new();
    for certificate_file in
        member.certificate_files().into_iter().filter(|certificate_file| !certificate_file.ports.is_empty())
    {
        let requested = member.host.spec.certificate_names.iter();
        let missing: Vec<Address> = requested.filter(|name| !certificate_file.leaf.covers(name)).cloned().collect();
        if missing.is_empty() {
            continue;
        }
        let Some(renewal) = renewal_with_names(inputs, member, &certificate_file, missing.clone()) else {
            let cause = format!("its certificate lacks {}, and scaleup can't reissue it", enumerated(missing));
            findings.warn(Problem::new(cause).at(member.host.name).remedy(
                "Set etcd_ca_key_file. Or put a certificate that has the names in etcd_certs_dir, and run \
                 `scaleup rotate-certs`.",
            ));
            continue;
        };
        renewals.push(renewal);
    }
    renewals
}

/// Returns the renewal that adds `names` to a certificate, or `None` if scaleup can't reissue that certificate.
pub fn renewal_with_names(
    inputs: &Inputs<'_>,
    member: &CurrentMember<'_>,
    file: &CertificateFile<'_>,
    names: Vec<Address>,
) -> Option<Renewal> {
    let mut issuers = inputs.observation.authorities.iter();
    let issuer = issuers.find(|known| !known.keys.is_empty() && file.leaf.was_issued_by(&known.certificate));
    let issuer = issuer.filter(|_| member.host.spec.certificates.is_none() && !file.is_hidden())?;
    let mut like = file.leaf.clone();
    like.names.extend(names.iter().cloned());
    let (signer, tail) = (issuer.certificate.clone().into(), file.intermediates(member.now()));
    let renewal = file.renewed(Source::Issue { like: like.into(), signer, tail, cross_signer: None });
    Some(Renewal { added_names: names, ..renewal })
}
