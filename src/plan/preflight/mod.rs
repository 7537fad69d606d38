//! The checks that can refuse a plan before anything changes.

mod cluster;
mod colocated_etcd;
pub mod data_mismatch;
mod disk_space;
pub mod etcd_auth;
mod etcd_settings;
pub mod hidden_data;
pub mod member_lists;
mod restartable;
