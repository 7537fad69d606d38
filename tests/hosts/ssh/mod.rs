//! Tests connecting to the hosts, and becoming root.

mod bastion;
mod connection;
mod keys;
mod login;
mod site;
mod sudo;
