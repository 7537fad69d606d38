//! Calls to a running member, by gRPC through its host's SSH connection.

pub mod auth_probe;
pub mod channel;
pub mod client;
pub mod credentials;
mod keys;
pub mod proto;
pub mod transport;
pub mod users;
