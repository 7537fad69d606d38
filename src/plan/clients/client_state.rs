//! Tracks one program on one client host through a plan: which endpoints it lists, and whether they must change.

use std::collections::BTreeSet;
use std::net::IpAddr;

use super::logins::LoginChange;
use super::patroni::discovered_members;
use super::projected_members::{ProjectedCluster, ProjectedMember};
use super::tls::Credentials;
use crate::model::ClientFacts;
use crate::model::clients::{Endpoint, Patroni, Program, ProgramKind};
use crate::plan::MemberConfig;
use crate::plan::membership::classify::ReachableHost;
use crate::spec::{ClientSpec, ListedMember, MemberSpec};

#[derive(Clone)]
pub struct Entry {
    pub text: String,
    /// The parsed text. If the text has no scheme, this has the one that the program implies.
    pub endpoint: Option<Endpoint>,
    pub member: Option<usize>,
}

pub fn uses_tls(list: &[Entry]) -> bool {
    list.iter().flat_map(|entry| &entry.endpoint).any(|one| one.tls != Some(false))
}

#[derive(Clone)]
pub struct ClientState<'a> {
    pub host: &'a str,
    pub program: &'a Program,
    pub spec: &'a ClientSpec,
    pub facts: &'a ClientFacts,
    pub own: Option<usize>,
    pub list: Vec<Entry>,
    pub credentials: Credentials,
    /// The change of login that an earlier update in this plan has made.
    pub login: Option<LoginChange>,
    /// For a program that discovers the members: the indexes of those that it is sure to know.
    pub discovered: Vec<usize>,
    /// It points at another cluster, and is to be moved.
    pub is_elsewhere: bool,
    pub was_updated: bool,
    pub has_new_list: bool,
    pub has_restarted: bool,
}

impl ClientFacts {
    /// Returns a placeholder config for an operation on a client's host, which may have no etcd.
    pub(super) fn blank_config(&self, name: &str) -> MemberConfig {
        MemberConfig::as_found(ReachableHost { name, spec: &MemberSpec::default(), facts: &self.host })
    }
}

impl<'a> ClientState<'a> {
    pub fn new(
        host: &'a str,
        spec: &'a ClientSpec,
        facts: &'a ClientFacts,
        program: &'a Program,
        projected: &ProjectedCluster,
    ) -> Self {
        let own = projected.own(host, &facts.host);
        let mut client = Self {
            host,
            program,
            spec,
            facts,
            own,
            list: Vec::new(),
            credentials: Credentials::of(facts, program),
            login: None,
            discovered: discovered_members(program, projected, facts.host.basic_facts.system.clock.now),
            is_elsewhere: false,
            was_updated: false,
            has_new_list: false,
            has_restarted: false,
        };
        let entry = |text: String, endpoint: Option<Endpoint>| {
            let endpoint = endpoint.map(|one| Endpoint { tls: one.tls.or(program.implied_tls), ..one });
            let member = endpoint.as_ref().and_then(|one| projected.meant_by(one, client.resolved(one), own));
            Entry { text, endpoint, member }
        };
        let list = if program.kind == ProgramKind::Template {
            // A template's format is unknown, so its endpoints are a guess. `differs` compares the whole text instead.
            let words = Endpoint::all_in(program.text.as_deref().unwrap_or_default());
            let has_port = |one: &Endpoint| one.port.is_some_and(|port| projected.has_port(port));
            let has_ports = words.iter().any(has_port);
            let likely = words.into_iter().filter(|one| if has_ports { has_port(one) } else { one.port.is_none() });
            let spelled = |one: &Endpoint| one.port.map_or(one.address.to_string(), |port| one.address.with_port(port));
            likely.map(|one| entry(spelled(&one), Some(one))).filter(|one| has_ports || one.member.is_some()).collect()
        } else {
            program.entries.iter().map(|text| entry(text.clone(), Endpoint::parse(text))).collect()
        };
        client.list = list;
        // Patroni falls back on the list that it read at startup.
        if program.patroni.as_ref().is_some_and(|patroni| !patroni.has_newer_config) {
            let more: Vec<usize> = client.listed().into_iter().filter(|at| !client.discovered.contains(at)).collect();
            client.discovered.extend(more);
        }
        let listed =
            || client.list.iter().filter_map(|entry| Some(&projected.all[entry.member?])).filter(|member| member.votes);
        // A template's entries may have no scheme, so the listed members' certificates show whether it uses TLS.
        let is_plain = client.is_plain() || listed().next().is_some() && listed().all(|member| member.chain.is_empty());
        let needs_no_certificate = is_plain || listed().any(|member| member.accepts.is_empty());
        (client.credentials.is_new_to_tls, client.credentials.is_new_to_certificates) =
            (is_plain, needs_no_certificate);
        client
    }

    fn resolved(&self, endpoint: &Endpoint) -> &'a [IpAddr] {
        self.facts.details.resolved.get(&endpoint.address).map(Vec::as_slice).unwrap_or_default()
    }

    /// Returns the sort key for updates. Unfinished and unhealthy clients go first, since restarting them costs
    /// nothing, and a failure then leaves the healthy ones serving. Leaders go after the others.
    pub fn rank(&self) -> impl Ord + use<'a> {
        let kind = self.program.kind;
        (
            !self.is_unfinished(),
            !self.facts.unhealthy.contains(&kind),
            self.facts.leading.contains(&kind),
            self.host,
            kind,
        )
    }

    pub fn is_unfinished(&self) -> bool {
        (self.program.unfinished.is_some() || self.program.has_unloaded_list) && !self.was_updated
    }

    /// Whether an earlier run paused this client's Patroni cluster and has not resumed it.
    pub fn is_left_paused(&self) -> bool {
        self.program.patroni.iter().any(Patroni::is_paused_by_scaleup) && !self.was_updated
    }

    pub fn texts_for(&self, chosen: &[usize], projected: &ProjectedCluster) -> Vec<String> {
        self.list_of(chosen, projected).into_iter().map(|entry| entry.text).collect()
    }

    pub fn texts(&self) -> Vec<String> {
        self.list.iter().map(|entry| entry.text.clone()).collect()
    }

    pub fn is_plain(&self) -> bool {
        !self.list.is_empty() && !uses_tls(&self.list)
    }

    /// Returns the indexes of the members that the client lists, sorted and without duplicates.
    pub fn listed(&self) -> Vec<usize> {
        let mut projected: Vec<usize> = self.list.iter().filter_map(|entry| entry.member).collect();
        projected.sort_unstable();
        projected.dedup();
        projected
    }

    /// Returns the evidence that the client uses another cluster, if there is any. `members` holds the present voters
    /// and those that the plan adds.
    pub fn sign_of_another_cluster(
        &self,
        projected: &ProjectedCluster,
        members: &[&ProjectedMember],
        creates: bool,
    ) -> Option<String> {
        let member = |entry: &Entry| entry.member.map(|at| &projected.all[at]);
        let lists_a_voter = self.list.iter().filter_map(member).any(|member| member.votes);
        let others = self.list.iter().filter(|entry| member(entry).is_none_or(|member| member.is_foreign));
        let others: Vec<&str> = others.map(|entry| entry.text.as_str()).collect();
        let (program, has_content) = (self.program, |text: &String| !text.trim().is_empty());
        if !others.is_empty() && !lists_a_voter {
            Some(format!("lists {}, and no member of this cluster", others.join(", ")))
        } else if self.list.is_empty() && program.text.iter().any(has_content) {
            Some("names no member of this cluster".into())
        } else if creates
            && program.is_running
            && program.health.is_some()
            && !self.facts.unhealthy.contains(&program.kind)
        {
            Some("is serving, though this cluster doesn't exist yet".into())
        } else {
            self.credentials.trusts_only_others(members).then(|| "trusts only another CA".into())
        }
    }

    /// Whether the client lists only its own host's member, by loopback, and is to keep that list.
    pub fn is_stacked(&self, projected: &ProjectedCluster) -> bool {
        let is_own =
            |entry: &Entry| entry.member.is_some() && entry.endpoint.iter().any(|one| one.address.is_loopback());
        let may_stay = !self.spec.lists_all_members && self.program.kind != ProgramKind::Template;
        let has_tls_instead = self.own.and_then(|own| projected.all[own].url.as_ref()).is_some_and(|url| url.tls);
        let loses_its_listener = projected.ends_plaintext && self.is_plain() && has_tls_instead;
        may_stay && !loses_its_listener && !self.list.is_empty() && self.list.iter().all(is_own)
    }

    pub fn is_current(&self, projected: &ProjectedCluster) -> bool {
        !self.program.has_unloaded_list && (self.is_stacked(projected) || !self.differs(&projected.voters(), projected))
    }

    /// Whether the client lists `leaving_member` and has no other healthy endpoint. A client depends on a bootstrap member for
    /// as long as it lists that member at all.
    pub fn depends_on(&self, leaving_member: usize, is_bootstrap: bool, projected: &ProjectedCluster) -> bool {
        let is_other = |entry: &Entry| {
            let is_usable = |at: usize| projected.all[at].serves() && self.credentials.can_verify(&projected.all[at]);
            entry.member.is_some_and(|at| at != leaving_member && is_usable(at)) && self.is_intact(entry, projected)
        };
        self.program.kind != ProgramKind::Kubeadm
            && self.listed().contains(&leaving_member)
            && (is_bootstrap || !self.list.iter().any(is_other))
    }

    fn is_intact(&self, entry: &Entry, projected: &ProjectedCluster) -> bool {
        let pair = entry.endpoint.as_ref().zip(entry.member);
        let is_guess = self.program.kind == ProgramKind::Template;
        pair.is_some_and(|(endpoint, at)| {
            is_guess || projected.all[at].is_reached_by(endpoint, self.resolved(endpoint))
        })
    }

    /// Builds the client's list for the members in `chosen`. Its own host's member comes first, and the rest keep their
    /// present order. Entries that work keep their spelling.
    pub fn list_of(&self, chosen: &[usize], projected: &ProjectedCluster) -> Vec<Entry> {
        let is_template = self.program.kind == ProgramKind::Template;
        let present = |at: usize| {
            self.list
                .iter()
                .position(|entry| !is_template && entry.member == Some(at) && self.is_intact(entry, projected))
        };
        let mut order = chosen.to_vec();
        let leads = |at: usize| self.own == Some(at) && (is_template || projected.all[at].serves());
        order.sort_by_key(|at| (!leads(*at), present(*at).unwrap_or(usize::MAX)));
        // Some clients try the first entry longest, so serving members go first. That alone is not worth a restart, so
        // it is done only if the list differs anyway.
        if !is_template && !order.iter().map(|at| present(*at)).eq((0..self.list.len()).map(Some)) {
            order.sort_by_key(|at| !projected.all[*at].serves());
        }
        let has_schemes = self.program.implied_tls.is_none();
        let entry = |at: usize| {
            let url = projected.all[at].client_url()?;
            let text = if has_schemes { url.to_string() } else { url.address.with_port(url.port) };
            let fresh = Entry { endpoint: Endpoint::parse(&url.to_string()), text, member: Some(at) };
            Some(present(at).map_or(fresh, |index| self.list[index].clone()))
        };
        order.into_iter().filter_map(entry).collect()
    }

    pub fn members(list: &[Entry], projected: &ProjectedCluster) -> Vec<ListedMember> {
        let listed = list.iter().filter_map(|entry| entry.member).map(|at| &projected.all[at]);
        listed.filter_map(|member| Some(ListedMember::new(&member.name, member.client_url()?))).collect()
    }

    /// Whether listing `chosen` would change the client's file. A different order alone doesn't count.
    pub fn differs(&self, chosen: &[usize], projected: &ProjectedCluster) -> bool {
        let mut list = self.list_of(chosen, projected);
        let has_text = self.program.kind == ProgramKind::Template && !self.has_new_list && !self.program.is_abridged;
        let Some(template) = self.spec.template.as_ref().filter(|_| has_text) else {
            return self.comparable_form(&list) != self.comparable_form(&self.list);
        };
        let is_as_found = |list: &[Entry]| {
            self.program.text.is_some() && template.render(&Self::members(list, projected)).ok() == self.program.text
        };
        let is_in_usual_order = is_as_found(&list);
        list.sort_by_key(|entry| self.list.iter().position(|own| own.member == entry.member));
        !is_in_usual_order && !is_as_found(&list)
    }

    /// Reduces a list to a set, so that lists compare equal if only their order differs. A template's entries are
    /// guesses, so only their members are compared.
    fn comparable_form<'l>(&self, list: &'l [Entry]) -> BTreeSet<(Option<usize>, &'l str, Option<bool>)> {
        let is_guess = self.program.kind == ProgramKind::Template && !self.has_new_list;
        let comparable_form = |entry: &'l Entry| {
            let tls = entry.endpoint.as_ref().and_then(|one| one.tls);
            if is_guess { (entry.member, "", None) } else { (entry.member, entry.text.as_str(), tls) }
        };
        list.iter().map(comparable_form).collect()
    }
}
