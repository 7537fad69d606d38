//! What the command line asks for, beyond the inventory.

use std::collections::{BTreeMap, BTreeSet};

use super::{Maintenance, OperationFilter, Purpose, SnapshotFile, SuppliedAuthority};
use crate::etcd::Member;

#[derive(Clone, Debug, Default)]
pub struct RunOptions {
    /// Hosts whose data is given up, healthy or not. The wanted ones are rebuilt.
    pub replace: BTreeSet<String>,
    pub prune: bool,
    pub new_ca: bool,
    /// The operator vouches that no cluster is on the hosts that can't be seen.
    pub bootstrap: bool,
    /// An earlier part of this run has created or found the cluster, so there must be no second one.
    pub has_cluster: bool,
    /// By `--only` and `--skip`.
    pub left_out: BTreeSet<OperationFilter>,
    /// An earlier part of this run has seen to the bootstrap host's pods.
    pub has_placed_pods: bool,
    /// An earlier part of this run has set the users' passwords.
    pub has_set_passwords: bool,
    /// The etcd hosts that `--limit` leaves out. They are looked at, and not changed.
    pub outside_limit: BTreeSet<String>,
    /// The same, of the client hosts.
    pub clients_outside_limit: BTreeSet<String>,
    /// Clients that point at another cluster are pointed at this one.
    pub moves_clients: bool,
    /// The hosts and addresses whose clients the operator has made ready for whatever the run changes.
    pub assume_ready: BTreeSet<String>,
    /// Hosts, or members that are no listed host.
    pub assume_dead: BTreeSet<String>,
    /// The host whose log a recovery may cut off where it is damaged.
    pub truncate_log: Option<String>,
    pub goal: Goal,
    /// Takes the place of the goal.
    pub maintenance: Option<Maintenance>,
    /// The turns that earlier parts of this run have taken, by host. None is taken twice.
    pub rolled: BTreeSet<(String, Purpose)>,
    /// Healthy members are inspected too, whether or not anything is to be done to them.
    pub inspects_all: bool,
    /// Each member's metrics are read too.
    pub reads_metrics: bool,
    /// The database of each member that is not serving is read and checked, beside its log.
    pub reads_databases: bool,
    pub data_check: DataCheck,
    /// By host, as an earlier part of this run saw them.
    pub former_members: BTreeMap<String, Member>,
}

/// When the running members' data is compared. With any but `Never`, it also is if a comparison is owed, or if the
/// members' revisions suggest a difference.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DataCheck {
    #[default]
    Never,
    /// If the databases are small, or members may join or leave.
    BeforeChanges,
    /// For no further reason. With this and the rest, each member is also checked for taking writes.
    OnSuspicion,
    /// If the databases are small.
    IfQuick,
    Always,
}

#[derive(Clone, Debug, Default)]
pub enum Goal {
    #[default]
    Converge,
    Recover,
    Restore(Box<SnapshotFile>),
    /// Converge after one of those two, leaving out the hosts that are still down.
    Regrow(Vec<SuppliedAuthority>),
}

impl RunOptions {
    /// Once a recovery or a restore has brought a member back.
    pub fn turn_to_regrowing(&mut self) {
        if matches!(self.goal, Goal::Restore(_)) {
            // Their data has gone already, and the restored member's must stay.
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
