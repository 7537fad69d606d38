//! SSH to one host: settings, host keys, login, commands and tunnels. Knows nothing of etcd.

mod auth;
mod config;
mod connection;
mod dialler;
mod exec;
mod handshake;
mod keys;
mod known_hosts;
mod known_hosts_command;
pub mod line;
mod local;
mod login;
mod password;
mod pool;
mod proxy;
mod relay;
mod tunnel;

pub use config::Destination;
pub use connection::Connection;
pub use dialler::Dialler;
pub use exec::{Exec, ExecError, Output, Sign, last_lines};
pub use login::Prompt;
pub use password::{Password, Purpose};
pub use tunnel::{DialError, Tunnel};

/// For data that is whole between any two statements, so that a panic elsewhere can't have spoiled it.
fn locked<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
