//! What every run does: its lock, its output, its interruptions and its options.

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
