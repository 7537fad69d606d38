//! Reads etcd's own users and roles.

use prost::Message;

use super::channel::{CHANGE_DEADLINE, CallError};
use super::credentials::request_token;
use super::proto;
use crate::etcd::{Client, Feature, Version};

/// Whoever has this role may do anything.
pub const ROOT_ROLE: &str = "root";
/// etcd's number for a permission to read and to write.
const READ_AND_WRITE: i32 = 2;

#[derive(Clone, PartialEq, Eq, Message)]
pub struct Permission {
    #[prost(int32, tag = "1")]
    pub kind: i32,
    #[prost(bytes, tag = "2")]
    pub key: Vec<u8>,
    #[prost(bytes, tag = "3")]
    pub range_end: Vec<u8>,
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
pub struct NameRequest {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "2")]
    pub argument: String,
    #[prost(message, optional, tag = "3")]
    pub options: Option<UserOptions>,
}

#[derive(Clone, Message)]
pub struct UserOptions {
    #[prost(bool, tag = "1")]
    pub has_no_password: bool,
}

#[derive(Clone, Message)]
struct Names {
    #[prost(string, repeated, tag = "2")]
    names: Vec<String>,
}

#[derive(Clone, Message)]
struct RoleResponse {
    #[prost(message, repeated, tag = "2")]
    permissions: Vec<Permission>,
}

pub fn named(name: &str, argument: &str) -> NameRequest {
    NameRequest { name: name.to_owned(), argument: argument.to_owned(), options: None }
}

#[derive(Clone, Message)]
struct AuthStatusResponse {
    #[prost(bool, tag = "2")]
    is_enabled: bool,
    #[prost(uint64, tag = "3")]
    revision: u64,
}

impl Client {
    /// Returns a checksum that changes when the users or roles do. Before etcd 3.5, it doesn't change with a password, or
    /// when authentication is turned on or off.
    pub async fn auth_checksum(&self, version: Version) -> Result<u32, CallError> {
        if version.has(Feature::AuthStatus) {
            let status: AuthStatusResponse =
                self.call("/etcdserverpb.Auth/AuthStatus", proto::Empty {}, CHANGE_DEADLINE).await?;
            return Ok(crc32c::crc32c(&status.encode_to_vec()));
        }
        let users: Names = self.call("/etcdserverpb.Auth/UserList", proto::Empty {}, CHANGE_DEADLINE).await?;
        let roles: Names = self.call("/etcdserverpb.Auth/RoleList", proto::Empty {}, CHANGE_DEADLINE).await?;
        let mut all = [users.encode_to_vec(), roles.encode_to_vec()].concat();
        for user in &users.names {
            let roles: Names = self.call("/etcdserverpb.Auth/UserGet", named(user, ""), CHANGE_DEADLINE).await?;
            all.extend(roles.encode_to_vec());
        }
        for role in &roles.names {
            all.extend(self.permissions_of(role).await?.iter().flat_map(Message::encode_to_vec));
        }
        Ok(crc32c::crc32c(&all))
    }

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
}
