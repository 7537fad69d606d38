//! Tests etcd's own authentication.

mod root_login;
mod users;
