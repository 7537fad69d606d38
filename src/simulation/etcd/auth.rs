//! etcd's own users and roles. A token is simply its user's name.

use std::collections::{BTreeMap, BTreeSet};

use super::protobuf::{Fields, Writer, message};

#[derive(Clone, Debug, Default)]
pub struct Auth {
    pub is_on: bool,
    pub users: BTreeMap<String, User>,
    /// Each role's permissions, still encoded.
    roles: BTreeMap<String, BTreeSet<Vec<u8>>>,
}

#[derive(Clone, Debug, Default)]
pub struct User {
    password: String,
    pub roles: BTreeSet<String>,
}

impl Auth {
    pub fn require_login(&self, caller: Option<&str>) -> Result<(), &'static str> {
        if self.is_on && caller.is_none() { Err("user name is empty") } else { Ok(()) }
    }

    pub fn require_root(&self, caller: Option<&str>) -> Result<(), &'static str> {
        self.require_login(caller)?;
        if self.is_on && !caller.is_some_and(|name| self.has_root_role(name)) {
            Err("permission denied")
        } else {
            Ok(())
        }
    }

    fn has_root_role(&self, name: &str) -> bool {
        self.users.get(name).is_some_and(|user| user.roles.contains("root"))
    }

    pub fn log_in(&self, request: &Fields<'_>) -> Result<Writer, &'static str> {
        match self.users.get(&request.text(1)) {
            _ if !self.is_on => Err("authentication is not enabled"),
            Some(user) if user.password == request.text(2) => Ok(message().bytes(2, request.text(1))),
            _ => Err("authentication failed, invalid user ID or password"),
        }
    }

    /// Answers a call to the Auth service, and makes its change.
    pub fn answer(&mut self, method: &str, request: &Fields<'_>) -> Result<Writer, &'static str> {
        let (name, argument) = (request.text(1), request.bytes(2));
        let no_user = "user name not found";
        let no_role = "role name not found";
        match method {
            "UserList" => return Ok(message().repeated(2, self.users.keys())),
            "UserGet" => return Ok(message().repeated(2, &self.users.get(&name).ok_or(no_user)?.roles)),
            "RoleGet" => return Ok(message().repeated(2, self.roles.get(&name).ok_or(no_role)?)),
            "UserAdd" if self.users.contains_key(&name) => return Err("user name already exists"),
            "UserAdd" => drop(self.users.insert(name, User { password: request.text(2), ..User::default() })),
            "UserDelete" if self.is_on && name == "root" => return Err("invalid auth management"),
            "UserDelete" => drop(self.users.remove(&name).ok_or(no_user)?),
            "UserChangePassword" => self.users.get_mut(&name).ok_or(no_user)?.password = request.text(2),
            "UserGrantRole" => drop(self.users.get_mut(&name).ok_or(no_user)?.roles.insert(request.text(2))),
            "RoleAdd" if self.roles.contains_key(&name) => return Err("role name already exists"),
            "RoleAdd" => drop(self.roles.insert(name, BTreeSet::new())),
            "RoleGrantPermission" => drop(self.roles.get_mut(&name).ok_or(no_role)?.insert(argument.to_vec())),
            "RoleRevokePermission" => {
                let permissions = self.roles.get_mut(&name).ok_or(no_role)?;
                permissions.retain(|permission| Fields::of(permission).bytes(2) != argument);
            }
            "AuthEnable" if !self.has_root_role("root") => return Err("root user does not have root role"),
            "AuthEnable" | "AuthDisable" => self.is_on = method == "AuthEnable",
            _ => panic!("the simulation doesn't know the call {method}"),
        }
        Ok(message())
    }
}
