//! The checks that can refuse a plan before anything changes.

pub mod blocker;
pub mod cluster;
pub mod colocated_etcd;
pub mod data_mismatch;
pub mod disk_space;
pub mod etcd_auth;
pub mod etcd_settings;
pub mod hidden_data;
pub mod member_lists;
pub mod restartable;
