//! Whether the etcd on a host that is no member has to do with this cluster.

use super::classify::Candidate;
use crate::etcd::Member;
use crate::model::Installation;
use crate::plan::{Blocker, Planner};

impl Planner<'_> {
    /// Whether the etcd on a host is, or once was, part of this cluster or of the one that it was restored over.
    pub fn is_kin(&self, host: Candidate<'_>) -> bool {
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
        let is_related = knows_a_member
            || (has_our_id || has_our_ca) && !host.facts.serves()
            || seat.is_some_and(|seat| account.is_none_or(|account| account.is_of(self.cluster.id, &seat.member)));
        is_related && !self.is_member_elsewhere(host)
    }

    /// Whether its etcd serves another cluster, or belongs to one with members that this cluster doesn't know. A group in
    /// the inventory may be left over from long ago, so only `--replace` gives such a member up.
    pub fn is_member_elsewhere(&self, host: Candidate<'_>) -> bool {
        let (Ok(cluster), Some(account)) = (&self.observation.cluster, host.facts.account()) else { return false };
        let is_unknown = |other: &Member| {
            other.id != account.member && cluster.seats.iter().all(|seat| seat.member.peer_urls != other.peer_urls)
        };
        let answers_as_ours = cluster.seat_of(host.name).is_some_and(|seat| seat.status().is_some());
        host.facts.holds_used_data()
            && !answers_as_ours
            && (host.facts.serves() || account.cluster != cluster.id && account.members.iter().any(is_unknown))
    }

    /// Whether it is the only member of another cluster, and so has the only copy of that cluster's data.
    pub fn is_alone_elsewhere(&self, host: Candidate<'_>) -> bool {
        let (Ok(cluster), Some(account)) = (&self.observation.cluster, host.facts.account()) else { return false };
        host.facts.holds_used_data() && account.cluster != cluster.id && account.members.len() == 1
    }

    /// The other members of the cluster that it belongs to, if that is not this one.
    pub fn peers_elsewhere(&self, host: Candidate<'_>) -> Vec<String> {
        let Some(account) = host.facts.account().filter(|_| self.is_member_elsewhere(host)) else { return Vec::new() };
        let mut peers: Vec<String> =
            account.members.iter().filter(|one| one.id != account.member).map(Member::label).collect();
        peers.sort();
        peers
    }

    pub fn refuse_members_of_other_clusters(&mut self) {
        for host in self.candidates() {
            let peers = self.peers_elsewhere(host);
            if !peers.is_empty() && self.is_wanted(host.name) && !self.is_to_be_rebuilt(host) {
                self.refuse(Blocker::MemberElsewhere { host: host.name.to_owned(), peers });
            }
        }
    }
}
