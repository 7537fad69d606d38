//! Playbooks, which are read and checked whole before anything runs.

pub mod builtin;
pub mod check_mode;
mod fields;
pub mod load;
pub mod modules;
mod parse;
pub mod play;
#[cfg(test)]
mod proptests;
pub mod step;
#[cfg(test)]
mod test_walk;
