//! Decides which clients get a turn at each point of a plan, which are held, and which forbid a removal.

use super::client_state::Follower;
use super::projected_members::{Post, Posts};
use super::restriction::{Restriction, removal_waits_for};
use super::update::Occasion;
use super::{Held, Repointing, Setting};
use crate::model::clients::ProgramKind;
use crate::model::{ClientFacts, Observed};
use crate::plan::{Blocker, Job, Removal};
use crate::problem::Problem;
use crate::spec::Kind;
use crate::wording::{count, enumerated};

const LEAVE_IT: &str = "set etcd_client_managed=false for this host";

pub struct Weaver<'a> {
    setting: &'a Setting<'a>,
    pub posts: Posts,
    /// In the order of their turns.
    followers: Vec<Follower<'a>>,
    /// The known programs on members' hosts that the inventory doesn't list as clients. They get no turn.
    unlisted: Vec<Follower<'a>>,
    /// Clients whose lists are unknown, and that may therefore depend on any one member.
    unknown: Vec<Problem>,
    turns: usize,
    pub warnings: Vec<Problem>,
}

/// Why a job can't run.
pub enum Obstacle {
    /// A client that scaleup manages would be locked out, or another by a step that nothing need come before.
    Refusal(Vec<Blocker>),
    /// The job waits for clients that scaleup doesn't manage. The managed ones have these turns first.
    Wait(Vec<Job>, Vec<Blocker>),
}

fn serving_removal(job: &Job) -> Option<&Removal> {
    let Job::Remove(removal) = job else { return None };
    (removal.ailment.is_none() && !removal.is_learner).then_some(removal)
}

fn too_few(healthy: usize, fewest: usize) -> String {
    format!("the list would name {}, and it takes {fewest}", count(healthy, "healthy member"))
}

impl Setting<'_> {
    /// Why the operator wants no change on a host.
    pub fn spares(&self, host: &str) -> Option<&'static str> {
        let orders = &self.wish.orders;
        let by_limit = orders.spared_clients.contains(host).then_some("it is outside --limit");
        self.skips_clients().then_some("--only or --skip leaves the clients out").or(by_limit)
    }

    /// Why no client may be given `chosen` now.
    pub fn hold(&self, chosen: &[usize], posts: &Posts) -> Option<String> {
        let is_missing = |post: &&Post| self.wish.members.contains_key(&post.name) && !post.serves();
        let missing: Vec<&str> = posts.all.iter().filter(is_missing).map(|post| post.name.as_str()).collect();
        let healthy = posts.count_serving(chosen);
        if self.is_recovering && !missing.is_empty() {
            return Some(format!(
                "after a recovery, it waits until every wanted member is back: {}",
                missing.join(", ")
            ));
        }
        (healthy < self.fewest_healthy).then(|| too_few(healthy, self.fewest_healthy))
    }
}

impl<'a> Weaver<'a> {
    pub fn new(setting: &'a Setting<'a>, posts: Posts) -> Self {
        let unlisted = setting.unlisted_followers(&posts);
        Self { setting, posts, followers: Vec::new(), unlisted, unknown: Vec::new(), turns: 0, warnings: Vec::new() }
    }

    /// Sorts the programs into followers, unknowns, and those of other clusters. `end` is the membership to come.
    pub fn admit(&mut self, end: &Posts, is_urgent: bool) -> Result<(), Vec<Blocker>> {
        let (Setting { wish, observation, .. }, mut blockers) = (self.setting, Vec::new());
        let members: Vec<&Post> = end.all.iter().chain(&self.posts.all).filter(|post| post.votes).collect();
        let mut unknown = Vec::new();
        for (host, client) in &wish.clients {
            let is_spared = self.setting.spares(host).is_some();
            let is_watched = !wish.orders.spared_clients.contains(host);
            let facts = match observation.clients.get(host) {
                Some(Observed::Known(facts)) => facts,
                Some(Observed::Unknown(problem)) => {
                    let is_gone = wish.leaving.contains_key(host) || wish.orders.assume_dead.contains(host);
                    let problem = Problem { remedy: None, ..problem.clone().context("this client can't be seen") };
                    unknown.push((problem.at(host), is_watched && !is_gone));
                    continue;
                }
                None => continue,
            };
            for program in &facts.programs {
                if let Some(why) = &program.obstacle {
                    let problem = Problem::new(format!("{} can't be kept current: {why}", program.file)).at(host);
                    unknown.push((problem, is_watched && program.kind != ProgramKind::Kubeadm));
                    continue;
                }
                let mut follower = Follower::new(host, client, facts, program, &self.posts);
                let sign = follower.sign_of_another_cluster(&self.posts, &members, self.setting.creates);
                follower.credentials.is_moving = wish.orders.moves_clients;
                follower.is_elsewhere = sign.is_some();
                let Some(sign) = sign.filter(|_| !wish.orders.moves_clients) else {
                    self.followers.push(follower);
                    continue;
                };
                let problem = Problem::new(format!("{} points at another cluster: it {sign}", program.file)).at(host);
                let problem = problem.remedy(format!(
                    "To move it to this one, which may lack its data, add --move-clients. To leave it, {LEAVE_IT}."
                ));
                // Once a new cluster has a member that it lists, nothing would show that it belongs to another.
                match is_urgent || is_spared && !self.setting.creates {
                    true => self.warnings.push(problem.context("left as it is")),
                    false => blockers.push(Blocker::Client(problem)),
                }
            }
        }
        for (problem, counts) in unknown {
            if counts && self.setting.creates && !wish.orders.bootstrap && !wish.orders.moves_clients {
                let remedy = format!("Mend that, or {LEAVE_IT}. If it uses no other cluster, add --bootstrap.");
                blockers.push(Blocker::Client(problem.clone().remedy(remedy)));
            }
            self.warnings
                .push(problem.clone().remedy("Its endpoints stay as they are. Mend that, and run this again."));
            self.unknown.extend(counts.then_some(problem));
        }
        self.followers.sort_by_key(Follower::rank);
        if blockers.is_empty() { Ok(()) } else { Err(blockers) }
    }

    /// The turns that must come before `job`, if it changes how clients get in.
    pub fn before_restriction(&mut self, job: &Job) -> Result<Vec<Job>, Obstacle> {
        let (setting, mut after) = (self.setting, self.posts.clone());
        after.pass(job, setting.wish);
        let Some(restriction) = Restriction::of(job, &self.posts, &after) else { return Ok(Vec::new()) };
        let (mut turns, mut refusals) = (Vec::new(), Vec::new());
        for follower in self.followers.iter_mut().filter(|follower| follower.program.obstacle.is_none()) {
            let (host, kind) = (follower.host, follower.program.kind);
            let why = match (follower.prepare_for((restriction, job), &after, setting), setting.spares(host)) {
                (Ok(Some(_)), Some(why)) => format!("it must change first, and {why}"),
                (Ok(turn), _) => {
                    turns.extend(turn);
                    continue;
                }
                (Err(why), _) => why,
            };
            if kind != ProgramKind::Kubeadm && !setting.is_assumed_ready(host) {
                let problem = Problem::new(format!("{restriction} would lock out {kind}: {why}")).at(host);
                let first =
                    if setting.spares(host).is_some() { "Let the run change it" } else { "Then run this again" };
                let remedy = format!("{first}. If it is ready all the same, add --assume-ready {host}.");
                refusals.push(Blocker::Client(problem.remedy(remedy)));
            }
        }
        for problem in self.unknown.iter().filter(|_| restriction.may_hit(Some("patroni"), after.demands_login)) {
            let host = problem.place.as_deref().unwrap_or_default();
            let is_reached = restriction != Restriction::AdvertisesTls || host == job.subject();
            if is_reached && !setting.is_assumed_ready(host) {
                let remedy = format!("Mend that. If that client is ready, add --assume-ready {host}.");
                refusals.push(Blocker::Client(problem.clone().context(format!("{restriction} waits")).remedy(remedy)));
            }
        }
        let mut waiting = setting.connections_hit_by(restriction, after.demands_login);
        for follower in &self.unlisted {
            if !matches!(follower.clone().prepare_for((restriction, job), &after, setting), Ok(None)) {
                waiting.push(restriction.waits_for(follower.host, &follower.program.kind.to_string()));
            }
        }
        if !refusals.is_empty() || !waiting.is_empty() && !restriction.is_worth_preparing() {
            return Err(Obstacle::Refusal([refusals, waiting].concat()));
        }
        let turns = self.numbered(turns);
        if waiting.is_empty() { Ok(turns) } else { Err(Obstacle::Wait(turns, waiting)) }
    }

    /// The turns that must come before the first of `jobs`, if that removes a member that serves.
    pub fn before_removal(&mut self, jobs: &[Job]) -> Result<Vec<Job>, Vec<Blocker>> {
        let (setting, posts) = (self.setting, &self.posts);
        let removal = jobs.first().and_then(serving_removal);
        let Some((removal, leaver)) = removal.and_then(|removal| Some((removal, posts.of_removal(removal)?))) else {
            return Ok(Vec::new());
        };
        let without =
            |chosen: &[usize], gone: usize| chosen.iter().copied().filter(|at| *at != gone).collect::<Vec<_>>();
        let mut chosen = without(&posts.voters(), leaver);
        // Those that go later are dropped now, as far as can be, to spare a restart for each.
        for later in jobs[1..].iter().filter_map(serving_removal).filter_map(|one| posts.of_removal(one)) {
            if posts.count_serving(&without(&chosen, later)) >= setting.fewest_healthy {
                chosen = without(&chosen, later);
            }
        }
        let hold = setting.hold(&chosen, posts);
        // A hold is there to keep a client served, so it yields where the client would otherwise have nothing.
        let lifeline = [chosen.clone(), posts.voters()].into_iter().find(|list| {
            let has_enough = posts.count_serving(list) >= setting.fewest_healthy;
            has_enough
                && posts.count_serving(&without(list, leaver)) > 0
                && !(removal.is_bootstrap && list.contains(&leaver))
        });

        let refusal = |problem: &Problem| {
            let problem =
                problem.clone().context(format!("{} is healthy, and may be all that a client has", removal.subject));
            let host = problem.place.clone().unwrap_or_default();
            Blocker::Client(
                problem.remedy(format!("Mend that, or go ahead without it: add --limit '!{host}', or {LEAVE_IT}.")),
            )
        };
        let (mut turns, mut blockers) = (Vec::new(), self.unknown.iter().map(refusal).collect::<Vec<_>>());
        if !removal.is_replaced {
            blockers.extend(setting.connections_lost_by(removal));
            let is_own_pod = |follower: &Follower<'_>| removal.is_bootstrap && follower.host == removal.subject;
            let stranded = self.unlisted.iter().filter(|one| one.depends_on(leaver, false, posts) && !is_own_pod(one));
            blockers.extend(stranded.map(|one| removal_waits_for(removal, one.host, &one.program.kind.to_string())));
        }
        for follower in &mut self.followers {
            let depends = follower.depends_on(leaver, removal.is_bootstrap, posts);
            let knows_too_few =
                follower.has_discovered_too_few(&chosen, posts) && follower.discovered.contains(&leaver);
            if !follower.listed().contains(&leaver) && !follower.is_unfinished() && !knows_too_few {
                continue;
            }
            let (host, kind) = (follower.host, follower.program.kind);
            let stranded = |why: &str, remedy: &str| {
                let cause = match removal.is_bootstrap {
                    true => format!("{kind} must move off the bootstrap member {} first, but {why}", removal.subject),
                    false => {
                        format!("removing {} would leave {kind} with no healthy endpoint, as {why}", removal.subject)
                    }
                };
                Blocker::Client(Problem::new(cause).at(host).remedy(remedy))
            };
            let list = match (setting.spares(host), &hold) {
                (Some(why), _) => {
                    // What it has loaded may be the list from before.
                    let is_in_doubt = follower.is_unfinished() && follower.program.is_running;
                    let why =
                        if depends { why.to_owned() } else { format!("its last change is unfinished, and {why}") };
                    blockers.extend(
                        (depends || is_in_doubt).then(|| stranded(&why, "Let the run change this client too.")),
                    );
                    continue;
                }
                _ if follower.is_stacked(posts) => None,
                (None, None) => Some(&chosen[..]),
                (None, Some(_)) => lifeline.as_deref().filter(|_| depends),
            };
            if list.is_none() && depends && follower.is_stacked(posts) && removal.is_replaced {
                let cause = format!("{kind} lists only loopback, so it is out of service until its member is rebuilt");
                self.warnings
                    .push(Problem::new(cause).at(host).remedy("To avoid that, set etcd_client_list_all=true."));
                // The rebuilt member's certificate may be from a new CA.
                turns.extend(follower.turn(None, posts, setting, Occasion::Any).ok().flatten());
            } else if list.is_none() && depends && follower.is_stacked(posts) {
                let remedy = format!("Set etcd_client_list_all=true to give it the other members, or {LEAVE_IT}.");
                blockers.push(stranded("it lists only loopback", &remedy));
            } else if let Some(hold) = hold.as_ref().filter(|_| list.is_none() && depends) {
                blockers.push(stranded(hold, "Keep that member until more of the wanted ones have joined."));
            } else if list.is_some() || follower.is_unfinished() {
                match follower.turn(list, posts, setting, Occasion::BeforeLosingMembers) {
                    Ok(turn) => turns.extend(turn),
                    Err(why) => blockers.extend(
                        (depends || knows_too_few).then(|| stranded(&why, &format!("Mend that, or {LEAVE_IT}."))),
                    ),
                }
            }
        }
        if blockers.is_empty() { Ok(self.numbered(turns)) } else { Err(blockers) }
    }

    /// The turns that bring every client up to date, and the clients that can't be.
    pub fn catch_up(&mut self, occasion: Occasion) -> (Vec<Job>, Vec<Held>) {
        let (setting, posts) = (self.setting, &self.posts);
        let (chosen, mut turns, mut held) = (posts.voters(), Vec::new(), Vec::new());
        let makes_users = setting.wish.auth.is_stated() && !setting.wish.orders.left_out.contains(&Kind::Auth);
        for original in &mut self.followers {
            let follower = &mut original.clone();
            if follower.is_elsewhere && makes_users && posts.demands_login && posts.awaits_users {
                let why = "it moves to this cluster once its user has been added".to_owned();
                held.push(Held { host: follower.host.to_owned(), program: follower.program.kind, why });
                continue;
            }
            let (host, program, listed) = (follower.host, follower.program.kind, follower.listed());
            let is_awaited = |post: &&Post| !post.votes && setting.wish.members.contains_key(&post.name);
            let awaited: Vec<&str> =
                listed.iter().map(|at| &posts.all[*at]).filter(is_awaited).map(|post| &*post.name).collect();
            // It would only have to be put back.
            let waits = (!awaited.is_empty()).then(|| format!("it lists {}, still to join", enumerated(awaited)));
            let is_due = !follower.is_stacked(posts) && follower.differs(&chosen, posts);
            let hold = setting.hold(&chosen, posts).or(waits).filter(|_| is_due);
            let fewest =
                if follower.is_stacked(posts) || follower.is_unfinished() { 1 } else { setting.fewest_healthy };
            let turn = match (is_due, &hold) {
                (true, None) => follower.turn(Some(&chosen), posts, setting, occasion),
                _ if posts.count_serving(&listed) >= fewest => follower.turn(None, posts, setting, occasion),
                // A certificate would put it to work on too few members.
                _ => match follower.turn(None, posts, setting, Occasion::Any) {
                    Ok(Some(_)) if hold.is_none() => Err(too_few(posts.count_serving(&listed), fewest)),
                    _ => Ok(None),
                },
            };
            let why = match (turn, setting.spares(host)) {
                (Err(why), _) => Some(why),
                (Ok(Some(_)), Some(why)) => Some(why.to_owned()),
                (Ok(turn), _) => {
                    if turn.is_some() {
                        original.clone_from(follower);
                    }
                    turns.extend(turn);
                    hold
                }
            };
            held.extend(why.map(|why| Held { host: host.to_owned(), program, why }));
        }
        (self.numbered(turns), held)
    }

    /// A run waits only for the clients that worked before it, or that it has changed.
    pub fn warn_of_clients_left_cut_off(&mut self) {
        for follower in self.followers.iter().filter(|one| !one.has_had_turn && one.program.reaches_etcd == Some(false))
        {
            let cause =
                format!("{} doesn't reach etcd now, and this run changes none of its settings", follower.program.kind);
            let remedy = "If `scaleup status` says so afterwards too, see that program's own log.";
            self.warnings.push(Problem::new(cause).at(follower.host).remedy(remedy));
        }
    }

    fn warn_of_outage(&mut self, turn: &Repointing) {
        let (clients, kind) = (&self.setting.observation.clients, turn.program);
        let serves = |facts: &Observed<ClientFacts>| {
            let facts = facts.known()?;
            let program = facts.programs.iter().find(|program| program.kind == kind);
            program.map(|program| program.is_running && !facts.unwell.contains(&kind))
        };
        let others = || clients.iter().filter(|(host, _)| **host != turn.config.host).map(|(_, facts)| facts);
        let is_last = others().all(|facts| serves(facts) != Some(true))
            && clients.get(&turn.config.host).and_then(serves) == Some(true);
        if is_last && turn.restarts && matches!(kind, ProgramKind::ApiServer | ProgramKind::OpenShift) {
            let problem =
                Problem::new(format!("no other {kind} is seen to serve, so the API will be DOWN while it restarts"));
            let problem = problem.at(&turn.config.host).remedy("To put it off, add --skip clients.");
            if !self.warnings.contains(&problem) {
                self.warnings.push(problem);
            }
        }
    }

    fn numbered(&mut self, turns: Vec<Repointing>) -> Vec<Job> {
        let number = |repointing| {
            self.warn_of_outage(&repointing);
            self.turns += 1;
            Job::Repoint(Repointing { turn: self.turns, ..repointing })
        };
        turns.into_iter().map(number).collect()
    }
}
