//! Tests creating a cluster.

mod blank_hosts;
pub mod bootstrap;
mod new_cluster;
mod render;
