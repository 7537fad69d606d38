//! Settles which etcd the inventory means, on hosts where the likeliest may not be it.

use crate::etcd::Role;
use crate::host::{Focus, STATED_CLAIM};
use crate::model::{HostFacts, Installation, Observed};
use crate::observe::Sighting;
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
        let starts_over = wish.orders.goal.starts_over();
        // With the cluster gone, nothing else would tell it from another.
        if starts_over && self.claim == 0 && self.states_a_port() {
            return true;
        }
        if self.claim == STATED_CLAIM || self.found.is_trial() || references.iter().any(|other| self.is_kin_of(other)) {
            return false;
        }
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
            && !references.iter().any(|other| is_in_the_way(other) || other.disputed_by(self).is_some());
        is_outranked || self.facts.survey.neighbours.iter().any(is_rather_meant)
    }

    fn states_a_port(&self) -> bool {
        self.focus.stated_ports.get().iter().any(Option::is_some)
    }

    /// The neighbour that another host takes for the member here.
    fn disputed_by(&self, other: &Self) -> Option<&Installation> {
        let is_open = self.claim != STATED_CLAIM && other.host != self.host && !self.is_kin_of(other);
        self.facts.survey.neighbours.iter().find(|neighbour| is_open && other.lists(neighbour))
    }

    /// Why it is not safe to go by.
    fn doubt(&self, all: &[Self], wish: &Wish) -> Option<Problem> {
        let (label, survey, starts_over) = (self.found.label(), &self.facts.survey, wish.orders.goal.starts_over());
        if let Some(other) = &survey.port_sharer {
            let cause = format!("it runs two etcds on one port, {label} and {other}");
            return Some(Problem::new(cause).remedy("Stop and disable the one that is no member."));
        }
        let is_unmatched = self.states_a_port() && all.iter().all(|choice| choice.claim != STATED_CLAIM);
        if starts_over && is_unmatched && self.facts.holds_used_data() {
            let cause = format!("no etcd is on the inventory's ports, and the data of {label} would be replaced");
            return Some(Problem::new(cause).remedy("Correct etcd_client_port and etcd_peer_port."));
        }
        let references = references(all, self.host);
        let is_a_guess = starts_over && references.is_empty() && !self.is_in_earnest() && !self.states_a_port();
        let other =
            (self.rival(&references)).or_else(|| all.iter().find_map(|other| self.disputed_by(other))).or_else(
                || survey.neighbours.iter().find(|other| is_a_guess && other.settings().has_routable_peer_url()),
            )?;
        let cause = format!("it has two etcds, {label} and {}, and either may be meant", other.label());
        Some(Problem::new(cause).remedy("Set etcd_client_port."))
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
    pub fn dismiss_strangers(&self, wish: &Wish) -> bool {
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
    pub fn settle_choices(&mut self, wish: &Wish) {
        let choices = self.choices(wish);
        let doubt = |choice: &Choice<'_>| Some((choice.host.to_owned(), choice.doubt(&choices, wish)?.at(choice.host)));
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
