//! The tasks that change the membership, and that wait for a member.

pub mod add_promote;
mod learn_ids;
pub mod no_learners;
pub mod peer_url;
pub mod remove;
mod stall_timeout;
pub mod undo_join;
pub mod wait;
