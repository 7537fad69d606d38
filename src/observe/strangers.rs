//! Finds the hosts whose likeliest etcd turns out not to be the one that the inventory means.

use super::{Account, HostFacts, Sighting};
use crate::etcd::Role;
use crate::host::Installation;
use crate::spec::Wish;

impl Sighting {
    /// True if any was passed over, so that the hosts must be looked at again.
    pub(super) fn dismiss_strangers(&self, wish: &Wish) -> bool {
        let chosen = || {
            self.observation.known_hosts().filter_map(|(name, facts)| {
                let (found, focus) = (facts.installation()?, &self.hosts.get(name)?.focus);
                Some((name, facts, found, focus))
            })
        };
        let established = || {
            chosen().filter(|(name, facts, ..)| {
                facts.holds_used_data() && wish.members.get(*name).is_some_and(|host| !host.is_only_new)
            })
        };
        let best_claim = established().map(|(.., found, focus)| focus.claim(found)).max();
        let references: Vec<(&Installation, Account<'_>)> = established()
            .filter(|(.., found, focus)| Some(focus.claim(found)) == best_claim)
            .filter_map(|(_, facts, found, _)| Some((found, facts.account()?)))
            .collect();
        let is_listed = |found: &Installation| {
            let urls = found.settings().advertised(Role::Peer);
            let mut members = references.iter().flat_map(|(_, account)| account.members);
            members.any(|member| urls.iter().any(|url| url.address.is_routable() && member.is_at(url)))
        };
        let is_kin = |facts: &HostFacts, found: &Installation| {
            let knows = |own: Account<'_>| references.iter().any(|(_, other)| own.shares_a_member(other.members));
            is_listed(found) || facts.account().is_some_and(knows)
        };
        let is_in_the_way = |found: &Installation| {
            references.iter().any(|(other, _)| other.shares_a_port(found) || other.label() == found.label())
        };

        let strangers: Vec<_> = chosen()
            .filter(|(name, facts, found, focus)| {
                let neighbours = &facts.survey.neighbours;
                let is_untouched = !facts.holds_used_data() && !found.settings().has_routable_peer_url();
                let may_be_the_member = |other: &Installation| {
                    is_listed(other)
                        || best_claim.is_none()
                            && is_untouched
                            && other.settings().has_routable_peer_url()
                            && wish.members.get(*name).is_some_and(|host| !host.is_only_new)
                            && !wish.orders.goal.starts_over()
                };
                let is_outranked = !references.is_empty() && Some(focus.claim(found)) < best_claim;
                let is_of_another_cluster = is_outranked && facts.holds_used_data() && !is_in_the_way(found);
                !is_kin(facts, found)
                    && !found.is_trial()
                    && (is_of_another_cluster || neighbours.iter().any(may_be_the_member))
            })
            .collect();
        strangers.iter().for_each(|(.., found, focus)| focus.dismiss(found));
        !strangers.is_empty()
    }
}
