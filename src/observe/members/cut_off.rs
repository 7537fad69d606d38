//! Finds the members that the rest of the cluster can't reach. That SSH fails shows only that scaleup can't reach a host.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::future::join_all;

use crate::etcd::MemberId;
use crate::model::ObservedMember;
use crate::observe::ConnectedCluster;
use crate::spec::ClusterSpec;
use crate::ssh::DialError;

const SSH_PORT: u16 = 22;
/// A peer that takes longer to connect is of no use to raft. A fault must show at every look before it is acted on.
const DIAL_DEADLINE: Duration = Duration::from_secs(1);

impl ConnectedCluster {
    /// Returns the members that don't answer, whose hosts can't be inspected, and that take no connection from the host of
    /// any healthy voter. The SSH port is tried as well as the peer port, since only scaleup's login may be failing.
    pub async fn cut_off_members(&self, spec: &ClusterSpec) -> BTreeSet<MemberId> {
        let Ok(cluster) = &self.observation.cluster else { return BTreeSet::new() };
        let host_of = |observed: &ObservedMember| self.hosts.get(observed.host.as_deref()?);
        let witnesses: Vec<_> = cluster.voters().filter(|observed| observed.is_healthy()).filter_map(host_of).collect();
        // sshd reports a missing route as a refusal. The other two errors say nothing about the member's host.
        let has_failed = |error: &DialError| !matches!(error, DialError::Forbidden(_) | DialError::Disconnected);
        let check = async |observed: &ObservedMember| {
            let url = &observed
                .member
                .routable_peer_url()
                .filter(|_| observed.status().is_none() && host_of(observed).is_none())?;
            let ports = [url.port, spec.host(observed.host.as_deref()?)?.access.destination.port.unwrap_or(SSH_PORT)];
            let dials = witnesses
                .iter()
                .flat_map(|host| ports.map(|port| host.network.dial_within(&url.address, port, DIAL_DEADLINE)));
            let dials = join_all(dials).await;
            (!dials.is_empty() && dials.iter().all(|dial| dial.as_ref().is_err_and(has_failed)))
                .then_some(observed.member.id)
        };
        join_all(cluster.members.iter().map(check)).await.into_iter().flatten().collect()
    }
}
