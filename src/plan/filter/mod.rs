//! Narrows a plan to the hosts and the operations that the command line asks for.

pub mod limit;
pub mod only_skip;
