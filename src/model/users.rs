//! etcd's own users, as they were observed.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::etcd::Permission;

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
    #[serde(rename = "has_wished_password")]
    pub has_requested_password: Option<bool>,
}

/// Each user's prefixes are in a role of its own, so that changing them can't affect anybody else.
pub fn role_for(user: &str) -> String {
    format!("scaleup-{user}")
}
