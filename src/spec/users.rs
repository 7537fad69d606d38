//! `etcd_auth` and `etcd_users`: etcd's own authentication, and who may use which keys.

use std::collections::BTreeMap;

use secrecy::SecretString;

use super::reader::Reader;
use super::root_login::{RootCredentials, password};
use super::{ClusterSpec, reader, variables as var};
use crate::etcd::{Permission, ROOT_USER};
use crate::input::{Node, Value};
use crate::inventory::HostScope;
use crate::model::{User, Users};
use crate::problem::{Problem, Result};
use crate::wording::near_miss;

/// Users are limited because each one's password is tried on every run, which takes etcd a tenth of a second.
const MAX_USERS: usize = 200;
const EXAMPLE: &str = "Write it like {patroni: {password: PASSWORD, prefixes: [/service/]}}.";

#[derive(Clone, Debug, Default)]
pub struct AuthSpec {
    /// The value of `etcd_auth`. `None` leaves authentication as the cluster has it.
    pub is_on: Option<bool>,
    pub users: BTreeMap<String, UserSpec>,
}

#[derive(Clone, Debug, Default)]
pub struct UserSpec {
    /// A user with no password logs in with a certificate that has its name as the common name.
    pub password: Option<SecretString>,
    pub prefixes: Vec<String>,
}

impl AuthSpec {
    pub(super) fn read(reader: &mut Reader, scopes: &[HostScope], root: &RootCredentials) -> Self {
        let is_on = reader.shared(scopes, var::AUTH, reader::boolean);
        if is_on == Some(true) && root.password.is_none() {
            let problem = Problem::new("etcd_auth is true, and etcd_root_password is not set");
            reader.complain(
                problem.remedy(
                    "Set etcd_root_password, preferably in a vault. It becomes the password of etcd's root user.",
                ),
            );
        }
        Self { is_on, users: reader.shared(scopes, var::USERS, users).unwrap_or_default() }
    }

    pub fn is_stated(&self) -> bool {
        self.is_on.is_some() || !self.users.is_empty()
    }
}

impl UserSpec {
    /// The longest of its prefixes that `key` starts with.
    pub fn prefix_for(&self, key: &str) -> Option<&String> {
        self.prefixes.iter().filter(|prefix| key.starts_with(*prefix)).max_by_key(|prefix| prefix.len())
    }
}

/// Parses `etcd_users`, which is a map by name or a list whose items have a `name`. No error quotes a value that
/// may be a password.
fn users(value: &Value) -> Result<BTreeMap<String, UserSpec>> {
    let misshapen = || Problem::new("this is not a map of users").remedy(EXAMPLE);
    let named: Vec<(&str, &Value)> = match value {
        Value::Map(entries) => entries.iter().map(|(name, node)| (name.as_str(), &node.value)).collect(),
        Value::List(items) => {
            items.iter().map(|item| Some((name_in(item)?, &item.value))).collect::<Option<_>>().ok_or_else(misshapen)?
        }
        _ => return Err(misshapen()),
    };
    if named.len() > MAX_USERS {
        let problem = Problem::new(format!("it has {} users, and the limit is {MAX_USERS}", named.len()));
        return Err(problem.remedy("Leave out the users that scaleup need not manage. They will not be changed."));
    }
    let mut users = BTreeMap::new();
    for (name, fields) in named {
        let name = user_name(&Value::Text(name.to_owned()))?;
        if name == ROOT_USER {
            return Err(Problem::new("root can't be listed here").remedy("Set root's password in etcd_root_password."));
        }
        let user = user(fields).map_err(|problem| problem.context(&name))?;
        if users.insert(name.clone(), user).is_some() {
            return Err(Problem::new(format!("{name} is listed twice")).remedy("Keep one."));
        }
    }
    Ok(users)
}

fn name_in(item: &Node) -> Option<&str> {
    let Value::Map(fields) = &item.value else { return None };
    fields.iter().find(|(key, _)| key == "name")?.1.value.spelling()
}

pub(super) fn user_name(value: &Value) -> Result<String> {
    let what = "a user's name of letters, digits and ._-:@";
    reader::word(value, what, "._-:@").ok().filter(|name| !name.is_empty()).ok_or_else(|| reader::expected(value, what))
}

fn user(value: &Value) -> Result<UserSpec> {
    let Value::Map(fields) = value else { return Err(Problem::new("this is not a map").remedy(EXAMPLE)) };
    let mut user = UserSpec::default();
    for (key, node) in fields {
        match (key.as_str(), &node.value) {
            ("name", _) => {}
            ("password", value)
                if value.spelling().is_none_or(|text| text.is_empty() || text.contains(char::is_control)) =>
            {
                let problem = Problem::new("its password is empty, or is not one line of text");
                return Err(problem.remedy("Correct it. Leave `password` out for a user that has a certificate."));
            }
            ("password", value) => user.password = Some(password(value)?),
            ("prefixes", Value::List(items)) => {
                user.prefixes = items.iter().map(|item| prefix(&item.value)).collect::<Result<_>>()?;
            }
            ("prefixes", value) => user.prefixes = vec![prefix(value)?],
            // In a one-line map, the rest of an unquoted password with a comma in it looks like a key.
            (_, Value::Null) => {
                return Err(Problem::new("it has a key with no value").remedy("Put its password in quotes."));
            }
            (other, _) => {
                let problem = Problem::new("it has a key that is neither `password` nor `prefixes`");
                return Err(problem.remedy(match near_miss(other, ["password", "prefixes"]) {
                    Some(key) => format!("Did you mean `{key}`?"),
                    None => "Take that key out, or put its password in quotes.".to_owned(),
                }));
            }
        }
    }
    Ok(user)
}

fn prefix(value: &Value) -> Result<String> {
    reader::parsed(value, "a key prefix, such as /service/", |text| (!text.is_empty()).then(|| text.to_owned()))
}

impl Users {
    /// Returns the inventory's users that can't log in with the passwords that the inventory gives.
    pub fn refused(&self, spec: &ClusterSpec) -> Vec<String> {
        let with_password =
            spec.auth.users.iter().filter(|(_, user)| self.has_authentication && user.password.is_some());
        let is_refused =
            |name: &&String| self.by_name.get(*name).is_none_or(|user| user.has_requested_password == Some(false));
        with_password.map(|(name, _)| name).filter(is_refused).cloned().collect()
    }

    /// Whether a user who can log in now is to get another password or to lose a prefix.
    pub fn has_one_that_loses(&self, spec: &ClusterSpec) -> bool {
        let loses = |(name, user): (&String, &User)| {
            let prefixes = spec.auth.users.get(name).map(|requested| requested.prefixes.as_slice()).unwrap_or_default();
            let is_kept = |one: &Permission| prefixes.iter().any(|prefix| *one == Permission::for_prefix(prefix));
            user.has_requested_password == Some(false) || !user.permissions.iter().all(is_kept)
        };
        self.has_authentication && self.by_name.iter().any(loses)
    }
}
