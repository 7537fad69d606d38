//! Copies a CA's key off a host that leaves, and warns if losing one host would lose the key.

use crate::etcd::Role;
use crate::model::{Cluster, HostFacts, KEPT_CA, KeyPlace, KnownAuthority, OWN_CA, Observation, PEER_CA};
use crate::pki::Certificate;
use crate::plan::findings::Findings;
use crate::plan::inputs::Inputs;
use crate::plan::member_config::KeptCa;
use crate::plan::membership::classify::{CurrentMember, MembershipDiff, ReachableHost};
use crate::plan::{MemberConfig, Operation};
use crate::problem::Problem;

#[derive(Clone, Debug)]
pub struct KeyCopy {
    pub config: MemberConfig,
    pub authority: Box<Certificate>,
    pub from: String,
    pub path: String,
}

impl KnownAuthority {
    /// Whether members may be given the CA's key. A key that is only on the operator's machine stays there.
    pub fn has_key_for_members(&self) -> bool {
        self.keys.iter().any(|place| *place != KeyPlace::Operator)
    }

    /// Whether every member keeps this CA's key, as it does for a CA that scaleup created. The key of another
    /// installer's CA stays where it is.
    pub fn is_kept_by_members(&self) -> bool {
        self.certificate.is_scaleup_ca() && self.has_key_for_members()
    }
}

impl ReachableHost<'_> {
    /// Returns the file name, without an extension, under which this host keeps `ca`. Another etcd's CA is never
    /// overwritten.
    pub fn stem_for(&self, ca: &Certificate, config: &MemberConfig, known: &[KnownAuthority]) -> &'static str {
        let usual = KeyPlace::Host { host: self.name.to_owned(), path: config.ca_key_file(KEPT_CA) };
        let is_taken = known.iter().any(|other| other.certificate != *ca && other.keys.contains(&usual));
        if is_taken && !self.facts.basic_facts.other_instances.is_empty() { OWN_CA } else { KEPT_CA }
    }
}

/// The CAs that a member trusts on one port.
fn trusted<'o>(observation: &'o Observation, member: &HostFacts, role: Role) -> Vec<&'o KnownAuthority> {
    let trust = &member.certificates(role).trust;
    observation.authorities.iter().filter(|known| known.is_accepted_by(trust, &observation.authorities)).collect()
}

fn members<'o>(observation: &'o Observation, cluster: &Cluster) -> impl Iterator<Item = &'o HostFacts> {
    cluster.members.iter().filter_map(|observed| observation.host(observed.host.as_deref()?))
}

/// Returns a warning if the CA's key could be lost. Returns `None` if the key is on the operator's machine, or on at
/// least two hosts.
pub fn key_warning(observation: &Observation, cluster: &Cluster) -> Option<Problem> {
    let ports =
        members(observation, cluster).flat_map(|member| Role::BOTH.map(|role| trusted(observation, member, role)));
    let at_risk = ports.filter(|trusted| !trusted.iter().any(|known| known.keys.contains(&KeyPlace::Operator)));
    let holders =
        at_risk.filter_map(|trusted| trusted.iter().map(|known| known.key_hosts()).max_by_key(|hosts| hosts.len()));
    match holders.min_by_key(|hosts| hosts.len())?.into_iter().collect::<Vec<_>>()[..] {
        [] => Some(Problem::new("no reachable host has the key of the cluster's CA").remedy(
            "If you have the key, such as in a snapshot's FILE.ca.key, set etcd_ca_key_file. If the key is lost, \
             adding the next member needs --new-ca.",
        )),
        [only] if members(observation, cluster).count() < cluster.members.len() => Some(
            Problem::new("of the reachable hosts, only this one has the key of the cluster's CA")
                .at(only)
                .remedy("Keep a copy of the key, in case the other hosts don't come back."),
        ),
        [only] => Some(
            Problem::new("only this host has the key of the cluster's CA")
                .at(only)
                .remedy("Copy the key to another member, or save it with `scaleup snapshot FILE --with-ca`."),
        ),
        _ => None,
    }
}

/// Returns where `host` is to keep the keys of `cas`. If there are two, the second is the peers' CA.
pub fn cas_to_keep(
    inputs: &Inputs<'_>,
    host: ReachableHost<'_>,
    config: &MemberConfig,
    cas: &[Certificate],
) -> Vec<KeptCa> {
    let kept = |(index, ca): (usize, &Certificate)| {
        let stem = if index == 0 { host.stem_for(ca, config, &inputs.observation.authorities) } else { PEER_CA };
        KeptCa { certificate: ca.clone(), key_file: config.ca_key_file(stem) }
    };
    cas.iter().enumerate().map(kept).collect()
}

/// Returns the advice to add to the remedy for a leaving host that can't be reached, and so keeps its copy of a
/// CA's key.
pub fn advice_on_key_left_behind(inputs: &Inputs<'_>) -> &'static str {
    if inputs.observation.authorities.iter().any(|known| known.is_kept_by_members() && is_live(inputs, known)) {
        " Its disk may still have the key of the cluster's CA. If others could read that disk, run \
         `scaleup rotate-certs --ca`."
    } else {
        ""
    }
}

/// Whether any member accepts the certificates that a CA issues.
pub fn is_live(inputs: &Inputs<'_>, known: &KnownAuthority) -> bool {
    let ports = members(inputs.observation, inputs.cluster).flat_map(|member| [&member.client, &member.peer]);
    ports.into_iter().any(|port| known.is_accepted_by(&port.trust, &inputs.observation.authorities))
}

/// Returns a copy operation for each trusted CA whose key is only on leaving hosts. The key goes to a member that
/// stays, or to `anchor` if none does.
pub fn plan_key_copies(
    inputs: &Inputs<'_>,
    findings: &mut Findings,
    diff: &MembershipDiff<'_>,
    anchor: &MemberConfig,
) -> Vec<Operation> {
    let (observation, cluster) = (inputs.observation, inputs.cluster);
    let is_leaving = |place: &KeyPlace| place.host().is_some_and(|host| !inputs.is_wanted(host));
    let copy = |known: &KnownAuthority| {
        let Some(KeyPlace::Host { host, path }) = known.keys.first() else { return None };
        let has_other_key_there = |member: &&CurrentMember<'_>| {
            let place = KeyPlace::Host { host: member.host.name.to_owned(), path: path.clone() };
            observation.authorities.iter().any(|other| other.keys.contains(&place))
        };
        let is_excluded = |member: &CurrentMember<'_>| inputs.spec.run_options.outside_limit.contains(member.host.name);
        let new_member = diff.staying().min_by_key(|member| (has_other_key_there(member), is_excluded(member)));
        Some(Operation::CopyCa(KeyCopy {
            config: new_member.map_or_else(|| anchor.clone(), |new_member| MemberConfig::as_found(new_member.host)),
            authority: Box::new(known.certificate.clone()),
            from: host.clone(),
            path: path.clone(),
        }))
    };
    let leaving = observation.authorities.iter().filter(|known| known.keys.iter().all(is_leaving));
    let copies: Vec<Operation> =
        leaving.filter(|known| is_live(inputs, known) && !known.keys.is_empty()).filter_map(copy).collect();

    // A leaving host that can't be reached may have the only copy of the key.
    let has_unseen_leaving_member = diff.departures.iter().any(|one| inputs.host_of(one.observed).is_none());
    let keyless = key_warning(observation, cluster).filter(|warning| warning.place.is_none());
    if let Some(warning) = keyless.filter(|_| has_unseen_leaving_member && !inputs.spec.run_options.new_ca) {
        findings.warn(warning);
    }
    copies
}
