//! The alternative names that every member's certificate has, such as that of a service or a load balancer.

use crate::address::Address;
use crate::etcd::Role;
use crate::pki::Request;
use crate::plan::membership::classify::CurrentMember;

/// Adds the shared names to a new member's `request`. A name of one member's host is left out, even if every
/// certificate has it.
pub fn add_shared_names(request: &mut Request, role: Role, members: &[CurrentMember<'_>]) {
    let leaves: Vec<_> =
        members.iter().filter_map(|member| member.host.facts.certificates(role).chain.first()).collect();
    let Some((first, others)) = leaves.split_first() else { return };
    // If there is only one certificate, an IP address or a URI in it may well belong to that member alone.
    let is_sole = others.is_empty();
    for name in &first.names {
        let is_shared = if is_sole { name.ip().is_none() } else { others.iter().all(|leaf| leaf.names.contains(name)) };
        if is_shared && !request.names.contains(name) && !members.iter().any(|member| names_its_host(member, name)) {
            request.names.push(name.clone());
        }
    }
    for name in first.other_names.iter().filter(|_| !is_sole) {
        if others.iter().all(|leaf| leaf.other_names.contains(name)) && !request.other_names.contains(name) {
            request.other_names.push(name.clone());
        }
    }
}

fn names_its_host(member: &CurrentMember<'_>, name: &Address) -> bool {
    let first_label = |name: &str| name.split('.').next().unwrap_or_default().to_lowercase();
    let host_names = [member.host.name, &member.host.facts.basic_facts.system.hostname];
    let mut advertised = Role::BOTH.into_iter().flat_map(|role| member.settings.advertised(role));
    !name.is_loopback()
        && (member.host.facts.answers_to(name)
            || advertised.any(|url| url.address == *name)
            || matches!(name, Address::Name(name) if host_names.map(first_label).contains(&first_label(name))))
}
