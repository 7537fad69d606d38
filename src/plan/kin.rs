//! Whether the etcd on a host that is no member has to do with this cluster.

use super::Planner;
use super::roster::Candidate;
use crate::host::Installation;

impl Planner<'_> {
    /// Whether the etcd on a host is, or once was, part of this cluster or of the one that it was restored over.
    pub(super) fn is_kin(&self, host: Candidate<'_>) -> bool {
        let settings = host.facts.installation().map(Installation::settings).unwrap_or_default();
        let (seat, account) = (self.cluster.seat_of(host.name), host.facts.account());

        let known_peers: Vec<&str> = match &account {
            Some(account) => account.members.iter().flat_map(|member| &member.peer_urls).map(String::as_str).collect(),
            None => settings.initial_peer_urls().collect(),
        };
        let knows_a_member = (self.cluster.seats.iter().filter(|seat| seat.member.routable_peer_url().is_some()))
            .any(|seat| seat.member.peer_urls.iter().any(|url| known_peers.contains(&url.as_str())));
        let has_our_id = account.as_ref().is_some_and(|account| account.cluster == self.cluster.id)
            && settings.has_routable_peer_url();
        let mut trusted =
            self.cluster.seats.iter().filter_map(|seat| self.host_of(seat)).flat_map(|member| &member.facts.peer.trust);
        // After a restore onto other hosts, the CA is all that is left in common.
        let has_our_ca = trusted.any(|ca| host.facts.peer.chain.iter().any(|own| own.was_issued_by(ca)));
        knows_a_member
            || (has_our_id || has_our_ca) && !host.facts.serves()
            || seat.is_some_and(|seat| account.is_none_or(|account| account.is_of(self.cluster.id, &seat.member)))
    }
}
