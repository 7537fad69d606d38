//! The calls that change etcd's own users and roles. Each succeeds too if its change has been made already.

use prost::Message;
use secrecy::{ExposeSecret, SecretString};

use crate::etcd::rpc::channel::CHANGE_DEADLINE;
use crate::etcd::rpc::proto;
use crate::etcd::rpc::users::{NameRequest, UserOptions, named};
use crate::etcd::{CallError, Client, Permission};

#[derive(Clone, Message)]
struct RolePermissions {
    #[prost(string, tag = "1")]
    role: String,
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

impl Client {
    async fn change_users(&self, path: &'static str, request: impl Message + Clone + 'static) -> Result<(), CallError> {
        match self.call(path, request, CHANGE_DEADLINE).await {
            Err(error) if error.says(&["already exists", "permission is not granted"]) => Ok(()),
            reply => reply.map(|_: proto::Empty| ()),
        }
    }

    /// A user without a password can authenticate only with a certificate that has its name.
    pub(super) async fn add_user(&self, user: &str, password: Option<&SecretString>) -> Result<(), CallError> {
        let options = Some(UserOptions { has_no_password: password.is_none() });
        let request = NameRequest { options, ..named(user, password.map_or("", ExposeSecret::expose_secret)) };
        self.change_users("/etcdserverpb.Auth/UserAdd", request).await
    }

    pub(super) async fn delete_user(&self, user: &str) -> Result<(), CallError> {
        match self.change_users("/etcdserverpb.Auth/UserDelete", named(user, "")).await {
            Err(error) if error.says(&["user name not found"]) => Ok(()),
            outcome => outcome,
        }
    }

    /// Changing the password also invalidates the user's tokens.
    pub(super) async fn set_password(&self, user: &str, password: &SecretString) -> Result<(), CallError> {
        self.change_users("/etcdserverpb.Auth/UserChangePassword", named(user, password.expose_secret())).await
    }

    /// Grants a role to a user, and first creates the role if it doesn't exist.
    pub(super) async fn give_role(&self, user: &str, role: &str) -> Result<(), CallError> {
        self.change_users("/etcdserverpb.Auth/RoleAdd", named(role, "")).await?;
        self.change_users("/etcdserverpb.Auth/UserGrantRole", named(user, role)).await
    }

    pub(super) async fn grant(&self, role: &str, permission: &Permission) -> Result<(), CallError> {
        let request = RolePermissions { role: role.to_owned(), permissions: vec![permission.clone()] };
        self.change_users("/etcdserverpb.Auth/RoleGrantPermission", request).await
    }

    pub(super) async fn revoke(
        &self,
        role: &str,
        Permission { key, range_end, .. }: &Permission,
    ) -> Result<(), CallError> {
        let request = RevokeRequest { role: role.to_owned(), key: key.clone(), range_end: range_end.clone() };
        self.change_users("/etcdserverpb.Auth/RoleRevokePermission", request).await
    }

    pub(super) async fn set_authentication(&self, is_on: bool) -> Result<(), CallError> {
        let path = if is_on { "/etcdserverpb.Auth/AuthEnable" } else { "/etcdserverpb.Auth/AuthDisable" };
        self.change_users(path, proto::Empty {}).await
    }
}
