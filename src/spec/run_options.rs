//! What the command line asks for, beyond the inventory.

use std::collections::BTreeSet;

use super::{Maintenance, OperationFilter, SnapshotFile, SuppliedAuthority};
use crate::model::Repair;

#[derive(Clone, Debug, Default)]
pub struct RunOptions {
    /// Hosts whose data is given up, healthy or not. The wanted ones are rebuilt.
    pub replace: BTreeSet<String>,
    pub prune: bool,
    pub new_ca: bool,
    /// Whether the operator has promised, with `--bootstrap`, that no cluster is on the hosts that can't be observed.
    pub bootstrap: bool,
    /// The kinds of operation that `--only` and `--skip` exclude.
    pub left_out: BTreeSet<OperationFilter>,
    /// The etcd hosts that `--limit` leaves out. They are observed, but not changed.
    pub outside_limit: BTreeSet<String>,
    /// The client hosts that `--limit` leaves out.
    pub clients_outside_limit: BTreeSet<String>,
    /// Whether clients that point at another cluster are to be pointed at this one.
    pub moves_clients: bool,
    /// The hosts and addresses whose clients the operator has made ready for whatever the run changes.
    pub assume_ready: BTreeSet<String>,
    /// What `--assume-dead` names: hosts, or members that are on no listed host.
    pub assume_dead: BTreeSet<String>,
    /// The host whose log a recovery may cut off where it is damaged.
    pub truncate_log: Option<String>,
    /// Whether this is an events cluster, and the same command takes its main cluster first. The certificates that the
    /// two share are then left to that one.
    pub follows_main_cluster: bool,
    /// The one repair that autopilot allows this run to make.
    pub repair: Option<Repair>,
    pub goal: Goal,
    /// The maintenance command, if any. It is planned instead of `goal`.
    pub maintenance: Option<Maintenance>,
}

#[derive(Clone, Debug, Default)]
pub enum Goal {
    #[default]
    Converge,
    Recover,
    Restore(Box<SnapshotFile>),
    /// Converges after `Recover` or `Restore`, leaving out the hosts that are still down.
    Regrow(Vec<SuppliedAuthority>),
}

impl RunOptions {
    /// Changes the goal to `Regrow` once a recovery or a restore has brought a member back.
    pub fn switch_to_regrowing(&mut self) {
        if matches!(self.goal, Goal::Restore(_)) {
            // The data that --replace gave up is already gone, and the restored member's data must stay.
            self.replace.clear();
        }
        if self.goal.starts_over() {
            self.goal = Goal::Regrow(self.goal.saved_authorities().to_vec());
        }
    }
}

impl Goal {
    /// Whether every member is about to be stopped.
    pub fn starts_over(&self) -> bool {
        matches!(self, Self::Recover | Self::Restore(_))
    }

    pub fn saved_authorities(&self) -> &[SuppliedAuthority] {
        match self {
            Self::Restore(file) => &file.authorities,
            Self::Regrow(authorities) => authorities,
            Self::Converge | Self::Recover => &[],
        }
    }
}
