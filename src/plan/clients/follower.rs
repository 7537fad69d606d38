//! One program on one client host, followed through a plan: what it lists, and what a turn would change.

use std::net::IpAddr;

use super::credentials::{Credentials, protocol_mismatch};
use super::posts::{Post, Posts};
use super::{Repointing, Setting};
use crate::host::clients::{Endpoint, Program, ProgramKind};
use crate::observe::ClientFacts;
use crate::plan::MemberConfig;
use crate::plan::roster::Candidate;
use crate::spec::{ClientWish, ListedMember, MemberWish};

#[derive(Clone)]
struct Entry {
    text: String,
    endpoint: Option<Endpoint>,
    post: Option<usize>,
}

fn uses_tls(program: &Program, list: &[Entry]) -> bool {
    list.iter().flat_map(|entry| &entry.endpoint).any(|one| one.tls.or(program.implied_tls) != Some(false))
}

pub struct Follower<'a> {
    pub host: &'a str,
    pub program: &'a Program,
    wish: &'a ClientWish,
    facts: &'a ClientFacts,
    pub own: Option<usize>,
    list: Vec<Entry>,
    pub credentials: Credentials,
    has_had_turn: bool,
}

impl<'a> Follower<'a> {
    pub fn new(
        host: &'a str,
        wish: &'a ClientWish,
        facts: &'a ClientFacts,
        program: &'a Program,
        posts: &Posts,
    ) -> Self {
        let (own, credentials) = (posts.own(host, &facts.host), Credentials::of(facts, program));
        let mut follower = Self { host, program, wish, facts, own, list: Vec::new(), credentials, has_had_turn: false };
        let entry = |text: String, endpoint: Option<Endpoint>| {
            let post = endpoint.as_ref().and_then(|one| posts.meant_by(one, follower.resolved(one), own));
            Entry { text, endpoint, post }
        };
        let list = if program.kind == ProgramKind::Template {
            // Its format is unknown, so this is a guess. Whether it must change is judged by the whole text.
            let words = Endpoint::all_in(program.text.as_deref().unwrap_or_default());
            let has_port = |one: &Endpoint| one.port.is_some_and(|port| posts.has_port(port));
            let has_ports = words.iter().any(has_port);
            let likely = words.into_iter().filter(|one| if has_ports { has_port(one) } else { one.port.is_none() });
            let spelled = |one: &Endpoint| one.port.map_or(one.address.to_string(), |port| one.address.with_port(port));
            likely.map(|one| entry(spelled(&one), Some(one))).filter(|one| has_ports || one.post.is_some()).collect()
        } else {
            program.entries.iter().map(|text| entry(text.clone(), Endpoint::parse(text))).collect()
        };
        follower.list = list;
        follower
    }

    fn resolved(&self, endpoint: &Endpoint) -> &'a [IpAddr] {
        self.facts.details.resolved.get(&endpoint.address).map(Vec::as_slice).unwrap_or_default()
    }

    /// Those whose restart can cost nothing go first, so that a failure leaves the sound ones serving.
    pub fn rank(&self) -> impl Ord + use<'a> {
        let kind = self.program.kind;
        (!self.is_unfinished(), !self.facts.unwell.contains(&kind), self.facts.leading.contains(&kind), self.host, kind)
    }

    pub fn is_unfinished(&self) -> bool {
        (self.program.unfinished.is_some() || self.program.has_unloaded_list) && !self.has_had_turn
    }

    pub fn texts(&self) -> Vec<String> {
        self.list.iter().map(|entry| entry.text.clone()).collect()
    }

    pub fn is_plain(&self) -> bool {
        !uses_tls(self.program, &self.list)
    }

    /// Each once.
    pub fn listed(&self) -> Vec<usize> {
        let mut posts: Vec<usize> = self.list.iter().filter_map(|entry| entry.post).collect();
        posts.sort_unstable();
        posts.dedup();
        posts
    }

    /// What shows that its data is in another cluster. `members` are those of now and those to come.
    pub fn sign_of_another_cluster(&self, posts: &Posts, members: &[&Post], creates: bool) -> Option<String> {
        let post = |entry: &Entry| entry.post.map(|at| &posts.0[at]);
        let lists_a_voter = self.list.iter().filter_map(post).any(|post| post.votes);
        let others = self.list.iter().filter(|entry| post(entry).is_none_or(|post| post.is_foreign));
        let others: Vec<&str> = others.map(|entry| entry.text.as_str()).collect();
        let (program, has_content) = (self.program, |text: &String| !text.trim().is_empty());
        if !others.is_empty() && !lists_a_voter {
            Some(format!("lists {}, and no member of this one", others.join(", ")))
        } else if self.list.is_empty() && program.text.iter().any(has_content) {
            Some("names no member of this one".into())
        } else if creates
            && program.is_running
            && program.health.is_some()
            && !self.facts.unwell.contains(&program.kind)
        {
            Some("is serving, though this one doesn't exist yet".into())
        } else {
            self.credentials.trusts_only_others(members).then(|| "trusts only another CA".into())
        }
    }

    /// It lists only its own host's member, by loopback, and is to stay so.
    pub fn is_stacked(&self) -> bool {
        let is_own = |entry: &Entry| entry.post.is_some() && entry.endpoint.iter().any(|one| one.address.is_loopback());
        let may_stay = !self.wish.lists_all_members && self.program.kind != ProgramKind::Template;
        may_stay && !self.list.is_empty() && self.list.iter().all(is_own)
    }

    /// Whether it has no other healthy endpoint. A bootstrap member stays for as long as it is listed at all.
    pub fn depends_on(&self, leaver: usize, is_bootstrap: bool, posts: &Posts) -> bool {
        let is_other = |entry: &Entry| {
            let is_usable = |at: usize| posts.0[at].serves() && self.credentials.can_verify(&posts.0[at]);
            entry.post.is_some_and(|at| at != leaver && is_usable(at)) && self.is_sound(entry, posts)
        };
        self.program.kind != ProgramKind::Kubeadm
            && self.listed().contains(&leaver)
            && (is_bootstrap || !self.list.iter().any(is_other))
    }

    fn is_sound(&self, entry: &Entry, posts: &Posts) -> bool {
        let pair = entry.endpoint.as_ref().zip(entry.post);
        let is_guess = self.program.kind == ProgramKind::Template;
        pair.is_some_and(|(endpoint, at)| is_guess || posts.0[at].is_reached_by(endpoint, self.resolved(endpoint)))
    }

    /// Its own host's member first, and the rest in the order that it has them. Entries that work keep their spelling.
    fn list_of(&self, chosen: &[usize], posts: &Posts) -> Vec<Entry> {
        let is_template = self.program.kind == ProgramKind::Template;
        let present = |at: usize| {
            self.list.iter().position(|entry| !is_template && entry.post == Some(at) && self.is_sound(entry, posts))
        };
        let mut order = chosen.to_vec();
        let leads = |at: usize| self.own == Some(at) && (is_template || posts.0[at].serves());
        order.sort_by_key(|at| (!leads(*at), present(*at).unwrap_or(usize::MAX)));
        // Some clients try the first entry longest. That alone is worth no restart.
        if !is_template && !order.iter().map(|at| present(*at)).eq((0..self.list.len()).map(Some)) {
            order.sort_by_key(|at| !posts.0[*at].serves());
        }
        let has_schemes = self.program.implied_tls.is_none();
        let entry = |at: usize| {
            let url = posts.0[at].url.as_ref()?;
            let text = if has_schemes { url.to_string() } else { url.address.with_port(url.port) };
            let fresh = Entry { endpoint: Endpoint::parse(&text), text, post: Some(at) };
            Some(present(at).map_or(fresh, |index| self.list[index].clone()))
        };
        order.into_iter().filter_map(entry).collect()
    }

    fn members(list: &[Entry], posts: &Posts) -> Vec<ListedMember> {
        let listed = list.iter().filter_map(|entry| entry.post).map(|at| &posts.0[at]);
        listed.filter_map(|post| Some(ListedMember::new(&post.name, post.url.as_ref()?))).collect()
    }

    /// Whether listing `chosen` would change its file.
    pub fn differs(&self, chosen: &[usize], posts: &Posts) -> bool {
        let list = self.list_of(chosen, posts);
        let has_text = self.program.kind == ProgramKind::Template && !self.has_had_turn && !self.program.is_abridged;
        match self.wish.template.as_ref().filter(|_| has_text) {
            Some(template) => {
                template.render(&Self::members(&list, posts)).ok() != self.program.text || self.program.text.is_none()
            }
            None if self.program.kind == ProgramKind::Template => {
                !list.iter().map(|entry| entry.post).eq(self.list.iter().map(|entry| entry.post))
            }
            None => !list.iter().map(|entry| &entry.text).eq(self.list.iter().map(|entry| &entry.text)),
        }
    }

    /// Gives it `chosen`, or with nothing there, only what it needs for the list that it has. Nothing if it lacks
    /// nothing. Fails with what stands in the way.
    pub fn turn(
        &mut self,
        chosen: Option<&[usize]>,
        posts: &Posts,
        setting: &Setting<'_>,
    ) -> Result<Option<Repointing>, String> {
        let (program, new) = (self.program, chosen.filter(|chosen| self.differs(chosen, posts)));
        let list = new.map_or_else(|| self.list.clone(), |chosen| self.list_of(chosen, posts));
        let members: Vec<&Post> =
            list.iter().filter_map(|entry| Some(&posts.0[entry.post?])).filter(|post| post.votes).collect();
        if let Some(why) = new.and_then(|_| protocol_mismatch(program, uses_tls(program, &self.list), &members)) {
            return Err(why);
        }
        let secured = if uses_tls(program, &list) { &members[..] } else { &[] };
        let grant = self.credentials.lacking(program, secured, setting, self.facts.host.survey.system.clock.now)?;
        if new.is_none() && grant.is_empty() && !self.is_unfinished() {
            return Ok(None);
        }
        let host = Candidate { name: self.host, wish: &MemberWish::default(), facts: &self.facts.host };
        let repointing = Repointing {
            config: MemberConfig::as_found(host),
            turn: 0,
            program: program.kind,
            file: program.file.clone(),
            endpoints_before: self.texts(),
            endpoints: list.iter().map(|entry| entry.text.clone()).collect(),
            members: Self::members(&list, posts),
            peer_urls: members.iter().filter_map(|post| post.peer_url.clone()).collect(),
            fewest_healthy: setting.fewest_healthy,
            changes_list: new.is_some(),
            adds_ca: !grant.authorities.is_empty() || grant.reloads,
            drops_ca: !grant.dropped.is_empty(),
            issues_certificate: grant.signer.is_some(),
            restarts: program.is_running,
            resumes: self.is_unfinished(),
            grant,
        };
        self.credentials.receive(&repointing.grant);
        (self.list, self.has_had_turn) = (list, true);
        Ok(Some(repointing))
    }
}
