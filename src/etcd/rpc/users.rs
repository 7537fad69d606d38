//! etcd's own users and roles. Each change succeeds too if it has been made already.

use prost::Message;
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};

use super::channel::{CHANGE_DEADLINE, CallError};
use super::credentials::request_token;
use super::proto;
use crate::etcd::Client;

/// Whoever has this role may do anything.
pub const ROOT_ROLE: &str = "root";
/// etcd's number for a permission to read and to write.
const READ_AND_WRITE: i32 = 2;

#[derive(Clone, PartialEq, Eq, Message, Serialize, Deserialize)]
pub struct Permission {
    #[prost(int32, tag = "1")]
    kind: i32,
    #[prost(bytes, tag = "2")]
    key: Vec<u8>,
    #[prost(bytes, tag = "3")]
    range_end: Vec<u8>,
}

impl Permission {
    /// Returns the permission to read and write every key that starts with `prefix`, which must not be empty.
    pub fn for_prefix(prefix: &str) -> Self {
        let mut range_end = prefix.as_bytes().to_vec();
        // No byte of UTF-8 is 0xff, so the last one can always be raised.
        range_end.last_mut().into_iter().for_each(|last| *last += 1);
        Self { kind: READ_AND_WRITE, key: prefix.into(), range_end }
    }

    pub fn is_for_prefix(&self, prefix: &str) -> bool {
        Self { kind: READ_AND_WRITE, ..self.clone() } == Self::for_prefix(prefix)
    }

    pub fn first_key(&self) -> String {
        String::from_utf8_lossy(&self.key).into_owned()
    }
}

/// The shape of most requests here: a name, and then a password or a role.
#[derive(Clone, Message)]
#[prost(skip_debug)]
struct NameRequest {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    argument: String,
    #[prost(message, optional, tag = "3")]
    options: Option<UserOptions>,
}

#[derive(Clone, Message)]
struct UserOptions {
    #[prost(bool, tag = "1")]
    has_no_password: bool,
}

#[derive(Clone, Message)]
struct Names {
    #[prost(string, repeated, tag = "2")]
    names: Vec<String>,
}

#[derive(Clone, Message)]
struct RolePermissions {
    #[prost(string, tag = "1")]
    role: String,
    #[prost(message, repeated, tag = "2")]
    permissions: Vec<Permission>,
}

#[derive(Clone, Message)]
struct RoleResponse {
    #[prost(message, repeated, tag = "2")]
    permissions: Vec<Permission>,
}

#[derive(Clone, Message)]
struct RevokeRequest {
    #[prost(string, tag = "1")]
    role: String,
    #[prost(bytes, tag = "2")]
    key: Vec<u8>,
    #[prost(bytes, tag = "3")]
    range_end: Vec<u8>,
}

fn named(name: &str, argument: &str) -> NameRequest {
    NameRequest { name: name.to_owned(), argument: argument.to_owned(), options: None }
}

impl Client {
    /// Returns `None` if there is no such user.
    pub async fn roles_of(&self, user: &str) -> Result<Option<Vec<String>>, CallError> {
        let all: Names = self.call("/etcdserverpb.Auth/UserList", proto::Empty {}, CHANGE_DEADLINE).await?;
        if !all.names.iter().any(|name| name == user) {
            return Ok(None);
        }
        let roles: Names = self.call("/etcdserverpb.Auth/UserGet", named(user, ""), CHANGE_DEADLINE).await?;
        Ok(Some(roles.names))
    }

    /// Returns an empty list if the role doesn't exist.
    pub async fn permissions_of(&self, role: &str) -> Result<Vec<Permission>, CallError> {
        match self.call("/etcdserverpb.Auth/RoleGet", named(role, ""), CHANGE_DEADLINE).await {
            Err(error) if error.says(&["role name not found"]) => Ok(Vec::new()),
            reply => reply.map(|role: RoleResponse| role.permissions),
        }
    }

    /// Returns `None` while authentication is off, as etcd then checks no password.
    pub async fn accepts_password(&self, user: &str, password: &str) -> Result<Option<bool>, CallError> {
        match request_token(&self.home, user, password).await {
            Ok(_) => Ok(Some(true)),
            Err(error) if error.is_authentication_off() => Ok(None),
            Err(error) if error.is_wrong_password() || error.says(&["no password"]) => Ok(Some(false)),
            Err(error) => Err(error),
        }
    }

    async fn change_users(&self, path: &'static str, request: impl Message + Clone + 'static) -> Result<(), CallError> {
        match self.call(path, request, CHANGE_DEADLINE).await {
            Err(error) if error.says(&["already exists", "permission is not granted"]) => Ok(()),
            reply => reply.map(|_: proto::Empty| ()),
        }
    }

    /// A user without a password can authenticate only with a certificate that has its name.
    pub async fn add_user(&self, user: &str, password: Option<&SecretString>) -> Result<(), CallError> {
        let options = Some(UserOptions { has_no_password: password.is_none() });
        let request = NameRequest { options, ..named(user, password.map_or("", ExposeSecret::expose_secret)) };
        self.change_users("/etcdserverpb.Auth/UserAdd", request).await
    }

    pub async fn delete_user(&self, user: &str) -> Result<(), CallError> {
        match self.change_users("/etcdserverpb.Auth/UserDelete", named(user, "")).await {
            Err(error) if error.says(&["user name not found"]) => Ok(()),
            outcome => outcome,
        }
    }

    /// Changing the password also invalidates the user's tokens.
    pub async fn set_password(&self, user: &str, password: &SecretString) -> Result<(), CallError> {
        self.change_users("/etcdserverpb.Auth/UserChangePassword", named(user, password.expose_secret())).await
    }

    /// Grants a role to a user, and first creates the role if it doesn't exist.
    pub async fn give_role(&self, user: &str, role: &str) -> Result<(), CallError> {
        self.change_users("/etcdserverpb.Auth/RoleAdd", named(role, "")).await?;
        self.change_users("/etcdserverpb.Auth/UserGrantRole", named(user, role)).await
    }

    pub async fn grant(&self, role: &str, permission: &Permission) -> Result<(), CallError> {
        let request = RolePermissions { role: role.to_owned(), permissions: vec![permission.clone()] };
        self.change_users("/etcdserverpb.Auth/RoleGrantPermission", request).await
    }

    pub async fn revoke(&self, role: &str, Permission { key, range_end, .. }: &Permission) -> Result<(), CallError> {
        let request = RevokeRequest { role: role.to_owned(), key: key.clone(), range_end: range_end.clone() };
        self.change_users("/etcdserverpb.Auth/RoleRevokePermission", request).await
    }

    pub async fn set_authentication(&self, is_on: bool) -> Result<(), CallError> {
        let path = if is_on { "/etcdserverpb.Auth/AuthEnable" } else { "/etcdserverpb.Auth/AuthDisable" };
        self.change_users(path, proto::Empty {}).await
    }
}
