//! Getting a host ready to run etcd: its software, its firewall and its folders.

pub mod binaries;
pub mod firewall;
mod packages;
mod permissions;
