//! Decides which etcd the inventory means on each host. The likeliest one, which `InstanceSelector` picks from the
//! host's facts alone, may belong to another cluster.

use crate::etcd::Role;
use crate::host::{InstanceSelector, STATED_CLAIM};
use crate::model::{EtcdInstance, HostFacts, Observed};
use crate::observe::ConnectedCluster;
use crate::problem::Problem;
use crate::spec::ClusterSpec;

/// The etcd that is currently selected on one host.
struct Choice<'a> {
    host: &'a str,
    facts: &'a HostFacts,
    found: &'a EtcdInstance,
    selector: &'a InstanceSelector,
    claim: u8,
    is_established: bool,
}

impl Choice<'_> {
    /// Whether this etcd has been used or set up for a network, unlike one that a package started and nobody touched.
    fn is_in_real_use(&self) -> bool {
        self.facts.holds_used_data() || self.found.settings().has_routable_peer_url()
    }

    /// Whether this etcd has `other` as a member, going by its member list or, if it has lost that, by its config.
    fn lists(&self, other: &EtcdInstance) -> bool {
        let (settings, local_view) = (self.found.settings(), self.facts.local_view());
        other.settings().advertised(Role::Peer).iter().filter(|url| url.address.is_routable()).any(|url| {
            match &local_view {
                Some(local_view) => local_view.members.iter().any(|member| member.is_at(url)),
                None => settings.initial_peer_urls().any(|listed| listed.parse().as_ref() == Ok(url)),
            }
        })
    }

    fn is_same_cluster_as(&self, other: &Self) -> bool {
        let local_views = self.facts.local_view().zip(other.facts.local_view());
        other.lists(self.found) || local_views.is_some_and(|(own, others)| own.shares_a_member(others.members))
    }

    /// Whether this etcd is unrelated to the cluster that the inventory means. `references` are the other hosts'
    /// choices that have the highest `claim`.
    fn is_of_other_cluster(&self, references: &[&Self], spec: &ClusterSpec) -> bool {
        let starts_over = spec.run_options.goal.starts_over();
        // In a recovery or a restore the cluster may be gone, so only the inventory's ports tell its etcd from another.
        if starts_over && self.claim == 0 && self.states_a_port() {
            return true;
        }
        if self.claim == STATED_CLAIM
            || self.found.is_trial()
            || references.iter().any(|other| self.is_same_cluster_as(other))
        {
            return false;
        }
        let is_rather_meant = |other_instance: &EtcdInstance| {
            let is_listed = references.iter().any(|other| other.lists(other_instance));
            let is_all_there_is = references.is_empty() && self.is_established && !starts_over;
            if self.is_in_real_use() {
                is_listed && self.selector.claim(other_instance) == self.claim
            } else {
                is_listed || is_all_there_is && other_instance.settings().has_routable_peer_url()
            }
        };
        let is_in_the_way =
            |other: &&Self| other.found.shares_a_port(self.found) || other.found.label() == self.found.label();
        let is_outranked = references.iter().any(|other| other.claim > self.claim)
            && (self.claim == 0 || self.facts.holds_used_data())
            && !references.iter().any(|other| is_in_the_way(other) || other.disputed_by(self).is_some());
        is_outranked || self.facts.basic_facts.other_instances.iter().any(is_rather_meant)
    }

    fn states_a_port(&self) -> bool {
        self.selector.stated_ports.get().iter().any(Option::is_some)
    }

    /// Returns another etcd on this host that `other` lists as a member, in place of the selected one.
    fn disputed_by(&self, other: &Self) -> Option<&EtcdInstance> {
        let is_open = self.claim != STATED_CLAIM && other.host != self.host && !self.is_same_cluster_as(other);
        self.facts.basic_facts.other_instances.iter().find(|other_instance| is_open && other.lists(other_instance))
    }

    /// Returns the reason why this choice can't be relied on, if there is one.
    fn doubt(&self, all: &[Self], spec: &ClusterSpec) -> Option<Problem> {
        let (label, basic_facts, starts_over) =
            (self.found.label(), &self.facts.basic_facts, spec.run_options.goal.starts_over());
        if let Some(other) = &basic_facts.port_sharer {
            let cause = format!("this host runs two etcd instances on one port, {label} and {other}");
            return Some(Problem::new(cause).remedy("Stop and disable the one that is not a member."));
        }
        let is_unmatched = self.states_a_port() && all.iter().all(|choice| choice.claim != STATED_CLAIM);
        if starts_over && is_unmatched && self.facts.holds_used_data() {
            let cause = format!("no etcd is on the inventory's ports, and the data of {label} would be replaced");
            return Some(Problem::new(cause).remedy("Correct etcd_client_port and etcd_peer_port."));
        }
        let references = references(all, self.host);
        let is_a_guess = starts_over && references.is_empty() && !self.is_in_real_use() && !self.states_a_port();
        let other = (self.rival(&references))
            .or_else(|| all.iter().find_map(|other| self.disputed_by(other)))
            .or_else(|| {
                basic_facts.other_instances.iter().find(|other| {
                    is_a_guess && other.settings().has_routable_peer_url() && !self.selector.is_ruled_out(other)
                })
            })?;
        let cause = format!(
            "this host has two etcd instances, {label} and {}, and scaleup can't tell which one to manage",
            other.label()
        );
        Some(Problem::new(cause).remedy("Set etcd_client_port."))
    }

    /// Returns another etcd on this host that is just as likely to be meant, unless another host confirms this choice.
    fn rival(&self, references: &[&Self]) -> Option<&EtcdInstance> {
        let is_level =
            |other: &&EtcdInstance| self.selector.claim(other) == self.claim && !self.selector.has_dismissed(other);
        let is_signed_by_known_ca =
            references.iter().any(|other| self.is_same_cluster_as(other) && other.rival(&[]).is_none());
        self.facts.basic_facts.other_instances.iter().find(is_level).filter(|_| !is_signed_by_known_ca)
    }
}

fn references<'c, 'a>(choices: &'c [Choice<'a>], host: &str) -> Vec<&'c Choice<'a>> {
    let established = || choices.iter().filter(|choice| choice.is_established && choice.is_in_real_use());
    let best = established().map(|choice| choice.claim).max();
    established().filter(|choice| Some(choice.claim) == best && choice.host != host).collect()
}

impl ConnectedCluster {
    fn choices(&self, spec: &ClusterSpec) -> Vec<Choice<'_>> {
        let choices = self.observation.known_hosts().filter_map(|(host, facts)| {
            let (found, selector) = (facts.instance()?, &self.hosts.get(host)?.selector);
            let is_established = spec.members.get(host).is_some_and(|member| !member.is_only_new);
            Some(Choice { host, facts, found, selector, claim: selector.claim(found), is_established })
        });
        choices.collect()
    }

    /// Dismisses each selected etcd that is unrelated to the cluster. Returns true if any was dismissed, in which case
    /// the hosts must be observed again.
    pub fn ignore_unrelated_instances(&self, spec: &ClusterSpec) -> bool {
        let choices = self.choices(spec);
        let is_of_other_cluster = |choice: &&Choice<'_>| {
            let mut references = references(&choices, choice.host);
            // A choice that is itself in doubt can't serve as a reference.
            references.retain(|other| other.rival(&[]).is_none());
            choice.is_of_other_cluster(&references, spec)
        };
        let of_other_clusters: Vec<&Choice<'_>> = choices.iter().filter(is_of_other_cluster).collect();
        of_other_clusters.iter().for_each(|choice| choice.selector.dismiss(choice.found));
        !of_other_clusters.is_empty()
    }

    /// Fixes each host's choice for the rest of the run, so that it doesn't change when an etcd stops. A host whose
    /// choice is in doubt becomes `Unknown`.
    pub fn settle_choices(&mut self, spec: &ClusterSpec) {
        let choices = self.choices(spec);
        let doubt = |choice: &Choice<'_>| Some((choice.host.to_owned(), choice.doubt(&choices, spec)?.at(choice.host)));
        let doubts: Vec<(String, Problem)> = choices.iter().filter_map(doubt).collect();
        for choice in choices.iter().filter(|choice| doubts.iter().all(|(host, _)| host != choice.host)) {
            choice
                .facts
                .basic_facts
                .other_instances
                .iter()
                .for_each(|other_instance| choice.selector.dismiss(other_instance));
        }
        for (host, problem) in doubts {
            self.hosts.remove(&host);
            self.observation.hosts.insert(host, Observed::Unknown(problem));
        }
    }
}
