//! Adds the new addresses to the members' certificates.

use std::collections::BTreeSet;

use super::config::Move;
use crate::address::Address;
use crate::etcd::{Role, Settings};
use crate::pki::Requirement;
use crate::plan::findings::Findings;
use crate::plan::inputs::Inputs;
use crate::plan::membership::classify::CurrentMember;
use crate::plan::tls::alt_names::renewal_with_names;
use crate::plan::tls::certificate_source::{supplied_certificate, usages};
use crate::plan::{Renewal, Source};
use crate::problem::Problem;
use crate::wording::enumerated;

/// Returns the renewals that `member` needs for `moves`. A member that stays where it is may need one too: etcd checks
/// the address that a peer connects from, and it may reach the new addresses from another of its own.
pub fn renewals_for(
    inputs: &Inputs<'_>,
    findings: &mut Findings,
    member: &CurrentMember<'_>,
    moves: &[Move<'_>],
) -> Vec<Renewal> {
    let own = moves.iter().find(|one| one.moved.host.name == member.host.name);
    let (settings, replacements) = own.map(|own| (own.settings(moves), own.replacements())).unwrap_or_default();
    let routes = member.host.facts.disk_facts.iter().map(|disk_facts| &disk_facts.sources);
    let others = || moves.iter().filter(|one| one.moved.host.name != member.host.name);
    let mut sources: BTreeSet<Address> = routes
        .flat_map(|routes| others().filter_map(|one| routes.get(&one.to.advertised)))
        .map(|ip| (*ip).into())
        .collect();
    sources.extend(own.into_iter().flat_map(|own| own.to.sources.clone()));

    let mut renewals = Vec::new();
    for file in member.certificate_files().into_iter().filter(|file| !file.ports.is_empty()) {
        let lacks = |name: &Address| name.is_routable() && !file.leaf.covers(name);
        let mut needed = new_advertised_addresses(&settings, &file.ports, own);
        needed.retain(lacks);
        let mut wanted: BTreeSet<Address> = needed.iter().chain(replacements.values()).cloned().collect();
        wanted.extend(sources.iter().filter(|_| file.ports.contains(&Role::Peer)).cloned());
        wanted.retain(lacks);
        if wanted.is_empty() {
            continue;
        }
        wanted.extend(member.host.spec.certificate_names.iter().filter(|name| lacks(name)).cloned());
        if let Some(renewal) = renewal_with_names(inputs, member, &file, wanted.iter().cloned().collect()) {
            renewals.push(renewal);
        } else if let (Some(supplied), Some(role)) = (&member.host.spec.certificates, file.ports.last()) {
            let (trust, names) = (member.host.facts.certificates(*role).trust.clone(), needed.into_iter().collect());
            let requirement = Requirement { trust, names, usages: usages(*role), ..Requirement::default() };
            let is_fit = supplied_certificate(findings, member.host, file.ports[0], &requirement).is_some();
            let is_new = supplied.identity(file.ports[0]).is_some_and(|identity| identity.chain != file.chain);
            renewals.extend((is_fit && is_new).then(|| file.renewed(Source::Supplied(file.ports[0]))));
        } else {
            let cause = format!("its certificate lacks {}, and scaleup can't reissue it", enumerated(&wanted));
            let remedy = "Set etcd_ca_key_file, or put a certificate that has the new address in etcd_certs_dir.";
            if needed.is_empty() {
                findings.warn(Problem::new(cause).at(member.host.name).remedy(remedy));
            } else {
                findings.refuse_update(member.host.name, cause, remedy);
            }
        }
    }
    renewals
}

/// Returns the addresses that the move makes the member advertise on these ports.
fn new_advertised_addresses(settings: &Settings, ports: &[Role], own: Option<&Move<'_>>) -> BTreeSet<Address> {
    let is_new = |address: &Address| {
        own.is_some_and(|own| *address == own.to.advertised || own.replacements().values().any(|new| new == address))
    };
    ports.iter().flat_map(|role| settings.advertised(*role)).map(|url| url.address).filter(is_new).collect()
}
