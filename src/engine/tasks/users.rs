//! Sets etcd's own users, and turns its authentication on or off.

use secrecy::{ExposeSecret, SecretString};

use crate::engine::Run;
use crate::etcd::{Client, Permission, ROOT_ROLE, ROOT_USER};
use crate::gate::CHANGE_TIMEOUT;
use crate::gate::PollError;
use crate::gate::Request;
use crate::gate::View;
use crate::gate::poll;
use crate::model::role_for;
use crate::plan::{AuthSwitch, UserChange, UserChanges};
use crate::problem::{Problem, Result};

fn password_of<'r>(run: &Run<'r>, user: &str) -> Option<&'r SecretString> {
    let spec = run.inputs.spec;
    if user == ROOT_USER { spec.root.password.as_ref() } else { spec.auth.users.get(user)?.password.as_ref() }
}

pub async fn change(run: &Run<'_>, changes: &UserChanges) -> Result<bool> {
    for user in &changes.users {
        let changing = poll(CHANGE_TIMEOUT, async || change_user(run, &run.gate.live.view().await, user).await);
        changing.await.map_err(|problem| problem.context(format!("the user {}", user.name)))?;
    }
    Ok(true)
}

/// Applies the changes to one user. New permissions are granted before the old ones are revoked.
async fn change_user(run: &Run<'_>, view: &View, user: &UserChange) -> Result<(), PollError> {
    let client = run.gate.live.leader(view)?;
    let (name, role, password) = (&user.name, role_for(&user.name), password_of(run, &user.name));
    if name == ROOT_USER && user.sets_password && !user.is_new {
        return add_root_again(run, view, password).await;
    }
    if user.is_new {
        run.gate.send(view, Request::AddUser { user: name, password }).await?;
    }
    for role in &user.roles {
        run.gate.send(view, Request::GiveRole { user: name, role }).await?;
    }
    for prefix in &user.grants {
        run.gate.send(view, Request::Grant { role: &role, permission: &Permission::for_prefix(prefix) }).await?;
    }
    // A grant has already replaced any other permission for the same keys, so that permission is not revoked.
    for permission in user.revoked.iter().filter(|one| !user.grants.iter().any(|prefix| one.is_for_prefix(prefix))) {
        run.gate.send(view, Request::Revoke { role: &role, permission }).await?;
    }
    if let Some(password) = password.filter(|_| user.sets_password && !user.is_new) {
        run.gate.send(view, Request::SetPassword { user: name, password }).await?;
        if client.accepts_password(name, password.expose_secret()).await.map_err(PollError::not_yet)? == Some(false) {
            return Err(refused_login(name).into());
        }
    }
    Ok(())
}

/// Sets root's password by deleting the user and adding it again. etcd ignores a new password for a user that was added
/// with none. That would show only once authentication is on, when perhaps nobody could log in to turn it off.
async fn add_root_again(run: &Run<'_>, view: &View, password: Option<&SecretString>) -> Result<(), PollError> {
    let client = run.gate.live.leader(view)?;
    let roles = client.roles_of(ROOT_USER).await.map_err(PollError::not_yet)?.unwrap_or_default();
    run.gate.send(view, Request::DeleteUser(ROOT_USER)).await?;
    run.gate.send(view, Request::AddUser { user: ROOT_USER, password }).await?;
    for role in roles.iter().map(String::as_str).chain([ROOT_ROLE]) {
        run.gate.send(view, Request::GiveRole { user: ROOT_USER, role }).await?;
    }
    Ok(())
}

fn refused_login(user: &str) -> Problem {
    Problem::new("etcd rejects this user's password").remedy(format!(
        "etcd accepts no password for a user that was added with --no-password. Run `etcdctl user delete {user}`, \
         and then run this again."
    ))
}

pub async fn switch(run: &Run<'_>, switch: &AuthSwitch) -> Result<bool> {
    let client = set_authentication(run, switch.enables).await?;
    let users = [ROOT_USER].into_iter().chain(run.inputs.spec.auth.users.keys().map(String::as_str));
    for (user, password) in users.filter(|_| switch.enables).filter_map(|user| Some((user, password_of(run, user)?))) {
        let trying = poll(CHANGE_TIMEOUT, async || {
            client.accepts_password(user, password.expose_secret()).await.map_err(PollError::not_yet)
        });
        if trying.await? != Some(true) {
            set_authentication(run, false).await?;
            return Err(
                refused_login(user).context(format!("authentication was turned off again, because of the user {user}"))
            );
        }
    }
    Ok(true)
}

async fn set_authentication(run: &Run<'_>, enables: bool) -> Result<Client> {
    poll(CHANGE_TIMEOUT, async || {
        let view = run.gate.live.view().await;
        let client = run.gate.live.leader(&view)?;
        let is_on = client.accepts_password("", "").await.map_err(PollError::not_yet)?.is_some();
        if is_on == enables {
            return Ok(client);
        }
        run.gate.send(&view, Request::SetAuthentication(enables)).await?;
        Err(PollError::not_yet("the change to authentication has not taken effect"))
    })
    .await
}
