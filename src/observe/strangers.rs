//! Settles which etcd the inventory means, on hosts where the likeliest may not be it.

use super::{HostFacts, Observed, Sighting};
use crate::etcd::Role;
use crate::host::{Focus, Installation, STATED_CLAIM};
use crate::problem::Problem;
use crate::spec::Wish;

/// A host's likeliest etcd.
struct Choice<'a> {
    host: &'a str,
    facts: &'a HostFacts,
    found: &'a Installation,
    focus: &'a Focus,
    claim: u8,
    is_established: bool,
}

impl Choice<'_> {
    /// As against a package's own instance that nobody has used.
    fn is_in_earnest(&self) -> bool {
        self.facts.holds_used_data() || self.found.settings().has_routable_peer_url()
    }

    /// By its member list, or if it has lost that, by its config.
    fn lists(&self, other: &Installation) -> bool {
        let (settings, account) = (self.found.settings(), self.facts.account());
        other.settings().advertised(Role::Peer).iter().filter(|url| url.address.is_routable()).any(|url| match &account
        {
            Some(account) => account.members.iter().any(|member| member.is_at(url)),
            None => settings.initial_peer_urls().any(|listed| listed.parse().as_ref() == Ok(url)),
        })
    }

    fn is_kin_of(&self, other: &Self) -> bool {
        let accounts = self.facts.account().zip(other.facts.account());
        other.lists(self.found) || accounts.is_some_and(|(own, others)| own.shares_a_member(others.members))
    }

    /// `references` are the other hosts' choices that have the best claim of all.
    fn is_stranger(&self, references: &[&Self], wish: &Wish) -> bool {
        if self.claim == STATED_CLAIM || self.found.is_trial() || references.iter().any(|other| self.is_kin_of(other)) {
            return false;
        }
        let starts_over = wish.orders.goal.starts_over();
        let is_rather_meant = |neighbour: &Installation| {
            let is_listed = references.iter().any(|other| other.lists(neighbour));
            let is_all_there_is = references.is_empty() && self.is_established && !starts_over;
            match self.is_in_earnest() {
                true => is_listed && self.focus.claim(neighbour) == self.claim,
                false => is_listed || is_all_there_is && neighbour.settings().has_routable_peer_url(),
            }
        };
        let is_in_the_way =
            |other: &&Self| other.found.shares_a_port(self.found) || other.found.label() == self.found.label();
        let is_outranked = references.iter().any(|other| other.claim > self.claim)
            && (self.claim == 0 || self.facts.holds_used_data())
            && !references.iter().any(is_in_the_way);
        // With the cluster gone, nothing else would tell it from another.
        let is_ruled_out = starts_over && self.claim == 0 && self.focus.stated_ports.get().iter().any(Option::is_some);
        is_outranked || is_ruled_out || self.facts.survey.neighbours.iter().any(is_rather_meant)
    }

    /// One that is as likely, where no other host speaks for either.
    fn rival(&self, references: &[&Self]) -> Option<&Installation> {
        let is_level =
            |other: &&Installation| self.focus.claim(other) == self.claim && !self.focus.has_dismissed(other);
        let is_vouched_for = references.iter().any(|other| self.is_kin_of(other) && other.rival(&[]).is_none());
        self.facts.survey.neighbours.iter().find(is_level).filter(|_| !is_vouched_for)
    }
}

fn references<'c, 'a>(choices: &'c [Choice<'a>], host: &str) -> Vec<&'c Choice<'a>> {
    let weighty = || choices.iter().filter(|choice| choice.is_established && choice.is_in_earnest());
    let best = weighty().map(|choice| choice.claim).max();
    weighty().filter(|choice| Some(choice.claim) == best && choice.host != host).collect()
}

impl Sighting {
    fn choices(&self, wish: &Wish) -> Vec<Choice<'_>> {
        let choices = self.observation.known_hosts().filter_map(|(host, facts)| {
            let (found, focus) = (facts.installation()?, &self.hosts.get(host)?.focus);
            let is_established = wish.members.get(host).is_some_and(|member| !member.is_only_new);
            Some(Choice { host, facts, found, focus, claim: focus.claim(found), is_established })
        });
        choices.collect()
    }

    /// True if any was passed over, so that the hosts must be looked at again.
    pub(super) fn dismiss_strangers(&self, wish: &Wish) -> bool {
        let choices = self.choices(wish);
        let is_stranger = |choice: &&Choice<'_>| {
            let mut references = references(&choices, choice.host);
            // One that is itself in doubt is no guide.
            references.retain(|other| other.rival(&[]).is_none());
            choice.is_stranger(&references, wish)
        };
        let strangers: Vec<&Choice<'_>> = choices.iter().filter(is_stranger).collect();
        strangers.iter().for_each(|choice| choice.focus.dismiss(choice.found));
        !strangers.is_empty()
    }

    /// Makes each choice hold for the run, whatever stops meanwhile. A host where there is no telling is not used.
    pub(super) fn settle_choices(&mut self, wish: &Wish) {
        let choices = self.choices(wish);
        let doubt = |choice: &Choice<'_>| {
            let rival = choice.rival(&references(&choices, choice.host))?;
            let cause =
                format!("it has two etcds, {} and {}, and either may be meant", choice.found.label(), rival.label());
            Some((choice.host.to_owned(), Problem::new(cause).at(choice.host).remedy("Set etcd_client_port.")))
        };
        let doubts: Vec<(String, Problem)> = choices.iter().filter_map(doubt).collect();
        for choice in choices.iter().filter(|choice| doubts.iter().all(|(host, _)| host != choice.host)) {
            choice.facts.survey.neighbours.iter().for_each(|neighbour| choice.focus.dismiss(neighbour));
        }
        for (host, problem) in doubts {
            self.hosts.remove(&host);
            self.observation.hosts.insert(host, Observed::Unknown(problem));
        }
    }
}
