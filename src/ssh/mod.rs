//! SSH to one host: settings, host keys, login, commands and tunnels. This module knows nothing of etcd.

mod auth;
mod config;
mod connection;
mod connector;
mod exec;
mod handshake;
mod keys;
mod known_hosts;
mod known_hosts_command;
mod local;
mod login;
mod password;
mod pool;
mod proxy;
pub mod quote;
mod relay;
mod tunnel;

pub use self::config::Destination;
pub use self::connection::Connection;
pub use self::connector::Connector;
pub use self::exec::{Exec, ExecError, FirstOutput, Output, last_lines};
pub use self::login::Prompt;
pub use self::password::{Password, Purpose};
pub use self::tunnel::{DIAL_DEADLINE, DialError, Tunnel};

/// Locks a mutex and ignores poisoning. Use it only for data that is consistent between any two statements, so that a
/// panic elsewhere can't have corrupted it.
fn locked<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
