//! Tests snapshots, damaged data, and recovering or restoring a cluster.

mod cluster_file;
pub mod damage;
mod damage_trials;
mod other_clusters;
mod recover;
mod restore;
mod snapshot;
mod truncated_logs;
mod unknown_state;
