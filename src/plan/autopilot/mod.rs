//! What autopilot may do. `faults` says what is wrong, `decision` chooses one repair, and `narrowing` has the ordinary
//! planner make that repair and nothing else.

mod decision;
mod faults;
mod member_faults;
mod narrowing;

use std::collections::BTreeSet;

pub use self::decision::{Decision, decide};
pub use self::faults::{Fault, Subject, find_faults};
pub use self::narrowing::{narrowed_to, respect_repair};
use crate::etcd::MemberId;
use crate::model::{Observation, Tries};
use crate::spec::ClusterSpec;

/// Everything that autopilot decides by.
pub struct Evidence<'a> {
    pub spec: &'a ClusterSpec,
    pub observation: &'a Observation,
    /// The members whose hosts can't be reached by SSH, and that no healthy member can reach either.
    pub cut_off: &'a BTreeSet<MemberId>,
    pub tries: &'a Tries,
    pub now_ms: i64,
}
