//! etcd's own users, as they were observed.

use std::collections::BTreeMap;

use crate::etcd::Permission;

#[derive(Clone, Debug, Default)]
pub struct Users {
    pub has_authentication: bool,
    /// The users by name. A user that doesn't exist is left out.
    pub by_name: BTreeMap<String, User>,
}

#[derive(Clone, Debug, Default)]
pub struct User {
    pub roles: Vec<String>,
    /// The permissions of the role that scaleup keeps for this user.
    pub permissions: Vec<Permission>,
    /// Whether etcd accepts the inventory's password. etcd checks no password while authentication is off.
    pub has_requested_password: Option<bool>,
}

/// The name of a user's role. Each user's prefixes are in its own role, so that changing them affects nobody else.
pub fn role_for(user: &str) -> String {
    format!("scaleup-{user}")
}
