//! Reads those of etcd's own users that the inventory or a client has a use for.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::try_join_all;
use secrecy::ExposeSecret;
use serde::{Deserialize, Serialize};

use crate::etcd::{Client, Permission, ROOT_USER};
use crate::observe::{Cluster, Sighting};
use crate::problem::{Problem, Result};
use crate::spec::Wish;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Users {
    pub has_authentication: bool,
    /// One that doesn't exist is left out.
    pub by_name: BTreeMap<String, User>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct User {
    pub roles: Vec<String>,
    /// Those of the role that scaleup keeps for it.
    pub permissions: Vec<Permission>,
    /// Whether etcd takes the inventory's password. It checks none while authentication is off.
    pub has_wished_password: Option<bool>,
}

impl Users {
    /// The inventory's users that can't log in with its passwords.
    pub fn refused(&self, wish: &Wish) -> Vec<String> {
        let with_password =
            wish.auth.users.iter().filter(|(_, user)| self.has_authentication && user.password.is_some());
        let is_refused =
            |name: &&String| self.by_name.get(*name).is_none_or(|user| user.has_wished_password == Some(false));
        with_password.map(|(name, _)| name).filter(is_refused).cloned().collect()
    }

    /// Whether one of them, who can log in now, is to get another password or to lose a prefix.
    pub fn has_one_that_loses(&self, wish: &Wish) -> bool {
        let loses = |(name, user): (&String, &User)| {
            let prefixes = wish.auth.users.get(name).map(|wished| wished.prefixes.as_slice()).unwrap_or_default();
            let is_kept = |one: &Permission| prefixes.iter().any(|prefix| *one == Permission::for_prefix(prefix));
            user.has_wished_password == Some(false) || !user.permissions.iter().all(is_kept)
        };
        self.has_authentication && self.by_name.iter().any(loses)
    }
}

/// Each user's prefixes are in a role of its own, so that changing them can't affect anybody else.
pub fn role_for(user: &str) -> String {
    format!("scaleup-{user}")
}

impl Sighting {
    pub async fn read_users(&mut self, wish: &Wish) {
        let is_due = wish.auth.is_stated() && wish.orders.chore.is_none();
        let Some(cluster) = self.observation.cluster.as_ref().ok().filter(|cluster| is_due && cluster.has_quorum())
        else {
            return;
        };
        let users = self.users(wish, cluster).await.map_err(|problem| problem.context("etcd's users can't be read"));
        if let Ok(cluster) = &mut self.observation.cluster {
            cluster.users = Some(users.into());
        }
    }

    async fn users(&self, wish: &Wish, cluster: &Cluster) -> Result<Users> {
        let seat = cluster.voters().find(|seat| seat.is_healthy()).ok_or_else(|| Problem::new("there is no quorum"))?;
        let client = &Client::new(self.route_to(cluster, seat)?);
        let has_authentication = client.accepts_password("", "").await?.is_some();
        let by_certificate = self.observation.certificate_users().into_keys();
        let names: BTreeSet<String> =
            wish.auth.users.keys().cloned().chain(by_certificate).chain([ROOT_USER.into()]).collect();
        let read = async |name: String| {
            let Some(roles) = client.roles_of(&name).await? else { return Ok::<_, Problem>(None) };
            let permissions = client.permissions_of(&role_for(&name)).await?;
            let of_user = wish.auth.users.get(&name).and_then(|user| user.password.as_ref());
            let password = if name == ROOT_USER { wish.root.password.as_ref() } else { of_user };
            let has_wished_password = match password {
                Some(password) if has_authentication => {
                    client.accepts_password(&name, password.expose_secret()).await?
                }
                _ => None,
            };
            Ok(Some((name, User { roles, permissions, has_wished_password })))
        };
        let mut by_name = BTreeMap::new();
        // A few at a time, since etcd spends a core on each password.
        for some in Vec::from_iter(names).chunks(4) {
            by_name.extend(try_join_all(some.iter().cloned().map(read)).await?.into_iter().flatten());
        }
        Ok(Users { has_authentication, by_name })
    }
}
