//! Checks the SRV records for `etcd_discovery_srv`. Every host must see the same records, and they must name exactly
//! the wanted hosts.

use crate::address::Address;
use crate::etcd::Role;
use crate::model::{HostFacts, Observation, Observed, ServiceRecord};
use crate::plan::Blocker;
use crate::problem::Problem;
use crate::spec::{ClusterSpec, MemberSpec};
use crate::wording::enumerated;

/// Returns the spec with each host's address set to the name in its SRV record, since etcd stores that name in its peer
/// URL. Also returns a blocker for each fault in the records.
pub fn addressed(spec: &ClusterSpec, observation: &Observation) -> (ClusterSpec, Vec<Blocker>) {
    let Some(domain) = &spec.bootstrap.discovery_srv else { return (spec.clone(), Vec::new()) };
    let (mut addressed, mut problems) = (spec.clone(), Vec::new());
    let mut first: Option<(&str, &[ServiceRecord])> = None;
    for (name, facts) in observation.known_hosts() {
        let Some((member, found)) = addressed.members.get_mut(name).zip(facts.create_facts.service_records.as_ref())
        else {
            continue;
        };
        let records = match found {
            Observed::Known(records) => records,
            Observed::Unknown(problem) => {
                problems.push(problem.clone());
                continue;
            }
        };
        let (source_host, agreed) = *first.get_or_insert((name, records));
        if lines(agreed) != lines(records) {
            let problem =
                Problem::new(format!("DNS returns different SRV records on this host than on {source_host}")).at(name);
            problems.push(problem.evidence(lines(records)).remedy("Give every host the same records."));
            continue;
        }
        problems.extend(records.iter().filter_map(|record| defect(record, spec, observation, member, domain)));
        problems.extend(take_name(member, facts, records, spec, domain).err().map(|problem| problem.at(name)));
    }
    let mut blockers = Vec::new();
    for blocker in problems.into_iter().map(Blocker::CannotCreate) {
        blockers.extend((!blockers.contains(&blocker)).then_some(blocker));
    }
    (addressed, blockers)
}

fn line(record: &ServiceRecord) -> String {
    format!("{} → {}", record.service, record.target.with_port(record.port))
}

fn lines(records: &[ServiceRecord]) -> Vec<String> {
    records.iter().map(line).collect()
}

/// etcd takes a record's scheme from the name of its service.
fn service(spec: &ClusterSpec, member: &MemberSpec, domain: &Address) -> String {
    let [with_tls, without] = member.settings.discovery_services(domain);
    if spec.tls == Some(false) { without } else { with_tls }
}

fn leads_to(record: &ServiceRecord, member: &MemberSpec, facts: &HostFacts) -> bool {
    let is_its = |address: &Address| facts.owns(address) || member.stated_address().as_ref() == Some(address);
    is_its(&record.target) || record.addresses.iter().any(|ip| is_its(&(*ip).into()))
}

/// Returns what is wrong with a record, if anything. etcd makes a voter of every record, even if no host is behind it.
fn defect(
    record: &ServiceRecord,
    spec: &ClusterSpec,
    observation: &Observation,
    asker: &MemberSpec,
    domain: &Address,
) -> Option<Problem> {
    let is_for = |(name, member): (&String, &MemberSpec)| {
        observation.host(name).is_none_or(|facts| leads_to(record, member, facts))
    };
    let (what, remedy) = if record.service != service(spec, asker, domain) {
        (format!("is for peers {} TLS", if spec.tls == Some(false) { "with" } else { "without" }), "Remove the record.")
    } else if record.addresses.is_empty() {
        ("has a target that doesn't resolve".to_owned(), "Give the target an address record.")
    } else if record.addresses.iter().any(|ip| !Address::from(*ip).is_routable()) {
        (format!("leads to {} on one host", enumerated(&record.addresses)), "Correct that host's /etc/hosts.")
    } else if !spec.members.iter().any(is_for) {
        (
            format!("leads to {}, which is not a wanted host", enumerated(&record.addresses)),
            "Remove the record, or list that host.",
        )
    } else {
        return None;
    };
    Some(Problem::new(format!("the SRV record {} {what}", line(record))).remedy(remedy))
}

fn take_name(
    member: &mut MemberSpec,
    facts: &HostFacts,
    records: &[ServiceRecord],
    spec: &ClusterSpec,
    domain: &Address,
) -> Result<(), Problem> {
    let (service, port) = (service(spec, member, domain), member.peer_port.unwrap_or(Role::Peer.default_port()));
    let is_own = |record: &&ServiceRecord| record.service == service && leads_to(record, member, facts);
    let own = match records.iter().filter(is_own).collect::<Vec<_>>()[..] {
        [own] if own.port == port => own,
        [own] => {
            let cause = format!("its SRV record has port {}, and its peer port is {port}", own.port);
            return Err(Problem::new(cause).remedy("Correct the record, or set etcd_peer_port."));
        }
        [] => {
            let problem =
                Problem::new(format!("no SRV record of {service} leads to this host")).evidence(lines(records));
            return Err(problem.remedy(format!("Add an SRV record for this host with port {port}.")));
        }
        _ => {
            let problem = Problem::new("several SRV records lead to this host").evidence(lines(records));
            return Err(problem.remedy("Remove all but one of those records."));
        }
    };
    let local = own.addresses.iter().copied().find(|ip| facts.owns(&(*ip).into()));
    member.certificate_names.extend(member.access_address.replace(own.target.clone()));
    // Before 3.4, peers that were discovered expect the domain in each other's certificates.
    member.certificate_names.push(domain.clone());
    member.ip = member.ip.or(local);
    Ok(())
}
