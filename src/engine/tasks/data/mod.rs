//! The tasks that work on a member's data.

pub mod alarm;
pub mod backup;
pub mod defrag;
pub mod kept_v2_keys;
pub mod recovery;
