//! Decides how each kind of client logs in once etcd's authentication is on.

use super::Context;
use super::client_state::ClientState;
use super::projected_members::ProjectedCluster;
use crate::etcd::{Feature, ROOT_USER};
use crate::model::clients::{Patroni, ProgramKind};
use crate::spec::UserSpec;
use crate::wording::{enumerated, joined};

/// The first Patroni that logs in for every call, and that understands the errors of etcd 3.6.
const CURRENT_PATRONI: [u32; 3] = [4, 1, 1];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LoginChange {
    /// Log in as this user of `etcd_users`, with that user's password.
    To(String),
    Removed,
}

impl<'a> ClientState<'a> {
    /// Returns the client's Patroni if it uses the v3 API. The users in `etcd_users` don't exist in the v2 API.
    fn patroni_with_v3(&self) -> Option<&'a Patroni> {
        self.program.patroni.as_ref().filter(|patroni| !patroni.uses_v2_api)
    }

    /// Returns the user whose login goes into the template, if this client's config is a template.
    pub fn templates_user(&self) -> Option<&'a String> {
        self.spec.user.as_ref().filter(|_| self.program.kind == ProgramKind::Template)
    }

    /// Returns `None` unless the client is a running Patroni on the v3 API that reports its version.
    fn patroni_version(&self) -> Option<&'a [u32]> {
        Some(&self.patroni_with_v3()?.state.report()?.version)
    }

    /// Whether the client's certificate must have no common name. With authentication on, the JSON gateway, which
    /// Patroni uses, rejects a certificate whose common name could be taken for a user.
    pub fn refuses_common_name(&self, projected: &ProjectedCluster) -> bool {
        projected.demands_login && self.patroni_with_v3().is_some()
    }

    /// Returns the change of login that Patroni's config needs for the `projected` cluster. Fails with the reason if
    /// that login can't be given.
    pub fn login_change(
        &self,
        projected: &ProjectedCluster,
        context: &Context<'_>,
    ) -> Result<Option<LoginChange>, String> {
        let Some(patroni) = self.patroni_with_v3().filter(|_| self.login.is_none()) else { return Ok(None) };
        if !projected.demands_login {
            // An old Patroni doesn't understand etcd 3.6's reply that authentication is off, and then hangs at startup.
            let is_old = self.patroni_version().is_some_and(|version| version < &CURRENT_PATRONI[..]);
            let is_stuck = is_old && patroni.user.is_some() && projected.gives_errors_as_messages();
            return Ok(is_stuck.then_some(LoginChange::Removed));
        }
        let Some((name, user)) = self.user_for(patroni, context).filter(|_| !projected.awaits_users) else {
            return Ok(None);
        };
        match &user.password {
            None => Err(format!("its user {name} has no password in etcd_users, and Patroni can't log in without one")),
            Some(_) if user.prefix_for(&patroni.prefix).is_none() => Err(format!(
                "its user {name} has no access to this client's keys; add {} to that user's prefixes",
                patroni.prefix
            )),
            Some(password) if patroni.logs_in_as(name, password) => Ok(None),
            Some(_) => patroni.login_obstacle.clone().map_or(Ok(Some(LoginChange::To(name.clone()))), |why| {
                Err(format!("{why}; give it `username: {name}` and that user's `password` in a YAML file"))
            }),
        }
    }

    /// Returns Patroni's user, if the inventory gives that user a different password from the one in Patroni's config.
    pub fn user_with_another_password(&self, context: &Context<'_>) -> Option<&'a String> {
        let patroni = self.patroni_with_v3()?;
        let name = patroni.user.as_ref()?;
        let password = context.spec.auth.users.get(name)?.password.as_ref()?;
        if patroni.logs_in_as(name, password) { None } else { Some(name) }
    }

    /// Chooses Patroni's user from the inventory. Returns `None` if there is no single choice, or if Patroni has a
    /// working login that the inventory doesn't name, which is left alone.
    fn user_for<'w>(&self, patroni: &Patroni, context: &Context<'w>) -> Option<(&'w String, &'w UserSpec)> {
        let users = &context.spec.auth.users;
        let named = self.spec.user.iter().chain(&patroni.user).find_map(|name| users.get_key_value(name));
        if named.is_some()
            || patroni.user.is_some() && (context.has_authentication || logs_in_as_root(patroni, context))
        {
            return named;
        }
        match fitting_users(patroni, context)[..] {
            [only] => Some(only),
            _ => None,
        }
    }

    /// Returns why the client could not log in to the `projected` cluster, even after its update.
    pub fn login_obstacle(&self, projected: &ProjectedCluster, context: &Context<'_>) -> Option<String> {
        if let Some(patroni) = self.patroni_with_v3() {
            return self.patronis_obstacle(patroni, projected, context);
        }
        if !projected.demands_login || context.has_authentication {
            return None;
        }
        let certificate_user =
            self.credentials.common_name().filter(|_| projected.takes_names_for_users() && !self.is_plain());
        match self.program.kind {
            ProgramKind::ApiServer | ProgramKind::OpenShift if certificate_user.is_none() => Some(
                "it can log in only by the common name of its certificate; set etcd_tls=true, with client-cert-auth on"
                    .into(),
            ),
            ProgramKind::Template
                if self.spec.user.is_none()
                    && certificate_user.is_none_or(|name| !context.spec.auth.users.contains_key(name)) =>
            {
                Some("it has no login; set etcd_client_user, and put that user and its password in the template".into())
            }
            _ => None,
        }
    }

    fn patronis_obstacle(
        &self,
        patroni: &Patroni,
        projected: &ProjectedCluster,
        context: &Context<'_>,
    ) -> Option<String> {
        let needs_current = if projected.demands_login {
            projected.has(Feature::LoginForEveryCall) || projected.gives_errors_as_messages()
        } else {
            projected.gives_errors_as_messages() && patroni.user.is_some() && self.patroni_version().is_none()
        };
        let etcd = projected.newest_version().unwrap_or_default();
        match self.patroni_version().filter(|version| !version.is_empty()) {
            None if needs_current => {
                return Some(format!(
                    "Patroni doesn't report its version, and only Patroni 4.1.1 or later stays logged in to etcd \
                     {etcd}; start Patroni"
                ));
            }
            Some(version) if needs_current && version < &CURRENT_PATRONI[..] => {
                let version = joined(version, ".");
                return Some(format!(
                    "Patroni {version} can't log in reliably to etcd {etcd}, and may lose its leader lock; \
                     upgrade it to 4.1.1 or later, or set etcd_auth=false"
                ));
            }
            _ => {}
        }
        let has_user = self.user_for(patroni, context).is_some() || logs_in_as_root(patroni, context);
        if !projected.demands_login || context.has_authentication || has_user {
            return None;
        }
        let fitting = fitting_users(patroni, context);
        Some(if fitting.is_empty() {
            let name = patroni.user.as_deref().filter(|name| *name != ROOT_USER).unwrap_or("patroni");
            format!(
                "no user with a password has access to this client's keys; add `{name}: {{password: PASSWORD, \
                 prefixes: [{}]}}` to etcd_users, or correct the existing user",
                patroni.prefix
            )
        } else {
            format!(
                "{} could each be its user; choose one with etcd_client_user",
                enumerated(fitting.iter().map(|(name, _)| name))
            )
        })
    }
}

fn logs_in_as_root(patroni: &Patroni, context: &Context<'_>) -> bool {
    context.spec.root.password.as_ref().is_some_and(|password| patroni.logs_in_as(ROOT_USER, password))
}

/// Returns the users that have a password and the longest prefix that covers Patroni's keys.
fn fitting_users<'w>(patroni: &Patroni, context: &Context<'w>) -> Vec<(&'w String, &'w UserSpec)> {
    let closeness = |user: &UserSpec| user.password.as_ref().and(user.prefix_for(&patroni.prefix)).map(String::len);
    let best = context.spec.auth.users.values().filter_map(closeness).max();
    context.spec.auth.users.iter().filter(|(_, user)| best.is_some() && closeness(user) == best).collect()
}
