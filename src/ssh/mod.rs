//! SSH to one host: settings, host keys, login, commands and tunnels. Knows nothing of etcd.

mod auth;
mod config;
mod connection;
mod exec;
mod known_hosts;
mod login;

pub use config::{Destination, expand_home, look_up};
pub use connection::{Connection, DialError, Tunnel};
pub use exec::{Exec, ExecError, Output};
pub use login::UnknownKeyPrompt;
