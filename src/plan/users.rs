//! Plans what `etcd_users` and `etcd_auth` ask for. A user that the inventory doesn't name is left alone.

use super::{MemberConfig, Operation, Plan};
use crate::etcd::{AuthStatus, Feature, Permission, ROOT_ROLE, ROOT_USER};
use crate::model::{Observation, Observed, User, Users, role_for};
use crate::plan::findings::Findings;
use crate::plan::inputs::Inputs;
use crate::plan::rolling::wanted_members;
use crate::plan::{Planned, PreflightBlocker};
use crate::problem::Problem;
use crate::spec::{ClusterSpec, Goal, OperationFilter, UserSpec};

/// The changes to etcd's users. Playbooks see the field names, so they are public.
#[derive(Clone, Debug)]
pub struct UserChanges {
    pub config: MemberConfig,
    pub users: Vec<UserChange>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct UserChange {
    pub name: String,
    pub is_new: bool,
    pub sets_password: bool,
    /// The roles that the user lacks and is to get.
    pub roles: Vec<String>,
    /// The key prefixes that the user gains access to.
    pub grants: Vec<String>,
    pub revoked: Vec<Permission>,
}

impl UserChange {
    /// Whether this change may lock out a client that logs in as this user.
    pub fn takes_away(&self) -> bool {
        !self.is_new && (self.sets_password || !self.revoked.is_empty())
    }
}

#[derive(Clone, Debug)]
pub struct AuthSwitch {
    pub config: MemberConfig,
    pub enables: bool,
}

/// Adds the changes to etcd's users and authentication to `plan`. Authentication is turned off before any roll. It is
/// turned on last, so that no password is sent before TLS is in place.
pub(super) fn add_user_changes(spec: &ClusterSpec, observation: &Observation, mut plan: Plan) -> Planned {
    let is_whole = !plan.stops_short && plan.awaited.is_empty();
    if !spec.auth.is_stated() || !matches!(spec.run_options.goal, Goal::Converge) || !is_whole {
        return Ok(plan);
    }
    let cluster = &plan.cluster_in(observation);
    let inputs = &Inputs { spec, observation, cluster };
    let mut findings = Findings::default();
    let member = wanted_members(inputs).into_iter().find(|member| member.observed.is_healthy());
    let config = member.map(|member| MemberConfig::as_found(member.host));
    let Some(config) = config.or_else(|| Some(plan.all_operations().find_map(Operation::join)?.config.clone())) else {
        return Ok(plan);
    };
    let users = match &cluster.users {
        Some(Observed::Known(users)) => users,
        Some(Observed::Unknown(problem))
            if plan.is_empty() && !spec.run_options.left_out.contains(&OperationFilter::Auth) =>
        {
            return Err(vec![PreflightBlocker::Authentication(problem.clone().remedy("Run this again.")).into()]);
        }
        None if cluster.members.is_empty() => &Users::default(),
        // The users are unknown for now. They are read once the plan's repairs are done.
        _ => {
            plan.predicted = plan.predicted.take().or((!plan.is_empty()).then(Vec::new));
            return Ok(plan);
        }
    };
    if users.by_name.get(ROOT_USER).is_some_and(|root| root.has_requested_password == Some(false)) {
        let problem = Problem::new("etcd_root_password is not root's password, and scaleup doesn't change that");
        plan.warnings.push(problem.remedy("Correct the variable, or run `etcdctl user passwd root`."));
    }
    let switches = spec.auth.is_on.filter(|is_on| *is_on != users.has_authentication);
    let changes = user_changes(spec, observation, users);
    if switches.is_none() && changes.is_empty() {
        return Ok(plan);
    }
    if spec.run_options.left_out.contains(&OperationFilter::Auth) {
        plan.warnings.push(Problem::new("left out by --only or --skip: etcd's users and its authentication"));
        return Ok(plan);
    }
    if switches == Some(true) {
        require_fit_for_authentication(inputs, &mut findings, &plan);
    }
    findings.finish(Some(Plan::default()))?;

    let switch = |enables| Operation::Auth(AuthSwitch { config: config.clone(), enables });
    let mut last: Vec<Operation> = Vec::new();
    if switches == Some(false) {
        let mut parts = [&mut plan.operations].into_iter().chain(&mut plan.predicted);
        match parts.find_map(|operations| {
            Some((operations.iter().position(Operation::follows_membership_changes)?, operations))
        }) {
            Some((at, operations)) => operations.insert(at, switch(false)),
            None => last.push(switch(false)),
        }
    }
    last.extend(
        (!changes.is_empty()).then(|| Operation::Users(UserChanges { config: config.clone(), users: changes })),
    );
    last.extend((switches == Some(true)).then(|| switch(true)));
    if plan.is_empty() {
        plan.operations = last;
    } else if !last.is_empty() {
        plan.predicted.get_or_insert_default().extend(last);
    }
    Ok(plan)
}

fn user_changes(spec: &ClusterSpec, observation: &Observation, users: &Users) -> Vec<UserChange> {
    let enables = spec.auth.is_on == Some(true) && !users.has_authentication;
    let mut wanted: Vec<(String, UserSpec, bool)> =
        spec.auth.users.iter().map(|(name, user)| (name.clone(), user.clone(), false)).collect();
    if enables {
        let root = UserSpec { password: spec.root.password.clone(), prefixes: Vec::new() };
        wanted.insert(0, (ROOT_USER.to_owned(), root, true));
    }
    // An API server compacts the history, which only the root role may do. If authentication is already on and its user
    // exists, that user is left alone.
    for (name, hosts) in observation.certificate_users().into_iter().filter(|_| spec.auth.is_on == Some(true)) {
        let is_excluded = hosts.iter().all(|host| spec.run_options.clients_outside_limit.contains(host));
        match wanted.iter_mut().find(|(own, ..)| *own == name) {
            Some((.., needs_root)) => *needs_root = true,
            None if enables || !users.by_name.contains_key(&name) && !is_excluded => {
                wanted.push((name, UserSpec::default(), true))
            }
            None => {}
        }
    }
    // A password can't be tested while authentication is off, so it is set again when authentication is turned on.
    let sets_again = enables && !spec.run_state.has_set_passwords;
    let change = |(name, user, needs_root): (String, UserSpec, bool)| {
        let change = user_change(&name, &user, needs_root, users.by_name.get(&name), sets_again);
        (change != UserChange { name, ..UserChange::default() }).then_some(change)
    };
    wanted.into_iter().filter_map(change).collect()
}

fn user_change(name: &str, spec: &UserSpec, needs_root: bool, found: Option<&User>, sets_again: bool) -> UserChange {
    let User { roles, permissions, has_requested_password } = found.cloned().unwrap_or_default();
    let wanted: Vec<Permission> = spec.prefixes.iter().map(|prefix| Permission::for_prefix(prefix)).collect();
    let needed_roles = [needs_root.then(|| ROOT_ROLE.to_owned()), (!wanted.is_empty()).then(|| role_for(name))];
    UserChange {
        name: name.to_owned(),
        is_new: found.is_none(),
        sets_password: spec.password.is_some()
            && (found.is_none() || sets_again || has_requested_password == Some(false)),
        roles: needed_roles.into_iter().flatten().filter(|role| !roles.contains(role)).collect(),
        grants: wanted.iter().filter(|one| !permissions.contains(one)).map(Permission::first_key).collect(),
        revoked: permissions.into_iter().filter(|one| !wanted.contains(one)).collect(),
    }
}

fn require_fit_for_authentication(inputs: &Inputs<'_>, findings: &mut Findings, plan: &Plan) {
    let planned = |host: &str| {
        plan.all_operations().filter(|operation| operation.subject() == host).filter_map(Operation::roll).last()
    };
    let members = wanted_members(inputs);
    let versions = members.iter().map(|one| planned(one.host.name).map_or(one.version, |roll| roll.config.version));
    let mut versions =
        versions.chain(plan.all_operations().filter_map(Operation::join).map(|join| join.config.version));
    if let Some(version) = versions.find(|version| !version.has(Feature::UsersWithoutPassword)) {
        let problem =
            Problem::new(format!("scaleup turns authentication on only from etcd 3.4, and this is {version}"));
        findings.refuse(PreflightBlocker::Authentication(problem.remedy("Upgrade with etcd_version first.")));
    }
    let is_unhealthy = |observed: &&crate::model::ObservedMember| {
        !observed.is_healthy() || *inputs.observation.auth_status(observed) != AuthStatus::Open
    };
    if let Some(observed) = inputs.cluster.members.iter().find(is_unhealthy).filter(|_| plan.is_empty()) {
        let problem =
            Problem::new("authentication can be turned on only while every member is healthy").at(observed.label());
        findings.refuse(PreflightBlocker::Authentication(
            problem.remedy("Run this again without --only, --skip and --limit."),
        ));
    }
}
