//! Finds the members that the rest of the cluster can't reach. That SSH fails shows only that scaleup can't reach a host.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::future::join_all;

use crate::etcd::MemberId;
use crate::model::ObservedMember;
use crate::observe::ConnectedCluster;
use crate::ssh::DialError;

/// A peer that takes longer to connect is of no use to raft. A fault must show at every look before it is acted on.
const DIAL_DEADLINE: Duration = Duration::from_secs(1);

impl ConnectedCluster {
    /// Returns the members that don't answer, whose hosts can't be reached by SSH, and whose peer ports give no answer
    /// to the host of any healthy voter.
    pub async fn cut_off_members(&self) -> BTreeSet<MemberId> {
        let Ok(cluster) = &self.observation.cluster else { return BTreeSet::new() };
        let host_of = |observed: &ObservedMember| self.hosts.get(observed.host.as_deref()?);
        let witnesses: Vec<_> = cluster.voters().filter(|observed| observed.is_healthy()).filter_map(host_of).collect();
        // A host that refuses the connection is up, and the other errors say nothing about it.
        let is_silent = |dial: &Result<_, _>| matches!(dial, Err(DialError::Dropped | DialError::Unreachable(_)));
        let check = async |observed: &ObservedMember| {
            let url = observed
                .member
                .routable_peer_url()
                .filter(|_| observed.status().is_none() && host_of(observed).is_none())?;
            let dials =
                join_all(witnesses.iter().map(|host| host.network.dial_within(&url.address, url.port, DIAL_DEADLINE)))
                    .await;
            (!dials.is_empty() && dials.iter().all(is_silent)).then_some(observed.member.id)
        };
        join_all(cluster.members.iter().map(check)).await.into_iter().flatten().collect()
    }
}
