//! Works out one update of one client program: what changes in its files, and whether it must restart.

use super::client_state::{ClientState, Entry, uses_tls};
use super::logins::LoginChange;
use super::projected_members::{ProjectedCluster, ProjectedMember};
use super::restriction::Restriction;
use super::tls::Need;
use super::{ClientUpdate, Context};
use crate::model::clients::ProgramKind;
use crate::plan::{Operation, UserChanges};

/// The point in the plan at which a client is updated. It may call for a restart even if no file changes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum UpdateTime {
    Any,
    /// Members have joined, so the running program should know enough of them to survive the loss of one.
    AfterJoins,
    /// Members are about to stop or leave, so the running program must know of others.
    BeforeLosingMembers,
    /// Members are about to demand more of clients, so the running program must have loaded all that its files say.
    BeforeRestriction,
}

impl UpdateTime {
    pub fn after(operations: &[Operation]) -> Self {
        if operations.iter().any(|operation| operation.join().is_some()) { Self::AfterJoins } else { Self::Any }
    }
}

impl ClientState<'_> {
    /// Plans an update that gives the client `chosen` as its list, and records it in `self`. If `chosen` is `None`, the
    /// client keeps its list and gets only what it needs for that.
    ///
    /// Returns `None` if the client needs no update. Fails with the reason if it can't be updated.
    pub fn next_update(
        &mut self,
        chosen: Option<&[usize]>,
        projected: &ProjectedCluster,
        context: &Context<'_>,
        update_time: UpdateTime,
    ) -> Result<Option<ClientUpdate>, String> {
        let (program, new) = (self.program, chosen.filter(|chosen| self.differs(chosen, projected)));
        let list = new.map_or_else(|| self.list.clone(), |chosen| self.list_of(chosen, projected));
        let listed = list.iter().filter_map(|entry| Some(&projected.all[entry.member?]));
        let members: Vec<&ProjectedMember> = listed.filter(|member| member.votes).collect();
        let protocol = self.new_protocol(&list)?;
        if let Some(user) = self.templates_user().filter(|user| new.is_some() && projected.refused_users.contains(user))
        {
            return Err(format!(
                "etcd doesn't have the password of its user {user} yet; run with `--only auth,clients`"
            ));
        }

        let followed = projected.all.iter().filter(|member| member.votes && self.follows_members());
        let mut secured: Vec<&ProjectedMember> =
            followed.filter(|member| member.url.as_ref().is_some_and(|url| url.tls)).collect();
        secured.extend(members.iter().filter(|_| uses_tls(&list)));
        let now = self.facts.host.basic_facts.system.clock.now;
        let need = Need { members: &secured, refuses_common_name: self.refuses_common_name(projected), now };
        let grant = self.credentials.lacking(program, &need, context)?;
        let login = self.login_change(projected, context)?;

        let mut update = ClientUpdate {
            config: self.facts.blank_config(self.host),
            update_number: 0,
            program: program.kind,
            file: program.file.clone(),
            endpoints_before: self.texts(),
            endpoints: list.iter().map(|entry| entry.text.clone()).collect(),
            members: Self::members(&list, projected),
            peer_urls: members.iter().filter_map(|member| member.peer_url.clone()).collect(),
            fewest_healthy: context.fewest_healthy,
            changes_list: new.is_some(),
            adds_ca: !grant.authorities.is_empty() || grant.reloads,
            drops_ca: !grant.dropped.is_empty(),
            issues_certificate: grant.signer.is_some(),
            adds_tls_settings: !grant.new_files.is_empty(),
            uses_tls: protocol,
            login: if let Some(LoginChange::To(user)) = &login { Some(user.clone()) } else { None },
            removes_login: login == Some(LoginChange::Removed),
            is_running: program.is_running,
            restarts: program.is_running,
            reloads: false,
            resumes: self.is_unfinished(),
            unpauses: self.is_left_paused(),
            grant,
        };
        let changes_files = update.changes_list || !update.grant.is_empty() || login.is_some();
        let staying = chosen.map_or_else(|| projected.voters(), <[usize]>::to_vec);
        if program.patroni.is_some() && program.is_running {
            self.choose_restart_or_reload(&mut update, &staying, projected, update_time)?;
        } else if !changes_files && !update.resumes {
            return Ok(None);
        }
        if !(changes_files || update.resumes || update.restarts || update.unpauses) {
            return Ok(None);
        }
        self.credentials.receive(&update.grant, program.kind);
        self.has_new_list |= update.changes_list;
        if update.restarts {
            (self.discovered, self.has_restarted) = (projected.voters(), true);
        }
        (self.list, self.was_updated, self.login) = (list, true, login.or(self.login.take()));
        Ok(Some(update))
    }

    /// Returns the update that the client needs to keep its access under `restriction`. `after` is the cluster once
    /// `operation` has run.
    pub fn prepare_for(
        &mut self,
        (restriction, operation): (Restriction, &Operation),
        after: &ProjectedCluster,
        context: &Context<'_>,
    ) -> Result<Option<ClientUpdate>, String> {
        if let Operation::Users(changes) = operation {
            return self.require_fit_for(changes, after, context).map(|()| None);
        }
        let is_about_tls = !matches!(restriction, Restriction::DemandsLogin | Restriction::TightensLogins(_));
        if let Some(why) = self.login_obstacle(after, context).filter(|_| !is_about_tls) {
            return Err(why);
        }
        let has_plain_entry = self.list.iter().flat_map(|entry| &entry.endpoint).any(|one| one.tls != Some(true));
        let gets_list = restriction == Restriction::ClosesPlaintext && has_plain_entry
            // A template's login is part of its rendered text, so it is written together with the list.
            || restriction == Restriction::DemandsLogin && self.templates_user().is_some();
        let list = gets_list.then(|| after.voters_seen_from(self.own));
        let is_hit = match restriction {
            Restriction::AdvertisesTls => self.follows_members(),
            Restriction::TightensLogins(_) => self.login_change(after, context)?.is_some(),
            _ => true,
        };
        if is_hit { self.next_update(list.as_deref(), after, context, UpdateTime::BeforeRestriction) } else { Ok(None) }
    }

    /// Fails if `changes` would lock the client out. A client can be given its new password only after etcd has it, so
    /// this checks that the later update will be possible.
    fn require_fit_for(
        &self,
        changes: &UserChanges,
        after: &ProjectedCluster,
        context: &Context<'_>,
    ) -> Result<(), String> {
        let user = self.program.patroni.as_ref().and_then(|patroni| patroni.user.as_ref()).or(self.templates_user());
        if !changes.users.iter().any(|change| Some(&change.name) == user && change.takes_away()) {
            return Ok(());
        }
        let list = self.templates_user().map(|_| after.voters());
        let update = self.clone().next_update(list.as_deref(), after, context, UpdateTime::Any)?;
        let gets_login = update.is_some_and(|update| update.login.is_some() || update.changes_list);
        let is_listed = context.spec.clients.contains_key(self.host);
        let hold = list.and_then(|list| context.hold(&list, after));
        let why = context
            .why_excluded(self.host)
            .map(str::to_owned)
            .or(hold)
            .or((!is_listed).then(|| "its host is not listed in the inventory".into()));
        why.filter(|_| gets_login).map_or(Ok(()), |why| Err(format!("it must get its new password, but {why}")))
    }

    /// Returns whether a program whose entries have no scheme is to use TLS, or `None` if that doesn't change.
    fn new_protocol(&self, list: &[Entry]) -> Result<Option<bool>, String> {
        let is_plain = |entry: &Entry| entry.endpoint.as_ref().is_some_and(|one| one.tls == Some(false));
        let (tls, is_implied) = (uses_tls(list), self.program.implied_tls.is_some());
        if is_implied && tls && list.iter().any(is_plain) {
            return Err("it uses one protocol for all members, and only some of them use TLS".into());
        }
        Ok(Some(tls).filter(|tls| is_implied && *tls != uses_tls(&self.list)))
    }

    /// Decides whether Patroni restarts, reloads or does neither. A restart is often needless: Patroni reads its
    /// certificates for each connection, discovers the members by itself, and picks up a login on a reload.
    fn choose_restart_or_reload(
        &self,
        update: &mut ClientUpdate,
        staying: &[usize],
        projected: &ProjectedCluster,
        update_time: UpdateTime,
    ) -> Result<(), String> {
        let Some(patroni) = &self.program.patroni else { return Ok(()) };
        let (changes_login, is_cut_off) =
            (update.login.is_some() || update.removes_login, self.program.reaches_etcd == Some(false));
        let can_reload = patroni.reloads_login
            && patroni.state.report().is_some()
            && self.spec.reload_command(ProgramKind::Patroni).is_none();
        let may_have_unread_edits = patroni.has_newer_config && !self.has_restarted;
        let must_restart = update.resumes
            || update.adds_tls_settings
            // Its open connections would keep using the old certificate, which is no longer good enough.
            || update.issues_certificate && !update.grant.renews
            || update.uses_tls.is_some()
            || changes_login && !can_reload
            || update.changes_list && (patroni.uses_proxies || self.is_elsewhere || is_cut_off)
            || update_time == UpdateTime::BeforeRestriction && may_have_unread_edits;
        let knows_too_few = (update.changes_list
            || matches!(update_time, UpdateTime::AfterJoins | UpdateTime::BeforeLosingMembers))
            && !is_cut_off
            && self.has_discovered_too_few(staying, projected);
        let obstacle = self.restart_obstacle();
        // Patroni discovers the other members within minutes. That is soon enough if one that it knows stays.
        let keeps_one = self.discovered.iter().any(|at| staying.contains(at) && projected.all[*at].serves());
        update.restarts = must_restart || knows_too_few && (obstacle.is_none() || !keeps_one);
        update.reloads = changes_login && !update.restarts;
        obstacle.filter(|_| update.restarts).map_or(Ok(()), Err)
    }
}
