//! Asks the members about the cluster, and compares their data.

mod auth;
mod connect;
mod data_checks;
pub mod status;
mod stored_data;
pub mod users;
