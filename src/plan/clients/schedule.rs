//! Decides which clients are updated at each point of a plan, which are deferred, and which block a removal.

use super::client_state::ClientState;
use super::projected_members::{ProjectedCluster, ProjectedMember};
use super::restriction::{Restriction, removal_waits_for};
use super::update::UpdateTime;
use super::{ClientUpdate, Context, DeferredClient};
use crate::model::clients::ProgramKind;
use crate::model::{ClientFacts, Observed};
use crate::plan::{Blocker, Operation, Removal};
use crate::problem::Problem;
use crate::spec::OperationFilter;
use crate::wording::{count, enumerated};

pub const LEAVE_IT: &str = "set etcd_client_managed=false for this host";

pub struct ClientScheduler<'a> {
    pub(super) context: &'a Context<'a>,
    pub projected: ProjectedCluster,
    /// The managed clients, in the order in which they are updated.
    pub(super) clients: Vec<ClientState<'a>>,
    /// The known programs on members' hosts that the inventory doesn't list as clients. They are never updated.
    pub(super) unlisted: Vec<ClientState<'a>>,
    /// Clients whose lists are unknown, and that may therefore depend on any one member.
    pub(super) unknown: Vec<Problem>,
    updates: usize,
    pub warnings: Vec<Problem>,
}

/// Why an operation can't run.
pub enum Obstacle {
    /// The operation would lock out a managed client. Or it would lock out an unmanaged one, and running the earlier
    /// operations would not help to prepare that client.
    Refusal(Vec<Blocker>),
    /// The operation must wait for clients that scaleup doesn't manage. These updates of the managed ones still run.
    Wait(Vec<Operation>, Vec<Blocker>),
}

fn serving_removal(operation: &Operation) -> Option<&Removal> {
    let Operation::Remove(removal) = operation else { return None };
    (removal.unhealthy_reason.is_none() && !removal.is_learner).then_some(removal)
}

fn too_few(healthy: usize, fewest: usize) -> String {
    format!("its endpoint list would name {}, and must name at least {fewest}", count(healthy, "healthy member"))
}

impl Context<'_> {
    /// Returns why the command line excludes the clients on `host` from this run, if it does.
    pub fn why_excluded(&self, host: &str) -> Option<&'static str> {
        let run_options = &self.spec.run_options;
        let by_limit = run_options.clients_outside_limit.contains(host).then_some("it is outside --limit");
        self.skips_clients().then_some("--only or --skip leaves the clients out").or(by_limit)
    }

    /// Returns why no client may be given `chosen` as its list yet, or `None` if clients may have it.
    pub fn hold(&self, chosen: &[usize], projected: &ProjectedCluster) -> Option<String> {
        let is_missing = |member: &&ProjectedMember| self.spec.members.contains_key(&member.name) && !member.serves();
        let missing: Vec<&str> = projected.all.iter().filter(is_missing).map(|member| member.name.as_str()).collect();
        let healthy = projected.count_serving(chosen);
        if self.is_recovering && !missing.is_empty() {
            return Some(format!(
                "after a recovery, it waits until every wanted member is back: {}",
                missing.join(", ")
            ));
        }
        (healthy < self.fewest_healthy).then(|| too_few(healthy, self.fewest_healthy))
    }
}

impl<'a> ClientScheduler<'a> {
    pub fn new(context: &'a Context<'a>, projected: ProjectedCluster) -> Self {
        let unlisted = context.unlisted_clients(&projected);
        Self {
            context,
            projected,
            clients: Vec::new(),
            unlisted,
            unknown: Vec::new(),
            updates: 0,
            warnings: Vec::new(),
        }
    }

    /// Sorts the client programs into those to manage, those whose lists are unknown, and those of other clusters.
    /// `end` is the membership at the end of the plan.
    pub fn admit(&mut self, end: &ProjectedCluster, is_urgent: bool) -> Result<(), Vec<Blocker>> {
        let (Context { spec, observation, .. }, mut blockers) = (self.context, Vec::new());
        let members: Vec<&ProjectedMember> =
            end.all.iter().chain(&self.projected.all).filter(|member| member.votes).collect();
        let mut unknown = Vec::new();
        for (host, client) in &spec.clients {
            let is_excluded = self.context.why_excluded(host).is_some();
            let is_watched = !spec.run_options.clients_outside_limit.contains(host);
            let facts = match observation.clients.get(host) {
                Some(Observed::Known(facts)) => facts,
                Some(Observed::Unknown(problem)) => {
                    let is_gone = spec.leaving.contains_key(host) || spec.run_options.assume_dead.contains(host);
                    let problem = Problem { remedy: None, ..problem.clone().context("this client can't be inspected") };
                    unknown.push((problem.at(host), is_watched && !is_gone));
                    continue;
                }
                None => continue,
            };
            for program in &facts.programs {
                if let Some(why) = &program.obstacle {
                    let problem = Problem::new(format!("{} can't be kept up to date: {why}", program.file)).at(host);
                    unknown.push((problem, is_watched && program.kind != ProgramKind::Kubeadm));
                    continue;
                }
                let mut state = ClientState::new(host, client, facts, program, &self.projected);
                let sign = state.sign_of_another_cluster(&self.projected, &members, self.context.creates);
                state.credentials.is_moving = spec.run_options.moves_clients;
                state.is_elsewhere = sign.is_some();
                let Some(sign) = sign.filter(|_| !spec.run_options.moves_clients) else {
                    self.clients.push(state);
                    continue;
                };
                let problem = Problem::new(format!("{} points at another cluster: it {sign}", program.file)).at(host);
                let problem = problem.remedy(format!(
                    "To move the client to this cluster, which may not have its data, add --move-clients. To leave it \
                     alone, {LEAVE_IT}."
                ));
                // Once a new cluster has a member that this client lists, nothing would show that the client belongs to
                // another cluster. So it blocks a creation even if it is excluded from the run.
                if is_urgent || is_excluded && !self.context.creates {
                    self.warnings.push(problem.context("left unchanged"))
                } else {
                    blockers.push(Blocker::ClientAtRisk(problem))
                }
            }
        }
        for (problem, counts) in unknown {
            if counts && self.context.creates && !spec.run_options.bootstrap && !spec.run_options.moves_clients {
                let remedy =
                    format!("Fix that problem, or {LEAVE_IT}. If the client uses no other cluster, add --bootstrap.");
                blockers.push(Blocker::ClientAtRisk(problem.clone().remedy(remedy)));
            }
            self.warnings.push(
                problem
                    .clone()
                    .remedy("This client's endpoints are left unchanged. Fix that problem, and run this again."),
            );
            self.unknown.extend(counts.then_some(problem));
        }
        self.clients.sort_by_key(ClientState::rank);
        if blockers.is_empty() { Ok(()) } else { Err(blockers) }
    }

    /// Returns the client updates that must come before `operation`, if that restricts how clients connect or log in.
    pub fn before_restriction(&mut self, operation: &Operation) -> Result<Vec<Operation>, Obstacle> {
        let (context, mut after) = (self.context, self.projected.clone());
        after.pass(operation, context.spec);
        let Some(restriction) = Restriction::of(operation, &self.projected, &after) else { return Ok(Vec::new()) };
        let (mut updates, mut refusals) = (Vec::new(), Vec::new());
        for client in self.clients.iter_mut().filter(|client| client.program.obstacle.is_none()) {
            let (host, kind) = (client.host, client.program.kind);
            let why = match (client.prepare_for((restriction, operation), &after, context), context.why_excluded(host))
            {
                (Ok(Some(_)), Some(why)) => format!("the client must be updated first, but {why}"),
                (Ok(update), _) => {
                    updates.extend(update);
                    continue;
                }
                (Err(why), _) => why,
            };
            if kind != ProgramKind::Kubeadm && !context.is_assumed_ready(host) {
                let problem = Problem::new(format!("{restriction} would lock out {kind}: {why}")).at(host);
                let first = if context.why_excluded(host).is_some() {
                    "Include this client in the run"
                } else {
                    "Then run this again"
                };
                let remedy = format!("{first}. If the client is ready anyway, add --assume-ready {host}.");
                refusals.push(Blocker::ClientAtRisk(problem.remedy(remedy)));
            }
        }
        for problem in self.unknown.iter().filter(|_| restriction.may_hit(Some("patroni"), after.demands_login)) {
            let host = problem.place.as_deref().unwrap_or_default();
            let is_reached = restriction != Restriction::AdvertisesTls || host == operation.subject();
            if is_reached && !context.is_assumed_ready(host) {
                let remedy = format!("Fix that problem. If that client is ready, add --assume-ready {host}.");
                refusals.push(Blocker::ClientAtRisk(
                    problem.clone().context(format!("{restriction} is blocked")).remedy(remedy),
                ));
            }
        }
        let mut waiting = context.connections_hit_by(restriction, after.demands_login);
        for client in &self.unlisted {
            if !matches!(client.clone().prepare_for((restriction, operation), &after, context), Ok(None)) {
                waiting.push(restriction.waits_for(client.host, &client.program.kind.to_string()));
            }
        }
        if !refusals.is_empty() || !waiting.is_empty() && !restriction.is_worth_preparing() {
            return Err(Obstacle::Refusal([refusals, waiting].concat()));
        }
        let updates = self.numbered(updates);
        if waiting.is_empty() { Ok(updates) } else { Err(Obstacle::Wait(updates, waiting)) }
    }

    /// Returns the client updates that must come before the first of `operations`, if that removes a serving member.
    pub fn before_removal(&mut self, operations: &[Operation]) -> Result<Vec<Operation>, Vec<Blocker>> {
        let (context, projected) = (self.context, &self.projected);
        let removal = operations.first().and_then(serving_removal);
        let Some((removal, leaving_member)) =
            removal.and_then(|removal| Some((removal, projected.of_removal(removal)?)))
        else {
            return Ok(Vec::new());
        };
        let without =
            |chosen: &[usize], gone: usize| chosen.iter().copied().filter(|at| *at != gone).collect::<Vec<_>>();
        let mut chosen = without(&projected.voters(), leaving_member);
        // Also drop the members that are removed later, while enough healthy ones remain. That saves a restart for
        // each.
        for later in operations[1..].iter().filter_map(serving_removal).filter_map(|one| projected.of_removal(one)) {
            if projected.count_serving(&without(&chosen, later)) >= context.fewest_healthy {
                chosen = without(&chosen, later);
            }
        }
        let hold = context.hold(&chosen, projected);
        // Deferring an update is meant to keep a client served. A client that would lose its last endpoint gets this
        // list instead.
        let fallback_list = [chosen.clone(), projected.voters()].into_iter().find(|list| {
            let has_enough = projected.count_serving(list) >= context.fewest_healthy;
            has_enough
                && projected.count_serving(&without(list, leaving_member)) > 0
                && !(removal.is_bootstrap && list.contains(&leaving_member))
        });

        let refusal = |problem: &Problem| {
            let problem =
                problem.clone().context(format!("{} is healthy, and may be a client's only endpoint", removal.subject));
            let host = problem.place.clone().unwrap_or_default();
            Blocker::ClientAtRisk(problem.remedy(format!(
                "Fix that problem, or continue without this client: add --limit '!{host}', or {LEAVE_IT}."
            )))
        };
        let (mut updates, mut blockers) = (Vec::new(), self.unknown.iter().map(refusal).collect::<Vec<_>>());
        if !removal.is_replaced {
            blockers.extend(context.connections_lost_by(removal));
            let is_own_pod = |client: &ClientState<'_>| removal.is_bootstrap && client.host == removal.subject;
            let stranded =
                self.unlisted.iter().filter(|one| one.depends_on(leaving_member, false, projected) && !is_own_pod(one));
            blockers.extend(stranded.map(|one| removal_waits_for(removal, one.host, &one.program.kind.to_string())));
        }
        for client in &mut self.clients {
            let depends = client.depends_on(leaving_member, removal.is_bootstrap, projected);
            let knows_too_few =
                client.has_discovered_too_few(&chosen, projected) && client.discovered.contains(&leaving_member);
            if !client.listed().contains(&leaving_member) && !client.is_unfinished() && !knows_too_few {
                continue;
            }
            let (host, kind) = (client.host, client.program.kind);
            let stranded = |why: &str, remedy: &str| {
                let cause = if removal.is_bootstrap {
                    format!("{kind} must move off the bootstrap member {} first, but {why}", removal.subject)
                } else {
                    format!("removing {} would leave {kind} with no healthy endpoint, because {why}", removal.subject)
                };
                Blocker::ClientAtRisk(Problem::new(cause).at(host).remedy(remedy))
            };
            let list = match (context.why_excluded(host), &hold) {
                (Some(why), _) => {
                    // The running process may still have the list from before its unfinished update.
                    let is_in_doubt = client.is_unfinished() && client.program.is_running;
                    let why =
                        if depends { why.to_owned() } else { format!("its last change is unfinished, and {why}") };
                    blockers
                        .extend((depends || is_in_doubt).then(|| stranded(&why, "Include this client in the run.")));
                    continue;
                }
                _ if client.is_stacked(projected) => None,
                (None, None) => Some(&chosen[..]),
                (None, Some(_)) => fallback_list.as_deref().filter(|_| depends),
            };
            if list.is_none() && depends && client.is_stacked(projected) && removal.is_replaced {
                let cause = format!("{kind} lists only loopback, so it is out of service until its member is rebuilt");
                self.warnings
                    .push(Problem::new(cause).at(host).remedy("To avoid that, set etcd_client_list_all=true."));
                // The rebuilt member's certificate may be from a new CA.
                updates.extend(client.next_update(None, projected, context, UpdateTime::Any).ok().flatten());
            } else if list.is_none() && depends && client.is_stacked(projected) {
                let remedy = format!(
                    "Set etcd_client_list_all=true to give the client the other members as endpoints, or {LEAVE_IT}."
                );
                blockers.push(stranded("it lists only loopback", &remedy));
            } else if let Some(hold) = hold.as_ref().filter(|_| list.is_none() && depends) {
                blockers.push(stranded(hold, "Keep that member until more of the wanted hosts have joined."));
            } else if list.is_some() || client.is_unfinished() {
                match client.next_update(list, projected, context, UpdateTime::BeforeLosingMembers) {
                    Ok(update) => updates.extend(update),
                    Err(why) => blockers.extend(
                        (depends || knows_too_few)
                            .then(|| stranded(&why, &format!("Fix that problem, or {LEAVE_IT}."))),
                    ),
                }
            }
        }
        if blockers.is_empty() { Ok(self.numbered(updates)) } else { Err(blockers) }
    }

    /// Returns the updates that bring every client up to date, and the clients that must be deferred.
    pub fn catch_up(&mut self, update_time: UpdateTime) -> (Vec<Operation>, Vec<DeferredClient>) {
        let (context, projected) = (self.context, &self.projected);
        let (chosen, mut updates, mut held) = (projected.voters(), Vec::new(), Vec::new());
        let makes_users =
            context.spec.auth.is_stated() && !context.spec.run_options.left_out.contains(&OperationFilter::Auth);
        for original in &mut self.clients {
            let client = &mut original.clone();
            if client.is_elsewhere && makes_users && projected.demands_login && projected.awaits_users {
                let why = "it moves to this cluster once its user has been added".to_owned();
                held.push(DeferredClient { host: client.host.to_owned(), program: client.program.kind, why });
                continue;
            }
            let (host, program, listed) = (client.host, client.program.kind, client.listed());
            let is_awaited =
                |member: &&ProjectedMember| !member.votes && context.spec.members.contains_key(&member.name);
            let awaited: Vec<&str> =
                listed.iter().map(|at| &projected.all[*at]).filter(is_awaited).map(|member| &*member.name).collect();
            // A listed host that is still to join is not dropped, since it would only have to be added back.
            let waits =
                (!awaited.is_empty()).then(|| format!("it lists {}, which must join first", enumerated(awaited)));
            let is_due = !client.is_stacked(projected) && client.differs(&chosen, projected);
            let hold = context.hold(&chosen, projected).or(waits).filter(|_| is_due);
            let fewest =
                if client.is_stacked(projected) || client.is_unfinished() { 1 } else { context.fewest_healthy };
            let update = match (is_due, &hold) {
                (true, None) => client.next_update(Some(&chosen), projected, context, update_time),
                _ if projected.count_serving(&listed) >= fewest => {
                    client.next_update(None, projected, context, update_time)
                }
                // The client lists too few healthy members. A certificate would let it start working with only those.
                _ => match client.next_update(None, projected, context, UpdateTime::Any) {
                    Ok(Some(_)) if hold.is_none() => Err(too_few(projected.count_serving(&listed), fewest)),
                    _ => Ok(None),
                },
            };
            let why = match (update, context.why_excluded(host)) {
                (Err(why), _) => Some(why),
                (Ok(Some(_)), Some(why)) => Some(why.to_owned()),
                (Ok(update), _) => {
                    if update.is_some() {
                        original.clone_from(client);
                    }
                    updates.extend(update);
                    hold
                }
            };
            held.extend(why.map(|why| DeferredClient { host: host.to_owned(), program, why }));
        }
        (self.numbered(updates), held)
    }

    /// Warns of each client that can't reach etcd and gets no update. A run waits only for the clients that worked
    /// before it, or that it has changed.
    pub fn warn_of_clients_left_cut_off(&mut self) {
        for client in self.clients.iter().filter(|one| !one.was_updated && one.program.reaches_etcd == Some(false)) {
            let cause =
                format!("{} doesn't reach etcd now, and this run changes none of its settings", client.program.kind);
            let remedy = "If `scaleup status` still reports this after the run, see that program's own log.";
            self.warnings.push(Problem::new(cause).at(client.host).remedy(remedy));
        }
    }

    fn warn_of_outage(&mut self, update: &ClientUpdate) {
        let (clients, kind) = (&self.context.observation.clients, update.program);
        let serves = |facts: &Observed<ClientFacts>| {
            let facts = facts.known()?;
            let program = facts.programs.iter().find(|program| program.kind == kind);
            program.map(|program| program.is_running && !facts.unhealthy.contains(&kind))
        };
        let others = || clients.iter().filter(|(host, _)| **host != update.config.host).map(|(_, facts)| facts);
        let is_last = others().all(|facts| serves(facts) != Some(true))
            && clients.get(&update.config.host).and_then(serves) == Some(true);
        if is_last && update.restarts && matches!(kind, ProgramKind::ApiServer | ProgramKind::OpenShift) {
            let problem = Problem::new(format!(
                "no other {kind} is known to be serving, so the API will be DOWN while this one restarts"
            ));
            let problem = problem.at(&update.config.host).remedy("To postpone the restart, add --skip clients.");
            if !self.warnings.contains(&problem) {
                self.warnings.push(problem);
            }
        }
    }

    pub(super) fn numbered(&mut self, updates: Vec<ClientUpdate>) -> Vec<Operation> {
        let number = |client_update| {
            self.warn_of_outage(&client_update);
            self.updates += 1;
            Operation::Repoint(ClientUpdate { update_number: self.updates, ..client_update })
        };
        updates.into_iter().map(number).collect()
    }
}
