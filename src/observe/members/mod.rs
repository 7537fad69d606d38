//! Asks the members about the cluster, and compares their data.

mod auth;
mod connect;
mod copied_configs;
mod cut_off;
mod data_checks;
pub mod status;
pub mod stored_addresses;
mod stored_data;
pub mod users;
