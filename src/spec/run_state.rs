//! What a run remembers from one plan to the next. None of it is stored: a later run starts with none.

use std::collections::{BTreeMap, BTreeSet};

use super::Purpose;
use crate::address::Address;
use crate::etcd::Member;

#[derive(Clone, Debug, Default)]
pub struct RunState {
    /// Whether an earlier pass of this run created or found the cluster, so that a second one must not be created.
    pub has_cluster: bool,
    /// Whether an earlier pass of this run has dealt with the bootstrap host's pods.
    pub has_placed_pods: bool,
    /// Whether an earlier pass of this run has set the users' passwords.
    pub has_set_passwords: bool,
    /// The rolls that earlier passes of this run have done, as host and purpose. None is done twice.
    pub rolled: BTreeSet<(String, Purpose)>,
    /// The members that earlier passes of this run observed, by host.
    pub former_members: BTreeMap<String, Member>,
    /// The addresses that each host has moved from, in this run or in an unfinished one.
    pub old_addresses: BTreeMap<String, BTreeSet<Address>>,
}
