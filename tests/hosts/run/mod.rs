//! Tests what all runs have in common: the lock, the output, interruptions and options.

mod interrupt;
mod limit;
mod lock;
mod only_skip;
mod output;
mod playbooks;
mod quoting;
mod resume;
mod secrets;
mod status_gather;
