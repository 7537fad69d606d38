//! The tasks that get a host ready to run etcd.

pub mod binary;
pub mod bootstrap_pods;
pub mod check_ports;
pub mod convert_container;
pub mod copy_layout;
pub mod firewall;
mod named_paths;
pub mod trial_start;
