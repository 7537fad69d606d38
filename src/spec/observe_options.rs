//! How closely a command looks at the hosts. The defaults are the cheapest.

use crate::spec::Maintenance;

#[derive(Clone, Copy, Debug, Default)]
pub struct ObserveOptions {
    /// Whether healthy members' disks are inspected too, even if nothing is to be done to them.
    pub inspects_all: bool,
    /// Whether each member's metrics are read too.
    pub reads_metrics: bool,
    /// Whether the database of a member that is not serving is read and checked, as well as its log.
    pub reads_databases: bool,
    /// Whether healthy members are checked for being copies too, if their addresses alone can't show that.
    pub looks_for_copies: bool,
    pub data_check: DataCheck,
}

impl ObserveOptions {
    /// Returns what the planner needs to know, for a maintenance command or else for any other run.
    pub fn for_plan(maintenance: Option<Maintenance>) -> Self {
        Self {
            inspects_all: false,
            reads_metrics: matches!(maintenance, Some(Maintenance::Defrag { .. })),
            reads_databases: true,
            looks_for_copies: true,
            data_check: if maintenance.is_none() { DataCheck::BeforeChanges } else { DataCheck::Never },
        }
    }
}

/// When the running members' data is compared. With any value but `Never`, it is also compared if a host's mark says
/// that a comparison is owed, or if the members' revisions suggest a difference.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DataCheck {
    #[default]
    Never,
    /// Compares if the databases are small, or if members may join or leave.
    BeforeChanges,
    /// Compares only in the two cases above. With this and the later values, each member is also tested
    /// for taking writes.
    OnSuspicion,
    /// Compares if the databases are small.
    IfQuick,
    Always,
}
