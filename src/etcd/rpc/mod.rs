//! Calls to a running member, by gRPC through its host's SSH connection.

pub mod auth_probe;
pub mod channel;
pub mod client;
pub mod credentials;
pub mod keys;
pub mod network;
mod over_ssh;
pub mod proto;
pub mod transport;
pub mod users;
mod watch;
