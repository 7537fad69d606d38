//! The command line of `usage`.

use std::path::PathBuf;

use clap::Args;

use super::PointInTime;

#[derive(Args)]
pub struct UsageOptions {
    /// Count only the keys that start with this
    #[arg(long, value_name = "PREFIX")]
    pub prefix: Option<String>,
    /// Read this snapshot, without an inventory and without connecting to any host
    #[arg(long, value_name = "FILE")]
    pub from_snapshot: Option<PathBuf>,
    /// Accept a copy of a member's member/snap/db, which has no hash
    #[arg(long, requires = "from_snapshot")]
    pub skip_hash_check: bool,
    /// Read the store that etcd_backup_to names, without connecting to any host
    #[arg(long, conflicts_with = "from_snapshot")]
    pub from_backup: bool,
    #[command(flatten)]
    pub point: PointInTime,
}
