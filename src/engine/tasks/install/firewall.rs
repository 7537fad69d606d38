//! Opens a member's two ports, and says which firewall is in the way when a port is blocked.

use std::collections::BTreeSet;

use crate::address::Address;
use crate::engine::Run;
use crate::engine::target::Target;
use crate::host::Host;
use crate::plan::Operation;
use crate::problem::Result;

pub async fn open_ports(run: &Run<'_>, target: &Target<'_>) -> Result<bool> {
    let mut changed = false;
    for operation in [target.operation].into_iter().chain(run.inputs.plan.conversion_opened_in(target.operation)) {
        let Some(opening) = run.inputs.plan.opening_for(operation) else { continue };
        let Some(host) = run.inputs.connected.hosts.get(&opening.host) else { continue };
        let listener = &operation.config().peer.local_url.address;
        changed |= host.open_ports(opening.kind, opening.ports, listener, &peers(run, operation)).await?;
    }
    Ok(changed)
}

/// Returns the peer addresses of the other members, both present and planned.
fn peers(run: &Run<'_>, operation: &Operation) -> BTreeSet<Address> {
    let present = run.inputs.cluster.members.iter().filter_map(|observed| observed.member.routable_peer_url());
    let set_up = run
        .inputs
        .plan
        .all_operations()
        .filter(|operation| operation.join().is_some() || matches!(operation, Operation::Convert(_)));
    let all = present.chain(set_up.map(|operation| operation.config().peer.url.clone())).map(|url| url.address);
    all.filter(|address| *address != operation.config().peer.url.address).collect()
}

/// Returns a sentence to end a remedy with, if a firewall that scaleup knows is active on the host that can't be
/// reached. Otherwise returns an empty string.
pub async fn hint(run: &Run<'_>, host: &Host) -> String {
    let (Ok(Some(firewall)), name) = (host.active_firewall().await, &host.name) else { return String::new() };
    let is_set_up = run
        .targets
        .iter()
        .any(|target| target.host_name() == name && (target.join().is_some() || target.conversion().is_some()));
    let advice = match (is_set_up, run.inputs.spec.host(name).is_some_and(|spec| spec.manages_firewall)) {
        (true, false) => "set etcd_manage_firewall=true to have scaleup open the two ports there",
        (true, true) => "check there for a rule that overrides the ones that etcd_manage_firewall adds",
        (false, _) => "etcd_manage_firewall does not change the rules on an existing member",
    };
    format!(" {firewall} is active on {name}: {advice}.")
}
